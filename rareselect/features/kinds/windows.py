"""The kinds that summarise a fixed number of periods."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np
from sqlglot import exp

from rareselect.config.features import FeaturesConfig, Summary
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.features.kinds.base import Feature, FeatureKind, Traits, finite
from rareselect.features.kinds.moments import ArraySums, standard_deviation, summed
from rareselect.features.kinds.protocols import Query, Rows
from rareselect.panel.timeline import sum_windows
from rareselect.stats.arrays import Floats


class Window(FeatureKind):
    """A summary of the source's values in the `periods` periods that end with the row's own."""

    keeps_sign = True
    summary: ClassVar[Summary | None] = None  # the word of features.summaries that asks for it
    note = (
        "A highest, lowest or average value over the last few {period}s skips those with no row "
        "or a missing value. It is missing only if none of them has a value."
    )

    def name(self, feature: Feature) -> str:
        return f"{feature.kind}({feature.source}, {feature.periods})"

    def history(self, feature: Feature) -> int:
        return feature.periods - 1

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        return set(config.windows) - {1} if self.summary in (None, *config.summaries) else ()


class Max(Window):
    """The highest value in the window."""

    summary = "max"
    phrase = "the highest {noun} in the last {span} (this one included)"

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return rows.window(feature.periods).reduce(np.fmax, rows.everywhere(feature.source))

    def sql(self, feature: Feature, query: Query) -> Node:
        value = query.number(feature.source)
        return query.history.window(exp.Max, value, feature.periods, value)


class Min(Window):
    """The lowest value in the window."""

    summary = "min"
    phrase = "the lowest {noun} in the last {span} (this one included)"

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return rows.window(feature.periods).reduce(np.fmin, rows.everywhere(feature.source))

    def sql(self, feature: Feature, query: Query) -> Node:
        value = query.number(feature.source)
        return query.history.window(exp.Min, value, feature.periods, value)


class TimesPositive(Window):
    """The number of the window's periods in which the source is above zero, or true."""

    summary = "count"
    phrase = "the number of the last {span} (this one included) with {0} above zero or true"
    note = "In a number of {period}s, one with no row or a missing value is not counted."

    def informs(self, source: Traits) -> bool:
        return source.has_positives and (source.has_others or source.has_nulls)

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return sum_windows(rows.everywhere(feature.source) > 0, *rows.window(feature.periods))

    def sql(self, feature: Feature, query: Query) -> Node:
        is_positive = n.below(query.target.number(0), query.number(feature.source))
        return query.history.total(query.flag(is_positive), feature.periods)


class Sum(Window):
    """The sum of the values that the window has, or null if it has none."""

    summary = "sum"
    phrase = "the total {noun} in the last {span} (this one included)"
    note = (
        "A total over the last few {period}s skips those with no row or a missing value. It is "
        "missing only if none of them has a value."
    )

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return summed(ArraySums(*rows.window(feature.periods)), rows.everywhere(feature.source))

    def sql(self, feature: Feature, query: Query) -> Node:
        return summed(query.sums(feature.periods), query.number(feature.source))


class StandardDeviation(Window):
    """The sample standard deviation of the window's values, or null if it has fewer than two."""

    summary, keeps_sign = "sd", False
    phrase = "the standard deviation of {0} in the last {span} (this one included)"
    note = (
        "A standard deviation divides by n - 1, where n is the number of {period}s that have a "
        "value. It is missing if fewer than two do."
    )

    def informs(self, source: Traits) -> bool:
        return not source.is_flag  # the mean of a flag already determines its deviation

    def value(self, feature: Feature, rows: Rows) -> Floats:
        values, sums = rows.everywhere(feature.source), ArraySums(*rows.window(feature.periods))
        lowest, highest = Min().value(feature, rows), Max().value(feature, rows)
        return standard_deviation(sums, values, lowest, highest)

    def sql(self, feature: Feature, query: Query) -> Node:
        value = query.number(feature.source)
        sums = query.sums(feature.periods)
        lowest, highest = (
            query.steps.named(k.sql(feature, query), "bound") for k in (Min(), Max())
        )
        return standard_deviation(sums, value, lowest, highest)


class Mean(Window):
    """The mean of the values that the window has.

    A database may add the values in any order, and the rounding of the last bit can decide a rule
    such as `mean >= 0.3`. So each value is split into whole millionths, whose sum is exact in any
    order, and a small remainder. The mean of 0.1, 0.2 and 0.6 is then exactly 0.3.
    """

    summary = "mean"
    _UNITS = 1e6
    phrase = "the average {noun} in the last {span} (this one included)"

    def _largest(self, feature: Feature) -> float:
        """Return the size from which a window's millionths might not add up exactly."""
        return 2.0**52 / self._UNITS / feature.periods

    def value(self, feature: Feature, rows: Rows) -> Floats:
        values, windows = rows.everywhere(feature.source), rows.window(feature.periods)
        units, largest = values * self._UNITS, self._largest(feature)
        np.floor(np.add(units, 0.5, out=units), out=units)
        if -largest < values.min(initial=0) and values.max(initial=0) < largest:  # so none is null
            rest, count = values - units / self._UNITS, windows.sizes
        else:
            present, units = ~np.isnan(values), np.where(np.abs(values) < largest, units, 0)
            rest = np.where(present, values - units / self._UNITS, 0)
            count = windows.total(present * 1.0)
        mean = windows.total(units)
        mean /= count * self._UNITS
        if (rest != 0).any():
            mean += windows.reduce(np.add, rest) / count
        return finite(mean)

    def sql(self, feature: Feature, query: Query) -> Node:
        target, named, value = query.target, query.steps.named, query.number(feature.source)
        per_unit = target.number(self._UNITS)

        def total(term: Node, hint: str) -> Node:
            once = query.history.once(term := named(term, hint))
            return named(query.history.window(exp.Sum, once, feature.periods, term), f"sum {hint}")

        is_small = n.below(n.absolute(value), target.number(self._largest(feature)))
        nearest = target.floor(n.add(n.multiply(value, per_unit), target.number(0.5)))
        units = named(n.case((is_small, nearest), default=target.number(0)), "millionths")
        count = total(n.case((n.negated(n.is_null(value)), target.number(1))), "values")
        rest = total(n.subtract(value, target.divide(units, per_unit)), "rest")
        whole = target.divide(total(units, "millionths"), n.multiply(count, per_unit))
        return n.add(whole, target.ratio(rest, count))
