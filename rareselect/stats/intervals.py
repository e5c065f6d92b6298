"""95% intervals for shares and event rates, where the rows of a cluster are not independent."""

from typing import NamedTuple

import numpy as np

from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.ranking import share


class ClusterSums(NamedTuple):
    """Sums for each line of a table. They add up over blocks that hold whole clusters.

    The last three are sums over the clusters, of products of their rows and events in the line.
    """

    rows: Ints
    events: Ints
    entities: Ints
    event_entities: Ints
    clusters: Ints
    rows_squared: Ints
    rows_by_events: Ints
    events_squared: Ints

    @property
    def event_run(self) -> Floats:
        """How many event rows an event row's cluster has in the line, on average."""
        return share(self.events_squared, self.events)


def cluster_sums(line: Ints, lines: int, label: Ints, entity: Ints, cluster: Ints) -> Ints:
    """Return the fields of `ClusterSums` as an array of shape (fields, lines).

    Entities and clusters are numbered from 0 upwards, in the order of the rows.
    """

    def by_line(owner: Ints) -> Ints:
        """Return each line's three sums over all its owners, and four over those with events."""
        codes = (owner * lines + line) * 2 + label
        codes = np.sort(codes.astype(np.int32) if codes.max(initial=0) < 2**31 else codes)
        pairs, is_first = codes >> 1, np.ones(len(codes) + 1, bool)
        np.not_equal(pairs[1:], pairs[:-1], out=is_first[1:-1])
        bounds = np.flatnonzero(is_first)
        place, rows = (pairs[bounds[:-1]] % lines).astype(np.intp), np.diff(bounds)
        hit, events = np.unique(
            np.searchsorted(bounds, np.flatnonzero(codes & 1 == 1), "right") - 1, return_counts=True
        )
        every = (np.bincount(place, each, lines) for each in (rows, None, rows**2))
        some = (
            np.bincount(place[hit], n, lines) for n in (events, None, rows[hit] * events, events**2)
        )
        return np.array([*every, *some]).astype(np.int64)

    own = by_line(entity)
    rows, entities, _, events, event_entities, _, _ = own
    _, clusters, squared, _, _, *products = (
        own if np.array_equal(entity, cluster) else by_line(cluster)
    )
    return np.array([rows, events, entities, event_entities, clusters, squared, *products])


def clopper_pearson(hits: Floats | float, misses: Floats | float) -> tuple[Floats, Floats]:
    """Return the exact 95% limits of a share of independent trials. Counts need not be whole."""
    from scipy.special import betaincinv  # slow to import, and scoring does not need it

    lower = np.where(hits == 0, 0, betaincinv(hits, misses + 1, 0.025))
    return lower, np.where(misses == 0, 1, betaincinv(hits + 1, misses, 0.975))


def rate_interval(sums: ClusterSums, event_run: Floats | float) -> tuple[Floats, Floats]:
    """Return the limits of each line's event rate.

    They are Clopper and Pearson's, for the number of independent rows that would have the variance
    between clusters. A line with few events cannot show how its events cluster, so that variance
    counts one more event than was seen, of the `event_run` rows that one labels in the whole split.
    Where that is NaN, an event is taken to label all of a cluster's rows.
    """
    from scipy.special import stdtrit  # slow to import, and scoring does not need it

    rate, largest = share(sums.events, sums.rows), share(sums.rows_squared, sums.rows)
    unseen = np.fmin(largest, event_run)
    between = sums.events_squared - 2 * rate * sums.rows_by_events + rate**2 * sums.rows_squared
    effect = (between + unseen**2) / (sums.events * (1 - rate) + unseen)
    few, many = (stdtrit(np.maximum(n - 1, 1), 0.975) for n in (sums.clusters, sums.rows))
    trials = sums.rows / np.clip(effect * (few / many) ** 2, 1, largest)
    return clopper_pearson(trials * rate, trials * (1 - rate))


def share_interval(
    estimate: Floats, variance: Floats, freedom: Ints | int, events: Floats | float
) -> tuple[Floats, Floats]:
    """Return Wilson's limits, for the number of independent trials that would have this variance.

    They stay in [0, 1], and are lopsided near the ends as they should be. Where no variation was
    seen, each of the independent `events` counts as one trial.
    """
    spread = estimate * (1 - estimate)
    flat = (variance < 1e-20) | (spread <= 0)
    trials = np.where(flat, events, spread / np.where(flat, 1, variance))
    shrink = t_quantile(freedom) ** 2 / trials
    centre, half = estimate + shrink / 2, np.sqrt(shrink * np.maximum(spread, 0) + shrink**2 / 4)
    lower, upper = (centre - half) / (1 + shrink), (centre + half) / (1 + shrink)
    return np.clip(lower, 0, estimate), np.clip(upper, estimate, 1)


def t_quantile(freedom: Ints | int) -> Floats:
    """Return the 97.5% point of Student's t, or NaN without a degree of freedom."""
    from scipy.special import stdtrit

    return np.asarray(stdtrit(np.where(np.asarray(freedom) > 0, freedom, np.nan), 0.975))
