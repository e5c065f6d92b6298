"""When a log has rows: where it begins, where it falls silent, and whether its end is all there.

A silence is judged only by what came before it, so later rows cannot change an earlier feature.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from rareselect.config.data import Period
from rareselect.panel.dating import table_periods
from rareselect.panel.joins.aggregates import Log
from rareselect.panel.joins.logs.rows import NO_DAY
from rareselect.stats.arrays import Ints

NEVER = 2**40  # the period in which a log with no rows begins
END_OF_TIME = 2**60  # a tick
_DAYS = {"hour": 1 / 24, "day": 1, "business_day": 1, "week": 7, "month": 30, "quarter": 91}
_DAYS |= {"year": 365}
# The earlier periods that one is compared with, so that a weekend or a season is no surprise.
_PEERS = {"hour": (24, 48, 168), "day": (7, 14, 21), "business_day": (1, 2, 5, 10)}
_PEERS |= {"week": (1, 2, 3, 4, 52), "month": (1, 2, 3, 12), "quarter": (1, 2, 3, 4)}
STRAY_SHARE, MOST_STRAYS = 0.02, 100
FAR = 10  # times the length of a log, for a gap before it
_HOLIDAYS = 7  # days of silence that may be honest, though the log has had none so long
_SHORTEST_PAST, _LONGEST_PAST = 28, 92  # days before a silence, which show what is usual
_SHORTEST_STRETCH = 14  # days of a period that are judged before it is over
_LATELY = 7  # days
_FEWEST_MISSED = 30  # rows that a silence would have held
THIN, _CHANCE, _SPREADS = 0.7, 4.5, 2


def peers_of(period: Period | None) -> tuple[int, ...]:
    """Return how far back the periods lie that one is compared with, the nearest first."""
    return _PEERS.get(period or "", (1, 2, 3))


class Outage(NamedTuple):
    """A silence of the whole log, from the tick `start` to just before `stop`.

    It is plain from the tick `noticed` on. `first` is the first period that lacks rows, and the log
    is whole again from the period `resumed`.
    """

    start: int
    stop: int
    noticed: int
    first: int
    resumed: int


@dataclass(frozen=True)
class LogCalendar:
    """The rows of a log in each tick: a day if it has dates, and otherwise a period."""

    period: Period | None
    is_daily: bool
    ticks: tuple[int, ...]
    rows: tuple[int, ...]

    @classmethod
    def of(cls, counts: pl.DataFrame, period: Period | None) -> Self:
        """Add up the `rows` that were counted by `period` and `day`."""
        is_daily = period not in (None, "hour") and NO_DAY not in counts["day"]
        tick = "day" if is_daily else "period"
        lines = counts.group_by(tick).agg(pl.col("rows").sum()).sort(tick)
        return cls(period, is_daily, tuple(lines[tick]), tuple(lines["rows"]))

    def periods_of(self, ticks: Ints) -> Ints:
        if not self.is_daily:
            return ticks
        return table_periods(pl.Series(ticks).cast(pl.Date), self.period).to_numpy()

    def first_ticks(self, periods: Ints) -> Ints:
        """Return the first tick of each period. A weekend belongs to its Monday."""
        months = {"month": 1, "quarter": 3, "year": 12}.get(self.period or "")
        if not self.is_daily or self.period == "day":
            return periods
        if months:
            since_1970 = (periods * months - 1970 * 12).astype("datetime64[M]")
            return since_1970.astype("datetime64[D]").astype(np.int64)
        if self.period == "week":
            return 7 * periods - 3
        return periods // 5 * 2 + periods - 3 - 2 * (periods % 5 == 0)

    def since(self, period: int | None) -> Self:
        """Return the calendar without the rows before a period."""
        periods = self.periods_of(np.array(self.ticks, np.int64))
        start = 0 if period is None else int(np.searchsorted(periods, period))
        return replace(self, ticks=self.ticks[start:], rows=self.rows[start:])

    def by_period(self) -> tuple[Ints, Ints, Ints]:
        """Return the periods with rows, their rows, and how many ticks precede each one's first."""
        ticks = np.array(self.ticks, np.int64)
        periods, starts = np.unique(self.periods_of(ticks), return_index=True)
        rows = np.add.reduceat(np.array(self.rows, np.int64), starts)
        return periods, rows, ticks[starts] - self.first_ticks(periods)

    def after_strays(self) -> int | None:
        """Return the period in which the log really starts, if a few rows are dated before it."""
        periods, rows, _ = self.by_period()
        before = np.cumsum(rows) - rows
        # One huge period does not make strays of all the others, so the next must be large too.
        steady = np.minimum(rows, np.append(rows[1:], MOST_STRAYS / STRAY_SHARE))
        is_start = (before > 0) & (before <= STRAY_SHARE * steady)
        spans = np.diff(periods, prepend=periods[:1]), periods[-1:] - periods + 1
        is_start |= (spans[0] > FAR * spans[1]) & (before <= STRAY_SHARE * (rows.sum() - before))
        return int(periods[is_start][-1]) if is_start.any() else None

    def grace(self) -> int | None:
        """Return how many days into a period the first row may come, if the period is whole."""
        days = int(_DAYS.get(self.period or "", 0))
        offsets = self.by_period()[2][1:]
        if not self.is_daily or days < 7 or not len(offsets):
            return None
        return int(offsets.max()) + days // 7

    def first_period(self, log: Log) -> int:
        """Return the first period for which the log is whole."""
        if log.is_trusted and log.first_period is not None:
            return log.first_period
        periods, _, offsets = self.since(
            None if log.is_trusted else self.after_strays()
        ).by_period()
        if not len(periods):
            return NEVER
        return int(periods[0]) + bool(log.grace is not None and offsets[0] > log.grace)

    def outages(self, grace: int | None, holidays: int = _HOLIDAYS) -> Iterator[Outage]:
        """Yield the silences that are far longer than those just before, and than `holidays` days.

        The silence after the last row has no end, so it is one of them unless the log is sparse.
        """
        ticks, rows = self._busy()
        lengths = np.diff(ticks, append=END_OF_TIME) - 1
        honest, shortest = lengths.copy(), int(holidays / self._tick_days)
        for at in np.flatnonzero(lengths > shortest).tolist():
            last = int(ticks[at])
            if last - ticks[0] + 1 < max(_SHORTEST_PAST / self._tick_days, 3):
                continue
            start = int(np.searchsorted(ticks, last - max(_LONGEST_PAST / self._tick_days, 6)))
            usual = int(honest[max(start - 1, 0) : at].max(initial=0))
            rate = rows[start : at + 1].sum() / max(last - ticks[start] + 1, usual)
            lately = rows[np.searchsorted(ticks, last - _LATELY + 1) : at + 1].sum() / _LATELY
            rate = min(rate, lately) if self.is_daily else rate  # the log may be tapering off
            allowed = max(self._allowed(last, usual, shortest), int(_FEWEST_MISSED / rate) - 1)
            if lengths[at] <= allowed:
                continue
            honest[at], back = 0, ticks[at + 1 :][:1]
            # A log that is dated once a period has not missed the rest of its last period.
            own, due = self.periods_of(np.array([last, last + 1 + usual])).tolist()
            resumed = self.periods_of(back)
            resumed = resumed + (grace is not None and back - self.first_ticks(resumed) > grace)
            periods = min(due, own + 1), int(resumed.min(initial=NEVER))
            yield Outage(last + 1, last + 1 + int(lengths[at]), last + 1 + allowed, *periods)

    @property
    def _tick_days(self) -> float:
        return 1 if self.is_daily else _DAYS.get(self.period or "", _DAYS["month"])

    def _allowed(self, last: int, usual: int, holidays: int) -> int:
        """Return the longest silence after the tick `last` that is no gap, given the `usual` one.

        A whole month is too long, if no recent month was empty.
        """
        allowed = max(usual + holidays, 3 * usual // 2)
        if not self.is_daily or _DAYS[str(self.period)] < max(usual, _SHORTEST_PAST):
            return allowed
        after_next = self.first_ticks(self.periods_of(np.array([last])) + 2)
        return min(allowed, int(after_next[0]) - last - 2)

    def shortfall(self, period: int, tick: int) -> tuple[int, int] | None:
        """Compare a period's rows up to a tick with the same stretch of earlier periods.

        Return those rows and the fewest of the others, if they are far fewer. Return (0, 0) if the
        others are too few to tell, and None if nothing is missing.
        """
        ticks, before = np.array(self.ticks, np.int64), np.append(0, np.cumsum(self.rows))
        periods = period - np.array([0, *peers_of(self.period)])
        starts, ends = self.first_ticks(periods), self.first_ticks(periods + 1)
        stops = ends if tick >= ends[0] - 1 else np.minimum(starts + tick - starts[0] + 1, ends)
        rows = before[np.searchsorted(ticks, stops)] - before[np.searchsorted(ticks, starts)]
        peers = rows[1:][ends[1:] > ticks.min(initial=NEVER)]
        if len(peers) > 2 and peers[-1] < STRAY_SHARE * peers[:-1].min():
            peers = peers[:-1]  # the extract does not go back so far, but for a few rows
        is_brief = stops[0] < min(ends[0], starts[0] + _SHORTEST_STRETCH)
        if is_brief or len(peers) < 2 or peers.min() < _FEWEST_MISSED:
            return 0, 0
        own, fewest = int(rows[0]), int(peers.min())
        is_short = own < min(THIN * fewest, fewest - _SPREADS * (np.median(peers) - fewest))
        return (own, fewest) if is_short and (2**0.5) * (fewest**0.5 - own**0.5) > _CHANCE else None

    def _busy(self) -> tuple[Ints, Ints]:
        """Return the ticks and their rows, without those in which a few rows break a silence."""
        kept, recent = list[int](), deque[int](maxlen=_LONGEST_PAST)
        for at, rows in enumerate(self.rows):
            may_stray = rows <= MOST_STRAYS and recent and rows <= STRAY_SHARE * max(recent)
            if not (may_stray and rows <= STRAY_SHARE * sorted(recent)[len(recent) // 4]):
                kept.append(at)
                recent.append(rows)
        return np.array(self.ticks, np.int64)[kept], np.array(self.rows, np.int64)[kept]
