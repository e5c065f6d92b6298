"""For how long a log has been whole, given its silences and its partly loaded periods."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from rareselect.panel.joins.aggregates import Log
from rareselect.panel.joins.logs.calendar import END_OF_TIME, THIN, LogCalendar, Outage
from rareselect.panel.periods import MICROSECONDS_A_DAY
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.stats.arrays import Floats, Ints

_SEASONS = {"month": 12, "quarter": 4}  # A thin day or week may be a holiday, and is not judged.
_LONGEST_DIP, _FEWEST_PERIODS = 3, 8
_USUAL_CHANGES = 4  # A dip is ordinary within so many of the median changes between periods.
_LOW_AGAIN = 0.8  # of the period before, a year after a dip


class Dip(NamedTuple):
    """Periods from `first` to just before `resumed` that have far fewer `rows` than the `others`.

    If the dip is too deep to be ordinary, it is an `outage`.
    """

    first: int
    resumed: int
    rows: int
    others: int
    outage: Outage | None


def with_beginning(log: Log, calendar: LogCalendar) -> Log:
    """Learn how a log begins and how far its periods differ, unless a model has already."""
    if log.first_period is not None:
        return log
    if not log.is_trusted:
        earliest = calendar.after_strays()
        calendar = calendar.since(earliest)
        log = _with_ordinary_dips(replace(log, earliest=earliest, grace=calendar.grace()), calendar)
    return replace(log, first_period=calendar.first_period(log))


def _with_ordinary_dips(log: Log, calendar: LogCalendar) -> Log:
    """Learn how deep a dip may be by chance, and the seasons in which one comes every year."""
    periods, rows, _ = calendar.by_period()
    if not (year := _SEASONS.get(calendar.period or "")) or len(rows) < _FEWEST_PERIODS:
        return log
    rows_of = dict(zip(periods.tolist(), rows.tolist(), strict=True))
    seasons = {
        dip.first % year
        for dip in _dips(calendar, log)
        if 0 < rows_of.get(dip.first + year, 0) < _LOW_AGAIN * rows_of.get(dip.first + year - 1, 0)
    }
    ordinary = np.exp(-_USUAL_CHANGES * np.median(np.abs(np.diff(np.log(rows)))))
    return replace(log, ordinary_dip=float(ordinary), low_seasons=tuple(sorted(seasons)))


def _dips(calendar: LogCalendar, log: Log) -> Iterator[Dip]:
    """Yield each run of months or quarters that has far fewer rows than those before and the next.

    Until the log recovers, a dip looks like a book that has shrunk. So it is noticed only on the
    day when the next period has clearly more rows, and later rows change no earlier feature.
    """
    if not (year := _SEASONS.get(calendar.period or "")):
        return
    periods, rows, _ = calendar.by_period()
    so_far, before = np.cumsum(calendar.rows), np.cumsum(rows) - rows
    for at in (np.flatnonzero(rows[1:] < THIN * rows[:-1]) + 1).tolist():
        first = int(periods[at])
        own, others = calendar.shortfall(first, END_OF_TIME) or (0, 0)
        for after in range(at + 1, min(at + 1 + _LONGEST_DIP, len(rows))):
            own = max(own, int(rows[after - 1]))
            if own >= THIN * others or first % year in log.low_seasons:
                break
            if own < THIN * rows[after]:
                resumed, start = int(periods[after]), int(calendar.first_ticks(periods)[at])
                tick = calendar.ticks[np.searchsorted(so_far, before[after] + own / THIN)]
                is_deep = own < log.ordinary_dip * others
                outage = Outage(start, tick, tick, first, resumed) if is_deep else None
                yield Dip(first, resumed, own, min(others, int(rows[after])), outage)
                break


@dataclass(frozen=True)
class Completeness:
    """Where a log is whole: from the period `first`, and again after each of its `outages`.

    Those are its silences, and the `dips` that are too deep to be ordinary.
    If it `has_dates` with no time of day, a row of the panel sees all of its own day.
    """

    calendar: LogCalendar
    first: int
    outages: tuple[Outage, ...]
    has_dates: bool
    dips: tuple[Dip, ...] = ()

    @classmethod
    def of(cls, calendar: LogCalendar, log: Log, has_dates: bool = False) -> Self:
        calendar = calendar.since(log.earliest)
        if log.is_trusted:
            return cls(calendar, calendar.first_period(log), (), has_dates)
        silences = list(calendar.outages(log.grace))
        dips = tuple(
            dip
            for dip in _dips(calendar, log)
            if not any(each.first < dip.resumed and dip.first <= each.resumed for each in silences)
        )
        outages = [*silences, *(dip.outage for dip in dips if dip.outage)]
        outages.sort(key=lambda each: each.noticed)
        return cls(calendar, calendar.first_period(log), tuple(outages), has_dates, dips)

    def lasting_fall(
        self, log: Log, first: int, last: int, elapsed: float
    ) -> tuple[int, int] | None:
        """Return the rows of the period `first`, and the fewest before, if the log fell steeply.

        It must stay low up to the period `last`, of which only the share `elapsed` has passed.
        """
        own, others = self.calendar.shortfall(first, END_OF_TIME) or (0, 0)
        year = _SEASONS.get(self.calendar.period or "", 1)
        if own >= log.ordinary_dip * others or first % year in log.low_seasons:
            return None
        periods, rows, _ = self.calendar.by_period()
        is_low = rows <= THIN * others * np.where(periods == last, elapsed, 1)
        return (own, others) if is_low[(first < periods) & (periods <= last)].all() else None

    def last_ticks(self, periods: Ints, moments: Ints | None) -> Ints:
        """Return the last tick that rows can see whole, given their periods and any moments."""
        ticks = self.calendar.first_ticks(periods + 1) - 1
        if moments is None:
            return ticks
        if not self.calendar.is_daily:  # the row's own hour has only just begun
            return ticks - 1
        return np.minimum(ticks, moments // MICROSECONDS_A_DAY - (not self.has_dates))

    def elapsed(self, periods: Ints, moments: Ints | None) -> Floats:
        """Return the share of their own periods that rows can see."""
        start, stop = (self.calendar.first_ticks(periods + k) for k in (0, 1))
        return np.clip((self.last_ticks(periods, moments) - start + 1) / (stop - start), 0, 1)

    def known(self, periods: Ints, moments: Ints | None) -> Ints:
        """Return for how many periods, up to each of these, the log is known to be whole."""
        noticed = [outage.noticed for outage in self.outages]
        starts = np.maximum.accumulate([self.first, *(outage.resumed for outage in self.outages)])
        passed = np.searchsorted(noticed, self.last_ticks(periods, moments), side="right")
        return np.clip(periods - starts[passed] + 1, 0, WHOLE_HISTORY)
