"""Tell a log from a panel that was loaded twice and from a flat table, and guess its summaries."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rareselect.commands.init.columns import is_identifying
from rareselect.commands.init.events import EventGuess, guess_events, guess_exit
from rareselect.commands.init.keys import (
    ENTITY_WORDS,
    TIME_WORDS,
    PanelGuess,
    entity_columns,
    guess_keys,
    readable_periods,
)
from rareselect.commands.init.zones import local_dates
from rareselect.config.data import JoinConfig, Period
from rareselect.diagnostics.contents import ID_WORDS, words
from rareselect.diagnostics.leaks import leaking_columns
from rareselect.errors import DataError
from rareselect.panel.dating import table_periods
from rareselect.panel.periods import instants
from rareselect.panel.preview import Preview, Rows
from rareselect.panel.readings import names_a_date_part
from rareselect.panel.timeline import changes
from rareselect.runtime.exchange import positional
from rareselect.source.values import as_entity, unnamed
from rareselect.stats.arrays import Flags, Ints

_ROWS = 50_000
_MOST_TIMES = 6  # columns that are tried as the time
_COARSE_TO_FINE: tuple[Period, ...] = ("month", "week", "day", "hour")
_FEWEST_PERIODS, _MOST_COUNTED = 9, 2_000
_FEWEST_ROWS_EACH = 3  # With fewer, a customer's rows are separate applications.
_MOST_COLUMNS = 20  # A wider table has its features already, unless its event ends a history.
_WIDEST, _FEWEST_ENDS = 200, 10  # columns of any log; events that show how histories end
_FINAL = 0.7  # the share of events in their entity's last period, if the event ends a history
# The share of a joined table's rows that follow another of their key and period, from which it may
# be a log, and from which it is one whatever its names.
_SOME, _MANY = 0.1, 0.33
_MOST_LEVELS, _MOST_VALUES = 20, 10
_OWNERS = (ENTITY_WORDS - ID_WORDS) | {"card", "loan", "member", "device", "machine", "policy"}
_LOG_WORDS = {"log", "logs", "events", "payments", "transactions", "txns", "transfers", "claims"}
_LOG_WORDS |= {"orders", "purchases", "calls", "visits", "logins", "tickets", "amount"}


@dataclass(frozen=True)
class Summaries:
    """What to summarise of a log. `kinds` are the columns that could be `by`, the best first."""

    rows_each: float  # for a key and period that has any
    kinds: tuple[str, ...]
    values: tuple[str, ...]
    windows: tuple[int, ...]


@dataclass(frozen=True)
class LogGuess:
    """A table that is itself a log. `ends` says that its likeliest event ends a history."""

    keys: PanelGuess
    summaries: Summaries
    events: list[EventGuess]
    exit: str | None
    ends: bool
    recurs: bool


@dataclass(frozen=True)
class Histories:
    """Some keys' rows, in order of time and without copies. `first` marks each key's first."""

    rows: Rows
    first: Flags
    period: Ints

    @classmethod
    def of(cls, rows: Rows, on: Sequence[str], time: str, period: Period | None) -> "Histories":
        rows = dict(zip(rows, positional(rows.values()).unique(maintain_order=True), strict=True))
        times = local_dates(rows[time]).alias(time)
        keys = positional(as_entity(rows[name], name) for name in on)
        index = keys.with_columns(period=table_periods(times, period), instant=instants(times))
        order = index.columns
        index = index.with_row_index("row").drop_nulls().sort(order, maintain_order=True)
        first = np.logical_or.reduce([changes(index[name]) for name in keys.columns])
        return cls(
            {n: rows[n].gather(index["row"]) for n in rows}, first, index["period"].to_numpy()
        )

    @property
    def repeats(self) -> Flags:
        """Mark the rows that share their key and period with the row before."""
        return np.asarray(~self.first & (np.diff(self.period, prepend=0) == 0))

    @property
    def span(self) -> int:
        """Count the periods, but for stray ones at the ends."""
        low, high = np.quantile(self.period, [0.001, 0.999], method="nearest")
        return int(high - low) + 1

    def varies(self, name: str) -> Flags:
        """Mark the rows whose value differs from that of their key's row before."""
        values = unnamed(self.rows[name])
        return np.asarray(values.ne_missing(values.shift()).to_numpy() & ~self.first)

    def _turns(self, name: str) -> int:
        """Count the changes from one known value to another."""
        values = unnamed(self.rows[name])
        return int(((values != values.shift()).fill_null(False).to_numpy() & ~self.first).sum())

    @property
    def is_last(self) -> Flags:
        """Mark the rows of each key's last period."""
        return np.asarray(
            self.period == self.period[np.roll(self.first, -1)][np.cumsum(self.first) - 1]
        )

    def identifies(self, name: str) -> bool:
        return is_identifying(name, self.rows[name], None, np.cumsum(self.first), self.period)

    def is_reloaded(self) -> bool:
        """Say whether rows share a key and a period because a panel was loaded twice.

        They do if they are in only some periods, or if they differ only in a row's number or in a
        mark of the load, which takes no more values in a period than a key has rows there.
        """
        repeats, periods = self.repeats, np.unique(self.period, return_inverse=True)[1]
        shares = np.bincount(periods, repeats) / np.bincount(periods)
        if np.median(shares) <= repeats.mean() / 4:
            return True
        loads = np.diff(np.flatnonzero(np.append(~repeats, True))).max()
        for name, values in self.rows.items():
            if self.varies(name)[repeats].mean() > 0.5 and not self.identifies(name):
                marks = positional([pl.Series(periods), values]).n_unique()
                if marks > loads * len(shares):
                    return False
        return bool(loads <= _FEWEST_ROWS_EACH)

    def summaries(self, taken: Collection[str], barred: Collection[str] = ()) -> Summaries:
        """Guess `by` and `values` among the columns not `taken`. `barred` ones are never values."""
        free = [name for name in self.rows if name not in taken and not self.identifies(name)]
        levels = {n: self.rows[n].n_unique() for n in free if self.rows[n].dtype == pl.String}
        # A column that seldom changes describes the key, and not the row.
        turns = {n: self._turns(n) for n in levels if 1 < levels[n] <= _MOST_LEVELS}
        values = [
            name
            for name in free
            if (self.rows[name].dtype.is_numeric() or self.rows[name].dtype == pl.Boolean)
            and name not in barred
            and not words(name) & ID_WORDS
            and not names_a_date_part(name)
        ]
        values.sort(key=lambda name: not self.varies(name).any())
        # A window is unknown until the log is that old, which must leave most periods.
        usual = JoinConfig.model_fields["windows"].default
        return Summaries(
            rows_each=len(self.first) / int((~self.repeats).sum()),
            kinds=tuple(sorted(filter(turns.get, turns), key=lambda name: -turns[name])),
            values=tuple(values[:_MOST_VALUES]),
            windows=tuple(each for each in usual if each == 1 or 3 * each <= self.span),
        )


def guess_panels(preview: Preview, rows: Rows) -> list[PanelGuess]:
    """Do as `guess_keys` does, and also find a panel in which many rows were loaded twice."""
    if found := guess_keys(preview, rows):
        return found
    found = guess_keys(preview, rows, once=True)
    if not found:
        return []
    keys = found[0]
    trial = preview.entities(keys.entity, list(rows), _ROWS)
    histories = Histories.of(trial, [keys.entity], keys.time, keys.period)
    return [replace(keys, is_reloaded=True)] if histories.is_reloaded() else []


def guess_log(preview: Preview, rows: Rows, panel: PanelGuess | None = None) -> LogGuess | None:
    """Find an entity that has many rows at uneven times, unless the table is a `panel`.

    Any column of repeated whole numbers could pass for one. So its name must say that it owns
    the rows, or else an event must end its histories. A log that numbers each entity's rows
    looks like a panel, but its dates show several rows in a period.
    """
    if panel and (panel.period or words(panel.time) & TIME_WORDS):
        return None
    times = [name for name, values in rows.items() if _is_time(name, values)]
    times.sort(key=lambda name: (not rows[name].dtype.is_temporal(), not words(name) & TIME_WORDS))
    found = list[LogGuess]()
    for entity in entity_columns(rows) if times and len(rows) <= _WIDEST else ():
        try:
            trial = preview.entities(entity, list(rows), _ROWS) if entity not in times else {}
        except DataError:  # further rows hold values that identify nothing, such as fractions
            continue
        if trial and len(trial[entity]) >= _FEWEST_ROWS_EACH * trial[entity].n_unique():
            found += _logs_of(trial, entity, times[:_MOST_TIMES])
    if panel:
        found = [
            each
            for each in found
            if each.keys.period and each.summaries.rows_each > 1 / (1 - _MANY)
        ]
    return max(found, key=lambda guess: guess.ends, default=None)


def guess_summaries(
    trial: Rows, on: Sequence[str], time: str, period: Period | None, table: str
) -> Summaries | None:
    """Say what to summarise of a joined table, or None if a row states its key's latest facts.

    Where keys seldom have two rows in a period, only the names can tell the two apart.
    """
    histories = Histories.of(trial, on, time, period)
    if not (~histories.first).any():
        return None
    repeats, is_named = histories.repeats, bool(words(table) & _LOG_WORDS or "amount" in trial)
    if repeats.mean() >= _SOME:
        has_ties = (repeats & ~histories.varies(time)).mean() >= _SOME / 5
        is_log = (is_named or has_ties or repeats.mean() >= _MANY) and not histories.is_reloaded()
    else:
        steps = np.diff(histories.period, prepend=0)[~histories.first]
        is_log = is_named and bool(np.mean(steps == np.median(steps)) < 0.5)
    return histories.summaries([*on, time]) if is_log else None


def period_for(times: pl.Series) -> Period | None:
    """Return the longest period of which the times span several, or None for a plain count."""
    readable = [each for each in _COARSE_TO_FINE if each in readable_periods(times)]
    for period in readable:
        numbers = table_periods(local_dates(times), period).drop_nulls().to_numpy()
        if np.ptp(np.quantile(numbers, [0.001, 0.999])) + 1 >= _FEWEST_PERIODS:
            return period
    return readable[-1] if readable else None


def _is_time(name: str, values: pl.Series) -> bool:
    """Say whether a column could be a time. A plain count or a year must be named like one."""
    periods = readable_periods(values)
    return bool(periods) and (periods not in ([None], ["year"]) or bool(words(name) & TIME_WORDS))


def _logs_of(trial: Rows, entity: str, times: Sequence[str]) -> Iterator[LogGuess]:
    for time in times:
        try:
            period = period_for(trial[time])
            histories = Histories.of(trial, [entity], time, period)
        except DataError:  # not a time after all
            continue
        first, rows = histories.first, histories.rows
        if not histories.varies(time).any() or (not period and histories.span > _MOST_COUNTED):
            continue
        others = {name: rows[name] for name in rows if name not in (entity, *times)}
        events = guess_events(others, first)
        if events and not events[0].horizon:  # each row has its label already
            continue
        ends, recurs = _course(histories, events[0].flags) if events else (False, False)
        if ends or (words(entity) & _OWNERS and len(rows) <= _MOST_COLUMNS):
            event = events[0] if events else None
            leaving, column = guess_exit(others, histories.is_last, event.event if event else None)
            keys = PanelGuess(entity, time, period, len(first) / first.sum(), 1, 1.0, 0.0)
            barred = [*filter(None, [column]), *(_telltales(others, first, event) if event else ())]
            summaries = histories.summaries([entity, *times], barred)
            yield LogGuess(keys, summaries, events, leaving, ends, recurs)


def _telltales(rows: Rows, first: Flags, event: EventGuess) -> Iterator[str]:
    """Yield the columns that show the event as it happens, or give it away beforehand."""
    numbers = {n: v for n, v in rows.items() if v.dtype.is_numeric() or v.dtype == pl.Boolean}
    yield from (n for n in numbers if unnamed(rows[n]).filter(~event.flags).n_unique() == 1)
    yield from leaking_columns(numbers, event.flags, first, 1)
    yield event.column


def _course(histories: Histories, flags: Flags) -> tuple[bool, bool]:
    """Say whether an event ends its entity's history, and whether entities have it again."""
    owner, is_last = np.cumsum(histories.first) - 1, histories.is_last
    rises = flags & (histories.first | ~np.roll(flags, 1))
    is_final = is_last[rises] | flags[np.roll(histories.first, -1)][owner[rises]]
    entities = len(np.unique(owner[rises]))
    ends = entities >= _FEWEST_ENDS and is_final.mean() >= max(_FINAL, 1.5 * is_last.mean())
    spells = np.unique(np.column_stack([owner[rises], histories.period[rises]]), axis=0)
    return bool(ends), entities < _FINAL * len(spells)
