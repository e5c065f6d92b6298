"""The tables that describe the search. That of a skipped stage has its columns and no rows."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from rareselect.model.characteristics import characteristic
from rareselect.sample.inputs import LearnedInputs
from rareselect.scorecard.result import CardFit
from rareselect.selection.result import Selection

_NAMES = pl.List(pl.String)
_TERM = {"term": pl.String, "factors": _NAMES}


def terms_table(learned: LearnedInputs, selection: Selection | None) -> pl.DataFrame:
    rows, marks = [], []
    if selection:
        separates = {each.term: each.rows for each in selection.separations}
        marks = [(term in learned.forced, separates.get(term)) for term in selection.terms]
        numbers = zip(selection.estimates, selection.se, selection.se_homoscedastic, strict=True)
        for term, figures in zip(selection.terms, numbers, strict=True):
            read = learned.catalog.only(each.feature for each in learned.factors(term)).columns
            rows.append((*_named(learned, term), list(read), *figures))
    table = _table(rows, _TERM | {"columns": _NAMES}, "estimate", "se", "se_homoscedastic")
    return table.select(
        pl.exclude("se_homoscedastic"),
        (pl.col("estimate") / pl.col("se")).alias("t"),
        "se_homoscedastic",
        (pl.col("estimate") / pl.col("se_homoscedastic")).alias("t_homoscedastic"),
    ).hstack(_table(marks, {"forced": pl.Boolean, "separates": pl.String}))


def steps_table(learned: LearnedInputs, selection: Selection | None) -> pl.DataFrame:
    rows = [
        (number, step.action, *_named(learned, step.term), step.t, step.threshold)
        for number, step in enumerate(selection.steps if selection else (), 1)
    ]
    return _table(rows, {"step": pl.Int64, "action": pl.String} | _TERM, "t", "threshold")


def frontier_table(learned: LearnedInputs, fit: CardFit | None) -> pl.DataFrame:
    rows = []
    for entry in fit.frontier if fit else ():
        card, is_chosen = entry.card, fit and entry.card == fit.card
        lines = [line.text for line in card.lines], [line.points for line in card.lines]
        names = list(dict.fromkeys(characteristic(line, learned.catalog) for line in card.lines))
        rows.append(
            (card.size, is_chosen, *lines, card.intercept, names, entry.loss, entry.objective)
        )
    columns = {"size": pl.Int64, "chosen": pl.Boolean, "rules": _NAMES, "points": pl.List(pl.Int64)}
    return _table(
        rows, columns | {"intercept": pl.Int64, "characteristics": _NAMES}, "loss", "objective"
    )


def _table(rows: Sequence[tuple[Any, ...]], columns: dict[str, Any], *numbers: str) -> pl.DataFrame:
    return pl.DataFrame(rows, columns | dict.fromkeys(numbers, pl.Float64), orient="row")


def _named(learned: LearnedInputs, term: Sequence[int]) -> tuple[str, list[str]]:
    """Return a term's text and its factors' names."""
    return learned.text(term), [each.name for each in learned.factors(term)]
