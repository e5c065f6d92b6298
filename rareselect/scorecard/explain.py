"""Give a card the user's scale and wording, neither of which changes any fit."""

from collections.abc import Iterator

from rareselect.config.scorecard import GivenBands, GivenRule, ScorecardConfig
from rareselect.config.sections import Pipeline
from rareselect.errors import Finding
from rareselect.features.catalog import Catalog
from rareselect.model.predictors import Scorecard
from rareselect.model.totals import INTERCEPT
from rareselect.model.wording import miscalled_nulls, unworded
from rareselect.scorecard.given import is_intercept
from rareselect.scorecard.risk import CalibratedCard
from rareselect.scorecard.scaling import fit_scaling

_LARGEST = 10**6  # of a scale's score and pdo


def explained_card(
    card: CalibratedCard, config: ScorecardConfig, catalog: Catalog, horizon: int
) -> tuple[Scorecard, list[Finding]]:
    """Return the card with its scaled points and its reasons' wording, and any findings."""
    scorecard, scaling, findings = card.scorecard, None, list[Finding]()
    if config.scaling:
        scaling, findings = fit_scaling(config.scaling, scorecard, card.by_total, horizon)
    if config.reasons and (bare := unworded(scorecard.card, catalog, config.reasons)):
        names = ", ".join(f'"{name}"' for name in bare)
        message = f"scorecard.reasons has no wording for {names}, so reason_codes gives the name."
        findings.append(Finding("unworded", message))
    miscalled = miscalled_nulls(scorecard.card, catalog, config.reasons)
    findings += [Finding("miscalled_null", message) for message in miscalled]
    forced, guide = scorecard.forced, card.fit.guide
    listed = (is_intercept(each.rule) and each.points is not None for each in config.rules)
    if config.intercept is not None or any(listed):
        forced = tuple(dict.fromkeys([*forced, INTERCEPT]))
    entries: list[GivenRule | GivenBands] = [*config.rules, *config.bands.values()]
    has_choice = config.search or any(each.points is None for each in entries)
    guided = bool(guide and guide.trees and has_choice)
    given = {"scaling": scaling, "reasons": config.reasons, "forced": forced, "guided": guided}
    return scorecard.model_copy(update=given).sealed(catalog), findings


def scale_problems(pipeline: Pipeline) -> Iterator[str]:
    """Yield a refusal for a scale or reasons that the pipeline's card could not use."""
    config = pipeline.scorecard
    if not config.enabled:
        return
    if config.scaling and config.inputs == "values":
        yield (
            'scorecard.scaling cannot go with scorecard.inputs = "values": points per unit of a '
            'value do not add up to a whole score. Use inputs = "bands" or "rules", or remove the '
            "scaling."
        )
    for key in ("score", "pdo") if config.scaling else ():
        if not abs(value := getattr(config.scaling, key)) <= _LARGEST:
            yield f"scorecard.scaling.{key} cannot take {value:g}: the most is {_LARGEST:,}."
