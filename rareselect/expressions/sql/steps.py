"""Named values, arranged into as few common table expressions as their dependencies allow."""

import re
from collections import defaultdict

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node

_SMALL = 16  # nodes in an expression that may be written twice
_HINT_LENGTH = 30


class Steps:
    """Step 1 reads the table. Each later step keeps the one before and adds columns.

    Aliases are numbered, so that no name of the user's can clash with one or be cut short.
    """

    def __init__(self, target: Target, table: exp.Table) -> None:
        self.target, self._table = target, table
        self._added: defaultdict[int, list[Node]] = defaultdict(list)
        self._step_of: dict[str, int] = {}
        self._known: dict[str, Node] = {}

    def source(self, name: str) -> Node:
        """A column of the table. It must be named before another value reads it."""
        return exp.Column(this=self.target.identifier(name), table=exp.to_identifier("source"))

    def named(self, value: Node, hint: str = "") -> Node:
        """Compute the value once, in the first step that can, and return its column."""
        if isinstance(value, exp.Column) and not value.table:
            return value
        key = value.sql(self.target.name)
        if key not in self._known:
            read = (self._step_of[c.name] for c in value.find_all(exp.Column) if not c.table)
            step = 1 + max(read, default=0)
            words = "_".join(re.findall("[a-z0-9]+", hint.lower()))[:_HINT_LENGTH]
            alias = f"v{len(self._known) + 1}_{words}".rstrip("_")
            self._step_of[alias] = step
            self._added[step].append(exp.Alias(this=value, alias=exp.to_identifier(alias)))
            self._known[key] = exp.column(alias)
        return self._known[key]

    def shared(self, value: Node) -> Node:
        """A form of the value that can be repeated without the query's size compounding."""
        return value if sum(1 for _ in value.walk()) <= _SMALL else self.named(value)

    def query(self, outputs: dict[str, Node]) -> exp.Select:
        table = self._table.copy()
        table.set("alias", exp.TableAlias(this=exp.to_identifier("source")))
        prefix = "stage" if table.name.lower().startswith("step") else "step"
        common: list[exp.CTE] = []
        for step, added in sorted(self._added.items()):
            kept = [exp.Star()] if common else []
            select = exp.Select(expressions=[*kept, *added], from_=exp.From(this=table))
            if self.target.name == "postgres" and common:
                # Otherwise the planner copies each value's expression into every use of it.
                select.set("offset", exp.Offset(expression=n.whole(0)))
            name = exp.to_identifier(f"{prefix}{step}")
            common.append(exp.CTE(this=select, alias=exp.TableAlias(this=name)))
            table = exp.Table(this=name)
        quoted = self.target.identifier
        return exp.Select(
            expressions=[exp.Alias(this=v, alias=quoted(name)) for name, v in outputs.items()],
            from_=exp.From(this=table),
            with_=exp.With(expressions=common) if common else None,
        )
