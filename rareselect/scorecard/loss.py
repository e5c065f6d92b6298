"""What a card's totals cost, and the fast scans of that cost that the local search needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from rareselect.stats.arrays import Floats, Ints

# Sums of costs that differ by less than this are equal but for rounding.
TIE = 1e-13
# How many intercepts a scan of real-valued terms tries, around the likeliest one.
_WINDOW = 64


class Loss(Protocol):
    """The first part of the objective. It is infinite where a constraint on totals fails."""

    def value(self, total: Floats) -> float:
        """Return the loss of totals that include the intercept."""

    def best_intercept(self, score: Floats) -> int:
        """Return the intercept that makes the loss of `score` least."""


@dataclass(frozen=True)
class ZeroOneLoss:
    """The cost of the mistakes, when a total above 0 predicts an event.

    Attributes:
        miss: Shape (rows,), what a row costs if it is not flagged.
        alarm: Shape (rows,), what it costs if it is. A merged row can have both costs.
        alarm_cap: The most that false alarms may cost in all, or None.
    """

    miss: Floats
    alarm: Floats
    alarm_cap: float | None

    @cached_property
    def _net(self) -> Floats:
        return self.miss - self.alarm

    @cached_property
    def _all_alarms(self) -> float:
        return float(self.alarm.sum())

    def _capped(self, net_cleared: Floats, alarms_cleared: Floats | None) -> Floats:
        """Return losses, given the sums of the costs of the rows that are not flagged."""
        loss = self._all_alarms + net_cleared
        if alarms_cleared is not None and self.alarm_cap is not None:
            loss[self._all_alarms - alarms_cleared > self.alarm_cap + TIE] = np.inf
        return loss

    def _costs(self) -> tuple[Floats, Floats | None]:
        return self._net, None if self.alarm_cap is None else self.alarm

    def value(self, total: Floats) -> float:
        flagged = total > 0
        alarms = float(self.alarm @ flagged)
        if self.alarm_cap is not None and alarms > self.alarm_cap + TIE:
            return np.inf
        return alarms + float(self.miss @ ~flagged)

    def best_intercept(self, score: Floats) -> int:
        levels, level_of = _levels(score)
        net, alarms = (np.r_[0, np.bincount(level_of, c).cumsum()] for c in (self._net, self.alarm))
        loss = self._capped(net, alarms)
        cleared = int(np.flatnonzero(loss <= loss.min() + TIE)[-1])
        if cleared == 0:
            return 1 - int(levels[0])
        if cleared == len(levels):
            return -int(levels[-1])
        return -int((levels[cleared - 1] + levels[cleared] - 1) // 2)

    def scan_flags(self, score: Floats, flags: Floats, points: Ints) -> Floats:
        """Return the loss of `score + p * flag` at its best intercept.

        `flags` has shape (rows, terms) and holds 0 or 1. The result has shape (points, terms).
        """
        levels, level_of = _levels(score)
        cuts = np.hstack([np.tile(levels, (len(points), 1)), levels + points[:, None]])
        cuts = np.c_[np.full(len(points), -np.inf), cuts]
        off = np.searchsorted(levels, cuts, side="right")
        on = np.searchsorted(levels, cuts - points[:, None], side="right")
        starts = np.arange(len(score) + 1)

        def cleared(cost: Floats) -> Floats:
            shape = (len(levels) + 1, len(score))
            inside = (sparse.csc_array((cost, level_of + 1, starts), shape) @ flags).cumsum(axis=0)
            outside = np.r_[0, np.bincount(level_of, cost).cumsum()][:, None] - inside
            return inside[on] + outside[off]

        net, alarm = self._costs()
        return self._capped(cleared(net), None if alarm is None else cleared(alarm)).min(axis=1)

    def scan_values(self, total: Floats, values: Floats, points: Ints) -> Floats:
        """Return, for each p, about the least loss of `total + p * values` over intercepts."""
        # The best intercept keeps the boundary among the rows that are near it now.
        near = values[np.argpartition(np.abs(total), len(total) // 8)[: len(total) // 8 + 1]]
        near.sort()
        low, centre, high = near[np.array([1, 4, 7]) * len(near) // 8]
        width = np.maximum(1, np.ceil(np.abs(points) * (high - low) * 2 / _WINDOW))
        moved = points[:, None] * values + total
        moved -= np.rint(points * centre)[:, None]
        moved /= width[:, None]
        bins = np.ceil(moved, out=moved).clip(-_WINDOW // 2, _WINDOW // 2).astype(np.intp)
        bins += _WINDOW // 2

        def cleared(cost: Floats) -> Floats:
            return np.array([np.bincount(row, cost, _WINDOW + 1) for row in bins]).cumsum(axis=1)

        net, alarm = self._costs()
        return self._capped(cleared(net), None if alarm is None else cleared(alarm)).min(axis=1)


def _levels(score: Floats) -> tuple[Floats, Ints]:
    """Group rows by their score rounded up, since no whole intercept tells such rows apart."""
    ceiling = np.ceil(score)
    lowest = ceiling.min()
    if ceiling.max() - lowest > 4 * len(score):
        return np.unique(ceiling, return_inverse=True)
    offset = (ceiling - lowest).astype(np.intp)
    seen = np.bincount(offset) > 0
    return np.flatnonzero(seen) + lowest, (seen.cumsum() - 1)[offset]
