"""Compute a catalog's features as the columns of a query."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import Value, as_number
from rareselect.features.catalog import Catalog
from rareselect.features.kinds import KINDS
from rareselect.features.kinds.moments import Sums
from rareselect.panel.keys import Keys
from rareselect.source.values import Column
from rareselect.sql.float32 import read_column
from rareselect.sql.history import History
from rareselect.sql.raw_columns import has_code, stored


class SqlCalculator:
    """Adds each feature to the steps of a query, once, when it is first asked for.

    This is the `Query` that feature kinds are given, and that protocol describes its methods.
    """

    def __init__(self, steps: Steps, catalog: Catalog, keys: Keys) -> None:
        self.steps, self.target, self.catalog, self._keys = steps, steps.target, catalog, keys
        self.columns: Mapping[str, Column] = catalog.columns
        self._known: dict[str, Value] = {}

    @cached_property
    def history(self) -> History:
        return History(self.steps, self._keys)

    def typed(self, name: str) -> Value:
        for feature in self.catalog.lineage([name], self._known):
            made = KINDS[feature.kind].sql(feature, self)
            value = made if isinstance(made, Value) else Value(made, "number")
            node = self.steps.named(value.node, feature.name)
            self._known[feature.name] = Value(node, value.kind)
        return self._known[name]

    def number(self, name: str) -> Node:
        return self.steps.named(as_number(self.typed(name)), name)

    def flag(self, condition: Node) -> Node:
        return n.case((condition, self.target.number(1)), default=self.target.number(0))

    def column(self, name: str) -> Value:
        return read_column(self.steps, self.columns[name])

    def stored_text(self, name: str) -> Node:
        return stored(self.steps, name, "text")

    def has_code(self, name: str, code: str) -> Node:
        return has_code(self.steps, self.columns[name], code)

    def sums(self, periods: int | None) -> Sums[Node]:
        return SqlSums(self.steps, self.history, periods)


@dataclass(frozen=True)
class SqlSums:
    """The `Sums` of a query, over the last so many periods, or with None the whole past."""

    steps: Steps
    history: History
    periods: int | None

    def number(self, value: float) -> Node:
        return self.steps.target.number(value)

    def add(self, left: Node, right: Node) -> Node:
        return n.add(left, right)

    def subtract(self, left: Node, right: Node) -> Node:
        return n.subtract(left, right)

    def multiply(self, left: Node, right: Node) -> Node:
        return n.multiply(left, right)

    def divide(self, top: Node, bottom: Node) -> Node:
        target = self.steps.target
        if bottom.find(exp.Column):
            return target.unbounded(exp.Div, top, bottom)
        return target.divide(top, bottom)

    def floor(self, value: Node) -> Node:
        return self.steps.target.floor(value)

    def root(self, value: Node) -> Node:
        return n.call("SQRT", value)

    def if_below(self, left: Node, right: Node, then: Node, otherwise: Node) -> Node:
        return n.case((n.below(left, right), then), default=otherwise)

    def kept(self, value: Node, hint: str) -> Node:
        return self.steps.named(value, hint)

    def is_zero(self, value: Node) -> bool:
        return False

    def count(self, value: Node) -> Node:
        return self.total(n.case((n.is_null(value), self.number(0)), default=self.number(1)))

    def total(self, whole: Node) -> Node:
        return self.history.total(whole, self.periods)
