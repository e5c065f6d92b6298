"""Penalised logistic regression, which every search for a card uses to fit real coefficients.

The loss is a `Likelihood`, of real labels or of a guide's risks. The penalty is a `Ridge`. The
solver, `newton`, asks each of them only for its value and its derivatives.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareselect.scorecard.loss import Likelihood
from rareselect.stats.arrays import Floats, Ints

# The usual strength of the ridge, on the scale where a row of the rarer class weighs 1.
RIDGE = 0.5
_NEWTON_STEPS = 25
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Ridge:
    """A penalty of `strength / 2` times the square of each coefficient except the intercept."""

    strength: float

    def curvature(self, coefficients: Floats) -> Floats:
        """Return the Hessian's diagonal. The intercept's tiny entry keeps a fit invertible."""
        return np.where(np.arange(len(coefficients)), self.strength, 1e-9)

    def slope(self, coefficients: Floats) -> Floats:
        """Return the gradient of the penalty."""
        return self.curvature(coefficients) * coefficients

    def value(self, coefficients: Floats) -> float:
        """Return the penalty."""
        return float(self.curvature(coefficients) @ coefficients**2 / 2)


@dataclass(frozen=True)
class LogisticFit:
    """The coefficients that minimise a loss plus a penalty, and the derivatives at that point."""

    loss: Likelihood
    penalty: Ridge
    design: Floats  # (1 + terms, rows): a row of ones, then one row for each term
    coefficients: Floats  # (1 + terms,), with the intercept first
    objective: float  # the loss plus the penalty
    risk: Floats  # (rows,), the fitted probability of the event
    residual: Floats  # (rows,), minus the loss's first derivative in each row's log-odds
    curvature: Floats  # (rows,), the loss's second derivative in each row's log-odds
    hessian: Floats  # (1 + terms, 1 + terms), of the objective
    covariance: Floats  # the inverse of `hessian`

    @staticmethod
    def intercept_only(loss: Likelihood) -> "LogisticFit":
        """Fit the model with no terms. Fits that grow from it have the usual ridge."""
        return newton(loss, Ridge(RIDGE), np.ones((1, len(loss.event))), np.r_[loss.log_odds])

    def plus(self, columns: Floats) -> "LogisticFit":
        """Refit with more terms at the end. `columns` has shape (terms, rows)."""
        start = np.r_[self.coefficients, np.zeros(len(columns))]
        return newton(self.loss, self.penalty, np.vstack([self.design, columns]), start)

    def minus(self, terms: int | NDArray[np.intp]) -> "LogisticFit":
        """Refit without the terms at these positions."""
        keep = np.delete(np.arange(len(self.design)), terms + 1)
        return newton(self.loss, self.penalty, self.design[keep], self.coefficients[keep])

    def profile_hessian(self) -> Floats:
        """Return the Hessian in the terms' coefficients, when the intercept is refitted to them."""
        cross = self.hessian[0, 1:]
        return np.asarray(self.hessian[1:, 1:] - np.outer(cross, cross) / self.hessian[0, 0])

    def entry_gains(self, columns: Floats, signs: Ints) -> Floats:
        """Return the score statistic for adding each column, or 0 if its sign would be wrong."""
        weighted = columns * self.curvature
        cross = weighted @ self.design.T
        variance = np.einsum("ij,ij->i", weighted, columns)
        variance -= np.einsum("ij,ij->i", cross @ self.covariance, cross)
        slope = columns @ self.residual
        return np.where(slope * signs < 0, 0.0, slope**2 / (variance + self.penalty.strength))

    def exit_costs(self, signs: Ints) -> Floats:
        """Return each term's Wald statistic, negated if its coefficient has a forbidden sign."""
        wald = self.coefficients[1:] ** 2 / np.diag(self.covariance)[1:]
        return np.where(self.coefficients[1:] * signs < 0, -wald, wald)


def newton(
    loss: Likelihood, penalty: Ridge, design: Floats, start: Floats, tolerance: float = _TOLERANCE
) -> LogisticFit:
    """Minimise `loss(b @ design) + penalty(b)` over b by Newton's method, beginning at `start`.

    A step is halved until it does not raise the objective. The method stops when the squared Newton
    decrement, which is about twice the gain that is left, falls below `tolerance`.
    """

    def evaluate(coefficients: Floats) -> tuple[float, Floats]:
        value, risk = loss.evaluate(coefficients @ design)
        return value + penalty.value(coefficients), risk

    coefficients = start
    objective, risk = evaluate(coefficients)
    for remaining in reversed(range(_NEWTON_STEPS)):
        residual, curvature = loss.derivatives(risk)
        scaled = design * np.sqrt(curvature)
        hessian = scaled @ scaled.T + np.diag(penalty.curvature(coefficients))
        covariance = np.asarray(np.linalg.inv(hessian), np.float64)
        descent = design @ residual - penalty.slope(coefficients)
        step = covariance @ descent
        if descent @ step < tolerance or not remaining:
            break
        while (trial := evaluate(coefficients + step))[0] > objective:
            step /= 2
        coefficients, (objective, risk) = coefficients + step, trial
    derivatives = residual, curvature, hessian, covariance
    return LogisticFit(loss, penalty, design, coefficients, objective, risk, *derivatives)


def spread(values: NDArray[Any]) -> float:
    """Return a column's natural unit: 1 for a flag, and two standard deviations for a number."""
    if values.dtype == np.bool_ or ((values == 0) | (values == 1)).all():
        return 1.0
    return 2 * float(values.std()) or 1.0


def standardised(values: NDArray[Any]) -> Floats:
    """Centre a column and divide it by its natural unit, so that one ridge suits every column."""
    return (values - values.mean()) / spread(values)
