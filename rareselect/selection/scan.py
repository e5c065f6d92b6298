"""Scans of every candidate through the Gram kernel, which shortlist some for the entry test."""

from functools import partial

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.design import AnyChunk, Chunk, Design
from rareselect.selection.entry import COLLINEAR, EntryTest
from rareselect.selection.fit import Fit
from rareselect.selection.forward import Shortlist, Thresholds
from rareselect.selection.gram import Grid, RowVector
from rareselect.selection.screen import LEADERS, QUICK, THOROUGH, Effort, leading_pairs
from rareselect.stats.arrays import Floats, Ints

# Generous limits on float32's accumulated error, relative to the norms involved.
_NORM_ERROR = 3e-5
_SCORE_ERROR = 1e-5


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

    def second_look(self, test: EntryTest) -> None:
        """The shortlist misses nothing."""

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
    """Shortlists every main effect, and the pairs that lead the screen.

    The curvatures change with each fit, so nothing carries over between steps.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._main = np.flatnonzero(grid.pairs[:, 0] == 0)
        self._screens = len(grid) > len(self._main) + 3 * LEADERS

    def entered(self, fit: Fit) -> None:
        """Nothing is kept between steps."""

    def left(self, fit: Fit) -> None:
        """Nothing is kept between steps."""

    def shortlist(self, test: EntryTest, thresholds: Thresholds) -> Shortlist:
        """Return the main effects and the leaders of a quick screen."""
        return self._with_leaders(test, QUICK)

    def second_look(self, test: EntryTest) -> Shortlist | None:
        """Return those of a thorough screen, or None if the shortlist held every candidate."""
        return self._with_leaders(test, THOROUGH) if self._screens else None

    def _with_leaders(self, test: EntryTest, effort: Effort) -> Shortlist:
        terms = self._grid.pairs
        if self._screens:
            terms = terms[np.union1d(self._main, leading_pairs(test, self._grid, effort))]
        return Shortlist.exact(test, terms.astype(np.int64))
