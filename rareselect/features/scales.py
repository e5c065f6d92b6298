"""The learned scales that turn a feature in its own units into a column of the regression."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from rareselect.features.spelling import tail_name
from rareselect.stats.arrays import Flags, Floats

# Sixteenths, and one more knot near each end, so that an outlier does not flatten the tail.
_QUANTILES = np.array([0, 1 / 64, *np.arange(1, 16) / 16, 63 / 64, 1])
_TAIL = 0.35  # the share of the rank scale that a tail covers
TAILS = {"low": (_TAIL, 0.0), "high": (1 - _TAIL, 1.0)}  # the ranks where each starts and ends
FEWEST_KNOTS_FOR_TAILS = 5


@dataclass(frozen=True)
class Input:
    """A column of the regression: a feature on a learned scale.

    A null becomes `fill`, and straight lines then map the `knots` to the `levels`. Beyond the knots
    the map is flat. Without knots the value stays as it is.
    """

    name: str
    feature: str
    fill: float
    knots: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()

    @property
    def is_tail(self) -> bool:
        return self.name != self.feature

    def scale(self, values: Floats) -> Floats:
        absent = np.isnan(values)
        filled = np.where(absent, self.fill, values) if absent.any() else values
        return _interpolate(filled, self.knots, self.levels) if self.knots else filled


def _interpolate(values: Floats, knots: tuple[float, ...], levels: tuple[float, ...]) -> Floats:
    """Interpolate as np.interp does. With few knots, counting them is faster than searching."""
    result = np.clip(values, knots[0], knots[-1])
    passed = (result >= np.array(knots[1:])[:, None]).view(np.uint8)
    segment = passed.sum(axis=0, dtype=np.uint8).astype(np.intp)
    slopes = np.append(np.diff(levels) / np.diff(knots), 0.0)
    result -= np.take(knots, segment, mode="clip")
    result *= np.take(slopes, segment, mode="clip")
    result += np.take(levels, segment, mode="clip")
    return result


def raw_input(feature: str, values: Floats, weight: Floats) -> Input:
    """Keep the values as they are, as the paper does, and fill nulls with the population's mean."""
    present = ~np.isnan(values)
    return Input(feature, feature, float(np.average(values[present], weights=weight[present])))


def rank_input(feature: str, values: Floats, balanced: Floats) -> Input:
    """Map values to [0, 1] by their mid-ranks under `balanced` weights; a null is the median."""
    present = np.flatnonzero(~np.isnan(values))
    distinct, place = np.unique(values[present], return_inverse=True)
    mass = np.bincount(place, balanced[present])
    below = np.cumsum(mass) / mass.sum()

    def at(quantiles: Floats) -> np.ndarray[tuple[int, ...], np.dtype[np.intp]]:
        return np.minimum(np.searchsorted(below, quantiles - 1e-12), len(below) - 1)

    median = float(distinct[at(np.array([0.5]))[0]])
    if len(distinct) == 1:
        return Input(feature, feature, median)
    chosen = np.union1d(at(_QUANTILES), [len(distinct) - 1])
    # Many rows on one value, such as a zero balance, make a jump: its neighbours are knots too.
    heavy = np.flatnonzero(mass > mass.sum() / 8)
    chosen = np.union1d(chosen, np.clip([heavy - 1, heavy + 1], 0, len(distinct) - 1))
    ranks = (below - mass / mass.sum() / 2)[chosen]
    levels = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    knots = distinct[chosen] + 0.0
    return Input(feature, feature, median, tuple(knots.tolist()), tuple(levels.tolist()))


def tail_inputs(ranked: Input, taken: Container[str]) -> list[Input]:
    """Return a ramp over the lowest ranks and one over the highest, named apart from `taken`.

    Each is 0 over the other ranks, and rises to 1 at the most extreme value.
    """
    knots, levels = np.array(ranked.knots), np.array(ranked.levels)
    tails = []
    for side, (start, end) in TAILS.items():
        hinge = np.interp(start, levels, knots)
        points = np.union1d(hinge, knots[(levels - start) / (end - start) > 0])
        ramp = np.maximum((np.interp(points, knots, levels) - start) / (end - start), 0)
        ramp[points == hinge] = 0
        shape = {"knots": tuple(points.tolist()), "levels": tuple(ramp.tolist())}
        tails.append(
            Input(tail_name(side, ranked.name, taken), ranked.feature, ranked.fill, **shape)
        )
    return tails


def balance(label: Flags, weight: Floats) -> Floats:
    """Return weights under which the events count as much as the non-events."""
    return weight / np.where(label, weight[label].sum(), weight[~label].sum())
