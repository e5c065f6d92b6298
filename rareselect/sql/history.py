"""An entity's earlier values in SQL. Periods are numbered as in panel/periods.py.

Window frames are ranges of period numbers, not counts of rows. So a gap gives null, and exact
copies of a row change nothing.
"""

from dataclasses import replace

from sqlglot import exp

from rareselect.config.data import Period
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql import values
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import DAY, HOUR, MINUTE, captured_number, period_of_day
from rareselect.panel.keys import Keys
from rareselect.panel.periods import TimeFormat
from rareselect.source.values import Column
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
        period = period_number(steps, keys.columns[1], keys.time_format, keys.period)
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


def period_number(steps: Steps, column: Column, form: TimeFormat, period: Period | None) -> Node:
    """Return the period of each row as a BIGINT, or null."""
    column = replace(column, missing_codes=())
    if period == "business_day" and form != "integer":
        day = steps.named(period_number(steps, column, form, "day"), "day")
        weekends = steps.target.quotient(n.add(day, n.whole(3)), 7)
        number = n.subtract(n.add(day, n.whole(3)), n.multiply(weekends, n.whole(2)))
    elif period is None or form == "integer":
        if column.kind == "integer":
            return stored(steps, column.name, "bigint")
        number = _digits(steps, column)
    elif form in ("date", "timestamp"):
        if period == "hour" and column.zone and column.zone[0] not in "+-":
            column = replace(column, zone="UTC")
        number = _of_moment(steps, clean(steps, column).node, period)
    elif form == "iso_text":
        number = _of_text(steps, stored(steps, column.name, "text"), period)
    else:
        number = _of_digits(steps, _digits(steps, column), form, period)
    return n.cast(number, "bigint")


def _digits(steps: Steps, column: Column) -> Node:
    raw = clean(steps, column).node
    return steps.named(values.parsed_number(steps, raw), "time") if column.kind == "text" else raw


def _of_week(target: Target, year: Node, week: Node) -> Node:
    """Return the period number of an ISO week. Week 1 holds 4 January."""
    first = period_of_day(target, target.days(target.make_date(year, _ONE, n.whole(4))), "week")
    return n.subtract(n.add(first, week), _ONE)


def _of_digits(steps: Steps, digits: Node, form: TimeFormat, period: Period) -> Node:
    target = steps.target

    def pair(place: int) -> Node:
        return target.remainder(target.quotient(digits, 100**place), 100)

    year = target.quotient(digits, 10 ** (len(form) - 4))
    if form == "yyyyq":
        return n.subtract(n.add(n.multiply(year, n.whole(4)), target.remainder(digits, 10)), _ONE)
    if form == "yyyyww":
        return _of_week(target, year, pair(0))
    if period in values.MONTHS:
        return values.period_of_month(target, year, pair(form == "yyyymmdd"), period)
    if form == "yyyymmdd":
        return period_of_day(target, target.days(target.make_date(year, pair(1), pair(0))), period)
    days = target.days(target.make_date(year, pair(2), pair(1)))
    return n.add(n.multiply(days, n.whole(24)), pair(0))


def _of_moment(steps: Steps, moment: Node, period: Period) -> Node:
    target = steps.target
    if period == "hour":
        return target.quotient(moment, HOUR)
    return period_of_day(target, steps.named(target.quotient(moment, DAY), "day"), period)


def _of_text(steps: Steps, raw: Node, period: Period) -> Node:
    target = steps.target
    text = steps.named(n.call("UPPER", values.stripped(steps, raw)), "time")
    year = captured_number(steps, text, "^([0-9]{4})", "year")
    month = captured_number(steps, text, "^[0-9]{4}[-/.M]+([0-9]{1,2})", "month")
    day = captured_number(steps, text, "^[0-9]{4}[-/.][0-9]{1,2}[-/.]([0-9]{1,2})", "day")
    if period in ("quarter", "year"):
        quarter = captured_number(steps, text, "Q([1-4])$", "quarter")
        month = n.coalesce(month, n.multiply(quarter, n.whole(3)))
    days = target.days(target.make_date(year, month, n.coalesce(day, _ONE)))
    if period == "hour":
        moment = n.add(n.multiply(days, target.number(DAY)), _utc_clock(steps, text))
        return _of_moment(steps, steps.named(moment, "moment"), period)
    number = period_of_day(target, steps.named(days, "day"), period)
    if period != "week":
        return number
    week = captured_number(steps, text, "W([0-9]{1,2})$", "week")
    return n.coalesce(_of_week(target, year, week), number)


def _utc_clock(steps: Steps, text: Node) -> Node:
    """Return the hour and minute of the day less any offset from UTC, in microseconds."""
    target = steps.target
    clock = target.captured(text, "^[0-9./-]+[T ]([0-9].*)$")
    clock = steps.named(n.call("REPLACE", clock, n.text(":"), n.text("")), "clock")

    def hours_and_minutes(start: str, hint: str) -> Node:
        hours = captured_number(steps, clock, start + "([0-9]{2})", f"{hint} hours")
        minutes = captured_number(steps, clock, start + "[0-9]{2}([0-9]{2})", f"{hint} minutes")
        return n.add(
            n.multiply(n.coalesce(hours, _ZERO), target.number(HOUR)),
            n.multiply(n.coalesce(minutes, _ZERO), target.number(MINUTE)),
        )

    time, offset = hours_and_minutes("^", "clock"), hours_and_minutes("[+-]", "offset")
    is_west = target.matches(clock, ".*-.*")
    return n.case((is_west, n.add(time, offset)), default=n.subtract(time, offset))


def instant(steps: Steps, column: Column, form: TimeFormat) -> Node:
    """Return a number that orders the times within a period, as `instants` does."""
    column, target = replace(column, missing_codes=()), steps.target
    if form in ("date", "timestamp"):
        return clean(steps, replace(column, zone=None)).node
    if form != "iso_text":
        return _digits(steps, column)
    raw = stored(steps, column.name, "text")
    text = steps.named(n.call("UPPER", values.stripped(steps, raw)), "time")
    seconds = captured_number(steps, text, "[T ][0-9]{2}:?[0-9]{2}:?([0-9][0-9.]*)", "seconds")
    moment = n.add(
        n.multiply(_of_text(steps, raw, "day"), target.number(DAY)),
        _utc_clock(steps, text),
        n.multiply(n.coalesce(seconds, _ZERO), target.number(1e6)),
    )
    return n.coalesce(moment, _of_text(steps, raw, "quarter"))
