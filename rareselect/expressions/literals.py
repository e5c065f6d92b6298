"""Handle text literals that would miss the data because of their padding or their case."""

import re
from collections.abc import Collection, Iterator

import polars as pl
from sqlglot import exp

from rareselect.errors import Finding
from rareselect.expressions.parse import Expression, parse_expression, syntax_tree

# These functions return unpadded text if their arguments are unpadded.
_ADD_NO_PADDING = (exp.Paren, exp.Lower, exp.Upper, exp.Trim, exp.Cast, exp.Coalesce)


def without_padding(expression: Expression, columns: Collection[str]) -> Expression:
    """Trim each literal that is compared with one of `columns`, whose values are read trimmed.

    Otherwise `status = 'CO '`, written for a CHAR(3) column, would match no row. A literal that is
    compared with a part of a value, as in `left(code, 2) = 'A '`, stays as it is.
    """
    text = expression.text
    padded = [each for each, other in _padded(expression) if _is_unpadded(other, columns)]
    for literal in sorted(padded, key=lambda each: -each.meta["start"]):
        trimmed = exp.Literal.string(literal.name.strip()).sql("duckdb")
        text = text[: literal.meta["start"]] + trimmed + text[literal.meta["end"] + 1 :]
    return parse_expression(text, expression.key)


def with_blanks_as_null(expression: Expression, columns: Collection[str]) -> Expression:
    """Let IS NULL and COALESCE take a blank in one of these text columns for a missing value.

    Everything else sees the blank, as SQL does. So `block IS NOT NULL` and `block = 'CO'` are
    both false for an account whose block is ''.
    """
    text, tested = expression.text, []
    for column in syntax_tree(text, expression.key).find_all(exp.Column):
        user = column.parent
        while isinstance(user, exp.Paren | exp.Lower | exp.Upper | exp.Trim):
            user = user.parent
        if column.name in columns and isinstance(user, exp.Is | exp.Coalesce):
            tested.append((column.this.meta["start"], column.this.meta["end"] + 1))
    for start, stop in sorted(tested, reverse=True):
        text = f"{text[:start]}NULLIF({text[start:stop]}, ''){text[stop:]}"
    return parse_expression(text, expression.key)


def gives_unpadded_text(expression: Expression, columns: Collection[str]) -> bool:
    """Return whether the result never has blanks at its ends, given that `columns` have none."""
    return _is_unpadded(syntax_tree(expression.text, expression.key), columns)


def padding_findings(expression: Expression) -> Iterator[Finding]:
    """Warn of each padded literal that `without_padding` had to leave."""
    for text in dict.fromkeys(literal.name for literal, _ in _padded(expression, patterns=True)):
        yield Finding(
            "padded_literal",
            f"{expression.key} compares with '{text}', but text is read without the blanks at its "
            "ends. Unless that blank is inside a value, remove it.",
        )


def respelt(expression: Expression, values: pl.Series) -> pl.Series:
    """Change the case of each value to that of the literal that it matches but for case.

    With the expression `status = 'Default'`, the value "DEFAULT" becomes "Default".
    """
    spellings: dict[str, str] = {}
    literals = _texts(syntax_tree(expression.text, expression.key))
    result = values
    for literal in literals:
        spellings.setdefault(literal.name.lower(), literal.name)
        if isinstance(literal.parent, exp.Like):
            for piece in filter(None, re.split("[%_]", literal.name)):
                pattern = f"(?i){pl.escape_regex(piece)}"
                result = result.str.replace_all(pattern, piece.replace("$", "$$"))
    result = values.str.to_lowercase().replace_strict(spellings, default=result)
    return values.zip_with(values.is_in([literal.name for literal in literals]), result)


def _texts(tree: exp.Expr) -> list[exp.Literal]:
    return [literal for literal in tree.find_all(exp.Literal) if literal.is_string]


def _padded(
    expression: Expression, *, patterns: bool = False
) -> Iterator[tuple[exp.Literal, exp.Expr]]:
    """Yield each padded literal of a comparison, with what it is compared with.

    A LIKE pattern such as '% ' may need its blank, so it is yielded only if `patterns` is true.
    """
    for literal in _texts(syntax_tree(expression.text, expression.key)):
        text, side = literal.name.strip(), _outermost(literal)
        parent = side.parent
        if text in ("", literal.name) or parent is None:
            continue
        if isinstance(parent, exp.Like | exp.ILike) and set(text) & set("%_") and not patterns:
            continue
        if isinstance(parent, exp.Predicate | exp.Nullif):
            others = [each for each in parent.iter_expressions() if each is not side]
            yield literal, others[0] if len(others) == 1 else parent.this
        elif parent.this is side and isinstance(case := parent.parent, exp.Case) and case.this:
            yield literal, case.this


def _outermost(value: exp.Expr) -> exp.Expr:
    """Return the value with the brackets, casts and changes of case around it."""
    while isinstance(value.parent, exp.Paren | exp.Cast | exp.Lower | exp.Upper):
        value = value.parent
    return value


def _is_unpadded(value: exp.Expr | None, columns: Collection[str]) -> bool:
    if isinstance(value, exp.Column):
        return value.name in columns
    if isinstance(value, exp.Literal):
        return value.name == value.name.strip()
    if value is None or isinstance(value, exp.Null):
        return True
    if isinstance(value, exp.Case | exp.If):
        results = (value.args.get(key) for key in ("true", "false", "default"))
        return all(_is_unpadded(each, columns) for each in (*results, *value.args.get("ifs", ())))
    if isinstance(value, exp.Nullif):
        return _is_unpadded(value.this, columns)
    return isinstance(value, _ADD_NO_PADDING) and all(
        _is_unpadded(each, columns) for each in (value.this, *value.expressions)
    )
