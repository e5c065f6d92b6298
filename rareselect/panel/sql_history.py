"""An entity's earlier values in SQL.

Frames are ranges of period numbers, not counts of rows. So a gap gives null, and exact copies of
a row change nothing.
"""

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.panel.keys import Keys
from rareselect.panel.sql_columns import clean, stored
from rareselect.panel.sql_periods import period_number
from rareselect.source.values import Column


class History:
    """Adds lags and windows to a query.

    Rows that lack an entity or a time share a SQL partition, whose results are never used.
    """

    def __init__(self, steps: Steps, keys: Keys) -> None:
        assert keys.time_format is not None, "a model that looks back has a time column"
        self._steps = steps
        entity = _entity(steps, keys.columns[0])
        period = period_number(steps, keys.columns[1], keys.time_format, keys.period)
        period = steps.named(period, "period")
        self._entity = steps.named(n.null_where(n.is_null(period), entity), "entity")
        self._period = steps.named(n.null_where(n.is_null(entity), period), "period")

    def lag(self, value: Node, periods: int, hint: str) -> Node:
        if periods == 0:
            return value
        earlier = self._over(exp.Max(this=value), periods, periods)
        return self._steps.named(self._placed(earlier, exp.Null()), f"lag{periods} {hint}")

    def window(self, function: type[exp.AggFunc], value: Node, periods: int, alone: Node) -> Node:
        """Aggregate the last so many periods. A row that lacks a key gets `alone` instead."""
        return self._placed(self._over(function(this=value), periods - 1, 0), alone)

    def once(self, value: Node) -> Node:
        """Return the value in one row of each entity and period, and null in that row's copies."""
        order = self._steps.target.ascending(self._period)
        peers = [self._entity, self._period]
        copy = exp.Window(this=exp.RowNumber(), partition_by=peers, order=order)
        is_first = n.equal(self._steps.named(copy, "copy"), n.whole(1))
        return self._steps.named(n.case((is_first, value)), "once")

    def last(self, value: Node) -> Node:
        """Carry values forward. The count of values so far is constant from one to the next."""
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
