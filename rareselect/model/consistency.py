"""The rules between a model's parts, which a damaged or edited model.json may break."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rareselect.errors import InputError
from rareselect.expressions.parse import parse_expression
from rareselect.features.definitions import Feature
from rareselect.model.model import Model


def inconsistencies(model: Model) -> Iterator[str]:
    """Yield a phrase for each broken rule."""
    if not model.stepwise and not model.scorecard:
        yield "it has neither a stepwise model nor a scorecard"
    if model.warm_up and None in (model.keys.entity, model.keys.time):
        yield "it looks back, but has no entity or no time"
    for feature in model.features:
        for part in feature.lineage():
            yield from _of_feature(model, part)
    names = [feature.name for feature in model.features]
    yield from _repeated(names)
    if stepwise := model.stepwise:
        inputs = [each.name for each in stepwise.inputs]
        yield from _repeated(inputs)
        yield from _undefined([name for term in stepwise.terms for name in term.factors], inputs)
        for each in stepwise.inputs:
            if len(each.knots) != len(each.levels) or any(a >= b for a, b in pairwise(each.knots)):
                yield f'the knots of "{each.name}" do not rise, or do not match its levels'
    if scorecard := model.scorecard:
        yield from _undefined(scorecard.card.features, [each.name for each in scorecard.features])
    for name, steps in model.probabilities.items():
        if len(steps.values) != len(steps.cuts) + 1 or list(steps.cuts) != sorted(steps.cuts):
            yield f"the {name} probabilities do not match their cuts"
    yield from _undefined([each.name for each in model.references if each.kind == "input"], names)
    for reference in model.references:
        if len(reference.shares) != reference.bins:
            yield f'the shares of "{reference.name}" do not match its edges'


def _of_feature(model: Model, feature: Feature) -> Iterator[str]:
    sources = [source.name for source in feature.sources]
    if feature.kind == "derived":
        try:
            yield from _undefined(parse_expression(feature.text, feature.name).columns, sources)
        except InputError as error:
            yield str(error).rstrip(".")
    elif len(sources) != {"column": 0, "ratio": 2}.get(feature.kind, 1):
        yield f'the {feature.kind} "{feature.name}" has {len(sources)} sources'
    elif feature.kind == "column":
        yield from _undefined([feature.name], list(model.columns))
    elif feature.kind == "level":
        yield from _undefined(sources, list(model.levels))
    elif feature.kind in ("lag", "change", "mean", "max") and feature.periods < 1:
        yield f'"{feature.name}" looks back {feature.periods} periods'


def _undefined(used: Sequence[str], known: Sequence[str]) -> Iterator[str]:
    return (f'"{name}" is used but not defined' for name in used if name not in known)


def _repeated(names: Sequence[str]) -> Iterator[str]:
    return (f'"{name}" is defined twice' for name, count in Counter(names).items() if count > 1)
