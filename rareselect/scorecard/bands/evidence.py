"""What the real labels say of a set of rows: whether it has support, and how risky it is."""

from functools import cached_property

import numpy as np

from rareselect.scorecard.data import CardData
from rareselect.scorecard.loss import likelihood_weights
from rareselect.stats.arrays import Flags, Floats, Ints

# A level counts towards the variance of the levels' effects if it expects so many events.
_FEWEST_EXPECTED = 1.0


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
        self.data, self.min_events = data, min_events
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
