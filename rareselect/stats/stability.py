"""Compare two sets of shares: how far apart they are, and whether chance can explain it."""

import numpy as np
from scipy.special import chdtrc, xlogy

from rareselect.stats.arrays import Floats, Ints

_EMPTY_SHARE = 1e-4  # stands for an empty bin, whose logarithm would be infinite


def stability_index(now: Floats, then: Floats) -> Floats:
    """Return the sum, over the last axis, of (now - then) ln(now / then)."""
    now, then = (np.where(shares == 0, _EMPTY_SHARE, shares) for shares in (now, then))
    return np.asarray(((now - then) * np.log(now / then)).sum(axis=-1))


def homogeneity_p(first: Floats, second: Floats) -> Floats:
    """Return the p-value of the G-test that two lines of counts have the same shares.

    Each argument has a line for each test and a column for each bin. Counts may be fractional.
    """
    table = np.stack([first, second])
    bins, sides = table.sum(axis=0), table.sum(axis=2, keepdims=True)
    expected = bins * sides / np.maximum(sides.sum(axis=0), 1e-300)
    statistic = 2 * (xlogy(table, table) - xlogy(table, expected)).sum(axis=(0, 2))
    freedom = np.maximum((bins > 0).sum(axis=1) - 1, 1)
    return np.asarray(chdtrc(freedom, np.maximum(statistic, 0)))


def effective_rows(bins: Ints, weight: Floats, entity: Ints) -> float:
    """Return how many independent rows would give the bins' shares as precisely as these do.

    The rows are weighted, and an entity's rows stand together. This is Rao and Scott's first-order
    correction, with variances clustered by entity. It is kept between Kish's size for whole
    entities and his size for rows, since the variance of a rare bin is itself uncertain.
    """
    if not len(bins):
        return 0.0
    owner, mass = np.cumsum(np.diff(entity, prepend=entity[0]) != 0), np.bincount(bins, weight)
    totals, whole, used = np.bincount(owner, weight), weight.sum(), mass > 0
    fewest, most = whole**2 / (totals @ totals), whole**2 / (weight @ weight)
    if used.sum() < 2 or len(totals) == len(bins):
        return float(fewest)
    cells = np.bincount(owner * len(mass) + bins, weight, len(totals) * len(mass))
    cells, shares = cells.reshape(-1, len(mass)), mass / whole
    squares = np.einsum("ij,ij->j", cells, cells) - 2 * shares * (totals @ cells)
    variance = (squares + shares**2 * (totals @ totals)) / whole**2
    spread = max((variance[used] / shares[used]).sum(), 1e-300)
    return float(np.clip((used.sum() - 1) / spread, fewest, most))
