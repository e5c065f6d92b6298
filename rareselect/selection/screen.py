"""The logistic model's screen, which ranks every pair and names the leaders for the entry test.

A ranking needs no exact sums, so they come from weighted subsamples that favour informative rows,
as in the approximate matrix product of Drineas, Kannan and Mahoney (2006). Every pair is ranked on
few rows, and the best few thousand again on many. Nothing that is reported comes from here.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rareselect.selection.design import AnyChunk, Chunk
from rareselect.selection.entry import EntryTest
from rareselect.selection.fit import Fit
from rareselect.selection.gram import MOMENTS, Grid, Tile, gram, pair_sums, tile_sums
from rareselect.stats.arrays import Floats, Ints, Singles

LEADERS = 256  # from each ranking
_NOISE = 1e-5  # of a variance, relative to the float32 sum that it comes from
_LEAST_CURVATURE = 1e-20  # float32 is very slow near underflow
_LARGEST_OFFSET = 1e12  # whose square float32 can hold
_BATCH_PAIRS = 2**14
_SLICE_ROWS = 256


@dataclass(frozen=True)
class SubsampleSize:
    """How many rows a sum uses: `per_unit` for each unit of importance, within two limits.

    The subsample then adds about 1 / `per_unit` to the variance of a score, or less.
    """

    fewest: float
    most: float
    per_unit: float = 0
    uniform: int = 0  # at least so many rows are drawn regardless of their importance

    def of(self, importance: float, rows: int) -> "Subsample":
        size = np.clip(self.per_unit * importance, self.fewest, self.most)
        return Subsample(size / max(importance, 1e-300), self.uniform / rows)


@dataclass(frozen=True)
class Subsample:
    """Keeps a row with a chance of `rate` times its importance, but at least `floor`."""

    rate: float
    floor: float

    def draw(self, fit: Fit, chunk: Chunk) -> tuple[Ints, Floats, Floats]:
        """Return the rows that are kept, and their scores and curvatures over their chances."""
        fitted = fit.on(chunk)
        chance = np.minimum(np.maximum(self.rate * _importance(fit, chunk), self.floor), 1)
        rows = np.flatnonzero(fitted.rows.draw < chance)
        score, curvature = (each[rows] / chance[rows] for each in (fitted.score, fitted.curvature))
        faint = curvature < _LEAST_CURVATURE
        score[np.abs(score) < _LEAST_CURVATURE] = curvature[faint] = 0
        return rows, score, curvature


@dataclass(frozen=True)
class Effort:
    """The sizes of a screen. A score must be accurate beside its own noise, so its rows grow with
    the events. A variance need only be accurate beside itself, so its rows do not."""

    scores: SubsampleSize  # of every pair
    variances: SubsampleSize
    finalists: int  # from each ranking
    final: SubsampleSize


QUICK = Effort(
    scores=SubsampleSize(2**12, 2**16, per_unit=8),
    variances=SubsampleSize(2**11, 2**11),
    finalists=768,
    final=SubsampleSize(2**14, 2**16, per_unit=16, uniform=2**15),
)
THOROUGH = Effort(
    scores=SubsampleSize(2**14, np.inf, per_unit=16),
    variances=SubsampleSize(2**12, 2**12),
    finalists=1536,
    final=SubsampleSize(2**15, np.inf, per_unit=32, uniform=2**15),
)


class _ColumnSums(NamedTuple):
    """Each column's sums with the scores, and its powers' sums with the curvatures."""

    score: Floats
    first: Floats
    second: Floats
    fourth: Floats

    def profile(self, offset: Floats) -> Floats:
        """Return what `_statistics` needs of each column. The first column is all ones."""
        total = max(self.first[0], _LEAST_CURVATURE)
        return np.array([self.score, self.first / total, self.second / total, offset])


def leading_pairs(test: EntryTest, grid: Grid, effort: Effort) -> Ints:
    """Return the positions in `grid` of the `LEADERS` best pairs by each of three statistics.

    Removing the whole model from every pair would take a Gram pass for each term. Pairs are
    therefore ranked with only the intercept removed, both as they are and with their factors
    centred, which is what remains of a pair once its main effects are in.
    """
    engine, design, fit = test.engine, test.design, test.fit
    offset = design.standard.shift / design.standard.spread
    importance, slope = engine.sum(partial(_totals, fit), design.chunks)
    scores, variances, final = (
        size.of(importance, design.rows) for size in (effort.scores, effort.variances, effort.final)
    )
    finalists = np.flatnonzero(grid.pairs[:, 0])
    if len(finalists) > 3 * effort.finalists:
        finalists = _best(_rank_all(test, grid, scores, variances, offset, slope), effort.finalists)
    pairs = grid.pairs[finalists].astype(np.int64)
    sums, columns = engine.sum(partial(_pair_sums, fit, final, pairs), design.chunks)
    profile = columns.profile(offset)
    moments = sums[1:] / max(columns.first[0], _LEAST_CURVATURE)
    score = sums[0] - (columns.score[0] - slope) * moments[0]
    profile[0] -= (columns.score[0] - slope) * profile[1]
    ranked = _statistics(score, moments, profile[:, pairs[:, 0]], profile[:, pairs[:, 1]], 0)
    ranked[:, pairs[:, 0] == 0] = 0
    return finalists[_best(ranked, LEADERS)]


def _best(statistics: Floats | Singles, count: int) -> Ints:
    """Return the places that are among the `count` highest of any row."""
    count = min(count, statistics.shape[1])
    return np.unique([np.argpartition(-each, count - 1)[:count] for each in statistics])


def _rank_all(
    test: EntryTest,
    grid: Grid,
    scores: Subsample,
    variances: Subsample,
    offset: Floats,
    slope: float,
) -> Singles:
    """Return the three statistics of every candidate, in float32. A main effect's are 0."""
    engine, chunks, fit = test.engine, test.design.chunks, test.fit
    # The few rows for the variances are brought together, as a Gram matrix a chunk costs more.
    first, *others = grid.tiles
    score, columns, drawn = engine.sum(partial(_first_pass, fit, scores, variances, first), chunks)
    rest = (engine.sum(partial(_tile_scores, fit, scores, tile), chunks) for tile in others)
    score = np.concatenate([score, *rest])
    screen, curvature = map(np.concatenate, zip(*drawn, strict=True))
    curvature /= max(curvature.sum(), _LEAST_CURVATURE)
    halves = list(zip(np.array_split(screen, 2), np.array_split(curvature, 2), strict=True))
    by_tile = [engine.sum(partial(_tile_moments, tile), halves) for tile in grid.tiles]
    moments = list(map(np.concatenate, zip(*by_tile, strict=True)))

    # A variance is accurate only if all its moments come from the same rows.
    own = _column_sums(screen, 0 * curvature, curvature)
    profile = own.profile(np.clip(offset, -_LARGEST_OFFSET, _LARGEST_OFFSET))
    error = float(columns.score[0] - slope)  # the subsample's, along the intercept
    _, mean, square, _ = columns.profile(offset)
    profile[0] = columns.score - error * mean
    # The share of the rows that carry a column, which for a flag is the share that have it.
    share = square * columns.second / np.maximum(columns.fourth, _LEAST_CURVATURE)
    table = np.vstack([profile, np.maximum(square - mean**2, 0), share]).astype(np.float32)
    statistics = np.empty((3, len(score)), np.float32)
    for start in range(0, len(score), _BATCH_PAIRS):
        at = slice(start, start + _BATCH_PAIRS)
        a, b = (table.take(side, axis=1) for side in grid.pairs[at].T)
        # A rare pair may have no row here. It counts as having one, were its factors independent.
        least = a[4] * b[4] / (1 + len(screen) * a[5] * b[5])
        some = [moment[at] for moment in moments]
        ranked = _statistics(score[at] - error * some[0], some, a[:4], b[:4], least)
        statistics[:, at] = ranked * (grid.pairs[at, 0] > 0)
    return statistics


def _statistics(
    score: Floats,
    moments: Floats | list[Floats],
    first: Floats,
    second: Floats,
    least: Floats | float,
) -> Floats:
    """Return three squared score statistics for each pair (a, b), up to a common factor.

    No variance is taken to be under `least`. Where that is 0, a pair with none gets 0.
    """
    ab, aab, abb, aabb = moments
    (slope_a, a, aa, offset_a), (slope_b, b, bb, offset_b) = first, second

    def shifted(alpha: Floats, beta: Floats) -> tuple[Floats, Floats]:
        """Return the squared score and the variance of (a + alpha)(b + beta)."""
        size = aabb + beta**2 * aa + alpha**2 * bb
        variance = size + 2 * (beta * aab + alpha * abb + alpha * beta * ab)
        variance = np.maximum(variance - (ab + beta * a + alpha * b) ** 2, least)
        squared = (score + beta * slope_a + alpha * slope_b) ** 2
        return squared, np.where(variance > _NOISE * size, variance, np.inf)

    with np.errstate(over="ignore"):
        plain, plain_variance = shifted(offset_a, offset_b)
        centred, centred_variance = shifted(-a, -b)
        # The third suits a pair whose factors the model holds only through other terms.
        return np.array(
            [plain / plain_variance, centred / centred_variance, plain / centred_variance]
        )


def _importance(fit: Fit, chunk: Chunk) -> Floats:
    """Return how much each row can move a sum: events, likely events and rows with rare values."""
    return np.abs(fit.on(chunk).score) * chunk.rarity


def _totals(fit: Fit, source: AnyChunk) -> tuple[float, float]:
    chunk = source.load(fit.batch)
    return float(_importance(fit, chunk).sum()), float(fit.on(chunk).score.sum())


def _column_sums(screen: Singles, score: Floats, curvature: Floats) -> _ColumnSums:
    sums, weights = np.zeros((4, screen.shape[1])), np.array([score, curvature], np.float32)
    for start in range(0, len(screen), _SLICE_ROWS):
        at = slice(start, start + _SLICE_ROWS)
        squares = np.square(screen[at])
        sums[:2] += weights[:, at] @ screen[at]
        sums[2] += weights[1, at] @ squares
        sums[3] += weights[1, at] @ np.square(squares, out=squares)
    return _ColumnSums(*sums)


def _first_pass(
    fit: Fit, scores: Subsample, variances: Subsample, tile: Tile, source: AnyChunk
) -> tuple[Singles, _ColumnSums, list[tuple[Singles, Floats]]]:
    """Return a tile's scores, the columns' sums, and the rows drawn for the variances."""
    chunk = source.load(fit.batch, screen=True)
    rows, score, curvature = scores.draw(fit, chunk)
    screen = chunk.screen[rows]
    few, _, their_curvature = variances.draw(fit, chunk)
    return (
        gram(screen, score, tile)[tile.cells()],
        _column_sums(screen, score, curvature),
        [(chunk.screen[few], their_curvature)],
    )


def _tile_scores(fit: Fit, scores: Subsample, tile: Tile, source: AnyChunk) -> Singles:
    chunk = source.load(fit.batch, screen=True)
    rows, score, _ = scores.draw(fit, chunk)
    return gram(chunk.screen[rows], score, tile)[tile.cells()]


def _tile_moments(tile: Tile, rows: tuple[Singles, Floats]) -> tuple[Singles, ...]:
    return tile_sums(*rows, tile, MOMENTS)


def _pair_sums(
    fit: Fit, subsample: Subsample, pairs: Ints, source: AnyChunk
) -> tuple[Floats, _ColumnSums]:
    """Return the score and the four moments of each of `pairs`, and the columns' sums."""
    chunk = source.load(fit.batch, screen=True)
    rows, score, curvature = subsample.draw(fit, chunk)
    screen = chunk.screen[rows]
    return pair_sums(screen, score, curvature, pairs), _column_sums(screen, score, curvature)
