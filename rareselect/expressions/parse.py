"""Row-wise SQL, for derived features and event conditions, in DuckDB's syntax."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl
import sqlglot
from sqlglot import exp

from rareselect.errors import PipelineError, suggest
from rareselect.expressions.polars_functions import FUNCTIONS
from rareselect.expressions.polars_operators import OPERATORS
from rareselect.expressions.polars_terms import DIALECT, DTYPES, Compiler, RefusedError, Term
from rareselect.source.schema import Kind
from rareselect.source.values import as_number, unnamed

_MAX_DEPTH = 200
_RULES = OPERATORS | FUNCTIONS
_STRUCTURE = frozenset({exp.Identifier, exp.Var, exp.DataType, exp.DataTypeParam})


@dataclass(frozen=True)
class Expression:
    """A parsed expression. `columns` are the names it reads, in order of first appearance."""

    text: str
    key: str
    columns: tuple[str, ...]
    tree: exp.Expr = field(compare=False, repr=False)


def parse_expression(text: str, key: str) -> Expression:
    """Parse the SQL given under `key`, refusing anything that is not a function of one row."""
    try:
        trees = [tree for tree in sqlglot.parse(text, dialect=DIALECT) if tree is not None]
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        details = getattr(error, "errors", None)
        near = f' near "{details[0]["highlight"]}"' if details else ""
        raise PipelineError(
            f"{key}: cannot read {text!r} as SQL{near}. Put text in 'single quotes', and column "
            'names with spaces, symbols or SQL words in "double quotes".'
        ) from None
    if len(trees) != 1:
        raise PipelineError(f"{key}: {text!r} must be exactly one SQL expression.")
    tree = trees[0]
    if any(node.depth > _MAX_DEPTH for node in tree.walk()):
        raise PipelineError(
            f"{key}: more than {_MAX_DEPTH} operations follow one another. "
            "Group the terms in parentheses."
        )
    for node in tree.walk():
        if problem := _problem(node):
            raise PipelineError(f"{key}: {node.sql(DIALECT)} {problem}")
    columns = tuple(dict.fromkeys(node.name for node in tree.find_all(exp.Column, bfs=False)))
    if not columns:
        raise PipelineError(
            f"{key}: {text!r} reads no column. Column names take \"double quotes\", not 'single'."
        )
    return Expression(text, key, columns, tree)


def compile_expression(expression: Expression, kinds: Mapping[str, Kind]) -> tuple[pl.Expr, Kind]:
    """Check types, and return the Polars form with the kind of its result; never "integer".

    The Polars form reads `expression.columns` under the names "0", "1" and so on.
    """
    columns = {}
    for position, name in enumerate(expression.columns):
        if name not in kinds:
            raise _unknown_column(expression, name, kinds)
        kind: Kind = "number" if kinds[name] == "integer" else kinds[name]
        columns[name] = Term(pl.col(str(position)), kind)
    try:
        result = Compiler(columns, _RULES).compile(expression.tree)
    except RefusedError as error:
        raise PipelineError(f"{expression.key}: {error}") from None
    result_kind = result.kind or "number"
    return result.expr.cast(DTYPES[result_kind]), result_kind


def evaluate(expression: Expression, columns: Mapping[str, pl.Series]) -> pl.Series:
    """Compute the expression for each row. Timestamps with a zone count as their local time."""
    for name in expression.columns:
        if name not in columns:
            raise _unknown_column(expression, name, columns)
    inputs = {name: _prepared(columns[name]) for name in expression.columns}
    kind_of = {dtype: kind for kind, dtype in DTYPES.items()}
    compiled, _ = compile_expression(expression, {n: kind_of[s.dtype] for n, s in inputs.items()})
    frame = pl.DataFrame({str(i): series for i, series in enumerate(inputs.values())})
    return frame.with_columns(result=compiled).get_column("result")


def _prepared(series: pl.Series) -> pl.Series:
    values = unnamed(series)
    if values.dtype == pl.Datetime:
        return values.dt.replace_time_zone(None).dt.cast_time_unit("us")
    return values if values.dtype in (pl.String, pl.Boolean, pl.Date) else as_number(series)


def _unknown_column(expression: Expression, name: str, known: Mapping[str, object]) -> Exception:
    hint = suggest(name, known) or " If it is meant as text, put it in 'single quotes'."
    return PipelineError(f'{expression.key}: there is no usable column "{name}".{hint}')


def _problem(node: exp.Expr) -> str | None:
    """Say why a node is not allowed, if it is not."""
    if isinstance(node, exp.Query | exp.Window | exp.AggFunc | exp.Star):
        return (
            "reads beyond one row's named columns. Use features.lags, changes or windows for "
            "an entity's history."
        )
    if isinstance(node, exp.Alias) or (isinstance(node, exp.Column) and node.table):
        return 'is not a column. Put a name with spaces or dots in "double quotes".'
    if type(node) not in _RULES and type(node) not in _STRUCTURE:
        return "is not supported. docs/data.md lists the operators and functions."
    return None
