"""The index: one narrow row for each row of the data, by entity and period, with its label.

Only the entity, time, event and split columns are read. The rows are hashed by entity into
buckets, each a file with these columns:

    partition, row   where the row is in the source
    entity, time the user's own values, if the pipeline names those columns
    key          the entity's hash; rows are sorted by it, and then by period
    row_key      the row's hash
    period       the period's number; 0 without a time column
    first        whether the row is its entity's first
    label        1 or 0; or CENSORED or AFTER_EVENT, which are negative
    validation   the split column's value, if there is one
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from rareselect.config.sections import DataConfig
from rareselect.errors import DataError
from rareselect.expressions.parse import Expression
from rareselect.expressions.to_polars import evaluate
from rareselect.panel.calendar import distinct_times
from rareselect.panel.duplicates import check_copies
from rareselect.panel.hashes import bucket_of, content_keys, entity_keys, with_number
from rareselect.panel.labels import CENSORED, label_rows
from rareselect.panel.midnights import midnight_doubt
from rareselect.panel.periods import TimeFormat, check_undeclared_period, period_index, time_format
from rareselect.panel.timeline import changes
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Partition
from rareselect.source.reader import read_partition
from rareselect.source.values import Column, as_entity, as_event, as_validation

_LOSSES = {
    "null_entity": "have no entity",
    "null_time": "have no time",
    "null_event": "have a null event",
    "duplicate": "are exact copies of another row",
}


@dataclass(frozen=True)
class Panel:
    buckets: tuple[str, ...]
    calendar: str  # the file of its periods
    excluded: dict[str, int]  # rows, by the rule that dropped them
    time_format: TimeFormat | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Reading:
    """How to read the narrow columns."""

    config: DataConfig
    condition: Expression | None  # if the event is not a column
    event_columns: tuple[Column, ...]  # none if the data has no outcomes
    content: tuple[Column, ...] = ()  # what tells the rows of a flat table apart
    split_column: str | None = None
    keeps_unknown_events: bool = False  # without a label; otherwise such rows are dropped


def build_index(
    engine: Engine, partitions: list[Partition], reading: Reading, buckets: int, folder: str
) -> Panel:
    if not partitions:
        raise DataError("The data has no rows. Check data.path.")
    config, scratch = reading.config, f"{folder}/scratch"
    sent = [f"{scratch}/keys-{number}.arrow" for number in range(len(partitions))]
    parts = list(zip(range(len(partitions)), partitions, sent, strict=True))
    dropped, times, last_periods = zip(
        *engine.map(partial(_scatter, reading, buckets), parts, "Reading keys"), strict=True
    )
    excluded: Counter[str] = sum(dropped, Counter())
    calendar, last_period = distinct_times(pl.concat(times)), max(last_periods)
    form = _time_format(calendar, config)
    exchange.save(f"{folder}/calendar.arrow", calendar)
    files = tuple(f"{folder}/index-{bucket}.arrow" for bucket in range(buckets))
    repeats = [f"{scratch}/repeats-{bucket}.arrow" for bucket in range(buckets)]
    targets = list(zip(range(buckets), files, repeats, strict=True))
    excluded += engine.sum(partial(_label, config, sent, last_period), targets, "Labelling")
    if excluded["duplicate"]:
        check_copies(engine, partitions, repeats, config, scratch)
    store.remove(scratch)
    warnings = [
        f"{excluded[reason]:,} rows {what}, and were dropped."
        for reason, what in _LOSSES.items()
        if excluded[reason]
    ]
    if config.time and (doubt := midnight_doubt(calendar["time"], config.period, config.time)):
        warnings.append(doubt)
    counts = {reason: excluded[reason] for reason in (*_LOSSES, "after_event", "censored")}
    return Panel(files, f"{folder}/calendar.arrow", counts, form, tuple(warnings))


def _scatter(
    reading: Reading, buckets: int, part: tuple[int, Partition, str]
) -> tuple[Counter[str], pl.DataFrame, int]:
    """Send a partition's usable rows to their buckets.

    Return the other rows' counts, the partition's times, and the last period with a known outcome.
    """
    number, partition, location = part
    rows = _narrow(reading, partition).with_row_index("row")
    dropped: Counter[str] = Counter()
    for column, reason in (
        ("entity", "null_entity"),
        ("period", "null_time"),
        ("event", "null_event"),
    ):
        if column == "event" and reading.keeps_unknown_events:
            continue
        if column in rows.columns and (nulls := rows[column].null_count()):
            dropped[reason], rows = nulls, rows.drop_nulls(column)
    rows = rows.with_columns(partition=pl.lit(number, pl.UInt32))
    exchange.route(location, rows, bucket_of(rows["key"].to_numpy(), buckets), buckets)
    known = rows["period"].to_numpy()[rows["event"].is_not_null().to_numpy()]
    return dropped, distinct_times(rows), int(known.max(initial=-(2**62)))


def _narrow(reading: Reading, partition: Partition) -> pl.DataFrame:
    config = reading.config
    names = [config.entity, config.time, reading.split_column]
    names += [column.name for column in reading.event_columns]
    raw = read_partition(partition, list(dict.fromkeys(filter(None, names)))).get_column
    if not reading.event_columns:
        event = pl.repeat(None, partition.rows, dtype=pl.Boolean, eager=True)
    elif reading.condition is None:
        (column,) = reading.event_columns
        event = column.clean(raw(column.name)) if column.missing_codes else raw(column.name)
    else:
        cleaned = {column.name: column.clean(raw(column.name)) for column in reading.event_columns}
        event = evaluate(reading.condition, cleaned)
    rows = {
        "event": as_event(event, config.event),
        "period": pl.zeros(partition.rows, pl.Int64, eager=True),
    }
    if config.time is not None:
        rows["time"] = raw(config.time)
        rows["period"] = period_index(rows["time"], config.period, config.time)
    if reading.split_column is not None:
        rows["validation"] = as_validation(raw(reading.split_column), reading.split_column)
    if not config.is_panel:
        content = content_keys([rows["event"], rows["period"]], np.zeros(partition.rows, np.uint64))
        if not reading.content:  # then just spread the rows over the buckets
            content = with_number(content, np.arange(partition.rows))
        for start in range(0, len(reading.content), 16):
            band = reading.content[start : start + 16]
            values = read_partition(partition, [column.name for column in band])
            content = content_keys(map(Column.clean, band, values), content)
        rows["content"] = rows["key"] = pl.Series(content)
    if config.entity is not None:
        rows["entity"] = as_entity(raw(config.entity), config.entity)
        rows["key"] = pl.Series(entity_keys(rows["entity"]))
    return pl.DataFrame(rows)


def _time_format(calendar: pl.DataFrame, config: DataConfig) -> TimeFormat | None:
    if config.time is None or calendar.is_empty():
        return None
    if config.is_panel:
        check_undeclared_period(calendar["period"], config.period, config.time)
    return time_format(calendar["time"].alias(config.time), config.period)


def _label(
    config: DataConfig, sent: list[str], last_period: int, target: tuple[int, str, str]
) -> Counter[str]:
    bucket, location, repeats = target
    received = exchange.receive(sent, bucket)
    if config.is_panel:
        rows, repeated = _by_entity_and_period(received)
        exchange.save(repeats, repeated)
    else:
        rows = _by_content(received)
    label, dropped = label_rows(
        rows["first"].to_numpy(),
        rows["period"].to_numpy(),
        rows["event"].fill_null(False).to_numpy(),
        horizon=config.periods_ahead,
        recurring=config.recurring,
        last_period=last_period,
    )
    if config.periods_ahead == 0:
        label[rows["event"].is_null().to_numpy()] = CENSORED
    exchange.save(location, rows.drop("event").with_columns(label=label))
    return dropped + Counter(duplicate=received.height - rows.height)


def _by_entity_and_period(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return one row for each entity and period, and all the rows of those that had several."""
    rows = rows.sort("key", "entity", "period")
    first = changes(rows["entity"])
    again = ~first & ~changes(rows["period"])
    row_key = with_number(rows["key"].to_numpy(), rows["period"].to_numpy())
    rows = rows.with_columns(first=first, row_key=row_key)
    repeated = rows.with_columns(again=again).filter(again | np.roll(again, -1))
    return rows.filter(~again), repeated


def _by_content(rows: pl.DataFrame) -> pl.DataFrame:
    """Order the rows of a flat table by their values. Equal rows are separate observations."""
    order = [name for name in ("key", "entity", "content", "validation") if name in rows.columns]
    rows = rows.sort(order)
    position = np.arange(rows.height)
    occurrence = position - np.maximum.accumulate(position * changes(rows["key"]))
    row_key = with_number(rows["key"].to_numpy(), occurrence)
    rows = rows.drop("content").with_columns(row_key=row_key)
    if "entity" in rows.columns:
        return rows.with_columns(first=changes(rows["entity"]))
    return rows.with_columns(key="row_key", first=np.ones(rows.height, bool))
