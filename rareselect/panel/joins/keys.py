"""Read what the two sides of a join are matched by, and check that their times can be compared.

Keys are frames with a column for each of the join's `on`, named by position. For an as-of join
they also have these columns:

    period       the panel row's period, or the period from which the table's row counts
    moment       the time in microseconds, if the join is by date and the time names a day
    instant      orders the table's rows within a period
    last_period  the last period in which the table's row counts, if the join has an `until`
    last_moment  the same in microseconds
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rareselect.config.data import Period
from rareselect.errors import DataError
from rareselect.panel.dating import table_periods
from rareselect.panel.joins.spec import Join
from rareselect.panel.keys import Keys, hash_entities
from rareselect.panel.periods import (
    MICROSECONDS_A_DAY,
    check_undeclared_period,
    instants,
    moments,
    period_index,
    time_format,
)
from rareselect.panel.zones import (
    CLOCK_TOTALS,
    clock_columns,
    local_times,
    midnight_refusal,
    panel_times,
)
from rareselect.source.values import unnamed
from rareselect.stats.hashing import Hashes, mix

Read = Callable[[str], pl.Series]
NEVER = 2**62  # when a row with a null `until` stops counting


@dataclass(frozen=True)
class SeenTimes:
    """One time from each period of some rows, and the same of their `until`.

    `clocks` has the number of `rows` in each period, and the `CLOCK_TOTALS` of their times.
    """

    times: pl.Series
    ends: pl.Series | None = None
    clocks: pl.DataFrame | None = None


@dataclass(frozen=True)
class JoinKeys:
    """The keys and the periods of some rows."""

    frame: pl.DataFrame
    periods: pl.Series
    seen: SeenTimes

    @classmethod
    def timeless(cls, frame: pl.DataFrame) -> "JoinKeys":
        periods = pl.repeat(None, frame.height, dtype=pl.Int64, eager=True)
        return cls(frame, periods, SeenTimes(pl.Series()))


def panel_keys(join: Join, keys: Keys, read: Read, last: int | None, in_utc: bool) -> JoinKeys:
    """Read what the panel's rows are matched by. Rows after the period `last` match nothing."""
    frame = key_columns(join, read)
    if keys.time is None:
        return JoinKeys.timeless(frame)
    times = panel_times(read(keys.time), keys)
    periods = period_index(times, keys.period, keys.time)
    frame = frame.with_columns(period=periods) if join.time else frame
    if join.by_date:
        frame = frame.with_columns(moment=moments(times, keys.period, in_utc=in_utc).fill_null(0))
    if last is not None:
        frame = frame.select(pl.when((periods <= last).fill_null(True)).then(pl.all()))
    return JoinKeys(frame, periods, seen_times(times, periods, keys))


def table_keys(join: Join, keys: Keys, read: Read, in_utc: bool) -> JoinKeys:
    """Read what the table's rows are matched by."""
    frame, period = key_columns(join, read), keys.period
    if join.time is None:
        return JoinKeys.timeless(frame)
    times = local_times(read(join.time.name), keys, join.time)
    with blaming(f"{join.key}.time"):
        periods = table_periods(times.alias(join.time.name), period).alias("")
        frame = frame.with_columns(period=periods + join.delay, instant=instants(times))
    if join.by_date:
        frame = frame.with_columns(moment=moments(times, period, in_utc=in_utc).fill_null(0))
    seen = seen_times(times, periods, keys)
    if join.until:
        ends = local_times(read(join.until.name), keys, join.until)
        with blaming(f"{join.key}.until"):
            last = table_periods(ends.alias(join.until.name), period, is_last=True).alias("")
        frame = frame.with_columns(last_period=last.fill_null(NEVER))
        if join.by_date:
            frame = frame.with_columns(last_moment=_last_moments(ends, period, in_utc))
        seen = replace(seen, ends=ends.filter(last.is_first_distinct() & last.is_not_null()))
    return JoinKeys(frame, periods, seen)


def _last_moments(ends: pl.Series, period: Period | None, in_utc: bool) -> pl.Series:
    """A row that counts until a date counts for the whole of that day, unless periods are hours."""
    last = moments(ends, period, in_utc=in_utc)
    if period != "hour":
        is_date = moments(ends, period) % MICROSECONDS_A_DAY == 0
        last += is_date.cast(pl.Int64) * (MICROSECONDS_A_DAY - 1)
    return last.fill_null(NEVER)


def seen_times(times: pl.Series, periods: pl.Series, keys: Keys) -> SeenTimes:
    lines = clock_columns(times, keys).with_columns(period=periods).drop_nulls("period")
    clocks = lines.group_by("period").agg(*CLOCK_TOTALS, rows=pl.len())
    return SeenTimes(times.filter(periods.is_first_distinct()), clocks=clocks)


def hash_keys(join: Join, frame: pl.DataFrame) -> Hashes:
    """Hash the key columns alone, so that all the periods of a key meet."""
    hashes = np.zeros(frame.height, np.uint64)
    for column in frame.get_columns()[: len(join.on)]:
        hashes = mix(hashes ^ hash_entities(column.to_physical()))
    return hashes


def distinct_periods(seen: Sequence[SeenTimes], period: Period | None) -> tuple[int, ...]:
    """Return the periods in which a table has rows, in order."""
    return tuple(
        table_periods(_distinct([each.times for each in seen]), period).drop_nulls().unique().sort()
    )


def settle_times(
    join: Join, keys: Keys, panel: Sequence[SeenTimes], table: Sequence[SeenTimes]
) -> Join:
    """Return the join with the formats of its times, and by date only if both sides have dates.

    A count of periods is smaller than any date's period, so it would match rows from before it
    was known. Such a pair of clocks is refused, and so are local midnights stored as UTC.
    """
    if join.time is None or keys.time is None:
        return join
    period = keys.period
    for key, name, side in (
        ("data.time", keys.time, panel),
        (f"{join.key}.time", join.time.name, table),
    ):
        lines = pl.concat(each.clocks for each in side if each.clocks is not None)
        lines = lines.group_by("period").agg(*CLOCK_TOTALS, pl.col("rows").sum()).sort("period")
        if doubt := midnight_refusal(lines, period, name):
            raise DataError(f"{key}: {doubt}")
    ours = _distinct([each.times for each in panel]).alias(keys.time)
    theirs = _distinct([each.times for each in table]).alias(join.time.name)
    _require_one_clock(f"{join.key}.time", theirs, ours, period)
    is_dated = _is_dated(theirs, period)
    join = replace(
        join,
        time_format=time_format(theirs, period),
        by_date=join.by_date and is_dated and _is_dated(ours, period),
    )
    if join.until is None:
        return join
    ends = _distinct([each.ends for each in table if each.ends is not None]).alias(join.until.name)
    if ends.is_empty() and join.time:  # later ends will be written as the starts are
        return replace(
            join, until=replace(join.time, name=ends.name), until_format=join.time_format
        )
    _require_one_clock(f"{join.key}.until", ends, ours, period)
    if join.by_date and not _is_dated(ends, period):
        raise DataError(
            f'{join.key}.until: "{ends.name}" holds times such as {ends[-1]}, which name no day, '
            f'but "{theirs.name}" holds dates. Export both as dates, or set {join.key}.delay = 0 '
            "to compare whole periods."
        )
    return replace(join, until_format=time_format(ends, period))


def _distinct(times: Sequence[pl.Series]) -> pl.Series:
    return pl.concat(times).drop_nulls().unique().sort()


def _is_dated(times: pl.Series, period: Period | None) -> bool:
    known = table_periods(times, period).count()
    return moments(times, period).count() == known


def _require_one_clock(key: str, theirs: pl.Series, ours: pl.Series, period: Period | None) -> None:
    panel_form = time_format(ours, period)
    with blaming(key):
        form = time_format(theirs, period)
        both = [table_periods(each.alias(theirs.name), period) for each in (ours, theirs)]
        check_undeclared_period(pl.concat(both), period, theirs.name)
    is_mixed = (form == "integer") != (panel_form == "integer")
    if is_mixed and period != "year" and all(each.count() for each in both):
        raise DataError(
            f'{key}: "{theirs.name}" holds times such as {theirs[-1]}, but "{ours.name}" holds '
            f"times such as {ours[-1]}. A plain count cannot be compared with a calendar's "
            f"{period}s. Export both as dates."
        )


def key_columns(join: Join, read: Read) -> pl.DataFrame:
    """Give equal keys equal values, whatever their width or padding."""
    columns = {}
    for position, column in enumerate(join.on):
        values = unnamed(read(column.name))
        if values.dtype in (pl.Date, pl.Datetime):
            values = values.dt.epoch("us").cast(pl.Datetime("us"))
        else:
            with blaming(f"{join.key}.on"):
                values = column.key(values)
        columns[str(position)] = values
    return pl.DataFrame(columns)


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Name the join's key in a refusal by a reader of entities or times, which names its own."""
    try:
        yield
    except DataError as error:
        text = str(error).removeprefix("data.time: ").removeprefix("data.entity: ")
        raise DataError(f"{key}: {text}") from None
