"""Order statistics without a global sort.

Events are few, so their scores can be gathered in one place. They cut the score axis into cells:
one at each event score and one between neighbours. Counts of rows by cell add up over partitions,
and determine the isotonic fit, AUC, average precision and lift exactly.
"""

import numpy as np

from rareselect.stats.arrays import Floats, Ints

_SLOTS = 2**15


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


def cell_of(scores: Floats, edges: Floats) -> Ints:
    """Return how many edges are at or below each score.

    A search for every score would be the slowest part of evaluation. So the range is cut into
    equal slots, and only the scores that share a slot with an edge are searched for.
    """
    if len(scores) < _SLOTS or len(edges) < 2 or not np.ptp(edges) > 1e-100:
        return np.searchsorted(edges, scores, side="right")

    def slot(values: Floats) -> Ints:  # never decreases, so it cannot put a score past an edge
        scaled = (values - edges[0]) * (_SLOTS / np.ptp(edges)) + 1
        return np.clip(scaled, 0, _SLOTS + 2, out=scaled).astype(np.int64)

    inside = np.bincount(slot(edges), minlength=_SLOTS + 3)
    cells = np.where(inside > 0, -1, np.cumsum(inside))[slot(scores)]
    unsure = np.flatnonzero(cells < 0)
    cells[unsure] = np.searchsorted(edges, scores[unsure], side="right")
    return cells
