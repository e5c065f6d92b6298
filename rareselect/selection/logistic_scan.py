"""The logistic model's scan: every pair's score statistic, through the Gram kernel.

The rows' curvatures change with each fit, so nothing carries over between steps, and removing
the whole model from every candidate would take a Gram pass for each term. The scan therefore
ranks pairs with only the intercept removed, both as they are and with their factors centred,
which is what remains of a pair once its main effects are in. Every main effect and the leading
pairs then get the exact test.
"""

from functools import partial

import numpy as np

from rareselect.selection.design import AnyChunk, Chunk
from rareselect.selection.entry import EntryTest
from rareselect.selection.fit import Fit
from rareselect.selection.gram import Grid, RowVector
from rareselect.selection.walk import Shortlist, Thresholds
from rareselect.stats.arrays import Floats, Ints, Singles

_LEADERS = 256  # from each ranking
_BATCH_PAIRS = 2**16
_NOISE = 1e-5  # of a variance, relative to the float32 sum that it comes from


class LogisticScan:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._main = np.flatnonzero(grid.pairs[:, 0] == 0)

    def entered(self, fit: Fit) -> None:
        """Nothing is kept between steps."""

    def left(self, fit: Fit) -> None:
        """Nothing is kept between steps."""

    def shortlist(self, test: EntryTest, thresholds: Thresholds) -> Shortlist:
        chosen = self._main
        if len(self._grid) > len(self._main) + 3 * _LEADERS:
            chosen = np.union1d(chosen, self._leaders(test))
        else:
            chosen = np.arange(len(self._grid))
        return Shortlist.exact(test, self._grid.pairs[chosen].astype(np.int64))

    def _leaders(self, test: EntryTest) -> Ints:
        fit, standard = test.fit, test.design.standard
        sums = partial(self._grid.sums, test.engine, test.design)
        (score,) = sums(RowVector(partial(_score, fit), fit.batch), (1, 1))
        moments = list(sums(RowVector(partial(_curvature, fit), fit.batch), *_POWERS))
        total = test.engine.sum(partial(_total_curvature, fit), test.design.chunks)
        # By column: the score, and the mean and mean square under the curvature.
        slope, mean, square = (
            np.append(0.0, values[self._main]) for values in (score, moments[0], moments[3])
        )
        columns = np.array([slope, mean / total, square / total, standard.shift / standard.spread])
        statistics = np.empty((3, len(score)), np.float32)
        for start in range(0, len(score), _BATCH_PAIRS):
            at = slice(start, start + _BATCH_PAIRS)
            first, second = self._grid.pairs[at].T
            scaled = [moment[at].astype(float) / total for moment in moments]
            ranked = _statistics(score[at], scaled, columns[:, first], columns[:, second])
            statistics[:, at] = np.where(first > 0, ranked, 0)
        return np.concatenate([np.argpartition(-each, _LEADERS)[:_LEADERS] for each in statistics])


_POWERS = ((1, 1), (2, 1), (1, 2), (2, 2))


def _statistics(score: Singles, moments: list[Floats], first: Floats, second: Floats) -> Floats:
    """Three squared score statistics for each pair (a, b), up to a common factor."""
    ab, aab, abb, aabb = moments
    (slope_a, a, aa, offset_a), (slope_b, b, bb, offset_b) = first, second

    def shifted(alpha: Floats, beta: Floats) -> tuple[Floats, Floats]:
        """The squared score and the variance of (a + alpha)(b + beta)."""
        size = aabb + beta**2 * aa + alpha**2 * bb
        variance = size + 2 * (beta * aab + alpha * abb + alpha * beta * ab)
        variance -= (ab + beta * a + alpha * b) ** 2
        squared = (score + beta * slope_a + alpha * slope_b) ** 2
        return squared, np.where(variance > _NOISE * size, variance, np.inf)

    plain, plain_variance = shifted(offset_a, offset_b)
    centred, centred_variance = shifted(-a, -b)
    # The third suits a pair whose factors the model holds only through other terms.
    return np.array([plain / plain_variance, centred / centred_variance, plain / centred_variance])


def _score(fit: Fit, chunk: Chunk) -> Floats:
    return fit.on(chunk).score


def _curvature(fit: Fit, chunk: Chunk) -> Floats:
    curvature = fit.on(chunk).curvature
    return np.where(curvature > 1e-20, curvature, 0)  # float32 is very slow near underflow


def _total_curvature(fit: Fit, source: AnyChunk) -> float:
    return float(fit.on(source.load(fit.batch)).curvature.sum())
