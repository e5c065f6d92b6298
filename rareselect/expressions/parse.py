"""Reading row-wise SQL in DuckDB's syntax, for derived features and event conditions."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from sqlglot import Dialect, TokenType, exp
from sqlglot.errors import SqlglotError

from rareselect.errors import PipelineError
from rareselect.expressions.rules import RULES

MAX_NESTING = 100
MAX_DEPTH = 1_000
CACHE_SIZE = 4_096

_DIALECT = Dialect.get_or_raise("duckdb")
_NESTING = {TokenType.L_PAREN: 1, TokenType.CASE: 1, TokenType.R_PAREN: -1, TokenType.END: -1}
_NAMES = (exp.Column, exp.Identifier, exp.Var, exp.DataType, exp.DataTypeParam)
_NODES_PER_TOKEN = 20  # This stops the parser where it would backtrack exponentially.
_FRAMES = 10 * MAX_DEPTH + 30 * MAX_NESTING
_STACK_LOCK = threading.Lock()
_SHOWN = 200


@dataclass(frozen=True)
class Expression:
    """SQL that is known to parse. `columns` are the names it reads, in order of appearance."""

    text: str
    key: str
    columns: tuple[str, ...]


@lru_cache(maxsize=CACHE_SIZE)
def parse_expression(text: str, key: str) -> Expression:
    """Parse the SQL given under `key`, refusing anything that is not a function of one row."""
    found = syntax_tree(text, key).find_all(exp.Column, bfs=False)
    columns = tuple(dict.fromkeys(node.name for node in found))
    if not columns:
        raise PipelineError(
            f"{key}: {text!r} reads no column. Column names take \"double quotes\", not 'single'."
        )
    return Expression(text, key, columns)


def alternatives(text: str, key: str) -> list[tuple[set[str], bool]]:
    """Return the columns that each side of a condition's outermost ORs reads.

    With each comes whether that side compares one column with another.
    """

    def names(node: exp.Expr) -> set[str]:
        return {column.name for column in node.find_all(exp.Column)}

    tree = syntax_tree(text, key).unnest()
    sides = tree.flatten() if isinstance(tree, exp.Or) else [tree]
    return [
        (names(side), any(len(names(test)) > 1 for test in side.find_all(exp.Predicate)))
        for side in sides
    ]


@lru_cache(maxsize=CACHE_SIZE)
def syntax_tree(text: str, key: str) -> exp.Expr:
    """Return the tree of the text, with only supported nodes. It is shared, so never change it."""
    tree = _read(text, key)
    level = [tree]
    for _ in range(MAX_DEPTH + 2):  # The last two levels are a column and its name.
        level = [child for node in level for child in node.iter_expressions()]
    if level:
        raise _too_deep(key)
    for node in tree.walk():
        if problem := _problem(node):
            raise refusal(key, node, problem)
    return tree


def refusal(key: str, node: exp.Expr, problem: str) -> PipelineError:
    """Return the error that quotes the start of a node and says what is wrong with it."""
    with _deep_stack():
        return PipelineError(f"{key}: {_shortened(node.sql(_DIALECT))} {problem}")


def _read(text: str, key: str) -> exp.Expr:
    try:
        tokens = _DIALECT.tokenize(text)
        nesting = accumulate(_NESTING.get(token.token_type, 0) for token in tokens)
        if max(nesting, default=0) > MAX_NESTING:
            raise _too_deep(key)
        parser = _DIALECT.parser(max_nodes=_NODES_PER_TOKEN * len(tokens))
        with _deep_stack():
            trees = [tree for tree in parser.parse(tokens, text) if tree is not None]
    except (SqlglotError, RecursionError) as error:
        if isinstance(error.__cause__ or error, RecursionError):
            raise _too_deep(key) from None
        details = getattr(error, "errors", None)
        near = f' near "{details[0]["highlight"]}"' if details else ""
        raise PipelineError(
            f"{key}: cannot read {_shortened(text)!r} as SQL{near}. Put text in 'single quotes', "
            'and column names with spaces, symbols or SQL words in "double quotes".'
        ) from None
    if len(trees) != 1:
        raise PipelineError(f"{key}: {text!r} must be exactly one SQL expression.")
    return trees[0]


@contextmanager
def _deep_stack() -> Iterator[None]:
    """Raise the recursion limit, which sqlglot would reach on about 40 nested function calls."""
    with _STACK_LOCK:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FRAMES)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def _shortened(sql: str) -> str:
    return sql if len(sql) <= _SHOWN else f"{sql[:_SHOWN]}..."


def _too_deep(key: str) -> PipelineError:
    return PipelineError(
        f"{key}: parentheses and CASE may nest {MAX_NESTING} deep, and {MAX_DEPTH:,} operations "
        "may follow one another. Group a long chain in parentheses, or split the expression."
    )


def _problem(node: exp.Expr) -> str | None:
    """Say why a node is not allowed, if it is not."""
    if isinstance(node, exp.Query | exp.Window | exp.AggFunc | exp.Star):
        return (
            "reads beyond one row's named columns. Use features.lags, changes or windows for "
            "an entity's history."
        )
    if isinstance(node, exp.Alias) or (isinstance(node, exp.Column) and node.table):
        return 'is not a column. Put a name with spaces or dots in "double quotes".'
    if type(node) not in RULES and type(node) not in _NAMES:
        return "is not supported. docs/expressions.md lists the operators and functions."
    return None
