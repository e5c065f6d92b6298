"""The rules that turn each supported node of SQL into typed operations.

A rule takes a node, and a function that gives the operation for any of the node's children. It
makes conversions explicit, and rewrites shorthand such as BETWEEN so that no emitter has to.
"""

import math
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from sqlglot import exp

from rareselect.expressions.operations import (
    Operation,
    RefusedError,
    constant,
    convert,
    to_common_kind,
)
from rareselect.source.schema import Kind

Typed = Callable[[exp.Expr], Operation]

_UNITS = ("YEAR", "QUARTER", "MONTH", "DAY")
_PARTS = (*_UNITS, "WEEK", "DOW", "DAYOFWEEK", "ISODOW", "DOY", "HOUR", "MINUTE")
_NULL = constant(None, None)
_UNSUPPORTED = "is not supported in this form. See docs/expressions.md."
_GROUP = 32  # A longer list is taken in groups, so that few of its values are held at once.


def _apply(
    name: str, takes: Kind, gives: Kind, *values: Operation, detail: Any = None
) -> Operation:
    return Operation(name, gives, tuple(convert(value, takes) for value in values), detail)


def _number(name: str, *values: Operation) -> Operation:
    return _apply(name, "number", "number", *values)


def _logic(name: str, *values: Operation) -> Operation:
    return _apply(name, "boolean", "boolean", *values)


def _compare(name: str, *values: Operation) -> Operation:
    return Operation(name, "boolean", to_common_kind(values))


def _negatable(node: exp.Expr, result: Operation) -> Operation:
    return _logic("not", result) if node.args.get("negate") else result


def _plain(build: Callable[..., Operation], node: exp.Expr, typed: Typed) -> Operation:
    """Build the operation that is named after the node, from the node's one or two operands."""
    return build(node.key, *(typed(side) for side in (node.this, node.expression) if side))


def _literal(node: exp.Literal, _: Typed) -> Operation:
    if node.is_string:
        return constant(node.this, "text")
    value = _float(node.this)
    return constant(value if math.isfinite(value) else None, "number")


def _float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise RefusedError(_UNSUPPORTED) from None


def _numeric(node: exp.Expr, typed: Typed) -> Operation:
    slots = ("this", "decimals" if isinstance(node, exp.Round) else "expression")
    if any(child.arg_key not in slots for child in node.iter_expressions()):
        raise RefusedError(_UNSUPPORTED)
    values = [typed(node.args[slot]) for slot in slots if node.args.get(slot)]
    if isinstance(node, exp.Neg) and isinstance(values[0].literal, float):
        return constant(-values[0].literal, "number")
    kinds = {value.kind for value in values}
    if not isinstance(node, exp.Add | exp.Sub) or kinds.isdisjoint(("date", "timestamp")):
        return _number(node.key, *values)
    if isinstance(node, exp.Add) or "number" in kinds:
        raise RefusedError("is not supported: dates can only be subtracted, as in a - b > 30.")
    return _apply("days_between", "timestamp", "number", *values)


def _is(node: exp.Is, typed: Typed) -> Operation:
    value = typed(node.this)
    if isinstance(node.expression, exp.Null):
        return _negatable(node, _compare("is_null", value))
    if not isinstance(node.expression, exp.Boolean):
        raise RefusedError(_UNSUPPORTED)
    wanted = value if node.expression.this else _logic("not", value)
    return _negatable(node, _logic("coalesce", wanted, constant(False, "boolean")))


def _in(node: exp.In, typed: Typed) -> Operation:
    if not node.expressions:
        raise RefusedError(_UNSUPPORTED)
    value, *options = to_common_kind([typed(part) for part in (node.this, *node.expressions)])
    literals = tuple(option.literal for option in options if option.literal is not None)
    tests = [Operation("in", "boolean", (value,), literals)] if literals else []
    tests += [_compare("eq", value, option) for option in options if option.literal is None]
    return _negatable(node, reduce(partial(_logic, "or"), tests))


def _between(node: exp.Between, typed: Typed) -> Operation:
    if node.args.get("symmetric"):
        raise RefusedError(_UNSUPPORTED)
    value, low, high = to_common_kind([typed(node.args[slot]) for slot in ("this", "low", "high")])
    inside = _logic("and", _compare("gte", value, low), _compare("lte", value, high))
    return _negatable(node, inside)


def _like(node: exp.Expr, typed: Typed, escape: str = "") -> Operation:
    """Type a LIKE. Each part of its pattern is "%", "_", or one character, perhaps escaped."""
    if not isinstance(node, exp.Like | exp.ILike) or not node.expression.is_string:
        raise RefusedError("needs a pattern in 'single quotes'.")
    parts = re.findall(f"{re.escape(escape)}.|." if escape else ".", node.expression.name, re.S)
    return _negatable(node, _apply(node.key, "text", "boolean", typed(node.this), detail=parts))


def _case(node: exp.Case | exp.If, typed: Typed) -> Operation:
    """Type a CASE. Its operands are the default, and then a test and a value for each branch."""
    branches = node.args.get("ifs") or [node]
    tests = [typed(branch.this) for branch in branches]
    if isinstance(node, exp.Case) and node.this:
        tests = [_compare("eq", typed(node.this), test) for test in tests]
    tests = [convert(test, "boolean") for test in tests]
    default = node.args.get("default") or node.args.get("false")
    choices = [typed(default) if default else _NULL, *(typed(b.args["true"]) for b in branches)]
    if not any(choice.kind for choice in choices):
        return _NULL
    result, *values = to_common_kind(choices)
    pairs = [each for pair in zip(tests, values, strict=True) for each in pair]
    for start in reversed(range(0, len(pairs), 2 * _GROUP)):
        result = Operation("case", result.kind, (result, *pairs[start : start + 2 * _GROUP]))
    return result


def _choose(node: exp.Expr, typed: Typed) -> Operation:
    others = [node.expression] if isinstance(node, exp.Nullif) else node.expressions
    choices = [typed(part) for part in (node.this, *others)]
    if not any(choice.kind for choice in choices):
        return _NULL
    result, *values = to_common_kind(choices)
    for start in range(0, len(values) or 1, _GROUP):
        result = Operation(node.key, result.kind, (result, *values[start : start + _GROUP]))
    return result


def _cast(node: exp.Cast, typed: Typed) -> Operation:
    """Type a cast, which gives null wherever a value cannot be converted."""
    value, to = typed(node.this), node.to
    is_text = value.kind == "text"
    if to.is_type(*exp.DataType.NUMERIC_TYPES) and not to.is_type("bit"):
        number = Operation("parse_number", "number", (value,)) if is_text else value
        if to.is_type(*exp.DataType.INTEGER_TYPES):
            return _number("round" if is_text else "round_even", number)
        if to.is_type("decimal"):
            sizes = [_float(size.name) for size in to.expressions] or [18.0, 3.0]
            return _number("round", number, constant([*sizes, 0.0][1], "number"))
        return convert(number, "number")
    if to.is_type(*exp.DataType.TEXT_TYPES):
        return _apply("to_text", value.kind or "text", "text", value)
    if to.is_type("boolean"):
        if value.kind == "number":
            return _compare("neq", value, constant(0.0, "number"))
        return convert(value, "boolean")
    if not to.is_type("date", "timestamp", "timestampntz", "datetime"):
        raise RefusedError(_UNSUPPORTED)
    if is_text and value.literal is None:
        value = Operation("parse_time", "timestamp", (value,))
    if to.is_type("date") and value.kind == "timestamp":
        return Operation("timestamp_to_date", "date", (value,))
    return convert(value, "date" if to.is_type("date") else "timestamp")


def _text(name: str, *values: Operation, detail: Any = None) -> Operation:
    return _apply(name, "text", "text", *values, detail=detail)


def _trim(node: exp.Trim, typed: Typed) -> Operation:
    if node.expression and not node.expression.is_string:
        raise RefusedError(_UNSUPPORTED)
    side = {"LEADING": "L", "TRAILING": "R"}.get(str(node.args.get("position")).upper(), "")
    characters = node.expression.name if node.expression else " "
    return _text("trim", typed(node.this), detail=(side, characters))


def _replace(node: exp.Replace, typed: Typed) -> Operation:
    old, new = node.expression, node.args.get("replacement")
    if not (new and old.is_string and new.is_string and old.name):
        raise RefusedError("needs two texts in 'single quotes', as in REPLACE(amount, ',', '').")
    return _text("replace", typed(node.this), detail=(old.name, new.name))


def _position(node: exp.Expr, slot: str, least: int) -> int | None:
    if not (value := node.args.get(slot)):
        return None
    if not value.is_int or not least <= int(value.to_py()) < 2**31:
        raise RefusedError(f"needs a constant whole number from {least} up as a position or size.")
    return int(value.to_py())


def _substring(node: exp.Substring | exp.Left | exp.Right, typed: Typed) -> Operation:
    start = _position(node, "start", 1) or 1
    length = _position(node, "expression", 1) or _position(node, "length", 0)
    if isinstance(node, exp.Right):
        return _text("right", typed(node.this), detail=length)
    return _text("substring", typed(node.this), detail=(start, length))


def _date_part(node: exp.Expr, typed: Typed) -> Operation:
    part, time = (node.name, node.expression) if node.key == "extract" else (node.key, node.this)
    if part.upper() not in _PARTS:
        raise RefusedError(f"is not supported: the part must be one of {', '.join(_PARTS)}.")
    detail = part.upper().replace("DAYOFWEEK", "DOW")
    return _apply("date_part", "timestamp", "number", typed(time), detail=detail)


def _date_diff(node: exp.DateDiff, typed: Typed) -> Operation:
    unit = node.text("unit").upper().removesuffix("S")
    if unit not in _UNITS:
        raise RefusedError(f"is not supported: the unit must be one of {', '.join(_UNITS)}.")
    period = partial(_apply, "period", "timestamp", "number", detail=unit.lower())
    return _number("sub", period(typed(node.this)), period(typed(node.expression)))


RULES: dict[type[exp.Expr], Callable[[Any, Typed], Operation]] = {
    exp.Literal: _literal,
    exp.Boolean: lambda node, _: constant(node.this, "boolean"),
    exp.Null: lambda _node, _typed: _NULL,
    exp.Paren: lambda node, typed: typed(node.this),
    **dict.fromkeys((exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Pow, exp.Neg), _numeric),
    **dict.fromkeys((exp.Abs, exp.Sign, exp.Floor, exp.Ceil, exp.Round), _numeric),
    **dict.fromkeys((exp.Ln, exp.Log, exp.Exp, exp.Sqrt), _numeric),
    **dict.fromkeys((exp.LT, exp.LTE, exp.GT, exp.GTE), partial(_plain, _compare)),
    **dict.fromkeys((exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ), partial(_plain, _compare)),
    **dict.fromkeys((exp.And, exp.Or, exp.Not), partial(_plain, _logic)),
    exp.Is: _is,
    exp.In: _in,
    exp.Between: _between,
    **dict.fromkeys((exp.Like, exp.ILike), _like),
    exp.Escape: lambda node, typed: _like(node.this, typed, node.expression.name),
    **dict.fromkeys((exp.Case, exp.If), _case),
    **dict.fromkeys((exp.Coalesce, exp.Least, exp.Greatest, exp.Nullif), _choose),
    **dict.fromkeys((exp.Cast, exp.TryCast), _cast),
    **dict.fromkeys((exp.Lower, exp.Upper, exp.DPipe), partial(_plain, _text)),
    exp.Length: lambda node, typed: _apply("length", "text", "number", typed(node.this)),
    exp.Trim: _trim,
    exp.Replace: _replace,
    **dict.fromkeys((exp.Substring, exp.Left, exp.Right), _substring),
    **dict.fromkeys((exp.Extract, exp.Year, exp.Quarter, exp.Month, exp.Week), _date_part),
    **dict.fromkeys((exp.Day, exp.DayOfWeek, exp.Hour), _date_part),
    exp.DateDiff: _date_diff,
}
