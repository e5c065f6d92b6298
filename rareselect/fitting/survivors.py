"""Hand the selection's survivors to the scorecard, in the data's own units."""

from collections.abc import Mapping
from typing import Literal

from rareselect.config.sections import ScorecardConfig
from rareselect.errors import PipelineError, suggest
from rareselect.features.definitions import Feature
from rareselect.features.plan import Plan
from rareselect.fitting.inputs import Learned
from rareselect.runtime.engine import Engine
from rareselect.sample.features import tabulate
from rareselect.sample.parts import Sample
from rareselect.scorecard.data import CardData, CardInput
from rareselect.selection.result import Selection

Sign = Literal["+", "-"]

_MOST_ROWS = 100_000


def card_data(
    engine: Engine,
    config: ScorecardConfig,
    plan: Plan,
    sample: Sample,
    learned: Learned,
    selection: Selection | None,
    seed: int,
) -> CardData:
    """Without a selection, every feature survives."""
    if selection:
        factors = [[each.feature for each in learned.factors(term)] for term in selection.terms]
    else:
        factors = [[each.feature] for each in learned.inputs]
    features = list(dict.fromkeys(feature for term in factors for feature in term))
    place = {feature: position for position, feature in enumerate(features)}
    products = (tuple(sorted({place[feature] for feature in term})) for term in factors)
    table = tabulate(engine, plan.columns, features, sample, _MOST_ROWS, seed)
    return CardData(
        inputs=tuple(
            CardInput(feature.name, values, bool(feature.flag_text), _sign(feature, config.signs))
            for feature, values in zip(features, table.values, strict=True)
        ),
        products=tuple(dict.fromkeys(product for product in products if len(product) > 1)),
        label=table.label,
        weight=table.weight,
        repeated_entities=_repeats_entities(sample),
        preselected=selection is not None,
    )


def check_signs(config: ScorecardConfig, plan: Plan) -> None:
    """Refuse a sign for something that can never be on the card."""
    histories = [
        feature
        for number in plan.numbers
        for has_nulls in (False, True)
        for feature in plan.histories(number, has_nulls=has_nulls)
    ]
    known = [feature.name for feature in (*plan.numbers, *histories)]
    levels = tuple(f"{category.name} = '" for category in plan.categories)
    for name in config.signs:
        if name not in known and not name.startswith(levels):
            hint = suggest(name, known)
            if any(category.name == name for category in plan.categories):
                hint = f" A category has no order; name a level, as in \"{name} = 'x'\"."
            raise PipelineError(f'scorecard.signs: there is no numeric feature "{name}".{hint}')


def _sign(feature: Feature, signs: Mapping[str, Sign]) -> Sign | None:
    """A sign also holds for the lags, changes, windows and carried values of what it names."""
    if feature.name in signs:
        return signs[feature.name]
    inherits = feature.kind in ("lag", "change", "mean", "max", "last")
    return _sign(feature.sources[0], signs) if inherits else None


def _repeats_entities(sample: Sample) -> bool:
    """Return whether some entity has two sampled rows."""
    indexes = (group.index() for group in sample.groups(_MOST_ROWS))
    return any(index["key"].filter(index["weight"] > 0).is_duplicated().any() for index in indexes)
