"""Minimise a fit's loss by Newton's method, one pass over the chunks for each step.

Each pass factors the curvature in the last basis, where it is close to the identity, so no
precision is lost by squaring. Least squares needs one pass. Where the events are separated from
the non-events, the logistic likelihood has no maximum, and Firth's penalty (1993) supplies one.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.design import AnyChunk, Design
from rareselect.selection.families import Family
from rareselect.selection.fit import Fit
from rareselect.stats.arrays import Floats

_CONVERGED = 1e-13  # the fall in deviance that the next step promises
_NEARLY = 1e-7
_MOST_STEPS = 300
_MOST_HALVINGS = 60


def intercept_only(engine: Engine, design: Design, family: Family) -> Fit:
    start = np.zeros(1)
    if family.kind == "logistic":
        events, non_events = engine.sum(_population, design.chunks)
        start += np.log(events / non_events)
    return refit(engine, design, Fit(family, ((),), np.zeros(1), start, np.ones((1, 1))))


def refit(engine: Engine, design: Design, start: Fit) -> Fit:
    """Return the best fit of the same terms, with an orthonormal basis."""
    fit, step = _newton_step(engine, design, start)
    if fit.family.kind == "linear":
        return replace(_moved(fit, step), loss=fit.loss - float(step @ step), slope=0 * step)
    for _ in range(_MOST_STEPS):
        if step @ step < _CONVERGED:
            return fit
        before = fit
        fit, step = _descend(engine, design, fit, step)
        # At a true maximum the information settles. Under separation it keeps draining away.
        draining = _log_information(before) - _log_information(fit) > 0.5
        if step @ step < _NEARLY and draining and not fit.penalised:
            return refit(engine, design, replace(start, penalised=True))
    if step @ step < _NEARLY:
        return fit
    raise ArithmeticError(f"The logistic fit of {fit.size} terms did not converge.")


def _descend(engine: Engine, design: Design, fit: Fit, step: Floats) -> tuple[Fit, Floats]:
    """Take the step, or as much of it as lowers the objective."""
    for _ in range(_MOST_HALVINGS):
        moved, onward = _newton_step(engine, design, _moved(fit, step))
        if _objective(moved) <= _objective(fit) + 1e-11 * (1 + abs(fit.loss)):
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
    return fitted.directions @ (leverage * (0.5 - fitted.rows.label + fitted.score))


def _population(source: AnyChunk) -> tuple[float, float]:
    rows = source.load().rows
    return float(rows.label.sum()), float(rows.weight @ (1 - rows.label))
