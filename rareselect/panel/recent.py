"""Leave out the files that hold nothing of the periods to score, or of their history."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import polars as pl

from rareselect.panel.keys import Keys
from rareselect.panel.loads import periods_to_judge_by
from rareselect.panel.periods import period_index
from rareselect.panel.rows import NO_PERIOD, Bounds
from rareselect.panel.zones import panel_times
from rareselect.source.dataset import Source, plan_partitions
from rareselect.source.files import DataFile
from rareselect.source.reader import read_partition
from rareselect.source.schema import read_footer
from rareselect.stats.arrays import Ints

_ROWS_AT_ONCE = 2**20
_ToPeriods = Callable[[pl.Series], pl.Series]


def files_needed(
    source: Source, keys: Keys, bounds: Bounds, history: int, always: Collection[str] = ()
) -> Source:
    """Return the source with only the files in `bounds` or in the `history` periods before them.

    If some columns are `always` needed, the earlier files stay, but only those columns are read
    from them. A frame is already in memory, and is kept whole.
    """
    stored = [file for file in source.files if isinstance(file, DataFile)]
    if keys.time is None or not stored:
        return source
    ranges = _panel_ranges(source, keys)
    known = np.unique(ranges[ranges > NO_PERIOD])
    if not len(known):
        return source
    first, _ = replace(bounds, end=None).periods(keys, _latest(known))
    _, last = replace(bounds, start=None).periods(keys)
    is_old, is_begun = ranges[:, 1] < first - history, ranges[:, 0] <= last
    if not (is_begun & ~is_old).any():
        return source
    if not always:
        return only_files(source, np.flatnonzero(is_begun & ~is_old).tolist())
    files = tuple(
        replace(file, only=frozenset(always)) if old else file
        for file, old in zip(stored, is_old, strict=True)
    )
    is_dated = ranges[:, 1] > NO_PERIOD
    return only_files(replace(source, files=files), np.flatnonzero(is_begun & is_dated).tolist())


def recent_rows(source: Source, keys: Keys) -> pl.DataFrame:
    """Count the `rows` of each of the last periods, reading no column but the time.

    A file of one period is counted from its footer.
    """
    name = str(keys.time)
    ranges = _panel_ranges(source, keys)
    latest = _latest(np.unique(ranges[ranges > NO_PERIOD]))
    first, counts = latest - periods_to_judge_by(keys), Counter[int]()
    for number in np.flatnonzero(ranges[:, 1] >= first).tolist():
        if ranges[number, 0] == ranges[number, 1]:
            counts[int(ranges[number, 0])] += sum(source.group_rows[number])
            continue
        for partition in plan_partitions(only_files(source, [number]), _ROWS_AT_ONCE):
            times = panel_times(read_partition(partition, [name]).to_series(), keys)
            periods = period_index(times, keys.period, name).drop_nulls()
            counts.update(dict(periods.value_counts().iter_rows()))
    lines = sorted(line for line in counts.items() if line[0] >= first)
    return pl.DataFrame(lines, {"period": pl.Int64, "rows": pl.Int64}, orient="row")


def _latest(known: Ints) -> int:
    """Return the last period that follows the one before by the usual step.

    The very last may be a stray value, which only reading the rows would show.
    """
    gaps = np.diff(known)
    return int(known[1 + np.flatnonzero(gaps == gaps.min())[-1]] if len(gaps) else known[0])


def only_files(source: Source, numbers: list[int]) -> Source:
    files = tuple(source.files[k] for k in numbers)
    return replace(source, files=files, group_rows=tuple(source.group_rows[k] for k in numbers))


def first_wanted(source: Source, keys: Keys, bounds: Bounds) -> int:
    """Return the first period in `bounds`, or an earlier one if only the rows could tell."""
    start = replace(bounds, end=None)
    if not start.is_latest or source.is_frame:
        return start.periods(keys)[0]
    ranges = _panel_ranges(source, keys)
    known = np.unique(ranges[ranges > NO_PERIOD])
    return _latest(known) if len(known) else NO_PERIOD


def period_ranges(source: Source, name: str, to_periods: _ToPeriods) -> Ints:
    """Return the first and the last period of each file, by its column of times `name`."""
    stored = enumerate(file for file in source.files if isinstance(file, DataFile))
    return np.array([_periods(source, number, file, name, to_periods) for number, file in stored])


def _panel_ranges(source: Source, keys: Keys) -> Ints:
    name = str(keys.time)
    return period_ranges(
        source, name, lambda times: period_index(panel_times(times, keys), keys.period, name)
    )


def _periods(
    source: Source, number: int, file: DataFile, name: str, to_periods: _ToPeriods
) -> tuple[int, int]:
    """Return a file's first and last period: from its footer if that can say, or else its rows."""
    footer, column = read_footer(file), source.columns[name]
    statistics = [found for _, found in footer.statistics(name)]
    is_ordered = column.kind in ("integer", "date", "timestamp") and not column.offset
    if is_ordered and name in footer.types and all(s and s.has_min_max for s in statistics):
        ends = pl.Series([end for each in statistics for end in (each.min, each.max)])
        zone = getattr(column.dtype, "time_zone", None)
        times = [ends.dt.convert_time_zone(zone) if zone and ends.dtype == pl.Datetime else ends]
    else:  # a folder's value needs one row, and text does not sort by time
        rows = None if name in footer.types else np.zeros(1, np.int64)
        partitions = plan_partitions(only_files(source, [number]), _ROWS_AT_ONCE)
        times = [read_partition(each, [name], rows).to_series().unique() for each in partitions]
    periods = [to_periods(each).drop_nulls() for each in times]
    found = np.concatenate([np.zeros(0, np.int64), *(each.to_numpy() for each in periods)])
    return (int(found.min()), int(found.max())) if len(found) else (NO_PERIOD, NO_PERIOD)
