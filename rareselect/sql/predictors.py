"""The score columns of each kind of predictor, in SQL."""

from collections.abc import Callable
from functools import cache, partial, singledispatch
from itertools import pairwise
from math import inf, nextafter

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.features.scales import Input
from rareselect.model.grades import Grades, horizon_column
from rareselect.model.predictors import Predictor, Scorecard, Stepwise
from rareselect.sql.bands import SqlBands
from rareselect.sql.calculator import SqlCalculator
from rareselect.sql.card import SqlCard
from rareselect.stats.isotonic import StepFunction

Builders = dict[str, Callable[[], Node]]


def predictor_columns(predictor: Predictor, features: SqlCalculator) -> Builders:
    """Return a function for each of a predictor's columns, so that a query holds only its own."""
    builders = _own_columns(predictor, features)
    score = builders[predictor.score_column]

    def probability() -> Node:
        return _step(features.steps.target, predictor.calibration, score())

    return builders | {predictor.probability_column: probability}


def grade_columns(grades: Grades, target: Target, score: Callable[[], Node]) -> Builders:
    """Return a function for the grade, and one for the risk at each horizon."""

    def risk(function: StepFunction) -> Node:
        return _step(target, function, score())

    def grade() -> Node:
        return n.cast(_step(target, grades.steps, score(), whole=True), "bigint")

    risks = {horizon_column(h): partial(risk, each) for h, each in grades.horizons.items()}
    return {"grade": grade, **risks}


@singledispatch
def _own_columns(predictor: Predictor, features: SqlCalculator) -> Builders:
    """Return the functions for the score, and for any other column but the probability."""
    raise TypeError(f"The {predictor.name} predictor has no SQL.")


@_own_columns.register
def _stepwise_columns(stepwise: Stepwise, features: SqlCalculator) -> Builders:
    return {"score": cache(lambda: features.steps.named(_score(features, stepwise), "score"))}


@_own_columns.register
def _scorecard_columns(scorecard: Scorecard, features: SqlCalculator) -> Builders:
    kind = SqlBands if scorecard.card.characteristics else SqlCard
    card = cache(lambda: kind(features, scorecard))
    scaled: Builders = {"scaled_score": lambda: card().scaled_score()} if scorecard.scaling else {}
    return scaled | {
        "points": lambda: card().total,
        "reasons": lambda: card().reasons(),
        "reason_codes": lambda: card().reason_codes(),
    }


def _step(target: Target, function: StepFunction, value: Node, *, whole: bool = False) -> Node:
    """Apply a step function. A cut just above 3 is written as `3 >= value`, which is the same."""
    branches = []
    *heights, last = (n.whole(int(v)) if whole else target.number(v) for v in function.values)
    for cut, height in zip(function.cuts, heights, strict=True):
        before = nextafter(cut, -inf)
        if len(repr(before + 0.0)) < len(repr(cut)):
            test = n.at_least(target.number(before), value)
        else:
            test = n.below(value, target.number(cut))
        branches.append((test, height))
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
