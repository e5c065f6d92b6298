"""Standard errors of a fit: the sandwich's, and the homoscedastic ones for comparison."""

from functools import partial

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.design import AnyChunk, Design
from rareselect.selection.fit import Fit
from rareselect.stats.arrays import Floats
from rareselect.stats.sandwich import by_cluster, meat, standard_errors


def errors_of(engine: Engine, design: Design, fit: Fit) -> tuple[Floats, Floats]:
    """Return the sandwich and the homoscedastic standard errors of the plain coefficients.

    The sandwich is HC0, or clustered by entity where events repeat, with no small-sample factor.
    The homoscedastic variance is the paper's s² (X'WX)⁻¹ X'W²X (X'WX)⁻¹.
    """
    work = partial(_meats, fit, design.clustered)
    robust, constant, loss, weight = engine.sum(work, design.chunks)
    variance = loss / weight * design.rows / max(design.rows - len(fit.terms), 1)
    bread = fit.to_plain @ fit.basis.T  # in the orthonormal basis, the bread is the identity
    return standard_errors(bread, robust), standard_errors(bread, variance * constant)


def _meats(fit: Fit, clustered: bool, source: AnyChunk) -> tuple[Floats, Floats, float, float]:
    fitted = fit.on(source.load(fit.batch))
    scores, weight = fitted.directions * fitted.score, fitted.rows.weight
    if clustered:
        scores = by_cluster(scores, fitted.rows.starts)
    return meat(scores), meat(fitted.directions * weight), fitted.loss, float(np.sum(weight))
