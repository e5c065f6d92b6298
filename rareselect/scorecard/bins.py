"""Cut every feature at round numbers, and give each row its bin. All the searches start here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rareselect.model.card import Operator
from rareselect.scorecard.data import CardData
from rareselect.stats.arrays import Floats, Ints

Bins = NDArray[np.uint8]
Cuts = Sequence[tuple[Operator, float]]


class CutGrid(NamedTuple):
    """Where to look for a feature's cuts."""

    quantiles: Floats
    slack: Floats | float  # the share of the weight that rounding may move across each cut
    draws: float  # the cuts are placed on a systematic sample of about this many rows
    is_plain: bool = False  # whether cuts prefer fives, and use ">" only after a common value


_FINE = np.array([0.005, 0.01, 0.02, *np.arange(1, 24) / 24, 0.98, 0.99, 0.995])
FINE = CutGrid(_FINE, np.minimum(0.015, 0.3 * np.minimum(_FINE, 1 - _FINE)), 4096)
# A committee reads a band's ends, so they may move further to become round.
ROUND = CutGrid(_FINE, np.minimum(0.035, 0.45 * np.minimum(_FINE, 1 - _FINE)), 4096, is_plain=True)
_COMMON_VALUE = 0.05  # the share of the weight at which one value, such as 0, is a case of its own
# A search that tries every combination of several features' cuts can afford fewer of them.
COARSE = CutGrid(np.array([0.02, *np.arange(1, 16) / 16, 0.98]), 0.015, math.inf)
# The ranges of the share of a false-positive cap that the two cuts in a tail may use.
_CAP_SHARES = np.array([[0.2, 0.4], [0.8, 1.0]])

MOST_CUTS = len(_FINE)
NULL_BIN = MOST_CUTS + 1
BINS = NULL_BIN + 1


@dataclass(frozen=True)
class BinnedRows:
    """The training rows, with each input in bins.

    A value's bin is the number of its feature's cuts that it passes. Nulls are in `NULL_BIN`.
    """

    data: CardData
    cuts: tuple[Cuts, ...]  # of each input
    bins: Bins  # (features, rows)

    @classmethod
    def of(cls, data: CardData, grid: CutGrid = FINE, cap: float | None = None) -> Self:
        """Cut each input near the grid's quantiles, weighing events and non-events equally.

        A `cap` on the false-positive rate adds cuts in the tails, so that some rules can meet it.
        """
        mass = data.weight / np.bincount(data.label, data.weight)[data.label.astype(np.intp)]
        if len(mass) > grid.draws:
            # The sum ends on a whole number, so rounding must not decide if the last row is drawn.
            mass = np.diff(np.floor(np.cumsum(mass) * grid.draws / 2 + 1e-6), prepend=0)
        drawn = mass > 0
        alarms = None if cap is None else mass * ~data.label / (mass.sum() / 2 * max(cap, 1e-9))

        def cuts_of(values: Floats) -> Cuts:
            known = np.isfinite(values)
            rows, weight = known & drawn, mass
            if not drawn.all() and rows.sum() < drawn.sum() // 16:
                rows, weight = known, data.weight  # a sparse feature needs every row that it has
            used = None if alarms is None else alarms[rows]
            return choose_cuts(values[rows], weight[rows], grid, used)

        cuts: list[Cuts] = []
        bins = np.empty((len(data.inputs), len(data.label)), np.uint8)
        for place, feature in enumerate(data.inputs):
            cuts.append([(">=", 1.0)] if feature.is_flag else cuts_of(feature.values))
            bins[place] = bins_of(feature.values, cuts[-1])
        return cls(data, tuple(cuts), bins)

    @cached_property
    def counts(self) -> Floats:
        """The number of rows in each bin, whatever their weight, with shape (features, BINS)."""
        return histograms(self.bins, np.ones(self.bins.shape[1]))[0]

    @cached_property
    def min_support(self) -> int:
        """The fewest rows, whatever their weight, on which a rule must hold and must fail."""
        return max(2, min(10, len(self.data.label) // 50))

    @cached_property
    def signs(self) -> Ints:
        """The `required_sign` of each input."""
        return np.array([feature.required_sign for feature in self.data.inputs], np.int64)


def bins_of(values: Floats, cuts: Cuts) -> Bins:
    """Return the number of cuts that each value passes, or `NULL_BIN` for a null."""
    bins = np.isnan(values) * np.uint8(NULL_BIN)
    for op, cut in cuts:
        bins += values >= (cut if op == ">=" else math.nextafter(cut, math.inf))
    return bins


def histograms(bins: Bins, *weights: Floats) -> Floats:
    """Sum each of the rows' `weights` by bin. The result has shape (weights, features, BINS)."""
    sums = np.empty((len(weights), len(bins), BINS))
    for place, feature in enumerate(bins):
        index = feature.astype(np.intp)
        sums[:, place] = [np.bincount(index, weight, BINS) for weight in weights]
    return sums


@lru_cache(maxsize=2**13)  # a column's lags and windows have many of its values
def roundest(low: float, high: float, *, fives: bool = False) -> float:
    """Return the number in (low, high] with the fewest digits, and of those the most central.

    With `fives`, a last digit of 5 is preferred to any other.
    """
    if low < 0 <= high:
        return 0.0
    start, end = Decimal(repr(low)), Decimal(repr(high))
    middle = (start + end) / 2
    top = max(abs(start), abs(end)).adjusted()
    for exponent, digit in product(range(top, top - 17, -1), (5, 1) if fives else (1,)):
        step = Decimal(digit).scaleb(exponent)
        below = (middle / step).to_integral_value(ROUND_FLOOR) * step
        inside = [cut for cut in (below + step, below) if low < float(cut) <= high]
        if inside:
            return float(min(inside, key=lambda cut: abs(cut - middle)))
    return high


@lru_cache(maxsize=2**13)
def _digits(value: float) -> int:
    return len(repr(value).partition("e")[0].replace(".", "").strip("-0"))


def choose_cuts(values: Floats, mass: Floats, grid: CutGrid, alarms: Floats | None = None) -> Cuts:
    """Return round cuts of the finite `values`, in ascending order, near quantiles of `mass`.

    `alarms` is the share of the false-positive cap that flagging each row would use. With it, each
    tail gets a cut that uses about the whole cap, and another that uses about a third of it.
    """
    quantiles, slack = grid.quantiles, grid.slack
    levels, level_of = np.unique(values, return_inverse=True)
    if len(levels) < 2:
        return []
    below = np.cumsum(np.bincount(level_of, mass))[:-1] / mass.sum()
    if len(below) <= len(quantiles):
        first = last = np.arange(len(below))
    else:
        after = np.searchsorted(below, quantiles).clip(1, len(below) - 1)
        nearest = after - (quantiles - below[after - 1] < below[after] - quantiles)
        first = np.searchsorted(below, below[nearest] - slack)
        last = np.searchsorted(below, below[nearest] + slack, side="right") - 1
        if alarms is not None:
            starts, ends = _tails(np.bincount(level_of, alarms).cumsum())
            first, last = np.r_[first, starts], np.r_[last, ends]
    cuts: dict[int, tuple[Operator, float]] = {}
    is_whole = bool((levels == np.rint(levels)).all() and np.abs(levels).max() < 2**52)
    gaps = zip(levels[first].tolist(), levels[last + 1].tolist(), strict=True)
    for low, high in dict.fromkeys(gaps):
        cut = roundest(low, high, fives=grid.is_plain)
        is_strict = _digits(low) < _digits(cut)
        if is_strict and grid.is_plain:
            place = int(np.searchsorted(levels, low))
            is_common = not place or below[place] - below[place - 1] >= _COMMON_VALUE
            if not is_common and len(below) > len(quantiles):
                cut, is_strict = low, False
            elif is_whole:
                cut, is_strict = low + 1, False
        if is_strict:
            cuts.setdefault(int(np.searchsorted(levels, low, side="right")), (">", low))
        else:
            cuts.setdefault(int(np.searchsorted(levels, cut)), (">=", cut))
    return [cuts[split] for split in sorted(cuts)]


def _tails(used: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the gaps in which each tail cut may lie, given the cap used up to each level."""
    ranges = np.vstack([_CAP_SHARES, used[-1] - _CAP_SHARES[:, ::-1]])
    first = np.searchsorted(used[:-1], ranges[:, 0])
    last = np.searchsorted(used[:-1], ranges[:, 1], side="right") - 1
    return first[first <= last], last[first <= last]
