"""The standard errors of a fit, and the backward step that removes a term by its Wald t."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from rareselect.selection.design import AnyChunk, Factors, as_batch
from rareselect.selection.entry import EntryTest, Guard, guarded_variance
from rareselect.selection.fit import Fit, refit
from rareselect.stats.arrays import Floats


def coefficient_errors(test: EntryTest) -> tuple[Floats, Floats]:
    """Return the sandwich and the homoscedastic standard errors of the plain coefficients.

    The sandwich is HC0, or clustered by entity if the design is, with no small-sample factor.
    The homoscedastic variance is the paper's s² (X'WX)⁻¹ X'W²X (X'WX)⁻¹ for least squares, and
    the model's own variance for the logistic model. That is the inverse information, unless weights
    vary among the rows of one label.
    """
    fit, design = test.fit, test.design
    (by_row, by_entity, guarded, constant), weight = _errors(test)
    sandwich = by_entity if design.clustered else by_row
    if fit.kind == "logistic":
        # Separated rows have almost no residual, and the sandwich would claim certainty.
        return np.maximum(sandwich, guarded) if fit.penalised else sandwich, guarded
    variance = max(fit.loss, 0) / weight * design.rows / max(design.rows - len(fit.terms), 1)
    return sandwich, constant * np.sqrt(variance)


def guarded_t(test: EntryTest) -> Floats:
    """Return each coefficient's Wald t, with its variance guarded as in the entry test."""
    (by_row, by_entity, binomial, _), _ = _errors(test)
    variance = guarded_variance(np.square([by_row, binomial, by_entity]), test.design.event_run)
    return test.fit.to_plain @ test.fit.coefficients / np.sqrt(np.maximum(variance, 1e-300))


def _errors(test: EntryTest) -> tuple[Floats, float]:
    fit = test.fit
    work = partial(_meats, fit, test.guard, test.design.clustered)
    meats, weight = test.engine.sum(work, test.design.chunks)
    bread = fit.to_plain @ fit.basis.T  # in the orthonormal basis, the bread is the identity
    variances = [np.einsum("ij,jk,ik->i", bread, meat, bread) for meat in meats]
    return np.sqrt(np.maximum(variances, 0)), weight


def _meats(fit: Fit, guard: Guard, clustered: bool, source: AnyChunk) -> tuple[Floats, float]:
    """Return four meats (by row, by entity, binomial and homoscedastic), and the total weight."""
    fitted = fit.on(source.load(fit.batch))
    scores, weight = fitted.directions * fitted.score, fitted.rows.weight
    by_row = _meat(scores)
    by_entity = _meat(fitted.rows.by_entity(scores)) if clustered else by_row
    others = (_meat(fitted.directions * root) for root in (np.sqrt(guard.variance(fitted)), weight))
    return np.array([by_row, by_entity, *others]), float(weight.sum())


def _meat(scores: Floats) -> Floats:
    return scores @ scores.T


@dataclass(frozen=True)
class Removal:
    term: Factors
    t: float
    without: EntryTest  # against the model after the removal
    restored: Fit  # that model, with the term as its last direction


def weakest_term(
    test: EntryTest, thresholds: Mapping[Factors, float], against: Callable[[Fit], EntryTest]
) -> Removal | None:
    """Return the removal of the weakest term that fails its threshold, or None if all pass.

    The guarded Wald t names the suspects at the cost of one pass. It collapses for a very strong
    logistic term, so the entry test on the refitted smaller model has the last word.
    """
    fit = test.fit
    wald = dict(zip(fit.terms, np.abs(guarded_t(test)), strict=True))
    suspects = [term for term, threshold in thresholds.items() if wald[term] < threshold]
    for term in sorted(suspects, key=lambda term: wald[term] / thresholds[term]):
        without = against(refit(test.engine, test.design, fit.without(term)))
        batch = as_batch([term])
        loadings = without.project(batch).loadings
        exact = without.residualise(batch, loadings)
        if abs(exact.t[0]) < thresholds[term]:
            (constant,) = test.design.standard.constants(batch)
            restored = without.fit.extended(term, constant, loadings[0], np.sqrt(exact.norm[0]))
            return Removal(term, float(exact.t[0]), without, restored)
    return None
