"""Raw columns in SQL, with the meaning that panel/values.py gives them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from sqlglot import exp

from rareselect.export import nodes as n
from rareselect.export.nodes import Node
from rareselect.export.steps import Steps
from rareselect.panel.roles import Column
from rareselect.panel.schema import Kind
from rareselect.panel.values import numeric_codes

MINUTE = 60e6
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_WHITE_SPACE = (
    *range(0x9, 0xE),
    *(0x20, 0x85, 0xA0, 0x1680),
    *range(0x2000, 0x200B),
    *(0x2028, 0x2029, 0x202F, 0x205F, 0x3000),
)
_NUMBER = "[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-2]?[0-9]{1,2})?"


@dataclass(frozen=True)
class Value:
    """`kind` is None for NULL, and never "integer".

    Dates and timestamps are float64 microseconds since 1970 on the local clock, so that one
    arithmetic serves every database.
    """

    node: Node
    kind: Kind | None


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


def stripped(steps: Steps, text: Node) -> Node:
    """Without the Unicode white space at its ends."""
    blanks = steps.named(steps.target.characters(_WHITE_SPACE), "white space")
    return steps.target.trim(text, blanks)


def parsed_number(steps: Steps, text: Node) -> Node:
    """The number that text spells, or null."""
    bare = steps.named(stripped(steps, text), "trimmed")
    return n.case((steps.target.matches(bare, _NUMBER), n.cast(bare, "double")))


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
