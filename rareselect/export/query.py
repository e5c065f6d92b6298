"""One query from the raw table to a saved model's points or score."""

from collections.abc import Mapping
from itertools import pairwise

from sqlglot import ErrorLevel, exp

from rareselect.errors import PipelineError
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.features.compute import SqlCalculator
from rareselect.features.scales import Input
from rareselect.model.card import Condition
from rareselect.model.model import Model, Scorecard, Stepwise
from rareselect.model.scoring import SCORE_COLUMNS
from rareselect.panel.joins.sql import with_joins
from rareselect.panel.sql_columns import FLOAT32_TYPES, stored
from rareselect.runtime.progress import log

_COMPARISONS: dict[str, type[exp.Binary]] = {">=": exp.GTE, "<": exp.LT, ">": exp.GT, "<=": exp.LTE}


def scoring_query(
    model: Model,
    dialect: str,
    table: str,
    which: str | None = None,
    joins: Mapping[str, str] | None = None,
) -> str:
    """Return a query with a row for each row of `table`: its keys, and `points` or `score`.

    `which` is "scorecard" or "stepwise". By default it is the scorecard, if the run has one.
    `joins` names the table of each join whose columns `table` does not already hold.
    """
    target, chosen = Target.named(dialect), _chosen(model, which)
    model.require_joins(joins or {})
    steps = Steps(target, target.table(table))
    result = "points" if isinstance(chosen, Scorecard) else "score"
    ours = {*SCORE_COLUMNS, *(name for name in model.keys.names if target.folded(name) == result)}
    outputs = {shown: stored(steps, name) for name, shown in model.keys.headings(ours).items()}
    features = SqlCalculator(steps, model.catalog, model.keys)
    if isinstance(chosen, Scorecard):
        outputs[result] = _points(features, chosen)
    else:
        outputs[result] = _score(features, chosen)
    query = steps.query(outputs)
    target.require_distinct(column.name for column in query.find_all(exp.Column) if column.table)
    query = with_joins(query, target, model.joins, model.keys, joins or {})
    for column in model.catalog.columns.values() if target.name not in FLOAT32_TYPES else ():
        if column.float32 and not column.verbatim:
            log.warning(
                f'Column "{column.name}" was float32, which {target.name} lacks. Load its values '
                "as they print: a 0.7 that is widened to 0.69999999 gets other points."
            )
    return query.sql(target.name, pretty=True, unsupported_level=ErrorLevel.RAISE)


def _chosen(model: Model, which: str | None) -> Scorecard | Stepwise:
    parts: dict[str, Scorecard | Stepwise | None] = {
        "scorecard": model.scorecard,
        "stepwise": model.stepwise,
    }
    if which is None:
        which = "scorecard" if model.scorecard else "stepwise"
    if which not in parts:
        raise PipelineError(f'--model: "{which}" is not one of {", ".join(parts)}.')
    if (chosen := parts[which]) is None:
        others = "".join(f" Use --model {name}." for name, part in parts.items() if part)
        raise PipelineError(f"--model: this run has no {which} model.{others}")
    return chosen


def _points(features: SqlCalculator, scorecard: Scorecard) -> Node:
    target, card = features.steps.target, scorecard.card
    values = {name: features.number(name) for name in card.features}
    terms = [n.whole(card.intercept)]
    for rule in card.rules:
        if rule.value_of is None:
            tests = (_holds(target, each, values[each.feature]) for each in rule.conditions)
            terms.append(n.case((n.both(*tests), n.whole(rule.points)), default=n.whole(0)))
        else:
            value = values[rule.value_of]
            filled = value if rule.fill is None else n.coalesce(value, target.number(rule.fill))
            terms.append(n.multiply(filled, n.whole(rule.points)))
    return n.add(*terms)


def _holds(target: Target, condition: Condition, value: Node) -> Node:
    if condition.cut is not None:
        passed = n.chain(_COMPARISONS[condition.op], value, target.number(condition.cut))
        return n.either(passed, n.is_null(value)) if condition.or_missing else passed
    if condition.op in ("missing", "present"):
        return n.is_null(value) if condition.op == "missing" else n.negated(n.is_null(value))
    return n.equal(value, n.whole(int(condition.op == "yes")))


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
