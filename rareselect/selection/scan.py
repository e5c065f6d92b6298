"""Scans of every candidate through the Gram kernel, which shortlist some for the entry test."""

from functools import partial

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.design import AnyChunk, Chunk, Design
from rareselect.selection.entry import COLLINEAR, EntryTest
from rareselect.selection.fit import Fit
from rareselect.selection.forward import Shortlist, Thresholds
from rareselect.selection.gram import Grid, RowVector
from rareselect.stats.arrays import Floats, Ints, Singles

# Generous limits on float32's accumulated error, relative to the norms involved.
_NORM_ERROR = 3e-5
_SCORE_ERROR = 1e-5
_POWERS = ((1, 1), (2, 1), (1, 2), (2, 2))
_LEADERS = 256  # from each ranking
_BATCH_PAIRS = 2**16
_NOISE = 1e-5  # of a variance, relative to the float32 sum that it comes from


class LinearScan:
    """Keeps an upper bound on every candidate's drop in the residual sum of squares.

    For a candidate z, the drop is c²/d, where c = z'We and d is the squared norm of z outside the
    model. When a unit direction q enters, one Gram pass gives g = z'Wq for all z, and then d -= g²
    and c -= (q'Wy) g. The sums come from float32, so they give only bounds, which order the exact
    tests and say when to stop.
    """

    def __init__(self, engine: Engine, design: Design, grid: Grid, fit: Fit) -> None:
        """Start from the intercept-only `fit`."""
        self._engine, self._design, self._grid = engine, design, grid
        first, second = grid.pairs.T
        self._main = np.flatnonzero(first == 0)
        # A product of shifted columns is (a + alpha)(b + beta); its constant is left out.
        self._offset = design.standard.shift / design.standard.spread
        shifted = self._offset != 0
        self._shifted = np.flatnonzero((first > 0) & (shifted[first] | shifted[second]))
        self._norm, self._scale = self._norms(fit)
        self._score = self._inner(RowVector(partial(_score, fit), fit.batch))
        self._score_error = _SCORE_ERROR * np.sqrt(fit.loss)
        self._collinear = self._scale == 0
        self._norm -= self._along(fit, fit.basis[0]) ** 2

    def entered(self, fit: Fit) -> None:
        """Take account of the last term of `fit`, which has joined the model."""
        self._update(fit, -1)

    def left(self, fit: Fit) -> None:
        """Take account of the last term of `fit`, which has left the model."""
        self._update(fit, +1)
        self._collinear = self._scale == 0

    def shortlist(self, test: EntryTest, thresholds: Thresholds) -> Shortlist:
        """Return every candidate whose drop is large enough that it could pass."""
        least_drop = min(thresholds.main, thresholds.product) ** 2 * test.guard.least
        score = (np.abs(self._score) + self._score_error * np.sqrt(self._scale)) ** 2
        norm = np.maximum(self._norm - _NORM_ERROR * self._scale, COLLINEAR * self._scale / 10)
        positions = np.flatnonzero(~self._collinear & (score >= least_drop * norm))
        terms = self._grid.pairs.take(positions, axis=0)
        first, second = self._design.standard.spread.take(terms.T)
        unit = np.square(first * second)  # back from the screen's scale

        def collinear(places: Ints) -> None:
            self._collinear[positions[places]] = True

        return Shortlist(terms, score[positions] * unit, norm[positions] * unit, collinear)

    def _update(self, fit: Fit, sign: int) -> None:
        direction = fit.basis[-1]
        along = self._along(fit, direction)
        gain = self._engine.sum(partial(_gain, fit, direction), self._design.chunks)
        self._score += sign * gain * along
        self._norm += sign * np.square(along, out=along)

    def _along(self, fit: Fit, direction: Floats) -> Floats:
        return self._inner(RowVector(partial(_weighted, fit, direction), fit.batch))

    def _inner(self, vector: RowVector) -> Floats:
        (sums,) = self._grid.sums(self._engine, self._design, vector, (1, 1))
        inner, main = sums.astype(float), np.append(0.0, sums[self._main])
        first, second = self._grid.pairs[self._shifted].T
        inner[self._shifted] += self._offset[second] * main[first]
        inner[self._shifted] += self._offset[first] * main[second]
        return inner

    def _norms(self, fit: Fit) -> tuple[Floats, Floats]:
        """Return each candidate's squared norm, and the scale of its rounding errors."""
        sums = partial(self._grid.sums, self._engine, self._design, RowVector(_weight, fit.batch))
        (squares,) = sums((2, 2))
        norm, scale = squares.astype(float), squares.astype(float)
        if len(self._shifted):
            at = self._shifted
            ab, aab, abb = (moment[at].astype(float) for moment in sums((1, 1), (2, 1), (1, 2)))
            first, second = self._grid.pairs[at].T
            main = np.append(0.0, norm[self._main])
            alpha, beta = self._offset[first], self._offset[second]
            linear = beta**2 * main[first] + alpha**2 * main[second]
            scale[at] = 3 * (norm[at] + linear)
            norm[at] += linear + 2 * (alpha * beta * ab + beta * aab + alpha * abb)
        return norm, scale


def _weight(chunk: Chunk) -> Floats:
    return chunk.rows.weight


def _score(fit: Fit, chunk: Chunk) -> Floats:
    return fit.on(chunk).score


def _weighted(fit: Fit, direction: Floats, chunk: Chunk) -> Floats:
    return chunk.rows.weight * (direction @ fit.on(chunk).columns)


def _gain(fit: Fit, direction: Floats, source: AnyChunk) -> float:
    chunk = source.load(fit.batch)
    return float(_weighted(fit, direction, chunk) @ chunk.rows.label)


class LogisticScan:
    """Shortlists every main effect, and the pairs with the largest approximate score statistics.

    The curvatures change with each fit, so nothing carries over between steps, and removing the
    whole model from every pair would take a Gram pass for each term. Pairs are therefore ranked
    with only the intercept removed, both as they are and with their factors centred, which is what
    remains of a pair once its main effects are in.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._main = np.flatnonzero(grid.pairs[:, 0] == 0)

    def entered(self, fit: Fit) -> None:
        """Nothing is kept between steps."""

    def left(self, fit: Fit) -> None:
        """Nothing is kept between steps."""

    def shortlist(self, test: EntryTest, thresholds: Thresholds) -> Shortlist:
        if len(self._grid) > len(self._main) + 3 * _LEADERS:
            chosen = np.union1d(self._main, self._leaders(test))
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


def _statistics(score: Singles, moments: list[Floats], first: Floats, second: Floats) -> Floats:
    """Return three squared score statistics for each pair (a, b), up to a common factor."""
    ab, aab, abb, aabb = moments
    (slope_a, a, aa, offset_a), (slope_b, b, bb, offset_b) = first, second

    def shifted(alpha: Floats, beta: Floats) -> tuple[Floats, Floats]:
        """Return the squared score and the variance of (a + alpha)(b + beta)."""
        size = aabb + beta**2 * aa + alpha**2 * bb
        variance = size + 2 * (beta * aab + alpha * abb + alpha * beta * ab)
        variance -= (ab + beta * a + alpha * b) ** 2
        squared = (score + beta * slope_a + alpha * slope_b) ** 2
        return squared, np.where(variance > _NOISE * size, variance, np.inf)

    plain, plain_variance = shifted(offset_a, offset_b)
    centred, centred_variance = shifted(-a, -b)
    # The third suits a pair whose factors the model holds only through other terms.
    return np.array([plain / plain_variance, centred / centred_variance, plain / centred_variance])


def _curvature(fit: Fit, chunk: Chunk) -> Floats:
    curvature = fit.on(chunk).curvature
    return np.where(curvature > 1e-20, curvature, 0)  # float32 is very slow near underflow


def _total_curvature(fit: Fit, source: AnyChunk) -> float:
    return float(fit.on(source.load(fit.batch)).curvature.sum())
