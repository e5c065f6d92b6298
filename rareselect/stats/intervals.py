"""95% intervals for shares and event rates, where the rows of a cluster are not independent."""

from typing import NamedTuple

import numpy as np

from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.ranking import share
from rareselect.stats.weights import UNWEIGHTED, TypicalWeights, population_rate


class ClusterSums(NamedTuple):
    """Sums for each line of a table. They add up over blocks that hold whole clusters.

    Where the rows have sampling weights, the fields are floats, and only those that are marked as
    counts ignore the weights.
    """

    rows: Floats
    events: Floats
    entities: Floats  # a count
    event_entities: Floats  # a count
    clusters: Floats  # a count
    # The sums over the clusters of the products of their rows and events in the line.
    rows_squared: Floats
    rows_by_events: Floats
    events_squared: Floats
    rows_seen: Floats  # a count
    # The sums of powers of the rows' own weights.
    non_event_squares: Floats
    event_squares: Floats
    event_cubes: Floats

    @property
    def event_run(self) -> Floats:
        """How many event rows an event row's cluster has in the line, on average."""
        return share(self.events_squared, self.event_squares)

    def typical_weights(self, line: int) -> TypicalWeights:
        totals = self.rows - self.events, self.events
        sums = np.array([totals, (self.non_event_squares, self.event_squares)], float)
        return TypicalWeights.of(sums[..., line])

    def unseen_weights(self, line: int) -> TypicalWeights:
        """Return the weights to assume for rows that a part of this line may have missed.

        A heavy event is the likeliest to be missed, so it is taken to weigh sum(w³) / sum(w²),
        which is nearer the heaviest than the typical weight is.
        """
        typical, squares = self.typical_weights(line), self.event_squares[line]
        return typical._replace(event=self.event_cubes[line] / squares) if squares else typical


def cluster_sums(
    line: Ints, lines: int, label: Ints, entity: Ints, cluster: Ints, weight: Floats | None = None
) -> Floats:
    """Return the fields of `ClusterSums` as an array of shape (fields, lines).

    Entities and clusters are numbered from 0 upwards, in the order of the rows. Without weights,
    the array holds integers.
    """

    def by_line(owner: Ints) -> Floats:
        """Return each line's three sums over all its owners, and four over those with events."""
        codes = (owner * lines + line) * 2 + label
        codes = codes.astype(np.int32) if codes.max(initial=0) < 2**31 else codes
        mass = None if weight is None else weight[np.argsort(codes, kind="stable")]
        codes = np.sort(codes)
        pairs, is_first = codes >> 1, np.ones(len(codes) + 1, bool)
        np.not_equal(pairs[1:], pairs[:-1], out=is_first[1:-1])
        bounds, event_rows = np.flatnonzero(is_first), np.flatnonzero(codes & 1 == 1)
        place = (pairs[bounds[:-1]] % lines).astype(np.intp)
        hit, which = np.unique(
            np.searchsorted(bounds, event_rows, "right") - 1, return_inverse=True
        )
        rows = np.diff(bounds) if mass is None else np.add.reduceat(mass, bounds[:-1])
        events = np.bincount(which, None if mass is None else mass[event_rows])
        every = (np.bincount(place, each, lines) for each in (rows, None, rows**2))
        some = (
            np.bincount(place[hit], n, lines) for n in (events, None, rows[hit] * events, events**2)
        )
        return np.array([*every, *some], float)

    own = by_line(entity)
    rows, entities, _, events, event_entities, _, _ = own
    _, clusters, squared, _, _, *products = (
        own if np.array_equal(entity, cluster) else by_line(cluster)
    )
    sums = [rows, events, entities, event_entities, clusters, squared, *products]
    if weight is None:
        return np.array([*sums, rows, rows - events, events, events]).astype(np.int64)
    squares = np.bincount(label * lines + line, weight**2, 2 * lines).reshape(2, lines)
    cubes = np.bincount(line, label * weight**3, lines)
    return np.array([*sums, np.bincount(line, minlength=lines), *squares, cubes])


def clopper_pearson(hits: Floats | float, misses: Floats | float) -> tuple[Floats, Floats]:
    """Return the exact 95% limits of a share of independent trials. Counts need not be whole."""
    from scipy.special import betaincinv  # slow to import, and scoring does not need it

    lower = np.where(hits == 0, 0, betaincinv(hits, misses + 1, 0.025))
    return lower, np.where(misses == 0, 1, betaincinv(hits + 1, misses, 0.975))


class EffectiveCounts(NamedTuple):
    """The independent events and non-events that each line is worth as evidence of its rate."""

    hits: Floats
    misses: Floats
    ratio: Floats  # how many times as heavy a non-event is as an event

    def interval(self) -> tuple[Floats, Floats]:
        """Return Clopper and Pearson's limits, with their odds taken back to the population's.

        For a case-control sample of independent rows, that is the exact interval.
        """
        lower, upper = clopper_pearson(self.hits, self.misses)
        return population_rate(lower, self.ratio), population_rate(upper, self.ratio)

    def understated_p(self, predicted: Floats) -> Floats:
        """Return the p-value of Jeffreys' one-sided test that the rate is above the `predicted`."""
        from scipy.special import betainc  # slow to import, and scoring does not need it

        as_sampled = population_rate(predicted, 1 / self.ratio)
        return np.asarray(betainc(self.hits + 0.5, self.misses + 0.5, as_sampled))


def rate_interval(
    sums: ClusterSums,
    event_run: Floats | float,
    unseen_weights: TypicalWeights | Floats = UNWEIGHTED,
) -> tuple[Floats, Floats]:
    """Return the 95% limits of each line's event rate."""
    return effective_counts(sums, event_run, unseen_weights).interval()


def effective_counts(
    sums: ClusterSums,
    event_run: Floats | float,
    unseen_weights: TypicalWeights | Floats = UNWEIGHTED,
) -> EffectiveCounts:
    """Return the numbers of independent rows that would have the variance between clusters.

    A line with few events cannot show how its events cluster, so that variance counts one more
    event than was seen, of the `event_run` rows that one labels in the whole split. Where that is
    NaN, an event is taken to label all of a cluster's rows.

    With sampling weights, events and non-events are each counted in their own typical weight.
    `unseen_weights` are those of the whole split, or of each line's split with shape (2, lines).
    """
    from scipy.special import stdtrit  # slow to import, and scoring does not need it

    # A line's own typical weights count one more row of each label, of those weights.
    non_events, (one_non_event, one_event) = np.maximum(sums.rows - sums.events, 0), unseen_weights
    non_event_weight = (sums.non_event_squares + one_non_event**2) / (non_events + one_non_event)
    event_weight = (sums.event_squares + one_event**2) / (sums.events + one_event)
    events = sums.events / event_weight
    rows = events + non_events / non_event_weight
    cross = sums.rows_by_events - sums.events_squared  # of a cluster's events and non-events
    events_squared = sums.events_squared / event_weight**2
    non_events_squared = (sums.rows_squared - sums.rows_by_events - cross) / non_event_weight**2
    cross = cross / (event_weight * non_event_weight)

    rate = share(events, rows)
    largest = np.maximum(share(events_squared + 2 * cross + non_events_squared, rows), 1)
    unseen = np.fmin(largest, event_run)
    between = (1 - rate) * ((1 - rate) * events_squared - 2 * rate * cross)
    between += rate**2 * non_events_squared
    effect = (between + unseen**2) / (events * (1 - rate) + unseen)
    few, many = (stdtrit(np.maximum(n - 1, 1), 0.975) for n in (sums.clusters, sums.rows_seen))
    trials = rows / np.clip(effect * (few / many) ** 2, 1, largest)
    return EffectiveCounts(trials * rate, trials * (1 - rate), non_event_weight / event_weight)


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
