"""An entity's earlier values in SQL.

Frames are ranges of period numbers, not counts of rows. So a gap gives null, and exact copies of
a row change nothing.
"""

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.model.model import Keys
from rareselect.panel.sql_columns import clean, stored
from rareselect.panel.sql_periods import period_number
from rareselect.source.values import Column


class History:
    """Rows that lack an entity or a time share a partition, whose results are never used."""

    def __init__(self, steps: Steps, keys: Keys) -> None:
        assert keys.time_format is not None, "a model that looks back has a time column"
        self._steps = steps
        entity = _entity(steps, keys.key_columns[0])
        period = period_number(steps, keys.key_columns[1], keys.time_format, keys.period)
        period = steps.named(period, "period")
        self._entity = steps.named(n.null_where(n.is_null(period), entity), "entity")
        self._period = steps.named(n.null_where(n.is_null(entity), period), "period")

    def lag(self, value: Node, periods: int, hint: str) -> Node:
        if periods == 0:
            return value
        earlier = self._over(exp.Max(this=value), periods, periods)
        return self._steps.named(self._placed(earlier, exp.Null()), f"lag{periods} {hint}")

    def largest(self, value: Node, window: int) -> Node:
        return self._placed(self._over(exp.Max(this=value), window - 1, 0), value)

    def mean(self, value: Node, window: int, hint: str) -> Node:
        """Add newest first, as scoring does. AVG adds in an order of the database's choosing."""
        values = [self.lag(value, periods, hint) for periods in range(window)]
        total = n.add(*(n.coalesce(each, n.whole(0)) for each in values))
        count = n.add(*(n.case((n.is_null(v), n.whole(0)), default=n.whole(1)) for v in values))
        total, count = self._steps.named(total, "total"), self._steps.named(count, "count")
        return self._steps.target.ratio(total, count)

    def last(self, value: Node) -> Node:
        """The count of values so far is the same from one value until the next."""
        seen = self._steps.named(self._over(exp.Count(this=value), None, 0), "values seen")
        carried = exp.Window(this=exp.Max(this=value), partition_by=[self._entity, seen])
        return self._placed(carried, value)

    def _placed(self, with_history: Node, without: Node) -> Node:
        return n.case((n.is_null(self._period), without), default=with_history)

    def _over(self, function: Node, oldest: int | None, newest: int) -> Node:
        frame = exp.WindowSpec(
            kind="RANGE",
            start="UNBOUNDED" if oldest is None else n.whole(oldest),
            start_side="PRECEDING",
            end=n.whole(newest) if newest else "CURRENT ROW",
            end_side="PRECEDING" if newest else None,
        )
        order = self._steps.target.ascending(self._period)
        return exp.Window(this=function, partition_by=[self._entity], order=order, spec=frame)


def _entity(steps: Steps, column: Column) -> Node:
    if column.kind not in ("text", "number"):
        return stored(steps, column.name)
    value = clean(steps, Column(column.name, column.kind)).node
    return n.cast(value, "bigint") if column.kind == "number" else value
