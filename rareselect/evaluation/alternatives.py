"""Measure the model after each step and the card of each size, in the final model's pass."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.model.predictors import Stepwise, product
from rareselect.model.values import FeatureValues
from rareselect.sample.split import SPLITS
from rareselect.stats import ranking
from rareselect.stats.arrays import Floats

_ROWS_AT_ONCE = 2**14
_REVIEWED = np.array([1, 5, 10])  # percentages of the rows, taken from the highest totals down
_FIGURES = ("auc", "captured", "false_positive_rate", "error")
_FIGURES_AT_TOP = tuple(f"captured_top_{percent}" for percent in _REVIEWED)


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
