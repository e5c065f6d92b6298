"""Order statistics without a global sort.

Events are few, so their scores can be gathered in one place. They cut the score axis into cells:
one at each event score and one between neighbours. Counts of rows by cell add up over partitions,
and determine the isotonic fit, AUC, average precision and lift exactly.
"""

import numpy as np

from rareselect.stats.arrays import Floats, Ints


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
    return np.searchsorted(edges, scores, side="right")
