"""Say how much of each row's horizon is seen. An unknown outcome is not a non-event.

A non-event whose outcome is known in k of its h periods has the actuarial weight k / h. A period
is unknown if the entity's event is null in it, or if the entity has no row in it but has a later
one. An entity whose rows end has left, which is a known outcome, unless the next period is itself
missing or incomplete, or the event is null in one of its last two rows. To believe those exits,
while the entities that stay are unseen, would keep only the non-events. If the pipeline says when
an entity exits, any other whose rows end is lost from sight.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.panel.keys import Keys
from rareselect.panel.loads import FEWEST_ENTITIES, Loads
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.stats.arrays import Flags, Floats, Ints

_CYCLES = {"day": (7,), "hour": (168, 24)}  # in which some periods may never have rows
_FEWEST_REPEATS = 5


@dataclass(frozen=True)
class Sight:
    """When an entity should have a row, and what a period without one hides.

    Rows are due every `step` periods, counting only the periods whose place in a cycle is one of
    the `phases`, such as the weekdays. Where rows come at no regular step, or a table of outcomes
    dates the events, a gap hides nothing. Where the event flag `persists`, a later row that is
    not an event shows that none happened before it.
    """

    step: int = 1
    phases: tuple[bool, ...] = (True,)
    gaps_hide: bool = False
    persists: bool = False
    # An entity whose last row is in the first period of a pair is out of sight until the second.
    blind: tuple[tuple[int, int], ...] = ()
    # An entity whose rows end without an exit, in this period or before it, is lost from sight.
    lost_until: int | None = None

    @classmethod
    def of(
        cls,
        periods: pl.DataFrame,
        steps: Counter[int],
        repeats: int,
        keys: Keys,
        loads: Loads | None,
    ) -> Self:
        """Learn it from the data's periods, the steps between an entity's rows, and its events.

        `repeats` counts the events that follow an entity's first. `loads` is None if the calendar
        is to be taken as it is.
        """
        number, size = (periods[name].to_numpy() for name in ("period", "entities"))
        step = median_step(steps)
        usual = sum(count for each, count in steps.items() if abs(each - step) <= 0.15 * step)
        persists = repeats >= _FEWEST_REPEATS and not periods["lapsed"].sum()
        phases = _phases(number, keys) if step == 1 else (True,)
        sight = cls(step, phases, 2 * usual >= steps.total(), persists)
        if loads is None or not sight.gaps_hide:
            return sight
        whole = np.setdiff1d(np.arange(len(number)), loads.dips)
        resumes = whole[np.searchsorted(whole, np.arange(1, len(number)))]
        is_cut = sight.missed(number[:-1], number[resumes]) > 0
        is_cut &= np.minimum(size[:-1], size[resumes]) >= FEWEST_ENTITIES
        blind = dict(
            zip(number[:-1][is_cut].tolist(), number[resumes][is_cut].tolist(), strict=True)
        )
        blind |= {int(number[k - 1]): int(number[k]) + WHOLE_HISTORY for k in loads.renumbered}
        return replace(sight, blind=tuple(sorted(blind.items())))

    def missed(self, before: Ints, after: Ints) -> Ints:
        """Count the rows that are due between two rows of an entity."""
        apart = self._ticks(after) - self._ticks(before)
        return np.maximum((apart + self.step // 2) // self.step - 1, 0)

    def gaps(self, first: Flags, period: Ints, is_null: Flags, exited: Flags) -> Ints:
        """Count the rows that are due after each row and would have shown its entity's outcome.

        The rows are sorted by entity and period, and `first` marks each entity's first.
        """
        following = np.roll(period, -1)
        resumes = np.where(np.roll(first, -1), period, following)
        if self.blind:
            starts, stops = np.array(self.blind).T
            at = np.searchsorted(starts, period).clip(max=len(starts) - 1)
            resumes = np.where(np.roll(first, -1) & (starts[at] == period), stops[at], resumes)
        gap = self.missed(period, resumes) * self.gaps_hide
        is_doubtful = is_null | (np.roll(is_null, 1) & ~first & (not self.persists))
        is_lost = self.lost_until is not None and period <= self.lost_until
        gap[np.roll(first, -1) & (is_doubtful | is_lost)] = WHOLE_HISTORY
        return np.where(exited, 0, gap)

    def seen(self, first: Flags, period: Ints, is_null: Flags, gap: Ints, horizon: int) -> Floats:
        """Return the share of each row's horizon in which its entity's outcome is known."""
        rows = np.arange(len(first))
        apart = np.minimum(np.diff(period, prepend=0), WHOLE_HISTORY)
        clock = np.cumsum(np.where(first, WHOLE_HISTORY + 1, apart))
        last = np.searchsorted(clock, clock + horizon, side="right") - 1  # within the horizon
        end = self._ticks(period + horizon)
        unknown = np.cumsum(is_null + np.roll(gap, 1) * ~first)  # up to each row
        since = rows
        if self.persists:
            since = np.maximum(rows, np.maximum.accumulate(rows * ~is_null)[last])
        beyond = np.minimum(gap[last], (end - self._ticks(period[last])) // self.step)
        due = (end - self._ticks(period)) // self.step
        # Rounding to steps must not hide a row that is there, although it is off the usual step.
        stated = np.cumsum(~is_null)
        known = np.maximum(due - (unknown[last] - unknown[since] + beyond), stated[last] > stated)
        return np.where(horizon < self.step, 1.0, known / np.maximum(due, 1))

    def _ticks(self, period: Ints) -> Ints:
        """Number the periods in which rows can fall."""
        cycles, place = np.divmod(period, len(self.phases))
        return np.asarray(cycles * sum(self.phases) + np.cumsum(self.phases)[place])


def periods_in_sight(first: Flags, period: Ints, is_null: Flags, gap: Ints) -> NDArray[np.int32]:
    """Return how many periods follow each row before the first in which the outcome is unknown."""
    is_last, rows = np.roll(first, -1), np.arange(len(first))
    is_break = (gap > 0) | (np.roll(is_null, -1) & ~is_last)
    stop = np.minimum.accumulate(np.where(is_break | is_last, rows, len(rows))[::-1])[::-1]
    periods = np.where(is_break[stop], period[stop] - period, WHOLE_HISTORY)
    return np.minimum(periods, WHOLE_HISTORY).astype(np.int32)


def median_step(steps: Counter[int]) -> int:
    sizes = sorted(steps)
    passed = np.cumsum([steps[size] for size in sizes])
    return sizes[int(np.searchsorted(passed, passed[-1] / 2))] if sizes else 1


def _phases(periods: Ints, keys: Keys) -> tuple[bool, ...]:
    """Mark the days of the week, or the hours, in which the data has ever had a row."""
    for cycle in _CYCLES.get(keys.period or "", ()):
        if len(periods) and periods[-1] - periods[0] >= 1.5 * cycle:
            return tuple((np.bincount(periods % cycle, minlength=cycle) > 0).tolist())
    return (True,)
