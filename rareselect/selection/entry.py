"""The entry test, in float64: the guarded look-ahead sandwich t of Stine and Foster.

With z a candidate less its projection on the model, and s each row's score before the step, t = z's
/ sqrt(V). Rows with no events have tiny residuals, so the sandwich sum(s² z²) alone would call a
flag on them hugely significant. The guard is the binomial form, which asks what the residuals could
have been. V is the largest of these two and, where an entity's rows are not independent, the
sandwich clustered by entity.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.design import AnyChunk, Design, products
from rareselect.selection.fit import ChunkFit, Fit
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.isotonic import StepFunction, isotonic
from rareselect.stats.ranking import cell_edges, cell_of

# Predictors that are this close count as equal, so that rounding cannot separate the two labels.
_TIE = 1e-9
_MOST_CELLS = 2**14
_FLOOR = 0.2  # no row is taken to be safer than this share of the base rate
COLLINEAR = 1e-10  # a candidate with less of its squared norm outside the model is in the model
_BATCH_VALUES = 2**17
_RISKY_SHARE = 8  # the cheap bound looks at one row in this many


def calibrate(
    engine: Engine, design: Design, fit: Fit, *, certain: bool
) -> tuple[StepFunction, float]:
    """Return the isotonic fit of the event rate on the predictor, and the overall event rate."""
    scores, weights = np.hstack(engine.map(partial(_events, fit), design.chunks))
    edges = cell_edges(scores, _TIE * max(np.abs(scores).mean(), 1e-3), _MOST_CELLS)
    events, rows = engine.sum(partial(_weights_by_cell, fit, edges), design.chunks)
    # A top step with only events in the sample may hide many non-events that were not drawn.
    top_weight = weights[scores >= edges[-2]].mean()
    rate = isotonic(edges, events, rows, certain=certain, top_weight=top_weight)
    return rate, events.sum() / rows.sum()


def _events(fit: Fit, source: AnyChunk) -> Floats:
    """Return each event's predictor, and the weight that it would have as a non-event."""
    fitted = fit.on(source.load(fit.batch))
    rows = fitted.rows
    as_non_event = rows.non_event_weight * rows.counterfactual
    return np.array([fitted.predictor, as_non_event])[:, rows.label > 0]


def _weights_by_cell(fit: Fit, edges: Floats, source: AnyChunk) -> tuple[Floats, Floats]:
    fitted = fit.on(source.load(fit.batch))
    cells, rows = cell_of(fitted.predictor, edges), fitted.rows
    events = np.bincount(cells, rows.weight * rows.label, len(edges) + 1)
    return events.astype(float), np.bincount(cells, rows.weight, len(edges) + 1).astype(float)


@dataclass(frozen=True)
class Guard:
    """Gives each row's u, such that the score of a column z has variance sum(u z²).

    u is the expected square of the row's score: it averages over the two labels that the row could
    have had, each with the weight that the row would then have. `least` is the smallest ratio of u
    to the row's curvature, so t² <= drop / least. The logistic fit is itself a probability, so it
    needs no `rate`. Its u is the curvature, unless weights vary among the rows of one label.
    """

    rate: StepFunction | None
    least: float

    def variance(self, fitted: ChunkFit) -> Floats:
        rows, fit = fitted.rows, fitted.predictor
        if self.rate is None:
            gap = 1 - rows.counterfactual / rows.relative
            return fitted.curvature * (rows.counterfactual + gap * np.abs(fitted.score))
        rate = self.rate(fit)
        as_event, as_non_event = rows.relative_as(1), rows.relative_as(0) * rows.non_event_weight
        return rows.weight * (rate * (1 - fit) ** 2 * as_event + (1 - rate) * fit**2 * as_non_event)


def guarded_variance(variances: Floats, event_run: float) -> Floats:
    """Combine the sandwich by row, the binomial form and the sandwich by entity.

    What the binomial form has beyond the sandwich is the variance of events that did not happen.
    Where events repeat, those would have come `event_run` rows at a time. Otherwise a lasting
    flag that happens to miss two entities' events would be credited with missing dozens.
    """
    by_row, binomial, by_entity = variances
    largest = variances.max(axis=0)
    if event_run == 1:
        return largest
    return np.maximum(largest, by_entity + event_run * np.maximum(binomial - by_row, 0))


def guard_of(engine: Engine, design: Design, fit: Fit) -> Guard:
    """Return the guard for `fit`. A linear fit is no probability, so it is calibrated first."""
    if fit.kind == "logistic":
        return Guard(None, design.lightest)
    rate, base_rate = calibrate(engine, design, fit, certain=True)
    floored = tuple(np.maximum(rate.values, _FLOOR * base_rate).tolist())
    guard = Guard(replace(rate, values=floored), 0.0)
    return replace(guard, least=min(engine.map(partial(_least, fit, guard), design.chunks)))


def _least(fit: Fit, guard: Guard, source: AnyChunk) -> float:
    fitted = fit.on(source.load(fit.batch))
    return float((guard.variance(fitted) / fitted.curvature).min())


class Projection(NamedTuple):
    """The projection of b candidates on a model of k columns."""

    loadings: Floats  # (b, k), on the model's orthonormal basis
    score: Floats
    norm: Floats  # squared, before the model is removed

    @property
    def outside(self) -> Floats:
        """Each candidate's squared norm outside the model; NaN for a collinear one."""
        outside = self.norm - np.einsum("ij,ij->i", self.loadings, self.loadings)
        return np.where(outside > COLLINEAR * self.norm, outside, np.nan)

    def take(self, places: Ints) -> "Projection":
        return Projection(self.loadings[places], self.score[places], self.norm[places])


class Residual(NamedTuple):
    """The sums that test b candidates, after the model is projected out of them."""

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
        """Project the candidates on the model, in one pass. This gives each one's drop."""
        work = partial(_project, self.fit, terms, self.design.standard.constants(terms))
        return self.engine.sum(work, self.design.chunks)

    def residualise(self, terms: Ints, loadings: Floats) -> Residual:
        """Remove the model from the candidates, in a second pass. This gives each one's t."""
        constants, clustered = self.design.standard.constants(terms), self.design.clustered
        work = partial(_residualise, self.fit, self.guard, clustered, terms, constants, loadings)
        score, squares = self.engine.sum(work, self.design.chunks)
        return Residual(score, squares[0], guarded_variance(squares[1:], self.design.event_run))

    def excess_variance(self, terms: Ints) -> Floats:
        """Bound from below how far each binomial variance exceeds `guard.least` * norm.

        The excess is sum(u' z²), with u' = u - least * curvature >= 0. Leaving rows out can only
        lower it, and so can replacing the model's projection by the best one under u'. The few
        riskiest rows carry most of u', so the bound is tight enough to dismiss most candidates.
        """
        constants = self.design.standard.constants(terms)
        work = partial(_risky_sums, self.fit, self.guard, terms, constants)
        cross, norm, inner = self.engine.sum(work, self.design.chunks)
        spectrum, vectors = np.linalg.eigh(inner)
        inverse = 1 / np.maximum(spectrum, 1e-13 * spectrum[-1] + 1e-300)
        return np.maximum(norm * (1 - 1e-7) - (cross @ vectors) ** 2 @ inverse, 0)


def _product_batches(
    values: Floats, terms: Ints, constants: Floats
) -> Iterator[tuple[slice, Floats]]:
    """Yield the candidates' values, in batches that fit the processor's cache."""
    size = max(16, _BATCH_VALUES // values.shape[1])
    for start in range(0, len(terms), size):
        at = slice(start, start + size)
        yield at, products(values, terms[at], constants[at])


def _cross_sums(
    values: Floats, terms: Ints, constants: Floats, against: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """Return each candidate's inner products with `against`, and its weighted sum of squares."""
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
    """Return the scores, and then the squared norms and the three variances as four rows."""
    chunk = source.load(fit.batch, terms)
    fitted = fit.on(chunk)
    weights = np.array([fitted.curvature, fitted.score**2, guard.variance(fitted)])
    score, squares = np.empty(len(terms)), np.zeros((4, len(terms)))
    for at, z in _product_batches(chunk.values, terms, constants):
        z -= loadings[at] @ fitted.directions
        score[at] = z @ fitted.score
        if clustered:
            squares[3, at] = (chunk.rows.by_entity(z * fitted.score) ** 2).sum(1)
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
