"""Weighted isotonic regression of the event rate on a score, as a step function."""

from dataclasses import dataclass

import numpy as np

from rareselect.stats.arrays import Floats


@dataclass(frozen=True)
class StepFunction:
    """`values[k]` holds from `cuts[k - 1]` up to, but not at, `cuts[k]`; the ends extend."""

    cuts: tuple[float, ...]
    values: tuple[float, ...]

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(self.values)[np.searchsorted(self.cuts, scores, side="right")]


def isotonic(
    edges: Floats, events: Floats, rows: Floats, *, certain: bool = True, top_weight: float = 1.0
) -> StepFunction:
    """Fit the non-decreasing rate nearest to `events / rows` of the cells between `edges`.

    Unless `certain`, a first step with no event gets half of one, and a last step with no
    non-event half of one that weighs `top_weight`, so that no row is called impossible or sure.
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
