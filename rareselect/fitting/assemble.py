"""Put the results of fitting together as a `Model`. This is where fitting ends."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareselect.features.catalog import Catalog
from rareselect.fitting.card import CalibratedCard
from rareselect.fitting.inputs import LearnedInputs
from rareselect.model.model import (
    Alternatives,
    FeatureValues,
    Model,
    Reference,
    Scorecard,
    Stepwise,
    Term,
    TrainingPast,
)
from rareselect.model.scoring import MODEL_COLUMNS
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Outcome
from rareselect.runtime.engine import Engine
from rareselect.sample.stored import Sample
from rareselect.selection.result import Selection, Step
from rareselect.stats.arrays import Floats

_DECILES = np.arange(1, 10) / 10
_MOST_ROWS = 100_000


def assemble_model(
    keys: Keys,
    outcome: Outcome,
    learned: LearnedInputs,
    selection: Selection | None,
    card: CalibratedCard | None,
) -> Model:
    """Return the model, with only the features and levels that it reads."""
    stepwise = stepwise_of(learned, selection) if selection else None
    scorecard = Scorecard(card=card.fit.card, risk=card.risk) if card else None
    steps = [stepwise_of(learned, selection, step) for step in selection.steps] if selection else []
    cards = [entry.card for entry in card.fit.frontier] if card else []
    read = [name for each in (stepwise, card and card.fit.card) if each for name in each.features]
    tried = [*read, *(name for each in steps for name in each.features)]
    tried += [name for each in cards for name in each.features]
    catalog = learned.catalog.only(read)
    categories = [each.source for each in catalog.features.values() if each.kind == "level"]
    return Model(
        keys=keys,
        outcome=outcome,
        catalog=catalog,
        levels={name: learned.levels[name] for name in categories},
        complete=tuple(n for n in dict.fromkeys(read + categories) if n not in learned.with_nulls),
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


def with_past(engine: Engine, model: Model, sample: Sample) -> Model:
    """Record how much history the training rows had, if a feature summarises all of it."""
    if not model.catalog.lifetime:
        return model
    catalog = Catalog()
    table = sample.tabulate(engine, catalog, [catalog.add("entity_age")], _MOST_ROWS)
    ages = np.quantile(table.values[0], [0.5, 0.95], weights=table.weight, method="inverted_cdf")
    return model.model_copy(update={"past": TrainingPast(usual=int(ages[0]), longest=int(ages[1]))})


def with_references(engine: Engine, model: Model, sample: Sample, first_period: int) -> Model:
    """Add the distribution on the sample of each score and each feature, for measuring drift.

    In the data's first periods every lag is null. Those rows are left out if there are others,
    since no later period will look like them.
    """
    table = sample.tabulate(engine, model.catalog, model.features, _MOST_ROWS)
    settled = table.period >= first_period + model.periods_needed
    rows = np.flatnonzero(settled) if settled.any() else np.arange(len(settled))
    values = FeatureValues(dict(zip(model.features, table.values[:, rows], strict=True)), len(rows))
    scores, weight = model.scores(values), table.weight[rows]
    references = (
        *(_reference(kind, MODEL_COLUMNS[kind][0], each, weight) for kind, each in scores.items()),
        *(_reference("input", name, each, weight) for name, each in values.items()),
    )
    return model.model_copy(update={"references": references})


def _reference(kind: Any, name: str, values: NDArray[Any], weight: Floats) -> Reference:
    present = ~np.isnan(values)
    distinct, place = np.unique(values[present], return_inverse=True)
    upper = np.arange(len(distinct))
    if len(distinct) > len(_DECILES) + 1:
        below = np.cumsum(np.bincount(place, weight[present]))
        upper = np.searchsorted(below, _DECILES * below[-1] * (1 - 1e-12))
    # The last bin is open above, and must hold something.
    edges = distinct[np.unique(np.minimum(upper, len(distinct) - 2))] if len(distinct) > 1 else []
    bins = Reference(kind=kind, name=name, edges=tuple(map(float, edges)), shares=())
    shares = np.bincount(bins.bin_of(values), weight, bins.bins) / weight.sum()
    return bins.model_copy(update={"shares": tuple(shares.tolist())})
