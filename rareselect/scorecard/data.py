"""The training rows that a scorecard is fitted to."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rareselect.model.card import Rule
from rareselect.stats.arrays import Flags, Floats, Ints

MOST_CARD_ROWS = 100_000


@dataclass(frozen=True)
class CardInput:
    """One feature, in the data's own units."""

    name: str  # as the card prints it
    values: Floats  # (rows,), with NaN for null
    is_flag: bool = False  # whether it is a 0/1 indicator with no nulls
    sign: Literal["+", "-"] | None = None  # "+" if a higher value may only add risk; "-", lower it
    size: int = 1  # how many features it takes to spell it out
    asks_missing: bool = True  # whether "is missing" may be a condition of its own


@dataclass(frozen=True)
class CardData:
    """The sampled rows, and the features that rules may be cut from."""

    inputs: tuple[CardInput, ...]  # with distinct names
    products: tuple[tuple[int, ...], ...]  # positions in `inputs`; each product gives "and" rules
    label: Flags  # (rows,), true for an event
    weight: Floats  # (rows,), the sampling weights
    repeated_entities: bool = False  # whether one entity can give several rows
    preselected: bool = False  # whether the inputs were chosen by their fit to these rows
    given: tuple[Rule, ...] = ()  # the rules that must be on the card; 0 points are to be fitted
    given_inputs: tuple[CardInput, ...] = ()  # the features that only those rules may read
    intercept: int | None = None  # if it is given
    clusters: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # (rows,), for a guide

    @property
    def columns(self) -> dict[str, Floats]:
        """The inputs by name, as `Card.total` takes them."""
        return {feature.name: feature.values for feature in (*self.inputs, *self.given_inputs)}
