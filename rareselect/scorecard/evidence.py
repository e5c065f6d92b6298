"""What the real labels say of a set of rows: whether it has support, and how risky it is."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rareselect.scorecard.data import CardData
from rareselect.scorecard.loss import likelihood_weights
from rareselect.stats.arrays import Flags, Floats, Ints

# A level counts towards the variance of the levels' effects if it expects so many events.
_FEWEST_EXPECTED = 1.0
# In a small portfolio, a `min_events` up to the default may be lowered as far as this.
_USUAL_SUPPORT, _LEAST_SUPPORT = 10, 2
_MOST_CELLS = 2**22  # of sets by event rows, in memory at once


def needed_support(data: CardData, min_events: int) -> int:
    """Return `min_events`, or half the event entities if no cut could leave so many on each side.

    A value above the default is a demand, and is never lowered.
    """
    if min_events > _USUAL_SUPPORT:
        return min_events
    entities = len(np.unique(data.clusters[data.label]))
    return min(min_events, max(entities // 2, _LEAST_SUPPORT))


class Evidence:
    """The training rows' real labels, with events counted by entity.

    Attributes:
        event, non_event: Each row's weight in the likelihood.
        mass: Each row's weight if events and non-events weigh one half each. An average row is
            average by this weight, which puts its weight of evidence near 0.
        entities: The number of entities that have an event.
        inflation: How many event rows there are for each of those entities.
    """

    def __init__(self, data: CardData, min_events: int) -> None:
        self.data, self.min_events = data, needed_support(data, min_events)
        self.event, self.non_event = likelihood_weights(data)
        self.mass = (self.event / self.event.sum() + self.non_event / self.non_event.sum()) / 2
        self._events = np.flatnonzero(data.label)
        self._entity = np.unique(data.clusters[self._events], return_inverse=True)[1]
        self.entities = int(self._entity.max()) + 1
        self.inflation = len(self._events) / self.entities

    @cached_property
    def share(self) -> Floats:
        """Each row's share of the population."""
        return np.asarray(self.data.weight / self.data.weight.sum())

    def event_cells(self, places: Ints) -> tuple[Ints, Ints]:
        """Return each distinct pair of an entity and a place where it has an event, in order."""
        width = int(places.max()) + 1
        return np.divmod(np.unique(self._entity * width + places[self._events]), width)

    def is_enough(self, entities: Floats, share: Floats, squares: Floats) -> Flags:
        """Return whether sets of rows have `min_events` event entities, or would at the usual rate.

        `share` and `squares` sum the rows' shares and their squares. A share that was estimated
        from a sample is first lowered by two standard errors, so a few heavy rows are no support.
        """
        is_sampled = self.data.weight.min() < self.data.weight.max()
        least = share - 2 * np.sqrt(np.abs(squares)) * is_sampled
        return np.asarray(np.maximum(entities, least * self.entities + 1e-9) >= self.min_events)

    def supported_places(self, places: Ints, count: int) -> Flags:
        """Return whether the rows at each of `count` places have support."""
        entities = np.bincount(self.event_cells(places)[1], minlength=count).astype(np.float64)
        sums = (
            np.bincount(places, w, count).astype(np.float64) for w in (self.share, self.share**2)
        )
        return self.is_enough(entities, *sums)

    @cached_property
    def tallies(self) -> Floats:
        """The four weights of each row whose sums over a set of rows `supported_sets` needs."""
        first = np.zeros(len(self.share))
        first[self._events[np.unique(self._entity, return_index=True)[1]]] = 1
        return np.array([first, self.data.label, self.share, self.share**2])

    def supported_sets(self, sums: Floats, holds: Callable[[Ints, Ints], Flags]) -> Flags:
        """Return whether each of some sets of rows, which may overlap, has support.

        `sums` has the sums of `tallies`, with shape (4, sets). A set has at least as many event
        entities as first events, and at most as many as event rows. Where those bounds do not
        settle it, `holds(sets, rows)` is asked which of these rows are in each of these sets.
        """
        fewest, most, share, squares = sums
        supported = self.is_enough(fewest, share, squares)
        unsettled = np.flatnonzero(~supported & (most >= self.min_events))
        order = np.argsort(self._entity, kind="stable")
        starts = np.flatnonzero(np.diff(self._entity[order], prepend=-1))
        step = max(1, _MOST_CELLS // len(order))
        for sets in (unsettled[at : at + step] for at in range(0, len(unsettled), step)):
            seen = np.logical_or.reduceat(holds(sets, self._events[order]), starts, axis=1)
            supported[sets] = seen.sum(axis=1) >= self.min_events
        return supported

    def has_support(self, rows: Flags) -> bool:
        """Return whether these rows have support."""
        if len(np.unique(self._entity[rows[self._events]])) >= self.min_events:
            return True
        return bool(self.supported_places(rows.astype(np.int64), 2)[1])

    def contrast(self, events: Floats, rows: Floats) -> Floats:
        """Return the z statistic by which the first of two sets of rows is the riskier.

        The first axis of `events` and `rows` is that of the two sets.
        """
        both = rows[0] + rows[1] + 1e-12
        rate = (events[0] + events[1]) / both
        variance = self.inflation * np.abs(rate * (1 - rate) * rows[0] * rows[1] / both)
        return np.asarray((events[0] - rate * rows[0]) / np.sqrt(variance + 1e-9))

    def level_effects(self, places: Ints, count: int, log_odds: Floats) -> Floats:
        """Return what each place adds to these log-odds, shrunk by empirical Bayes.

        The true effects' variance is DerSimonian and Laird's estimate. It is 0 if the places differ
        no more than chance would make them, and then so is every effect.
        """
        weight, risk = self.event + self.non_event, 1 / (1 + np.exp(-log_odds.clip(-25, 25)))
        seen, expected, rows, curvature = (
            np.bincount(places, w, count)
            for w in (self.event, weight * risk, weight, weight * risk * (1 - risk))
        )
        entities = np.bincount(self.event_cells(places)[1], minlength=count)
        repeats = np.bincount(places[self._events], minlength=count) / np.maximum(entities, 1)
        precision = curvature / np.maximum(repeats, self.inflation)
        odds = [(k + 0.5) / (np.maximum(rows - k, 0) + 0.5) for k in (seen, expected)]
        effect, counted = np.log(odds[0] / odds[1]), expected >= _FEWEST_EXPECTED
        excess = precision[counted] @ effect[counted] ** 2 - counted.sum()
        variance = max(0.0, excess / (precision[counted].sum() + 1e-12))
        return np.asarray(effect * variance * precision / (variance * precision + 1))
