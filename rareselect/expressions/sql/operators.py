"""The exported form of the arithmetic, conditions and choices in panel/sql_operators.py."""

import math
import re
from collections.abc import Callable
from functools import partial

from sqlglot import exp

from rareselect.expressions.sql import maths
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.translator import Rules, Translator
from rareselect.expressions.sql.values import DAY, Value

_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE)


def _literal(t: Translator, node: exp.Literal) -> Value:
    if node.is_string:
        return Value(n.text(node.this), "text")
    value = float(node.this)
    return Value(
        t.target.number(value) if math.isfinite(value) else n.cast(exp.Null(), "double"), "number"
    )


def _numeric(function: Callable[..., Node]) -> Callable[[Translator, Node], Value]:
    """A rule from a function of the translator and the node's numeric operands."""

    def rule(t: Translator, node: Node) -> Value:
        slots = [slot for slot in ("this", "expression", "decimals") if node.args.get(slot)]
        return Value(function(t, *(t.operand(node, "number", slot) for slot in slots)), "number")

    return rule


def _arithmetic(t: Translator, node: exp.Add | exp.Sub | exp.Mul) -> Value:
    values = [t.value(node.this), t.value(node.expression)]
    if any(value.kind in ("date", "timestamp") for value in values):
        elapsed = n.subtract(*(t.convert(value, "timestamp") for value in values))
        return Value(t.target.divide(elapsed, t.target.number(DAY)), "number")
    left, right = (t.convert(value, "number") for value in values)
    return Value(t.target.arithmetic(type(node), left, right), "number")


def _modulo(t: Translator, node: exp.Mod) -> Value:
    value, divisor = (t.operand(node, "number", slot) for slot in ("this", "expression"))
    divisor = n.call("NULLIF", divisor, n.whole(0))
    if t.target.name not in ("postgres", "bigquery"):
        return Value(n.chain(exp.Mod, value, divisor), "number")
    if not node.expression.unnest().is_int:
        raise t.refusal(node, "Use a whole number as the divisor, or write a - b * floor(a / b).")
    times = maths.truncated(t.target, t.target.divide(value, divisor))
    return Value(n.subtract(value, n.multiply(times, divisor)), "number")


def _ordered(t: Translator, *parts: Node) -> list[Node]:
    values, kind = t.alike(*parts)
    return [t.target.by_code_point(value) for value in values] if kind == "text" else values


def _compare(t: Translator, node: exp.Binary) -> Value:
    sides = node.this, node.expression
    values = _ordered(t, *sides) if isinstance(node, _ORDERINGS) else t.alike(*sides)[0]
    return Value(n.chain(type(node), *values), "boolean")


def _logic(t: Translator, node: exp.And | exp.Or) -> Value:
    sides = (t.operand(node, "boolean", slot) for slot in ("this", "expression"))
    return Value(n.chain(type(node), *sides), "boolean")


def _condition(node: Node, result: Node) -> Value:
    return Value(n.negated(result) if node.args.get("negate") else result, "boolean")


def _is(t: Translator, node: exp.Is) -> Value:
    if isinstance(node.expression, exp.Null):
        return _condition(node, n.is_null(t.value(node.this).node))
    value = t.operand(node, "boolean")
    wanted = value if node.expression.this else n.negated(value)
    return _condition(node, n.coalesce(wanted, exp.false()))


def _in(t: Translator, node: exp.In) -> Value:
    (value, *options), _ = t.alike(node.this, *node.expressions)
    return _condition(node, n.among(value, options))


def _between(t: Translator, node: exp.Between) -> Value:
    value, low, high = _ordered(t, node.this, node.args["low"], node.args["high"])
    return _condition(node, n.both(n.at_least(value, low), n.at_least(high, value)))


def _like(t: Translator, node: Node, escape: str = "") -> Value:
    """Databases differ in their default escape, so the pattern is rewritten with a stated one."""
    mark = "\\" if t.target.name == "bigquery" else "!"
    parts = re.findall(f"{re.escape(escape)}.|." if escape else ".", node.expression.name, re.S)
    pattern = "".join(
        part if part in ("%", "_") else mark * (part[-1] in ("%", "_", mark)) + part[-1]
        for part in parts
    )
    sides = [t.operand(node, "text"), n.text(pattern)]
    if isinstance(node, exp.ILike):
        sides = [n.call("LOWER", side) for side in sides]
    like = n.chain(exp.Like, *sides)
    stated = like if mark == "\\" else exp.Escape(this=like, expression=n.text(mark))
    return _condition(node, stated)


def _case(t: Translator, node: exp.Case | exp.If) -> Value:
    is_case = isinstance(node, exp.Case)
    branches = node.args["ifs"] if is_case else [node]
    default = node.args.get("default" if is_case else "false") or exp.Null()
    (otherwise, *values), kind = t.alike(default, *(branch.args["true"] for branch in branches))
    tests = [
        n.equal(*t.alike(node.this, branch.this)[0])
        if is_case and node.this
        else t.operand(branch, "boolean")
        for branch in branches
    ]
    return Value(n.case(*zip(tests, values, strict=True), default=otherwise), kind)


def _coalesce(t: Translator, node: exp.Coalesce) -> Value:
    values, kind = t.alike(node.this, *node.expressions)
    return Value(n.coalesce(*values) if len(values) > 1 else values[0], kind)


def _extreme(name: str, t: Translator, node: Node) -> Value:
    """Nulls are ignored, which BigQuery and Snowflake do not do unaided."""
    values, kind = t.alike(node.this, *node.expressions)
    if len(values) == 1:
        return Value(values[0], kind)
    if kind == "text":
        values = [t.target.by_code_point(value) for value in values]
    if t.target.name in ("bigquery", "snowflake"):
        present = t.steps.shared(n.coalesce(*values))
        values = [n.coalesce(value, present) for value in values]
    return Value(n.call(name, *values), kind)


def _null_if(t: Translator, node: exp.Nullif) -> Value:
    values, kind = t.alike(node.this, node.expression)
    return Value(n.call("NULLIF", *values), kind)


OPERATORS: Rules = {
    exp.Column: lambda t, node: t.columns[node.name],
    exp.Literal: _literal,
    exp.Boolean: lambda _, node: Value(exp.Boolean(this=node.this), "boolean"),
    exp.Null: lambda _, node: Value(exp.Null(), None),
    exp.Paren: lambda t, node: t.value(node.this),
    **dict.fromkeys((exp.Add, exp.Sub, exp.Mul), _arithmetic),
    exp.Div: _numeric(lambda t, a, b: t.target.ratio(a, b)),
    exp.Mod: _modulo,
    exp.Pow: _numeric(lambda t, a, b: maths.power(t.target, a, b)),
    exp.Neg: _numeric(lambda _, x: exp.Neg(this=n.grouped(x))),
    exp.Abs: _numeric(lambda _, x: n.absolute(x)),
    exp.Sign: _numeric(lambda _, x: maths.sign(x)),
    exp.Ln: _numeric(lambda _, x: maths.natural_log(x)),
    exp.Log: _numeric(lambda t, *operands: maths.logarithm(t.target, *operands)),
    exp.Exp: _numeric(lambda t, x: maths.exponential(t.target, x)),
    exp.Sqrt: _numeric(lambda _, x: maths.square_root(x)),
    exp.Floor: _numeric(lambda t, x: t.target.floor(x)),
    exp.Ceil: _numeric(lambda t, x: t.target.floor(x, "CEIL")),
    exp.Round: _numeric(lambda t, *operands: maths.round_half_away(t.steps, *operands)),
    **dict.fromkeys((exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, *_ORDERINGS), _compare),
    exp.And: _logic,
    exp.Or: _logic,
    exp.Not: lambda t, node: Value(n.negated(t.operand(node, "boolean")), "boolean"),
    exp.Is: _is,
    exp.In: _in,
    exp.Between: _between,
    exp.Like: _like,
    exp.ILike: _like,
    exp.Escape: lambda t, node: _like(t, node.this, node.expression.name),
    exp.Case: _case,
    exp.If: _case,
    exp.Coalesce: _coalesce,
    exp.Least: partial(_extreme, "LEAST"),
    exp.Greatest: partial(_extreme, "GREATEST"),
    exp.Nullif: _null_if,
}
