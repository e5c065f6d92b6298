"""The linear and logistic families, and their fit to the chunks by Newton's method.

A fit is a few small arrays, from which each task derives its rows' residuals. Tasks therefore
keep nothing that they cannot rebuild, and a lost task can simply run again.
"""

import uuid
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.design import (
    AnyChunk,
    Chunk,
    ChunkRows,
    Design,
    Factors,
    as_batch,
    products,
)
from rareselect.selection.result import ModelKind
from rareselect.stats.arrays import Floats, Ints

_CONVERGED = 1e-13  # the fall in deviance that the next step promises
_NEARLY = 1e-7
_MOST_STEPS = 300
_MOST_HALVINGS = 60


def _row_derivatives(
    kind: ModelKind, predictor: Floats, rows: ChunkRows
) -> tuple[float, Floats, Floats]:
    """Return the loss, and half of each row's downhill slope and curvature in the predictor.

    Least squares takes the sampling weights, as in Stine and Foster. The logistic predictor is the
    population's log-odds. Keeping one in w of the non-events multiplies the sample's odds by w, so
    ln w is an exact offset and every row counts once.

    Of the data's own weights, the ratio between the two labels' typical weights joins that offset,
    and only what varies within a label weighs the likelihood. A case-control extract is therefore
    fitted by maximum likelihood, which is far more precise than weighing its few non-events up.
    """
    if kind == "linear":
        residual = rows.label - predictor
        score = rows.weight * residual
        return float(score @ residual), score, rows.weight
    sign = 2 * rows.label - 1
    margin = sign * (predictor + np.log(rows.non_event_weight))
    small = np.exp(-np.minimum(np.abs(margin), 300))
    wrong = np.where(margin > 0, small, 1.0) / (1 + small)
    deviance = 2 * (rows.relative * (np.log1p(small) - np.minimum(margin, 0))).sum()
    return float(deviance), rows.relative * sign * wrong, rows.relative * small / (1 + small) ** 2


@dataclass(frozen=True)
class Fit:
    """A model's coefficients, with an orthonormal basis of its k terms. The intercept is first.

    With Z the terms less their `constants`, the predictor is `coefficients @ Z`, and the rows of
    `basis @ Z` are orthonormal under the family's curvature.
    """

    kind: ModelKind
    terms: tuple[Factors, ...]
    constants: Floats
    coefficients: Floats
    basis: Floats
    loss: float = np.inf
    slope: Floats = field(default_factory=lambda: np.zeros(0))  # of the loss, along the basis
    penalised: bool = False  # by Firth's penalty, which leaves a slope at the optimum
    token: str = field(default_factory=lambda: uuid.uuid4().hex, init=False)

    @property
    def batch(self) -> Ints:
        return as_batch(self.terms)

    @property
    def size(self) -> int:
        """The number of terms besides the intercept."""
        return len(self.terms) - 1

    @property
    def to_plain(self) -> Floats:
        """The matrix that turns coefficients on Z into coefficients on the plain products."""
        matrix = np.eye(len(self.terms))
        matrix[0] -= self.constants
        return matrix

    def on(self, chunk: Chunk) -> "ChunkFit":
        """Evaluate the fit on a chunk, reusing the chunk's last evaluation where possible."""
        last = chunk.memo.get("fitted")
        if last is not None and last.fit.token == self.token:
            return last
        if last is not None and last.fit.terms == self.terms:
            columns = last.columns
        else:
            columns = products(chunk.values, self.batch, self.constants)
        fitted = chunk.memo["fitted"] = ChunkFit(self, chunk.rows, columns)
        return fitted

    def extended(self, term: Factors, constant: float, loadings: Floats, norm: float) -> "Fit":
        """Add a term with these loadings on the basis and this norm outside it."""
        basis = np.pad(self.basis, ((0, 1), (0, 1)))
        basis[-1] = np.append(-loadings @ self.basis, 1.0) / norm
        return replace(
            self,
            terms=(*self.terms, term),
            constants=np.append(self.constants, constant),
            coefficients=np.append(self.coefficients, 0.0),
            basis=basis,
        )

    def without(self, term: Factors) -> "Fit":
        """Remove a term, and move the other coefficients as least squares would."""
        position = self.terms.index(term)
        involved = self.basis[:, position]
        shift = involved @ self.basis * self.coefficients[position] / (involved @ involved)
        rotation = np.linalg.qr(involved[:, None], mode="complete").Q
        return Fit(
            self.kind,
            self.terms[:position] + self.terms[position + 1 :],
            np.delete(self.constants, position),
            np.delete(self.coefficients - shift * (not self.penalised), position),
            np.delete(rotation[:, 1:].T @ self.basis, position, axis=1),
        )


class ChunkFit:
    """The predictor, scores and curvatures that a fit gives to the rows of one chunk."""

    def __init__(self, fit: Fit, rows: ChunkRows, columns: Floats) -> None:
        self.fit, self.rows, self.columns = fit, rows, columns
        self.predictor = fit.coefficients @ columns
        self.loss, self.score, self.curvature = _row_derivatives(fit.kind, self.predictor, rows)
        self._directions: Floats | None = None

    @property
    def directions(self) -> Floats:
        """The orthonormal basis, with shape (k, rows)."""
        if self._directions is None:  # cached_property would make all threads share one lock
            self._directions = self.fit.basis @ self.columns
        return self._directions


def intercept_only(engine: Engine, design: Design, kind: ModelKind) -> Fit:
    start = np.zeros(1)
    if kind == "logistic":
        events, non_events = engine.sum(_class_weights, design.chunks)
        start += np.log(events / non_events)
    return refit(engine, design, Fit(kind, ((),), np.zeros(1), start, np.ones((1, 1))))


def refit(engine: Engine, design: Design, start: Fit) -> Fit:
    """Minimise the loss over the terms of `start`, and return the fit with an orthonormal basis.

    Each Newton step is one pass over the chunks, and least squares needs only one. A pass factors
    the curvature in the last basis, where it is close to the identity, so squaring loses no
    precision. If the terms separate the events from the non-events, the likelihood has no maximum,
    and the fit starts again with Firth's penalty (1993).
    """
    fit, step = _newton_step(engine, design, start)
    if fit.kind == "linear":
        return replace(_moved(fit, step), loss=fit.loss - float(step @ step), slope=0 * step)
    for _ in range(_MOST_STEPS):
        if step @ step < _CONVERGED:
            return fit
        before = fit
        fit, step = _descend(engine, design, fit, step)
        if _is_separated(before, fit, step) and not fit.penalised:
            return refit(engine, design, replace(start, penalised=True))
    if step @ step < _NEARLY:
        return fit
    raise ArithmeticError(f"The logistic fit of {fit.size} terms did not converge.")


def diverging(engine: Engine, design: Design, start: Fit) -> tuple[Fit, Floats] | None:
    """Follow the likelihood without the penalty, and return None if it has a maximum.

    Otherwise, return a fit that is far along the way, and its coefficients' next step.
    """
    fit, step = _newton_step(engine, design, replace(start, penalised=False))
    for _ in range(_MOST_STEPS):
        if step @ step < _CONVERGED:
            return None
        before = fit
        fit, step = _descend(engine, design, fit, step)
        if _is_separated(before, fit, step):
            break
    return fit, step @ fit.basis


def _is_separated(before: Fit, fit: Fit, step: Floats) -> bool:
    """At a true maximum the information settles. Under separation it keeps draining away."""
    return bool(step @ step < _NEARLY and _log_information(before) - _log_information(fit) > 0.5)


def _descend(engine: Engine, design: Design, fit: Fit, step: Floats) -> tuple[Fit, Floats]:
    """Take the step, or as much of it as lowers the objective."""
    direction, slope = step @ fit.basis, step @ step
    for _ in range(_MOST_HALVINGS):
        moved, onward = _newton_step(engine, design, _moved(fit, step))
        # The step leaves out the curvature of Firth's penalty, which equals the likelihood's in a
        # term that rests on one row. Whole steps would then swing about the optimum for ever.
        swings = fit.penalised and direction @ np.linalg.solve(moved.basis, onward) < -slope / 2
        if not swings and _objective(moved) <= _objective(fit) + 1e-11 * (1 + abs(fit.loss)):
            return moved, onward
        step = step / 2
    raise ArithmeticError(f"The logistic fit of {fit.size} terms cannot be improved.")


def _newton_step(engine: Engine, design: Design, fit: Fit) -> tuple[Fit, Floats]:
    """Give the fit its loss and basis, and return the Newton step in that basis."""
    loss, slope, curvature = engine.sum(partial(_derivatives, fit), design.chunks)
    # A step that overshoots can leave no curvature at all. The ridge lets it be seen and halved.
    ridge = 1e-14 * max(np.trace(curvature), 1) * np.eye(len(slope))
    whiten = np.linalg.inv(np.linalg.cholesky(curvature + ridge))
    fit = replace(fit, basis=np.tril(whiten) @ fit.basis, loss=loss, slope=whiten @ slope)
    if fit.penalised:
        return fit, fit.slope + engine.sum(partial(_firth_slope, fit), design.chunks)
    return fit, fit.slope


def _moved(fit: Fit, step: Floats) -> Fit:
    return replace(fit, coefficients=fit.coefficients + step @ fit.basis)


def _log_information(fit: Fit) -> float:
    return -2 * float(np.linalg.slogdet(fit.basis).logabsdet)


def _objective(fit: Fit) -> float:
    return fit.loss - _log_information(fit) if fit.penalised else fit.loss


def _derivatives(fit: Fit, source: AnyChunk) -> tuple[float, Floats, Floats]:
    fitted = fit.on(source.load(fit.batch))
    weighted = fitted.directions * np.sqrt(fitted.curvature)
    return fitted.loss, fitted.directions @ fitted.score, weighted @ weighted.T


def _firth_slope(fit: Fit, source: AnyChunk) -> Floats:
    fitted = fit.on(source.load(fit.batch))
    leverage = fitted.curvature * np.square(fitted.directions).sum(axis=0)
    risk = fitted.rows.label - fitted.score / fitted.rows.relative
    return fitted.directions @ (leverage * (0.5 - risk))


def _class_weights(source: AnyChunk) -> tuple[float, float]:
    rows = source.load().rows
    return float(rows.weight @ rows.label), float(rows.weight @ (1 - rows.label))
