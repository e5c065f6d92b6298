"""Compress the selection's survivors into a card."""

from rareselect.config.sections import Pipeline, ScorecardConfig
from rareselect.errors import PipelineError, suggest
from rareselect.features.plan import Plan
from rareselect.fitting.given_rules import GivenCard
from rareselect.fitting.inputs import LearnedInputs
from rareselect.runtime import progress
from rareselect.runtime.engine import Engine
from rareselect.sample.stored import Sample
from rareselect.scorecard.data import MOST_CARD_ROWS, CardData, CardInput
from rareselect.scorecard.given import is_whole, measure_whole
from rareselect.scorecard.result import CardFit
from rareselect.selection.result import Selection


def find_card(
    engine: Engine,
    pipeline: Pipeline,
    sample: Sample,
    learned: LearnedInputs,
    selection: Selection | None,
    given: GivenCard,
) -> CardFit:
    """Fit a card to the sample, from the given rules and the features that survived."""
    data = card_data(engine, pipeline.scorecard, sample, learned, selection, given)
    if is_whole(pipeline.scorecard, data):
        return measure_whole(pipeline.scorecard, data)
    from rareselect.scorecard.fit import fit_card  # the solver loads only if it is needed

    with progress.task("Solving the scorecard", None):
        return fit_card(pipeline.scorecard, data, pipeline.seed)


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
    inputs = tuple(
        CardInput(name, values, catalog.kind(name).is_flag, catalog.sign(name, config.signs))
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
    )


def check_sign(name: str, plan: Plan) -> None:
    """Refuse a sign for something that can never be on the card."""
    catalog, known = plan.growing(), list(plan.numbers)
    known += catalog.add_sourceless(plan.config)
    for number in plan.numbers if name not in known else ():
        for has_nulls in (False, True):
            known += catalog.add_histories(number, plan.config, has_nulls=has_nulls)
    for column in plan.catalog.columns.values():
        known += [catalog.add("code", column.name, text=code) for code in column.codes]
    if name not in known and not name.startswith(tuple(f"{c} = '" for c in plan.categories)):
        hint = suggest(name, known)
        if name in plan.categories:
            hint = f" A category has no order; name a level, as in \"{name} = 'x'\"."
        raise PipelineError(f'scorecard.signs: there is no numeric feature "{name}".{hint}')
