"""Weighted isotonic regression of the event rate on a score, as a step function."""

from dataclasses import dataclass

import numpy as np

from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.ranking import cell_of

_PRIOR_ENTITIES = 2


@dataclass(frozen=True)
class StepFunction:
    """`values[k]` holds from `cuts[k - 1]` up to, but not at, `cuts[k]`; the ends extend."""

    cuts: tuple[float, ...]
    values: tuple[float, ...]

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(self.values)[cell_of(scores, np.array(self.cuts))]


def isotonic(
    edges: Floats, events: Floats, rows: Floats, *, certain: bool = True, top_weight: float = 1.0
) -> StepFunction:
    """Fit the non-decreasing rate nearest to `events / rows` of the cells between `edges`.

    Unless `certain`, a first step with no event gets half of one, and a last step with no
    non-event gets half of a non-event, so that no row is called impossible or sure. For that, the
    sums must be scaled so that a typical event weighs 1. A non-event then weighs `top_weight`.
    """
    from scipy.optimize import isotonic_regression  # slow to import, and scoring does not need it

    filled = np.flatnonzero(rows > 0)
    fitted = isotonic_regression(events[filled] / rows[filled], weights=rows[filled]).x
    # Steps that differ by rounding alone are one step.
    starts = np.flatnonzero(np.append(True, np.diff(fitted) > 1e-12 * fitted[1:]))
    weight = np.add.reduceat(rows[filled], starts)
    values = np.add.reduceat(events[filled], starts) / weight
    if not certain and len(values) > 1:
        if values[0] <= 0:
            values[0] = min(0.5 / (weight[0] + 1), values[1] / 2)
        if values[-1] >= 1:
            values[-1] = max(
                weight[-1] / (weight[-1] + top_weight / 2), np.nextafter(values[-2], 1)
            )
    return StepFunction(tuple(edges[filled[starts[1:]] - 1].tolist()), tuple(values.tolist()))


def tempered(
    rate: StepFunction, scores: Floats, entity: Ints, weight: Floats | None = None
) -> StepFunction:
    """Draw each step of an event rate towards the one below, as far as its events repeat.

    `scores` and `entity` are those of the event rows that `rate` was fitted to. Where an entity has
    w of a step's event rows on average, 2 (w - 1) rows are added at the rate of the step below.
    So three entities' thirty rows count much as three rows would under Laplace's rule, while many
    entities are barely moved, and rows that are each an entity's only event are not moved at all.
    A first step with no event gets half an entity's event rows, in place of half a row.

    With sampling weights, a step's events count as Kish's effective number of rows.
    """
    values, steps = np.array(rate.values), len(rate.values)
    step = np.searchsorted(rate.cuts, scores, side="right")
    weight = np.ones(len(step)) if weight is None else weight
    pairs, pair = np.unique(entity * steps + step, return_inverse=True)
    events, by_row = (np.bincount(step, each, steps) for each in (weight, weight**2))
    by_entity = np.bincount(pairs % steps, np.bincount(pair, weight) ** 2, steps)
    if steps > 1 and not events[0] and len(pairs):
        values[0] = max(values[0], min(values[0] * by_entity.sum() / by_row.sum(), values[1] / 2))
    for k in np.flatnonzero(by_entity > by_row * (1 + 1e-12)):
        if k:
            added = _PRIOR_ENTITIES * (by_entity[k] / by_row[k] - 1)
            rows = events[k] ** 2 / by_row[k] / values[k]
            values[k] -= (values[k] - values[k - 1]) * added / (rows + added)
    return StepFunction(rate.cuts, tuple(values.tolist()))
