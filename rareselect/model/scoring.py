"""Score blocks of raw rows with a model, and say what was unusual in them."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from rareselect.errors import Finding
from rareselect.features.compute import Calculator
from rareselect.model.card import Card
from rareselect.model.model import FeatureValues, Model
from rareselect.panel.index import index_frame
from rareselect.panel.keys import Keys
from rareselect.panel.rows import PanelSpec
from rareselect.panel.timeline import Block

SCORE_COLUMNS: dict[str, pl.DataType] = {
    "score": pl.Float64(),
    "probability": pl.Float64(),
    "points": pl.Int64(),
    "points_probability": pl.Float64(),
    "reasons": pl.List(pl.String),
}
MODEL_COLUMNS = {
    "stepwise": ("score", "probability"),
    "scorecard": ("points", "points_probability"),
}
_MOST_REASONS = 4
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


def scoring_spec(model: Model) -> PanelSpec:
    """Say how to place rows for scoring. A model that does not look back needs no keys."""
    return PanelSpec(model.keys if model.catalog.history else Keys(), tuple(model.catalog.columns))


def score_block(model: Model, block: Block) -> tuple[pl.DataFrame, Counter[Note]]:
    """Return the score columns of the block's chosen rows, and counts of the unusual ones."""
    frames, notes = [], Counter[Note]()
    for some in block.slices(_SLICE_VALUES // (len(model.features) + 8)):
        calculator = Calculator(some, model.catalog)
        values = FeatureValues(calculator.by_name(model.features), len(calculator.positions))
        notes += take_notes(model, calculator, values)
        frames.append(_score_columns(model, values))
    return pl.concat(frames), notes


def score_frame(
    model: Model, raw: Mapping[str, pl.Series], rows: int
) -> tuple[pl.DataFrame, list[Finding]]:
    """Score rows that are in memory, and return their keys and scores in the order given."""
    narrow = [name for name, column in raw.items() if column.dtype in (pl.Float16, pl.Float32)]
    model, findings = model.reading(narrow)
    block, places, doubts = index_frame(raw, rows, scoring_spec(model))
    scores, notes = score_block(model, block)
    headings = model.keys.headings(SCORE_COLUMNS)
    own = {shown: raw[name] for name, shown in headings.items() if name in raw}
    table = pl.DataFrame(own | scores[places].to_dict())
    return table, [*findings, *doubts, *note_findings(model, notes)]


def take_notes(model: Model, calculator: Calculator, values: FeatureValues) -> Counter[Note]:
    """Count the rows that hold something unknown to training, and the entities that are young."""
    index = calculator.block.index
    notes = Counter({Note("unplaced"): index.height - int(index["placed"].sum())})
    for name in values.keys() & model.complete:
        notes[Note("null_number", name)] = int(np.isnan(values[name]).sum())
    for name, levels in model.levels.items():
        known = calculator.category(name).is_in(list(levels))
        notes[Note("new_level", name)] = int((~known).sum())
        notes[Note("null_category", name)] = known.null_count() * (name in model.complete)
    if model.catalog.history:
        first, period = index["first"].to_numpy(), index["period"].to_numpy()
        lengths = period[np.roll(first, -1)] - period[first]
        notes[Note("entities")] = len(lengths)
        notes[Note("young_entities")] = int((lengths < max(model.warm_up, 1)).sum())
    return notes + past_notes(model, calculator.block)


def past_notes(model: Model, block: Block) -> Counter[Note]:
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
    columns = {
        n: pl.repeat(None, values.rows, dtype=t, eager=True) for n, t in SCORE_COLUMNS.items()
    }
    for kind, score in model.scores(values).items():
        name, probability = MODEL_COLUMNS[kind]
        columns[name] = pl.Series(score)
        columns[probability] = pl.Series(model.probabilities[kind](score))
    if model.scorecard:
        columns["reasons"] = _reasons(model.scorecard.card, values)
    return pl.DataFrame(columns)


def _reasons(card: Card, values: FeatureValues) -> pl.Series:
    """List the rules that added points, largest first, and in the card's order where equal."""
    added = np.zeros((values.rows, len(card.rules)))
    for position, rule in enumerate(card.rules):
        added[:, position] = rule.values(values) * rule.points
    leading = np.argsort(-added, axis=1, kind="stable")[:, :_MOST_REASONS]
    counted = np.take_along_axis(added, leading, axis=1) > 0
    texts = pa.array([rule.text for rule in card.rules], pa.large_string())
    offsets = np.append(0, np.cumsum(counted.sum(axis=1)))
    return pl.Series(pa.LargeListArray.from_arrays(offsets, texts.take(leading[counted])))
