"""A row's `status` in SQL, with the meaning that model/scoring.py gives it."""

from sqlglot import exp

from rareselect.expressions.parse import parse_expression
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import Value, as_number, stripped
from rareselect.expressions.to_sql import translate
from rareselect.model.model import Model
from rareselect.model.scoring import STATUSES
from rareselect.source.values import Column
from rareselect.sql.calculator import SqlCalculator
from rareselect.sql.raw_columns import clean

_YES = ("1", "1.0", "true", "t", "yes", "y")
_ZERO, _ONE = n.whole(0), n.whole(1)


def status_columns(model: Model) -> list[str]:
    """Name the columns whose values the status depends on."""
    population = model.data.population.names if model.data.population else []
    keys = model.data.keys.names if model.data.can_end or model.periods_needed else []
    return [*keys, *population, *(model.data.outcome.names if model.data.can_end else ())]


def status(features: SqlCalculator, model: Model) -> Node:
    """Return the first status that applies to each row."""
    steps, (outside, ended, short, scored) = features.steps, map(n.text, STATUSES)
    branches = []
    if population := model.data.population:
        inside = _value(steps, population.condition, population.columns, "data.population")
        branches.append((n.equal(_flag(steps, inside, "inside"), _ZERO), outside))
    if model.data.can_end:
        outcome = model.data.outcome
        if outcome.names == [outcome.event]:
            event = clean(steps, outcome.columns[0])
        else:
            event = _value(steps, outcome.event, outcome.columns, "data.event")
        seen = features.history.window(exp.Max, _flag(steps, event, "event"), None, _ZERO)
        branches.append((n.equal(steps.named(seen, "has ended"), _ONE), ended))
    if model.warm_up:
        age = steps.named(features.history.age(), "age")
        branches.append((n.below(age, n.whole(model.warm_up)), short))
    if model.past and model.periods_needed > model.warm_up:
        first, period = features.history.first_period(), features.history.own_period
        is_early = n.below(n.subtract(period, first), n.whole(model.periods_needed))
        starts_later = n.below(n.whole(model.past.first_period), first)
        branches.append((n.both(starts_later, n.either(n.is_null(period), is_early)), short))
    return n.case(*branches, default=scored) if branches else n.cast(scored, "text")


def _value(steps: Steps, text: str, columns: tuple[Column, ...], key: str) -> Value:
    read = {column.name: clean(steps, column) for column in columns}
    return translate(parse_expression(text, key), steps, read)


def _flag(steps: Steps, value: Value, hint: str) -> Node:
    """Return 1 where the value says yes, and 0 where it says no or is null."""
    if value.kind == "text":
        holds = n.among(n.call("LOWER", stripped(steps, value.node)), map(n.text, _YES))
    else:
        holds = n.chain(exp.NEQ, as_number(value), _ZERO)
    return steps.named(n.case((holds, _ONE), default=_ZERO), hint)
