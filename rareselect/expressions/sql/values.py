"""Typed values in SQL, and the forms of text and time that every dialect reads alike."""

import datetime as dt
from dataclasses import dataclass

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.source.schema import Kind

MONTHS = {"month": 1, "quarter": 3, "year": 12}
MINUTE = 60e6
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_WHITE_SPACE = (
    *range(0x9, 0xE),
    *(0x20, 0x85, 0xA0, 0x1680),
    *range(0x2000, 0x200B),
    *(0x2028, 0x2029, 0x202F, 0x205F, 0x3000),
)
_NUMBER = "[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-2]?[0-9]{1,2})?"


@dataclass(frozen=True)
class Value:
    """A SQL expression with its kind, which is None for NULL. Integers count as numbers.

    Dates and timestamps are float64 microseconds since 1970 on the local clock, so that the same
    arithmetic works in every database.
    """

    node: Node
    kind: Kind | None


def as_number(value: Value) -> Node:
    """Return the value as float64, with 0 or 1 for a boolean."""
    if value.kind == "boolean":
        return n.cast(n.cast(value.node, "int"), "double")
    return value.node if value.kind else n.cast(exp.Null(), "double")


def moment(time: dt.datetime) -> int:
    """Return the microseconds since 1970 on the time's own clock."""
    return (time.replace(tzinfo=None) - dt.datetime(1970, 1, 1)) // dt.timedelta(microseconds=1)


def stripped(steps: Steps, text: Node) -> Node:
    """Return the text without the Unicode white space at its ends."""
    blanks = steps.named(steps.target.characters(_WHITE_SPACE), "white space")
    return steps.target.trim(text, blanks)


def parsed_number(steps: Steps, text: Node) -> Node:
    """Return the number that text spells, or null."""
    bare = steps.named(stripped(steps, text), "trimmed")
    return n.case((steps.target.matches(bare, _NUMBER), n.cast(bare, "double")))


def calendar_part(target: Target, part: str, days: Node) -> Node:
    """Return the YEAR, QUARTER, MONTH or DAY of a count of days since 1970."""
    return n.cast(exp.Extract(this=exp.var(part), expression=target.date(days)), "double")


def period_of_day(target: Target, days: Node, period: str) -> Node:
    if period == "day":
        return days
    if period == "week":
        return target.quotient(n.add(days, n.whole(3)), 7)
    year, month = (calendar_part(target, part, days) for part in ("YEAR", "MONTH"))
    return period_of_month(target, year, month, period)


def captured_number(steps: Steps, text: Node, pattern: str, hint: str) -> Node:
    return steps.named(n.cast(steps.target.captured(text, pattern), "double"), hint)


def period_of_month(target: Target, year: Node, month: Node, period: str) -> Node:
    months = n.subtract(n.add(n.multiply(year, n.whole(12)), month), n.whole(1))
    return target.quotient(months, MONTHS[period])
