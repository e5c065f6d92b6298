"""One query from the raw table to a saved model's score columns."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from math import inf, nextafter

from sqlglot import ErrorLevel, exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.features.scales import Input
from rareselect.model.model import Model, Stepwise
from rareselect.model.scoring import SCORE_COLUMNS
from rareselect.runtime.progress import log
from rareselect.sql.calculator import SqlCalculator
from rareselect.sql.card import SqlCard
from rareselect.sql.columns import chosen_columns
from rareselect.sql.joins import with_joins
from rareselect.sql.raw_columns import FLOAT32_TYPES, stored
from rareselect.sql.status import status
from rareselect.stats.isotonic import StepFunction


def scoring_query(
    model: Model,
    dialect: str,
    table: str,
    which: str | None = None,
    joins: Mapping[str, str] | None = None,
    columns: str | Sequence[str] | None = None,
) -> str:
    """Return a query with a row for each row of `table`: its keys, and then score `columns`.

    `which` is "scorecard" or "stepwise". By default it is the scorecard, if the run has one.
    `joins` names the table of each join whose columns `table` does not already hold.
    """
    target, names = Target.named(dialect), chosen_columns(model, which, columns)
    model.require_joins(joins or {})
    steps, folded = Steps(target, target.table(table)), set(map(target.folded, names))
    ours = {*SCORE_COLUMNS, *(name for name in model.keys.names if target.folded(name) in folded)}
    outputs = {shown: stored(steps, name) for name, shown in model.keys.headings(ours).items()}
    builders = _builders(SqlCalculator(steps, model.catalog, model.keys), model)
    outputs |= zip(model.keys.beside(names), (builders[name]() for name in names), strict=True)
    query = steps.query(outputs)
    target.require_distinct(column.name for column in query.find_all(exp.Column) if column.table)
    query = with_joins(query, target, model.joins, model.keys, joins or {})
    for column in model.catalog.columns.values() if target.name not in FLOAT32_TYPES else ():
        if column.float32:
            log.warning(
                f'Column "{column.name}" was float32, which {target.name} lacks. Load its values '
                "as they print: a 0.7 that is widened to 0.69999999 gets other points."
            )
    return query.sql(target.name, pretty=True, unsupported_level=ErrorLevel.RAISE)


def _builders(features: SqlCalculator, model: Model) -> dict[str, Callable[[], Node]]:
    """Return a function for each score column, so that a query holds only what it returns."""
    steps = features.steps

    @cache
    def card() -> SqlCard:
        assert model.scorecard, "its columns are offered only if it exists"
        return SqlCard(features, model.scorecard)

    @cache
    def score() -> Node:
        assert model.stepwise, "its columns are offered only if it exists"
        return steps.named(_score(features, model.stepwise), "score")

    def probability(kind: str, value: Node) -> Node:
        return _step(steps.target, model.probabilities[kind], value)

    return {
        "score": score,
        "probability": lambda: probability("stepwise", score()),
        "points": lambda: card().total,
        "points_probability": lambda: probability("scorecard", card().total),
        "reasons": lambda: card().reasons(),
        "scaled_score": lambda: card().scaled_score(),
        "reason_codes": lambda: card().reason_codes(),
        "status": lambda: status(features, model),
        "model_id": lambda: n.cast(n.text(model.model_id), "text"),
    }


def _step(target: Target, function: StepFunction, value: Node) -> Node:
    """Apply a step function. A cut just above 3 is written as `3 >= value`, which is the same."""
    branches = []
    for cut, height in zip(function.cuts, function.values, strict=False):
        before = nextafter(cut, -inf)
        if len(repr(before + 0.0)) < len(repr(cut)):
            test = n.at_least(target.number(before), value)
        else:
            test = n.below(value, target.number(cut))
        branches.append((test, target.number(height)))
    last = target.number(function.values[-1])
    return n.case(*branches, default=last) if branches else last


def _score(features: SqlCalculator, stepwise: Stepwise) -> Node:
    number = features.steps.target.number
    scaled = {each.name: _scaled(features, each) for each in stepwise.inputs}
    terms = [
        n.multiply(*(scaled[name] for name in term.factors), number(term.estimate))
        for term in stepwise.terms
    ]
    return n.add(*terms) if terms else number(0)


def _scaled(features: SqlCalculator, scale: Input) -> Node:
    steps, number = features.steps, features.steps.target.number
    filled = n.coalesce(features.number(scale.feature), number(scale.fill))
    value = steps.named(filled, f"filled {scale.feature}")
    if not scale.knots:
        return value
    branches = [(n.below(value, number(scale.knots[0])), number(scale.levels[0]))]
    for (start, low), (end, high) in pairwise(zip(scale.knots, scale.levels, strict=True)):
        rise = n.multiply(n.subtract(value, number(start)), number((high - low) / (end - start)))
        branches.append((n.below(value, number(end)), n.add(rise, number(low))))
    mapped = n.case(*branches, default=number(scale.levels[-1]))
    return steps.named(mapped, f"scaled {scale.name}")
