"""The SQL operators and functions that expressions may use, each with its Polars form."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from rareselect.panel.schema import Kind
from rareselect.panel.sql_terms import (
    DIALECT,
    DTYPES,
    Floats,
    RefusedError,
    Term,
    arithmetic,
    common,
    convert,
    round_half_away,
)
from rareselect.panel.values import as_text

_DAY = 86_400e6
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


@dataclass(frozen=True)
class Compiler:
    """Turns a tree into Polars, given a term for each column."""

    columns: Mapping[str, Term]

    def compile(self, node: exp.Expr) -> Term:
        if type(node) not in RULES:
            raise _unsupported(node)
        return RULES[type(node)](self, node)

    def operand(self, node: exp.Expr, kind: Kind, slot: str = "this") -> pl.Expr:
        """Compile one argument of `node` as a value of `kind`."""
        return convert(self.compile(node.args[slot]), kind, _sql(node))

    def alike(self, node: exp.Expr, *parts: exp.Expr) -> tuple[list[pl.Expr], Kind | None]:
        """Compile arguments of `node` that must share a kind."""
        return common([self.compile(part) for part in parts], _sql(node))


def _sql(node: exp.Expr) -> str:
    return node.sql(DIALECT)


def _unsupported(node: exp.Expr) -> RefusedError:
    return RefusedError(f"{_sql(node)} is not supported in this form. See docs/data.md.")


def _literal(_: Compiler, node: exp.Literal) -> Term:
    if node.is_string:
        return Term(pl.lit(node.this, pl.String), "text", node.this)
    try:
        value = float(node.this)
    except ValueError:
        raise _unsupported(node) from None
    return Term(pl.lit(value if np.isfinite(value) else None, pl.Float64), "number")


def _whole_literal(node: exp.Expr, slot: str, least: int) -> int:
    value = node.args[slot]
    if not value.is_int or not least <= int(value.to_py()) < 2**31:
        raise RefusedError(f"{_sql(node)} needs a whole number from {least} up for {_sql(value)}.")
    return int(value.to_py())


def _numeric(function: Callable[..., Floats], compiler: Compiler, node: exp.Expr) -> Term:
    slots = [slot for slot, value in node.args.items() if isinstance(value, exp.Expr)]
    second = "decimals" if isinstance(node, exp.Round) else "expression"
    if not set(slots) <= {"this", second} or node.expressions:
        raise _unsupported(node)
    used = [slot for slot in ("this", second) if slot in slots]
    return arithmetic(function, *(compiler.operand(node, "number", slot) for slot in used))


def _logarithm(first: Floats, second: Floats | None = None) -> Floats:
    """LOG(x) is in base 10, and LOG(b, x) in base b."""
    if second is None:
        return np.log10(first)
    general = np.log10(second) / np.log10(np.where(first > 0, first, np.nan))
    return np.where(first == 2, np.log2(second), general)


def _add_or_subtract(compiler: Compiler, node: exp.Add | exp.Sub) -> Term:
    terms = [compiler.compile(node.this), compiler.compile(node.expression)]
    if not any(term.kind in ("date", "timestamp") for term in terms):
        function = np.add if isinstance(node, exp.Add) else np.subtract
        return arithmetic(function, *(convert(term, "number", _sql(node)) for term in terms))
    if isinstance(node, exp.Add) or any(term.kind == "number" for term in terms):
        raise RefusedError(f"{_sql(node)}: dates can only be subtracted, as in a - b > 30.")
    later, earlier = (convert(term, "timestamp", _sql(node)) for term in terms)
    elapsed = (later - earlier).dt.total_microseconds().cast(pl.Float64)
    return arithmetic(np.divide, elapsed, pl.lit(_DAY))


def _compare(function: Callable[[Any, Any], pl.Expr], compiler: Compiler, node: exp.Expr) -> Term:
    (left, right), _ = compiler.alike(node, node.this, node.expression)
    return Term(function(left, right), "boolean")


def _logic(function: Callable[[Any, Any], pl.Expr], compiler: Compiler, node: exp.Expr) -> Term:
    left, right = (compiler.operand(node, "boolean", slot) for slot in ("this", "expression"))
    return Term(function(left, right), "boolean")


def _condition(node: exp.Expr, result: pl.Expr) -> Term:
    return Term(~result if node.args.get("negate") else result, "boolean")


def _is(compiler: Compiler, node: exp.Is) -> Term:
    if isinstance(node.expression, exp.Null):
        return _condition(node, compiler.compile(node.this).expr.is_null())
    if isinstance(node.expression, exp.Boolean):
        return _condition(node, compiler.operand(node, "boolean").eq_missing(node.expression.this))
    raise _unsupported(node)


def _in(compiler: Compiler, node: exp.In) -> Term:
    if not node.expressions:
        raise _unsupported(node)
    (value, *options), _ = compiler.alike(node, node.this, *node.expressions)
    return _condition(node, pl.any_horizontal(value == option for option in options))


def _between(compiler: Compiler, node: exp.Between) -> Term:
    if node.args.get("symmetric"):
        raise _unsupported(node)
    (value, low, high), _ = compiler.alike(node, node.this, node.args["low"], node.args["high"])
    return _condition(node, (value >= low) & (value <= high))


def _like(compiler: Compiler, node: exp.Expr, escape: str = "") -> Term:
    if not isinstance(node, exp.Like | exp.ILike) or not node.expression.is_string:
        raise RefusedError(f"{_sql(node)} needs a pattern in 'single quotes'.")
    token = f"{re.escape(escape)}.|." if escape else "."
    pattern = "".join(
        {"%": ".*", "_": "."}.get(part, f"\\x{{{ord(part[-1]):x}}}")
        for part in re.findall(token, node.expression.name, re.DOTALL)
    )
    flags = "(?si)" if isinstance(node, exp.ILike) else "(?s)"
    return _condition(node, compiler.operand(node, "text").str.contains(f"{flags}^{pattern}$"))


def _case(compiler: Compiler, node: exp.Case | exp.If) -> Term:
    is_case = isinstance(node, exp.Case)
    branches = node.args["ifs"] if is_case else [node]
    default = node.args.get("default" if is_case else "false") or exp.Null()
    values, kind = compiler.alike(node, default, *(branch.args["true"] for branch in branches))
    chain: Any = pl
    for branch, value in zip(branches, values[1:], strict=True):
        if is_case and node.this:
            test = operator.eq(*compiler.alike(node, node.this, branch.this)[0])
        else:
            test = convert(compiler.compile(branch.this), "boolean", _sql(node))
        chain = chain.when(test).then(value)
    return Term(chain.otherwise(values[0]), kind)


def _choose(function: Callable[..., pl.Expr], compiler: Compiler, node: exp.Expr) -> Term:
    values, kind = compiler.alike(node, node.this, *node.expressions)
    return Term(function(values), kind)


def _null_if(compiler: Compiler, node: exp.Nullif) -> Term:
    (value, other), kind = compiler.alike(node, node.this, node.expression)
    return Term(pl.when(value.ne_missing(other)).then(value), kind)


def _cast(compiler: Compiler, node: exp.Cast) -> Term:
    """Every cast gives null where a value cannot be converted."""
    term, target = compiler.compile(node.this), node.to
    if target.is_type(*exp.DataType.NUMERIC_TYPES) and not target.is_type("bit"):
        number = convert(_parsed_number(term), "number", _sql(node))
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
        return Term(convert(flag, "boolean", _sql(node)), "boolean")
    if target.is_type("date", "timestamp", "timestampntz", "datetime"):
        kind: Kind = "date" if target.is_type("date") else "timestamp"
        return Term(convert(_parsed_time(term), "timestamp", _sql(node)).cast(DTYPES[kind]), kind)
    raise _unsupported(node)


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
        raise _unsupported(node)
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
        raise RefusedError(f"{_sql(node)}: the part must be one of {', '.join(_DATE_PARTS)}.")
    time = compiler.operand(node, "timestamp", slot)
    return Term(_DATE_PARTS[part](time).cast(pl.Float64), "number")


def _date_diff(compiler: Compiler, node: exp.DateDiff) -> Term:
    count = _PERIOD_COUNTS.get(node.text("unit").upper().removesuffix("S"))
    if count is None:
        raise RefusedError(f"{_sql(node)}: the unit must be one of {', '.join(_PERIOD_COUNTS)}.")
    end, start = (compiler.operand(node, "timestamp", slot) for slot in ("this", "expression"))
    return Term((count(end) - count(start)).cast(pl.Float64), "number")


STRUCTURE = frozenset({exp.Identifier, exp.Var, exp.DataType, exp.DataTypeParam})
RULES: dict[type[exp.Expr], Callable[[Compiler, Any], Term]] = {
    exp.Column: lambda c, node: c.columns[node.name],
    exp.Literal: _literal,
    exp.Boolean: lambda _, node: Term(pl.lit(node.this), "boolean"),
    exp.Null: lambda _, node: Term(pl.lit(None), None),
    exp.Paren: lambda c, node: c.compile(node.this),
    exp.Add: _add_or_subtract,
    exp.Sub: _add_or_subtract,
    exp.Mul: partial(_numeric, np.multiply),
    exp.Div: partial(_numeric, np.divide),
    exp.Mod: partial(_numeric, np.fmod),
    exp.Pow: partial(_numeric, np.power),
    exp.Neg: partial(_numeric, np.negative),
    exp.Abs: partial(_numeric, np.abs),
    exp.Sign: partial(_numeric, np.sign),
    exp.Ln: partial(_numeric, np.log),
    exp.Log: partial(_numeric, _logarithm),
    exp.Exp: partial(_numeric, np.exp),
    exp.Sqrt: partial(_numeric, np.sqrt),
    exp.Floor: partial(_numeric, np.floor),
    exp.Ceil: partial(_numeric, np.ceil),
    exp.Round: partial(_numeric, round_half_away),
    exp.EQ: partial(_compare, operator.eq),
    exp.NEQ: partial(_compare, operator.ne),
    exp.LT: partial(_compare, operator.lt),
    exp.LTE: partial(_compare, operator.le),
    exp.GT: partial(_compare, operator.gt),
    exp.GTE: partial(_compare, operator.ge),
    exp.NullSafeEQ: partial(_compare, pl.Expr.eq_missing),
    exp.NullSafeNEQ: partial(_compare, pl.Expr.ne_missing),
    exp.And: partial(_logic, operator.and_),
    exp.Or: partial(_logic, operator.or_),
    exp.Not: lambda c, node: Term(~c.operand(node, "boolean"), "boolean"),
    exp.Is: _is,
    exp.In: _in,
    exp.Between: _between,
    exp.Like: _like,
    exp.ILike: _like,
    exp.Escape: lambda c, node: _like(c, node.this, node.expression.name),
    exp.Case: _case,
    exp.If: _case,
    exp.Coalesce: partial(_choose, pl.coalesce),
    exp.Least: partial(_choose, pl.min_horizontal),
    exp.Greatest: partial(_choose, pl.max_horizontal),
    exp.Nullif: _null_if,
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
