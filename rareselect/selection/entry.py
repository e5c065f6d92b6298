"""The entry test, in float64: the guarded look-ahead sandwich t of Foster and Stine.

With z a candidate less its projection on the model, and s each row's score before the step,
t = z's / sqrt(V). V is the largest of the sandwich sum(s² z²), the binomial form and, where
events repeat, the sandwich clustered by entity with a guard of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.design import AnyChunk, Design, products
from rareselect.selection.fit import Fit
from rareselect.selection.guard import Guard, guarded_variance
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.sandwich import by_cluster

COLLINEAR = 1e-10  # a candidate with less of its squared norm outside the model is in the model
_BATCH_VALUES = 2**17
_RISKY_SHARE = 8  # the cheap bound looks at one row in this many


class Projection(NamedTuple):
    """Sums for b candidates against a model of k columns."""

    loadings: Floats  # (b, k), on the model's orthonormal basis
    score: Floats
    norm: Floats  # squared, before the model is removed

    @property
    def outside(self) -> Floats:
        """Each candidate's squared norm outside the model; NaN for a collinear one."""
        outside = self.norm - np.einsum("ij,ij->i", self.loadings, self.loadings)
        return np.where(outside > COLLINEAR * self.norm, outside, np.nan)


class Residual(NamedTuple):
    """Sums for b candidates after the model is removed."""

    score: Floats
    norm: Floats  # squared
    variance: Floats  # of the score

    @property
    def t(self) -> Floats:
        return self.score / np.sqrt(np.maximum(self.variance, 1e-300))

    @property
    def drop(self) -> Floats:
        return self.score**2 / self.norm


@dataclass(frozen=True)
class EntryTest:
    """Tests batches of candidates against one fit."""

    engine: Engine
    design: Design
    fit: Fit
    guard: Guard

    def project(self, terms: Ints) -> Projection:
        work = partial(_project, self.fit, terms, self.design.standard.constants(terms))
        return self.engine.sum(work, self.design.chunks)

    def residualise(self, terms: Ints, loadings: Floats) -> Residual:
        constants, clustered = self.design.standard.constants(terms), self.design.clustered
        work = partial(_residualise, self.fit, self.guard, clustered, terms, constants, loadings)
        score, squares = self.engine.sum(work, self.design.chunks)
        return Residual(score, squares[0], guarded_variance(squares[1:], self.design.event_run))

    def excess_variance(self, terms: Ints) -> Floats:
        """A cheap lower bound on how far each binomial variance exceeds `guard.least` * norm.

        The excess is sum(u' z²), with u' = u - least * curvature >= 0. Leaving rows out can only
        lower it, and so can replacing the model's projection by the best one under u'. The few
        riskiest rows carry most of u', so the bound is tight enough to dismiss most candidates.
        """
        constants = self.design.standard.constants(terms)
        work = partial(_risky_sums, self.fit, self.guard, terms, constants)
        cross, norm, inner = self.engine.sum(work, self.design.chunks)
        spectrum, vectors = np.linalg.eigh(inner)
        explained = (cross @ vectors) ** 2 @ (
            1 / np.maximum(spectrum, 1e-13 * spectrum[-1] + 1e-300)
        )
        return np.maximum(norm * (1 - 1e-7) - explained, 0)


def _product_batches(
    values: Floats, terms: Ints, constants: Floats
) -> Iterator[tuple[slice, Floats]]:
    """The candidates' values, a cache-sized z at a time."""
    size = max(16, _BATCH_VALUES // values.shape[1])
    for start in range(0, len(terms), size):
        at = slice(start, start + size)
        yield at, products(values, terms[at], constants[at])


def _cross_sums(
    values: Floats, terms: Ints, constants: Floats, against: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """Each candidate's inner products with the rows of `against`, and its weighted square."""
    cross, norm = np.empty((len(terms), len(against))), np.empty(len(terms))
    for at, z in _product_batches(values, terms, constants):
        cross[at] = z @ against.T
        norm[at] = np.square(z, out=z) @ weight
    return cross, norm


def _project(fit: Fit, terms: Ints, constants: Floats, source: AnyChunk) -> Projection:
    chunk = source.load(fit.batch, terms)
    fitted = fit.on(chunk)
    against = np.vstack([fitted.directions * fitted.curvature, fitted.score])
    cross, norm = _cross_sums(chunk.values, terms, constants, against, fitted.curvature)
    return Projection(cross[:, :-1], cross[:, -1] - cross[:, :-1] @ fit.slope, norm)


def _residualise(
    fit: Fit,
    guard: Guard,
    clustered: bool,
    terms: Ints,
    constants: Floats,
    loadings: Floats,
    source: AnyChunk,
) -> tuple[Floats, Floats]:
    """The scores; then the squared norms, and the variances by row, binomial and by entity."""
    chunk = source.load(fit.batch, terms)
    fitted = fit.on(chunk)
    weights = np.array([fitted.curvature, fitted.score**2, guard.variance(fitted)])
    score, squares = np.empty(len(terms)), np.zeros((4, len(terms)))
    for at, z in _product_batches(chunk.values, terms, constants):
        z -= loadings[at] @ fitted.directions
        score[at] = z @ fitted.score
        if clustered:
            squares[3, at] = (by_cluster(z * fitted.score, chunk.rows.starts) ** 2).sum(1)
        squares[:3, at] = weights @ np.square(z, out=z).T
    return score, squares


def _risky_sums(
    fit: Fit, guard: Guard, terms: Ints, constants: Floats, source: AnyChunk
) -> tuple[Floats, Floats, Floats]:
    chunk = source.load(fit.batch, terms)
    fitted = fit.on(chunk)
    excess = np.maximum(guard.variance(fitted) - guard.least * fitted.curvature, 0)
    left_out = len(excess) - 1 - len(excess) // _RISKY_SHARE
    risky = np.sort(np.argpartition(excess, left_out)[left_out:])
    directions = fitted.directions.take(risky, axis=1)
    against = directions * excess[risky]
    values = chunk.values.take(risky, axis=1)
    return *_cross_sums(values, terms, constants, against, excess[risky]), against @ directions.T
