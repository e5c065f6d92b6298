"""The emitter that writes an expression as SQL, so that a database gives the values of Polars."""

import datetime as dt
import math
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sqlglot import exp

from rareselect.errors import PipelineError
from rareselect.expressions.operations import Operation, RefusedError
from rareselect.expressions.parse import Expression
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql import values
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import DAY, HOUR, MINUTE, Value
from rareselect.expressions.typing import operations_of, require_columns
from rareselect.source.schema import Kind

MAX_STEPS = 800

_ARITHMETIC = {kind.key: kind for kind in (exp.Add, exp.Sub, exp.Mul, exp.Div)}
_CHAINED = {*_ARITHMETIC, "and", "or", "dpipe"}
_CHAIN_SIZE = 128  # nodes in the part of a chain that one step computes
_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE)
_OPERATORS = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.And, exp.Or, exp.DPipe)
_ZERO, _ONE = n.whole(0), n.whole(1)
_LARGEST_LOG = math.log(sys.float_info.max)
_SMALLEST_LOG = -745.13  # of a result that does not round to 0
_SIXTY = "[0-5]?[0-9]"
_TIME = (
    "[0-9]{4}-(0?[1-9]|1[0-2])-[0-9]{1,2}"
    f"([T ]([01]?[0-9]|2[0-3]):{_SIXTY}(:{_SIXTY}([.][0-9]+)?)?)?"
)


def translate(expression: Expression, steps: Steps, columns: Mapping[str, Value]) -> Value:
    """Return the expression's value in SQL, given the values of the columns that it reads.

    Any large operand becomes a column of `steps`, so repeating it cannot compound the query's size.
    """
    require_columns(expression, columns)
    kinds = {name: columns[name].kind or "number" for name in expression.columns}
    operations = operations_of(expression, kinds)
    uses = Counter(operand for op in operations for operand in op.operands)
    chained = {op.operands[0] for op in operations if op.name in _CHAINED}
    chained = {op for op in chained if uses[op] == 1}
    nodes: dict[Operation, Node] = {}
    for op in operations:
        operands = [nodes[operand] for operand in op.operands]
        if op.name == "column":
            node = columns[op.detail].node
        elif op in chained and op.name in _ARITHMETIC:
            # An overflow stays infinite or NaN along a chain, so only the end needs to test for it.
            node = steps.target.unbounded(_ARITHMETIC[op.name], *operands)
        else:
            try:
                node = FUNCTIONS[op.name](steps, op, *operands)
            except RefusedError as error:
                raise PipelineError(f"{expression.key}: {error}") from None
        is_inline = op in chained and n.fits(node, _CHAIN_SIZE)
        nodes[op] = node if is_inline else steps.shared(node)
        if steps.depth > MAX_STEPS:
            raise PipelineError(
                f"{expression.key}: the query would need more than {MAX_STEPS} steps that follow "
                "one another. Shorten the expression, or those that it reads."
            )
    return Value(nodes[operations[-1]], operations[-1].kind)


def _constant(target: Target, kind: Kind | None, value: Any) -> Node:
    if value is None:
        return n.cast(exp.Null(), kind if kind in ("text", "boolean") else "double")
    if kind in ("text", "boolean"):
        return exp.convert(value)
    if kind == "date":
        value = dt.datetime.combine(value, dt.time())
    return target.number(value if kind == "number" else values.moment(value))


def _in(steps: Steps, op: Operation, value: Node) -> Node:
    return n.among(value, (_constant(steps.target, op.operands[0].kind, x) for x in op.detail))


# The functions of finite float64 values give null where a database would stop or give NaN.
def _sign(value: Node) -> Node:
    return n.cast(n.call("SIGN", value), "double")


def _natural_log(value: Node) -> Node:
    return n.call("LN", _positive(value))


def _logarithm(target: Target, first: Node, second: Node | None = None) -> Node:
    """Return LOG(x) in base 10, or LOG(b, x) in base b."""
    if second is None:
        if target.name == "snowflake":
            return n.call("LOG", n.whole(10), _positive(first))
        return n.call("LOG10", _positive(first))
    general = target.ratio(_logarithm(target, second), _logarithm(target, first))
    if target.name in ("duckdb", "spark"):
        binary = n.call("LOG2", _positive(second))
    else:
        # A quotient of logarithms can miss the whole number that a power of 2 must give.
        nearest = n.call("ROUND", general)
        is_small = n.below(n.absolute(nearest), n.whole(1024))
        exact = n.call("POWER", target.number(2), n.case((is_small, nearest)))
        binary = n.case((n.equal(exact, second), nearest), default=general)
    return n.case((n.equal(first, n.whole(2)), binary), default=general)


def _power(target: Target, base: Node, exponent: Node) -> Node:
    is_zero, is_fraction = n.equal(base, _ZERO), n.below(target.floor(exponent), exponent)
    size = n.multiply(exponent, _natural_log(n.absolute(base)))
    return n.case(
        (n.both(is_zero, n.below(exponent, _ZERO)), exp.Null()),
        (n.both(n.below(base, _ZERO), is_fraction), exp.Null()),
        (is_zero, n.call("POWER", base, exponent)),
        default=_in_range(target, size, n.call("POWER", base, exponent)),
    )


def _truncated(target: Target, value: Node) -> Node:
    return n.multiply(_sign(value), target.floor(n.absolute(value)))


def _round_half_away(steps: Steps, value: Node, digits: Node | None = None) -> Node:
    target = steps.target
    if digits is None:
        whole = steps.shared(_truncated(target, value))
        is_up = n.at_least(n.absolute(n.subtract(value, whole)), target.number(0.5))
        return n.case((is_up, n.add(whole, _sign(value))), default=whole)
    scale = steps.shared(n.call("POWER", target.number(10), n.absolute(digits)))
    is_fine = n.at_least(digits, _ZERO)
    finer = target.arithmetic(exp.Mul, value, scale)
    scaled = steps.named(n.case((is_fine, finer), default=target.divide(value, scale)))
    whole = steps.named(_round_half_away(steps, scaled))
    return n.case((is_fine, target.divide(whole, scale)), default=n.multiply(whole, scale))


def _round_half_even(steps: Steps, value: Node) -> Node:
    target = steps.target
    half = target.number(0.5)
    is_tie = n.equal(n.subtract(value, target.floor(value)), half)
    even = n.multiply(target.floor(n.add(n.multiply(value, half), half)), n.whole(2))
    return n.case((is_tie, even), default=_round_half_away(steps, value))


def _positive(value: Node) -> Node:
    return n.case((n.below(_ZERO, value), value))


def _in_range(target: Target, log_of_size: Node, value: Node) -> Node:
    return n.case(
        (n.below(log_of_size, target.number(_SMALLEST_LOG)), target.number(0)),
        (n.below(log_of_size, target.number(_LARGEST_LOG)), value),
    )


def _modulo(steps: Steps, op: Operation, value: Node, divisor: Node) -> Node:
    target, divisor = steps.target, n.call("NULLIF", divisor, _ZERO)
    if target.name not in ("postgres", "bigquery"):
        return n.chain(exp.Mod, value, divisor)
    if (literal := op.operands[1].literal) is None or not literal.is_integer():
        raise RefusedError(
            f"a remainder (% or MOD) has no exact form in {target.name}. Use a whole number as "
            "the divisor, or write a - b * floor(a / b)."
        )
    times = _truncated(target, target.divide(value, divisor))
    return n.subtract(value, n.multiply(times, divisor))


def _operator(kind: type[exp.Binary], steps: Steps, op: Operation, *sides: Node) -> Node:
    if kind in _ORDERINGS and op.operands[0].kind == "text":
        sides = tuple(map(steps.target.by_code_point, sides))
    return n.chain(kind, *sides)


def _like(steps: Steps, op: Operation, text: Node) -> Node:
    """Write the pattern with a stated escape, because databases differ in their default one."""
    mark = "\\" if steps.target.name == "bigquery" else "!"
    pattern = "".join(
        part if part in ("%", "_") else mark * (part[-1] in ("%", "_", mark)) + part[-1]
        for part in op.detail
    )
    sides = [text, n.text(pattern)]
    if op.name == "ilike":
        sides = [n.call("LOWER", side) for side in sides]
    like = n.chain(exp.Like, *sides)
    return like if mark == "\\" else exp.Escape(this=like, expression=n.text(mark))


def _case(_: Steps, op: Operation, default: Node, *branches: Node) -> Node:
    return n.case(*zip(branches[::2], branches[1::2], strict=True), default=default)


def _choose(steps: Steps, op: Operation, *choices: Node) -> Node:
    """Write COALESCE, LEAST or GREATEST. BigQuery and Snowflake need help to skip nulls."""
    if len(choices) == 1:
        return choices[0]
    if op.name != "coalesce" and op.kind == "text":
        choices = tuple(map(steps.target.by_code_point, choices))
    if op.name != "coalesce" and steps.target.name in ("bigquery", "snowflake"):
        present = steps.shared(n.coalesce(*choices))
        choices = tuple(n.coalesce(choice, present) for choice in choices)
    return n.call(op.name.upper(), *choices)


def _to_text(steps: Steps, op: Operation, x: Node) -> Node:
    target = steps.target
    match op.operands[0].kind:
        case "timestamp":
            raise RefusedError(
                f"a timestamp cast to text has no exact form in {target.name}. Cast it to a date "
                "first, or take its parts."
            )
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


def _parse_time(steps: Steps, _: Operation, raw: Node) -> Node:
    """Give null, not an error, for text that is no time or names a day that its month lacks."""
    target = steps.target
    text = steps.named(values.stripped(steps, raw), "trimmed")
    text = steps.named(n.case((target.matches(text, _TIME), text)), "time")
    captured = partial(values.captured_number, steps, text)
    year, month = captured("^([0-9]+)", "year"), captured("-([0-9]+)-", "month")
    day = captured("-[0-9]+-([0-9]+)", "day")
    first = target.days(target.make_date(n.call("NULLIF", year, _ZERO), month, _ONE))
    days = steps.named(n.subtract(n.add(first, day), _ONE), "days")
    time = [n.multiply(days, target.number(DAY))]
    clock = {"[T ]([0-9]+)": HOUR, ":([0-9]+)": MINUTE, ":[0-9]+:([0-9]+[.]?[0-9]{0,6})": 1e6}
    for pattern, unit in clock.items():
        part = n.coalesce(captured(pattern, "clock"), _ZERO)
        time.append(n.call("ROUND", n.multiply(part, target.number(unit))))
    exists = n.equal(values.calendar_part(target, "MONTH", days), month)
    return steps.named(n.case((exists, n.add(*time))), "time")


def _substring(_: Steps, op: Operation, text: Node) -> Node:
    return n.call("SUBSTR", text, *(n.whole(size) for size in op.detail if size is not None))


def _date_part(steps: Steps, op: Operation, time: Node) -> Node:
    target = steps.target
    days = target.quotient(time, DAY)
    since_monday = target.remainder(n.add(days, n.whole(3)), 7)

    def day_of_year(day: Node) -> Node:
        first = target.make_date(values.calendar_part(target, "YEAR", day), _ONE, _ONE)
        return n.add(n.subtract(day, target.days(first)), _ONE)

    match op.detail:
        case "HOUR":
            return target.quotient(target.remainder(time, DAY), HOUR)
        case "MINUTE":
            return target.quotient(target.remainder(time, HOUR), MINUTE)
        case "DOW":
            return target.remainder(n.add(days, n.whole(4)), 7)
        case "ISODOW":
            return n.add(since_monday, _ONE)
        case "DOY":
            return day_of_year(days)
        case "WEEK":
            thursday = steps.named(n.add(n.subtract(days, since_monday), n.whole(3)), "thursday")
            return target.quotient(n.add(day_of_year(thursday), n.whole(6)), 7)
    return values.calendar_part(target, op.detail, days)


# Each takes the steps, the operation, and then the SQL of its operands.
FUNCTIONS: dict[str, Callable[..., Node]] = {
    "constant": lambda s, op: _constant(s.target, op.kind, op.detail),
    **dict.fromkeys(_ARITHMETIC, lambda s, op, *x: s.target.arithmetic(_ARITHMETIC[op.name], *x)),
    "mod": _modulo,
    "pow": lambda s, _, base, exponent: _power(s.target, base, exponent),
    "neg": lambda s, _, x: exp.Neg(this=n.grouped(x)),
    "abs": lambda s, _, x: n.absolute(x),
    "sign": lambda s, _, x: _sign(x),
    "ln": lambda s, _, x: _natural_log(x),
    "log": lambda s, _, *operands: _logarithm(s.target, *operands),
    "exp": lambda s, _, x: _in_range(s.target, x, n.call("EXP", x)),
    "sqrt": lambda s, _, x: n.call("SQRT", n.case((n.at_least(x, _ZERO), x))),
    **dict.fromkeys(("floor", "ceil"), lambda s, op, x: s.target.floor(x, op.name.upper())),
    "round": lambda s, _, *operands: _round_half_away(s, *operands),
    "round_even": lambda s, _, x: _round_half_even(s, x),
    **{kind.key: partial(_operator, kind) for kind in (*_OPERATORS, *_ORDERINGS)},
    "not": lambda s, _, x: n.negated(x),
    "is_null": lambda s, _, x: n.is_null(x),
    "in": _in,
    **dict.fromkeys(("like", "ilike"), _like),
    "case": _case,
    **dict.fromkeys(("coalesce", "least", "greatest"), _choose),
    **dict.fromkeys(("nullif", "lower", "upper"), lambda s, op, *x: n.call(op.name.upper(), *x)),
    "flag_to_number": lambda s, _, x: values.as_number(Value(x, "boolean")),
    "date_to_timestamp": lambda s, _, x: x,
    "timestamp_to_date": lambda s, _, x: n.multiply(
        s.target.quotient(x, DAY), s.target.number(DAY)
    ),
    "to_text": _to_text,
    "parse_number": lambda s, _, text: values.parsed_number(s, text),
    "parse_time": _parse_time,
    "length": lambda s, _, text: n.cast(n.call("LENGTH", text), "double"),
    "trim": lambda s, op, text: s.target.trim(text, n.text(op.detail[1]), op.detail[0]),
    "replace": lambda s, op, text: n.call("REPLACE", text, *map(n.text, op.detail)),
    "substring": _substring,
    "right": lambda s, op, text: n.call("RIGHT", text, n.whole(op.detail)),
    "days_between": lambda s, _, a, b: s.target.divide(n.subtract(a, b), s.target.number(DAY)),
    "date_part": _date_part,
    "period": lambda s, op, x: values.period_of_day(s.target, s.target.quotient(x, DAY), op.detail),
}
