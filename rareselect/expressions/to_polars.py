"""The emitter that computes an expression on Polars series, one operation at a time.

A constant, and anything computed from constants alone, is a series of one value that broadcasts.
"""

import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from rareselect.expressions.operations import Operation
from rareselect.expressions.parse import Expression
from rareselect.expressions.typing import operations_of, require_columns
from rareselect.source.schema import Kind
from rareselect.source.values import as_number, as_text, parse_times, unnamed
from rareselect.stats.arrays import Floats

_KINDS: dict[pl.DataType, Kind] = {
    pl.Float64(): "number",
    pl.Boolean(): "boolean",
    pl.String(): "text",
    pl.Date(): "date",
    pl.Datetime("us"): "timestamp",
}
_DTYPES: dict[Kind | None, pl.DataType] = {kind: dtype for dtype, kind in _KINDS.items()}
_DAY = pl.Series([86_400e6])


def evaluate(expression: Expression, columns: Mapping[str, pl.Series]) -> pl.Series:
    """Compute the expression for each row. Timestamps with a zone count as their local time.

    Each intermediate series is dropped as soon as the last operation that reads it is done.
    """
    require_columns(expression, columns)
    inputs = {name: _prepared(columns[name]) for name in expression.columns}
    operations = operations_of(expression, {name: _KINDS[s.dtype] for name, s in inputs.items()})
    last_reader = {operand: op for op in operations for operand in op.operands}
    values: dict[Operation, pl.Series] = {}
    for op in operations:
        values[op] = inputs[op.detail] if op.name == "column" else _computed(op, values)
        for operand in op.operands:
            if last_reader[operand] is op:
                values.pop(operand, None)
    result, height = values[operations[-1]], len(inputs[expression.columns[0]])
    return (result if len(result) == height else result.new_from_index(0, height)).alias("result")


def _prepared(series: pl.Series) -> pl.Series:
    values = unnamed(series)
    if values.dtype == pl.Datetime:
        return values.dt.replace_time_zone(None).dt.cast_time_unit("us")
    is_ready = values.dtype in (pl.String, pl.Boolean, pl.Date)
    return values if is_ready else unnamed(as_number(series))


def _computed(op: Operation, values: Mapping[Operation, pl.Series]) -> pl.Series:
    if op.name == "constant":
        return pl.Series([op.detail], dtype=_DTYPES[op.kind])
    details = () if op.detail is None else (op.detail,)
    result = FUNCTIONS[op.name](*(values[operand] for operand in op.operands), *details)
    return result if result.dtype == _DTYPES[op.kind] else result.cast(_DTYPES[op.kind])


def _arithmetic(function: Callable[..., Floats], *operands: pl.Series) -> pl.Series:
    """Apply a NumPy function in float64; the result is null unless it and its operands are finite.

    Polars divides by a constant through its reciprocal, so its 49 / 49 falls short of 1.
    """
    arrays = [operand.to_numpy() for operand in operands]
    with np.errstate(all="ignore"):
        result = function(*arrays)
    valid = np.isfinite(result)
    for array in arrays:
        valid &= np.isfinite(array)
    return pl.Series(result if valid.all() else np.where(valid, result, np.nan), nan_to_null=True)


def _logarithm(first: Floats, second: Floats | None = None) -> Floats:
    """LOG(x) is in base 10, and LOG(b, x) in base b."""
    if second is None:
        return np.log10(first)
    general = np.log10(second) / np.log10(np.where(first > 0, first, np.nan))
    return np.where(first == 2, np.log2(second), general)


def _round_half_away(values: Floats, digits: Floats | float = 0.0) -> Floats:
    """Round as SQL does, so that 2.5 gives 3."""
    scale = 10.0 ** np.abs(digits)
    scaled = np.where(digits >= 0, values * scale, values / scale)
    whole = np.trunc(scaled)
    whole = whole + np.sign(scaled) * (np.abs(scaled - whole) >= 0.5)
    return np.where(digits >= 0, whole / scale, whole * scale)


def _case(result: pl.Series, *branches: pl.Series) -> pl.Series:
    for test, value in zip(branches[-2::-2], branches[::-2], strict=True):
        result = value.zip_with(test, result)
    return result


def _coalesce(*values: pl.Series) -> pl.Series:
    return reduce(lambda first, other: first.zip_with(first.is_not_null(), other), values)


def _extreme(function: Callable[..., pl.Expr], *values: pl.Series) -> pl.Series:
    columns = (pl.lit(value).first() if len(value) == 1 else pl.lit(value) for value in values)
    return pl.select(function(c.alias(str(i)) for i, c in enumerate(columns))).to_series()


def _like(flags: str, text: pl.Series, parts: list[str]) -> pl.Series:
    wildcards = {"%": ".*", "_": "."}
    pattern = "".join(wildcards.get(part, f"\\x{{{ord(part[-1]):x}}}") for part in parts)
    return text.str.contains(f"(?{flags})^{pattern}$")


def _trim(text: pl.Series, detail: tuple[str, str]) -> pl.Series:
    sides = {"L": text.str.strip_chars_start, "R": text.str.strip_chars_end}
    return sides.get(detail[0], text.str.strip_chars)(detail[1])


def _days_between(later: pl.Series, earlier: pl.Series) -> pl.Series:
    return _arithmetic(np.divide, (later - earlier).dt.total_microseconds().cast(pl.Float64), _DAY)


def _date_part(time: pl.Series, part: str) -> pl.Series:
    methods = {"DOW": "weekday", "ISODOW": "weekday", "DOY": "ordinal_day"}
    value: pl.Series = getattr(time.dt, methods.get(part, part.lower()))()
    return value % 7 if part == "DOW" else value


def _period(time: pl.Series, unit: str) -> pl.Series:
    """Number the days, months, quarters or years consecutively."""
    if unit == "day":
        return time.dt.date().cast(pl.Int32)
    months = time.dt.year() * 12 + time.dt.month() - 1
    return months // {"month": 1, "quarter": 3, "year": 12}[unit]


_NUMPY: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "mod": np.fmod,
    "pow": np.power,
    "neg": np.negative,
    "ln": np.log,
    "log": _logarithm,
    "round": _round_half_away,
    "round_even": np.rint,
    **{name: getattr(np, name) for name in ("abs", "sign", "exp", "sqrt", "floor", "ceil")},
}
# Each takes the operands and then any detail. Its result is cast to the operation's kind.
FUNCTIONS: dict[str, Callable[..., pl.Series]] = {
    **{name: partial(_arithmetic, function) for name, function in _NUMPY.items()},
    "eq": operator.eq,
    "neq": operator.ne,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
    "nullsafeeq": pl.Series.eq_missing,
    "nullsafeneq": pl.Series.ne_missing,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "is_null": pl.Series.is_null,
    "in": lambda value, options: value.is_in(pl.Series(options, dtype=value.dtype).implode()),
    "like": partial(_like, "s"),
    "ilike": partial(_like, "si"),
    "case": _case,
    "coalesce": _coalesce,
    "least": partial(_extreme, pl.min_horizontal),
    "greatest": partial(_extreme, pl.max_horizontal),
    "nullif": lambda value, other: value.zip_with(value.ne_missing(other), value.clear(1)),
    **dict.fromkeys(("flag_to_number", "date_to_timestamp", "timestamp_to_date"), lambda x: x),
    "to_text": lambda value: as_text(value) if value.dtype == pl.Float64 else value,
    "parse_number": lambda text: as_number(text.str.strip_chars().cast(pl.Float64, strict=False)),
    "parse_time": parse_times,
    "lower": lambda text: text.str.to_lowercase(),
    "upper": lambda text: text.str.to_uppercase(),
    "length": lambda text: text.str.len_chars(),
    "dpipe": operator.add,
    "trim": _trim,
    "replace": lambda text, detail: text.str.replace_all(*detail, literal=True),
    "substring": lambda text, detail: text.str.slice(detail[0] - 1, detail[1]),
    "right": lambda text, length: text.str.tail(length),
    "days_between": _days_between,
    "date_part": _date_part,
    "period": _period,
}
