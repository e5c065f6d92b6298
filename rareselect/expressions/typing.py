"""The one pass that checks an expression's names and types, and orders its operations."""

from collections.abc import Collection, Mapping
from functools import lru_cache

from sqlglot import exp

from rareselect.errors import PipelineError, suggest
from rareselect.expressions.operations import Operation, RefusedError, children_first, convert
from rareselect.expressions.parse import CACHE_SIZE, Expression, refusal, syntax_tree
from rareselect.expressions.rules import RULES
from rareselect.source.schema import Kind


def kind_of(expression: Expression, kinds: Mapping[str, Kind]) -> Kind:
    """Check the expression's types, and return its result's kind. Integers count as numbers."""
    kind = operations_of(expression, kinds)[-1].kind
    assert kind is not None
    return kind


def operations_of(expression: Expression, kinds: Mapping[str, Kind]) -> tuple[Operation, ...]:
    """Return the typed operations, each after its operands. The last one gives the result."""
    require_columns(expression, kinds)
    return _operations(expression, tuple(kinds[name] for name in expression.columns))


def require_columns(expression: Expression, known: Collection[str]) -> None:
    """Refuse an expression that reads a name which is not among the `known` ones."""
    for name in expression.columns:
        if name not in known:
            hint = suggest(name, known) or " If it is meant as text, put it in 'single quotes'."
            raise PipelineError(f'{expression.key}: there is no usable column "{name}".{hint}')


@lru_cache(maxsize=CACHE_SIZE)
def _operations(expression: Expression, kinds: tuple[Kind, ...]) -> tuple[Operation, ...]:
    columns = {
        name: Operation("column", "number" if kind == "integer" else kind, detail=name)
        for name, kind in zip(expression.columns, kinds, strict=True)
    }
    done: dict[int, Operation] = {}

    def typed(node: exp.Expr) -> Operation:
        if isinstance(node, exp.Column):
            return columns[node.name]
        if id(node) not in done:
            raise RefusedError("has a keyword or a type where it needs a value.")
        return done[id(node)]

    node = tree = syntax_tree(expression.text, expression.key)
    try:
        for node in children_first(tree, lambda parent: parent.iter_expressions()):
            if type(node) in RULES and node.arg_key != "ifs":  # A CASE types its own branches.
                done[id(node)] = RULES[type(node)](node, typed)
        result = typed(tree)
    except RefusedError as error:
        raise refusal(expression.key, node, str(error)) from None
    return tuple(children_first(convert(result, result.kind or "number"), lambda op: op.operands))
