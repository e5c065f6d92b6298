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
    guess_keys,
    is_interval,
)
from rareselect.commands.init.zones import midnight_zone
from rareselect.config.load import absolute
from rareselect.diagnostics.contents import ID_WORDS, words
from rareselect.errors import DataError
from rareselect.panel.joins.spec import key_type
from rareselect.panel.periods import period_index, time_format
from rareselect.panel.preview import Preview, Rows
from rareselect.runtime.exchange import positional
from rareselect.source.dataset import Source, open_source
from rareselect.source.files import find_files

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


def find_tables(paths: Sequence[str]) -> list[FoundTable]:
    """Return the tables at `paths`, the panel first.

    Files are one table if one has at least half of the other's columns, beyond a pair of keys.
    The panel is the table whose rows form histories. Of several, it is the likeliest to hold the
    event, or else the longest.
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
        tried = [_keys(*each, known, own_keys, keys, form == "integer") for each in waiting]
        best = next((k for k, (on, _) in enumerate(tried) if on), 0)
        (table, rows), (on, time) = waiting.pop(best), tried[best]
        until = None
        if keys and on and (span := _validity(rows, keys, time)):
            time, until = span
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
        name = _name(table, [guess.name for guess in guesses])
        if on:
            known = {n: column.dtype for n, column in table.source.columns.items()} | known
            brought = {n: new[n] for n in new if n not in unwanted and n in table.source.kinds}
            zone = midnight_zone(rows[time]) if time else None
            guesses.append(JoinGuess(name, table, on, time, brought, tuple(unwanted), until, zone))
        else:
            guesses.append(JoinGuess(name, table, (), None, {}, ()))
    return guesses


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


def _panel_merit(table: FoundTable) -> tuple[bool, float, int]:
    if not table.readable:
        return False, 0, 0
    rows = table.scattered()
    merit = max((guess.merit for guess in guess_events(rows, None)), default=0)
    has_histories = bool(guess_keys(Preview.of(table.source), rows))
    return has_histories, min(merit, _NAMED_EVENT), table.source.rows


def _keys(
    table: FoundTable,
    rows: Rows,
    known: dict[str, pl.DataType | None],
    own_keys: Sequence[str],
    keys: PanelGuess | None,
    is_counted: bool,
) -> tuple[tuple[str, ...], str | None]:
    """Find the shared columns, and if need be the time, that tell the table's rows apart."""
    shared = [
        name
        for name, values in rows.items()
        if (dtype := known.get(name)) is not None
        and key_type(dtype) == key_type(values.dtype)
        and (values.dtype == pl.String or values.dtype.is_integer() or is_whole(values))
        and not (keys and name == keys.time)
    ]
    shared.sort(key=lambda n: (n not in own_keys, not words(n) & _KEY_WORDS, -rows[n].n_unique()))
    times = [name for name in rows if keys and _is_time(name, rows[name], keys, is_counted)]
    times.sort(
        key=lambda name: (name not in own_keys, not words(name) & (TIME_WORDS | START_WORDS))
    )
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
        period_index(values, keys.period, name)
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
