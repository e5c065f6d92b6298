"""Measure the model after each step and the card of each size, in the final model's pass.

There may be dozens of them, so in a large split they are measured on a weighted sample.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.evaluation.tally import weights_of
from rareselect.features.compute import Calculator
from rareselect.model.model import Model
from rareselect.model.predictors import Alternatives, Stepwise, product
from rareselect.model.totals import count_totals
from rareselect.model.values import FeatureValues
from rareselect.panel.rows import row_keys
from rareselect.panel.timeline import Block
from rareselect.sample.split import SPLITS, SplitCounts
from rareselect.stats import ranking
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.hashing import Draw, uniform

_FEWEST_KEPT = 2**17  # non-events of a split
_ROWS_AT_ONCE = 2**14
_REVIEWED = np.array([1, 5, 10])  # percentages of the rows, taken from the highest totals down
_FIGURES = ("auc", "captured", "false_positive_rate", "error")
_FIGURES_AT_TOP = tuple(f"captured_top_{percent}" for percent in _REVIEWED)


@dataclass(frozen=True)
class RiskSubsample:
    """Keeps every event, and each non-event with a chance that rises with its risk.

    A non-event of each split has at least the chance in `floors`. One that is k times as risky as
    the `base_rate` has k times that chance, since such rows decide a loss and the top of a ranking.
    """

    floors: tuple[float, ...] = (1.0, 1.0)
    base_rate: float = 1.0
    seed: int = 0

    @classmethod
    def of(cls, splits: SplitCounts, seed: int) -> Self:
        counts = zip(splits.rows, splits.events, strict=True)
        floors = (min(1.0, _FEWEST_KEPT / max(rows - events, 1)) for rows, events in counts)
        return cls(tuple(floors), splits.events[0] / splits.rows[0], seed)

    def draw(self, block: Block, risk: Callable[[], Floats]) -> tuple[Ints | None, Floats | None]:
        """Return the kept places among a block's chosen rows, or None for all, and their weights.

        Data with weights of its own is a sample already, whose heavy rows must not be missed.
        """
        if min(self.floors) == 1 or block.data_weights is not None:
            return None, block.data_weights
        chance = np.take(self.floors, block.chosen("split")) * np.maximum(
            risk() / self.base_rate, 1
        )
        chance[block.chosen("label") == 1] = 1
        drawn = uniform(row_keys(block.index)[block.rows], self.seed, Draw.ALTERNATIVES)
        kept = np.flatnonzero(drawn < chance)
        return kept, 1 / np.minimum(chance[kept], 1)


class AlternativeSums:
    """Adds up the `losses` of the steps, and the `totals` of each card that was not chosen."""

    def __init__(self, model: Model, tried: Alternatives, thinning: RiskSubsample) -> None:
        chosen = model.scorecard.card if model.scorecard else None
        self._cards = {k: card for k, card in enumerate(tried.cards) if card != chosen}
        names = {name for step in tried.steps for name in step.features}
        self._numbers = sorted(names.union(*(card.numbers for card in self._cards.values())))
        self._lead, self._thinning, self._count = model.lead, thinning, len(tried.cards)
        self._scored: list[pl.DataFrame] = []
        self.losses = StepLosses(tried.steps)

    def add(
        self, calculator: Calculator, values: FeatureValues, scores: Mapping[str, Floats]
    ) -> None:
        """Measure the calculator's rows, given the model's own `values` and `scores` of them."""
        block, lead = calculator.block, self._lead
        kept, weight = self._thinning.draw(block, lambda: lead.calibration(scores[lead.name]))
        split, label = (block.chosen(name) for name in ("split", "label"))
        if kept is not None:
            values, split, label = values.at(kept), split[kept], label[kept]
        values.add(self._numbers)
        self.losses.add(values, split, label * 1.0, weight)
        totals = {str(k): card.total(values, values.rows) for k, card in self._cards.items()}
        weights = {} if weight is None else {"weight": weight}
        self._scored.append(pl.DataFrame({"cell": 2 * split + label} | totals | weights))

    def totals(self, own: Callable[[], pl.DataFrame]) -> list[pl.DataFrame]:
        """Return each card's counts by total. Those of the model's `own` card are of every row."""
        rows = pl.concat(self._scored)
        cell, weight = rows["cell"].to_numpy(), weights_of(rows)
        return [
            count_totals(rows[str(k)].to_numpy(), cell, weight) if k in self._cards else own()
            for k in range(self._count)
        ]


class StepLosses:
    """Adds up the loss of the stepwise model after each step, for each of the two splits."""

    def __init__(self, steps: Sequence[Stepwise]) -> None:
        self._steps = steps
        self._inputs = list({each.name: each for step in steps for each in step.inputs}.values())
        path = [{term.factors: term.estimate for term in step.terms} for step in steps]
        self._terms = list(dict.fromkeys(factors for terms in path for factors in terms))
        self._estimates = np.array([[terms.get(t, 0.0) for t in self._terms] for terms in path])
        self.sums: Floats = np.zeros((len(steps), 2))

    def add(
        self, values: FeatureValues, split: NDArray[np.int8], label: Floats, weight: Floats | None
    ) -> None:
        scaled, membership = values.scaled(self._inputs), np.column_stack([1.0 - split, split])
        if weight is not None:
            membership *= weight[:, None]
        for start in range(0, values.rows if self._steps else 0, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            here = {name: column[rows] for name, column in scaled.items()}
            terms = np.empty((len(self._terms), len(label[rows])))
            for position, factors in enumerate(self._terms):
                terms[position] = product(factors, here)
            losses = row_losses(self._steps[0].kind, self._estimates @ terms, label[rows])
            self.sums += losses @ membership[rows]


def step_figures(sums: Floats, rows: Floats) -> pl.DataFrame:
    """Return the mean loss after each step, from its sums and the rows of each split."""
    means = ranking.share(sums, rows)
    return pl.DataFrame({f"{s}_loss": means[:, k] for k, s in enumerate(SPLITS)}).fill_nan(None)


def card_figures(totals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return how well each card ranks and decides, from its counts by total.

    Each card flags another share of the rows at its own cut-off, so only the events caught at a
    fixed share reviewed can be compared between cards. Rows tied at that share count pro rata.
    """
    rows = []
    for counts in totals:
        flagged, row, tops = counts["points"].to_numpy() > 0, [], []
        for others, events in counts.drop("points").to_numpy().T.reshape(2, 2, -1).astype(float):
            caught, alarms = events[flagged].sum(), others[flagged].sum()
            row += [
                float(ranking.auc(others, events)),
                float(ranking.share(caught, events.sum())),
                float(ranking.share(alarms, others.sum())),
                float(ranking.share(alarms + events.sum() - caught, (others + events).sum())),
            ]
            top = ranking.events_in_top(others, events, _REVIEWED / 100)
            tops += ranking.share(top, events.sum()).tolist()
        rows.append(row + tops)
    names = [f"{s}_{f}" for figures in (_FIGURES, _FIGURES_AT_TOP) for s in SPLITS for f in figures]
    return pl.DataFrame(rows, dict.fromkeys(names, pl.Float64), orient="row").fill_nan(None)


def row_losses(kind: Literal["linear", "logistic"], predictor: Floats, label: Floats) -> Floats:
    """Return each row's squared error or log loss. To save memory, `predictor` is overwritten."""
    if kind == "linear":
        predictor -= label
        return np.square(predictor, out=predictor)
    predictor *= 1 - 2 * label
    excess = np.maximum(predictor - 500, 0) if predictor.max() > 500 else 0
    predictor -= excess
    np.log1p(np.exp(predictor, out=predictor), out=predictor)
    return predictor + excess
