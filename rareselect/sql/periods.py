"""Times in SQL: their periods as in panel/periods.py, and their zones as in panel/zones.py."""

from dataclasses import replace

from rareselect.config.data import Period
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql import values
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import DAY, HOUR, MINUTE, captured_number, period_of_day
from rareselect.panel.keys import Keys
from rareselect.panel.periods import TimeFormat
from rareselect.panel.zones import has_named_zone
from rareselect.source.values import Column
from rareselect.sql.raw_columns import clean, stored

_ZERO, _ONE = n.whole(0), n.whole(1)


def row_period(steps: Steps, keys: Keys) -> Node:
    """Return the period of each row of the panel."""
    assert keys.time_format is not None, "the run has read the panel's times"
    return period_number(steps, keys.columns[-1], keys.time_format, keys.period, keys.time_zone)


def period_number(
    steps: Steps, column: Column, form: TimeFormat, period: Period | None, zone: str | None = None
) -> Node:
    """Return the period of each row as a BIGINT, or null."""
    column = replace(column, missing_codes=())
    if period == "business_day" and form != "integer":
        day = steps.named(period_number(steps, column, form, "day", zone), "day")
        weekends = steps.target.quotient(n.add(day, n.whole(3)), 7)
        number = n.subtract(n.add(day, n.whole(3)), n.multiply(weekends, n.whole(2)))
    elif period is None or form == "integer":
        if column.kind == "integer":
            return stored(steps, column.name, "bigint")
        number = _digits(steps, column)
    elif form in ("date", "timestamp"):
        if period == "hour":
            zone = "UTC" if has_named_zone(column) else None
        number = _of_moment(steps, moment(steps, column, form, zone), period)
    elif form == "iso_text":
        raw = stored(steps, column.name, "text")
        number = _of_text(steps, raw, period)
        if zone and period != "hour":
            local = steps.named(moment(steps, column, form, zone), "local time")
            has_clock = steps.target.matches(_upper(steps, raw), ".*[0-9][T ][0-9].*")
            number = n.case((has_clock, _of_moment(steps, local, period)), default=number)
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
    text = _upper(steps, raw)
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


def _clock(steps: Steps, text: Node) -> tuple[Node, Node]:
    """Return the hour and minute of the day, and the offset from UTC, in microseconds."""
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
    return time, n.case((is_west, n.subtract(_ZERO, offset)), default=offset)


def instant(steps: Steps, column: Column, form: TimeFormat) -> Node:
    """Return a number that orders the times within a period, as `instants` does."""
    column, target = replace(column, missing_codes=()), steps.target
    if form in ("date", "timestamp"):
        return clean(steps, replace(column, zone=None)).node
    if form != "iso_text":
        return _digits(steps, column)
    raw = stored(steps, column.name, "text")
    text = _upper(steps, raw)
    seconds = captured_number(steps, text, "[T ][0-9]{2}:?[0-9]{2}:?([0-9][0-9.]*)", "seconds")
    moment = n.add(
        n.multiply(_of_text(steps, raw, "day"), target.number(DAY)),
        _utc_clock(steps, text),
        n.multiply(n.coalesce(seconds, _ZERO), target.number(1e6)),
    )
    return n.coalesce(moment, _of_text(steps, raw, "quarter"))


def moment(steps: Steps, column: Column, form: TimeFormat, zone: str | None) -> Node:
    """Return a dated time as microseconds on the local clock, which is that of `zone` if given."""
    column, target = replace(column, missing_codes=()), steps.target
    if form == "iso_text":
        text = _upper(steps, stored(steps, column.name, "text"))
        utc = steps.named(instant(steps, column, form), "instant")
        written = n.add(utc, _clock(steps, text)[1])
        if zone is None:
            return written
        has_offset = target.matches(text, ".*[0-9][T ][0-9].*(Z|UTC|[+-][0-9:]+)")
        return n.case((has_offset, _in_zone(target, utc, zone)), default=written)
    if form not in ("date", "timestamp"):
        unit: Period = "hour" if form == "yyyymmddhh" else "day"
        count = _of_digits(steps, _digits(steps, column), form, unit)
        return n.multiply(count, target.number(HOUR if unit == "hour" else DAY))
    if zone is None or form == "date":
        return clean(steps, column).node
    if has_named_zone(column):
        return clean(steps, replace(column, zone=zone)).node
    written = clean(steps, column).node
    local = steps.named(_in_zone(target, written, zone), "local time")
    return n.case((n.equal(target.remainder(local, DAY), _ZERO), local), default=written)


def _in_zone(target: Target, utc: Node, zone: str) -> Node:
    """Move microseconds since 1970 from UTC to the clocks of a zone."""
    return target.microseconds(target.timestamp(utc), zone)


def first_day(target: Target, number: Node, period: Period) -> Node:
    """Return the first day of a period of a day or more, as days since 1970."""
    if period in values.MONTHS:
        months = number if period == "month" else n.multiply(number, n.whole(values.MONTHS[period]))
        month = n.add(target.remainder(months, 12), _ONE)
        return target.days(target.make_date(target.quotient(months, 12), month, _ONE))
    if period == "business_day":
        number = n.add(number, n.multiply(target.quotient(number, 5), n.whole(2)))
    elif period == "week":
        number = n.multiply(number, n.whole(7))
    return number if period == "day" else n.subtract(number, n.whole(3))


def last_moment(target: Target, number: Node, period: Period) -> Node:
    """Return the last microsecond of a period, as `period_ends` does."""
    if period == "hour":
        following = n.multiply(n.add(number, _ONE), target.number(HOUR))
    elif period == "business_day":
        following = n.multiply(n.add(first_day(target, number, period), _ONE), target.number(DAY))
    else:
        following = n.multiply(first_day(target, n.add(number, _ONE), period), target.number(DAY))
    return n.subtract(following, _ONE)


def _upper(steps: Steps, raw: Node) -> Node:
    return steps.named(n.call("UPPER", values.stripped(steps, raw)), "time")


def _utc_clock(steps: Steps, text: Node) -> Node:
    return n.subtract(*_clock(steps, text))
