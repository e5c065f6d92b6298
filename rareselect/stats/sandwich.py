"""The meat of sandwich variances, in forms that add up over chunks of whole entities."""

import numpy as np

from rareselect.stats.arrays import Floats, Ints


def by_cluster(scores: Floats, starts: Ints) -> Floats:
    """Sum scores (terms by rows) within the runs of rows that begin at `starts`."""
    return np.add.reduceat(scores, starts, axis=1)


def meat(scores: Floats) -> Floats:
    """Return the sum of outer products of the columns of `scores` (terms by rows or clusters)."""
    return scores @ scores.T


def standard_errors(bread: Floats, meat: Floats) -> Floats:
    """Return the square root of the diagonal of `bread @ meat @ bread.T`."""
    return np.sqrt(np.maximum(np.einsum("ij,jk,ik->i", bread, meat, bread), 0))
