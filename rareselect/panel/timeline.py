"""Rows sorted by entity and period, and the way back in time from each."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from rareselect.source.values import unnamed
from rareselect.stats.arrays import Flags, Ints

WHOLE_HISTORY = 2**30  # more periods than any lag or window


class Timeline:
    """`first` marks each entity's first row."""

    def __init__(self, first: Flags, period: Ints) -> None:
        self.first = first
        # One ascending clock for all rows, on which entities are further apart than any lag.
        gaps = np.minimum(np.diff(period, prepend=0), WHOLE_HISTORY)
        self._clock = np.cumsum(np.where(first, WHOLE_HISTORY + 1, gaps))

    def back(self, rows: Ints, periods: int) -> Ints:
        """The row of the same entity that many calendar periods before each of `rows`, or -1."""
        wanted = self._clock[rows] - periods
        found = np.maximum(rows - periods, 0)
        elsewhere = np.flatnonzero(self._clock[found] > wanted)
        found[elsewhere] = -1
        gapped = np.flatnonzero((self._clock[found] < wanted) & (found >= 0))
        nearest = np.searchsorted(self._clock, wanted[gapped])
        found[gapped] = np.where(self._clock[nearest] == wanted[gapped], nearest, -1)
        return found

    def leading_to(self, targets: Flags, periods: int) -> Flags:
        """Mark the targets, and the rows at most that many periods before one of their entity."""
        upcoming = np.where(targets, np.arange(len(targets)), len(targets))
        upcoming = np.minimum.accumulate(upcoming[::-1])[::-1]
        entity = np.append(np.cumsum(self.first), -1)
        near = np.append(self._clock, 0)[upcoming] - self._clock <= periods
        return (entity[upcoming] == entity[:-1]) & (near | (periods >= WHOLE_HISTORY))


@dataclass(frozen=True)
class Block:
    """Whole entities in memory: their rows of the index, and the raw columns beside them.

    The two are separate, so that a user's column cannot clash with one of ours.
    """

    index: pl.DataFrame
    raw: dict[str, pl.Series]

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.index["first"].to_numpy(), self.index["period"].to_numpy())

    def slices(self, counted: Flags, most: int) -> Iterator["Block"]:
        """Cut between entities, into blocks of about `most` counted rows. Omit those with none."""
        starts = np.flatnonzero(self.index["first"].to_numpy())
        before: Ints = (np.cumsum(counted) - counted)[starts]
        total = int(counted.sum())
        part = before * -(-total // most) // max(total, 1)
        cuts = starts[np.diff(part, prepend=-1) > 0].tolist()
        for start, stop in pairwise([*cuts, len(counted)]):
            if counted[start:stop].any():
                raw = {name: column[start:stop] for name, column in self.raw.items()}
                yield Block(self.index[start:stop], raw)


def changes(values: pl.Series) -> Flags:
    """Mark the first row and each row whose value differs from the one before."""
    return np.diff(unnamed(values).rle_id().to_numpy().astype(np.int64), prepend=-1) > 0
