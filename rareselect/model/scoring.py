"""Score blocks of raw rows with a model, and say what was unusual in them."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.errors import Finding
from rareselect.features.compute import Calculator
from rareselect.model.gaps import PeriodCounts
from rareselect.model.model import Model
from rareselect.model.predictors import PREDICTORS
from rareselect.model.values import FeatureValues
from rareselect.panel.rows import PanelSpec
from rareselect.panel.summary import DataSummary
from rareselect.panel.timeline import Block
from rareselect.stats.arrays import Flags

SCORE_COLUMNS: dict[str, pl.DataType] = {
    **{name: dtype for kind in PREDICTORS.values() for name, dtype in kind.columns.items()},
    "status": pl.String(),
    "model_id": pl.String(),
}
# A row gets the first of these that applies.
STATUSES = (
    "outside_population",
    "after_event",
    "after_exit",
    "short_history",
    "stale_value",
    "unseen_value",
    "scored",
)
_SLICE_VALUES = 2**21
_FEWEST_WITH_PAST = 0.01  # of the rows; in training, at least a twentieth had the longest past


_UNSEEN = {
    "null": 'a null "{}", and training had none',
    "level": 'a level of "{}" that training never saw',
    "number": 'a value of "{}" that training never saw, which looks like a code or an error',
}


class Note(NamedTuple):
    """A kind of row or entity that scoring counts, and what the rows read."""

    kind: str
    detail: str = ""


def score_columns(model: Model) -> dict[str, pl.DataType]:
    """Return the columns that a model gives each row. Only one with grades has theirs."""
    *scores, status, model_id = SCORE_COLUMNS.items()
    ours = [*scores, *(model.grades.columns.items() if model.grades else ()), status, model_id]
    return dict(ours)


def scoring_spec(model: Model, available: Collection[str]) -> PanelSpec:
    """Say how to place rows for scoring, in data that has the `available` columns.

    Entities are brought together only for a model that looks back, or to see who is still at risk.
    """
    keys = model.data.keys.among(available)
    looks_back = bool(model.catalog.history)
    outcome = model.data.outcome
    can_end = (
        model.data.can_end and keys.is_panel and all(name in available for name in outcome.names)
    )
    can_exit = keys.is_panel and all(name in available for name in model.data.exit_names)
    leaving = model.data.exit if can_exit else None
    if not looks_back and not can_end and not leaving:
        keys = replace(keys, entity=None, time=keys.time if model.data.keys.is_panel else None)
    return PanelSpec(
        keys,
        (*model.catalog.columns, *model.age_columns(available)),
        outcome if can_end else None,
        looks_back=looks_back,
        for_scoring=True,
        population=model.data.population,
        exit=leaving,
        trusts_calendar=model.data.trusts_calendar,
    )


def score_block(
    model: Model, periods: PeriodCounts, block: Block
) -> tuple[pl.DataFrame, Counter[Note]]:
    """Return the score columns of the block's chosen rows, and counts of the unusual ones.

    `periods` are those that the data has. Texts are Categorical, which `write_rows` spells out.
    """
    frames, notes = [], Counter[Note]()
    for some in block.slices(_SLICE_VALUES // (len(model.features) + 8)):
        calculator = Calculator(some, model.catalog)
        values = FeatureValues.of(calculator, model.numbers)
        unusual = unusual_values(model, calculator)
        notes += take_notes(model, some, unusual)
        status = _status(model, periods, calculator, unusual)
        frames.append(_score_columns(model, values).with_columns(status=status))
    return pl.concat(frames).with_columns(model_id=pl.lit(model.model_id, pl.Categorical)), notes


def population_findings(model: Model, summary: DataSummary, spec: PanelSpec) -> list[Finding]:
    """Warn if the share of rows inside the population is nil, or far from training's."""
    if not model.data.population or not model.baseline.population_share:
        return []
    return model.baseline.population_share.findings(
        model.data.population, summary, spec.outcome is not None
    )


def unusual_values(model: Model, calculator: Calculator) -> dict[Note, Flags]:
    """Mark the rows that read a stale or an unseen value. Each note says what they read."""
    marks = {
        Note("stale_value", f"the {what} is above {oldest:,}, counted in periods"): rows
        for what, oldest, rows in model.domain.stale(calculator)
    }
    for surprise, name, rows in model.domain.unseen(calculator, model.features):
        if surprise == "null" and rows.any():
            rows = rows & ~_lacks_log(model, calculator.block, name)
        marks[Note("unseen_value", _UNSEEN[surprise].format(name))] = rows
    return marks


def _lacks_log(model: Model, block: Block, name: str) -> Flags:
    """Mark the rows in which a feature may be null only because its log starts too late."""
    columns, is_short = model.catalog.only([name]).columns, np.zeros(len(block.rows), bool)
    for need in model.log_needs():
        if any(each.name in columns for each in need.join.aggregates):
            is_short |= need.is_short(block)
    return is_short


def outside_domain(
    model: Model, periods: PeriodCounts, calculator: Calculator, unusual: Mapping[Note, Flags]
) -> dict[str, Flags]:
    """Mark the rows to which the model's domain gives each status, if it can give that one."""
    domain, rows = model.domain, calculator.positions
    if domain.is_advisory:
        return {}
    period, marks = calculator.block.chosen("period"), dict[str, Flags]()
    if domain.lookbacks:
        lacking = [
            each.lacks(periods, calculator.timeline, rows, period) for each in domain.lookbacks
        ]
        is_old = calculator.block.chosen("age") >= model.warm_up  # A new entity has lost nothing.
        marks["short_history"] = np.logical_or.reduce(lacking) & is_old
    for need in model.log_needs():
        marks["short_history"] = marks.get("short_history", False) | need.is_short(calculator.block)
    if domain.values:
        marks["unseen_value"] = np.zeros(len(rows), bool)
    for note, marked in unusual.items():
        marks[note.kind] = marks.get(note.kind, False) | marked
    return marks


def take_notes(model: Model, block: Block, unusual: Mapping[Note, Flags]) -> Counter[Note]:
    """Count the rows at risk that read unusual values, and the entities that are young."""
    index, at_risk = block.index, block.chosen("inside") & ~block.chosen("ended")
    notes = Counter({note: int((marked & at_risk).sum()) for note, marked in unusual.items()})
    if model.catalog.history:
        first, period = index["first"].to_numpy(), index["period"].to_numpy()
        lengths = period[np.roll(first, -1)] - period[first]
        notes[Note("unplaced")] = index.height - int(index["placed"].sum())
        notes[Note("entities")] = len(lengths)
        notes[Note("young_entities")] = int((lengths < max(model.warm_up, 1)).sum())
    return notes + _past_notes(model, block)


def _past_notes(model: Model, block: Block) -> Counter[Note]:
    """Count the rows with keys, and those whose entity goes back as far as training's did."""
    if not model.past:
        return Counter()
    first, period, placed = (block.index[name].to_numpy() for name in ("first", "period", "placed"))
    lengths = (period[np.roll(first, -1)] - period[first])[np.cumsum(first) - 1][placed]
    with_past = int((lengths >= model.past.longest).sum())
    return Counter({Note("placed"): len(lengths), Note("with_past"): with_past})


def note_findings(model: Model, notes: Counter[Note]) -> list[Finding]:
    """Explain what scoring counted. These are warnings, since each row's status says it too."""
    findings = []
    for note, count in sorted(notes.items()):
        status = "" if model.domain.is_advisory else ' They are not given the status "scored".'
        if count and note.kind == "unseen_value":
            message = f"{count:,} rows read {note.detail}.{status}"
            findings.append(Finding("unseen_value", message))
        elif count and note.kind == "stale_value":
            message = (
                f"In {count:,} rows {note.detail}, which is older than in training. Check whether "
                f"a feed has stopped.{status}"
            )
            findings.append(Finding("stale_value", message))
        elif count and note.kind == "unplaced":
            message = f"{count:,} rows have no entity or no time, and were scored without history."
            findings.append(Finding("unplaced", message))
    if shortage := _history_shortage(model, notes):
        message = f"The data has too little history: {shortage}"
        findings.append(Finding("short_history", message))
    return findings


def _history_shortage(model: Model, notes: Counter[Note]) -> str | None:
    young, entities = notes[Note("young_entities")], notes[Note("entities")]
    if model.past and notes[Note("with_past")] < _FEWEST_WITH_PAST * notes[Note("placed")]:
        return (
            f'"{model.catalog.lifetime[0]}" summarises an entity\'s whole past. In training that '
            f"went back {model.past.longest} periods, and here "
            f"{'almost ' * bool(notes[Note('with_past')])}no entity's does, so all are scored as "
            f"younger entities were. Include at least {model.past.longest + 1} periods."
        )
    if 2 * young > entities:
        return (
            f"the model's lags look back {max(model.warm_up, 1)} periods, and {young:,} of "
            f"{entities:,} entities do not go back that far. They are scored as if they were new. "
            "Include the earlier periods."
        )
    return None


def _score_columns(model: Model, values: FeatureValues) -> pl.DataFrame:
    """Return every score column. Those of a predictor that the model lacks are null."""
    columns = dict[str, pl.Series]()
    for name, score in model.scores(values).items():
        predictor = model.predictors[name]
        columns[predictor.score_column] = pl.Series(score)
        columns[predictor.probability_column] = pl.Series(predictor.calibration(score))
        columns |= predictor.explain(values, score, model.catalog)
        if model.grades and predictor is model.lead:
            columns |= model.grades.values(score)
    return pl.DataFrame(
        {
            name: columns[name] if name in columns else pl.Series(dtype=dtype).clear(values.rows)
            for name, dtype in score_columns(model).items()
        }
    )


def _status(
    model: Model, periods: PeriodCounts, calculator: Calculator, unusual: Mapping[Note, Flags]
) -> pl.Series:
    """Say of each chosen row whether the model was made for it. Every row is scored regardless."""
    chosen, marks = calculator.block.chosen, outside_domain(model, periods, calculator, unusual)
    # Data that starts where training's did gives each row all the past that training gave it.
    starts_later = model.past is not None and periods.first > model.past.first_period
    needed = model.periods_needed if starts_later else model.warm_up
    is_early = (chosen("period") - periods.first < needed) & (needed > 0)
    is_short = is_early | (chosen("age") < model.warm_up) | marks.get("short_history", False)
    has_left = chosen("exited") if "exited" in calculator.block.index else np.zeros_like(is_short)
    marks |= {
        "outside_population": ~chosen("inside"),
        "after_event": chosen("ended") & ~has_left,
        "after_exit": has_left,
        "short_history": is_short,
    }
    places = sorted(map(STATUSES.index, marks))
    first = np.select([marks[STATUSES[k]] for k in places], places, STATUSES.index("scored"))
    return pl.Series(STATUSES, dtype=pl.Categorical).gather(first.astype(np.uint32))
