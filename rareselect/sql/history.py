"""An entity's earlier values in SQL. Periods are numbered as in panel/periods.py.

Window frames are ranges of period numbers, not counts of rows. So a gap gives null, and exact
copies of a row change nothing.
"""

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.panel.keys import Keys
from rareselect.source.values import Column
from rareselect.sql.periods import row_period
from rareselect.sql.raw_columns import clean, stored

_ZERO = n.whole(0)


class History:
    """Adds lags and windows to a query.

    Rows that lack an entity or a time share a SQL partition, whose results are never used.
    """

    def __init__(self, steps: Steps, keys: Keys) -> None:
        assert keys.time_format is not None, "a model that looks back has a time column"
        self._steps = steps
        entity = _entity(steps, keys.columns[0])
        period = row_period(steps, keys)
        self.own_period = period = steps.named(
            period, "period"
        )  # set even for a row with no entity
        self._entity = steps.named(n.null_where(n.is_null(period), entity), "entity")
        self._period = steps.named(n.null_where(n.is_null(entity), period), "period")

    def lag(self, value: Node, periods: int, hint: str) -> Node:
        if periods == 0:
            return value
        earlier = self._over(exp.Max(this=value), periods, periods)
        return self._steps.named(self._if_keyed(earlier, exp.Null()), f"lag{periods} {hint}")

    def window(
        self, function: type[exp.AggFunc], value: Node, periods: int | None, alone: Node
    ) -> Node:
        """Aggregate the last so many periods, or all. A row that lacks a key gets `alone`."""
        oldest = None if periods is None else periods - 1
        return self._if_keyed(self._over(function(this=value), oldest, 0), alone)

    def total(self, value: Node, periods: int | None) -> Node:
        """Add up the last so many periods, or all. Exact copies of a row count once."""
        once = n.case((self._is_first_copy(), value))  # inline, to spare PostgreSQL a column
        return self._steps.named(self.window(exp.Sum, once, periods, value), "sum")

    def since(self, condition: Node) -> Node:
        """Return the periods since the condition last held, or null if it never has."""
        latest = self._over(exp.Max(this=n.case((condition, self._period))), None, 0)
        return self._periods_from(latest, n.case((condition, _ZERO)))

    def age(self) -> Node:
        """Return the periods since the entity's first row."""
        return self._periods_from(self._over(exp.Min(this=self._period), None, 0), _ZERO)

    def first_period(self) -> Node:
        """Return the first period of the whole table."""
        return self._steps.named(exp.Window(this=exp.Min(this=self._period)), "first period")

    def once(self, value: Node) -> Node:
        """Return the value in one row of each entity and period, and null in that row's copies."""
        return self._steps.named(n.case((self._is_first_copy(), value)), "once")

    def _is_first_copy(self) -> Node:
        order = self._steps.target.ascending(self._period)
        peers = [self._entity, self._period]
        copy = exp.Window(this=exp.RowNumber(), partition_by=peers, order=order)
        return n.equal(self._steps.named(copy, "copy"), n.whole(1))

    def last(self, value: Node) -> Node:
        """Carry the latest known value forward.

        The running count of known values is constant from one known value until the next. So it
        puts each value in a group with the null rows that follow it.
        """
        seen = self._steps.named(self._over(exp.Count(this=value), None, 0), "values seen")
        carried = exp.Window(this=exp.Max(this=value), partition_by=[self._entity, seen])
        return self._if_keyed(carried, value)

    def _periods_from(self, earlier: Node, alone: Node) -> Node:
        return n.cast(self._if_keyed(n.subtract(self._period, earlier), alone), "double")

    def _if_keyed(self, with_history: Node, without: Node) -> Node:
        """Return `with_history` for a row that has an entity and a time, and else `without`."""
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
