"""Score a frame of raw rows, in any order, with a saved model."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from rareselect.errors import DataError, suggest
from rareselect.features.compute import Calculator
from rareselect.model.model import Model
from rareselect.model.reasons import reasons
from rareselect.panel.duplicates import require_copies
from rareselect.panel.midnights import midnight_notes
from rareselect.panel.periods import period_index
from rareselect.panel.roles import output_names
from rareselect.panel.timeline import Block, changes
from rareselect.source.values import as_entity, unnamed
from rareselect.stats.arrays import Floats, Ints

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
_ENTITIES, _YOUNG = "entities", "entities with too little history"


@dataclass(frozen=True)
class Scored:
    scores: pl.DataFrame
    notes: Counter[str]  # rows that were scored by a rule for the unexpected, by what was odd


def needed_columns(model: Model, available: Iterable[str]) -> list[str]:
    """The columns that scoring reads. The keys are optional unless the model looks back."""
    keys = [name for name in (model.keys.entity, model.keys.time) if name is not None]
    present = list(available)
    required = [*(keys if model.looks_back else []), *model.columns]
    absent = [name for name in dict.fromkeys(required) if name not in present]
    if absent:
        unused = [name for name in present if name not in required]
        lines = (f'The model needs the column "{n}".{suggest(n, unused)}' for n in absent)
        raise DataError("\n".join(lines))
    return list(dict.fromkeys([*(name for name in keys if name in present), *model.columns]))


def score_rows(model: Model, raw: Mapping[str, pl.Series], rows: int) -> Scored:
    """Return the scores in the order of the rows. Each entity's rows must all be here."""
    block, places, notes = _arranged(model, raw, rows)
    calculator = Calculator(block, model.columns, places)
    values = calculator.by_name(model.features)
    notes += _surprises(model, calculator, values)
    scores = {
        name: pl.repeat(None, rows, dtype=kind, eager=True) for name, kind in SCORE_COLUMNS.items()
    }
    for kind, score in model.scores(values, rows).items():
        name, probability = MODEL_COLUMNS[kind]
        scores |= {name: pl.Series(score), probability: pl.Series(model.probabilities[kind](score))}
    if model.scorecard:
        scores["reasons"] = reasons(model.scorecard.card, values, rows)
    keys = output_names((model.keys.entity, model.keys.time), scores)
    own = {shown: raw[name] for name, shown in keys.items() if name in raw}
    return Scored(pl.DataFrame(own | scores), notes)


def describe(model: Model, notes: Counter[str]) -> list[str]:
    odd = {what: count for what, count in notes.items() if what not in (_ENTITIES, _YOUNG)}
    warnings = [f"{count:,} rows {what}." for what, count in sorted(odd.items()) if count]
    if 2 * notes[_YOUNG] > notes[_ENTITIES]:
        warnings.append(
            f"The data has too little history: the model's lags look back {max(model.warm_up, 1)} "
            f"periods, and {notes[_YOUNG]:,} of {notes[_ENTITIES]:,} entities do not go back that "
            "far. They are scored as if they were new. Include the earlier periods."
        )
    return warnings


def _arranged(
    model: Model, raw: Mapping[str, pl.Series], rows: int
) -> tuple[Block, Ints, Counter[str]]:
    """Sort the rows by entity and period. Also return the place of each original row."""
    entity, time, period = model.keys.entity, model.keys.time, model.keys.period
    if not model.looks_back or entity is None or time is None:
        index = pl.DataFrame({"first": np.ones(rows, bool), "period": np.zeros(rows, np.int64)})
        return Block(index, dict(raw)), np.arange(rows), Counter()
    keys = {
        "entity": as_entity(raw[entity], entity),
        "period": period_index(raw[time], period, time),
    }
    index = pl.DataFrame(keys).with_row_index("row").sort("entity", "period")
    adrift = (index["entity"].is_null() | index["period"].is_null()).to_numpy()
    first = changes(index["entity"]) | adrift | np.append(False, adrift)[:-1]
    again = ~first & ~changes(index["period"])
    order = index["row"].to_numpy()
    if again.any():
        ordered = {name: unnamed(column).gather(order) for name, column in raw.items()}
        require_copies(pl.Series(again), ordered, entity, time, period)
    places = np.empty(rows, np.int64)
    places[order] = np.cumsum(~again) - 1
    index = index.with_columns(pl.col("period").fill_null(0), first=first).filter(~again)
    block = Block(index, {name: unnamed(raw[name]).gather(index["row"]) for name in model.columns})
    notes = Counter(
        {"have no entity or no time, and were scored without history": int(adrift.sum())}
        | midnight_notes(raw[time], period, time)
    )
    starts, number = index["first"].to_numpy(), index["period"].to_numpy()
    spans = number[np.roll(starts, -1)] - number[starts]
    notes.update({_ENTITIES: len(spans), _YOUNG: int((spans < max(model.warm_up, 1)).sum())})
    return block, places, notes


def _surprises(model: Model, calculator: Calculator, values: Mapping[str, Floats]) -> Counter[str]:
    notes: Counter[str] = Counter()
    for name in values.keys() & model.complete:
        what = f'have a null "{name}", which the training sample lacks; it is filled in'
        notes[what] = int(np.isnan(values[name]).sum())
    categories = (feature.sources[0] for feature in model.features if feature.kind == "level")
    for category in dict.fromkeys(categories):
        known = calculator.text(category).is_in(list(model.levels[category.name]))
        what = f'have a "{category.name}" that the training sample lacks; it matches no level'
        notes[what] = int((~known).sum())
        if category.name in model.complete:
            what = f'have a null "{category.name}", which the training sample lacks'
            notes[what] = known.null_count()
    return notes
