"""Turn the cells of some keys into the features that the panel's rows of those keys ask for.

This is the only definition of a log's windows. The cells are put in order of key and time, so that
what a row can see, and each of its windows, is one run of them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from rareselect.panel.joins.aggregates import Aggregate
from rareselect.panel.joins.logs.cells import NO_INSTANT, Totals, merged, nearest_double
from rareselect.panel.joins.logs.groups import as_codes, group_rows
from rareselect.panel.joins.match import with_common_types
from rareselect.panel.joins.spec import Join
from rareselect.panel.timeline import WHOLE_HISTORY, reduce_windows
from rareselect.stats.arrays import Flags, Ints

PLACING = ("period", "moment", "level")  # the columns of a frame of cells, besides keys and totals


@dataclass(frozen=True)
class _Cells:
    """Cells in order of key and time. A key is a number, and so is the first cut that sees them."""

    key: Ints
    period: Ints
    cut: Ints
    level: Ints
    totals: Totals

    def merged(self) -> "_Cells":
        columns = self.key, self.period, self.cut, self.level
        group, leaders = group_rows(columns)
        totals = merged(self.totals, group, len(leaders))
        key, period, cut, level = (column[leaders] for column in columns)
        return _Cells(key, period, cut, level, totals)

    def plus(self, other: "_Cells") -> "_Cells":
        ours, theirs = ((each.key, each.period, each.cut, each.level) for each in (self, other))
        key, period, cut, level = map(np.append, ours, theirs)
        totals = {name: np.append(each, other.totals[name]) for name, each in self.totals.items()}
        return _Cells(key, period, cut, level, totals).merged()


@dataclass(frozen=True)
class _Run:
    """The totals of one level's cells, and where each panel row's windows lie among them."""

    totals: Totals
    starts: dict[int, Ints]  # by the window's length
    stop: Ints
    running: Totals = field(default_factory=dict)

    def total(self, name: str, window: int) -> Ints:
        """Add up whole numbers. The difference is exact even if the running sum wraps around."""
        if name not in self.running:
            self.running[name] = np.append(0, np.cumsum(self.totals[name]))
        return self.running[name][self.stop] - self.running[name][self.starts[window]]

    def extreme(self, combine: np.ufunc, name: str, window: int) -> NDArray[Any]:
        start, found = self.starts[window], np.full(len(self.stop), np.inf)
        rows = np.flatnonzero(start < self.stop)
        found[rows] = reduce_windows(combine, self.totals[name], start[rows], self.stop[rows] - 1)
        return found


class Windows:
    """The features of some rows of the panel, whose keys are `asked`, from their keys' cells.

    `known` is the number of periods, up to each row's own, for which the log is whole. The first
    frame of `cells` fits in memory. Any others are merged into it one at a time.
    """

    def __init__(
        self, join: Join, asked: pl.DataFrame, known: Ints, cells: Iterable[pl.DataFrame]
    ) -> None:
        assert join.log
        self._join, self._log, self._on = join, join.log, asked.columns[: len(join.on)]
        is_placed = asked.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
        self._places = pl.Series(np.cumsum(is_placed) - 1).set(pl.Series(~is_placed), None)
        asked, self._known = asked.filter(is_placed), known[is_placed]
        self._key, leaders = group_rows(as_codes(asked[name]) for name in self._on)
        self._keys = asked.select(self._on)[leaders].with_row_index("key")
        self._period = asked["period"].to_numpy()
        moments = asked["moment"].to_numpy() if join.by_date else np.zeros(asked.height, np.int64)
        self._cuts, self._cut = np.unique(moments, return_inverse=True)

        frames = iter(cells)
        by_level = self._placed(next(frames)).merged()
        for number, frame in enumerate(frames):
            by_level = by_level if number else self._coarsened(by_level)
            by_level = by_level.plus(self._coarsened(self._placed(frame)))
        self._by_level = self._cells = by_level
        if self._log.levels:
            columns = by_level.key, by_level.period, by_level.cut, 0 * by_level.level
            self._cells = _Cells(*columns, by_level.totals).merged()
        self._runs: dict[str | None, _Run] = {}

    def feature(self, aggregate: Aggregate) -> pl.Series:
        """Return a feature of every row that was asked."""
        is_known = self._known >= max(aggregate.window, 1)
        if not aggregate.window:
            values, is_found = self._latest(aggregate, self._join.reach)
            return self._column(values, is_known & is_found)
        run, window = self._run(aggregate.level), aggregate.window
        if aggregate.statistic == "count":
            return self._column(run.total("rows", window), is_known)
        position = self._log.values.index(self._log.value(aggregate.value))
        if aggregate.statistic in ("min", "max"):
            combine = np.minimum if aggregate.statistic == "min" else np.maximum
            found = run.extreme(combine, f"{aggregate.statistic} {position}", window)
            return self._column(found + 0.0, is_known & np.isfinite(found))
        units = nearest_double(*(run.total(f"{p} {position}", window) for p in ("high", "low")))
        scale = 10.0 ** self._log.decimals_of(aggregate.value)
        if aggregate.statistic == "sum":
            return self._column(units / scale, is_known)
        count = run.total(f"known {position}", window)
        return self._column(units / (np.maximum(count, 1) * scale), is_known & (count > 0))

    def ages(self) -> pl.Series:
        """Return the periods since each row's key last had a row in the log, or null."""
        return self._column(*self._latest(Aggregate("", "periods_since"), WHOLE_HISTORY))

    def _latest(self, aggregate: Aggregate, reach: int) -> tuple[NDArray[Any], Flags]:
        cells, run = self._cells, self._run(None)
        if aggregate.value is None:
            last, values = run.stop - 1, cells.period
        else:
            position = self._log.values.index(self._log.value(aggregate.value))
            has_value = cells.totals[f"when {position}"] > NO_INSTANT
            latest = np.maximum.accumulate(np.where(has_value, np.arange(len(has_value)), -1))
            last, values = np.append(-1, latest)[run.stop], cells.totals[f"latest {position}"] + 0.0
        found = np.append(values, 0)[last]
        is_found = last >= self._first_after(cells, self._period - reach)
        return self._period - found if aggregate.value is None else found, is_found

    def _run(self, level: str | None) -> _Run:
        """Return a level's run. The features come by level, so only the last one is kept."""
        if level not in self._runs:
            cells = self._cells
            if level is not None:
                every = self._by_level
                own = np.flatnonzero(every.level == self._log.levels.index(level))
                totals = {name: each[own] for name, each in every.totals.items()}
                cells = _Cells(every.key[own], every.period[own], every.cut[own], own, totals)
            stop = self._first_after(cells, self._period)
            if self._join.by_date:  # in another zone, a later instant may be in an earlier period
                size = len(self._cuts) + 1
                codes = cells.key * size + cells.cut, self._key * size + self._cut
                stop = np.minimum(stop, np.searchsorted(*codes, side="right"))
            windows = {each.window for each in self._log.aggregates if each.level == level} - {0}
            starts = {
                w: np.minimum(self._first_after(cells, self._period - w), stop) for w in windows
            }
            self._runs = {level: _Run(cells.totals, starts, stop)}
        return self._runs[level]

    def _first_after(self, cells: _Cells, periods: Ints) -> Ints:
        """Return where each row's key has its first cell after one of these periods, or ends."""
        distinct = np.unique(cells.period)
        size, rank = len(distinct) + 1, np.searchsorted(distinct, cells.period)
        wanted = self._key * size + np.searchsorted(distinct, periods, side="right")
        return np.searchsorted(cells.key * size + rank, wanted)

    def _placed(self, frame: pl.DataFrame) -> _Cells:
        """Keep the cells of the keys that were asked for."""
        join, names = self._join, [n for n in frame.columns if n not in (*self._on, *PLACING)]
        if self._log.earliest is not None:
            frame = frame.filter(pl.col("period") >= self._log.earliest)
        keys, frame = with_common_types(self._on, self._keys, frame)
        frame = frame.join(keys, self._on)
        key, period, level = (as_codes(frame[name]) for name in ("key", "period", "level"))
        cut = np.searchsorted(self._cuts, frame["moment"].to_numpy()) if join.by_date else 0 * key
        return _Cells(key, period + join.delay, cut, level, {n: frame[n].to_numpy() for n in names})

    def _coarsened(self, cells: _Cells) -> _Cells:
        """Move each cell on to the next cut of its own key, which no row can tell from its own."""
        size = len(self._cuts) + 1
        ends = np.arange(1, self._keys.height + 1) * size - 1
        asked = np.union1d(self._key * size + self._cut, ends)
        cut = asked[np.searchsorted(asked, cells.key * size + cells.cut)] % size
        return _Cells(cells.key, cells.period, cut, cells.level, cells.totals)

    def _column(self, values: NDArray[Any], is_known: Flags) -> pl.Series:
        column = pl.Series(pa.array(values, mask=~is_known))
        return column.gather(self._places) if self._places.has_nulls() else column
