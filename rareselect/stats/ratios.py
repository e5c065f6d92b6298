"""Limits for the ratio of two groups' shares, where the rows of a cluster are not independent."""

from typing import NamedTuple

import numpy as np

from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.ranking import share


class ShareSums(NamedTuple):
    """Sums for each line of a table. They add up over blocks that hold whole clusters.

    A cluster may have rows in several lines, so the products are taken between every two lines.
    """

    rows: Floats
    hits: Floats
    clusters: Floats
    products: Floats  # (2 * lines, 2 * lines), of each cluster's hits and then its rows


def share_sums(
    line: Ints, lines: int, hit: Floats, cluster: Ints, weight: Floats | None = None
) -> ShareSums:
    """Sum one block's rows. `hit` is from 0 to 1, and clusters are numbered from 0 upwards."""
    from scipy.sparse import csr_array  # slow to import, and scoring does not need it

    mass = np.ones(len(line)) if weight is None else weight
    places = np.tile(cluster, 2), np.concatenate([line, line + lines])
    shape = int(cluster.max(initial=0)) + 1, 2 * lines
    totals = csr_array((np.concatenate([hit * mass, mass]), places), shape)
    hits, rows = totals.sum(axis=0).reshape(2, lines)
    clusters = (totals > 0).sum(axis=0)[lines:]
    return ShareSums(rows, hits, clusters, (totals.T @ totals).toarray())


def ratio_limits(
    sums: ShareSums, lines: Ints, reference: int, comparisons: int = 1
) -> tuple[Floats, Floats]:
    """Return the limits of the ratio of each of these lines' shares to the reference line's.

    Each share gets Wilson's limits, for the number of independent rows that would have its variance
    between clusters. Fieller's equation then combines them, with the variances recovered from those
    limits (the method known as MOVER), so that a share of 0 still gives a limit. The limits of so
    many `comparisons` hold together with a chance of 95%, by Bonferroni's inequality.
    """
    from scipy.special import stdtrit

    count, shares = len(sums.rows), np.nan_to_num(share(sums.hits, sums.rows))
    residual = np.hstack([np.eye(count), -np.diag(shares)])
    covariance = residual @ sums.products @ residual.T
    between = np.maximum(np.diag(covariance), 0)
    # A line with few hits cannot show how they cluster, so it counts one more cluster of them, as
    # large as is usual in these lines.
    usual = share(np.diag(sums.products)[lines].sum(), sums.hits[lines].sum())
    trials = sums.rows * (sums.hits * (1 - shares) + usual) / (between + usual**2)
    quantile = stdtrit(np.maximum(sums.clusters - 1, 1), 1 - 0.025 / comparisons)
    shrink = share(quantile**2, trials)
    centre = (shares + shrink / 2) / (1 + shrink)
    half = np.sqrt(shrink * shares * (1 - shares) + shrink**2 / 4) / (1 + shrink)
    below, above = shares - (centre - half), centre + half - shares
    spread = np.sqrt((between[lines] + usual**2) * (between[reference] + usual**2))
    correlation = covariance[lines, reference] / spread
    own, base = shares[lines], shares[reference]
    lower = _lower_limit(own, below[lines], base, above[reference], correlation)
    with np.errstate(divide="ignore"):
        return lower, 1 / _lower_limit(base, below[reference], own, above[lines], correlation)


def _lower_limit(top: Floats, fall: Floats, base: Floats, rise: Floats, tie: Floats) -> Floats:
    """Solve (top - r base)² = fall² + r² rise² - 2 r tie fall rise for the lower ratio r."""
    constant, middle = np.maximum(top**2 - fall**2, 0), top * base - tie * fall * rise
    root = np.sqrt(np.maximum(middle**2 - (base**2 - rise**2) * constant, 0))
    return np.where(top == 0, 0 * rise, share(constant, middle + root))
