"""Logistic fits of every size, whose coefficients are rounded to start the integer searches."""

from collections.abc import Iterator

import numpy as np

from rareselect.scorecard.logistic import LogisticFit, spread, standardised
from rareselect.scorecard.loss import Likelihood, Loss
from rareselect.scorecard.problem import Problem
from rareselect.stats.arrays import Floats


def logistic_paths(problem: Problem[Loss]) -> Iterator[Floats]:
    """Yield logistic coefficients of each size, by forward selection and backward elimination.

    The given terms are in every fit.
    """
    columns = np.array([standardised(column) for column in problem.columns])
    units = np.array([spread(column) for column in problem.columns])
    empty = LogisticFit.intercept_only(Likelihood(problem.event, problem.non_event))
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
