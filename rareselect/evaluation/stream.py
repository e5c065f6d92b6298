"""The first pass over every labelled row: compute only what the models read, and score."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.evaluation.risk import count_totals
from rareselect.evaluation.scorers import Scorers
from rareselect.features.compute import Calculator
from rareselect.model.model import product, scale_all
from rareselect.panel.gather import Delivery
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange
from rareselect.sample.split import NEITHER, Splitter
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.losses import row_losses

GROUPS = 40  # of entities, for the jackknife
_PATH_ROWS = 4096


@dataclass(frozen=True)
class Streamed:
    """One bucket's scored rows: a file of `row_keys` and a column for each model."""

    location: str
    event_scores: dict[str, Floats]


@dataclass(frozen=True)
class Sums:
    """What needs no second pass."""

    losses: Floats  # (steps, splits), summed over rows
    totals: list[pl.DataFrame]  # each frontier card's counts by total, and then the chosen card's


def row_keys(index: pl.DataFrame, rows: Ints, split: NDArray[np.int8]) -> dict[str, NDArray[Any]]:
    """What the tables are cut by. `cell` is 2 * split + label."""
    label, key, period = (index[name].to_numpy()[rows] for name in ("label", "key", "period"))
    return {"cell": 2 * split + label, "group": (key % GROUPS).astype(np.uint8), "period": period}


def save_scores(scores: pl.DataFrame, delivery: Delivery) -> Streamed:
    location = f"{delivery.folder}/scores-{delivery.bucket}.arrow"
    exchange.save(location, scores)
    events = scores.filter(pl.col("cell") % 2 == 1).drop("cell", "group", "period")
    return Streamed(location, {model.name: np.unique(model.to_numpy()) * 1.0 for model in events})


def stream(
    scorers: Scorers, splitter: Splitter, slice_rows: int, delivery: Delivery
) -> tuple[Streamed, Sums] | None:
    whole = delivery.load()
    split = splitter.assign(whole.index)
    whole = Block(whole.index.with_columns(split=split), whole.raw)
    work = _Work(scorers)
    parts = [work.score(block) for block in whole.slices(split != NEITHER, slice_rows)]
    if not parts:
        return None
    scores = pl.concat(parts)
    cell = scores["cell"].to_numpy()
    cards = [f"card {k}" for k in range(len(scorers.frontier))]
    counted = [*cards, "scorecard"] if scorers.card else []
    totals = [count_totals(scores[name].to_numpy(), cell) for name in counted]
    return save_scores(scores.drop(cards), delivery), Sums(work.losses, totals)


class _Work:
    def __init__(self, scorers: Scorers) -> None:
        self._scorers, self._features, self._inputs = scorers, scorers.features, scorers.inputs
        path = [{term.factors: term.estimate for term in model.terms} for model in scorers.path]
        self._terms = list(dict.fromkeys(factors for model in path for factors in model))
        self._estimates = np.array([[model.get(t, 0.0) for t in self._terms] for model in path])
        self.losses = np.zeros((len(path), 2))

    def score(self, block: Block) -> pl.DataFrame:
        scorers = self._scorers
        rows = np.flatnonzero(block.index["split"].to_numpy() != NEITHER)
        split, label = (block.index[name].to_numpy()[rows] for name in ("split", "label"))
        values = Calculator(block, scorers.columns, rows).by_name(self._features)
        scores = row_keys(block.index, rows, split)
        if scorers.stepwise:
            scaled = scale_all(self._inputs, values)
            scores["stepwise"] = scorers.stepwise.add_terms(scaled, len(rows))
            self._add_losses(scaled, split, label * 1.0)
        if scorers.card:
            scores["scorecard"] = scorers.card.total(values, len(rows))
        for k, entry in enumerate(scorers.frontier):
            scores[f"card {k}"] = entry.card.total(values, len(rows))
        return pl.DataFrame(scores)

    def _add_losses(
        self, scaled: Mapping[str, Floats], split: NDArray[np.int8], label: Floats
    ) -> None:
        if not self._scorers.path:
            return
        kind = self._scorers.path[0].kind
        membership = np.column_stack([1.0 - split, split])
        for start in range(0, len(label), _PATH_ROWS):
            span = slice(start, start + _PATH_ROWS)
            here = {name: values[span] for name, values in scaled.items()}
            terms = np.empty((len(self._terms), len(label[span])))
            for position, factors in enumerate(self._terms):
                terms[position] = product(factors, here)
            self.losses += row_losses(kind, self._estimates @ terms, label[span]) @ membership[span]
