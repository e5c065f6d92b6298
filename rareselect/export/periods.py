"""Period numbers in SQL, as panel/periods.py counts them."""

from dataclasses import replace

from sqlglot import exp

from rareselect.config.sections import Period
from rareselect.export import nodes as n
from rareselect.export.columns import DAY, HOUR, MINUTE, clean, parsed_number, stored, stripped
from rareselect.export.dialects import Target
from rareselect.export.nodes import Node
from rareselect.export.steps import Steps
from rareselect.panel.periods import TimeFormat
from rareselect.panel.roles import Column

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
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


def calendar_part(target: Target, part: str, days: Node) -> Node:
    """The YEAR, QUARTER, MONTH or DAY of a count of days since 1970."""
    return n.cast(exp.Extract(this=exp.var(part), expression=target.date(days)), "double")


def period_of_day(target: Target, days: Node, period: str) -> Node:
    if period == "day":
        return days
    if period == "week":
        return target.quotient(n.add(days, n.whole(3)), 7)
    year, month = (calendar_part(target, part, days) for part in ("YEAR", "MONTH"))
    return _of_month(target, year, month, period)


def captured_number(steps: Steps, text: Node, pattern: str, hint: str) -> Node:
    return steps.named(n.cast(steps.target.captured(text, pattern), "double"), hint)


def _digits(steps: Steps, column: Column) -> Node:
    value = clean(steps, column).node
    return steps.named(parsed_number(steps, value), "time") if column.kind == "text" else value


def _of_month(target: Target, year: Node, month: Node, period: str) -> Node:
    months = n.subtract(n.add(n.multiply(year, n.whole(12)), month), _ONE)
    return target.quotient(months, _MONTHS[period])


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
    if period in _MONTHS:
        return _of_month(target, year, pair(form == "yyyymmdd"), period)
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
