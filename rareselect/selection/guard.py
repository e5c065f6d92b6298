"""The binomial form of a score's variance, which guards the look-ahead sandwich.

A cell with no events has tiny residuals, so the sandwich alone calls it hugely significant. The
binomial form asks what the residuals could have been, and the entry test takes the larger.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.calibration import calibrate
from rareselect.selection.design import AnyChunk, Design
from rareselect.selection.fit import ChunkFit, Fit
from rareselect.stats.arrays import Floats
from rareselect.stats.isotonic import StepFunction

_FLOOR = 0.2  # no row is taken to be safer than this share of the base rate


@dataclass(frozen=True)
class Guard:
    """Gives each row's u, such that the score of a column z has variance sum(u z²).

    `least` is the smallest ratio of u to the row's curvature, so t² <= drop / least. The
    logistic fit is itself a probability, so it needs no `rate`, and its u is the curvature.
    """

    rate: StepFunction | None
    least: float

    def variance(self, fitted: ChunkFit) -> Floats:
        if self.rate is None:
            return fitted.curvature
        rows, fit, rate = fitted.rows, fitted.predictor, self.rate(fitted.predictor)
        return rows.weight * (rate * (1 - fit) ** 2 + (1 - rate) * fit**2 * rows.non_event_weight)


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
    if fit.family.kind == "logistic":
        return Guard(None, 1.0)
    rate, base_rate = calibrate(engine, design, fit, certain=True)
    floored = tuple(np.maximum(rate.values, _FLOOR * base_rate).tolist())
    guard = Guard(replace(rate, values=floored), 0.0)
    return replace(guard, least=min(engine.map(partial(_least, fit, guard), design.chunks)))


def _least(fit: Fit, guard: Guard, source: AnyChunk) -> float:
    fitted = fit.on(source.load(fit.batch))
    return float((guard.variance(fitted) / fitted.curvature).min())
