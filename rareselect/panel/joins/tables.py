"""Open the files of joined tables, and add their columns to the panel's. Only footers are read."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import permutations
from typing import Any

import polars as pl

from rareselect.config.data import DataConfig, JoinConfig
from rareselect.errors import DataError, Finding, PipelineError
from rareselect.panel.joins.logs.recent import log_files_needed
from rareselect.panel.joins.logs.survey import survey_log
from rareselect.panel.joins.spec import Join, quoted, require_joinable
from rareselect.panel.keys import Keys
from rareselect.panel.recent import first_wanted
from rareselect.panel.roles import configured, excluded_columns
from rareselect.panel.rows import NO_PERIOD, WHOLE, Bounds
from rareselect.source.dataset import Source, open_data
from rareselect.source.schema import ColumnType
from rareselect.source.values import Column


@dataclass(frozen=True)
class JoinedTable:
    """A join, the files that its table is in now, and what was decided about a log's columns.

    If a log's older files are left out, its features are right from the panel's period `since`.
    """

    join: Join
    source: Source
    findings: tuple[Finding, ...] = ()
    since: int = NO_PERIOD

    def within(self, panel: Source, keys: Keys, bounds: Bounds, history: int) -> "JoinedTable":
        """Keep only the files of a log that the rows in `bounds`, and their `history`, can see."""
        if self.join.log is None or bounds == WHOLE:
            return self
        since = max(first_wanted(panel, keys, bounds) - history, NO_PERIOD)
        last = replace(bounds, start=None).periods(keys)[1]
        source = log_files_needed(self.join, self.source, keys, (since, last))
        return replace(self, source=source, since=since)


def fingerprints(panel: Source, tables: Iterable[JoinedTable]) -> list[dict[str, Any]]:
    """Return what identifies each file that is read: the panel's, then the tables'."""
    sources = panel, *(table.source for table in tables if table.source.files != panel.files)
    return [file for source in sources for file in source.fingerprints]


def open_joins(
    panel: Source, config: DataConfig, given: Mapping[str, Any]
) -> tuple[Source, tuple[JoinedTable, ...]]:
    """Return the panel with the columns of a pipeline's joins, and the tables that have them.

    A table that is `given`, as a frame or as paths, takes the place of its join's own path. The
    new columns have their types, but no values until `join_files` has run.
    """
    tables = []
    for name, keys in config.joins.items():
        source = open_table(name, given.get(name, keys.path), config.numeric)
        table = JoinedTable(_described(name, keys, panel, source, config), source)
        if keys.log:
            table = _summarised(table, keys, panel, config)
        panel = with_columns_of(panel, table, config.time)
        tables.append(table)
    return panel, tuple(tables)


def without_log_keys(
    config: DataConfig, panel: Source, tables: Iterable[JoinedTable]
) -> DataConfig:
    """Drop the names that only a log knows from the keys that are checked against the panel."""
    logs = [table for table in tables if table.join.log]
    theirs = {name for log in logs for name in log.source.columns}.difference(panel.columns)

    def is_ours(pattern: str) -> bool:
        is_theirs = any(name == pattern or fnmatchcase(name, pattern) for name in theirs)
        return not is_theirs or bool(excluded_columns(panel, [pattern]))

    names = {log.join.name for log in logs}.difference(panel.columns)
    kept = {
        "exclude": tuple(filter(is_ours, config.exclude)),
        "trust": tuple(name for name in config.trust if name not in names | theirs),
        "numeric": tuple(name for name in config.numeric if name not in theirs),
        "categorical": tuple(name for name in config.categorical if name not in theirs),
        "missing_codes": {n: c for n, c in config.missing_codes.items() if n not in theirs},
    }
    return config.model_copy(update=kept)


def open_table(name: str, data: Any, numbers: Iterable[str]) -> Source:
    """Open a joined table, whose files may hold the columns `numbers` as text.

    A refusal names the join, and not the panel's own path.
    """
    try:
        return open_data(data, f'the frame "{name}"').spelling(numbers)
    except DataError as error:
        message = str(error).replace("data.path", f"data.joins.{name}.path, or --join {name},")
        raise DataError(f'The table "{name}": {message}') from error


def with_columns_of(panel: Source, table: JoinedTable, time: str | None) -> Source:
    """Return the panel with the columns that a join brings, or refuse the join."""
    join, source = table.join, table.source
    sides = ({name: c.dtype for name, c in each.columns.items()} for each in (panel, source))
    require_joinable(join, time, *sides)
    panel.require(join.panel_keys(time))
    source.require([*join.table_keys, *(join.stored_columns if join.log else ())])
    whole, number = ColumnType("integer", pl.Int64()), ColumnType("number", pl.Float64())
    types = {each.name: number if each.value else whole for each in join.aggregates}
    brought = types or {name: source.columns[name] for name in join.columns}
    return replace(panel, columns={**panel.columns, **brought})


def require_one_table(source: Source, keys: Collection[str], event: Iterable[str]) -> None:
    """Refuse files that are different tables, whose rows would be stacked and not joined.

    Columns may come and go between a panel's files. Another table has columns of its own, lacks
    most of the panel's, and lacks a key or the event or else shares nothing but the keys.
    """
    vital = {*keys, *event}
    examples = dict(zip(source.layouts, source.files, strict=True))
    for panel, other in permutations([layout for layout in examples if layout], 2):
        ours, own = panel.difference(keys), other.difference(panel, keys)
        shared = ours & other
        if own and 2 * len(shared) < len(ours) and (vital & (panel - other) or not shared):
            lacking = sorted(panel - other, key=lambda name: (name not in vital, name))
            raise DataError(
                f'"{examples[other].name}" is a different table from "{examples[panel].name}": it '
                f"has {quoted(sorted(own)[:3])}, and lacks {quoted(lacking[:3])}. Files that are "
                "listed together are stacked. Give only the panel as the data, and the other "
                "table under data.joins, or with --join for a saved model. `rareselect init` on "
                "both drafts the join."
            )


def _described(
    name: str, keys: JoinConfig, panel: Source, table: Source, config: DataConfig
) -> Join:
    """Describe a join that brings every column but its keys, or refuse names that both sides have.

    The panel keeps its own column where the name is excluded, is the table's time, or comes from
    folders on both sides.
    """
    # When a row will stop counting is not known in advance, so that column is never a feature.
    hidden = {*keys.on, keys.until}.difference({keys.until}.intersection(config.exclude))
    others = [column for column in table.columns if column not in hidden and not keys.log]
    clashes = [
        column
        for column in others
        if column in panel.columns
        and column != keys.time
        and column not in panel.hive & table.hive
        and not any(column == each or fnmatchcase(column, each) for each in config.exclude)
    ]
    if clashes:
        raise DataError(
            f'data.joins.{name}: the data and the table "{name}" both have {quoted(clashes)}. '
            f"Add a column that rows must agree in to data.joins.{name}.on. Otherwise rename it "
            "in one table, or list it in data.exclude, so that neither is a feature."
        )

    def column(source: Source, name: str) -> Column:
        return configured(source, config, name) if name in source.columns else Column(name, "text")

    return Join(
        name=name,
        on=tuple(column(panel, key) for key in keys.on),
        table_on=tuple(column(table, key) for key in keys.on),
        columns=tuple(column for column in others if column not in panel.columns),
        time=None if keys.time is None else column(table, keys.time),
        delay=keys.delay or 0,
        by_date=keys.time is not None and keys.delay is None,
        until=None if keys.until is None else column(table, keys.until),
        max_age=keys.max_age,
    )


def _summarised(
    table: JoinedTable, keys: JoinConfig, panel: Source, config: DataConfig
) -> JoinedTable:
    """Give a log its features, or refuse names that the panel has already."""
    with_columns_of(panel, table, config.time)  # a wrong key is refused before any row is read
    name = table.join.name
    log, findings = survey_log(table.join, keys, table.source, config)
    columns = tuple(each.name for each in log.aggregates)
    if clashes := [column for column in columns if column in panel.columns]:
        raise DataError(
            f"data.joins.{name}: the data already has {quoted(clashes[:3])}, which is also the "
            "name of a feature of this log. Rename the column or the join."
        )
    return JoinedTable(replace(table.join, columns=columns, log=log), table.source, tuple(findings))


def given_tables(joins: Any) -> Mapping[str, Any]:
    """Return a caller's `joins` argument, which gives a frame or paths for each table by name."""
    if joins is not None and not isinstance(joins, Mapping):
        raise PipelineError(
            'joins takes the tables by name, as in {"bureau": frame}, and got '
            f"{type(joins).__name__}."
        )
    return joins or {}
