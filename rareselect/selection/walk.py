"""Find the candidate with the largest drop among all those that pass the entry test.

The winner can be far down the order by drop, so no fixed shortlist will do. The walk goes down
that order in growing batches, and stops where no later candidate could beat the best so far.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareselect.selection.design import Term, as_term
from rareselect.selection.entry import EntryTest
from rareselect.stats.arrays import Floats, Ints

_TIE = 1e-9  # drops this close are equal, and the simpler term wins
_FIRST_BATCH = 16
_LARGEST_BATCH = 4096


@dataclass(frozen=True)
class Shortlist:
    """Candidates worth an exact test, with bounds on their score and norm outside the model."""

    positions: Ints  # in the scan that made the list
    terms: NDArray[Any]
    squared_score: Floats  # at most this
    norm: Floats  # at least this


@dataclass(frozen=True)
class Winner:
    term: Term
    t: float
    drop: float
    loadings: Floats
    norm: float


def walk(
    test: EntryTest, shortlist: Shortlist, threshold: float, spanned: Callable[[Ints], None]
) -> Winner | None:
    """Return the best candidate that passes, and tell `spanned` of collinear ones on the way."""
    bound = shortlist.squared_score / shortlist.norm
    least_drop = threshold**2 * test.guard.least
    passed: list[Winner] = []
    for batch in _batches(np.argsort(-bound, kind="stable")):
        batch = batch[bound[batch] >= least_drop]
        if not len(batch):
            break
        if len(batch) > _FIRST_BATCH and threshold > 0:
            variance = test.excess_variance(shortlist.terms[batch])
            variance += test.guard.least * shortlist.norm[batch]
            batch = batch[shortlist.squared_score[batch] >= threshold**2 * variance]
        if len(batch):
            found, collinear = _passing(test, shortlist.terms[batch], threshold, least_drop)
            spanned(shortlist.positions[batch[collinear]])
            passed += found
            least_drop = max([least_drop, *(winner.drop * (1 - _TIE) for winner in found)])
    tied = [winner for winner in passed if winner.drop >= least_drop]
    return min(tied, key=lambda winner: (len(winner.term), winner.term), default=None)


def _batches(order: Ints) -> Iterator[Ints]:
    start, size = 0, _FIRST_BATCH
    while start < len(order):
        yield order[start : start + size]
        start, size = start + size, min(8 * size, _LARGEST_BATCH)


def _passing(
    test: EntryTest, terms: Ints, threshold: float, least_drop: float
) -> tuple[list[Winner], Ints]:
    """Return the candidates that pass with at least that drop, and the places of collinear ones."""
    projection = test.project(terms)
    drop = projection.drop
    collinear, hopeful = np.flatnonzero(np.isnan(drop)), drop >= least_drop * (1 - 1e-5)
    if not hopeful.any():
        return [], collinear
    terms, loadings = terms[hopeful], projection.loadings[hopeful]
    residual = test.residualise(terms, loadings)
    t, drop = residual.t, residual.drop
    winners = [
        Winner(as_term(terms[k]), float(t[k]), drop[k], loadings[k], np.sqrt(residual.norm[k]))
        for k in np.flatnonzero(np.abs(t) > threshold)
    ]
    return winners, collinear
