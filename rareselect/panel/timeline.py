"""Blocks of whole entities in memory, and the way back in time from each of their rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from rareselect.source.values import unnamed
from rareselect.stats.arrays import Flags, Floats, Ints

WHOLE_HISTORY = 2**30  # more periods than any lag or window
_SHORT_WINDOW = 8  # rows; a longer one is added up sooner from a running sum


class Timeline:
    """Finds earlier rows among rows that are sorted by entity and period.

    `first` marks each entity's first row.
    """

    def __init__(self, first: Flags, period: Ints) -> None:
        self.first, self._period = first, period
        self._starts = np.flatnonzero(first)

    @cached_property
    def _clock(self) -> Ints:
        """One ascending clock for all rows, on which entities are further apart than any lag."""
        gaps = np.empty(len(self.first), np.int64)
        np.subtract(self._period[1:], self._period[:-1], out=gaps[1:])
        gaps[:1] = 0
        np.minimum(gaps, WHOLE_HISTORY, out=gaps)
        gaps[self._starts] = WHOLE_HISTORY + 1
        return np.cumsum(gaps, out=gaps)

    @cached_property
    def _entity_start(self) -> Ints:
        starts = np.append(0, self._starts)
        return np.repeat(starts, np.diff(starts, append=len(self.first)))

    def oldest(self, rows: Ints, periods: int) -> Ints:
        """Return the entity's oldest row that is at most so many periods before each of `rows`."""
        wanted = self._clock[rows] - periods
        found = np.maximum(rows - periods, self._entity_start[rows])
        gapped = np.flatnonzero(self._clock[found] < wanted)
        found[gapped] = np.searchsorted(self._clock, wanted[gapped])
        return found

    def between(self, rows: Ints, newest: int, oldest: int) -> tuple[Ints, Ints]:
        """Return the start and the stop of the rows from `oldest` to `newest` periods before."""
        stop = self.oldest(rows, newest - 1) if newest else rows + 1
        return self.oldest(rows, oldest), stop

    def back(self, rows: Ints, periods: int) -> Ints:
        """Return the entity's row exactly so many periods before each of `rows`, or -1."""
        found = self.oldest(rows, periods)
        return np.where(self._clock[found] == self._clock[rows] - periods, found, -1)

    def start(self, rows: Ints) -> Ints:
        """Return the first row of the entity of each of `rows`."""
        return self._entity_start[rows]

    def elapsed(self, earlier: Ints, rows: Ints) -> Floats:
        """Return the periods from each of the `earlier` rows to its row of `rows`."""
        return (self._period[rows] - self._period[earlier]).astype(float)

    def since(self, marked: Flags, rows: Ints) -> Floats:
        """Return the periods from the entity's latest marked row to each of `rows`, or NaN."""
        latest = np.maximum.accumulate(np.where(marked, np.arange(len(marked)), -1))[rows]
        periods = self._period[rows] - self._period[latest]
        return np.where(latest >= self.start(rows), periods, np.nan)

    def leading_to(self, targets: Flags, periods: int) -> Flags:
        """Mark the targets, and the rows at most that many periods before one of their entity."""
        # Only the first of a run of targets can reach further back than the others do.
        rows = np.flatnonzero(targets & ~self.first & ~np.roll(targets, 1))
        starts = self.start(rows) if periods >= WHOLE_HISTORY else self.oldest(rows, periods)
        lengths = rows - np.maximum(starts, np.append(0, rows[:-1]))
        marked = targets.copy()
        marked[np.repeat(rows - np.cumsum(lengths), lengths) + np.arange(lengths.sum())] = True
        return marked


@dataclass(frozen=True)
class RowWindows:
    """Runs of rows, from each of `oldest` up to its row of `newest`. It unpacks as those two."""

    oldest: Ints
    newest: Ints

    def __iter__(self) -> Iterator[Ints]:
        return iter((self.oldest, self.newest))

    @cached_property
    def sizes(self) -> Floats:
        """The number of rows in each window."""
        return self._earlier.astype(np.float64) + 1

    def reduce(self, combine: np.ufunc, values: Floats) -> Floats:
        """Combine the values of each window.

        A window is put together from runs of 1, 2, 4 ... rows, so a window of 365 rows takes nine
        passes. Nothing is ever subtracted, so the result depends on the window's own values alone.
        """
        newest, longest = self.newest, self._longest
        if not longest or 2 * (len(newest) - len(self._short[0])) < len(values):
            return _reduce_each(combine, values, newest, self._earlier)
        # Most rows end a full window, and those are combined in the same order with no look-up.
        full, runs, width, behind = values, values, 1, 1
        while width <= longest:
            if longest & width:
                full = _with_earlier(combine, full, runs, behind)
                behind += width
            if 2 * width <= longest:
                runs = _with_earlier(combine, runs, runs, width)
            width *= 2
        result, (short, *their_windows) = full.take(newest), self._short
        result[short] = _reduce_each(combine, values, *their_windows)
        return result

    def total(self, whole: Floats) -> Floats:
        """Add up whole numbers whose sums stay below 2^53, and so are exact in any order."""
        if self._longest < _SHORT_WINDOW:
            return self.reduce(np.add, whole)
        return sum_windows(whole, *self)

    @cached_property
    def _earlier(self) -> Ints:
        return self.newest - self.oldest

    @cached_property
    def _longest(self) -> int:
        return int(self._earlier.max(initial=0))

    @cached_property
    def _short(self) -> tuple[Ints, Ints, Ints]:
        """The places of the windows that are not full, their newest rows, and how many precede."""
        short = np.flatnonzero(self._earlier < self._longest)
        return short, self.newest[short], self._earlier[short]


def reduce_windows(combine: np.ufunc, values: Floats, oldest: Ints, newest: Ints) -> Floats:
    """Combine the values from each of the rows `oldest` up to its row of `newest`."""
    return RowWindows(oldest, newest).reduce(combine, values)


def _reduce_each(combine: np.ufunc, values: Floats, newest: Ints, remaining: Ints) -> Floats:
    """Combine each of the rows `newest` with the `remaining` rows before it."""
    result, end = values.take(newest), newest - 1
    width, longest = 1, remaining.max(initial=0)
    while width <= longest:
        taken = remaining & width
        result = np.where(taken > 0, combine(result, values.take(end)), result)
        if 2 * width <= longest:
            end -= taken
            values = _with_earlier(combine, values, values, width)
        width *= 2
    return result


def _with_earlier(combine: np.ufunc, own: Floats, earlier: Floats, rows: int) -> Floats:
    """Combine each of `own` with the one of `earlier` that is so many rows before it, if any."""
    combined = np.empty_like(own)
    combined[:rows] = own[:rows]
    combine(own[rows:], earlier[:-rows], out=combined[rows:])
    return combined


def sum_windows(whole: Floats | Flags, oldest: Ints, newest: Ints) -> Floats:
    """Add up whole numbers from each of the rows `oldest` up to its row of `newest`.

    A sum is exact while it stays below 2^53, and depends on the window's own values alone.
    """
    longest = (newest - oldest).max(initial=0) + 1
    if np.abs(whole).max(initial=0) >= 2.0**53 / longest:
        return reduce_windows(np.add, whole.astype(float), oldest, newest)
    running = np.append(0, np.cumsum(whole.astype(np.int64)))  # exact even if it wraps around
    return (running[newest + 1] - running[oldest]).astype(float)


@dataclass(frozen=True)
class Block:
    """Whole entities in memory: their rows of the index, and the raw columns beside them.

    The two are separate, so that a user's column cannot clash with one of ours. The index's
    `chosen` column marks the rows to compute. The others are there as their history.
    """

    index: pl.DataFrame
    raw: dict[str, pl.Series]

    @cached_property
    def rows(self) -> Ints:
        """The positions of the chosen rows."""
        return np.flatnonzero(self.index["chosen"].to_numpy())

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.index["first"].to_numpy(), self.index["period"].to_numpy())

    @cached_property
    def clusters(self) -> Ints:
        """The number of each row's cluster, which is its entity or its entity's group."""
        return np.cumsum(changes(self.index["key"]))

    def chosen(self, name: str) -> np.ndarray:
        """Return a column of the index, for the chosen rows."""
        return self.index[name].filter(self.index["chosen"]).to_numpy()

    @property
    def data_weights(self) -> Floats | None:
        """The data's own weights of the chosen rows, or None if it has none."""
        return self.chosen("data_weight") if "data_weight" in self.index else None

    def slices(self, most: int) -> list["Block"]:
        """Cut between clusters, into one or more blocks of about `most` chosen rows."""
        if len(self.rows) <= most:
            return [self]
        chosen = self.index["chosen"].to_numpy()
        starts, total = np.flatnonzero(changes(self.index["key"])), len(self.rows)
        number = np.searchsorted(self.rows, starts) * -(-total // most) // max(total, 1)
        cuts = starts[np.diff(number, prepend=-1) > 0].tolist()
        return [
            Block(self.index[start:stop], {n: column[start:stop] for n, column in self.raw.items()})
            for start, stop in pairwise([*cuts, len(chosen)])
            if chosen[start:stop].any()
        ] or [self]


def changes(values: pl.Series) -> Flags:
    """Mark the first row and each row whose value differs from the one before."""
    values, marks = unnamed(values), np.ones(len(values), bool)
    marks[1:] = values[1:].ne_missing(values[:-1]).to_numpy()
    return marks
