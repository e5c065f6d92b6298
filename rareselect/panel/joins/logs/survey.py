"""Decide which features a log gives: its values, their decimal places, and its common levels."""

import math
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from rareselect.config.data import OWN_LOG, DataConfig, JoinConfig
from rareselect.errors import DataError, Finding, PipelineError, suggest
from rareselect.panel.joins.aggregates import DECIMALS, Log, count_aggregates, name_aggregates
from rareselect.panel.joins.logs.rows import log_periods
from rareselect.panel.joins.spec import Join, quoted
from rareselect.panel.keys import Keys
from rareselect.panel.readings import names_a_code, names_a_date_part
from rareselect.panel.roles import configured, excluded_columns
from rareselect.panel.rows import Bounds
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.reader import read_coded, read_partition
from rareselect.source.values import Column, unnamed
from rareselect.stats.arrays import Flags

MOST_LEVELS, MOST_FEATURES = 10, 2_000
_COMMON_SHARE = 0.01  # of the rows, where a column has more levels than are kept
_LEVELS_COUNTED = 2_000  # in each partition
_ROWS_AT_ONCE, _THREADS = 2**20, 2
_FEWEST_SERIALS = 1_000
_MOST_DECIMALS = 22  # a double holds no larger power of ten exactly
_NUMBERS = ("integer", "number", "boolean")
_InUse = Callable[[Partition], Flags | slice]


def survey_log(
    join: Join, keys: JoinConfig, source: Source, config: DataConfig
) -> tuple[Log, list[Finding]]:
    """Describe the features of a log, and say what was left out.

    This reads all of the column `by`, and each value until it finds one of 1 or more. Rows after
    `data.end` choose no level.
    """
    name = join.name
    is_data = config.log and name == OWN_LOG
    key = "data" if is_data else f"data.joins.{name}"
    for option, names in (("by", [keys.by] if keys.by else []), ("values", keys.values or ())):
        for column in names:
            if column not in source.columns:
                hint = suggest(column, source.columns)
                raise DataError(f'{key}.{option}: the log has no column "{column}".{hint}')
            source.require([column])
    if not source.rows:
        raise DataError(f'The log "{name}" has no rows. Check {key}.path.')
    partitions = plan_partitions(source, _ROWS_AT_ONCE)
    values, findings = _values(name, key, keys, source, config, partitions[0])
    windows = sorted(set(keys.windows))
    _require_few(key, len(values), 0, len(windows))
    by, levels = None, list[str]()
    if keys.by is not None:
        by, levels, found = _levels(
            name, configured(source, config, keys.by), partitions, partial(_in_use, join, config)
        )
        findings += found
        _require_few(key, len(values), len(levels), len(windows))
    log = Log(
        aggregates=name_aggregates(name, [column.name for column in values], levels, windows),
        values=values,
        by=by if levels else None,
        decimals={column.name: _decimals(column, partitions) for column in values},
        is_trusted=name in config.trust,
        is_data=is_data,
    )
    return log, findings


def _require_few(key: str, values: int, levels: int, windows: int) -> None:
    if (count := count_aggregates(values, levels, windows)) > MOST_FEATURES:
        within = f", in all and within {levels} levels" * bool(levels)
        raise PipelineError(
            f"{key} would give {count:,} features, from {values:,} values over {windows:,} "
            f"windows{within}, and a log may give {MOST_FEATURES:,}. List fewer in {key}.values "
            f"or {key}.windows{f', or remove {key}.by' * bool(levels)}."
        )


def _values(
    name: str, key: str, keys: JoinConfig, source: Source, config: DataConfig, first: Partition
) -> tuple[tuple[Column, ...], list[Finding]]:
    """Return the columns to summarise, in order of name. Text that is listed must spell numbers."""
    taken = {*keys.on, keys.time, keys.by}
    if keys.values is not None:
        listed = [configured(source, config, each) for each in sorted(set(keys.values))]
        for column in listed:
            if column.kind in ("date", "timestamp"):
                raise DataError(f'{key}.values: "{column.name}" holds dates, which have no sum.')
        spelt = (replace(c, kind="number", spelt=True) if c.kind == "text" else c for c in listed)
        return tuple(spelt), []
    taken.update(source.folder_keys, config.categorical, excluded_columns(source, config.exclude))
    columns = [configured(source, config, each) for each in sorted(source.kinds.keys() - taken)]
    numbers = [column for column in columns if column.kind in _NUMBERS]
    source.require(column.name for column in numbers)
    codes = [column.name for column in numbers if _is_identifier(column, first)]
    texts = [c.name for c in columns if c.kind == "text" and source.columns[c.name].dtype]
    findings = []
    for kind, names, reason in (
        ("identifier", codes, "identifiers or codes"),
        ("unused_column", texts, "text"),
    ):
        if names:
            message = (
                f'The log "{name}" has {reason} in {quoted(names)}, which is not summarised. To '
                f"use such a column, name it in {key}.values if it holds amounts, or in {key}.by."
            )
            findings.append(Finding(kind, message))
    return tuple(column for column in numbers if column.name not in codes), findings


def _is_identifier(column: Column, first: Partition) -> bool:
    """Recognise a name such as payment_id or year, and whole numbers that count the rows off."""
    if column.kind == "boolean" or names_a_code(column.name) or names_a_date_part(column.name):
        return column.kind != "boolean"
    if column.kind != "integer" or column.spelt or column.unit or first.rows < _FEWEST_SERIALS:
        return False
    values = unnamed(read_partition(first, [column.name]).to_series())
    is_dense = np.ptp(values.cast(pl.Float64).to_numpy()) < len(values) ** 2 / 40
    return bool(values.n_unique() == len(values) and (is_dense or values.is_sorted()))


def _decimals(column: Column, partitions: list[Partition]) -> int:
    """Return the decimal places to which a value is rounded before it is added up."""
    largest = 0.0
    for partition in () if column.kind == "boolean" else partitions:
        values = column.clean(read_partition(partition, [column.name]).to_series())
        largest = max(largest, np.abs(unnamed(values).drop_nulls().to_numpy()).max(initial=0))
        if largest >= 1:
            return DECIMALS
    return min(DECIMALS - math.floor(math.log10(largest or 1)), _MOST_DECIMALS)


def _levels(
    name: str, by: Column, partitions: list[Partition], in_use: _InUse
) -> tuple[Column, list[str], list[Finding]]:
    """Return the column as it is to be read, and its common levels in order.

    Levels that differ only by case are one, which is spelt as the commonest of them.
    """
    rows, spellings = Counter[str](), dict[str, str]()
    counts, total = _count_levels(by, partitions, in_use)
    for level, count in sorted(counts.items(), key=lambda e: (-e[1], e[0])):
        rows[spellings.setdefault(level.lower(), level)] += count
    findings = []
    ranked = sorted(rows, key=lambda level: (-rows[level], level))
    levels = [level for level in ranked if rows[level] < total]
    if len(ranked) > MOST_LEVELS:
        levels = [level for level in levels if rows[level] >= _COMMON_SHARE * total][:MOST_LEVELS]
        kept = f"only the commonest get features of their own: {quoted(levels)}"
        none = f"none has {_COMMON_SHARE:.0%} of the rows, so none gets features of its own"
        message = (
            f'In the log "{name}", "{by.name}" has more than {MOST_LEVELS} levels, and '
            f"{kept if levels else none}. Every row still counts in the log's other features."
        )
        findings.append(Finding("many_levels", message))
    levels.sort()
    return replace(by, spellings=tuple(levels) if by.kind == "text" else ()), levels, findings


def _in_use(join: Join, config: DataConfig, partition: Partition) -> Flags | slice:
    """Mark the rows that are not after `data.end`."""
    if config.end is None or join.time is None:
        return slice(None)
    keys = Keys(time=config.time, period=config.period, time_zone=config.time_zone)
    last = Bounds(end=config.end, in_pipeline=True).periods(keys)[1]
    periods = log_periods(join, keys, read_partition(partition, [join.time.name]).to_series())
    return (periods <= last).fill_null(True).to_numpy()


def _count_levels(
    by: Column, partitions: list[Partition], in_use: _InUse
) -> tuple[Counter[str], int]:
    """Count the rows of the commoner levels, and all the rows."""
    counts, total = Counter[str](), 0
    with ThreadPoolExecutor(_THREADS) as pool:
        for found, rows in pool.map(partial(_commonest, by, in_use), partitions):
            counts.update(found)
            total += rows
            if len(counts) > 50 * _LEVELS_COUNTED:
                counts = Counter(dict(counts.most_common(10 * _LEVELS_COUNTED)))
    return counts, total


def _commonest(by: Column, in_use: _InUse, partition: Partition) -> tuple[dict[str, int], int]:
    codes, distinct = read_coded(partition, by.name)
    rows = np.bincount(codes[in_use(partition)], minlength=len(distinct))
    lines = pl.DataFrame({"level": unnamed(by.category(distinct)), "rows": rows}).drop_nulls()
    lines = lines.filter(pl.col("rows") > 0).group_by("level").sum()
    return dict(lines.top_k(_LEVELS_COUNTED, by=["rows", "level"]).iter_rows()), int(rows.sum())
