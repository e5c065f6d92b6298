"""A characteristic: one feature, cut into bands that hold every row exactly once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from math import inf
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import DTypeLike
from pydantic import model_validator

from rareselect.features.compute import Calculator
from rareselect.features.kinds import KINDS, Feature
from rareselect.features.spelling import level_test, negated, null_test
from rareselect.model.records import Frozen, number_text
from rareselect.stats.arrays import Floats, Ints


@dataclass(frozen=True)
class Band:
    """One line of a characteristic.

    Attributes:
        text: The band as a condition, such as `ltv >= 60 and ltv < 80`.
        label: The same without the feature's name, such as `60 to under 80`.
        lower, upper: The ends of a range. `holds_lower` and `holds_upper` say which are in it.
        values: The levels of a group, or the one missing code.
        points: 0 if the characteristic is not on the card.
        is_neutral: Whether its points are those of an average row, for want of evidence.
    """

    feature: str
    kind: Literal["range", "levels", "other", "code", "missing"]
    text: str
    label: str
    lower: float | None = None
    upper: float | None = None
    holds_lower: bool = False
    holds_upper: bool = False
    values: tuple[str, ...] = ()
    points: int = 0
    is_neutral: bool = False

    @property
    def features(self) -> tuple[str, ...]:
        return (self.feature,)


class Characteristic(Frozen):
    """A feature's bands, with whole points for each if the feature is on the card.

    The bands of a number are the ranges between its `cuts`, and a value on a cut belongs to the
    range above. Those of a category are its `groups` of levels, and then one for any other value.
    After these come a band for each of the missing `codes`, and last one for all other nulls.

    Attributes:
        strict: The positions of the cuts whose own value belongs to the range below, as in `> 0`.
        is_flag: Whether the feature is a yes or a no. Its one cut is then at 1.
        points: Of each band, in that order. A feature that is not on the card has none.
        neutral: The positions of the bands that were given an average row's points.
        against_trend: Whether the points run against the feature's own event rates.
    """

    feature: str
    cuts: tuple[float, ...] = ()
    strict: tuple[int, ...] = ()
    is_flag: bool = False
    groups: tuple[tuple[str, ...], ...] | None = None
    codes: tuple[str, ...] = ()
    points: tuple[int, ...] = ()
    neutral: tuple[int, ...] = ()
    against_trend: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        name, levels = self.feature, [level for group in self.groups or () for level in group]
        if self.is_category and self.cuts:
            raise ValueError(f'"{name}" has both cuts and groups')
        if any(low >= high for low, high in pairwise(self.edges)):
            raise ValueError(f'the cuts of "{name}" do not rise')
        if self.is_flag and self.edges != [(1, False)]:
            raise ValueError(f'the flag "{name}" is not cut at 1')
        if not all(self.groups or ()):
            raise ValueError(f'"{name}" has a group with no level')
        if any(len(set(each)) < len(each) for each in (levels, self.codes)):
            raise ValueError(f'"{name}" lists a level or a code twice')
        if len(self.points) not in (0, self.size):
            raise ValueError(f'"{name}" has {self.size} bands, but points for {len(self.points)}')
        return self

    @property
    def is_category(self) -> bool:
        return self.groups is not None

    @property
    def edges(self) -> list[tuple[float, bool]]:
        """Each cut, and whether it is strict."""
        return [(cut, k in self.strict) for k, cut in enumerate(self.cuts)]

    @property
    def value_bands(self) -> int:
        """How many of the bands, from the first, hold values and not nulls."""
        return len(self.groups or self.cuts) + 1

    @property
    def size(self) -> int:
        """The number of bands."""
        return self.value_bands + len(self.codes) + 1

    @property
    def turns(self) -> bool:
        """Whether the points of a number's ranges both rise and fall."""
        steps = np.diff(self.points[: len(self.cuts) + 1])
        return bool((steps > 0).any() and (steps < 0).any())

    @property
    def bands(self) -> tuple[Band, ...]:
        points = self.points or (0,) * self.size
        return tuple(
            replace(band, points=points[k], is_neutral=k in self.neutral)
            for k, band in enumerate([*self._value_bands(), *self._null_bands()])
        )

    def without_points(self) -> "Characteristic":
        return self.model_copy(update={"points": (), "neutral": (), "against_trend": False})

    def code_feature(self, code: str) -> Feature:
        """Return the flag that says whether a row holds one of the missing codes."""
        flag = Feature("code", "", (self.feature,), text=code)
        return replace(flag, name=KINDS["code"].name(flag))

    def band_of(
        self, calculator: Calculator, numbers: Floats | None = None, dtype: DTypeLike = np.int64
    ) -> Ints:
        """Return the band of each of the calculator's rows. Pass any `numbers` computed already."""
        if self.is_category:
            place = self.band_of_levels(calculator.category(self.feature)).astype(dtype, copy=False)
        else:
            numbers = calculator.values(self.feature) if numbers is None else numbers
            place = self.band_of_numbers(numbers, dtype)
        for position, code in enumerate(self.codes, self.value_bands):
            place[KINDS["code"].value(self.code_feature(code), calculator) > 0] = position
        return place

    def band_of_numbers(self, numbers: Floats, dtype: DTypeLike = np.int64) -> Ints:
        """Return each number's band. Every NaN is in the last, since it no longer shows a code."""
        # For the few cuts of a card, comparing with each is several times quicker than bisection.
        kind = np.min_scalar_type(self.size).type
        place = np.isnan(numbers).view(np.uint8) * kind(self.size - 1)
        for cut, is_strict in self.edges:
            is_above = np.greater if is_strict else np.greater_equal
            place += is_above(numbers, np.float64(cut)).view(np.uint8)
        return place.astype(dtype, copy=False)

    def band_of_levels(self, levels: pl.Series) -> Ints:
        """Return each level's band. Every null is in the last, since it no longer shows a code."""
        groups = self.groups or ()
        listed, bands = _listed(groups)
        position = levels.cast(listed, strict=False).to_physical().cast(pl.Int64).fill_null(-1)
        place: Ints = bands[position.to_numpy()]
        if levels.has_nulls():
            place[levels.is_null().to_numpy()] = self.size - 1
        return place

    def _value_bands(self) -> Iterator[Band]:
        name = self.feature
        if self.groups is None:
            ends = pairwise([(-inf, True), *self.edges, (inf, False)])
            ranges = [_range(name, *lower, *upper) for lower, upper in ends]
            if self.is_flag:
                ranges[0] = replace(ranges[0], text=negated(name), label="no")
                ranges[1] = replace(ranges[1], text=name, label="yes")
            yield from ranges
            return
        for group in self.groups:
            listed = ", ".join("'{}'".format(level.replace("'", "''")) for level in group)
            text = f"{name} in ({listed})" if len(group) > 1 else level_test(name, group[0])
            yield Band(name, "levels", text, listed, values=group)
        yield Band(name, "other", f"{name} is any other value", "any other value")

    def _null_bands(self) -> Iterator[Band]:
        name = self.feature
        for code in self.codes:
            yield Band(name, "code", self.code_feature(code).name, f"code {code}", values=(code,))
        rest = " in any other way" * bool(self.codes)
        yield Band(name, "missing", null_test(name) + rest, "missing" + rest)


@lru_cache(maxsize=256)
def _listed(groups: tuple[tuple[str, ...], ...]) -> tuple[pl.Enum, Ints]:
    """Return the groups' levels, and the band of each and then of any other."""
    bands = [k for k, group in enumerate(groups) for _ in group]
    return pl.Enum([level for group in groups for level in group]), np.array([*bands, len(groups)])


def _range(name: str, lower: float, skips_lower: bool, upper: float, holds_upper: bool) -> Band:
    low, high = number_text(lower), number_text(upper)
    above = f"{name} {'>' if skips_lower else '>='} {low}"
    below = f"{name} {'<=' if holds_upper else '<'} {high}"
    if lower == -inf and upper == inf:
        text, label = negated(null_test(name)), "any value"
    elif lower == upper:
        text, label = f"{name} = {low}", f"exactly {low}"
    elif lower == -inf:
        text, label = below, f"{high} or less" if holds_upper else f"under {high}"
    elif upper == inf:
        text, label = above, f"over {low}" if skips_lower else f"{low} or more"
    else:
        text = f"{above} and {below}"
        label = f"{'over ' * skips_lower}{low} to {'under ' * (not holds_upper)}{high}"
    return Band(name, "range", text, label, lower, upper, not skips_lower, holds_upper)
