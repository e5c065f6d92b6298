"""Order statistics without a global sort.

Events are few, so their scores can be gathered in one place. They cut the score axis into cells:
one at each event score and one between neighbours. Counts of rows by cell add up over partitions,
and determine the isotonic fit, AUC, average precision and lift exactly, since the rows in one cell
are tied, or else all non-events. `others` and `events` hold the counts, or the sums of weights, of
the non-events and the events. Their cells ascend along the last axis.
"""

from functools import cached_property

import numpy as np

from rareselect.stats.arrays import Floats, Ints

MOST_SCORES = 2**18  # that get a cell of their own
_SLOTS, _MOST_SLOTS = 2**15, 2**21


def cell_edges(event_scores: Floats, tolerance: float = 0.0, most: int | None = None) -> Floats:
    """Return the ascending edges of the cells; odd cells hold the event scores.

    Scores within `tolerance` of one another share a cell. With `most`, only that many evenly
    spaced event scores get a cell of their own.
    """
    scores = np.unique(event_scores)
    if not len(scores):
        return scores
    apart = np.diff(scores) > 3 * tolerance
    lower = scores[np.append(True, apart)] - tolerance
    upper = np.nextafter(scores[np.append(apart, True)] + tolerance, np.inf)
    stride = 1 if most is None else -(-len(lower) // most)
    return np.column_stack([lower, upper])[::stride].ravel()


def representatives(event_scores: Floats, most: int) -> Floats:
    """Return the distinct scores or, if they are more than `most`, those at so many quantiles.

    At most one in `most` of the events then lies between two of them. So counting the rows there
    as tied moves an AUC by at most half of that.
    """
    distinct = np.unique(event_scores)
    if len(distinct) <= most:
        return distinct
    return np.unique(np.sort(event_scores)[:: -(-len(event_scores) // most)])


class CellFinder:
    """Finds how many edges are at or below each score, for about so many `rows` in all.

    A search for every score would be the slowest part of evaluation. So the range is cut into
    equal slots, and a score starts from the first edge of its slot, which is seldom far off. A
    card's totals lie on the edges, but are few, so each is searched for once.
    """

    def __init__(self, edges: Floats, rows: int) -> None:
        self._edges, self._rows = edges, rows

    def __call__(self, scores: Floats | Ints) -> Ints:
        edges = self._edges
        if len(scores) >= _SLOTS and scores.dtype == np.int64 and np.ptp(scores) < _SLOTS:
            totals = np.arange(scores.min(), scores.max() + 1)
            return np.searchsorted(edges, totals, side="right").take(scores - totals[0])
        if len(scores) < _SLOTS or len(edges) < 2 or not 1e-100 < edges[-1] - edges[0] < np.inf:
            return np.searchsorted(edges, scores, side="right")
        starts, ended = self._tables
        cells = starts.take(self._slot(scores, len(starts) - 3), mode="clip").astype(np.int64)
        unsure = np.flatnonzero(scores >= ended.take(cells))
        some, found = scores.take(unsure), cells.take(unsure) + 1
        found += some >= ended.take(found)  # a score's own cell has two edges
        further = np.flatnonzero(some >= ended.take(found))
        found[further] = np.searchsorted(edges, some.take(further), side="right")
        cells[unsure] = found
        return cells

    @cached_property
    def _tables(self) -> tuple[Ints, Floats]:
        """The number of edges before each slot, and the edges with one that no score reaches."""
        slots = int(np.clip(min(16 * len(self._edges), self._rows), _SLOTS, _MOST_SLOTS))
        inside = np.bincount(self._slot(self._edges, slots), minlength=slots + 3)
        return (np.cumsum(inside) - inside).astype(np.int32), np.append(self._edges, np.nan)

    def _slot(self, values: Floats | Ints, slots: int) -> Ints:
        """This never decreases, so no score passes an edge."""
        scaled = np.subtract(values, self._edges[0], dtype=np.float64)
        with np.errstate(over="ignore"):
            scaled *= slots / (self._edges[-1] - self._edges[0])
        scaled += 1
        return np.asarray(np.clip(scaled, 0, slots + 2, out=scaled).astype(np.int64))


def cell_of(scores: Floats | Ints, edges: Floats) -> Ints:
    """Return how many edges are at or below each score."""
    return CellFinder(edges, len(scores))(scores)


def auc(others: Ints | Floats, events: Ints | Floats) -> Floats:
    """Return the chance that an event outranks a non-event, a tie counting as half."""
    beaten = np.cumsum(others, axis=-1) - others / 2
    return share((events * beaten).sum(axis=-1), events.sum(axis=-1) * 1.0 * others.sum(axis=-1))


def kolmogorov_smirnov(others: Floats, events: Floats) -> Floats:
    """Return the largest gap between the two labels' cumulative shares."""
    shares = [share(np.cumsum(each), each.sum()) for each in (others, events)]
    return np.asarray(np.abs(shares[0] - shares[1]).max())


def average_precision(others: Floats, events: Floats) -> Floats:
    """Return the mean over events of the precision among the rows that score at least as high."""
    caught, flagged = from_top(events), from_top(events + others)
    return share(
        (events * caught / np.where(flagged > 0, flagged, 1)).sum(axis=-1), events.sum(axis=-1)
    )


def events_in_top(others: Floats, events: Floats, fractions: Floats) -> Floats:
    """Return the events in each top fraction of one set of rows. Tied rows count pro rata."""
    filled = (others + events) > 0
    flagged = np.append(0, from_top(events + others)[filled][::-1])
    caught = np.append(0, from_top(events)[filled][::-1])
    return np.interp(fractions * flagged[-1], flagged, caught)


def lottery(others: Floats, events: Floats, fraction: float) -> tuple[float, float, float]:
    """Return the variance and the 95% range of the events in a top fraction, as ties fall.

    The rows that a review takes from the cell at the cut are a draw without replacement, so their
    events are hypergeometric. Weighted sums must be scaled so that a typical event counts as 1,
    and are rounded to whole rows.
    """
    from scipy.special import gammaln  # slow to import, and scoring does not need it

    rows = (others + events)[::-1]
    reached = np.cumsum(rows)
    wanted = fraction * reached[-1]
    cell = np.searchsorted(reached, wanted)
    above, inside = events[::-1][:cell].sum(), wanted - reached[cell] + rows[cell]
    # Rounding twice keeps the last bits of a weighted sum from deciding a half.
    tied, held, taken = (round(round(n, 6)) for n in (rows[cell], events[::-1][cell], inside))
    hits = np.arange(max(0, taken - (tied - held)), min(taken, held) + 1)
    parts = hits, held - hits, taken - hits, tied - held - taken + hits
    logs = -gammaln(np.array(parts) + 1).sum(axis=0)
    chance = np.exp(logs - logs.max())
    chance /= chance.sum()
    fewest, most = above + hits[np.searchsorted(np.cumsum(chance), [0.025, 0.975])]
    return float(chance @ (hits - chance @ hits) ** 2), float(fewest), float(most)


def from_top(counts: Floats) -> Floats:
    """Return the count in each cell and all higher ones."""
    return np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1]


def share(part: Floats | Ints, whole: Floats | Ints) -> Floats:
    """Return the quotient, or NaN where there is nothing to divide by."""
    return part / np.where(whole > 0, whole, np.nan)
