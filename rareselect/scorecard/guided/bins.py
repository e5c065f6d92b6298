"""Every feature cut at round numbers, and the conditions that those cuts give.

A condition has a code: `feature * CONDITIONS + 4 * cut + 2 * nulls_above + is_low`. So `code ^ 1`
is its negation, `code ^ 2` moves the nulls to the other side, and `code + 4` takes the next cut.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rareselect.model.card import Condition, Operator
from rareselect.scorecard.conditions import OPPOSITE, choose_cuts, required_sign
from rareselect.scorecard.data import CardData
from rareselect.stats.arrays import Flags, Floats, Ints

Bins = NDArray[np.uint8]
Cuts = Sequence[tuple[Operator, float]]

_QUANTILES = np.array([0.005, 0.01, 0.02, *np.arange(1, 24) / 24, 0.98, 0.99, 0.995])
# Rounding a cut may move this share of the mass to its other side.
_SLACK = np.minimum(0.015, 0.3 * np.minimum(_QUANTILES, 1 - _QUANTILES))
_DRAWS = 4096  # rows that place the cuts

NULL_BIN = len(_QUANTILES) + 1
BINS = NULL_BIN + 1
CONDITIONS = 4 * len(_QUANTILES)
_CUT, _NULLS_ABOVE, IS_LOW = np.unravel_index(np.arange(CONDITIONS), (len(_QUANTILES), 2, 2))
# Shape (CONDITIONS, BINS): whether a condition holds in a bin.
MASKS: Flags = np.c_[np.arange(NULL_BIN) > _CUT[:, None], _NULLS_ABOVE] != IS_LOW[:, None]


def bins_of(values: Floats, cuts: Cuts) -> Bins:
    """Return the number of cuts that each value passes, or `NULL_BIN` for a null."""
    bins = np.isnan(values) * np.uint8(NULL_BIN)
    for op, cut in cuts:
        bins += values >= (cut if op == ">=" else math.nextafter(cut, math.inf))
    return bins


@dataclass(frozen=True)
class BinnedRows:
    """The training rows, with each of their features in bins."""

    data: CardData
    cuts: tuple[Cuts, ...]  # of each input
    bins: Bins  # (features, rows)

    @classmethod
    def of(cls, data: CardData) -> Self:
        """Cut each input near quantiles that weigh events and non-events equally."""
        mass = data.weight / np.bincount(data.label, data.weight)[data.label.astype(np.intp)]
        drawn = np.diff(np.floor(np.cumsum(mass) * _DRAWS / 2), prepend=0)
        rows = np.flatnonzero(drawn) if len(mass) > _DRAWS else np.arange(len(mass))
        mass = drawn[rows] if len(mass) > _DRAWS else mass
        cuts: list[Cuts] = []
        bins = np.empty((len(data.inputs), len(data.label)), np.uint8)
        for place, feature in enumerate(data.inputs):
            if feature.is_flag:
                cuts.append([(">=", 1.0)])
            else:
                # A sparse feature needs every row that it has.
                known, weight = feature.values[rows], mass
                if np.count_nonzero(~np.isnan(known)) < len(rows) // 16:
                    known, weight = feature.values, data.weight
                seen = ~np.isnan(known)
                cuts.append(choose_cuts(known[seen], weight[seen], None, _QUANTILES, _SLACK))
            bins[place] = bins_of(feature.values, cuts[-1])
        return cls(data, tuple(cuts), bins)

    @cached_property
    def least(self) -> int:
        """The rows, whatever their weight, that a rule must hold on and must fail on."""
        return max(2, min(10, len(self.data.label) // 50))

    @cached_property
    def signs(self) -> Ints:
        """Shape (features,), the sign that points for high values must have, or 0 for either."""
        return np.array([required_sign(feature) for feature in self.data.inputs], np.int64)

    @cached_property
    def usable(self) -> Flags:
        """Shape (features, CONDITIONS), whether a condition exists and splits the rows."""
        counts = np.array([np.bincount(bins, minlength=BINS) for bins in self.bins])
        support = counts.astype(np.float64) @ MASKS.T
        usable = np.minimum(support, len(self.data.label) - support) >= self.least
        usable &= np.array([len(cuts) for cuts in self.cuts])[:, None] > _CUT
        return usable & ((counts[:, NULL_BIN:] > 0) | (_NULLS_ABOVE == 0))

    def condition(self, code: int) -> Condition:
        """Write a code as a card prints it."""
        place, kind = divmod(code, CONDITIONS)
        feature, is_low = self.data.inputs[place], bool(IS_LOW[kind])
        if feature.is_flag:
            return Condition(feature=feature.name, op="no" if is_low else "yes")
        op, cut = self.cuts[place][_CUT[kind]]
        or_missing = bool(MASKS[kind, NULL_BIN] and (self.bins[place] == NULL_BIN).any())
        op = OPPOSITE[op] if is_low else op
        return Condition(feature=feature.name, op=op, cut=cut, or_missing=or_missing)


def holds(bins: Bins, code: int) -> Flags:
    """Return where a condition holds, given `bins` of shape (features, rows)."""
    return MASKS[code % CONDITIONS].take(bins[code // CONDITIONS])
