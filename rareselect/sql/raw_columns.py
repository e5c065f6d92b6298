"""Raw columns in SQL, with the meaning that source/values.py gives them."""

import math
from collections.abc import Sequence

import polars as pl
from sqlglot import exp

from rareselect.expressions.parse import parse_expression
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import (
    DAY,
    HOUR,
    MINUTE,
    Value,
    captured_number,
    parsed_number,
    stripped,
)
from rareselect.expressions.to_sql import translate
from rareselect.source.values import FLAG_WORDS, Column, code_number, numeric_codes

# The function that names a value's type, and its name for float32. The other dialects have none.
FLOAT32_TYPES = {
    "duckdb": ("TYPEOF", "FLOAT"),
    "postgres": ("PG_TYPEOF", "real"),
    "spark": ("TYPEOF", "float"),
}
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def stored(steps: Steps, name: str, to: str | None = None) -> Node:
    """Return a column as the table has it, or cast to a type."""
    source = steps.source(name)
    return steps.named(n.cast(source, to) if to else source, name)


def clean(steps: Steps, column: Column) -> Value:
    """Return the column with null for whatever means missing."""
    target, name = steps.target, column.name
    match column.kind:
        case "boolean":
            value = _flag(steps, column)
        case "text":
            value = _respelt(steps, column, _text(steps, column))
        case "date" | "timestamp" if column.spelt:
            text = {"text": Value(steps.named(_text(steps, column), name), "text")}
            value = translate(parse_expression("CAST(text AS TIMESTAMP)", name), steps, text).node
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
    if column.unit:
        count = _hours if column.unit == "clock" else _days
        return steps.named(count(steps, column), column.name)
    if column.kind != "text" and not column.spelt:
        return stored(steps, column.name, "double")
    return steps.named(parsed_number(steps, stored(steps, column.name, "text")), column.name)


def _number(steps: Steps, column: Column) -> Node:
    raw = _raw_number(steps, column)
    value = steps.target.finite(raw)
    may_be_narrow = column.kind == "number" and not column.spelt and not column.unit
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
    # These test `value`, since DuckDB can take a NaN in a Parquet file to pass a comparison.
    tests = [n.at_least(n.absolute(value), least), n.below(n.absolute(value), most)]
    if not column.float32:
        stored_type = n.cast(n.call(function, stored(steps, column.name)), "text")
        tests.insert(0, n.equal(stored_type, n.text(name)))
    return n.case((n.both(*tests), printed), default=value)


def _text(steps: Steps, column: Column) -> Node:
    raw, codes = stored(steps, column.name, "text"), column.missing_codes
    words = [""] * (not column.keeps_blank) + [c.strip() for c in codes if isinstance(c, str)]
    missing = n.among(stripped(steps, raw), map(n.text, words)) if words else n.is_null(raw)
    if options := _literals(steps, [code for code in codes if not isinstance(code, str)]):
        missing = n.either(missing, n.among(parsed_number(steps, raw), options))
    return n.null_where(missing, stripped(steps, raw))


def _respelt(steps: Steps, column: Column, text: Node) -> Node:
    """Return the text as training spelt it."""
    if not column.spellings:
        return n.call(column.case.upper(), text) if column.case else text
    text = steps.named(text, column.name)
    folded = steps.named(n.call("LOWER", text), column.name)
    branches = [(n.equal(folded, n.text(k)), n.text(v)) for k, v in column.synonyms.items()]
    return n.case(*branches, default=text)


def _flag(steps: Steps, column: Column) -> Node:
    """Read true and false from booleans, numbers or words."""
    word = steps.named(n.call("LOWER", _text(steps, column)), column.name)
    number = parsed_number(steps, word)
    yes, no = ([n.text(w) for w in FLAG_WORDS if FLAG_WORDS[w] is flag] for flag in (True, False))
    return n.case(
        (n.among(word, yes), exp.true()),
        (n.among(word, no), exp.false()),
        default=n.equal(number, n.whole(1)),
    )


def _days(steps: Steps, column: Column) -> Node:
    """Read a duration from an INTERVAL, or from the integer that Parquet stores it as."""
    target, raw = steps.target, stored(steps, column.name)
    day = target.number(DAY)
    if target.name == "postgres":
        return target.divide(target.microseconds(raw), day)
    is_duckdb = target.name == "duckdb"
    text = stored(steps, column.name, "text")
    count = n.cast(text if is_duckdb else raw, "double")  # DuckDB must bind it for any type
    days = target.divide(count, target.number(86_400 * _TICKS_A_SECOND[str(column.unit)]))
    if not is_duckdb:
        return days
    stored_type, interval = n.call("TYPEOF", raw), exp.cast(text, "interval")
    return n.case(
        (
            n.equal(stored_type, n.text("INTERVAL")),
            target.divide(target.microseconds(interval), day),
        ),
        (n.equal(stored_type, n.text("BIGINT")), days),
        default=count,
    )


def _hours(steps: Steps, column: Column) -> Node:
    """Read a time of day from its text, which every database prints alike."""
    target, text = steps.target, stored(steps, column.name, "text")
    clock = {"^([0-9]+):": HOUR, "^[0-9]+:([0-9]+)": MINUTE, ":[0-9]+:([0-9]+[.]?[0-9]{0,6})": 1e6}
    parts = (
        n.call(
            "ROUND", n.multiply(captured_number(steps, text, pattern, "clock"), target.number(size))
        )
        for pattern, size in clock.items()
    )
    return n.coalesce(target.divide(n.add(*parts), target.number(HOUR)), parsed_number(steps, text))


def _literals(steps: Steps, codes: Sequence[float]) -> list[Node]:
    return [steps.target.number(code) for code in dict.fromkeys(codes) if math.isfinite(code)]


def _local_time(steps: Steps, raw: Node, zone: str | None) -> Node:
    target = steps.target
    if zone and zone[0] in "+-":
        offset = int(zone[1:3]) * HOUR + int(zone[3:].lstrip(":") or 0) * MINUTE
        return n.add(target.microseconds(raw), target.number(offset * int(f"{zone[0]}1")))
    return target.microseconds(raw, None if zone == "UTC" else zone)
