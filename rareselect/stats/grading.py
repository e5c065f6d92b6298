"""Merge the cells of a score into grades whose event rates differ beyond chance.

Of all the ways to do that, dynamic programming finds the one with the highest binomial likelihood.
Two neighbours differ if the upper has too many of their events for its share of their rows, by an
exact binomial test. The test counts clusters and not rows, and its level is divided by the number
of cuts that were tried.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betainc, xlogy

from rareselect.stats.arrays import Flags, Floats, Ints
from rareselect.stats.ranking import share

MOST_OF_THE_ROWS = 0.5
_LEVEL = 0.05
_QUANTILES = np.linspace(0, 1, 41)[1:-1]
_ROUNDING = 1e-9


class CellSums(NamedTuple):
    """Sums of the rows' weights, with the label first. They add up over blocks of clusters."""

    totals: Floats  # (labels, cells)
    products: Floats  # (labels, cells, cells): of each cluster's totals in two cells

    @classmethod
    def of(cls, cell: Ints, cells: int, label: Ints, cluster: Ints, weight: Floats) -> "CellSums":
        shape = int(cluster.max(initial=0)) + 1, cells
        tables = [
            csr_array((weight[own], (cluster[own], cell[own])), shape)
            for own in (label == 0, label == 1)
        ]
        totals = np.array([each.sum(axis=0) for each in tables])
        return cls(totals, np.array([(each.T @ each).toarray() for each in tables]))


def worthwhile_cuts(totals: Floats) -> Ints:
    """Thin very many cuts to those at quantiles of the rows and of the events.

    Cut k lies between the cells k and k + 1 of `totals`, whose first axis is the label.
    """
    cuts = np.arange(totals.shape[1] - 1)
    if len(cuts) <= 2 * len(_QUANTILES):
        return cuts
    rows, events = (np.cumsum(each) / each.sum() for each in (totals.sum(axis=0), totals[1]))
    by_rows, by_events = (np.searchsorted(each, _QUANTILES) for each in (rows, events))
    middle = np.searchsorted(rows, MOST_OF_THE_ROWS)
    return np.intersect1d(cuts, [*by_rows, *by_events, middle - 1, middle])


def best_cuts(sums: CellSums, probability: Floats, is_inner: Flags, most: int) -> Ints:
    """Return the cuts that make at most `most` grades, whose mean `probability` rises.

    No grade holds more than half of the rows, or more than the largest cell does. If no such grades
    differ beyond chance, the largest grade is as small as it can be. A cut that `is_inner` divides
    rows of one probability, and is used only where that helps.
    """
    others, events = (_over_ranges(each) for each in sums.totals)
    rows = others + events
    with np.errstate(invalid="ignore"):
        fit = xlogy(events, share(events, rows)) + xlogy(others, share(others, rows))
    fit -= np.concatenate([[0], is_inner, [0]]) * _ROUNDING * events[0, -1]
    predicted = share(_over_ranges(sums.totals.sum(axis=0) * probability), rows)
    differs = _differ(sums, others, events, predicted)
    size = np.round(rows / rows[0, -1], 12)

    def search(largest: float) -> Ints | None:
        return _search(np.where((rows > 0) & (size <= largest), fit, -np.inf), differs, most)

    least = max(MOST_OF_THE_ROWS, np.diagonal(size, 1).max())
    limits = np.append(least, np.unique(size[size > least]))
    cuts = search(least)
    if cuts is None:
        cuts = search(limits[bisect_left(limits, True, key=lambda at: search(at) is not None)])
    assert cuts is not None, "one grade can always hold every row"
    return cuts


def _over_ranges(values: Floats) -> Floats:
    """Return the sum of the cells from i up to but not at j, at [i, j]."""
    running = np.append(0, np.cumsum(values))
    return np.maximum(running - running[:, None], 0)


def _differ(sums: CellSums, others: Floats, events: Floats, predicted: Floats) -> Flags:
    """Say at [i, j, k] whether the range from j to k is riskier than that from i to j."""
    places = np.arange(len(events))
    i, j, k = np.nonzero((places[:, None, None] < places[:, None]) & (places[:, None] < places))
    effective = []
    for totals, products in zip((others, events), sums.products, strict=True):
        running = np.pad(products.cumsum(axis=0).cumsum(axis=1), (1, 0))
        squares = np.diag(running) + np.diag(running)[:, None] - 2 * running
        # What one cluster adds to a range, in whichever of the two that is more.
        typical = share(squares, totals)
        one = np.fmax(typical[i, j], typical[j, k])
        effective.append(np.nan_to_num(share(np.array([totals[i, j], totals[j, k]]), one)))
    (lower_others, upper_others), (lower_events, upper_events) = effective
    upper = upper_others + upper_events
    chance = share(upper, upper + lower_others + lower_events)
    p_value = betainc(upper_events, lower_events + 1, chance)
    rises = predicted[j, k] > predicted[i, j] * (1 + _ROUNDING)
    differs = np.zeros((len(places),) * 3, bool)
    differs[i, j, k] = rises & (p_value < _LEVEL / max(len(places) - 2, 2))
    return differs


def _search(fit: Floats, differs: Flags, most: int) -> Ints | None:
    """Return the cuts with the highest total `fit`, or None if no grades are allowed."""
    # best[g][i, j] is the total of g + 1 grades of which the last runs from i to j.
    best, earlier = [np.where(np.arange(len(fit))[:, None] == 0, fit, -np.inf)], list[Ints]()
    while len(best) < most and np.isfinite(best[-1]).any():
        before = np.where(differs, best[-1][:, :, None], -np.inf)
        earlier.append(before.argmax(axis=0))
        best.append(before.max(axis=0) + fit)
    totals = np.array([each[:, -1] for each in best])
    if not np.isfinite(totals).any():
        return None
    count, start = np.unravel_index(totals.argmax(), totals.shape)
    edges = [len(fit) - 1, int(start)]
    for step in reversed(earlier[:count]):
        edges.append(int(step[edges[-1], edges[-2]]))
    return np.array(edges[-2:0:-1], np.int64) - 1
