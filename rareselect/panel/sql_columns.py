"""Raw columns in SQL, with the meaning that panel/values.py gives them."""

import math
from collections.abc import Sequence

import polars as pl
from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import DAY, HOUR, MINUTE, Value, parsed_number, stripped
from rareselect.source.values import Column, numeric_codes


def stored(steps: Steps, name: str, to: str | None = None) -> Node:
    """A column as the table has it, or cast to a type."""
    source = steps.source(name)
    return steps.named(n.cast(source, to) if to else source, name)


def clean(steps: Steps, column: Column) -> Value:
    """The column with null for whatever means missing."""
    target, name = steps.target, column.name
    match column.kind:
        case "boolean":
            return Value(stored(steps, name, "boolean"), "boolean")
        case "text":
            value = _text(steps, stored(steps, name, "text"), column.missing_codes)
        case "date":
            value = n.multiply(target.days(stored(steps, name, "date")), target.number(DAY))
        case "timestamp":
            value = _local_time(steps, stored(steps, name), column.zone)
        case _:
            return Value(steps.named(_number(steps, column), name), "number")
    return Value(steps.named(value, name), column.kind)


def _number(steps: Steps, column: Column) -> Node:
    raw = stored(steps, column.name, "double")
    value = steps.target.finite(raw)
    codes = numeric_codes(column.missing_codes, pl.Float32() if column.float32 else pl.Float64())
    if options := _literals(steps, codes):
        return n.null_where(n.among(raw, options), value)
    return value


def _text(steps: Steps, raw: Node, codes: Sequence[float | str]) -> Node:
    words = ["", *(code.strip() for code in codes if isinstance(code, str))]
    missing = n.among(stripped(steps, raw), map(n.text, words))
    if options := _literals(steps, [code for code in codes if not isinstance(code, str)]):
        missing = n.either(missing, n.among(parsed_number(steps, raw), options))
    return n.case((missing, exp.Null()), default=raw)


def _literals(steps: Steps, codes: Sequence[float]) -> list[Node]:
    return [steps.target.number(code) for code in dict.fromkeys(codes) if math.isfinite(code)]


def _local_time(steps: Steps, raw: Node, zone: str | None) -> Node:
    target = steps.target
    if zone and zone[0] in "+-":
        offset = int(zone[1:3]) * HOUR + int(zone[3:].lstrip(":") or 0) * MINUTE
        return n.add(target.microseconds(raw), target.number(offset * int(f"{zone[0]}1")))
    return target.microseconds(raw, None if zone == "UTC" else zone)
