"""Ridge logistic regression, which ranks rules for the pool and starts the integer searches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rareselect.scorecard.loss import Loss
from rareselect.scorecard.problem import Problem
from rareselect.stats.arrays import Floats, Ints

# The penalty on a squared coefficient, where a row of the rarer class weighs 1.
RIDGE = 0.5
_NEWTON_STEPS = 25
_TOLERANCE = 0.02


def spread(values: NDArray[Any]) -> float:
    """Return a column's natural unit: 1 for a flag, else two standard deviations."""
    if values.dtype == np.bool_ or ((values == 0) | (values == 1)).all():
        return 1.0
    return 2 * float(values.std()) or 1.0


def standardised(values: NDArray[Any]) -> Floats:
    """Return a column centred, and in its natural unit."""
    return (values - values.mean()) / spread(values)


@dataclass(frozen=True)
class LogisticFit:
    """A fit to rows that each hold some weight of events and some of non-events."""

    design: Floats  # (1 + terms, rows): ones, then the standardised columns
    event: Floats  # (rows,)
    non_event: Floats  # (rows,)
    coefficients: Floats  # (1 + terms,)
    loss: float  # the penalised negative log-likelihood
    residual: Floats  # (rows,), minus its first derivative in a row's score
    curvature: Floats  # (rows,), its second derivative
    covariance: Floats  # (1 + terms, 1 + terms), the inverse of its Hessian

    @classmethod
    def intercept_only(cls, event: Floats, non_event: Floats) -> Self:
        """Fit the model with no terms."""
        start = np.log([event.sum() / non_event.sum()])
        return cls.solve(np.ones((1, len(event))), event, non_event, start)

    @classmethod
    def solve(cls, design: Floats, event: Floats, non_event: Floats, start: Floats) -> Self:
        """Minimise the loss by Newton's method with step halving."""
        weight = event + non_event
        ridge = np.r_[1e-9, np.full(len(design) - 1, RIDGE)]

        def measure(coefficients: Floats) -> tuple[float, Floats]:
            score = coefficients @ design
            small = np.exp(-np.minimum(np.abs(score), 30))
            loss = weight @ (np.maximum(score, 0) + np.log1p(small)) - event @ score
            prob = np.where(score > 0, 1, small) / (1 + small)
            return float(loss + ridge @ coefficients**2 / 2), prob

        coefficients = start
        loss, prob = measure(coefficients)
        for remaining in reversed(range(_NEWTON_STEPS)):
            residual, curvature = event - weight * prob, weight * prob * (1 - prob)
            scaled = design * np.sqrt(curvature)
            covariance = np.linalg.inv(scaled @ scaled.T + np.diag(ridge))
            slope = design @ residual - ridge * coefficients
            step = covariance @ slope
            if slope @ step < _TOLERANCE or not remaining:
                break
            while (trial := measure(coefficients + step))[0] > loss:
                step /= 2
            coefficients, (loss, prob) = coefficients + step, trial
        return cls(design, event, non_event, coefficients, loss, residual, curvature, covariance)

    def plus(self, columns: Floats) -> Self:
        """Refit with more standardised columns, of shape (columns, rows), at the end."""
        start = np.r_[self.coefficients, np.zeros(len(columns))]
        return self.solve(np.vstack([self.design, columns]), self.event, self.non_event, start)

    def minus(self, terms: int | NDArray[np.intp]) -> Self:
        """Refit without some terms."""
        keep = np.delete(np.arange(len(self.design)), terms + 1)
        return self.solve(self.design[keep], self.event, self.non_event, self.coefficients[keep])

    def entry_gains(self, columns: Floats, signs: Ints) -> Floats:
        """Return each column's score statistic given the terms, or 0 if its sign is wrong."""
        weighted = columns * self.curvature
        cross = weighted @ self.design.T
        variance = np.einsum("ij,ij->i", weighted, columns)
        variance -= np.einsum("ij,ij->i", cross @ self.covariance, cross)
        slope = columns @ self.residual
        return np.where(slope * signs < 0, 0.0, slope**2 / (variance + RIDGE))

    def exit_costs(self, signs: Ints) -> Floats:
        """Return each term's Wald statistic, negated if its coefficient has a forbidden sign."""
        wald = self.coefficients[1:] ** 2 / np.diag(self.covariance)[1:]
        return np.where(self.coefficients[1:] * signs < 0, -wald, wald)


def logistic_paths(problem: Problem[Loss]) -> Iterator[Floats]:
    """Yield logistic coefficients of each size, by forward selection and backward elimination.

    The given terms are in every fit.
    """
    columns = np.array([standardised(column) for column in problem.columns])
    units = np.array([spread(column) for column in problem.columns])
    empty = LogisticFit.intercept_only(problem.event, problem.non_event)
    seen: set[frozenset[int]] = set()

    def unseen(fit: LogisticFit, terms: list[int]) -> Iterator[Floats]:
        if len(terms) <= problem.max_terms and frozenset(terms) not in seen:
            seen.add(frozenset(terms))
            direction = np.zeros(len(columns))
            direction[terms] = fit.coefficients[1:] / units[terms]
            yield direction

    given = len(problem.given)
    terms, fit = list(range(given)), empty
    if given:
        fit = empty.plus(columns[:given])
        yield from unseen(fit, terms)
    for _ in range(min(len(columns), problem.max_terms) - given):
        gains = fit.entry_gains(columns, problem.signs)
        gains[terms] = -1
        terms.append(int(gains.argmax()))
        fit = fit.plus(columns[terms[-1:]])
        yield from unseen(fit, terms)

    terms, fit = list(range(len(columns))), empty.plus(columns)
    while len(terms) > given:
        yield from unseen(fit, terms)
        # Far above any allowed size, terms leave several at a time.
        leaving = max(1, (len(terms) - problem.max_terms) // 4)
        costs = fit.exit_costs(problem.signs[terms])[given:]
        weakest = given + np.argsort(costs, kind="stable")[:leaving]
        terms = np.delete(terms, weakest).tolist()
        fit = fit.minus(weakest)
