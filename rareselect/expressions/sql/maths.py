"""Functions of finite float64 values that give null where a database would stop or give NaN."""

import math
import sys

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps

_ZERO = n.whole(0)
_LARGEST_LOG = math.log(sys.float_info.max)
_SMALLEST_LOG = -745.13  # of a result that does not round to 0


def sign(value: Node) -> Node:
    return n.cast(n.call("SIGN", value), "double")


def square_root(value: Node) -> Node:
    return n.call("SQRT", n.case((n.at_least(value, _ZERO), value)))


def natural_log(value: Node) -> Node:
    return n.call("LN", _positive(value))


def logarithm(target: Target, first: Node, second: Node | None = None) -> Node:
    """LOG(x) is in base 10, and LOG(b, x) in base b."""
    if second is None:
        if target.name == "snowflake":
            return n.call("LOG", n.whole(10), _positive(first))
        return n.call("LOG10", _positive(first))
    general = target.ratio(logarithm(target, second), logarithm(target, first))
    if target.name in ("duckdb", "spark"):
        binary = n.call("LOG2", _positive(second))
    else:
        # A quotient of logarithms can miss the whole number that a power of 2 must give.
        nearest = n.call("ROUND", general)
        is_small = n.below(n.absolute(nearest), n.whole(1024))
        exact = n.call("POWER", target.number(2), n.case((is_small, nearest)))
        binary = n.case((n.equal(exact, second), nearest), default=general)
    return n.case((n.equal(first, n.whole(2)), binary), default=general)


def exponential(target: Target, value: Node) -> Node:
    return _in_range(target, value, n.call("EXP", value))


def power(target: Target, base: Node, exponent: Node) -> Node:
    is_zero, is_fraction = n.equal(base, _ZERO), n.below(target.floor(exponent), exponent)
    size = n.multiply(exponent, natural_log(n.absolute(base)))
    return n.case(
        (n.both(is_zero, n.below(exponent, _ZERO)), exp.Null()),
        (n.both(n.below(base, _ZERO), is_fraction), exp.Null()),
        (is_zero, n.call("POWER", base, exponent)),
        default=_in_range(target, size, n.call("POWER", base, exponent)),
    )


def truncated(target: Target, value: Node) -> Node:
    return n.multiply(sign(value), target.floor(n.absolute(value)))


def round_half_away(steps: Steps, value: Node, digits: Node | None = None) -> Node:
    target = steps.target
    if digits is None:
        whole = steps.shared(truncated(target, value))
        is_up = n.at_least(n.absolute(n.subtract(value, whole)), target.number(0.5))
        return n.case((is_up, n.add(whole, sign(value))), default=whole)
    scale = steps.shared(n.call("POWER", target.number(10), n.absolute(digits)))
    is_fine = n.at_least(digits, _ZERO)
    finer = target.arithmetic(exp.Mul, value, scale)
    scaled = steps.named(n.case((is_fine, finer), default=target.divide(value, scale)))
    whole = steps.named(round_half_away(steps, scaled))
    return n.case((is_fine, target.divide(whole, scale)), default=n.multiply(whole, scale))


def round_half_even(steps: Steps, value: Node) -> Node:
    target = steps.target
    half = target.number(0.5)
    is_tie = n.equal(n.subtract(value, target.floor(value)), half)
    even = n.multiply(target.floor(n.add(n.multiply(value, half), half)), n.whole(2))
    return n.case((is_tie, even), default=round_half_away(steps, value))


def _positive(value: Node) -> Node:
    return n.case((n.below(_ZERO, value), value))


def _in_range(target: Target, log_of_size: Node, value: Node) -> Node:
    return n.case(
        (n.below(log_of_size, target.number(_SMALLEST_LOG)), target.number(0)),
        (n.below(log_of_size, target.number(_LARGEST_LOG)), value),
    )
