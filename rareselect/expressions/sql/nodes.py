"""Short ways to build the expression trees that every dialect reads alike.

A node may stand in several trees: sqlglot copies a tree before it writes it.
"""

from collections.abc import Iterable
from itertools import accumulate

from sqlglot import exp

Node = exp.Expr


def fits(value: Node, size: int) -> bool:
    """Say whether a tree has at most `size` nodes, counting long text as several."""
    sizes = (1 + len(node.name) // 50 if node.is_string else 1 for node in value.walk())
    return all(total <= size for total in accumulate(sizes))


def text(value: str) -> Node:
    return exp.Literal.string(value)


def whole(value: int) -> Node:
    return exp.Literal.number(value)


def call(name: str, *arguments: Node) -> Node:
    """Return a call that is written as given, where sqlglot might translate it into another."""
    return exp.Anonymous(this=name, expressions=list(arguments))


def cast(value: Node, to: str) -> Node:
    return exp.Cast(this=value, to=exp.DataType.build(to))


def grouped(value: Node) -> Node:
    """Put the value in parentheses, if an operator beside it could split it."""
    is_loose = isinstance(value, exp.Binary | exp.Predicate | exp.Not | exp.Neg)
    return exp.Paren(this=value) if is_loose else value


def chain(operator: type[exp.Binary], first: Node, *others: Node) -> Node:
    """Apply an operator from left to right."""
    result = grouped(first)
    for other in others:
        result = operator(this=result, expression=grouped(other))
    return result


def add(*terms: Node) -> Node:
    return chain(exp.Add, *terms)


def subtract(left: Node, right: Node) -> Node:
    return chain(exp.Sub, left, right)


def multiply(*factors: Node) -> Node:
    return chain(exp.Mul, *factors)


def equal(left: Node, right: Node) -> Node:
    return chain(exp.EQ, left, right)


def below(left: Node, right: Node) -> Node:
    return chain(exp.LT, left, right)


def at_least(left: Node, right: Node) -> Node:
    return chain(exp.GTE, left, right)


def both(*conditions: Node) -> Node:
    return chain(exp.And, *conditions)


def either(*conditions: Node) -> Node:
    return chain(exp.Or, *conditions)


def negated(condition: Node) -> Node:
    return exp.Not(this=grouped(condition))


def is_null(value: Node) -> Node:
    return chain(exp.Is, value, exp.Null())


def among(value: Node, options: Iterable[Node]) -> Node:
    return exp.In(this=grouped(value), expressions=list(options))


def case(*branches: tuple[Node, Node], default: Node | None = None) -> Node:
    return exp.Case(ifs=[exp.If(this=test, true=then) for test, then in branches], default=default)


def null_where(condition: Node, value: Node) -> Node:
    return case((condition, exp.Null()), default=value)


def coalesce(*values: Node) -> Node:
    return call("COALESCE", *values)


def absolute(value: Node) -> Node:
    return call("ABS", value)
