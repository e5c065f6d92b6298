"""A derived expression's tree, rebuilt so that a database computes what panel/ computes.

The run has checked the expression's types, so nothing here checks them again.
"""

import datetime as dt
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from rareselect.expressions.polars_terms import RefusedError, sql_of
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import Value
from rareselect.source.schema import Kind

_WIDEST_FIRST: tuple[Kind, ...] = ("timestamp", "date", "number", "boolean", "text")


@dataclass(frozen=True)
class Translator:
    """Has a value for each column, and a rule for each type of node."""

    steps: Steps
    columns: Mapping[str, Value]
    rules: "Rules"

    @property
    def target(self) -> Target:
        return self.steps.target

    def value(self, node: Node) -> Value:
        """Translate a node into a form that is small enough to repeat."""
        if type(node) not in self.rules:
            raise self.refusal(node, "Leave it out of the features.")
        value = self.rules[type(node)](self, node)
        return Value(self.steps.shared(value.node), value.kind)

    def operand(self, node: Node, kind: Kind, slot: str = "this") -> Node:
        return self.convert(self.value(node.args[slot]), kind)

    def alike(self, *parts: Node) -> tuple[list[Node], Kind | None]:
        """Translate values that are compared or chosen among, into one kind."""
        values = [self.value(part) for part in parts]
        kinds = {value.kind for value in values}
        if "date" in kinds and any(v.node.is_string and ":" in v.node.name for v in values):
            kinds.add("timestamp")
        kind = next((kind for kind in _WIDEST_FIRST if kind in kinds), None)
        return [self.convert(value, kind) if kind else value.node for value in values], kind

    def convert(self, value: Value, kind: Kind) -> Node:
        is_time = kind in ("date", "timestamp")
        if value.kind is None:
            return n.cast(exp.Null(), "double" if is_time or kind == "number" else kind)
        if value.kind == "text" and is_time:
            time = dt.datetime.fromisoformat(value.node.name)
            day = dt.datetime.combine(time, dt.time())
            return self.target.number(moment(day if kind == "date" else time))
        return as_number(value) if kind == "number" else value.node

    def refusal(self, node: Node, advice: str) -> RefusedError:
        return RefusedError(f"{sql_of(node)} has no exact form in {self.target.name}. {advice}")


Rules = dict[type[Node], Callable[[Translator, Any], Value]]


def as_number(value: Value) -> Node:
    if value.kind == "boolean":
        return n.cast(n.cast(value.node, "int"), "double")
    return value.node if value.kind else n.cast(exp.Null(), "double")


def moment(time: dt.datetime) -> int:
    """The microseconds since 1970 on the time's own clock."""
    return (time.replace(tzinfo=None) - dt.datetime(1970, 1, 1)) // dt.timedelta(microseconds=1)
