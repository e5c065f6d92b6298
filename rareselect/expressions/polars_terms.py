"""Typed pieces of a SQL expression, and the conversions and float arithmetic on them."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sqlglot import exp

from rareselect.source.schema import Kind

DIALECT = "duckdb"
DTYPES: dict[Kind, pl.DataType] = {
    "number": pl.Float64(),
    "boolean": pl.Boolean(),
    "text": pl.String(),
    "date": pl.Date(),
    "timestamp": pl.Datetime("us"),
}

Floats = NDArray[np.float64]


class RefusedError(Exception):
    """An expression has a wrong type or an unsupported form. The caller adds the key."""


@dataclass(frozen=True)
class Term:
    """A compiled value. `kind` is None for NULL; `text` is set for a text literal."""

    expr: pl.Expr
    kind: Kind | None
    text: str | None = None


@dataclass(frozen=True)
class Compiler:
    """Turns a tree into Polars, given a term for each column and a rule for each type of node."""

    columns: Mapping[str, Term]
    rules: "Rules"

    def compile(self, node: exp.Expr) -> Term:
        if type(node) not in self.rules:
            raise unsupported(node)
        return self.rules[type(node)](self, node)

    def operand(self, node: exp.Expr, kind: Kind, slot: str = "this") -> pl.Expr:
        """Compile one argument of `node` as a value of `kind`."""
        return convert(self.compile(node.args[slot]), kind, sql_of(node))

    def alike(self, node: exp.Expr, *parts: exp.Expr) -> tuple[list[pl.Expr], Kind | None]:
        """Compile arguments of `node` that must share a kind."""
        return common([self.compile(part) for part in parts], sql_of(node))


Rules = dict[type[exp.Expr], Callable[[Compiler, Any], Term]]


def sql_of(node: exp.Expr) -> str:
    """The node as SQL, for a message."""
    return node.sql(DIALECT)


def unsupported(node: exp.Expr) -> RefusedError:
    """The refusal of a known operator or function in a form that has no rule."""
    return RefusedError(f"{sql_of(node)} is not supported in this form. See docs/data.md.")


def convert(term: Term, kind: Kind, sql: str) -> pl.Expr:
    """Apply the conversions that need no CAST, or refuse the operation `sql`."""
    if term.kind == kind:
        return term.expr
    if term.kind is None or (term.kind, kind) in (("boolean", "number"), ("date", "timestamp")):
        return term.expr.cast(DTYPES[kind])
    if term.text is not None and kind in ("date", "timestamp"):
        try:
            moment = dt.datetime.fromisoformat(term.text)
        except ValueError:
            moment = None
        if moment is None or moment.tzinfo:
            raise RefusedError(f"'{term.text}' is not a local date or time such as '2024-12-31'.")
        return pl.lit(moment.date() if kind == "date" else moment, DTYPES[kind])
    fix = "Compare it with something, as in x > 0." if kind == "boolean" else "Correct or CAST it."
    raise RefusedError(f"{sql} needs a {kind} value where it has a {term.kind} value. {fix}")


def common(terms: Sequence[Term], sql: str) -> tuple[list[pl.Expr], Kind | None]:
    """Convert values that are compared or chosen among to one kind."""
    kinds = {term.kind for term in terms}
    if "date" in kinds and any(term.text and ":" in term.text for term in terms):
        kinds.add("timestamp")
    widest: tuple[Kind, ...] = ("timestamp", "date", "number", "boolean", "text")
    kind = next((kind for kind in widest if kind in kinds), None)
    return [convert(term, kind, sql) if kind else term.expr for term in terms], kind


def arithmetic(function: Callable[..., Floats], *operands: pl.Expr) -> Term:
    """Apply a NumPy function in float64; the result is null unless it and its operands are finite.

    Polars divides by a constant through its reciprocal, so its 49 / 49 falls short of 1.
    """
    apply = partial(_apply_finite, function)
    return Term(pl.map_batches(operands, apply, pl.Float64, is_elementwise=True), "number")


def round_half_away(values: Floats, digits: Floats | float = 0.0) -> Floats:
    """Round as SQL does: 2.5 gives 3."""
    scale = 10.0 ** np.abs(digits)
    scaled = np.where(digits >= 0, values * scale, values / scale)
    whole = np.trunc(scaled)
    whole = whole + np.sign(scaled) * (np.abs(scaled - whole) >= 0.5)
    return np.where(digits >= 0, whole / scale, whole * scale)


def _apply_finite(function: Callable[..., Floats], operands: Sequence[pl.Series]) -> pl.Series:
    arrays = [operand.to_numpy() for operand in operands]
    with np.errstate(all="ignore"):
        result = function(*arrays)
    valid = np.isfinite(result)
    for array in arrays:
        valid &= np.isfinite(array)
    return pl.Series(result if valid.all() else np.where(valid, result, np.nan), nan_to_null=True)
