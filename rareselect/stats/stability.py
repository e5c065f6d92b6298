"""Compare two sets of shares: how far apart they are, and whether chance can explain it."""

import numpy as np

from rareselect.stats.arrays import Flags, Floats, Ints

_EMPTY_SHARE = 1e-4  # stands for an empty bin, whose logarithm would be infinite
_RAREST = 0.005  # a rarer rate must move as far as one of this size
_FEWEST_IN_PERIOD = 20
_BINS = 10
_ROWS_A_BIN = 20
_LONGEST_CYCLE = 31


def mass_edges(distinct: Floats, mass: Floats, rows: Ints) -> Floats:
    """Give each common value a bin of its own, and cut the others at their deciles.

    Each of the sorted `distinct` values has a weight and a count of rows.
    A rare rest gets fewer bins, so that each has some rows.
    """
    is_common = (mass >= mass.sum() / _BINS) | (len(distinct) <= _BINS)
    is_common &= rows > 1
    common, rest = distinct[is_common], distinct[~is_common]
    cuts = rest[:0]
    if len(rest) > 1:
        bins = int(np.clip(rows[~is_common].sum() // _ROWS_A_BIN, 2, _BINS))
        below = np.cumsum(mass[~is_common])
        upper = np.searchsorted(below, np.arange(1, bins) / bins * below[-1] * (1 - 1e-12))
        cuts = rest[np.minimum(upper, len(rest) - 2)]  # the last bin must hold something
    # The margin lets a value through that another writer has rounded in its last digits.
    margin = np.maximum(np.abs(common) * 1e-9, 1e-300)
    return np.unique(np.concatenate([cuts, common - margin, common + margin]))


def stability_index(now: Floats, then: Floats) -> Floats:
    """Return the sum, over the last axis, of (now - then) ln(now / then)."""
    now, then = (np.where(shares == 0, _EMPTY_SHARE, shares) for shares in (now, then))
    return np.asarray(((now - then) * np.log(now / then)).sum(axis=-1))


def rate_change(now: Floats, then: Floats) -> Floats:
    """Return the stability index of two bins, relative to the smaller of the expected shares."""
    return np.asarray(stability_index(now, then) / np.maximum(then.min(axis=-1), _RAREST))


def usual_range(rate: Floats, size: Floats) -> tuple[float, float]:
    """Return the range of a rate over periods of so many rows, less what chance adds to it."""
    mean, enough = float(rate @ size / (size.sum() or 1)), size >= _FEWEST_IN_PERIOD
    rate, size = rate[enough], size[enough]
    spread = np.maximum(mean * (1 - mean), rate * (1 - rate)) / size
    noise = np.sqrt(2 * np.log(len(size) + 1) * spread)
    return float((rate + noise).min(initial=mean)), float((rate - noise).max(initial=mean))


def homogeneity_p(first: Floats, second: Floats) -> Floats:
    """Return the p-value of the G-test that two lines of counts have the same shares.

    Each argument has a line for each test and a column for each bin. Counts may be fractional.
    """
    from scipy.special import chdtrc, xlogy  # slow to import, and scoring does not need it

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


def find_cycle(periods: Ints, filled: Floats, rows: Floats) -> int | None:
    """Return the number of periods after which a column's gaps repeat.

    `filled` is each period's share of values, among so many rows. A gap is a period with under half
    of the usual share. Return 1 if gaps do not recur, and None if they recur with no fixed cycle.
    """
    values = filled * rows
    if not values.any():
        return 1
    usual = values @ filled / values.sum()  # in the periods where the values are

    def is_gap(found: Floats, among: Floats) -> Flags:
        expected = usual * among
        return (found < expected / 2) & (expected - found > 3 * np.sqrt(expected))

    is_full, gaps = filled >= usual / 2, is_gap(values, rows)
    best, covered = 1, 0.0
    for cycle in range(2, min(_LONGEST_CYCLE, int(np.ptp(periods))) + 1):
        phase = periods % cycle
        totals = (np.bincount(phase, each) for each in (values, rows, is_full))
        found, among, full = (each.astype(float) for each in totals)
        is_off = is_gap(found, among) & (full == 0)
        recurs = (full[full > 0] > 1).all() and not (gaps & ~is_off[phase]).any()
        if recurs and rows @ is_off[phase] > covered:
            best, covered = cycle, rows @ is_off[phase]
    comes_and_goes = np.count_nonzero(np.diff(gaps[gaps | is_full])) >= 3
    return None if best == 1 and comes_and_goes else best
