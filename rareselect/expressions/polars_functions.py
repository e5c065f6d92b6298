"""The Polars form of SQL's casts and its text and date functions."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from sqlglot import exp

from rareselect.expressions.polars_terms import (
    DTYPES,
    Compiler,
    RefusedError,
    Rules,
    Term,
    arithmetic,
    convert,
    round_half_away,
    sql_of,
    unsupported,
)
from rareselect.source.schema import Kind
from rareselect.source.values import as_text

_DATE_PARTS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "YEAR": lambda time: time.dt.year(),
    "QUARTER": lambda time: time.dt.quarter(),
    "MONTH": lambda time: time.dt.month(),
    "WEEK": lambda time: time.dt.week(),
    "DAY": lambda time: time.dt.day(),
    "DOW": lambda time: time.dt.weekday() % 7,
    "DAYOFWEEK": lambda time: time.dt.weekday() % 7,
    "ISODOW": lambda time: time.dt.weekday(),
    "DOY": lambda time: time.dt.ordinal_day(),
    "HOUR": lambda time: time.dt.hour(),
    "MINUTE": lambda time: time.dt.minute(),
}
_PERIOD_COUNTS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "YEAR": lambda time: time.dt.year(),
    "QUARTER": lambda time: time.dt.year() * 4 + time.dt.quarter(),
    "MONTH": lambda time: time.dt.year() * 12 + time.dt.month(),
    "DAY": lambda time: time.dt.date().cast(pl.Int32),
}


def _whole_literal(node: exp.Expr, slot: str, least: int) -> int:
    value = node.args[slot]
    if not value.is_int or not least <= int(value.to_py()) < 2**31:
        raise RefusedError(
            f"{sql_of(node)} needs a whole number from {least} up for {sql_of(value)}."
        )
    return int(value.to_py())


def _cast(compiler: Compiler, node: exp.Cast) -> Term:
    """Every cast gives null where a value cannot be converted."""
    term, target = compiler.compile(node.this), node.to
    if target.is_type(*exp.DataType.NUMERIC_TYPES) and not target.is_type("bit"):
        number = convert(_parsed_number(term), "number", sql_of(node))
        if target.is_type(*exp.DataType.INTEGER_TYPES):
            return arithmetic(round_half_away if term.kind == "text" else np.rint, number)
        if target.is_type("decimal"):
            sizes = [float(size.name) for size in target.expressions] or [18.0, 3.0]
            return arithmetic(round_half_away, number, pl.lit([*sizes, 0.0][1]))
        return arithmetic(np.positive, number)
    if target.is_type(*exp.DataType.TEXT_TYPES):
        if term.kind == "number":
            return Term(term.expr.map_batches(as_text, pl.String, is_elementwise=True), "text")
        return Term(term.expr.cast(pl.String), "text")
    if target.is_type("boolean"):
        flag = Term(term.expr != 0, "boolean") if term.kind == "number" else term
        return Term(convert(flag, "boolean", sql_of(node)), "boolean")
    if target.is_type("date", "timestamp", "timestampntz", "datetime"):
        kind: Kind = "date" if target.is_type("date") else "timestamp"
        return Term(convert(_parsed_time(term), "timestamp", sql_of(node)).cast(DTYPES[kind]), kind)
    raise unsupported(node)


def _parsed_number(term: Term) -> Term:
    if term.kind != "text":
        return term
    return Term(term.expr.str.strip_chars().cast(pl.Float64, strict=False), "number")


def _parsed_time(term: Term) -> Term:
    if term.kind != "text" or term.text is not None:
        return term
    text = term.expr.str.strip_chars().str.replace("T", " ").str.extract(r"^(\d{4}-.*)$")
    forms = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M")
    parsed = (text.str.to_datetime(form, time_unit="us", strict=False) for form in forms)
    return Term(pl.coalesce(parsed), "timestamp")


def _trim(compiler: Compiler, node: exp.Trim) -> Term:
    if node.expression and not node.expression.is_string:
        raise unsupported(node)
    text = compiler.operand(node, "text").str
    sides = {"LEADING": text.strip_chars_start, "TRAILING": text.strip_chars_end}
    strip = sides.get(str(node.args.get("position")).upper(), text.strip_chars)
    return Term(strip(node.expression.name if node.expression else " "), "text")


def _substring(compiler: Compiler, node: exp.Substring) -> Term:
    start = _whole_literal(node, "start", 1) if node.args.get("start") else 1
    length = _whole_literal(node, "length", 0) if node.args.get("length") else None
    return Term(compiler.operand(node, "text").str.slice(start - 1, length), "text")


def _end(compiler: Compiler, node: exp.Left | exp.Right) -> Term:
    text, length = compiler.operand(node, "text").str, _whole_literal(node, "expression", 1)
    return Term(text.head(length) if isinstance(node, exp.Left) else text.tail(length), "text")


def _date_part(part: str, compiler: Compiler, node: exp.Expr, slot: str = "this") -> Term:
    if part not in _DATE_PARTS:
        raise RefusedError(f"{sql_of(node)}: the part must be one of {', '.join(_DATE_PARTS)}.")
    time = compiler.operand(node, "timestamp", slot)
    return Term(_DATE_PARTS[part](time).cast(pl.Float64), "number")


def _date_diff(compiler: Compiler, node: exp.DateDiff) -> Term:
    count = _PERIOD_COUNTS.get(node.text("unit").upper().removesuffix("S"))
    if count is None:
        raise RefusedError(f"{sql_of(node)}: the unit must be one of {', '.join(_PERIOD_COUNTS)}.")
    end, start = (compiler.operand(node, "timestamp", slot) for slot in ("this", "expression"))
    return Term((count(end) - count(start)).cast(pl.Float64), "number")


FUNCTIONS: Rules = {
    exp.Cast: _cast,
    exp.TryCast: _cast,
    exp.Lower: lambda c, node: Term(c.operand(node, "text").str.to_lowercase(), "text"),
    exp.Upper: lambda c, node: Term(c.operand(node, "text").str.to_uppercase(), "text"),
    exp.Length: lambda c, node: Term(
        c.operand(node, "text").str.len_chars().cast(pl.Float64), "number"
    ),
    exp.DPipe: lambda c, node: Term(
        c.operand(node, "text") + c.operand(node, "text", "expression"), "text"
    ),
    exp.Trim: _trim,
    exp.Substring: _substring,
    exp.Left: _end,
    exp.Right: _end,
    exp.Extract: lambda c, node: _date_part(node.name.upper(), c, node, "expression"),
    exp.Year: partial(_date_part, "YEAR"),
    exp.Quarter: partial(_date_part, "QUARTER"),
    exp.Month: partial(_date_part, "MONTH"),
    exp.Week: partial(_date_part, "WEEK"),
    exp.Day: partial(_date_part, "DAY"),
    exp.DayOfWeek: partial(_date_part, "DOW"),
    exp.Hour: partial(_date_part, "HOUR"),
    exp.DateDiff: _date_diff,
}
