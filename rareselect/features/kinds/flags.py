"""The kinds that are 1 where their source has a level, a missing code or a null."""

import datetime as dt

import numpy as np

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.values import Value, moment
from rareselect.features.kinds.base import Feature, FeatureKind
from rareselect.features.kinds.protocols import Query, Rows
from rareselect.features.spelling import level_test, null_test
from rareselect.source.values import code_number
from rareselect.stats.arrays import Floats


def is_missing(value: Value) -> Node:
    """Test in SQL for a null, or for blank text."""
    return n.is_null(
        n.call("NULLIF", value.node, n.text("")) if value.kind == "text" else value.node
    )


class Level(FeatureKind):
    """1 where the source, as a category, is `text`, and otherwise 0."""

    is_flag = has_operator = tests_source = True
    phrase, denial = '{0} is "{text}"', '{0} is missing or anything but "{text}"'

    def name(self, feature: Feature) -> str:
        return level_test(feature.source, feature.text)

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return (rows.category(feature.source) == feature.text).fill_null(False).to_numpy() * 1.0

    def sql(self, feature: Feature, query: Query) -> Node:
        return query.flag(self.test(feature.source, feature.text, query))

    def test(self, source: str, level: str, query: Query) -> Node:
        """Compare in the source's own type, because databases print values differently."""
        number, value = query.target.number, query.typed(source)
        match value.kind:
            case "text":
                return n.equal(value.node, n.text(level))
            case "boolean":
                return value.node if level == "true" else n.negated(value.node)
            case "date" | "timestamp":
                return n.equal(value.node, number(moment(dt.datetime.fromisoformat(level))))
        column, code = query.columns[source], float(level)
        if column.kind == "integer" and abs(code) >= 2**53:
            return n.equal(query.stored_text(source), n.text(level))
        codes = dict.fromkeys([code, float(np.float32(code))] if column.float32 else [code])
        return n.among(value.node, map(number, codes))


class Missing(FeatureKind):
    """1 where the source is null, and otherwise 0."""

    is_flag = has_operator = tests_source = True
    phrase, denial = "{0} is missing", "{0} is not missing"

    def name(self, feature: Feature) -> str:
        return null_test(feature.source)

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return rows.is_null(feature.source).astype(np.float64)

    def sql(self, feature: Feature, query: Query) -> Node:
        return query.flag(is_missing(query.typed(feature.source)))


class Code(Level):
    """1 where the source, a column, holds the missing code `text`, and otherwise 0."""

    phrase, denial = "{0} holds the code {text}", "{0} does not hold the code {text}"

    def name(self, feature: Feature) -> str:
        is_word = code_number(feature.text) is None
        return super().name(feature) if is_word else f"{feature.source} = {feature.text}"

    def value(self, feature: Feature, rows: Rows) -> Floats:
        raw = rows.block.raw[feature.source].gather(rows.positions).alias(feature.source)
        return rows.columns[feature.source].has_code(raw, feature.text).to_numpy() * 1.0

    def sql(self, feature: Feature, query: Query) -> Node:
        return query.flag(query.has_code(feature.source, feature.text))
