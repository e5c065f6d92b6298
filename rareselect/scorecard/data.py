"""The training rows that a scorecard is fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.errors import DataError
from rareselect.model.bands import Characteristic
from rareselect.model.card import Card, Rule
from rareselect.stats.arrays import Flags, Floats, Ints

MOST_CARD_ROWS = 100_000
_WEIGHT_BITS = 36


@dataclass(frozen=True)
class CardInput:
    """One feature, in the data's own units."""

    name: str  # as the card prints it
    values: Floats  # (rows,), with NaN for null
    is_flag: bool = False  # whether it is a 0/1 indicator with no nulls
    sign: Literal["+", "-"] | None = None  # "+" if a higher value may only add risk; "-", lower it
    size: int = 1  # how many features it takes to spell it out
    asks_missing: bool = True  # whether "is missing" may be a condition of its own

    @property
    def required_sign(self) -> int:
        """1 or -1 if the points for high values must have that sign, and 0 if either will do."""
        return {"+": 1, "-": -1, None: 0}[self.sign]


@dataclass(frozen=True)
class Subject:
    """A number or a category that a banded card could ask about."""

    name: str
    values: Floats  # (rows,): numbers, or positions in `levels`, with NaN for null
    levels: tuple[str, ...] | None = None  # of a category
    codes: Mapping[str, Flags] = field(default_factory=dict)  # the rows with each missing code
    is_flag: bool = False  # whether it is a yes or a no
    sign: int = 0  # 1 if higher values may only add risk, -1 if they may only lower it
    size: int = 1  # how many features it takes to spell it out
    asks_missing: bool = True  # whether its nulls may have points of their own
    barred_levels: frozenset[str] = frozenset()  # those that `features.exclude` rules out
    level_signs: Mapping[str, int] = field(default_factory=dict)  # from `scorecard.signs`
    is_survivor: bool = False  # whether the selection kept it

    def band_of(self, characteristic: Characteristic) -> Ints:
        """Return the band of each row, as the fitted characteristic would from the raw data."""
        if self.levels is None:
            band = characteristic.band_of_numbers(self.values)
        else:
            bands = characteristic.band_of_levels(pl.Series([*self.levels, None], dtype=pl.String))
            band = bands[np.nan_to_num(self.values, nan=len(self.levels)).astype(np.intp)]
        for place, code in enumerate(characteristic.codes, characteristic.value_bands):
            band[self.codes[code]] = place
        return band


@dataclass(frozen=True)
class CardData:
    """The sampled rows, and the features that rules may be cut from.

    The weights may be any non-negative numbers, and only their ratios matter. Rows that weigh
    nothing are dropped, so that they count as support for no rule. Raises `DataError` unless both
    events and non-events remain.
    """

    inputs: tuple[CardInput, ...]  # with distinct names
    products: tuple[tuple[int, ...], ...]  # positions in `inputs`; each product gives "and" rules
    label: Flags  # (rows,), true for an event
    weight: (
        Floats  # (rows,), the sampling weights; they are rescaled so that the heaviest event has 1
    )
    repeated_entities: bool = False  # whether one entity can give several rows
    preselected: bool = False  # whether the inputs were chosen by their fit to these rows
    given: tuple[Rule, ...] = ()  # the rules that must be on the card; 0 points are to be fitted
    given_inputs: tuple[CardInput, ...] = ()  # the features that only those rules may read
    intercept: int | None = None  # if it is given
    clusters: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # (rows,), the entities
    subjects: tuple[Subject, ...] = ()  # the features to band; their rows must all have weight

    def __post_init__(self) -> None:
        kept = self.weight > 0
        if self.label[kept].all() or not self.label[kept].any():
            raise DataError("A scorecard needs both events and non-events among the training rows.")
        put = partial(object.__setattr__, self)
        if not len(self.clusters):
            put("clusters", np.arange(len(kept)))
        if not kept.all():
            for name in ("inputs", "given_inputs"):
                put(name, tuple(replace(x, values=x.values[kept]) for x in getattr(self, name)))
            put("label", self.label[kept])
            put("clusters", self.clusters[kept])
        # Rounding removes the last bits, which depend on the weights' scale and could break ties.
        weight = self.weight[kept]
        fraction, exponent = np.frexp(weight / weight[self.label].max())
        put("weight", np.ldexp(np.rint(fraction * 2.0**_WEIGHT_BITS), exponent - _WEIGHT_BITS))

    @property
    def columns(self) -> dict[str, Floats]:
        """The inputs by name, as `Card.total` takes them."""
        return {feature.name: feature.values for feature in (*self.inputs, *self.given_inputs)}

    def total(self, card: Card) -> NDArray[Any]:
        """Return a card's total on each row."""
        if not card.characteristics:
            return card.total(self.columns, len(self.label))
        subjects = {each.name: each for each in self.subjects}
        added = (np.take(k.points, subjects[k.feature].band_of(k)) for k in card.characteristics)
        return np.asarray(card.intercept + sum(added))
