"""The kinds that summarise an entity's whole past, up to and including the row's own period."""

from collections.abc import Iterable

import numpy as np
from sqlglot import exp

from rareselect.config.features import FeaturesConfig
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.features.kinds.base import Feature, FeatureKind, Traits
from rareselect.features.kinds.lags import Last
from rareselect.features.kinds.moments import ArraySums, less_mean
from rareselect.features.kinds.protocols import Query, Rows
from rareselect.panel.timeline import reduce_windows, sum_windows
from rareselect.stats.arrays import Flags, Floats


class Lifetime(FeatureKind):
    """A summary of all the entity's rows so far.

    A fitted model gives it the `reach` of training's longest history. Otherwise a maximum, say,
    would keep rising as the data grew longer, though nothing else had changed.
    """

    reads_whole_past = True
    note = (
        '"So far" runs from the entity\'s first row in the data up to and including this '
        "{period}, but no further back than the longest history that training had. It skips "
        "missing values, and the result is missing if there has been no value."
    )

    def name(self, feature: Feature) -> str:
        return f"{feature.kind}({', '.join(feature.sources)})"

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        return (0,) if config.lifetime else ()


class MaxEver(Lifetime):
    """The highest value so far."""

    keeps_sign = True
    phrase = "the highest {noun} so far"

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return reduce_windows(
            np.fmax, rows.everywhere(feature.source), *rows.lifetime(feature.reach)
        )

    def sql(self, feature: Feature, query: Query) -> Node:
        value = query.number(feature.source)
        return query.history.window(exp.Max, value, feature.reach or None, value)


class MinEver(Lifetime):
    """The lowest value so far."""

    keeps_sign = True
    phrase = "the lowest {noun} so far"

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return reduce_windows(
            np.fmin, rows.everywhere(feature.source), *rows.lifetime(feature.reach)
        )

    def sql(self, feature: Feature, query: Query) -> Node:
        value = query.number(feature.source)
        return query.history.window(exp.Min, value, feature.reach or None, value)


class LessOwnMean(Lifetime):
    """The latest known value, minus the mean of all the values so far."""

    keeps_sign = True
    phrase = "the latest known {noun} minus its own average so far"

    def value(self, feature: Feature, rows: Rows) -> Floats:
        values, latest = rows.everywhere(feature.source), Last().value(feature, rows)
        return less_mean(ArraySums(*rows.lifetime(feature.reach)), values, latest)

    def sql(self, feature: Feature, query: Query) -> Node:
        latest = query.steps.named(Last().sql(feature, query), "latest")
        sums = query.sums(feature.reach or None)
        return less_mean(sums, query.number(feature.source), latest)


class PeriodsSincePositive(Lifetime):
    """The periods since the source was last above zero, or true. It is null if it never was."""

    reverses_sign = True
    phrase = "the number of {period}s since {0} was last above zero or true"
    note = (
        "The {period}s since a value was above zero are 0 if it is so now, and missing if it "
        "never was."
    )

    def informs(self, source: Traits) -> bool:
        return source.has_positives and (source.has_others or source.has_nulls)

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return _since(feature, rows, rows.everywhere(feature.source) > 0)

    def sql(self, feature: Feature, query: Query) -> Node:
        is_positive = n.below(query.target.number(0), query.number(feature.source))
        return query.history.since(is_positive, feature.reach or None)


class PeriodsSinceSeen(Lifetime):
    """The periods since the source last had a value. It is null if it never had one."""

    phrase = "the number of {period}s since {0} last had a value"
    note = (
        "The {period}s since there was a value are 0 if there is one now, and missing if there "
        "never was one."
    )

    def informs(self, source: Traits) -> bool:
        return source.has_nulls

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return _since(feature, rows, ~np.isnan(rows.everywhere(feature.source)))

    def sql(self, feature: Feature, query: Query) -> Node:
        is_seen = n.negated(n.is_null(query.number(feature.source)))
        return query.history.since(is_seen, feature.reach or None)


class ShareSeen(Lifetime):
    """The share of the entity's rows so far in which the source has a value."""

    phrase = "the share of the entity's rows so far in which {0} has a value"
    note = "A share of rows runs from 0 to 1, and counts this {period}'s row."

    def informs(self, source: Traits) -> bool:
        return source.has_nulls

    def value(self, feature: Feature, rows: Rows) -> Floats:
        oldest, newest = rows.lifetime(feature.reach)
        seen = sum_windows(~np.isnan(rows.everywhere(feature.source)), oldest, newest)
        return seen / (newest - oldest + 1)

    def sql(self, feature: Feature, query: Query) -> Node:
        is_seen = query.flag(n.negated(n.is_null(query.number(feature.source))))
        seen, rows = (
            query.history.total(each, feature.reach or None)
            for each in (is_seen, query.target.number(1))
        )
        return query.target.ratio(seen, rows)


class EntityAge(Lifetime):
    """The periods since the entity's first row in the data."""

    sources = 0
    phrase = "the number of {period}s since the entity's first row in the data"
    note = "The {period}s since an entity's first row are 0 in that row."

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return rows.timeline.elapsed(*rows.lifetime(feature.reach))

    def sql(self, feature: Feature, query: Query) -> Node:
        return query.history.age(feature.reach or None)


def _since(feature: Feature, rows: Rows, marked: Flags) -> Floats:
    """Return the periods since the latest marked row, or NaN if none is within reach."""
    periods = rows.timeline.since(marked, rows.positions)
    return np.where(periods < feature.reach, periods, np.nan) if feature.reach else periods
