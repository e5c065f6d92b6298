"""Named values, arranged into as few common table expressions as their dependencies allow."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node

_SMALL = 16  # nodes in an expression that may be written twice
_HINT_LENGTH = 30
_INLINED = 32  # steps that PostgreSQL may plan as one
_SPENT = 32  # how many columns a step may carry along although no later step reads them


class Steps:
    """Step 1 reads the table. Each later step keeps the one before and adds columns.

    Aliases are numbered, so that no name of the user's can clash with one or be cut short.
    """

    def __init__(self, target: Target, table: exp.Table) -> None:
        self.target, self._table = target, table
        self._added: defaultdict[int, list[Node]] = defaultdict(list)
        self._last_read: dict[str, int] = {}
        self._step_of: dict[str, int] = {}
        self._known: dict[str, Node] = {}

    @property
    def depth(self) -> int:
        """Return the number of steps so far."""
        return len(self._added)

    def source(self, name: str) -> Node:
        """Return a column of the table. It must be named before another value reads it."""
        return exp.Column(this=self.target.identifier(name), table=exp.to_identifier("source"))

    def named(self, value: Node, hint: str = "") -> Node:
        """Compute the value once, in the first step that can, and return its column."""
        if isinstance(value, exp.Column) and not value.table:
            return value
        key = value.sql(self.target.name)
        if key not in self._known:
            read = _aliases_in(value)
            step = 1 + max((self._step_of[alias] for alias in read), default=0)
            self._last_read |= {alias: max(step, self._last_read[alias]) for alias in read}
            words = "_".join(re.findall("[a-z0-9]+", hint.lower()))[:_HINT_LENGTH]
            alias = f"v{len(self._known) + 1}_{words}".rstrip("_")
            self._step_of[alias] = self._last_read[alias] = step
            self._added[step].append(exp.Alias(this=value, alias=exp.to_identifier(alias)))
            self._known[key] = exp.column(alias)
        return self._known[key]

    def shared(self, value: Node) -> Node:
        """Return the value in a form that can be repeated without compounding the query's size."""
        return value if n.fits(value, _SMALL) else self.named(value)

    def query(self, outputs: dict[str, Node]) -> exp.Select:
        """Return the query that computes the steps, and then the outputs under their names."""
        table = self._table.copy()
        table.set("alias", exp.TableAlias(this=exp.to_identifier("source")))
        prefix = "stage" if table.name.lower().startswith("step") else "step"
        common: list[exp.CTE] = []
        for step, columns in enumerate(self._selections(outputs.values()), start=1):
            select = exp.Select(expressions=columns, from_=exp.From(this=table))
            if self.target.name == "postgres" and common:
                # Otherwise the planner copies each value's expression into every use of it.
                select.set("offset", exp.Offset(expression=n.whole(0)))
            name = exp.to_identifier(f"{prefix}{step}")
            # PostgreSQL plans a run of inlined steps in far more than linear time.
            stored = (self.target.name == "postgres" and step % _INLINED == 0) or None
            common.append(
                exp.CTE(this=select, alias=exp.TableAlias(this=name), materialized=stored)
            )
            table = exp.Table(this=name)
        quoted = self.target.identifier
        return exp.Select(
            expressions=[exp.Alias(this=v, alias=quoted(name)) for name, v in outputs.items()],
            from_=exp.From(this=table),
            with_=exp.With(expressions=common) if common else None,
        )

    def _selections(self, outputs: Iterable[Node]) -> Iterator[list[Node]]:
        """Yield the columns of each step: those that it carries on, and then those that it adds.

        A step selects `*` until most of its columns are no longer read, and then lists the others.
        Listing them in every step would make the query's length quadratic in the number of steps.
        Never listing them would make the database's planning time quadratic.
        """
        final = {alias: self.depth + 1 for value in outputs for alias in _aliases_in(value)}
        last_read = self._last_read | final
        ending = Counter(last_read.values())
        carried: list[str] = []
        spent = 0
        for step, added in sorted(self._added.items()):
            kept: list[Node] = [exp.Star()] if step > 1 else []
            if spent > max(_SPENT, len(carried) / 2):
                carried, spent = [alias for alias in carried if last_read[alias] >= step], 0
                kept = [exp.column(alias) for alias in carried]
            yield [*kept, *added]
            carried += [value.alias for value in added]
            spent += ending[step]


def _aliases_in(value: Node) -> set[str]:
    return {column.name for column in value.find_all(exp.Column) if not column.table}
