"""From the stages' results to the model."""

from collections.abc import Sequence

from rareselect.config.sections import DataConfig
from rareselect.features.definitions import Feature, columns_of
from rareselect.fitting.inputs import Learned
from rareselect.model.card import Card
from rareselect.model.model import Keys, Model, Scorecard, Stepwise, Term
from rareselect.panel.periods import TimeFormat
from rareselect.panel.roles import Roles
from rareselect.scorecard.result import CardFit
from rareselect.selection.result import Selection, Step
from rareselect.stats.isotonic import StepFunction


def keys_of(config: DataConfig, roles: Roles, time_format: TimeFormat | None) -> Keys:
    return Keys(
        entity=config.entity,
        time=config.time,
        period=config.period,
        time_format=time_format,
        event=config.event,
        event_columns=roles.event_columns,
        horizon=config.periods_ahead,
        recurring=config.recurring,
        key_columns=roles.key_columns,
    )


def stepwise_of(learned: Learned, selection: Selection, after: Step | None = None) -> Stepwise:
    """The selected model, or the one after a step on the way to it."""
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


def card_features(learned: Learned, cards: Sequence[Card]) -> tuple[Feature, ...]:
    by_name = {scaled.feature.name: scaled.feature for scaled in learned.inputs}
    return tuple(dict.fromkeys(by_name[name] for card in cards for name in card.features))


def model_of(
    keys: Keys,
    roles: Roles,
    learned: Learned,
    selection: Selection | None,
    fit: CardFit | None,
    risk: StepFunction | None,
) -> Model:
    stepwise = stepwise_of(learned, selection) if selection else None
    scorecard = None
    if fit is not None and risk is not None:
        scorecard = Scorecard(features=card_features(learned, [fit.card]), card=fit.card, risk=risk)
    model = Model(
        keys=keys, columns={}, levels={}, complete=(), stepwise=stepwise, scorecard=scorecard
    )
    features = model.features
    categories = [feature.sources[0].name for feature in features if feature.kind == "level"]
    names = dict.fromkeys([*(feature.name for feature in features), *categories])
    learned_parts = {
        "columns": {name: roles.columns[name] for name in columns_of(features)},
        "levels": {name: learned.levels[name] for name in categories},
        "complete": tuple(name for name in names if name not in learned.with_nulls),
    }
    return model.model_copy(update=learned_parts)
