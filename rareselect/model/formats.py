"""Read model.json: migrate an earlier format, and refuse a model that is damaged."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import polars as pl
from pydantic import ValidationError

from rareselect.errors import DataError, InputError
from rareselect.features.kinds import KINDS, Derived, Feature, Typed
from rareselect.model.identity import seal
from rareselect.model.model import MODEL_FORMAT, Model
from rareselect.model.references import Variable, digests
from rareselect.runtime.progress import log

Fields = dict[str, Any]


def parse_model(content: bytes, location: str) -> Model:
    """Return the model that a model.json of any released format holds."""
    cause: object
    try:
        fields = json.loads(content)
        require_known_format(fields["format_version"], MODEL_FORMAT, location)
        for version in range(fields["format_version"], MODEL_FORMAT):
            fields = _MIGRATIONS[version](fields) | {"format_version": version + 1}
        model = Model.model_validate(fields)
        if (cause := next(_inconsistencies(model), None)) is None:
            return _without_stale(model, location)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = error
    raise DataError(f"{location} is not a model that rareselect wrote ({cause}).")


def require_known_format(version: int, latest: int, location: str) -> None:
    if version > latest:
        raise DataError(
            f"{location} has format version {version}, and this rareselect reads up to {latest}. "
            "Upgrade rareselect to open it."
        )


def _without_stale(model: Model, location: str) -> Model:
    """Drop the counts and the scale of a card that has changed since they were found."""
    scorecard = model.scorecard
    if (
        not scorecard
        or not (scorecard.counts or scorecard.scaling)
        or scorecard.seal == seal(model)
    ):
        return model
    log.warning(
        f"The card in {location} was edited after the run, so its counts and scale no longer hold. "
        "scaled_score is null, reason codes are measured from the best attainable points, and the "
        "probabilities are still those of the run's card. Give the card as scorecard.rules, and "
        "run the pipeline again."
    )
    bare = scorecard.model_copy(update={"counts": (), "scaling": None, "seal": None})
    return model.model_copy(update={"scorecard": bare})


def _from_format_1(old: Fields) -> Fields:
    """Format 1 spelt each feature out as a tree, and stored the text of each condition."""
    keys, stepwise, scorecard = old.pop("keys"), old["stepwise"], old["scorecard"]
    inputs = stepwise["inputs"] if stepwise else []
    trees = [each["feature"] for each in inputs]
    trees += scorecard.pop("features") if scorecard else ()
    features: dict[str, Feature] = {}
    taken = {*old["columns"], *(tree["name"] for tree in trees)}

    def flatten(tree: Fields) -> str:
        kind = tree["kind"]
        name, sources = tree["name"], tuple(map(flatten, tree["sources"]))
        is_own_name = tree in trees or kind in ("column", "derived")
        while True:  # a source did not get the primes that keep it apart from a column
            feature = Feature(kind, name, sources, tree["periods"], tree["text"])
            if features.get(name) == feature or is_own_name or name not in {*taken, *features}:
                break
            name += "'"
        if features.setdefault(name, feature) != feature:
            raise ValueError(f'"{name}" is defined twice')
        return name

    for tree in trees:
        flatten(tree)
    for each in inputs:
        each["feature"] = each["feature"]["name"]
    for rule in scorecard["card"]["rules"] if scorecard else ():
        for condition in rule["conditions"]:
            del condition["text"]
    columns = dict(old.pop("columns").items())
    outcome = {name: keys.pop(name) for name in ("event", "horizon", "recurring")}
    outcome["columns"] = list(keys.pop("event_columns"))
    keys["columns"] = list(keys.pop("key_columns"))
    catalog = {"columns": columns, "features": {n: asdict(each) for n, each in features.items()}}
    for name, levels in old["levels"].items():
        old["levels"][name] = digests(pl.Series(levels, dtype=pl.String)).tolist()
    old["references"] = [line for each in old["references"] for line in _lines(each, features)]
    return old | {"keys": keys, "outcome": outcome, "catalog": catalog}


def _lines(old: Fields, features: dict[str, Feature]) -> Iterator[Fields]:
    """Yield a reference of format 1, and the rates that its shares imply."""
    name, shares = old["name"], old["shares"]
    if old["kind"] != "input":
        yield old | {"variable": {"reads": "score", "name": old["kind"]}}
        return
    line = {"variable": {"reads": "number", "name": name}}
    yield old | line
    kind = features[name].kind if name in features else None
    if kind == "column" and shares:
        nulls = (1 - shares[-1], shares[-1])
        yield line | {"kind": "nulls", "name": f"{name} is missing", "shares": nulls}
    if kind in ("column", "derived", "level") and old["edges"] == [0] and shares:
        # The first bin may hold negative values too, so the line keeps the same edge.
        rate = {"kind": "share", "name": f"share of {name} above 0", "edges": [0]}
        yield line | rate | {"shares": (1 - shares[1], shares[1])}


_MIGRATIONS: dict[int, Callable[[Fields], Fields]] = {1: _from_format_1}


def _inconsistencies(model: Model) -> Iterator[str]:
    """Yield a phrase for each rule between the model's parts that an edit has broken."""
    if not model.stepwise and not model.scorecard:
        yield "it has neither a stepwise model nor a scorecard"
    earlier: dict[str, Feature] = {}
    for name, feature in model.catalog.features.items():
        yield from _undefined(feature.sources, earlier)
        yield from _of_feature(model, name, feature)
        earlier[name] = feature
    yield from _undefined([*model.features, *model.catalog.columns], earlier)
    if model.catalog.history and not model.keys.is_panel:
        yield "it looks back, but has no entity or no time"
    if stepwise := model.stepwise:
        inputs = Counter(each.name for each in stepwise.inputs)
        yield from (f'"{name}" is defined twice' for name, count in inputs.items() if count > 1)
        yield from _undefined([name for term in stepwise.terms for name in term.factors], inputs)
        for each in stepwise.inputs:
            if len(each.knots) != len(each.levels) or any(a >= b for a, b in pairwise(each.knots)):
                yield f'the knots of "{each.name}" do not rise, or do not match its levels'
    for name, steps in model.probabilities.items():
        if len(steps.values) != len(steps.cuts) + 1 or list(steps.cuts) != sorted(steps.cuts):
            yield f"the {name} probabilities do not match their cuts"
    for reference in model.references:
        yield from _undefined(reference.features, earlier)
        if isinstance(reference.variable, Variable) and not reference.features:
            yield from _undefined([reference.variable.name], model.probabilities)
        if len(reference.by_stratum or [None]) != reference.strata.count:
            yield f'the strata of "{reference.name}" do not match its cycle'
        if {len(reference.shares), *(len(s.shares) for s in reference.by_stratum)} != {
            reference.bins
        }:
            yield f'the shares of "{reference.name}" do not match its edges'


def _of_feature(model: Model, name: str, feature: Feature) -> Iterator[str]:
    yield from _undefined([feature.kind], KINDS)
    kind = KINDS[feature.kind]
    if kind.sources not in (None, len(feature.sources)):
        yield f'the {feature.kind} "{name}" has {len(feature.sources)} sources'
    if kind.history(feature) < 0:
        yield f'"{name}" looks back {feature.periods} periods'
    # A rule is printed with its feature's name, so the name must say what the feature is.
    if name != feature.name or name.replace("'", "") != kind.name(feature).replace("'", ""):
        yield f'"{name}" is defined as {kind.name(feature)}'
    if isinstance(kind, Derived):
        try:
            yield from _undefined(kind.expression(feature).columns, feature.sources)
        except InputError as error:
            yield str(error).rstrip(".")
        if not all(isinstance(model.catalog.kind(each), Typed) for each in feature.sources):
            yield f'"{name}" reads more than one row'
    yield from _undefined([name] if feature.kind == "column" else [], model.catalog.columns)
    yield from _undefined(feature.sources if feature.kind == "level" else [], model.levels)
    yield from _undefined(feature.sources if feature.kind == "code" else [], model.catalog.columns)


def _undefined(used: Iterable[str], known: Collection[str]) -> Iterator[str]:
    return (f'"{name}" is used but not defined' for name in used if name not in known)
