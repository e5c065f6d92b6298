"""A scorecard: whole points, for bands or for rules, that a reader can add up by hand."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from rareselect.features.spelling import negated, null_test
from rareselect.model.bands import Band, Characteristic
from rareselect.model.records import Frozen, number_text
from rareselect.model.values import FeatureValues
from rareselect.stats.arrays import Flags

Operator = Literal[">=", "<", ">", "<=", "missing", "present", "yes", "no"]
Columns = Mapping[str, NDArray[Any]]

_COMPARISONS = {">=": np.greater_equal, "<": np.less, ">": np.greater, "<=": np.less_equal}


class Condition(Frozen):
    """A yes/no test of one feature.

    A null (NaN) fails a comparison unless `or_missing`. "yes" and "no" test a 0/1 flag.
    """

    feature: str
    op: Operator
    cut: float | None = None
    or_missing: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.op in _COMPARISONS) != (self.cut is not None):
            raise ValueError(f'The operator "{self.op}" does not go with cut = {self.cut}.')
        return self

    @property
    def tests_null(self) -> bool:
        """Whether the condition asks only if its feature is null."""
        return self.op in ("missing", "present")

    @property
    def text(self) -> str:
        """The condition as a card prints it."""
        name = self.feature
        if self.cut is not None:
            text = f"{name} {self.op} {number_text(self.cut)}"
            return f"({text} or {null_test(name)})" if self.or_missing else text
        test = null_test(name) if self.tests_null else name
        return test if self.op in ("yes", "missing") else negated(test)

    def holds(self, values: NDArray[Any]) -> Flags:
        """Return whether each of the feature's values passes the test."""
        if self.cut is not None:
            passed = _COMPARISONS[self.op](values, np.float64(self.cut))
            return passed | np.isnan(values) if self.or_missing else passed
        if self.op == "missing":
            return np.isnan(values)
        if self.op == "present":
            return ~np.isnan(values)
        return np.equal(values, 1 if self.op == "yes" else 0)


class Rule(Frozen):
    """One line of a card.

    It is worth `points` where all its conditions hold. With `value_of`, the points are per unit
    of that feature, and a null counts as `fill`.
    """

    conditions: tuple[Condition, ...] = ()
    value_of: str | None = None
    fill: float | None = None
    points: int

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.conditions) == (self.value_of is not None):
            raise ValueError("A rule has either conditions or value_of.")
        return self

    @property
    def text(self) -> str:
        """The rule as an expression in the style of SQL."""
        if self.value_of is None:
            return " and ".join(condition.text for condition in self.conditions)
        if self.fill is None:
            return self.value_of
        return f"coalesce({self.value_of}, {number_text(self.fill)})"

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that the rule reads."""
        if self.value_of is not None:
            return (self.value_of,)
        return tuple(dict.fromkeys(condition.feature for condition in self.conditions))

    def values(self, columns: Columns) -> NDArray[Any]:
        """Return what the points multiply: booleans, or float64 for `value_of`."""
        if self.value_of is not None:
            values = np.asarray(columns[self.value_of], dtype=np.float64)
            return values if self.fill is None else np.where(np.isnan(values), self.fill, values)
        first, *others = self.conditions
        passed = first.holds(columns[first.feature])
        for condition in others:
            passed &= condition.holds(columns[condition.feature])
        return passed


Line = Rule | Band


class Card(Frozen):
    """An intercept, and either banded characteristics or rules.

    A total above 0 predicts an event, and a total of exactly 0 does not.
    """

    intercept: int
    rules: tuple[Rule, ...] = ()
    characteristics: tuple[Characteristic, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rules and self.characteristics:
            raise ValueError("a card has either rules or characteristics")
        if not all(each.points for each in self.characteristics):
            raise ValueError("a characteristic on the card has no points")
        if len({each.feature for each in self.characteristics}) < len(self.characteristics):
            raise ValueError("a characteristic is on the card twice")
        return self

    @property
    def size(self) -> int:
        """The number of characteristics, or of rules."""
        return len(self.characteristics or self.rules)

    @property
    def lines(self) -> tuple[Line, ...]:
        """The rules, or else the bands of one characteristic after another."""
        return self.rules or tuple(band for each in self.characteristics for band in each.bands)

    @property
    def spans(self) -> list[slice]:
        """The positions in `lines` of each characteristic's bands."""
        ends = accumulate((each.size for each in self.characteristics), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def is_whole(self) -> bool:
        """Whether every total is a whole number, because no points multiply a value."""
        return all(rule.value_of is None for rule in self.rules)

    @property
    def categories(self) -> tuple[str, ...]:
        """The features whose levels it reads directly."""
        return tuple(each.feature for each in self.characteristics if each.is_category)

    @property
    def numbers(self) -> tuple[str, ...]:
        """The features that it reads as numbers."""
        return tuple(name for name in self.features if name not in self.categories)

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that the card reads, in order of first use."""
        read = (name for rule in self.rules for name in rule.features)
        return tuple(dict.fromkeys([*read, *(each.feature for each in self.characteristics)]))

    def total(self, columns: Columns, rows: int) -> NDArray[Any]:
        """Return each row's points: the intercept, and then each band's or rule's.

        The result is int64, or float64 if any rule takes a feature's own value.
        """
        if self.characteristics:
            read = columns if isinstance(columns, FeatureValues) else FeatureValues(columns, rows)
            points = np.full(rows, self.intercept, np.int64)
            for each in self.characteristics:
                points += np.take(each.points, read.band_of(each), mode="clip")
            return points
        if not self.is_whole:
            total = np.full(rows, self.intercept, np.float64)
            for rule in self.rules:
                total += rule.values(columns) * np.float64(rule.points)
            return total
        # The narrowest type that holds every sum is several times quicker than int64.
        kind = np.min_scalar_type(-1 - sum(abs(rule.points) for rule in self.rules)).type
        points = np.zeros(rows, kind)
        for rule in self.rules:
            points += rule.values(columns).view(np.int8) * kind(rule.points)
        return points.astype(np.int64) + self.intercept
