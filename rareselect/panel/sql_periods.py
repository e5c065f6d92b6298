"""Period numbers in SQL, as panel/periods.py counts them."""

from dataclasses import replace

from rareselect.config.sections import Period
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import (
    DAY,
    HOUR,
    MINUTE,
    MONTHS,
    captured_number,
    parsed_number,
    period_of_day,
    period_of_month,
    stripped,
)
from rareselect.panel.periods import TimeFormat
from rareselect.panel.sql_columns import clean, stored
from rareselect.source.values import Column

_ZERO, _ONE = n.whole(0), n.whole(1)


def period_number(steps: Steps, column: Column, form: TimeFormat, period: Period | None) -> Node:
    """The period of each row as a BIGINT, or null."""
    column = replace(column, missing_codes=())
    if period is None or form == "integer":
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
    value = clean(steps, column).node
    return steps.named(parsed_number(steps, value), "time") if column.kind == "text" else value


def _of_week(target: Target, year: Node, week: Node) -> Node:
    """ISO week 1 holds 4 January."""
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
    if period in MONTHS:
        return period_of_month(target, year, pair(form == "yyyymmdd"), period)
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
    text = steps.named(n.call("UPPER", stripped(steps, raw)), "time")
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
    """The hour and minute of the day less any offset from UTC, in microseconds."""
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
