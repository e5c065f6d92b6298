"""The Polars form of SQL's arithmetic, conditions and choices."""

import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from rareselect.expressions.polars_terms import (
    Compiler,
    Floats,
    RefusedError,
    Rules,
    Term,
    arithmetic,
    convert,
    round_half_away,
    sql_of,
    unsupported,
)

_DAY = 86_400e6


def _literal(_: Compiler, node: exp.Literal) -> Term:
    if node.is_string:
        return Term(pl.lit(node.this, pl.String), "text", node.this)
    try:
        value = float(node.this)
    except ValueError:
        raise unsupported(node) from None
    return Term(pl.lit(value if np.isfinite(value) else None, pl.Float64), "number")


def _numeric(function: Callable[..., Floats], compiler: Compiler, node: exp.Expr) -> Term:
    slots = [slot for slot, value in node.args.items() if isinstance(value, exp.Expr)]
    second = "decimals" if isinstance(node, exp.Round) else "expression"
    if not set(slots) <= {"this", second} or node.expressions:
        raise unsupported(node)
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
        return arithmetic(function, *(convert(term, "number", sql_of(node)) for term in terms))
    if isinstance(node, exp.Add) or any(term.kind == "number" for term in terms):
        raise RefusedError(f"{sql_of(node)}: dates can only be subtracted, as in a - b > 30.")
    later, earlier = (convert(term, "timestamp", sql_of(node)) for term in terms)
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
    raise unsupported(node)


def _in(compiler: Compiler, node: exp.In) -> Term:
    if not node.expressions:
        raise unsupported(node)
    (value, *options), _ = compiler.alike(node, node.this, *node.expressions)
    return _condition(node, pl.any_horizontal(value == option for option in options))


def _between(compiler: Compiler, node: exp.Between) -> Term:
    if node.args.get("symmetric"):
        raise unsupported(node)
    (value, low, high), _ = compiler.alike(node, node.this, node.args["low"], node.args["high"])
    return _condition(node, (value >= low) & (value <= high))


def _like(compiler: Compiler, node: exp.Expr, escape: str = "") -> Term:
    if not isinstance(node, exp.Like | exp.ILike) or not node.expression.is_string:
        raise RefusedError(f"{sql_of(node)} needs a pattern in 'single quotes'.")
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
            test = convert(compiler.compile(branch.this), "boolean", sql_of(node))
        chain = chain.when(test).then(value)
    return Term(chain.otherwise(values[0]), kind)


def _choose(function: Callable[..., pl.Expr], compiler: Compiler, node: exp.Expr) -> Term:
    values, kind = compiler.alike(node, node.this, *node.expressions)
    return Term(function(values), kind)


def _null_if(compiler: Compiler, node: exp.Nullif) -> Term:
    (value, other), kind = compiler.alike(node, node.this, node.expression)
    return Term(pl.when(value.ne_missing(other)).then(value), kind)


OPERATORS: Rules = {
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
}
