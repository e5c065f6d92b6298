"""The kinds that read one earlier row of the same entity."""

from collections.abc import Iterable

import numpy as np
from sqlglot import exp

from rareselect.config.features import FeaturesConfig
from rareselect.expressions.sql.nodes import Node
from rareselect.features.kinds.base import Feature, FeatureKind, finite
from rareselect.features.kinds.protocols import Query, Rows
from rareselect.stats.arrays import Floats


class Last(FeatureKind):
    """The source's latest value, in the row's own period or before it."""

    keeps_sign = reads_whole_past = True
    phrase = "the latest known {noun}"
    note = (
        "The latest known value is this {period}'s, or else the most recent one before it. "
        "It is missing if there has been none within the longest history that training had."
    )

    def name(self, feature: Feature) -> str:
        return f"last({feature.source})"

    def value(self, feature: Feature, rows: Rows) -> Floats:
        values = rows.everywhere(feature.source)
        stops = ~np.isnan(values) | rows.timeline.first
        latest = np.maximum.accumulate(np.arange(len(values)) * stops)[rows.positions]
        oldest, _ = rows.lifetime(feature.reach)
        return np.where(latest >= oldest, values[latest], np.nan)

    def sql(self, feature: Feature, query: Query) -> Node:
        return query.history.last(query.number(feature.source), feature.reach or None)


class Lag(FeatureKind):
    """The source `periods` calendar periods before the row."""

    keeps_sign = True
    phrase = "the value of {0} {span} ago"
    note = (
        "An earlier value goes by the calendar, not by rows. It is missing if the entity has no "
        "row in that {period}, as before its first one, or if the value was missing then."
    )

    def name(self, feature: Feature) -> str:
        return f"{feature.kind}({feature.source}, {feature.periods})"

    def history(self, feature: Feature) -> int:
        return feature.periods

    def spans(self, feature: Feature) -> list[tuple[int, int]]:
        return [(feature.periods, feature.periods)]

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        return config.lags

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return rows.lag(feature.source, feature.periods)

    def sql(self, feature: Feature, query: Query) -> Node:
        return query.history.lag(query.number(feature.source), feature.periods, feature.source)


class Change(Lag):
    """The source's value now, minus its value `periods` periods before."""

    phrase = "the change in {0} since {span} ago"
    note = (
        "A change is this {period}'s value minus the earlier one, so a fall is negative. It is "
        "missing if either is missing, or if the entity has no row in the earlier {period}."
    )

    def spans(self, feature: Feature) -> list[tuple[int, int]]:
        return [(0, 0), *super().spans(feature)]

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        return config.changes

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return finite(
            rows.everywhere(feature.source)[rows.positions] - super().value(feature, rows)
        )

    def sql(self, feature: Feature, query: Query) -> Node:
        now, before = query.number(feature.source), super().sql(feature, query)
        return query.target.arithmetic(exp.Sub, now, before)
