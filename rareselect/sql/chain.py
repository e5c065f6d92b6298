"""Build the steps that come before a query's own, which group and join tables."""

import re
from collections.abc import Mapping, Sequence

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node

_NAME_LENGTH = 48


class Chain:
    """Common table expressions in one flat list, under names that hide none of the tables."""

    def __init__(self, tables: Sequence[exp.Table]) -> None:
        self.common: list[exp.CTE] = []
        self._prefix = "step"
        while any(table.name.lower().startswith(self._prefix) for table in tables):
            self._prefix += "_"

    def add(
        self, select: exp.Select, note: str = "", materialized: bool | None = None
    ) -> exp.Table:
        """Add a step. Its `note` becomes a comment, so it must hold none of the user's text."""
        name = exp.to_identifier(f"{self._prefix}{len(self.common) + 1}")
        alias = exp.TableAlias(this=name)
        self.common.append(exp.CTE(this=select, alias=alias, materialized=materialized))
        self.common[-1].add_comments([note] if note else None)
        return exp.Table(this=name.copy())

    def add_steps(self, query: exp.Select, note: str = "") -> exp.Table:
        return self.add(self.flattened(query), note)

    def flattened(self, query: exp.Select) -> exp.Select:
        """Move a query's common table expressions into this list, and return its final SELECT."""
        selects = [*(step.this for step in query.ctes), query]
        for step, reader in zip(query.ctes, selects[1:], strict=True):
            reader.set(
                "from_",
                exp.From(this=self.add(step.this, materialized=step.args.get("materialized"))),
            )
        query.set("with_", None)
        return query


def column_of(target: Target, name: str, side: str | None = None) -> Node:
    return exp.Column(this=target.identifier(name), table=side and exp.to_identifier(side))


def named_as(target: Target, value: Node, name: str) -> Node:
    return exp.Alias(this=value, alias=target.identifier(name))


def aliased(table: exp.Table, alias: str) -> exp.Table:
    copy = table.copy()
    copy.set("alias", exp.TableAlias(this=exp.to_identifier(alias)))
    return copy


def same(target: Target, names: Sequence[str]) -> list[Node]:
    return [
        n.equal(*(column_of(target, name, side) for side in ("panel", "other"))) for name in names
    ]


def joined(
    first: exp.Table, second: exp.Table, *tests: Node, side: str | None = None
) -> exp.Select:
    """Return a SELECT, as yet of nothing, from `first` as "panel" and `second` as "other"."""
    join = exp.Join(this=aliased(second, "other"), side=side, on=n.both(*tests))
    return exp.Select(from_=exp.From(this=aliased(first, "panel")), joins=[join])


def selecting(select: exp.Select, target: Target, outputs: Mapping[str, Node]) -> exp.Select:
    return select.select(*(named_as(target, value, name) for name, value in outputs.items()))


def grouped(
    select: exp.Select,
    target: Target,
    by: Sequence[str],
    outputs: Mapping[str, Node],
    side: str | None = None,
) -> exp.Select:
    """Select the columns `by`, and the `outputs` of each group of rows that share them."""
    peers = [column_of(target, name, side) for name in by]
    return selecting(select.select(*peers), target, outputs).group_by(*peers)


def plain_name(number: int, name: str) -> str:
    """Return a name for a column of the query's own making, which every database can tell apart."""
    words = "_".join(re.findall("[a-z0-9]+", name.lower()))
    return f"c{number}_{words}"[:_NAME_LENGTH].rstrip("_")
