"""Turn the cells of some keys into the features that the panel's rows of those keys ask for.

This is the only definition of a log's windows. The cells are put in order of key and time, so that
what a row can see, and each of its windows, is one run of them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from rareselect.panel.joins.aggregates import Aggregate
from rareselect.panel.joins.logs.cells import NO_INSTANT, PLACING, Totals, merged, nearest_double
from rareselect.panel.joins.logs.groups import as_codes, group_rows
from rareselect.panel.joins.match import with_common_types
from rareselect.panel.joins.spec import Join
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.stats.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class _Cells:
    """Cells, each with the number of its key and of the first cut that sees it. Merging sorts."""

    key: Ints
    period: Ints
    cut: Ints
    level: Ints
    totals: Totals

    def merged(self) -> "_Cells":
        columns = self.key, self.period, self.cut, self.level
        group, leaders = group_rows(columns)
        key, period, cut, level = (column[leaders] for column in columns)
        return _Cells(key, period, cut, level, merged(self.totals, group, len(leaders)))

    def plus(self, other: "_Cells") -> "_Cells":
        ours, theirs = ((each.key, each.period, each.cut, each.level) for each in (self, other))
        key, period, cut, level = map(np.append, ours, theirs)
        totals = {name: np.append(each, other.totals[name]) for name, each in self.totals.items()}
        return _Cells(key, period, cut, level, totals).merged()


@dataclass(frozen=True)
class _Run:
    """The totals of some sorted cells, and where each panel row's windows lie among them."""

    totals: Totals
    starts: dict[int, Ints]  # by the window's length
    stop: Ints
    _running: dict[str, tuple[Ints, Ints]] = field(default_factory=dict)
    _extremes: dict[str, dict[int, Floats]] = field(default_factory=dict)

    def renumbered(self, totals: Totals, is_counted: Flags) -> "_Run":
        """Return the same windows over other cells: one for each of ours that `is_counted`."""
        before = np.append(0, np.cumsum(is_counted))
        return _Run(totals, {w: before[at] for w, at in self.starts.items()}, before[self.stop])

    def total(self, name: str, window: int) -> Ints:
        """Add up whole numbers. The difference is exact even if the running sum wraps around."""
        if name not in self._running:
            running = np.append(0, np.cumsum(self.totals[name]))
            self._running[name] = running, running[self.stop]
        running, ends = self._running[name]
        return ends - running[self.starts[window]]

    def extreme(self, combine: np.ufunc, name: str, window: int) -> Floats:
        """Return each window's extreme from a sparse table, or NaN if the window is empty.

        The table has the extreme of every run of 1, 2, 4 ... cells, and two such runs cover a
        window. Its levels are made one at a time, and each serves all the windows.
        """
        if name not in self._extremes:
            found = {each: np.full(len(self.stop), np.nan) for each in self.starts}
            lengths = {each: self.stop - start for each, start in self.starts.items()}
            table, width = self.totals[name], 1
            while lengths := {w: each for w, each in lengths.items() if (each >= width).any()}:
                for each, length in lengths.items():
                    rows = np.flatnonzero((length >= width) & (length < 2 * width))
                    ends = self.starts[each][rows], self.stop[rows] - width
                    found[each][rows] = combine(table[ends[0]], table[ends[1]])
                table, width = combine(table[:-width], table[width:]), 2 * width
            self._extremes[name] = found
        return self._extremes[name].pop(window)


class LogWindows:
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
        self._cells = self._placed(next(frames)).merged()
        for frame in frames:
            self._cells = self._coarsened(self._cells).plus(self._coarsened(self._placed(frame)))
        self._periods, rank = np.unique(self._cells.period, return_inverse=True)
        self._clock = self._cells.key * (len(self._periods) + 1) + rank
        self._by_level = self._located()
        self._is_first = np.diff(self._clock, prepend=-1) > 0  # of the cells of all the levels
        self._is_first[1:] |= np.diff(self._cells.cut) > 0
        totals = merged(self._cells.totals, np.cumsum(self._is_first) - 1, self._is_first.sum())
        self._overall = self._by_level.renumbered(totals, self._is_first)
        self._runs: dict[str, _Run] = {}

    def feature(self, aggregate: Aggregate) -> pl.Series:
        """Return a feature of every row that was asked. Each may be taken once."""
        is_known = self._known >= max(aggregate.window, 1)
        if not aggregate.window:
            values, is_found = self._latest(aggregate.value, self._join.reach)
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
        return self._column(*self._latest(None, WHOLE_HISTORY))

    def rows_in(self, back: int) -> pl.Series:
        """Count the rows that each row sees in the period so many before its own."""
        run = self._by_level
        starts = {
            k: np.minimum(self._first_after(self._period - k), run.stop) for k in (back, back + 1)
        }
        run = replace(run, starts=starts)
        return self._column(
            run.total("rows", back + 1) - run.total("rows", back), self._known > back
        )

    def _located(self) -> _Run:
        """Find each row's windows among the cells."""
        cells, stop = self._cells, self._first_after(self._period)
        if self._join.by_date:  # in another zone, a later instant may be in an earlier period
            size = len(self._cuts) + 1
            codes = cells.key * size + cells.cut, self._key * size + self._cut
            stop = np.minimum(stop, np.searchsorted(*codes, side="right"))
        windows = {each.window for each in self._log.aggregates} - {0}
        starts = {w: np.minimum(self._first_after(self._period - w), stop) for w in windows}
        return _Run(cells.totals, starts, stop)

    def _first_after(self, periods: Ints) -> Ints:
        """Return where each row's key has its first cell after one of these periods, or ends."""
        rank = np.searchsorted(self._periods, periods, side="right")
        return np.searchsorted(self._clock, self._key * (len(self._periods) + 1) + rank)

    def _latest(self, value: str | None, reach: int) -> tuple[NDArray[Any], Flags]:
        """Return a value's latest, or else the periods since the latest row, and which exist."""
        run, own = self._overall, np.flatnonzero(self._is_first)
        last = run.stop - 1
        if value is not None:
            position = self._log.values.index(self._log.value(value))
            has_value = run.totals[f"when {position}"] > NO_INSTANT
            latest = np.maximum.accumulate(np.where(has_value, np.arange(len(own)), -1))
            last = np.append(-1, latest)[run.stop]
        key, period = (np.append(c[own], -1)[last] for c in (self._cells.key, self._cells.period))
        found = age = self._period - period
        if value is not None:
            found = np.append(run.totals[f"latest {position}"], 0)[last] + 0.0
        return found, (key == self._key) & (age < reach)

    def _run(self, level: str | None) -> _Run:
        """Return a level's run. The features come by level, so only the last one is kept."""
        if level is None:
            return self._overall
        if level not in self._runs:
            is_own = self._cells.level == self._log.levels.index(level)
            own = np.flatnonzero(is_own)
            totals = {name: each[own] for name, each in self._cells.totals.items()}
            self._runs = {level: self._by_level.renumbered(totals, is_own)}
        return self._runs[level]

    def _placed(self, frame: pl.DataFrame) -> _Cells:
        """Keep the cells of the keys that were asked for."""
        join, names = self._join, [n for n in frame.columns if n not in (*self._on, *PLACING)]
        if self._log.earliest is not None:
            frame = frame.filter(pl.col("period") >= self._log.earliest)
        keys, own = with_common_types(self._on, self._keys, frame.select(self._on))
        found = own.join(keys, self._on, "left", maintain_order="left")["key"]
        frame, key = frame.filter(found.is_not_null()), as_codes(found.drop_nulls())
        period, level = (as_codes(frame[name]) for name in ("period", "level"))
        cut = np.searchsorted(self._cuts, frame["moment"].to_numpy()) if join.by_date else 0 * key
        return _Cells(key, period + join.delay, cut, level, {n: frame[n].to_numpy() for n in names})

    def _coarsened(self, cells: _Cells) -> _Cells:
        """Move each cell to the next cut that its key asks for. That changes no row's features."""
        size = len(self._cuts) + 1
        ends = np.arange(1, self._keys.height + 1) * size - 1
        asked = np.sort(np.append(self._key * size + self._cut, ends))
        return replace(
            cells, cut=asked[np.searchsorted(asked, cells.key * size + cells.cut)] % size
        )

    def _column(self, values: NDArray[Any], is_known: Flags) -> pl.Series:
        valid = pa.py_buffer(np.packbits(is_known, bitorder="little"))
        kind, buffers = pa.from_numpy_dtype(values.dtype), [valid, pa.py_buffer(values)]
        column = pl.Series(pa.Array.from_buffers(kind, len(values), buffers))
        return column.gather(self._places) if self._places.has_nulls() else column
