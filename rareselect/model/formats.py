"""Read model.json: migrate an earlier format, and refuse a model that is damaged."""

import json
from collections.abc import Collection, Iterable, Iterator

from pydantic import ValidationError

from rareselect.errors import DataError, InputError
from rareselect.features.kinds import KINDS, Derived, Feature, Typed
from rareselect.model.migrations import migrated
from rareselect.model.model import MODEL_FORMAT, Model
from rareselect.model.predictors import uncounted
from rareselect.model.references import Variable
from rareselect.runtime.progress import log


def parse_model(content: bytes, location: str) -> Model:
    """Return the model that a model.json of any released format holds."""
    cause: object
    try:
        fields = json.loads(content)
        require_known_format(fields["format_version"], MODEL_FORMAT, location)
        model = Model.model_validate(migrated(fields))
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
    scorecard, catalog = model.scorecard, model.catalog
    if not scorecard or scorecard.seal in (None, scorecard.sealed(catalog).seal):
        return model
    log.warning(
        f"The card in {location} was edited after the run, so its counts and scale no longer hold. "
        "scaled_score is null, reason codes are measured from the best attainable points, and the "
        "probabilities are still those of the run's card. Give the card as scorecard.rules, and "
        "run the pipeline again."
    )
    counts = uncounted(scorecard.card, catalog, scorecard.reasons)
    return model.with_predictors(
        scorecard.model_copy(update={"counts": counts, "scaling": None, "seal": None})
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
    if model.catalog.history and not model.data.keys.is_panel:
        yield "it looks back, but has no entity or no time"
    for predictor in model.predictors.values():
        yield from predictor.faults()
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
    yield from _undefined(feature.sources if feature.kind == "level" else [], model.baseline.levels)
    yield from _undefined(feature.sources if feature.kind == "code" else [], model.catalog.columns)


def _undefined(used: Iterable[str], known: Collection[str]) -> Iterator[str]:
    return (f'"{name}" is used but not defined' for name in used if name not in known)
