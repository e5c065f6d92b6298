"""Raw columns in SQL, with the meaning that source/values.py gives them."""

import math
from collections.abc import Sequence

import polars as pl

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import DAY, HOUR, MINUTE, Value, parsed_number, stripped
from rareselect.source.values import Column, code_number, numeric_codes

# The function that names a value's type, and its name for float32. The other dialects have none.
FLOAT32_TYPES = {
    "duckdb": ("TYPEOF", "FLOAT"),
    "postgres": ("PG_TYPEOF", "real"),
    "spark": ("TYPEOF", "float"),
}


def stored(steps: Steps, name: str, to: str | None = None) -> Node:
    """Return a column as the table has it, or cast to a type."""
    source = steps.source(name)
    return steps.named(n.cast(source, to) if to else source, name)


def clean(steps: Steps, column: Column) -> Value:
    """Return the column with null for whatever means missing."""
    target, name = steps.target, column.name
    match column.kind:
        case "boolean":
            return Value(stored(steps, name, "boolean"), "boolean")
        case "text":
            value = _text(steps, column)
        case "date":
            value = n.multiply(target.days(stored(steps, name, "date")), target.number(DAY))
        case "timestamp":
            value = _local_time(steps, stored(steps, name), column.zone)
        case _:
            return Value(steps.named(_number(steps, column), name), "number")
    return Value(steps.named(value, name), column.kind)


def has_code(steps: Steps, column: Column, code: str) -> Node:
    """Return whether the column is missing because it holds this one of its codes."""
    if code_number(code) is None:
        return n.equal(stripped(steps, stored(steps, column.name, "text")), n.text(code))
    codes = numeric_codes([code], pl.Float32() if column.float32 else pl.Float64())
    is_equal = n.among(_raw_number(steps, column), _literals(steps, codes))
    return n.both(is_equal, n.is_null(clean(steps, column).node))


def _raw_number(steps: Steps, column: Column) -> Node:
    if column.kind != "text" and not column.spelt:
        return stored(steps, column.name, "double")
    return steps.named(parsed_number(steps, stored(steps, column.name, "text")), column.name)


def _number(steps: Steps, column: Column) -> Node:
    raw = _raw_number(steps, column)
    value = steps.target.finite(raw)
    may_be_narrow = column.kind == "number" and not column.spelt
    if may_be_narrow and steps.target.name in FLOAT32_TYPES:
        value = _as_printed(steps, column, raw, value)
    codes = numeric_codes(column.missing_codes, pl.Float32() if column.float32 else pl.Float64())
    if options := _literals(steps, codes):
        return n.null_where(n.among(raw, options), value)
    return value


def _as_printed(steps: Steps, column: Column, raw: Node, value: Node) -> Node:
    """Read a value that is a float32 as the decimal that it prints as."""
    function, name = FLOAT32_TYPES[steps.target.name]
    narrow = n.cast(raw, "float")
    printed = n.case(
        (n.equal(n.cast(narrow, "double"), raw), n.cast(n.cast(narrow, "text"), "double")),
        default=raw,
    )
    least, most = (steps.target.number(size) for size in (2.0**-149, 2.0**127))
    tests = [n.at_least(n.absolute(raw), least), n.below(n.absolute(raw), most)]
    if not column.float32:
        stored_type = n.cast(n.call(function, stored(steps, column.name)), "text")
        tests.insert(0, n.equal(stored_type, n.text(name)))
    return n.case((n.both(*tests), printed), default=value)


def _text(steps: Steps, column: Column) -> Node:
    raw, codes = stored(steps, column.name, "text"), column.missing_codes
    words = ["", *(code.strip() for code in codes if isinstance(code, str))]
    missing = n.among(stripped(steps, raw), map(n.text, words))
    if options := _literals(steps, [code for code in codes if not isinstance(code, str)]):
        missing = n.either(missing, n.among(parsed_number(steps, raw), options))
    return n.null_where(missing, stripped(steps, raw))


def _literals(steps: Steps, codes: Sequence[float]) -> list[Node]:
    return [steps.target.number(code) for code in dict.fromkeys(codes) if math.isfinite(code)]


def _local_time(steps: Steps, raw: Node, zone: str | None) -> Node:
    target = steps.target
    if zone and zone[0] in "+-":
        offset = int(zone[1:3]) * HOUR + int(zone[3:].lstrip(":") or 0) * MINUTE
        return n.add(target.microseconds(raw), target.number(offset * int(f"{zone[0]}1")))
    return target.microseconds(raw, None if zone == "UTC" else zone)
