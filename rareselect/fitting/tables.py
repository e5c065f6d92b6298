"""The tables that describe the two models. That of a skipped stage has its columns and no rows."""

from collections.abc import Sequence

import polars as pl

from rareselect.features.definitions import columns_of
from rareselect.features.scales import Input
from rareselect.fitting.inputs import Learned
from rareselect.scorecard.result import CardFit
from rareselect.selection.result import Selection

_INTERCEPT = "(intercept)"
_NAMES = pl.List(pl.String)
_TERMS = pl.Schema(
    {
        "term": pl.String(),
        "factors": _NAMES,
        "columns": _NAMES,
        "estimate": pl.Float64(),
        "se": pl.Float64(),
        "se_homoscedastic": pl.Float64(),
    }
)
_STEPS = pl.Schema(
    {
        "step": pl.Int64(),
        "action": pl.String(),
        "term": pl.String(),
        "factors": _NAMES,
        "t": pl.Float64(),
        "threshold": pl.Float64(),
        "train_loss": pl.Float64(),
        "validation_loss": pl.Float64(),
    }
)
_CARD = pl.Schema({"rule": pl.String(), "points": pl.Int64()})


def terms_table(learned: Learned, selection: Selection | None) -> pl.DataFrame:
    rows = []
    if selection:
        numbers = zip(selection.estimates, selection.se, selection.se_homoscedastic, strict=True)
        for factors, figures in zip(map(learned.factors, selection.terms), numbers, strict=True):
            rows.append((*_named(factors), columns_of(each.feature for each in factors), *figures))
    return pl.DataFrame(rows, _TERMS, orient="row").select(
        pl.exclude("se_homoscedastic"),
        (pl.col("estimate") / pl.col("se")).alias("t"),
        "se_homoscedastic",
        (pl.col("estimate") / pl.col("se_homoscedastic")).alias("t_homoscedastic"),
    )


def steps_table(
    learned: Learned, selection: Selection | None, losses: Sequence[tuple[float, float | None]]
) -> pl.DataFrame:
    if selection is None:
        return _STEPS.to_frame()
    rows = [
        (number, step.action, *_named(learned.factors(step.term)), step.t, step.threshold, *loss)
        for number, (step, loss) in enumerate(zip(selection.steps, losses, strict=True), 1)
    ]
    return pl.DataFrame(rows, _STEPS, orient="row")


def card_table(fit: CardFit | None) -> pl.DataFrame:
    if fit is None:
        return _CARD.to_frame()
    rows = [(rule.text, rule.points) for rule in fit.card.rules]
    return pl.DataFrame([*rows, (_INTERCEPT, fit.card.intercept)], _CARD, orient="row")


def _named(factors: Sequence[Input]) -> tuple[str, list[str]]:
    """A term's text, and its factors' names. In a product, a name with an operator is bracketed."""
    loose = ("ratio", "level", "missing") if len(factors) > 1 else ()
    texts = [
        f"({each.name})" if each.feature.kind in loose and not each.is_tail else each.name
        for each in factors
    ]
    return " * ".join(texts) or _INTERCEPT, [each.name for each in factors]
