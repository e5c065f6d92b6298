"""An entity's earlier values in SQL. Periods are numbered as in panel/periods.py.

Window frames are ranges of period numbers, not counts of rows. So a gap gives null, and exact
copies of a row change nothing.
"""

from functools import partial

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.model.gaps import THIN, Lookback
from rareselect.panel.keys import Keys
from rareselect.source.values import Column
from rareselect.sql.periods import row_period
from rareselect.sql.raw_columns import clean, stored

_ZERO, _ONE = n.whole(0), n.whole(1)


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
        return self._if_keyed(self._recent(function(this=value), periods), alone)

    def highest(self, value: Node, newest: int, oldest: int | None) -> Node:
        """Return the highest value from `oldest` (None for any) to `newest` periods before."""
        found = self._over(exp.Max(this=value), oldest, newest)
        return self._steps.named(self._if_keyed(found, exp.Null() if newest else value), "highest")

    def lacks(self, lookback: Lookback) -> Node:
        """Test whether a row lacks some earlier periods because the whole table lacks them."""
        named, span = self._steps.named, (lookback.oldest, lookback.newest)
        once = named(n.case((self._is_first_copy(), _ONE), default=_ZERO), "counted")
        in_period = partial(exp.Window, partition_by=[self._period])
        entities = named(in_period(this=exp.Sum(this=once)), "entities")
        place = in_period(this=exp.RowNumber(), order=self._steps.target.ascending(self._period))
        leads = named(n.case((n.equal(named(place, "place"), _ONE), _ONE), default=_ZERO), "leads")
        own = named(self._over(exp.Sum(this=once), *span), "own periods")
        present = self._of_table(exp.Sum(this=leads), leads, span, "periods present")
        expected = lookback.length - lookback.usually_absent
        is_unusual = n.below(n.coalesce(present, _ZERO), n.whole(expected))
        if not lookback.usually_absent:
            fewest = self._of_table(exp.Min(this=entities), leads, span, "fewest")
            is_thin = n.below(fewest, n.multiply(entities, self._steps.target.number(THIN)))
            is_unusual = n.either(is_unusual, is_thin)
        return n.both(is_unusual, n.below(n.coalesce(own, _ZERO), n.whole(lookback.length)))

    def _of_table(self, function: Node, leads: Node, span: tuple[int, int], hint: str) -> Node:
        """Aggregate the whole table's earlier periods. `leads` marks one row to stand for each.

        The other rows stay apart by entity, since a window over all rows would run on one thread.
        """
        named, is_leader = self._steps.named, n.equal(leads, _ONE)
        apart = named(n.null_where(is_leader, self._entity), "follower")
        found = named(self._over(function, *span, [leads, apart]), hint)
        shared = exp.Max(this=n.case((is_leader, found)))
        return named(exp.Window(this=shared, partition_by=[self._period]), hint)

    def total(self, value: Node, periods: int | None) -> Node:
        """Add up the last so many periods, or all. Exact copies of a row count once."""
        once = n.case((self._is_first_copy(), value))  # inline, to spare PostgreSQL a column
        return self._steps.named(self.window(exp.Sum, once, periods, value), "sum")

    def since(self, condition: Node, periods: int | None) -> Node:
        """Return the periods since the condition last held, or null if it never has."""
        latest = self._recent(exp.Max(this=n.case((condition, self._period))), periods)
        return self._periods_from(latest, n.case((condition, _ZERO)))

    def age(self, periods: int | None) -> Node:
        """Return the periods since the entity's first row in the last so many periods, or all."""
        return self._periods_from(self._recent(exp.Min(this=self._period), periods), _ZERO)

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

    def last(self, value: Node, periods: int | None) -> Node:
        """Carry the latest known value forward, if it is from the last so many periods.

        The running count of known values is constant from one known value until the next. So it
        puts each value in a group with the null rows that follow it.
        """
        seen = self._steps.named(self._over(exp.Count(this=value), None, 0), "values seen")
        carried = exp.Window(this=exp.Max(this=value), partition_by=[self._entity, seen])
        if periods is not None:
            recent = self._steps.named(
                self._recent(exp.Count(this=value), periods), "recent values"
            )
            carried_here = self._steps.named(carried, "carried")
            return self._if_keyed(n.case((n.below(_ZERO, recent), carried_here)), value)
        return self._if_keyed(carried, value)

    def _recent(self, function: Node, periods: int | None) -> Node:
        return self._over(function, None if periods is None else periods - 1, 0)

    def _periods_from(self, earlier: Node, alone: Node) -> Node:
        return n.cast(self._if_keyed(n.subtract(self._period, earlier), alone), "double")

    def _if_keyed(self, with_history: Node, without: Node) -> Node:
        """Return `with_history` for a row that has an entity and a time, and else `without`."""
        return n.case((n.is_null(self._period), without), default=with_history)

    def _over(
        self, function: Node, oldest: int | None, newest: int, peers: list[Node] | None = None
    ) -> Node:
        """Aggregate some earlier periods of the row's entity, or of the rows that share `peers`."""
        frame = exp.WindowSpec(
            kind="RANGE",
            start="UNBOUNDED" if oldest is None else n.whole(oldest),
            start_side="PRECEDING",
            end=n.whole(newest) if newest else "CURRENT ROW",
            end_side="PRECEDING" if newest else None,
        )
        order = self._steps.target.ascending(self._period)
        peers = peers or [self._entity]
        return exp.Window(this=function, partition_by=peers, order=order, spec=frame)


def _entity(steps: Steps, column: Column) -> Node:
    if column.kind not in ("text", "number"):
        return stored(steps, column.name)
    value = clean(steps, Column(column.name, column.kind)).node
    return n.cast(value, "bigint") if column.kind == "number" else value
