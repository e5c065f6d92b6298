"""Put rows in order by entity and period. This is the only definition of an entity's history.

The functions here take rows that are in memory, and make the rows of the index, which has:

    partition, row  where the row is in the source
    entity, time    the row's keys, if the data has those columns
    period          the period's number; 0 without one
    key, row_key    the hashes of the entity and of the row
    placed          whether the row has its keys. One that lacks any stands alone.
    first           whether the row is its entity's first
    label           1, 0 or NO_LABEL
    at_risk         whether the row is placed, and not at or after a final event
    validation      the split column's value, if there is one
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.panel.calendar import midnight_doubt
from rareselect.panel.casing import count_miscased
from rareselect.panel.keys import Keys, hash_contents, hash_entities, with_number
from rareselect.panel.labels import NO_LABEL, Outcome
from rareselect.panel.periods import period_index
from rareselect.panel.timeline import changes
from rareselect.source.values import Column, as_entity, as_validation, trimmed, unnamed

_COLUMNS_AT_ONCE = 16


@dataclass(frozen=True)
class PanelSpec:
    """How to place and label the rows of a table.

    `inputs` are the columns that features read. `content` are those that tell the rows of a flat
    table apart, where rows must have a hash that does not depend on their position.
    """

    keys: Keys
    inputs: tuple[str, ...]
    outcome: Outcome | None = None
    content: tuple[Column, ...] = ()
    split_column: str | None = None
    looks_back: bool = True  # whether a row with no label can matter, as history

    @property
    def stands_alone(self) -> bool:
        """Whether no row needs to meet another, so that the rows can stay where they are."""
        return self.keys.entity is None and not self.content


def read_keys(
    spec: PanelSpec, read: Callable[[Sequence[str]], pl.DataFrame], height: int, partition: int = 0
) -> tuple[pl.DataFrame, Counter[str]]:
    """Read and hash the keys of `height` rows. Also count the rows that lack a key or an event."""
    keys, outcome, position = spec.keys, spec.outcome, np.arange(height, dtype=np.uint32)
    names = [*keys.names, *(outcome.names if outcome else ()), *filter(None, [spec.split_column])]
    raw = read(list(dict.fromkeys(names))).get_column
    unknown = pl.repeat(None, height, dtype=pl.Boolean, eager=True)
    rows = {
        "partition": pl.Series(np.full(height, partition, np.uint32)),
        "row": pl.Series(position),
        "event": outcome.events(raw) if outcome else unknown,
        "period": pl.zeros(height, pl.Int64, eager=True),
    }
    if keys.time is not None:
        rows["time"] = unnamed(raw(keys.time))
        rows["period"] = unnamed(period_index(raw(keys.time), keys.period, keys.time))
    if spec.split_column is not None:
        rows["validation"] = as_validation(raw(spec.split_column), spec.split_column)
    key = alone = with_number(np.full(height, partition << 32, np.uint64), position.astype(int))
    if spec.content and not keys.is_panel:
        key = hash_contents([rows["event"], rows["period"]], np.zeros(height, np.uint64))
        for start in range(0, len(spec.content), _COLUMNS_AT_ONCE):
            # Read verbatim, so that a table keeps the split that every release has given it.
            some = [replace(c, verbatim=True) for c in spec.content[start:][:_COLUMNS_AT_ONCE]]
            key = hash_contents(map(Column.clean, some, read([c.name for c in some])), key)
        rows["content"] = pl.Series(key)
    for column in spec.content if keys.is_panel else ():
        if column.spelt:  # a word is refused now, even if its row will not be sampled
            column.clean(read([column.name]).to_series())
    has_entity = np.ones(height, bool)
    if keys.entity is not None:
        rows["entity"] = unnamed(as_entity(raw(keys.entity), keys.entity, trim=keys.trims))
        key, has_entity = hash_entities(rows["entity"]), rows["entity"].is_not_null().to_numpy()
    placed = has_entity & rows["period"].is_not_null().to_numpy()
    excluded = Counter(
        null_entity=int(height - has_entity.sum()),
        null_time=int(has_entity.sum() - placed.sum()),
        null_event=rows["event"].filter(placed).null_count() if outcome else 0,
    )
    excluded.update(count_miscased(outcome, raw) if outcome else {})
    rows["period"] = rows["period"].fill_null(0)
    return pl.DataFrame(rows | {"key": np.where(placed, key, alone), "placed": placed}), excluded


def arrange(rows: pl.DataFrame, spec: PanelSpec) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Sort whole entities by period, and keep one row for each entity and period.

    Also return all the rows of the periods that had several. There, `again` marks the rows that
    were left out, and `kept` is the position of the row that stands for each.
    """
    order = ["key", "entity", "period"] if spec.keys.is_panel else ["key", "entity"]
    last = [pl.col("event").is_null()] if 0 < rows["event"].null_count() < rows.height else []
    ties = [] if spec.keys.is_panel else ["content", "validation"]
    if not spec.stands_alone:
        rows = rows.sort(*(n for n in order if n in rows), *last, *(n for n in ties if n in rows))
    key, first = rows["key"].to_numpy(), changes(rows["key"])
    again = np.zeros(rows.height, bool)
    if spec.keys.is_panel:
        first |= changes(rows["entity"])
        again = ~first & ~changes(rows["period"])
        rows = rows.with_columns(first=first, row_key=with_number(key, rows["period"].to_numpy()))
    else:  # equal rows of a flat table are separate observations
        position = np.arange(rows.height)
        row_key = with_number(key, position - np.maximum.accumulate(position * first))
        rows = rows.drop("content", strict=False).with_columns(row_key=row_key)
        if spec.keys.entity is None:
            rows = rows.with_columns(key="row_key", first=np.ones(rows.height, bool))
        else:
            rows = rows.with_columns(first=first | changes(rows["entity"]))
    repeated = rows.with_columns(again=again, kept=np.cumsum(~again) - 1)
    return rows.filter(~again), repeated.filter(again | np.roll(again, -1))


def with_labels(
    rows: pl.DataFrame, outcome: Outcome | None, last_period: int
) -> tuple[pl.DataFrame, Counter[str]]:
    """Replace the events of arranged rows with labels. No row is dropped."""
    placed, excluded = rows["placed"].to_numpy(), Counter[str]()
    label, at_risk = np.full(rows.height, NO_LABEL, np.int8), placed
    if outcome:
        first, period = rows["first"].to_numpy(), rows["period"].to_numpy()
        event = rows["event"].fill_null(False).to_numpy()
        known = placed & rows["event"].is_not_null().to_numpy()
        label, at_risk, excluded = outcome.label(first, period, event, known, last_period)
    return rows.drop("event").with_columns(label=label, at_risk=at_risk & placed), excluded


def require_copies(repeated: pl.DataFrame, raw: Mapping[str, pl.Series], spec: PanelSpec) -> None:
    """Refuse the data unless each repeated row is a copy of the row before it.

    A row whose event is not known is only history, so it must agree only in what features read.
    """
    entity, time, period = spec.keys.entity, str(spec.keys.time), spec.keys.period
    for name, column in ({time: repeated["time"]} | dict(raw)).items():
        values = unnamed(trimmed(column) if spec.keys.trims else column)
        values = values.fill_nan(None) if values.dtype.is_float() else values
        differs = repeated["again"] & values.ne_missing(values.shift())
        if not spec.looks_back or name not in (time, *spec.inputs):
            differs &= repeated["event"].is_not_null()
        if not differs.any():
            continue
        row = differs.arg_true()[0]
        who, pair = f"{entity} {repeated['entity'][row]}", f"{values[row - 1]} and {values[row]}"
        if name == time:
            advice = midnight_doubt(values[row - 1 : row + 1], period, time) or (
                "Set data.period to the data's own step, or keep one row for each entity and "
                "period."
            )
            raise DataError(
                f'{who} has two rows in one {period or "period"}: "{time}" is {pair}. It is '
                f"ambiguous which one stands for that period. {advice}"
            )
        raise DataError(
            f'{who} has two different rows for {time} {repeated["time"][row]}: "{name}" is '
            f"{pair}. Keep one row for each entity and period."
        )
