"""The kinds that read only the row itself: columns, derived values and ratios."""

import numpy as np
import polars as pl

from rareselect.expressions.parse import Expression, parse_expression
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.values import Value
from rareselect.expressions.to_polars import evaluate
from rareselect.expressions.to_sql import translate
from rareselect.features.kinds.base import Feature, FeatureKind, Typed, finite
from rareselect.features.kinds.protocols import Query, Rows
from rareselect.stats.arrays import Floats


class Raw(Typed):
    """A column of the data, with null for whatever means missing."""

    sources = 0

    def series(self, feature: Feature, rows: Rows) -> pl.Series:
        raw = rows.block.raw[feature.name].alias(feature.name)
        return rows.columns[feature.name].clean(raw)

    def sql(self, feature: Feature, query: Query) -> Value:
        return query.column(feature.name)


class Derived(Typed):
    """The value of the row-wise SQL expression in `text`, which reads the sources."""

    sources = None
    note = (
        "In a derived value, arithmetic or a comparison with a missing value is missing, and so is "
        "a division by zero. True counts as 1, and false as 0."
    )

    def expression(self, feature: Feature) -> Expression:
        return parse_expression(feature.text, f"features.derived.{feature.name}")

    def series(self, feature: Feature, rows: Rows) -> pl.Series:
        sources = {name: rows.series(name) for name in feature.sources}
        return evaluate(self.expression(feature), sources)

    def sql(self, feature: Feature, query: Query) -> Value:
        sources = {name: query.typed(name) for name in feature.sources}
        return translate(self.expression(feature), query.steps, sources)


class Ratio(FeatureKind):
    """The first source divided by the second."""

    sources, has_operator = 2, True
    phrase = "the ratio of {0} to {1}"
    note = (
        "A ratio is the first value divided by the second. It is missing if either is missing, "
        "or if the second is zero."
    )

    def name(self, feature: Feature) -> str:
        return " / ".join(feature.sources)

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return finite(np.divide(*map(rows.values, feature.sources)))

    def sql(self, feature: Feature, query: Query) -> Node:
        return query.target.ratio(*map(query.number, feature.sources))
