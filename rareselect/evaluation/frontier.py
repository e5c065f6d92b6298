"""frontier.parquet: the best card of each size, measured on every labelled row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from rareselect.evaluation import ranking
from rareselect.model.card import Card
from rareselect.sample.split import SPLITS
from rareselect.scorecard.result import FrontierCard

_FIGURES = ("auc", "captured", "false_positive_rate", "error")
_SCHEMA: dict[str, Any] = {
    "size": pl.Int64,
    "chosen": pl.Boolean,
    "rules": pl.List(pl.String),
    "points": pl.List(pl.Int64),
    "intercept": pl.Int64,
    "loss": pl.Float64,
    "objective": pl.Float64,
} | {f"{split}_{figure}": pl.Float64 for split in SPLITS for figure in _FIGURES}


def frontier_table(
    frontier: Sequence[FrontierCard], chosen: Card | None, totals: Sequence[pl.DataFrame]
) -> pl.DataFrame:
    """`totals` has each card's counts, as `risk.count_totals` makes them."""
    rows = []
    for entry, counts in zip(frontier, totals, strict=True):
        card, flagged = entry.card, counts["points"].to_numpy() > 0
        lines = [rule.text for rule in card.rules], [rule.points for rule in card.rules]
        row = [len(card.rules), card == chosen, *lines, card.intercept, entry.loss, entry.objective]
        for others, events in counts.drop("points").to_numpy().T.reshape(2, 2, -1).astype(np.int64):
            caught, alarms = events[flagged].sum(), others[flagged].sum()
            row += [
                float(ranking.auc(others, events)),
                float(ranking.share(caught, events.sum())),
                float(ranking.share(alarms, others.sum())),
                float(ranking.share(alarms + events.sum() - caught, (others + events).sum())),
            ]
        rows.append(row)
    return pl.DataFrame(rows, _SCHEMA, orient="row").fill_nan(None)
