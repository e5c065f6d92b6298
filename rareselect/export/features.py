"""Features in SQL, with the values that features/compute.py gives them."""

import datetime as dt
from functools import cached_property

import numpy as np
from sqlglot import exp

from rareselect.export.history import History
from rareselect.expressions.parse import parse_expression
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import Value, as_number, moment
from rareselect.expressions.to_sql import translate
from rareselect.features.definitions import Feature
from rareselect.model.model import Model
from rareselect.panel.sql_columns import clean, stored


class Features:
    """Adds each feature to the steps, once, when it is first asked for."""

    def __init__(self, steps: Steps, model: Model) -> None:
        self.steps, self._model = steps, model
        self._known: dict[Feature, Value] = {}

    def number(self, feature: Feature) -> Node:
        """The feature as a finite float64, or null."""
        return self.steps.named(as_number(self._typed(feature)), feature.name)

    @cached_property
    def _history(self) -> History:
        return History(self.steps, self._model.keys)

    def _typed(self, feature: Feature) -> Value:
        if feature not in self._known:
            if feature.kind == "column":
                value = clean(self.steps, self._model.columns[feature.name])
            elif feature.kind == "derived":
                value = self._derived(feature)
            else:
                value = Value(self._built(feature), "number")
            self._known[feature] = Value(self.steps.named(value.node, feature.name), value.kind)
        return self._known[feature]

    def _derived(self, feature: Feature) -> Value:
        key = f"features.derived.{feature.name}"
        sources = {source.name: self._typed(source) for source in feature.sources}
        return translate(parse_expression(feature.text, key), self.steps, sources)

    def _built(self, feature: Feature) -> Node:
        target, source, periods = self.steps.target, feature.sources[0], feature.periods
        if feature.kind in ("level", "missing"):
            is_level = feature.kind == "level"
            test = self._is(source, feature.text) if is_level else self._is_missing(source)
            return n.case((test, target.number(1)), default=target.number(0))
        value = self.number(source)
        match feature.kind:
            case "ratio":
                return target.ratio(value, self.number(feature.sources[1]))
            case "last":
                return self._history.last(value)
            case "mean":
                return self._history.mean(value, periods, source.name)
            case "max":
                return self._history.largest(value, periods)
        earlier = self._history.lag(value, periods, source.name)
        return earlier if feature.kind == "lag" else target.arithmetic(exp.Sub, value, earlier)

    def _is_missing(self, source: Feature) -> Node:
        return n.is_null(self._typed(source).node)

    def _is(self, source: Feature, level: str) -> Node:
        """Read the level in the source's type, since each database prints values its own way."""
        target, value = self.steps.target, self._typed(source)
        match value.kind:
            case "text":
                return n.equal(value.node, n.text(level))
            case "boolean":
                return value.node if level == "true" else n.negated(value.node)
            case "date" | "timestamp":
                return n.equal(value.node, target.number(moment(dt.datetime.fromisoformat(level))))
        column, number = self._model.columns[source.name], float(level)
        if column.kind == "integer" and abs(number) >= 2**53:
            return n.equal(stored(self.steps, column.name, "text"), n.text(level))
        number = float(np.float32(number)) if column.float32 else number
        return n.equal(value.node, target.number(number))
