"""The sampled rows as chunks of whole entities, in memory or in files.

Column 0 of the design is all ones, so a term is a product of columns: (j,) is a main effect and
(i, j) a pair. A batch of terms is an integer array with one term a row, padded with zeros.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from rareselect.runtime import store
from rareselect.stats.arrays import Flags, Floats, Ints, Singles

Factors = tuple[int, ...]  # the columns that a term multiplies; () is the intercept

BYTES_PER_VALUE = 12  # once in float64 and once in float32
_ROW_FIELDS = 8
_MOST_RARITY = 64


@dataclass(frozen=True)
class Standardizer:
    """Maps each column x to (x - shift) / spread, so that float32 sums of it are accurate.

    Only a column whose mean dwarfs its variation is shifted. The others keep their zeros, so
    that the product of two flags that never meet is exactly zero.
    """

    shift: Floats
    spread: Floats

    @classmethod
    def of(cls, means: Sequence[float], deviations: Sequence[float]) -> Self:
        mean, deviation = np.array([0.0, *means]), np.array([1.0, *deviations])
        shift = np.where(np.abs(mean) > 4 * deviation, mean, 0.0)
        return cls(shift, np.hypot(mean - shift, deviation))

    def constants(self, terms: Ints) -> Floats:
        """Return the large constant in each product, to be removed before any sum of squares."""
        return np.where(terms > 0, self.shift[terms], 1.0).prod(axis=1) * terms.any(axis=1)


@dataclass(frozen=True)
class ChunkRows:
    """The labels and weights of a chunk's rows. Each array has shape (rows,).

    Weights are scaled so that a typical event weighs 1. An event's `weight` is its `relative`
    weight, and a non-event's is that times `non_event_weight`. The last two fields differ from 1
    only where the data's own weights vary among the rows of one label.
    """

    label: Floats
    weight: Floats
    non_event_weight: Floats  # of a typical non-event that had this row's chance of being drawn
    first: Flags  # whether the row is its entity's first
    draw: Floats  # uniform on [0, 1), by the row's key, for the screen's subsamples
    relative: Floats | float = 1.0  # the data's own weight, over the typical one of its label
    counterfactual: Floats | float = 1.0  # the relative weight that the other label would give it

    def relative_as(self, label: int) -> Floats:
        """Return the relative weight that each row would have, if it had this label."""
        return np.where(self.label == label, self.relative, self.counterfactual)

    def by_entity(self, values: Floats) -> Floats:
        """Sum the last axis, which runs over the rows, within each entity."""
        return np.add.reduceat(values, np.flatnonzero(self.first), axis=-1)


@dataclass(frozen=True)
class Chunk:
    """Rows of the design matrix in memory. `memo` caches what the passes of one step share."""

    rows: ChunkRows
    values: Floats  # (columns, rows)
    screen: Singles  # (rows, columns), standardised
    rarity: Floats  # about 1 for a usual row, and more for one with rare or extreme values
    memo: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, rows: ChunkRows, values: Floats, standard: Standardizer) -> Self:
        screen = np.empty(values.shape[::-1], np.float32)
        for start in range(0, len(values), 32):
            at = slice(start, start + 32)
            scaled = (values[at] - standard.shift[at, None]) / standard.spread[at, None]
            screen[:, at] = scaled.T
        rarity = np.minimum((1 + np.vecdot(screen, screen) / len(values)) / 2, _MOST_RARITY)
        return cls(rows, values, screen, rarity.astype(float))

    def load(self, *terms: Ints, screen: bool = False) -> "Chunk":
        return self

    def save(self, location: str) -> "StoredChunk":
        rows = self.rows
        each_row = rows.label, rows.weight, rows.non_event_weight, rows.first, rows.draw
        header = np.array(
            np.broadcast_arrays(*each_row, rows.relative, rows.counterfactual, self.rarity)
        )
        with store.writing(location) as file:
            for array in (header, self.values, self.screen):
                file.write(np.ascontiguousarray(array).data.cast("B"))
        return StoredChunk(location, *self.values.shape)

    def __sizeof__(self) -> int:
        """Tell Dask the true size, so that tasks move to the chunk and not the reverse."""
        return self.values.nbytes + self.screen.nbytes + sys.getsizeof(self.memo)


@dataclass(frozen=True)
class StoredChunk:
    """A chunk in a file, of which each pass reads only what it needs."""

    location: str
    columns: int
    height: int

    def load(self, *terms: Ints, screen: bool = False) -> Chunk:
        """Read the columns that these batches of terms use, and leave the others uninitialised."""
        wanted = np.unique(np.concatenate([[0], *(batch.ravel() for batch in terms)]))
        header = np.empty((_ROW_FIELDS, self.height))
        values = np.empty((self.columns, self.height))
        scaled = np.empty((self.height if screen else 0, self.columns), np.float32)
        with store.reading(self.location) as file:
            self._read(file, 0, header)
            for run in np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1):
                self._read(file, _ROW_FIELDS + run[0], values[run[0] : run[-1] + 1])
            if screen:
                self._read(file, _ROW_FIELDS + self.columns, scaled)
        label, weight, non_event_weight, first, draw, relative, counterfactual, rarity = header
        rows = ChunkRows(label, weight, non_event_weight, first > 0, draw, relative, counterfactual)
        return Chunk(rows, values, scaled, rarity)

    def _read(self, file: Any, line: int, target: Floats | Singles) -> None:
        file.seek(int(line) * self.height * 8)
        if file.readinto(target.data.cast("B")) != target.nbytes:
            raise OSError(f"The work file {self.location} is cut short.")


AnyChunk = Chunk | StoredChunk


@dataclass(frozen=True)
class Design:
    """The design matrix of the whole sample. `chunks` are the engine's handles to its chunks."""

    chunks: list[Any]
    standard: Standardizer
    rows: int
    event_run: float  # the mean, over the event rows, of how many event rows their entity has
    # Whether the data's own weights vary, and some entity has several rows. Whole entities may
    # then have been sampled, which ties their rows together even if no event repeats.
    sampled_entities: bool = False
    lightest: float = 1.0  # no row's relative weight is less, with either label

    @property
    def clustered(self) -> bool:
        """Whether variances must be clustered by entity."""
        return self.event_run > 1 or self.sampled_entities

    @property
    def features(self) -> int:
        return len(self.standard.shift) - 1


def design_bytes(rows: int, features: int) -> int:
    """Return the size of all a design's chunks, in memory or in files."""
    return BYTES_PER_VALUE * (features + _ROW_FIELDS) * rows


def as_batch(terms: Sequence[Factors]) -> Ints:
    """Stack terms into an array of shape (terms, factors), padded on the left with zeros."""
    degree = max([1, *map(len, terms)])
    padded = [(0,) * (degree - len(term)) + term for term in terms]
    return np.array(padded, np.int64).reshape(len(terms), degree)


def as_term(factors: Ints) -> Factors:
    return tuple(sorted(int(factor) for factor in factors if factor))


def products(values: Floats, terms: Ints, constants: Floats) -> Floats:
    """Return the terms' values less their constants, with shape (terms, rows)."""
    while terms.shape[1] > 1 and not terms[:, 0].any():  # padding multiplies by one
        terms = terms[:, 1:]
    result = values[terms[:, 0]]
    for factors in terms.T[1:]:
        result *= values[factors]
    if constants.any():
        result -= constants[:, None]
    return result
