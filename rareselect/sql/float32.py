"""Read a float32 as the decimal that it prints as, in a database that has no such type."""

import math

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import Value
from rareselect.source.values import Column
from rareselect.sql.raw_columns import FLOAT32_TYPES, clean

_SIZES = 1e-13, 1e22  # between which the powers of ten below are exact in float64
_DIGITS = (6, 7, 8, 9)  # A float32 prints with at most 9, and any shorter form is found with 6.


def read_column(steps: Steps, column: Column) -> Value:
    """Return a column as the model reads it, though the database may have widened it."""
    value = clean(steps, column)
    if column.float32 and value.kind == "number" and steps.target.name not in FLOAT32_TYPES:
        return Value(steps.named(as_printed(steps, value.node), column.name), "number")
    return value


def as_printed(steps: Steps, value: Node) -> Node:
    """Return the shortest decimal that rounds to a widened float32, as 0.7 for 0.69999999.

    A value that is no float32 is returned as it is.
    """
    target, number, named = steps.target, steps.target.number, steps.named
    size = n.absolute(value)
    in_range = n.both(n.at_least(size, number(_SIZES[0])), n.below(size, number(_SIZES[1])))
    size = named(n.case((in_range, size)), "size")

    def exponent(base: int) -> Node:
        ratio = target.divide(n.call("LN", size), number(math.log(base)))
        return named(n.call("FLOOR", n.add(ratio, number(1e-9))), "exponent")

    def power(base: int, exponent: Node) -> Node:
        return named(n.call("POWER", number(base), exponent), "power")

    def nearest(scaled: Node) -> Node:
        return n.call("FLOOR", n.add(scaled, number(0.5)))

    step = power(2, n.subtract(exponent(2), number(23)))  # from one float32 to the next
    units = named(target.divide(value, step), "units")
    branches = [(n.below(n.call("FLOOR", units), units), value)]
    is_even = n.equal(target.remainder(units, 2), number(0))
    for digits in _DIGITS:
        places = named(n.subtract(number(digits - 1), exponent(10)), "places")
        scale = power(10, n.absolute(places))
        whole = n.multiply(nearest(target.divide(value, scale)), scale)
        fraction = target.divide(nearest(n.multiply(value, scale)), scale)
        decimal = named(n.case((n.below(places, number(0)), whole), default=fraction), "decimal")
        error = n.multiply(n.absolute(n.subtract(decimal, value)), number(2))
        is_tie = n.both(n.equal(error, step), is_even)  # A tie rounds to the even neighbour.
        branches.append((n.either(n.below(error, step), is_tie), decimal))
    return n.case(*branches, default=value)
