"""Put rows in order by entity and period. This is the only definition of an entity's history.

The functions here take rows that are in memory, and make the rows of the index, which has:

    partition, row  where the row is in the source
    entity, time    the row's keys, if the data has those columns
    period          the period's number; 0 without a time column, and NO_PERIOD for a null time
    key             the hash of the cluster: the group, or else the entity
    row_key         the hash of the row, where `row_keys` could not tell it from those two
    placed          whether the row can be history. One that lacks a key stands alone.
    first           whether the row is its entity's first
    outcome         what next happens to the entity: an `Ending`
    periods_to_outcome  how many periods later that happens
    data_weight     the row's `data.weight`, if the pipeline names one
    seen            the share of the horizon whose outcome is known, if some outcomes are not
    in_sight        how many periods pass before the first such unknown one
    wanted          whether the row is in the periods to use
    inside          whether the row is in the population
    age             the periods since the entity's first row
    ended           whether the row is at or after an event or an exit that ends the entity's risk
    exited          whether it is an exit, if the pipeline has `data.exit`
    validation      the split column's value, if there is one
    order           the hash that would have chosen the row's block, where a flat table stays put

A label is not stored. `LabelRule` reads it from the outcome whenever the index is loaded.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.config.base import Time
from rareselect.errors import DataError, Finding, PipelineError
from rareselect.panel.casing import count_miscased
from rareselect.panel.dating import dated_periods
from rareselect.panel.keys import Keys, hash_contents, hash_entities, with_number
from rareselect.panel.labels import (
    BY_PERIOD,
    EXCLUSIONS,
    NEXT_EVENT,
    NEXT_EXIT,
    Ending,
    Exit,
    LabelRule,
    Outcome,
    Population,
)
from rareselect.panel.periods import period_index, period_of
from rareselect.panel.sight import Sight, periods_in_sight
from rareselect.panel.timeline import WHOLE_HISTORY, changes
from rareselect.panel.zones import midnight_doubt, panel_times
from rareselect.source.values import Column, as_entity, as_validation, examples, trimmed, unnamed
from rareselect.stats.arrays import Flags
from rareselect.stats.hashing import Hashes, mix

NO_PERIOD = -(2**62)
_COLUMNS_AT_ONCE = 16
_MOST_LOW_BITS = 36
_HEAVIEST = 1e50  # the cubes of such weights, and of their inverses, still fit a float


@dataclass(frozen=True)
class Bounds:
    """The first and the last time to use, as the user gave them.

    Earlier rows are still history. On the command line, later rows still give outcomes. The
    pipeline's `data.end` hides them altogether.
    """

    start: Time | None = None
    end: Time | None = None
    in_pipeline: bool = False
    latest_is_labelled: bool = False  # whether "latest" means the last period that has labels

    @property
    def is_latest(self) -> bool:
        """Whether the user has left it to the data to say which period is meant."""
        return not self.in_pipeline and "latest" in (self.start, self.end)

    def periods(self, keys: Keys, latest: int | None = None) -> tuple[int, int]:
        """Return them as period numbers. Until `latest` is known, it bounds nothing."""

        def number(value: Time | None, name: str, otherwise: int) -> int:
            if value is None or (value == "latest" and not self.in_pipeline):
                return otherwise if value is None or latest is None else latest
            key = f"data.{name}" if self.in_pipeline else f"--{name}"
            if keys.time is None:
                raise PipelineError(f"{key} needs the model's time column, and the data has none.")
            return period_of(value, keys.period, key, keys.time_format, is_last=name == "end")

        first, last = number(self.start, "start", NO_PERIOD), number(self.end, "end", -NO_PERIOD)
        if first > last:
            raise PipelineError(f"The start, {self.start}, is after the end, {self.end}.")
        return first, last


WHOLE = Bounds()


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
    bounds: Bounds = WHOLE
    for_scoring: bool = False  # then only what a score depends on is ever refused
    population: Population | None = None
    exit: Exit | None = None
    group: Column | None = None
    groups_may_change: bool = False  # then an entity with several groups is in its latest
    weight: Column | None = None
    trusts_calendar: bool = False  # then no period is taken to be incomplete
    last_whole: int = -NO_PERIOD  # later rows give only outcomes, since a log had stopped
    # If a log shows the events: the last period for which it is whole, and those that it lacks.
    last_recorded: int = -NO_PERIOD
    unrecorded: tuple[int, ...] = ()
    drops_copies: bool = False  # whether scoring, too, keeps one row for each entity and period

    @property
    def placing(self) -> list[str]:
        """The columns that place and label a row."""
        parts = self.keys, self.outcome, self.exit, self.population
        names = [name for part in parts if part for name in part.names]
        names += filter(None, [self.split_column])
        names += [column.name for column in (self.group, self.weight) if column]
        return list(dict.fromkeys(names))

    @property
    def needs_times(self) -> bool:
        """Whether a result depends on the times, so that one which cannot be read is refused."""
        return not self.for_scoring or self.looks_back or self.bounds != WHOLE

    @property
    def follows_dates(self) -> bool:
        """Whether an event or an exit that is dated after an entity's last row can label a row."""
        return bool(self.outcome and self.outcome.horizon) and not self.for_scoring

    @property
    def stands_alone(self) -> bool:
        """Whether no row needs to meet another, so that the rows can stay where they are."""
        return self.keys.entity is None and not self.content and self.group is None

    @property
    def reads_alone(self) -> bool:
        """Whether a row's result needs only its own columns, once the row has been labelled."""
        return self.stands_alone or (self.for_scoring and not self.looks_back and not self.group)


def read_keys(
    spec: PanelSpec,
    read: Callable[[Sequence[str]], pl.DataFrame],
    height: int,
    partition: int = 0,
    hidden: Sequence[str] = (),
) -> tuple[pl.DataFrame, Counter[Any]]:
    """Read and hash the keys of `height` rows. Also count what is odd in those values.

    `hidden` names the columns that tables of outcomes have brought for the event.
    """
    keys, outcome, position = spec.keys, spec.outcome, np.arange(height, dtype=np.uint32)
    raw, notes = read([*spec.placing, *hidden]).get_column, Counter[Any]()

    def optional(
        convert: Callable[[], pl.Series], dtype: type[pl.DataType], needed: bool
    ) -> pl.Series:
        try:
            return unnamed(convert())
        except DataError as error:
            if needed or not spec.for_scoring:
                raise
            notes[Finding("unread_key", f"{error} The scores do not depend on it.")] += 1
            return pl.repeat(None, height, dtype=dtype, eager=True)

    rows = {
        "partition": pl.Series(np.full(height, partition, np.uint32)),
        "row": pl.Series(position),
        "event": pl.repeat(None, height, dtype=pl.Boolean, eager=True),
        "period": pl.zeros(height, pl.Int64, eager=True),
    }

    def in_period(name: str) -> pl.Series:
        return raw(BY_PERIOD + name if BY_PERIOD + name in hidden else name).alias(name)

    for role, happening, prefix in (("event", outcome, NEXT_EVENT), ("exit", spec.exit, NEXT_EXIT)):
        if happening:
            rows[role] = optional(partial(happening.events, in_period), pl.Boolean, False)
        if dated := {name: raw(name) for name in hidden if name.startswith(prefix)}:
            rows[f"next_{role}"] = pl.DataFrame(dated).min_horizontal()
        elif happening and spec.follows_dates and {keys.time} < set(happening.names):
            # As in "month >= closed_on", which no row meets if the rows stop before the closing.
            dates = {name: in_period(name) for name in happening.names if name != keys.time}
            rows[f"due_{role}"] = dated_periods(happening, keys, dates)
    if keys.time is not None:
        rows["time"] = panel_times(raw(keys.time), keys)
        convert = partial(period_index, rows["time"], keys.period, keys.time)
        rows["period"] = optional(convert, pl.Int64, spec.needs_times)
    rows["inside"] = (
        spec.population.holds(raw) if spec.population else pl.Series(np.ones(height, bool))
    )
    if spec.group is not None:
        rows["group"] = spec.group.key(raw(spec.group.name))
    if spec.weight is not None:
        rows["data_weight"] = _weights(spec.weight, raw(spec.weight.name))
    if spec.split_column is not None:
        rows["validation"] = as_validation(raw(spec.split_column), spec.split_column)
    if spec.content and not keys.is_panel:
        key = hash_contents([rows["event"], rows["period"]], np.zeros(height, np.uint64))
        for start in range(0, len(spec.content), _COLUMNS_AT_ONCE):
            some = spec.content[start:][:_COLUMNS_AT_ONCE]
            key = hash_contents(map(Column.clean, some, read([c.name for c in some])), key)
        rows["content"] = pl.Series(key)
    for column in spec.content if keys.is_panel else ():
        if column.spelt:  # a word is refused now, even if its row will not be sampled
            column.clean(read([column.name]).to_series())
    rows["period"] = rows["period"].fill_null(NO_PERIOD)
    period = rows["period"].to_numpy()
    if spec.unrecorded or spec.last_recorded < -NO_PERIOD:
        is_unknown = rows["period"].is_in(spec.unrecorded) & ~rows["event"].fill_null(False)
        rows["event"] = rows["event"].set(is_unknown | (rows["period"] > spec.last_recorded), None)
    placed = period > NO_PERIOD
    if spec.bounds.in_pipeline:
        placed &= period <= spec.bounds.periods(keys)[1]
    if keys.entity is not None:
        convert = partial(as_entity, raw(keys.entity), keys.entity)
        entities = rows["entity"] = optional(convert, pl.Int64, spec.looks_back)
        placed &= entities.is_not_null().to_numpy()
    if outcome and not spec.for_scoring:
        notes += count_miscased(outcome, raw)
    return with_keys(pl.DataFrame(rows | {"placed": placed})), notes


def with_keys(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `key` if it is absent: a hash of the entity, of the contents, or else of the position."""
    if "key" in rows:
        return rows
    if "entity" in rows:
        key, is_alone = hash_entities(rows["entity"]), ~rows["placed"].to_numpy()
    elif "content" in rows:
        key, is_alone = rows["content"].to_numpy(writable=True), ~rows["placed"].to_numpy()
    else:
        key, is_alone = np.empty(rows.height, np.uint64), np.ones(rows.height, bool)
    partition, row = (rows[name].to_numpy()[is_alone] for name in ("partition", "row"))
    key[is_alone] = with_number(partition.astype(np.uint64) << np.uint64(32), row.astype(np.int64))
    return rows.with_columns(key=key)


def row_keys(index: pl.DataFrame) -> Hashes:
    """Return the hash of each row, which decides whether it is sampled."""
    if "row_key" in index:
        return index["row_key"].to_numpy()
    return with_number(index["key"].to_numpy(), index["period"].to_numpy())


def _weights(column: Column, raw: pl.Series) -> pl.Series:
    """Read a column of sampling weights, and refuse any value that cannot be one."""
    start = f'data.weight: column "{column.name}"'
    try:
        weights = unnamed(column.clean(raw)).cast(pl.Float64)
    except DataError as error:
        raise DataError(f"data.weight: {error}") from error
    if len(wrong := unnamed(raw).filter((weights < 0).fill_null(True))):
        found = examples(wrong.drop_nulls()) if wrong.count() else "a null"
        raise DataError(
            f"{start} must hold a finite number of 0 or more in every row, but it holds {found}. "
            "Correct those rows, or give them the weight 0 to leave them out."
        )
    if len(wrong := weights.filter((weights > 0) & ~weights.is_between(1 / _HEAVIEST, _HEAVIEST))):
        raise DataError(
            f"{start} holds {examples(wrong)}. A weight other than 0 must be between "
            f"{1 / _HEAVIEST:g} and {_HEAVIEST:g}."
        )
    return weights


def arrange(rows: pl.DataFrame, spec: PanelSpec) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Sort whole entities by period, and keep one row for each entity and period.

    Also return all the rows of the periods that had several. There, `again` marks the rows that
    were left out, and `kept` is the position of the row that stands for each.
    """
    order = ["key", "entity", "period"] if spec.keys.is_panel else ["key", "entity"]
    last = [pl.col("event").is_null()] if 0 < rows["event"].null_count() < rows.height else []
    ties = [] if spec.keys.is_panel else ["content", "validation", "data_weight"]
    ties += ["partition", "row"] if spec.drops_copies else []  # the first copy gets the score
    if not spec.stands_alone:
        quickly = _sorted_by_hash(rows, bool(last)) if spec.keys.is_panel else None
        leading, trailing = ([pl.col(n) for n in names if n in rows] for names in (order, ties))
        rows = rows.sort(*leading, *last, *trailing) if quickly is None else quickly
    key, first = rows["key"].to_numpy(), changes(rows["key"])
    again = np.zeros(rows.height, bool)
    if spec.keys.is_panel:
        first |= changes(rows["entity"]) | changes(rows["placed"])
        if spec.looks_back or spec.drops_copies or not spec.for_scoring:
            again = ~first & ~changes(rows["period"])
        rows = rows.with_columns(first=first)
    else:  # equal rows of a flat table are separate observations
        position = np.arange(rows.height)
        row_key = with_number(key, position - np.maximum.accumulate(position * first))
        rows = rows.drop("content", strict=False).with_columns(row_key=row_key)
        if spec.keys.entity is None:
            rows = rows.with_columns(key="row_key", first=np.ones(rows.height, bool))
        else:
            rows = rows.with_columns(first=first | changes(rows["entity"]))
    among = np.flatnonzero(again | np.roll(again, -1))
    kept = among - np.cumsum(again[among])
    repeated = rows[among].with_columns(again=again[among], kept=kept)
    return rows.filter(~again) if len(among) else rows, repeated


def _sorted_by_hash(rows: pl.DataFrame, has_null_events: bool) -> pl.DataFrame | None:
    """Sort a panel's rows as `arrange` does, but ten times faster, by one integer for each.

    That integer has the key's leading bits, the period, and the row's position, which settles ties.
    Return None in the rare case that so few bits do not tell two entities apart.
    """
    key, period, placed = (rows[name].to_numpy() for name in ("key", "period", "placed"))
    if not placed.any():
        return None
    within = ((period - period.min(where=placed, initial=-NO_PERIOD)) * placed).view(np.uint64)
    if has_null_events:
        within = within << np.uint64(1) | rows["event"].is_null().to_numpy()
    low = (len(key) - 1).bit_length()
    if (high := low + int(within.max()).bit_length()) > _MOST_LOW_BITS:
        return None
    packed = key - key.min()
    packed <<= np.uint64(64 - max(int(packed.max()).bit_length(), 1))
    packed &= np.uint64(2**64 - 2**high)
    packed |= within << np.uint64(low)
    packed |= np.arange(len(key), dtype=np.uint64)
    packed.sort()
    rows = rows[(packed & np.uint64(2**low - 1)).astype(np.uint32)]
    is_new = changes(pl.Series(packed >> np.uint64(high)))
    return None if ((changes(rows["key"]) | changes(rows["entity"])) & ~is_new).any() else rows


def with_dated_events(rows: pl.DataFrame, last_known: int) -> pl.DataFrame:
    """Add a row for each event or exit that a table dates where its entity has no row.

    Those rows are not `real`. They label the rows before them, and are then dropped. A date in the
    panel's own column may yet be revised, so only that of an entity's last row counts.
    """
    is_last = pl.col("first").shift(-1, fill_value=True)
    due = {f"due_{role}": f"next_{role}" for role in ("event", "exit") if f"due_{role}" in rows}
    rows = rows.with_columns(pl.when(is_last).then(name) for name in due).rename(due)
    period, roles = pl.col("period"), [role for role in ("event", "exit") if f"next_{role}" in rows]
    if not roles:
        return rows.with_columns(real=True)
    # Each is still to come if it is not yet true in the row.
    upcoming = {
        role: pl.when(~pl.col(role).fill_null(False), pl.col(f"next_{role}") >= period).then(
            pl.max_horizontal(f"next_{role}", period + 1)
        )
        for role in roles
    }
    when = pl.min_horizontal(upcoming.values())
    is_rowless = is_last | (when < period.shift(-1))
    is_added = pl.col("placed") & is_rowless & (when <= last_known)
    follows = rows.select(is_added.fill_null(False)).to_series()
    taken, real = np.repeat(np.arange(rows.height), 1 + follows.to_numpy()), pl.col("real")
    rows = rows[taken].with_columns(real=np.diff(taken, prepend=-1) > 0)
    return rows.with_columns(
        pl.col("first", "inside") & real,
        *(
            pl.when(real).then(role).otherwise(when.eq_missing(upcoming.get(role)))
            for role in ("event", "exit")
            if role in rows
        ),
        period=pl.when(real).then(period).otherwise(when),
    ).drop(f"next_{role}" for role in roles)


def with_labels(
    rows: pl.DataFrame,
    outcome: Outcome | None,
    wanted: tuple[int, int],
    last_known: int,
    sight: Sight | None = None,
) -> tuple[pl.DataFrame, NDArray[np.int8], Flags]:
    """Give each arranged row its outcome and its label. No row is dropped.

    A row has no label if one of EXCLUSIONS applies. Also return each row's position in EXCLUSIONS
    or -1, and the label that it would have without them.
    """
    first, period, placed = (rows[name].to_numpy() for name in ("first", "period", "placed"))
    event, nothing = rows["event"].fill_null(False).to_numpy(), np.zeros(rows.height, bool)
    rule = LabelRule(outcome.horizon if outcome else 0, last_known)
    ending, periods, ended = np.full(rows.height, Ending.EXCLUDED, np.int8), 0 * period, nothing
    exited = rows["exited"].to_numpy() if "exited" in rows else nothing
    if outcome:
        ending, periods, ended = outcome.look_ahead(first, period, event, exited, last_known)
    ahead = (ending == Ending.EVENT) & (periods <= rule.horizon)
    if "exited" in rows:  # then an entity that vanishes has had no exit
        ending[(ending == Ending.EXIT) & ~_in_last_row(first, exited)] = Ending.LOST
    if sight:
        is_null = rows["event"].is_null().to_numpy()
        gap = sight.gaps(first, period, is_null, exited)
        seen = sight.seen(first, period, is_null, gap, rule.horizon)
        rows = rows.with_columns(seen=seen, in_sight=periods_in_sight(first, period, is_null, gap))
        ending[(ending == Ending.EXIT) & _in_last_row(first, gap > 0)] = Ending.LOST
    tests = {
        "null_entity": rows["entity"].is_null().to_numpy() if "entity" in rows else nothing,
        "null_time": period == NO_PERIOD,
        "after_end": period > wanted[1],
        "before_start": period < wanted[0],
        "outside_population": ~rows["inside"].to_numpy(),
        "null_event": rows["event"].is_null().to_numpy() if outcome else nothing,
        "after_event": ended,
        "after_exit": exited,
        "zero_weight": rows["data_weight"].to_numpy() == 0 if "data_weight" in rows else nothing,
        "censored": rule.is_censored(rows) if outcome else ~nothing,
        "unknown_outcome": (seen == 0) & ~ahead if sight else nothing,
    }
    reason = np.full(rows.height, -1, np.int8)
    for position, name in reversed(list(enumerate(EXCLUSIONS))):
        reason[tests.get(name, nothing)] = position
    ending[(reason >= 0) & (reason < list(EXCLUSIONS).index("censored"))] = Ending.EXCLUDED
    is_wanted = ~tests["after_end"] & ~tests["before_start"]
    if wanted != (NO_PERIOD, -NO_PERIOD):
        is_wanted &= ~tests["null_time"]
    age = np.minimum(period - period[first][np.cumsum(first) - 1], WHOLE_HISTORY).astype(np.int32)
    index = rows.drop("event").with_columns(
        outcome=ending,
        periods_to_outcome=np.clip(periods, 0, WHOLE_HISTORY).astype(np.int32),
        wanted=is_wanted,
        ended=(ended | exited) & placed,
        age=age,
    )
    return rule.labelled(index), reason, ahead


def _in_last_row(first: Flags, flag: Flags) -> Flags:
    """Mark the rows of each entity whose last row has the flag."""
    return np.asarray(flag[np.roll(first, -1)][np.cumsum(first) - 1])


def with_groups(index: pl.DataFrame, spec: PanelSpec) -> pl.DataFrame:
    """Replace each row's key with the hash of its entity's group, or refuse an entity with two.

    An entity whose group is null throughout is a group of its own.
    """
    assert spec.group is not None
    entity = np.cumsum(index["first"].to_numpy()) - 1
    known = index["group"].is_not_null().to_numpy()
    owners, groups = entity[known], index["group"].drop_nulls()
    clashes = np.flatnonzero(changes(groups)[1:] & (np.diff(owners) == 0))
    if len(clashes) and not spec.groups_may_change:
        at = int(clashes[0])
        raise DataError(
            f"split.group: {spec.keys.entity} {index['entity'].filter(known)[at]} has two values "
            f'of "{spec.group.name}", {groups[at]} and {groups[at + 1]}, so it cannot stay on one '
            "side with both. Give each entity one group, such as its first."
        )
    keys = mix(index["key"].filter(index["first"]).to_numpy())
    keys[owners] = hash_entities(groups)
    return index.drop("group").with_columns(key=keys[entity], row_key=row_keys(index))


def require_copies(repeated: pl.DataFrame, raw: Mapping[str, pl.Series], spec: PanelSpec) -> None:
    """Refuse the data unless each repeated row is a copy of the row before it.

    A row whose event is not known is only history, so it must agree only in what features read.
    """
    entity, time, period = spec.keys.entity, str(spec.keys.time), spec.keys.period
    is_log = " If the data is a log, such as one of payments, set data.log = true."
    is_log *= spec.bounds.in_pipeline
    for name, column in ({time: repeated["time"]} | dict(raw)).items():
        values = unnamed(trimmed(column))
        values = values.fill_nan(None) if values.dtype.is_float() else values
        differs = repeated["again"] & values.ne_missing(values.shift())
        if not (spec.looks_back or spec.drops_copies) or name not in (time, *spec.inputs):
            differs &= repeated["event"].is_not_null()
        if not differs.any():
            continue
        row = differs.arg_true()[0]
        who, pair = f"{entity} {repeated['entity'][row]}", f"{values[row - 1]} and {values[row]}"
        if name == time:
            doubt = midnight_doubt(values[row - 1 : row + 1], period, time)
            advice = (not spec.keys.time_zone and doubt) or (
                f"Set data.period to the data's own step, or keep one row for each entity and "
                f"period.{is_log}"
            )
            raise DataError(
                f'{who} has two rows in one {period or "period"}: "{time}" is {pair}. It is '
                f"ambiguous which one stands for that period. {advice}"
            )
        raise DataError(
            f'{who} has two different rows for {time} {repeated["time"][row]}: "{name}" is '
            f"{pair}. Keep one row for each entity and period.{is_log}"
        )
