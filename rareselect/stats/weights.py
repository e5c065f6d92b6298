"""Turn sums of sampling weights into the numbers of rows that they are worth as evidence.

Sampling weights may be at any scale, so a weighted sum says nothing of how much was seen. Dividing
it by the typical weight, sum(w²) / sum(w), gives Kish's effective number of rows. Events and
non-events each have their own typical weight, since they are usually sampled at different rates.
"""

from typing import NamedTuple, Self

import numpy as np

from rareselect.stats.arrays import Flags, Floats, Ints


class TypicalWeights(NamedTuple):
    """The typical weight of a non-event and of an event. Without weights, both are 1."""

    non_event: float = 1.0
    event: float = 1.0

    @classmethod
    def of(cls, sums: Floats) -> Self:
        """Return those of the rows with these `class_sums`. An empty class takes the other's."""
        totals, squares = sums
        overall = squares.sum() / totals.sum() if totals.any() else 1.0
        return cls(*(float(s / t if t else overall) for t, s in zip(totals, squares, strict=True)))

    @property
    def ratio(self) -> float:
        """How many times as heavy a non-event is as an event."""
        return self.non_event / self.event


UNWEIGHTED = TypicalWeights()


def class_sums(label: Flags | Ints, weight: Floats | None) -> Floats:
    """Return the sums of the weights and of their squares, with shape (2 powers, 2 labels)."""
    if weight is None:
        return np.array([np.bincount(label, minlength=2)] * 2, float)
    return np.array([np.bincount(label, each, 2) for each in (weight, weight**2)], float)


def weighted_counts(place: Ints, weight: Floats | None, places: int = 0) -> Floats:
    """Return the total weight at each place. Without weights, these are counts of type int64."""
    if weight is None and place.dtype == np.uint8 and 0 < 256 * places < len(place):
        # Reading two bytes as one number halves the work.
        even = len(place) & ~1
        pairs = np.ascontiguousarray(place[:even]).view(np.uint16)
        both = np.bincount(pairs, minlength=256 * places).reshape(places, 256)[:, :places]
        return np.asarray(both.sum(0) + both.sum(1) + np.bincount(place[even:], minlength=places))
    counts = np.bincount(place, weight, places)
    return counts.astype(np.int64 if weight is None else np.float64, copy=False)  # even if empty


def add_counts_to(total: Floats, place: Ints, weight: Floats | None) -> None:
    """Add each row's weight, or 1, at its place in the flattened `total`."""
    if 4 * total.size < len(place):
        total += weighted_counts(place, weight, total.size).reshape(total.shape)
    else:  # the work must not grow with the size of the total
        np.add.at(total.reshape(-1), place, total.dtype.type(1) if weight is None else weight)


def population_rate(sample_rate: Floats, ratio: Floats | float) -> Floats:
    """Undo a sampling after which a non-event weighs `ratio` times as much as an event."""
    return sample_rate / (sample_rate + (1 - sample_rate) * ratio)
