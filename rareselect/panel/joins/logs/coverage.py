"""How well a log covers the panel in the periods in use, and what follows if it does not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.errors import Finding
from rareselect.panel.joins.aggregates import Log
from rareselect.panel.joins.coverage import Coverage
from rareselect.panel.joins.logs.calendar import NEVER
from rareselect.panel.joins.logs.completeness import Completeness, Dip
from rareselect.panel.joins.spec import Join, quoted
from rareselect.panel.periods import period_text
from rareselect.panel.summary import strays

ACTIVE_PERIODS = 3  # A key is active if it has a row in the last so many periods.
_LONG_WEEKEND = 2  # days by which the last silence may pass the earlier ones
_FEWEST_ROWS, _FEWEST_OF_LEVEL = 100, 50
_NEARLY_ALL, _LOW_SHARE_OF_USUAL, _VANISHED = 0.8, 0.5, 0.05
_TRAINING_PERIODS = 12  # the last of training, in each of which a level must have been usual


class Activity(NamedTuple):
    """The panel's rows of one period: how many know the log's last periods, and are active.

    The last four count the log's rows that those rows see in their newest period and in the one
    before, and how many would be due if their keys had gone on as they did earlier.
    """

    period: int
    known: int
    active: int
    last_moment: int
    newest: int
    newest_due: float
    previous: int
    previous_due: int


@dataclass(frozen=True, kw_only=True)
class LogCoverage(Coverage):
    """What a log met in each period. `levels` has the rows of each level, by period and position.

    A row has `matched` if it sees any row of the log.
    """

    whole: Completeness
    activity: tuple[Activity, ...]
    levels: tuple[tuple[int, int, int], ...]
    filled: tuple[tuple[int, ...], ...]  # each period, its rows, and those that have each value
    unplaced: int  # rows of the log that have no key or no time

    @property
    def log(self) -> Log:
        assert self.join.log
        return self.join.log

    def learned(self, first: int, last: int) -> Join:
        last = min(last, self.last_whole(first, last))
        lines = [line for line in self.activity if first <= line.period <= last]
        known, end = sum(line.known for line in lines), self._last(first, last) - self.join.delay
        active = sum(line.active for line in lines) / known if known else None
        periods = range(max(self.whole.first, end - _TRAINING_PERIODS + 1), end + 1)
        counts = [self._level_rows(period) for period in periods]
        shares = [each / each.sum() for each in counts if each.sum()]
        lowest = np.min(shares, axis=0).tolist() if shares else []
        usual = dict(zip(self.log.levels, lowest, strict=False))
        filled = [np.divide(line[2:], line[1]) for line in self.filled if line[0] in periods]
        names = (column.name for column in self.log.values)
        values = dict(zip(names, np.min(filled, axis=0).tolist() if filled else [], strict=False))
        log = replace(self.log, active=active, level_shares=usual, value_shares=values)
        return replace(self.join, matched=self.share(first, last), log=log)

    def last_whole(self, first: int, last: int) -> int:
        """Return the panel's last period before the log stops or thins out, or else `last`."""
        stop = self._stop(first, last)
        return last if stop is None else stop[0] + self.join.delay - 1

    def findings(
        self, first: int, last: int, *, is_scheduled: bool, is_cut: bool = False
    ) -> Iterator[Finding]:
        """Report a log that has stopped, has gaps, starts too late or matches too little.

        `is_cut` says that the rows after `last_whole` are left out. A job that `is_scheduled` to
        score the latest period is refused if the log is not all there.
        """
        if not any(first <= line.period <= last for line in self.activity):
            return  # no row is in use, which the panel's own checks report
        join, end = self.join, self._last(first, last)
        trust = f'If the log is as intended, add "{join.name}" to data.trust.'
        by_name = " To score the period as it is, name it in --start."
        if stop := self._stop(first, last):
            whole = self.last_whole(first, last)
            if is_cut and not any(first <= line.period <= whole for line in self.activity):
                message = f"{stop[1]} That leaves no period to use. Load the rest. {trust}"
                yield Finding("unusable_log", message)
            elif is_cut:
                left = f"So the rows after {self._text(whole)} are left out."
                yield Finding("stopped_log", f"{stop[1]} {left} {trust}")
            elif is_scheduled:
                yield Finding("part_loaded_table", f"{stop[1]} Load the rest.{by_name}")
            else:
                results = "Its features count the rows that it has, or are null if it has stopped."
                yield Finding("thin_period", f"{stop[1]} {results}")
        yield from self._gaps(first, end, trust)
        yield from self._left_out()
        if self.log.active is None and is_cut:
            yield from self._unmatched(first, last)
        doubts = [] if stop else [*self._inactive(end), *self._vanished(end - join.delay)]
        for message in doubts:
            kind = "part_loaded_table" if is_scheduled else "low_match"
            yield Finding(kind, message + by_name * is_scheduled)
        yield from self._emptied(first, end, by_name if is_scheduled else None)
        needed = end - join.delay - max(self.log.longest, 1) + 1
        if self.whole.first > needed:
            has = f"is whole only from {self._text(self.whole.first)}"
            message = (
                f'The log "{join.name}" {"has no rows" if self.whole.first == NEVER else has}, but '
                f"its longest window reaches back to {self._text(needed)} even from the last "
                "period. Such a window is null, and a score that reads it has the status "
                '"short_history". Include the earlier periods.'
            )
            is_refused = is_scheduled and self.whole.first == NEVER
            yield Finding("part_loaded_table" if is_refused else "short_history", message)

    def _last(self, first: int, last: int) -> int:
        """Return the panel's last period in use, passing over a few rows that are dated late."""
        lines = [line[:2] for line in self.lines if line[0] is not None]
        periods = pl.DataFrame(lines, {"period": pl.Int64, "rows": pl.Int64}, orient="row")
        kept = periods["period"][: periods.height - strays(periods)[1]]
        return max((period for period in kept if period <= last), default=first)

    def _stop(self, first: int, last: int) -> tuple[int, str] | None:
        """Return the period from which the log's end is missing, and the evidence, if it is."""
        end, calendar = self._last(first, last), self.whole.calendar
        line = next((line for line in self.activity if line.period == end), None)
        if self.log.is_trusted or line is None:
            return None
        period, start = end - self.join.delay, f'The log "{self.join.name}"'
        moment = np.array([line.last_moment]) if self.join.by_date else None
        tick = int(self.whole.last_ticks(np.array([period]), moment)[0])
        for outage in calendar.outages(self.log.grace, _LONG_WEEKEND):
            if outage.noticed <= tick < outage.stop:
                day = self._tick_text(outage.start - 1)
                return outage.first, f"{start} seems to have stopped after {day}."
        elapsed = float(self.whole.elapsed(np.array([period]), moment)[0])
        if thin_end := self._thin_end(end, elapsed):
            return thin_end
        shortfall, seen, due = calendar.shortfall(period, tick), line.newest, line.newest_due
        if shortfall == (0, 0) and self.join.by_date:  # the period has only just begun
            period, seen, due = period - 1, line.previous, line.previous_due
            shortfall = calendar.shortfall(period, tick)
        # An extract that follows each key only up to its application thins out, but lacks nothing.
        if not shortfall or shortfall == (0, 0) or seen > _NEARLY_ALL * due:
            return None
        return period, (
            f"{start} has {shortfall[0]:,} rows in the period of {self._text(period)}, where "
            f"earlier periods had at least {shortfall[1]:,}. It seems to be only partly loaded."
        )

    def _thin_end(self, end: int, elapsed: float) -> tuple[int, str] | None:
        """Do as `_stop` does for a log that fell steeply a period or two ago, and has stayed low.

        `elapsed` is the share of the last period that can be seen.
        """
        for line in (line for line in self.activity if end - 1 <= line.period <= end):
            period = line.period - 1 - self.join.delay
            fall = self.whole.lasting_fall(self.log, period, end - self.join.delay, elapsed)
            if fall and line.previous < _NEARLY_ALL * line.previous_due:
                return period, (
                    f'The log "{self.join.name}" has {fall[0]:,} rows in the period of '
                    f"{self._text(period)}, where earlier periods had at least {fall[1]:,}, and it "
                    "stays low. Its last periods seem to be only partly loaded."
                )
        return None

    def _gaps(self, first: int, end: int, trust: str) -> Iterator[Finding]:
        """Name the silences and the dips that have ended, and that a window in use reaches."""
        delay, reach = self.join.delay, max(self.log.longest, 1)
        end_tick = self.whole.last_ticks(np.array([end - delay]), None)[0]
        dips = [dip.outage for dip in self.whole.dips]
        for outage in (each for each in self.whole.outages if each not in dips):
            if outage.stop <= end_tick and outage.resumed + delay + reach - 1 > first:
                message = (
                    f'The log "{self.join.name}" is silent from {self._tick_text(outage.start)} '
                    f"to {self._tick_text(outage.stop - 1)}, so those rows seem to be missing. A "
                    f"window that reaches them is null, and its row has short history. {trust}"
                )
                yield Finding("log_gap", message)
        for dip in self.whole.dips:
            if first - reach < dip.resumed - 1 + delay and dip.resumed + delay <= end:
                yield self._dip_finding(dip, trust)

    def _dip_finding(self, dip: Dip, trust: str) -> Finding:
        most = "at most " * (dip.resumed > dip.first + 1)
        fall = (
            f'The log "{self.join.name}" has {most}{dip.rows:,} rows in '
            f"{'each of the ' * bool(most)}{self._span(dip.first, dip.resumed - 1)}, where those "
            f"around have at least {dip.others:,}."
        )
        if dip.outage is None:
            doubt = "If it is only partly loaded, the windows count only the rows that it has."
            return Finding("thin_period", f"{fall} {doubt} {trust}")
        message = (
            f"{fall} It seems to be only partly loaded, so a later row's window that reaches back "
            f"to it is null, and that row has short history. Load the rest. {trust}"
        )
        return Finding("log_gap", message)

    def _emptied(self, first: int, end: int, by_name: str | None) -> Iterator[Finding]:
        """Name each value that is null throughout periods in use, as when a column is renamed.

        A scheduled job, which is told how to score the period `by_name`, is refused.
        """
        if not self.filled:
            return
        periods, rows, *known = np.array(self.filled).T
        own = periods + self.join.delay
        is_used = (first - max(self.log.longest, 1) < own) & (own <= end)
        for column, count in zip(self.log.values, known, strict=True):
            usual = self.log.value_shares.get(column.name, float(np.median(count / rows)))
            is_empty = (usual * rows >= _FEWEST_OF_LEVEL) & (count < _VANISHED * usual * rows)
            empty = periods[is_empty & is_used].tolist()
            is_habit = self.log.active is None and (np.diff(empty) > 1).sum() > 1  # as on Sundays
            if empty and not is_habit:
                message = (
                    f'In the log "{self.join.name}", "{column.name}" is null in nearly every row '
                    f"of {self._span(empty[0], empty[-1])}, though "
                    f"{usual:.0%} of the rows usually have it. Its sums there count as 0. Check "
                    "that it is loaded, and has not been renamed."
                )
                kind = "null_period" if by_name is None else "part_loaded_table"
                yield Finding(kind, message + (by_name or ""))

    def _left_out(self) -> Iterator[Finding]:
        start = f'The log "{self.join.name}" has rows'
        if self.unplaced:
            message = f"{start} with no key or no time ({self.unplaced:,}). They are not counted."
            yield Finding("null_time", message)
        if (earliest := self.log.earliest) is not None and (
            early := sum(rows for period, _, rows in self.levels if period < earliest)
        ):
            message = (
                f"{start} that are dated before {self._text(earliest)}, where it really begins "
                f"({early:,}). They are not counted."
            )
            yield Finding("early_rows", message)

    def _unmatched(self, first: int, last: int) -> Iterator[Finding]:
        join, (matched, rows) = self.join, self.count(first, last)
        if rows and not matched:
            message = (
                f'No row of the data sees a row of the log "{join.name}". Check that '
                f"{quoted(c.name for c in join.on)} ({join.key}.on) is written alike in both, and "
                "that the log does not start after the data ends."
            )
            yield Finding("unusable_log", message)

    def _inactive(self, end: int) -> Iterator[str]:
        """Say if far fewer keys have recent rows than in training, as when keys are recoded."""
        usual = self.log.active or 0
        for _, known, active, *_ in (line for line in self.activity if line.period == end):
            expected = usual * known
            is_low = active < min(_LOW_SHARE_OF_USUAL * expected, expected - 4 * expected**0.5)
            if is_low and known >= _FEWEST_ROWS:
                yield (
                    f"Only {active:,} of the {known:,} rows of the last period "
                    f"({active / known:.1%}, against {usual:.1%} in training) have a row in the "
                    f'log "{self.join.name}" within {ACTIVE_PERIODS} periods, and the others '
                    "count as quiet. Check that it is complete, and that "
                    f"{quoted(c.name for c in self.join.on)} is written alike in both."
                )

    def _vanished(self, period: int) -> Iterator[str]:
        """Say if a level that every period of training had is gone, as when it is renamed."""
        rows = self._level_rows(period)
        if rows.sum() < self._level_rows(period - 1).sum() / 2:  # it has only just begun
            period, rows = period - 1, rows + self._level_rows(period - 1)
        for level, count in zip(self.log.levels, rows, strict=False):
            expected = self.log.level_shares.get(level, 0) * rows.sum()
            if self.log.by and expected >= _FEWEST_OF_LEVEL and count < _VANISHED * expected:
                yield (
                    f'Since {self._text(period)}, the log "{self.join.name}" has {count:,} rows '
                    f'whose "{self.log.by.name}" is "{level}", where training suggests at least '
                    f"{expected:,.0f}. Check that they are loaded, and have not been renamed."
                )

    def _level_rows(self, period: int) -> np.ndarray:
        rows = np.zeros(len(self.log.levels) + 1, np.int64)
        for _, level, count in (line for line in self.levels if line[0] == period):
            rows[level] = count
        return rows

    def _text(self, period: int) -> str:
        form = self.join.time_format or "integer"
        return "" if period == NEVER else period_text(period, self.period, form)

    def _span(self, first: int, last: int) -> str:
        if first == last:
            return f"the period of {self._text(first)}"
        return f"periods from {self._text(first)} to {self._text(last)}"

    def _tick_text(self, tick: int) -> str:
        is_daily = self.whole.calendar.is_daily
        return period_text(tick, "day", "date") if is_daily else self._text(tick)
