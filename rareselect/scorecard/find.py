"""Compress the selection's survivors into a card."""

from typing import Any

from rareselect.config.scorecard import ScorecardConfig
from rareselect.config.sections import Pipeline
from rareselect.errors import Finding
from rareselect.evaluation.challenger import challenge_models
from rareselect.fit import stepwise_of
from rareselect.runtime import progress
from rareselect.runtime.engine import Engine, thread_count
from rareselect.sample.inputs import LearnedInputs
from rareselect.sample.stored import Sample
from rareselect.scorecard.assembly import measure_whole
from rareselect.scorecard.bins import BinnedRows
from rareselect.scorecard.data import MOST_CARD_ROWS, CardData, CardInput
from rareselect.scorecard.given import is_whole
from rareselect.scorecard.given_rules import GivenCard
from rareselect.scorecard.guide import Guide, fit_guide, library
from rareselect.scorecard.result import CardFit
from rareselect.selection.result import Selection


def find_card(
    engine: Engine,
    pipeline: Pipeline,
    sample: Sample,
    learned: LearnedInputs,
    selection: Selection | None,
    given: GivenCard,
    *,
    compare: bool = False,
) -> CardFit:
    """Fit a card to the sample, from the given rules and the features that survived.

    With a guide every feature survives, and `compare` measures the models against the guide.
    """
    if pipeline.scorecard.is_guided:
        data = card_data(engine, pipeline.scorecard, sample, learned, None, given)
        fit, guide = _guided_card(pipeline, data)
        if not compare:
            return fit
        del data
        stepwise = stepwise_of(learned, selection) if selection else None
        record = challenge_models(engine, sample, learned.catalog, guide, stepwise, fit.card)
        return fit.model_copy(update={"guide": record})
    data = card_data(engine, pipeline.scorecard, sample, learned, selection, given)
    if is_whole(pipeline.scorecard, data):
        return measure_whole(pipeline.scorecard, data)
    from rareselect.scorecard.fit import fit_card  # the solver loads only if it is needed

    with progress.task("Solving the scorecard", None):
        return fit_card(pipeline.scorecard, data, pipeline.seed)


def card_settings(config: ScorecardConfig) -> dict[str, Any]:
    """Return all that decides a card besides its rows, for the key of a checkpoint."""
    settings = config.model_dump(exclude={"scaling", "reasons"})  # which change no fit
    return settings | {"library": library()} if config.is_guided else settings


def _guided_card(pipeline: Pipeline, data: CardData) -> tuple[CardFit, Guide]:
    """Fit a guide, and a card to it. A guide without skill leaves the given rules alone."""
    from rareselect.scorecard.fit import fit_card
    from rareselect.scorecard.guided.fit import fit_guided_card

    config = pipeline.scorecard
    with progress.task("Boosting the guide", None):
        binned = BinnedRows.of(data)
        guide = fit_guide(binned, pipeline.seed, thread_count(pipeline.compute))
    with progress.task("Solving the scorecard", None):
        if guide.models and not is_whole(config, data):
            fit = fit_guided_card(config, binned, guide.guidance)
        else:
            fit = fit_card(config.model_copy(update={"search": False}), data, pipeline.seed)
    if not guide.models:
        fit = _without_skill(config, fit)
    return fit.model_copy(update={"guide": guide.record}), guide


def _without_skill(config: ScorecardConfig, fit: CardFit) -> CardFit:
    outcome = "it was dropped"
    if config.search:
        outcome = "no rule was added to the given" if fit.forced else "the scorecard has no rules"
    signs = "scorecard.signs are wrong, " * bool(config.signs)
    message = (
        "The boosted guide did not clearly beat a constant on the training rows that it had not "
        f"seen, so {outcome}. The features say little, {signs}or there are too few events. "
        "Without scorecard.guide, a card is fitted to the events themselves."
    )
    others = (each for each in fit.warnings if each.kind != "card_no_rules")
    warnings = (Finding("guide_no_skill", message), *others)
    stopped = "no_gain" if config.search else "given"
    return fit.model_copy(update={"warnings": warnings, "stopped": stopped})


def card_data(
    engine: Engine,
    config: ScorecardConfig,
    sample: Sample,
    learned: LearnedInputs,
    selection: Selection | None,
    given: GivenCard,
) -> CardData:
    """Return the surviving features in their own units. Without a selection, all survive."""
    catalog, factors = learned.catalog, [[each.feature] for each in learned.inputs]
    if selection:
        factors = [[each.feature for each in learned.factors(term)] for term in selection.terms]
    names = list(dict.fromkeys(name for term in factors for name in term))
    place = {name: position for position, name in enumerate(names)}
    products = (tuple(sorted({place[name] for name in term})) for term in factors)
    names += [name for name in given.features if name not in place]
    table = sample.tabulate(engine, catalog, names, MOST_CARD_ROWS)
    sizes = catalog.sizes()
    excluded = set(learned.excluded)
    inputs = tuple(
        CardInput(
            name,
            values,
            catalog.kind(name).is_flag,
            catalog.sign(name, config.signs),
            size=sizes[name],
            asks_missing=f"{name} is missing" not in excluded,
        )
        for name, values in zip(names, table.values, strict=True)
    )
    return CardData(
        inputs=inputs[: len(place)],
        products=tuple(dict.fromkeys(product for product in products if len(product) > 1)),
        label=table.label,
        weight=table.weight,
        repeated_entities=any(block.repeated_rows for block in sample.blocks),
        preselected=selection is not None,
        given=given.rules,
        given_inputs=inputs[len(place) :],
        intercept=given.intercept,
        clusters=table.entity,
    )
