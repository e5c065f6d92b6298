"""The Gram kernel: z'v for every product z of two columns, without building any z.

With X the standardised columns, cell (i, j) of X' diag(v) X is the sum of v x_i x_j. The matrix
adds over chunks of rows and splits into tiles of columns.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rareselect.runtime.engine import Engine
from rareselect.selection.design import AnyChunk, Chunk, Design
from rareselect.stats.arrays import Flags, Floats, Ints, Singles

Powers = tuple[int, int]

MOMENTS = ((1, 1), (2, 1), (1, 2), (2, 2))  # which give the variance of a product

_TILE_COLUMNS = 1024
_CELLS_A_PAIR = 25  # building one product costs as much as this many cells of a Gram matrix
_SLICE_PAIRS = 48
_TRANSPOSED_ROWS = 256
_SLICE_ROWS = 2048  # a slice of this many rows stays in the processor's cache


@dataclass(frozen=True)
class Tile:
    """A rectangle of the Gram matrix, given as two ranges of the design's columns."""

    left: slice
    right: slice

    def cells(self) -> Flags:
        """Return which cells are candidates: each pair counts once, and the intercept never."""
        left, right = np.ogrid[self.left, self.right]
        return (left <= right) & (right > 0)


def gram(screen: Singles, v: Floats, tile: Tile, powers: Powers = (1, 1)) -> Singles:
    """Return the sum over rows of v * x_i**powers[0] * x_j**powers[1] for the tile's cells.

    A symmetric tile is two symmetric rank-k updates, one for each sign of v: half the work of a
    general product. NumPy calls BLAS `syrk` for `a.T @ a`.
    """
    left, right = screen[:, tile.left], screen[:, tile.right]
    total = np.zeros((left.shape[1], right.shape[1]), np.float32)
    if tile.left == tile.right and powers[0] == powers[1]:
        root = np.sqrt(np.abs(v)).astype(np.float32)
        for combine, signed in ((np.add, v > 0), (np.subtract, v < 0)):
            rows = np.flatnonzero(signed)
            for start in range(0, len(rows), _SLICE_ROWS):
                taken = rows[start : start + _SLICE_ROWS]
                scaled = left[taken]
                if powers[0] == 2:
                    scaled *= scaled
                scaled *= root[taken, None]
                combine(total, scaled.T @ scaled, out=total)
        return total
    factor = v.astype(np.float32)
    for start in range(0, len(v), _SLICE_ROWS):
        at = slice(start, start + _SLICE_ROWS)
        first, second = (
            side[at] if power == 1 else np.square(side[at])
            for side, power in zip((left, right), powers, strict=True)
        )
        total += (first * factor[at, None]).T @ second
    return total


def pair_sums(screen: Singles, s: Floats, v: Floats, pairs: Ints) -> Floats:
    """Return five rows for `pairs`: the sums of s * x_i * x_j, and the `MOMENTS` under v."""
    columns, (first, second) = screen.shape[1], pairs.T
    if columns**2 < _CELLS_A_PAIR * len(pairs):
        tile = Tile(slice(0, columns), slice(0, columns))
        ab, aab, aabb = (gram(screen, v, tile, powers) for powers in ((1, 1), (2, 1), (2, 2)))
        grams = gram(screen, s, tile), ab, aab, aab.T, aabb
        return np.array([each[first, second] for each in grams], float)
    sums = np.zeros((5, len(pairs)))
    for start in range(0, len(screen), _SLICE_ROWS):
        rows = slice(start, start + _SLICE_ROWS)
        values = _transposed(screen[rows])
        score, weight = s[rows].astype(np.float32), v[rows].astype(np.float32)
        for position in range(0, len(pairs), _SLICE_PAIRS):
            at = slice(position, position + _SLICE_PAIRS)
            a, b = values[first[at]], values[second[at]]
            z = a * b
            a *= z
            b *= z
            sums[:, at] += z @ score, z @ weight, a @ weight, b @ weight, np.square(z) @ weight
    return sums


def _transposed(screen: Singles) -> Singles:
    values = np.empty(screen.shape[::-1], np.float32)
    for start in range(0, len(screen), _TRANSPOSED_ROWS):
        at = slice(start, start + _TRANSPOSED_ROWS)
        values[:, at] = screen[at].T
    return values


@dataclass(frozen=True)
class RowVector:
    """A function that computes v on a chunk, and the batch of terms whose columns it reads."""

    compute: Callable[[Chunk], Floats]
    reads: Ints


@dataclass(frozen=True)
class Grid:
    """Every main effect and, with interactions, every pair and square, in the order of the tiles.

    Candidate k is the product of columns `pairs[k]`; a main effect has 0 as its first.
    """

    tiles: tuple[Tile, ...]
    pairs: NDArray[np.int32]
    grows: bool  # whether selected pairs also grow into triples

    @classmethod
    def of(cls, features: int, interactions: int, tile_columns: int = _TILE_COLUMNS) -> Self:
        columns = features + 1
        if interactions == 1:
            tiles = [Tile(slice(0, 1), slice(0, columns))]
        else:
            edges = np.linspace(0, columns, -(-columns // tile_columns) + 1).astype(int).tolist()
            sides = list(map(slice, edges, edges[1:]))
            tiles = [Tile(left, right) for k, left in enumerate(sides) for right in sides[k:]]
        pairs = [
            np.add(np.argwhere(tile.cells()), (tile.left.start, tile.right.start)).astype(np.int32)
            for tile in tiles
        ]
        return cls(tuple(tiles), np.concatenate(pairs), interactions == 3)

    def __len__(self) -> int:
        return len(self.pairs)

    def sums(
        self, engine: Engine, design: Design, vector: RowVector, *powers: Powers
    ) -> Iterator[Singles]:
        """Yield, for each of `powers`, every candidate's sum over all chunks."""
        by_tile = [
            engine.sum(partial(_gram_pass, vector, tile, powers), design.chunks)
            for tile in self.tiles
        ]
        return map(np.concatenate, zip(*by_tile, strict=True))


def count_candidates(features: int, interactions: int) -> int:
    """Return the size of the `Grid` without building it. Triples are not counted."""
    return features if interactions == 1 else features + features * (features + 1) // 2


def _gram_pass(vector: RowVector, tile: Tile, powers: tuple[Powers, ...], source: AnyChunk) -> Any:
    chunk = source.load(vector.reads, screen=True)
    return tile_sums(chunk.screen, vector.compute(chunk), tile, powers)


def tile_sums(
    screen: Singles, v: Floats, tile: Tile, powers: tuple[Powers, ...]
) -> tuple[Singles, ...]:
    """Return, for each of `powers`, the sums of the tile's candidates."""
    cells = tile.cells()
    grams: dict[Powers, Singles] = {}
    for power in powers:
        mirror = grams.get((power[1], power[0])) if tile.left == tile.right else None
        grams[power] = gram(screen, v, tile, power) if mirror is None else mirror.T
    return tuple(grams[power][cells] for power in powers)
