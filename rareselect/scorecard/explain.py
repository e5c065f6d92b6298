"""Give a model the user's scale and wording, neither of which changes any fit."""

from collections.abc import Iterator

from rareselect.config.sections import Pipeline
from rareselect.errors import Finding
from rareselect.model.identity import seal
from rareselect.model.model import Model
from rareselect.model.totals import INTERCEPT
from rareselect.model.wording import labels_of, miscalled_nulls, unworded
from rareselect.scorecard.given import is_intercept
from rareselect.scorecard.risk import CalibratedCard
from rareselect.scorecard.scaling import fit_scaling

_LARGEST = 10**6  # of a scale's score and pdo


def with_explanations(
    model: Model, pipeline: Pipeline, card: CalibratedCard | None
) -> tuple[Model, list[Finding]]:
    """Return the model with its scaled points, its reasons, and the labels of what it reads."""
    named = [*model.catalog.features, *model.watched_columns, *model.optional_columns]
    labels = labels_of(
        [*named, *pipeline.evaluation.columns], model.catalog, pipeline.features.labels
    )
    model = model.model_copy(update={"labels": labels})
    if card is None:
        return model, []
    config, scaling, findings = pipeline.scorecard, None, list[Finding]()
    if config.scaling:
        horizon = model.outcome.horizon
        scaling, findings = fit_scaling(config.scaling, card.scorecard, card.by_total, horizon)
    if config.reasons and (bare := unworded(card.scorecard.card, model.catalog, config.reasons)):
        names = ", ".join(f'"{name}"' for name in bare)
        message = f"scorecard.reasons has no wording for {names}, so reason_codes gives the name."
        findings.append(Finding("unworded", message))
    miscalled = miscalled_nulls(card.scorecard.card, model.catalog, config.reasons)
    findings += [Finding("miscalled_null", message) for message in miscalled]
    forced, guide = card.scorecard.forced, card.fit.guide
    if any(is_intercept(each.rule) and each.points is not None for each in config.rules):
        forced = tuple(dict.fromkeys([*forced, INTERCEPT]))
    has_choice = config.search or any(each.points is None for each in config.rules)
    guided = bool(guide and guide.trees and has_choice)
    given = {"scaling": scaling, "reasons": config.reasons, "forced": forced, "guided": guided}
    scorecard = card.scorecard.model_copy(update=given)
    sealed = {"seal": seal(model.model_copy(update={"scorecard": scorecard}))}
    return model.model_copy(update={"scorecard": scorecard.model_copy(update=sealed)}), findings


def scale_problems(pipeline: Pipeline) -> Iterator[str]:
    """Yield a refusal for a scale or reasons that the pipeline's card could not use."""
    config = pipeline.scorecard
    if not config.enabled:
        return
    if config.scaling and config.inputs == "values":
        yield (
            'scorecard.scaling cannot go with scorecard.inputs = "values": points per unit of a '
            'value do not add up to a whole score. Use inputs = "rules", or remove the scaling.'
        )
    for key in ("score", "pdo") if config.scaling else ():
        if not abs(value := getattr(config.scaling, key)) <= _LARGEST:
            yield f"scorecard.scaling.{key} cannot take {value:g}: the most is {_LARGEST:,}."
