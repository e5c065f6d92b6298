"""The exported form of the casts and the text and date functions in panel/sql_functions.py."""

from functools import partial

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.maths import round_half_away, round_half_even
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.translator import Rules, Translator
from rareselect.expressions.sql.values import (
    DAY,
    HOUR,
    MINUTE,
    Value,
    calendar_part,
    captured_number,
    parsed_number,
    period_of_day,
    stripped,
)

_ZERO, _ONE = n.whole(0), n.whole(1)
_SIXTY = "[0-5]?[0-9]"
_TIME = (
    "[0-9]{4}-(0?[1-9]|1[0-2])-[0-9]{1,2}"
    f"([T ]([01]?[0-9]|2[0-3]):{_SIXTY}(:{_SIXTY}([.][0-9]+)?)?)?"
)


def _cast(t: Translator, node: exp.Cast) -> Value:
    value, to = t.value(node.this), node.to
    if to.is_type(*exp.DataType.NUMERIC_TYPES):
        return Value(_to_number(t, value, to), "number")
    if to.is_type(*exp.DataType.TEXT_TYPES):
        return Value(_to_text(t, value, node), "text")
    if to.is_type("boolean"):
        if value.kind == "number":
            return Value(n.chain(exp.NEQ, value.node, _ZERO), "boolean")
        return Value(t.convert(value, "boolean"), "boolean")
    is_column = value.kind == "text" and not value.node.is_string
    time = _parsed_time(t, value.node) if is_column else t.convert(value, "timestamp")
    if to.is_type("date"):
        return Value(n.multiply(t.target.quotient(time, DAY), t.target.number(DAY)), "date")
    return Value(time, "timestamp")


def _to_number(t: Translator, value: Value, to: exp.DataType) -> Node:
    is_text = value.kind == "text"
    number = parsed_number(t.steps, value.node) if is_text else t.convert(value, "number")
    number = t.steps.shared(number)
    if to.is_type(*exp.DataType.INTEGER_TYPES):
        return round_half_away(t.steps, number) if is_text else round_half_even(t.steps, number)
    if to.is_type("decimal"):
        sizes = [float(size.name) for size in to.expressions] or [18.0, 3.0]
        return round_half_away(t.steps, number, t.target.number([*sizes, 0.0][1]))
    return number


def _to_text(t: Translator, value: Value, node: Node) -> Node:
    target, x = t.target, value.node
    match value.kind:
        case "timestamp":
            raise t.refusal(node, "Cast it to a date first, or take its parts.")
        case "date":
            return n.cast(target.date(target.quotient(x, DAY)), "text")
        case "boolean":
            return n.case((x, n.text("true")), (n.negated(x), n.text("false")))
        case "number":
            fits = n.below(n.absolute(x), target.number(2**63))
            digits = n.cast(n.cast(x, "bigint"), "text")
            is_whole = n.both(n.equal(target.floor(x), x), fits)
            return n.case((is_whole, digits), default=n.cast(x, "text"))
    return n.cast(x, "text")


def _parsed_time(t: Translator, raw: Node) -> Node:
    """Null, not an error, for text that is no time or names a day that its month lacks."""
    steps, target = t.steps, t.target
    text = steps.named(stripped(steps, raw), "trimmed")
    text = steps.named(n.case((target.matches(text, _TIME), text)), "time")
    year = captured_number(steps, text, "^([0-9]+)", "year")
    month = captured_number(steps, text, "-([0-9]+)-", "month")
    day = captured_number(steps, text, "-[0-9]+-([0-9]+)", "day")
    first = target.days(target.make_date(n.call("NULLIF", year, _ZERO), month, _ONE))
    days = steps.named(n.subtract(n.add(first, day), _ONE), "days")
    time = [n.multiply(days, target.number(DAY))]
    clock = {"[T ]([0-9]+)": HOUR, ":([0-9]+)": MINUTE, ":[0-9]+:([0-9]+[.]?[0-9]{0,6})": 1e6}
    for pattern, unit in clock.items():
        part = n.coalesce(captured_number(steps, text, pattern, "clock"), _ZERO)
        time.append(n.call("ROUND", n.multiply(part, target.number(unit))))
    exists = n.equal(calendar_part(target, "MONTH", days), month)
    return steps.named(n.case((exists, n.add(*time))), "time")


def _text_call(name: str, t: Translator, node: Node, *slots: str) -> Value:
    """A function of text, and of the whole numbers in `slots`."""
    sizes = (n.whole(int(node.args[slot].to_py())) for slot in slots if node.args.get(slot))
    return Value(n.call(name, t.operand(node, "text"), *sizes), "text")


def _substring(t: Translator, node: exp.Substring) -> Value:
    start = int(node.args["start"].to_py()) if node.args.get("start") else 1
    length = [n.whole(int(node.args["length"].to_py()))] if node.args.get("length") else []
    return Value(n.call("SUBSTR", t.operand(node, "text"), n.whole(start), *length), "text")


def _trim(t: Translator, node: exp.Trim) -> Value:
    side = {"LEADING": "L", "TRAILING": "R"}.get(str(node.args.get("position")).upper(), "")
    characters = n.text(node.expression.name if node.expression else " ")
    return Value(t.target.trim(t.operand(node, "text"), characters, side), "text")


def _joined(t: Translator, node: exp.DPipe) -> Value:
    sides = (t.operand(node, "text", slot) for slot in ("this", "expression"))
    return Value(n.chain(exp.DPipe, *sides), "text")


def _date_part(part: str, t: Translator, node: Node, slot: str = "this") -> Value:
    target, time = t.target, t.operand(node, "timestamp", slot)
    days = target.quotient(time, DAY)
    since_monday = target.remainder(n.add(days, n.whole(3)), 7)

    def day_of_year(day: Node) -> Node:
        first = target.make_date(calendar_part(target, "YEAR", day), _ONE, _ONE)
        return n.add(n.subtract(day, target.days(first)), _ONE)

    match part:
        case "HOUR":
            result = target.quotient(target.remainder(time, DAY), HOUR)
        case "MINUTE":
            result = target.quotient(target.remainder(time, HOUR), MINUTE)
        case "DOW" | "DAYOFWEEK":
            result = target.remainder(n.add(days, n.whole(4)), 7)
        case "ISODOW":
            result = n.add(since_monday, _ONE)
        case "DOY":
            result = day_of_year(days)
        case "WEEK":
            thursday = t.steps.named(n.add(n.subtract(days, since_monday), n.whole(3)), "thursday")
            result = target.quotient(n.add(day_of_year(thursday), n.whole(6)), 7)
        case _:
            result = calendar_part(target, part, days)
    return Value(result, "number")


def _date_diff(t: Translator, node: exp.DateDiff) -> Value:
    unit = node.text("unit").lower().removesuffix("s")
    times = (t.operand(node, "timestamp", slot) for slot in ("this", "expression"))
    periods = (period_of_day(t.target, t.target.quotient(time, DAY), unit) for time in times)
    return Value(n.subtract(*periods), "number")


FUNCTIONS: Rules = {
    exp.Cast: _cast,
    exp.TryCast: _cast,
    exp.Lower: partial(_text_call, "LOWER"),
    exp.Upper: partial(_text_call, "UPPER"),
    exp.Length: lambda t, node: Value(
        n.cast(n.call("LENGTH", t.operand(node, "text")), "double"), "number"
    ),
    exp.DPipe: _joined,
    exp.Trim: _trim,
    exp.Substring: _substring,
    exp.Left: lambda t, node: _text_call("LEFT", t, node, "expression"),
    exp.Right: lambda t, node: _text_call("RIGHT", t, node, "expression"),
    exp.Extract: lambda t, node: _date_part(node.name.upper(), t, node, "expression"),
    exp.Year: partial(_date_part, "YEAR"),
    exp.Quarter: partial(_date_part, "QUARTER"),
    exp.Month: partial(_date_part, "MONTH"),
    exp.Week: partial(_date_part, "WEEK"),
    exp.Day: partial(_date_part, "DAY"),
    exp.DayOfWeek: partial(_date_part, "DOW"),
    exp.Hour: partial(_date_part, "HOUR"),
    exp.DateDiff: _date_diff,
}
