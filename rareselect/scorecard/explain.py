"""Give a model the user's scale and wording, neither of which changes any fit."""

from collections.abc import Collection, Iterator

from rareselect.config.sections import Pipeline
from rareselect.errors import Finding, suggest
from rareselect.features.patterns import matches
from rareselect.features.plan import Plan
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


def wording_problems(pipeline: Pipeline, plan: Plan, columns: Collection[str]) -> Iterator[str]:
    """Yield a refusal for each key of the wording that fits no column, and no possible feature."""
    reasons, labels = pipeline.scorecard.reasons, pipeline.features.labels
    known = [*columns, *plan.config.derived, *_possible(plan)] if reasons or labels else []
    exact, levels = set(known), tuple(f"{name} = '" for name in plan.categories)

    def fits(key: str) -> bool:
        if key in exact or (key.startswith(levels) and key.endswith(("'", "*"))):
            return True
        return any(matches(key, name) for name in [*known, *(f"{each}*'" for each in levels)])

    def fits_parts(key: str) -> bool:
        words = key.split(" and ")
        halves = ((" and ".join(words[:k]), " and ".join(words[k:])) for k in range(1, len(words)))
        return fits(key) or any(fits(first) and fits_parts(rest) for first, rest in halves)

    for title, given in (("scorecard.reasons", reasons), ("features.labels", labels)):
        for key, text in given.items():
            if not (fits_parts(key) if given is reasons else fits(key)):
                wrong = next((part for part in key.split(" and ") if not fits(part)), key)
                yield f'{title}: "{key}" matches no column or feature.{suggest(wrong, known)}'
            if "\0" in text:
                yield f'{title}: the wording of "{key}" holds a NUL, which SQL cannot. Remove it.'


def _possible(plan: Plan) -> list[str]:
    """Name every feature that some data could give the plan, but for the levels of categories."""
    catalog = plan.growing()
    catalog.add_sourceless(plan.config)
    for number in plan.numbers:
        for has_nulls in (False, True):
            catalog.add_histories(number, plan.config, has_nulls=has_nulls)
    for name in list(catalog.features):
        catalog.add("missing", name)
    for column in plan.catalog.columns.values():
        for code in column.codes:
            catalog.add("code", column.name, text=code)
    return list(catalog.features)
