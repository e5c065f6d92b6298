"""Tell the tables among some files apart, and guess which is the panel and how the others join."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
import polars as pl

from rareselect.commands.init.columns import is_identifying, is_whole
from rareselect.commands.init.events import EventGuess, guess_events
from rareselect.commands.init.keys import (
    END_WORDS,
    ENTITY_WORDS,
    START_WORDS,
    TIME_WORDS,
    PanelGuess,
    is_interval,
)
from rareselect.commands.init.logs import (
    Summaries,
    guess_log,
    guess_panels,
    guess_summaries,
    period_for,
)
from rareselect.commands.init.zones import midnight_zone
from rareselect.config.load import absolute
from rareselect.diagnostics.contents import ID_WORDS, words
from rareselect.errors import DataError
from rareselect.panel.dating import table_periods
from rareselect.panel.joins.spec import key_type
from rareselect.panel.periods import time_format
from rareselect.panel.preview import Preview, Rows
from rareselect.runtime.exchange import positional
from rareselect.source.dataset import Source, open_source
from rareselect.source.files import find_files
from rareselect.source.values import as_text

_ROWS = 20_000
_MOST_LEVELS = 50
_MOST_KEYS = 4
_NAMED_EVENT = 3.5  # the least merit of an event whose name suggests one
_MOST_REPEATED = 0.02  # so few repeated keys are faults of the table, which `check` will name
_KEY_WORDS = ENTITY_WORDS | ID_WORDS


@dataclass(frozen=True)
class FoundTable:
    """One of the tables that `init` was given, with the paths to write for it."""

    paths: tuple[str, ...]
    source: Source

    @property
    def readable(self) -> list[str]:
        return [name for name, column in self.source.columns.items() if column.dtype is not None]

    def scattered(self) -> Rows:
        return Preview.of(self.source).scattered(self.readable, _ROWS)


@dataclass(frozen=True)
class JoinGuess:
    """A table's join, which has no `on` if none was found. `rows` are some of what it brings.

    `unwanted` are the columns to exclude: identifiers, and names that the panel has too.
    """

    name: str
    table: FoundTable
    on: tuple[str, ...]
    time: str | None
    rows: Rows
    unwanted: tuple[str, ...]
    until: str | None = None
    zone: str | None = None  # in which its times are midnights
    log: Summaries | None = None


@dataclass(frozen=True)
class _Clues:
    """What the panel offers a join: the types of the `known` columns, its keys and its clock."""

    known: dict[str, pl.DataType | None]
    own_keys: Sequence[str]
    keys: PanelGuess | None
    is_counted: bool

    def shared(self, rows: Rows) -> list[str]:
        """Name a table's columns that it could be joined on, the likeliest first."""
        names = [
            name
            for name, values in rows.items()
            if (dtype := self.known.get(name)) is not None
            and key_type(dtype) == key_type(values.dtype)
            and (values.dtype == pl.String or values.dtype.is_integer() or is_whole(values))
            and not (self.keys and name == self.keys.time)
        ]
        return sorted(
            names,
            key=lambda n: (n not in self.own_keys, not words(n) & _KEY_WORDS, -rows[n].n_unique()),
        )

    def times(self, rows: Rows) -> list[str]:
        """Name a table's columns that are on the panel's clock, the likeliest first."""
        keys, named = self.keys, TIME_WORDS | START_WORDS
        names = [n for n in rows if keys and _is_time(n, rows[n], keys, self.is_counted)]
        return sorted(names, key=lambda name: (name not in self.own_keys, not words(name) & named))


def find_tables(paths: Sequence[str]) -> list[FoundTable]:
    """Return the tables at `paths`, the panel first.

    Files are one table if one has at least half of the other's columns, beyond a pair of keys.
    The panel is the table whose rows form histories. Of several, it is the likeliest to hold the
    event, or else the longest. A log comes first if only it has an event that ends a history.
    """
    source = open_source([absolute(path) for path in paths])
    groups: list[list[frozenset[str]]] = []
    for layout in sorted(filter(None, dict.fromkeys(source.layouts)), key=len, reverse=True):
        home = next((group for group in groups if _is_same_table(group[0], layout)), None)
        if home is None:
            groups.append([layout])
        else:
            home.append(layout)
    if len(groups) < 2:
        return [FoundTable(tuple(paths), source)]
    files = list(zip(source.files, source.layouts, strict=True))
    tables = []
    for group in groups:
        names = {file.name for file, layout in files if layout in group}
        others = {file.name for file, layout in files if layout} - names
        own = tuple(place for path in paths for place in _places(path, names, others))
        tables.append(FoundTable(own, open_source([absolute(path) for path in own])))
    return sorted(tables, key=_panel_merit, reverse=True)


def guess_joins(
    panel: Source, tables: Sequence[FoundTable], entity: str | None, keys: PanelGuess | None
) -> list[JoinGuess]:
    """Return a join for each table, ordered so that one can use a key that another brings."""
    known = {name: column.dtype for name, column in panel.columns.items()}
    own_keys = [name for name in (entity, keys and keys.time) if name]
    form = None
    if keys:
        times = Preview.of(panel).scattered([keys.time], _ROWS)[keys.time]
        form = time_format(times, keys.period)
    waiting = [(table, table.scattered()) for table in tables]
    guesses: list[JoinGuess] = []
    while waiting:
        clues = _Clues(known, own_keys, keys, form == "integer")
        tried = [_keys(*each, clues) for each in waiting]
        best = next((k for k, (on, _) in enumerate(tried) if on), 0)
        (table, rows), (on, time) = waiting.pop(best), tried[best]
        name, until = _name(table, [guess.name for guess in guesses]), None
        if keys and on and (span := _validity(rows, keys, time)):
            time, until = span
        elif (time or not on) and (log := _as_log(name, table, rows, (on, time), clues)):
            guesses.append(log)
            continue
        new = {n: values for n, values in rows.items() if n not in (*known, time, until)}
        unwanted = [name for name in on if name not in own_keys and _is_key(name, rows[name])]
        alone = np.arange(max(map(len, rows.values()), default=0))
        unwanted += [
            name
            for name, column in table.source.columns.items()
            if name not in (*on, time, until)
            and (
                name in known
                or column.dtype is None
                or is_identifying(name, rows[name], None, alone, np.zeros_like(alone))
                or (words(name) & _KEY_WORDS and _counts_entities(rows[name]))
            )
        ]
        if on:
            known = {n: column.dtype for n, column in table.source.columns.items()} | known
            brought = {n: new[n] for n in new if n not in unwanted and n in table.source.kinds}
            zone = midnight_zone(rows[time]) if time else None
            guesses.append(JoinGuess(name, table, on, time, brought, tuple(unwanted), until, zone))
        else:
            guesses.append(JoinGuess(name, table, (), None, {}, ()))
    return guesses


def guess_dated(panel: Source, rows: Rows, tables: Sequence[FoundTable]) -> PanelGuess | None:
    """Find a flat table's date, such as an application's, that has a joined log's rows behind it.

    The guess has no entity.
    """
    dates = [name for name in rows if rows[name].dtype in (pl.Date, pl.Datetime)]
    dates.sort(key=lambda name: (rows[name].null_count(), not words(name) & TIME_WORDS))
    for date in (name for name in dates[:_MOST_KEYS] if rows[name].count()):
        keys = PanelGuess("", date, period_for(rows[date]) or "month", 1, 1, 1, 0)
        for join in guess_joins(panel, tables, None, keys):
            if join.log and join.time and _precedes(join, rows, keys):
                return keys
    return None


def _precedes(join: JoinGuess, rows: Rows, keys: PanelGuess) -> bool:
    """Say whether many of a log's rows come before the date of their key's row."""
    sides = (rows, keys.time), (join.table.scattered(), str(join.time))
    if not all(name in rows for name in join.on):
        return False
    ours, theirs = (
        positional([table_periods(side[time], keys.period), *(as_text(side[n]) for n in join.on)])
        for side, time in sides
    )
    pairs = ours.join(theirs, on=ours.columns[1:])
    return 4 * (pairs["0_right"] < pairs["0"]).sum() > pairs.height


def guess_labels(joins: Sequence[JoinGuess]) -> list[EventGuess]:
    """Return the columns of static tables that are named as outcomes, the likeliest first."""
    why = "the event comes from a table with one row for each key, so it is a label."
    found = [guess for j in joins if j.time is None for guess in guess_events(j.rows, None)]
    return [
        replace(guess, horizon=0, horizon_evidence=why)
        for guess in sorted(found, key=lambda guess: -guess.merit)
        if guess.merit >= _NAMED_EVENT
    ]


def _is_same_table(wider: frozenset[str], other: frozenset[str]) -> bool:
    shared = len(wider & other)
    return other <= wider or (shared > 2 and 2 * shared >= len(wider))


def _places(path: str, names: set[str], others: set[str]) -> Iterator[str]:
    """Yield the fewest paths under `path` that hold a table's files, `names`, and no `others`."""
    listed = {file.name for file in find_files([absolute(path)])[0]}
    if listed & names and not listed & others:
        yield path
        return
    places = set()
    for name in listed & names:
        while not any(other.startswith(f"{os.path.dirname(name)}/") for other in others & listed):
            name = os.path.dirname(name)
        places.add(name if "://" in name or os.path.isabs(path) else os.path.relpath(name))
    yield from sorted(places)


def _panel_merit(table: FoundTable) -> tuple[bool, bool, bool, float, int]:
    if not table.readable:
        return False, False, False, 0, 0
    rows = table.scattered()
    merit = max((guess.merit for guess in guess_events(rows, None)), default=0)
    preview, is_named = Preview.of(table.source), merit >= _NAMED_EVENT
    is_panel = bool(guess_panels(preview, rows))
    log = guess_log(preview, rows) if is_named and not is_panel else None
    ends = bool(log and log.ends)
    return is_panel and is_named, ends, is_panel, min(merit, _NAMED_EVENT), table.source.rows


def _as_log(
    name: str,
    table: FoundTable,
    rows: Rows,
    found: tuple[tuple[str, ...], str | None],
    clues: _Clues,
) -> JoinGuess | None:
    """Join a table as a log if it is one, by the keys that were `found` or else the likeliest."""
    on, time = found
    on = on or tuple(clues.shared(rows)[:1])
    time = time or next((each for each in clues.times(rows) if each not in on), None)
    if not on or not time or not clues.keys:
        return None
    trial = Preview.of(table.source).entities(on[0], list(rows), _ROWS)
    if not (log := guess_summaries(trial, on, time, clues.keys.period, name)):
        return None
    unwanted = tuple(key for key in on if key not in clues.own_keys and _is_key(key, rows[key]))
    return JoinGuess(name, table, on, time, {}, unwanted, zone=midnight_zone(rows[time]), log=log)


def _keys(table: FoundTable, rows: Rows, clues: _Clues) -> tuple[tuple[str, ...], str | None]:
    """Find the shared columns, and if need be the time, that tell the table's rows apart."""
    shared, times = clues.shared(rows), clues.times(rows)
    preview, trials = Preview.of(table.source), dict[str, Rows]()
    for size in (1, 2):
        for on in combinations(shared[:_MOST_KEYS], size):
            if on[0] not in trials:
                trials[on[0]] = _without_copies(preview.entities(on[0], list(rows), _ROWS))
            for time in (None, *(time for time in times if time not in on)):
                names = (*on, *filter(None, [time]))
                frame = positional(trials[on[0]][name] for name in names).drop_nulls()
                if frame.height and frame.n_unique() >= (1 - _MOST_REPEATED) * frame.height:
                    return on, time
    return (), None


def _validity(rows: Rows, keys: PanelGuess, time: str | None) -> tuple[str, str] | None:
    """Find the columns, such as valid_from and valid_to, between which each row counts.

    In a table with one row for each key, a start and an end may only describe the entity, as a
    loan's do. There the names must say that the row is valid between them.
    """
    starts = [name for name in rows if words(name) & START_WORDS or name == time]
    for start, stop in product(starts, (name for name in rows if words(name) & END_WORDS)):
        is_named = (words(start) | words(stop)) & {"valid", "effective", "eff"}
        is_counted = rows[start].dtype.is_numeric() and keys.period is None
        if (
            (is_named or time in (start, stop))
            and _is_time(start, rows[start], keys, is_counted)
            and is_interval(rows[start], rows[stop])
        ):
            return start, stop
    return None


def _without_copies(rows: Rows) -> Rows:
    return dict(zip(rows, positional(rows.values()).unique(), strict=True))


def _is_time(name: str, values: pl.Series, keys: PanelGuess, is_counted: bool) -> bool:
    """Say whether a column is on the panel's clock. Any count could be, so its name must say so."""
    try:
        table_periods(values.alias(name), keys.period)
        form = time_format(values, keys.period)
    except DataError:
        return False
    if form == "integer":
        is_named = name == keys.time or bool(
            words(name) & (TIME_WORDS | START_WORDS | {"reported", "asof"})
        )
        return is_named and (is_counted or keys.period == "year")
    return not is_counted or keys.period == "year"


def _is_key(name: str, values: pl.Series) -> bool:
    """A key with few values, such as a region, is also a fair feature."""
    return values.n_unique() > _MOST_LEVELS or bool(words(name) & ID_WORDS)


def _counts_entities(values: pl.Series) -> bool:
    return (values.dtype == pl.String or is_whole(values)) and 5 * values.n_unique() > len(values)


def _name(table: FoundTable, taken: Sequence[str]) -> str:
    """Name a join after its file or folder, in letters that TOML needs no quotes for."""
    stem = os.path.splitext(os.path.basename(table.paths[0].split("*")[0].rstrip("/")))[0]
    name = "".join(c if c.isascii() and c.isalnum() else "_" for c in stem).strip("_") or "table"
    while name in taken:
        name += "_"
    return name
