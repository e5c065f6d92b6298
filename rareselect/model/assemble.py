"""From the stages' results to the model, and to the tables that describe it."""

from collections.abc import Sequence

import polars as pl

from rareselect.config.sections import DataConfig
from rareselect.features.definitions import Feature, columns_of
from rareselect.features.learn import Learned
from rareselect.model.spec import Keys, Model, Scorecard, Stepwise, Term
from rareselect.panel.periods import TimeFormat
from rareselect.panel.roles import Roles
from rareselect.scorecard.card import Card
from rareselect.selection.result import Selection, Step
from rareselect.stats.isotonic import StepFunction

INTERCEPT = "(intercept)"
_NAMES = pl.List(pl.String)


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
    terms, estimates = (after or selection).terms, (after or selection).estimates
    used = dict.fromkeys(factor for term in terms for factor in term)
    return Stepwise(
        kind=selection.kind,
        inputs=tuple(learned.inputs[factor - 1] for factor in used),
        terms=tuple(
            Term(factors=_factors(learned, term), estimate=estimate)
            for term, estimate in zip(terms, estimates, strict=True)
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
    stepwise: Stepwise | None,
    card: Card | None,
    risk: StepFunction | None,
) -> Model:
    scorecard = None
    if card is not None and risk is not None:
        scorecard = Scorecard(features=card_features(learned, [card]), card=card, risk=risk)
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


def terms_table(learned: Learned, selection: Selection | None) -> pl.DataFrame:
    terms = selection.terms if selection else ()
    numbers = {
        "estimate": selection.estimates if selection else (),
        "se": selection.se if selection else (),
        "se_homoscedastic": selection.se_homoscedastic if selection else (),
    }
    behind = [columns_of(learned.inputs[factor - 1].feature for factor in term) for term in terms]
    table = _named(learned, terms).with_columns(
        pl.Series("columns", behind, _NAMES),
        *(pl.Series(name, values, pl.Float64) for name, values in numbers.items()),
    )
    return table.select(
        "term",
        "factors",
        "columns",
        "estimate",
        "se",
        (pl.col("estimate") / pl.col("se")).alias("t"),
        "se_homoscedastic",
        (pl.col("estimate") / pl.col("se_homoscedastic")).alias("t_homoscedastic"),
    )


def steps_table(
    learned: Learned, selection: Selection | None, losses: Sequence[tuple[float, float | None]]
) -> pl.DataFrame:
    steps = selection.steps if selection else ()
    return pl.DataFrame(
        [
            pl.Series("step", range(1, len(steps) + 1), pl.Int64),
            pl.Series("action", [step.action for step in steps], pl.String),
            *_named(learned, [step.term for step in steps]),
            pl.Series("t", [step.t for step in steps], pl.Float64),
            pl.Series("threshold", [step.threshold for step in steps], pl.Float64),
            pl.Series("train_loss", [loss[0] for loss in losses], pl.Float64),
            pl.Series("validation_loss", [loss[1] for loss in losses], pl.Float64),
        ]
    )


def card_table(card: Card | None) -> pl.DataFrame:
    lines = [(rule.text, rule.points) for rule in card.rules] if card else []
    lines += [(INTERCEPT, card.intercept)] if card else []
    return pl.DataFrame(lines, {"rule": pl.String, "points": pl.Int64}, orient="row")


def _factors(learned: Learned, term: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(learned.inputs[factor - 1].name for factor in term)


def _named(learned: Learned, terms: Sequence[tuple[int, ...]]) -> pl.DataFrame:
    def text(term: tuple[int, ...]) -> str:
        inputs = [learned.inputs[factor - 1] for factor in term]
        loose = ("ratio", "level", "missing") if len(term) > 1 else ()
        names = [
            f"({i.name})" if i.feature.kind in loose and i.name == i.feature.name else i.name
            for i in inputs
        ]
        return " * ".join(names) or INTERCEPT

    rows = [(text(term), list(_factors(learned, term))) for term in terms]
    return pl.DataFrame(rows, {"term": pl.String, "factors": _NAMES}, orient="row")
