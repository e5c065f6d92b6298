"""Score blocks of raw rows with a model, and say what was unusual in them."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.errors import Finding
from rareselect.features.compute import Calculator
from rareselect.model.gaps import PeriodCounts
from rareselect.model.model import Model
from rareselect.model.predictors import PREDICTORS, FeatureValues
from rareselect.model.references import digests
from rareselect.panel.rows import PanelSpec
from rareselect.panel.summary import DataSummary
from rareselect.panel.timeline import Block

SCORE_COLUMNS: dict[str, pl.DataType] = {
    **{name: dtype for kind in PREDICTORS.values() for name, dtype in kind.columns.items()},
    "status": pl.String(),
    "model_id": pl.String(),
}
STATUSES = ("outside_population", "after_event", "short_history", "scored")
_SLICE_VALUES = 2**21
_FEWEST_WITH_PAST = 0.01  # of the rows; in training, at least a twentieth had the longest past
_SURPRISES = {
    "unplaced": "have no entity or no time, and were scored without history",
    "null_number": 'have a null "{}", which the training sample lacks; it is filled in',
    "null_category": 'have a null "{}", which the training sample lacks',
    "new_level": 'have a "{}" that the training sample lacks; it matches no level',
}


class Note(NamedTuple):
    """A kind of row or entity that scoring counts, and the feature that it concerns."""

    kind: str
    feature: str = ""


def scoring_spec(model: Model, available: Collection[str]) -> PanelSpec:
    """Say how to place rows for scoring, in data that has the `available` columns.

    Entities are brought together only for a model that looks back, or to see who has had the event.
    """
    keys = model.data.keys.among(available)
    looks_back = bool(model.catalog.history)
    outcome = model.data.outcome
    can_end = (
        model.data.can_end and keys.is_panel and all(name in available for name in outcome.names)
    )
    if not looks_back and not can_end:
        keys = replace(keys, entity=None, time=keys.time if model.data.keys.is_panel else None)
    return PanelSpec(
        keys,
        tuple(model.catalog.columns),
        outcome if can_end else None,
        looks_back=looks_back,
        for_scoring=True,
        population=model.data.population,
    )


def score_block(
    model: Model, periods: PeriodCounts, block: Block
) -> tuple[pl.DataFrame, Counter[Note]]:
    """Return the score columns of the block's chosen rows, and counts of the unusual ones.

    `periods` are those that the data has.
    """
    frames, notes = [], Counter[Note]()
    for some in block.slices(_SLICE_VALUES // (len(model.features) + 8)):
        calculator = Calculator(some, model.catalog)
        values = FeatureValues.of(calculator, model.numbers)
        notes += take_notes(model, calculator, values)
        frames.append(_score_columns(model, values))
    status, model_id = _status(model, periods.first, block), pl.lit(model.model_id)
    return pl.concat(frames).with_columns(status=status, model_id=model_id), notes


def population_findings(model: Model, summary: DataSummary, spec: PanelSpec) -> list[Finding]:
    """Warn if the share of rows inside the population is nil, or far from training's."""
    if not model.data.population or not model.baseline.population_share:
        return []
    return model.baseline.population_share.findings(
        model.data.population, summary, spec.outcome is not None
    )


def take_notes(model: Model, calculator: Calculator, values: FeatureValues) -> Counter[Note]:
    """Count the rows that hold something unknown to training, and the entities that are young."""
    index = calculator.block.index
    notes = Counter[Note]()
    for name in values.keys() & model.baseline.complete:
        notes[Note("null_number", name)] = int(np.isnan(values[name]).sum())
    for name, levels in model.baseline.levels.items():
        texts = calculator.category(name)
        notes[Note("null_category", name)] = texts.null_count() * (name in model.baseline.complete)
        if levels is not None:
            notes[Note("new_level", name)] = int(
                (~np.isin(digests(texts.drop_nulls()), levels)).sum()
            )
    if model.catalog.history:
        first, period = index["first"].to_numpy(), index["period"].to_numpy()
        lengths = period[np.roll(first, -1)] - period[first]
        notes[Note("unplaced")] = index.height - int(index["placed"].sum())
        notes[Note("entities")] = len(lengths)
        notes[Note("young_entities")] = int((lengths < max(model.warm_up, 1)).sum())
    return notes + _past_notes(model, calculator.block)


def _past_notes(model: Model, block: Block) -> Counter[Note]:
    """Count the rows with keys, and those whose entity goes back as far as training's did."""
    if not model.past:
        return Counter()
    first, period, placed = (block.index[name].to_numpy() for name in ("first", "period", "placed"))
    lengths = (period[np.roll(first, -1)] - period[first])[np.cumsum(first) - 1][placed]
    with_past = int((lengths >= model.past.longest).sum())
    return Counter({Note("placed"): len(lengths), Note("with_past"): with_past})


def note_findings(model: Model, notes: Counter[Note]) -> list[Finding]:
    findings = [
        Finding(note.kind, f"{count:,} rows {_SURPRISES[note.kind].format(note.feature)}.")
        for note, count in sorted(notes.items())
        if count and note.kind in _SURPRISES
    ]
    young, entities = notes[Note("young_entities")], notes[Note("entities")]
    if model.past and notes[Note("with_past")] < _FEWEST_WITH_PAST * notes[Note("placed")]:
        message = (
            f'The data has too little history: "{model.catalog.lifetime[0]}" summarises an '
            f"entity's whole past. In training that went back {model.past.longest} periods, and "
            f"here {'almost ' * bool(notes[Note('with_past')])}no entity's does, so the scores "
            f"are not comparable. Include at least {model.past.longest + 1} periods."
        )
        findings.append(Finding("short_history", message))
    elif 2 * young > entities:
        message = (
            f"The data has too little history: the model's lags look back {max(model.warm_up, 1)} "
            f"periods, and {young:,} of {entities:,} entities do not go back that far. They are "
            "scored as if they were new. Include the earlier periods."
        )
        findings.append(Finding("short_history", message))
    return findings


def _score_columns(model: Model, values: FeatureValues) -> pl.DataFrame:
    """Return every score column. Those of a predictor that the model lacks are null."""
    columns = {
        n: pl.repeat(None, values.rows, dtype=t, eager=True) for n, t in SCORE_COLUMNS.items()
    }
    for name, score in model.scores(values).items():
        predictor = model.predictors[name]
        columns[predictor.score_column] = pl.Series(score)
        columns[predictor.probability_column] = pl.Series(predictor.calibration(score))
        columns |= predictor.explain(values, score, model.catalog)
    return pl.DataFrame(columns)


def _status(model: Model, first_period: int, block: Block) -> pl.Series:
    """Say of each chosen row whether the model was made for it. Every row is scored regardless."""
    rows = block.index.filter("chosen")
    # Data that starts where training's did gives each row all the past that training gave it.
    starts_later = model.past is not None and first_period > model.past.first_period
    needed = model.periods_needed if starts_later else model.warm_up
    is_early = (rows["period"].to_numpy() - first_period < needed) & (needed > 0)
    is_short = is_early | (rows["age"].to_numpy() < model.warm_up)
    tests = [~rows["inside"].to_numpy(), rows["ended"].to_numpy(), is_short]
    return pl.Series(STATUSES).gather(np.select(tests, [0, 1, 2], 3))
