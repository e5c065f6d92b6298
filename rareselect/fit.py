"""Put the results of fitting together as a `Model`. This is where fitting ends."""

from rareselect.model.model import (
    Alternatives,
    Model,
    Stepwise,
    Term,
)
from rareselect.model.references import categories
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Outcome
from rareselect.sample.inputs import LearnedInputs
from rareselect.scorecard.risk import CalibratedCard
from rareselect.selection.result import Selection, Step


def assemble_model(
    keys: Keys,
    outcome: Outcome,
    learned: LearnedInputs,
    selection: Selection | None,
    card: CalibratedCard | None,
) -> Model:
    """Return the model, with only the features that it reads."""
    stepwise = stepwise_of(learned, selection) if selection else None
    scorecard = card.scorecard if card else None
    steps = [stepwise_of(learned, selection, step) for step in selection.steps] if selection else []
    cards = [entry.card for entry in card.fit.frontier] if card else []
    read = [name for each in (stepwise, card and card.fit.card) if each for name in each.features]
    tried = [*read, *(name for each in steps for name in each.features)]
    tried += [name for each in cards for name in each.features]
    catalog = learned.catalog.only(read)
    nullable = dict.fromkeys(read + categories(catalog))
    return Model(
        keys=keys,
        outcome=outcome,
        catalog=catalog,
        complete=tuple(n for n in nullable if n not in learned.with_nulls),
        stepwise=stepwise,
        scorecard=scorecard,
        alternatives=Alternatives(
            catalog=learned.catalog.only(tried), steps=tuple(steps), cards=tuple(cards)
        ),
    )


def stepwise_of(
    learned: LearnedInputs, selection: Selection, after: Step | None = None
) -> Stepwise:
    """Return the selected model, or the one after a step on the way to it."""
    fit = after or selection
    terms = [learned.factors(term) for term in fit.terms]
    return Stepwise(
        kind=selection.kind,
        inputs=tuple(dict.fromkeys(each for factors in terms for each in factors)),
        terms=tuple(
            Term(factors=tuple(each.name for each in factors), estimate=estimate)
            for factors, estimate in zip(terms, fit.estimates, strict=True)
        ),
        calibration=selection.calibration,
    )
