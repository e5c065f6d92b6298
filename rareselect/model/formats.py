"""Read model.json: migrate an earlier format, and refuse a model that is damaged."""

import json
from collections.abc import Collection, Iterable, Iterator

from pydantic import ValidationError

from rareselect.errors import DataError, InputError
from rareselect.features.kinds import KINDS, Derived, Feature, Typed
from rareselect.model.migrations import migrated
from rareselect.model.model import MODEL_FORMAT, Model
from rareselect.model.references import Variable


def parse_model(content: bytes, location: str) -> Model:
    """Return the model that a model.json of any released format holds."""
    cause: object
    try:
        fields = json.loads(content)
        require_known_format(fields["format_version"], MODEL_FORMAT, location)
        model = Model.model_validate(migrated(fields))
        if (cause := next(_inconsistencies(model), None)) is None:
            _refuse_edited(model, location)
            return model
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


def _refuse_edited(model: Model, location: str) -> None:
    """Refuse a card that has changed since its probabilities, counts and scale were found."""
    scorecard = model.scorecard
    if scorecard and scorecard.seal not in (None, scorecard.sealed(model.catalog).seal):
        raise DataError(
            f"The card in {location} was edited after the run, so its probabilities, counts and "
            "scale belong to another card. Restore the file, or give the edited card as "
            "scorecard.bands or scorecard.rules and run the pipeline again."
        )


def _inconsistencies(model: Model) -> Iterator[str]:
    """Yield a phrase for each rule between the model's parts that an edit has broken."""
    if not model.predictors:
        yield "it has neither a stepwise model nor a scorecard"
    earlier: dict[str, Feature] = {}
    for name, feature in model.catalog.features.items():
        yield from _undefined(feature.sources, earlier)
        yield from _of_feature(model, name, feature)
        earlier[name] = feature
    yield from _undefined([*model.features, *model.catalog.columns], earlier)
    yield from _undefined([*model.domain.values, *model.domain.oldest_values], earlier)
    if model.history and not model.data.keys.is_panel:
        yield "it looks back, but has no entity or no time"
    for predictor in model.predictors.values():
        yield from predictor.faults()
    if model.grades and model.predictors:
        yield from model.grades.faults(model.lead.calibration)
    for reference in model.baseline.references:
        yield from _undefined(reference.features, earlier)
        if isinstance(reference.variable, Variable) and not reference.features:
            yield from _undefined([reference.variable.name], model.predictors)
        if len(reference.by_stratum) != reference.strata.count:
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
    yield from _undefined(feature.sources if feature.kind == "code" else [], model.catalog.columns)


def _undefined(used: Iterable[str], known: Collection[str]) -> Iterator[str]:
    return (f'"{name}" is used but not defined' for name in used if name not in known)
