"""Read a partition of a log: each row's key, times, level and values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.panel.dating import table_periods
from rareselect.panel.joins.aggregates import Log
from rareselect.panel.joins.keys import SeenTimes, blaming, key_columns, seen_times
from rareselect.panel.joins.logs.groups import group_rows
from rareselect.panel.joins.spec import Join
from rareselect.panel.keys import Keys
from rareselect.panel.periods import MICROSECONDS_A_DAY, instants, moments
from rareselect.panel.zones import local_times
from rareselect.source.dataset import Partition
from rareselect.source.reader import read_coded, read_partition
from rareselect.source.values import parse_times, unnamed
from rareselect.stats.arrays import Floats, Ints

NO_DAY = -(2**31)
_CLOCKS_SEEN = 2048  # rows of a partition, which show whether its times are local midnights


@dataclass(frozen=True)
class LogRows:
    """The rows of a partition that have a time, at these `positions` in it.

    A row's period is its own, without the join's delay. Its day counts from 1970 on the log's own
    clock, and is NO_DAY if the time names none. Its level is a position among the log's levels, or
    their number if it has none of them. A null value is NaN.
    """

    positions: Ints
    keys: pl.DataFrame
    period: Ints
    day: Ints
    moment: Ints
    instant: Ints
    level: Ints
    values: tuple[Floats, ...]
    times: pl.Series  # as they are stored, of all the partition's rows

    @classmethod
    def read(cls, join: Join, keys: Keys, partition: Partition, *, in_utc: bool) -> Self:
        assert join.log and join.time
        log, name = join.log, join.time.name
        names = [*join.table_keys, *(column.name for column in log.values)]
        raw = read_partition(partition, list(dict.fromkeys(names))).get_column
        times = log_times(raw(name), join, keys)
        with blaming(f"{join.key}.time"):
            local = moments(times.alias(name), keys.period)
            day = (local // MICROSECONDS_A_DAY).fill_null(NO_DAY).to_numpy()
            period = _periods(times.alias(name), day, keys)
            moment = moments(times, keys.period, in_utc=True) if in_utc else local
            instant = instants(times)
        try:
            values = [unnamed(c.clean(raw(c.name))).cast(pl.Float64) for c in log.values]
        except DataError as error:
            raise DataError(f'The log "{join.name}": {error}') from None
        rows = cls(
            np.arange(partition.rows),
            key_columns(join, raw),
            period.fill_null(0).to_numpy(),
            day,
            moment.fill_null(0).to_numpy(),
            instant.fill_null(0).to_numpy(),
            _levels(log, partition),
            tuple(each.to_numpy() for each in values),
            raw(name),
        )
        return rows.where(period.is_not_null().to_numpy())

    def where(self, kept: np.ndarray) -> Self:
        if kept.all():
            return self
        arrays = {n: each[kept] for n, each in vars(self).items() if isinstance(each, np.ndarray)}
        values = tuple(each[kept] for each in self.values)
        return replace(self, keys=self.keys.filter(kept), values=values, **arrays)

    def placed_within(self, first: int, last: int) -> Self:
        """Return the rows of these periods that have their keys."""
        kept = (self.period >= first) & (self.period <= last)
        for key in (key for key in self.keys if key.has_nulls()):
            kept &= key.is_not_null().to_numpy()
        return self.where(kept)

    def count(self, join: Join, keys: Keys) -> tuple[pl.DataFrame, SeenTimes]:
        """Count the rows and their values by period, day and level, and describe their times."""
        columns = {"period": self.period, "day": self.day, "level": self.level}
        group, leaders = group_rows(columns.values())
        counts = {name: each[leaders].astype(np.int64) for name, each in columns.items()}
        step = 1 + len(self.positions) // _CLOCKS_SEEN
        firsts = leaders[np.unique(counts["period"], return_index=True)[1]]
        some = self.times.gather(np.union1d(self.positions[firsts], self.positions[::step]))
        times = local_times(some, keys, join.time)
        seen = seen_times(times, table_periods(times, keys.period), keys)
        counts["rows"] = np.bincount(group)
        for position, values in enumerate(self.values):
            nulls = np.bincount(group[np.isnan(values)], minlength=len(leaders))
            counts[f"known {position}"] = counts["rows"] - nulls
        return pl.DataFrame(counts), seen


def log_times(times: pl.Series, join: Join, keys: Keys) -> pl.Series:
    """Return the local times. Plain ISO text is read all at once, since every row's may differ."""
    if times.dtype == pl.String and keys.period is not None:
        parsed = parse_times(unnamed(times))
        if parsed.count() == times.count() > 0:
            return parsed
    return local_times(times, keys, join.time)


def log_periods(join: Join, keys: Keys, times: pl.Series) -> pl.Series:
    """Return the period of each of a log's stored times."""
    assert join.time
    with blaming(f"{join.key}.time"):
        return table_periods(log_times(times, join, keys).alias(join.time.name), keys.period)


def _periods(times: pl.Series, day: Ints, keys: Keys) -> pl.Series:
    """Number the periods. For dates, the calendar is consulted once for each day."""
    is_dated = times.dtype.is_temporal() and keys.period not in (None, "hour")
    if not is_dated or times.has_nulls() or times.is_empty() or np.ptp(day) > len(day):
        return unnamed(table_periods(times, keys.period))
    days = pl.Series(np.arange(day.min(), day.max() + 1)).cast(pl.Date)
    return pl.Series(table_periods(days, keys.period).to_numpy()[day - day.min()])


def _levels(log: Log, partition: Partition) -> Ints:
    if log.by is None:
        return np.zeros(partition.rows, np.int8)
    numbers = {level: number for number, level in enumerate(log.levels)}
    codes, distinct = read_coded(partition, log.by.name)
    found = unnamed(log.by.category(distinct)).replace_strict(numbers, default=len(numbers))
    return found.fill_null(len(numbers)).cast(pl.Int8).to_numpy()[codes]
