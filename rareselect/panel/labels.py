"""What is predicted, which rows get a label, and which label they get."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.expressions.parse import parse_expression
from rareselect.expressions.to_polars import evaluate
from rareselect.source.values import Column, as_event
from rareselect.stats.arrays import Flags, Ints

NO_LABEL = -1
# How the names start of the hidden columns that a table of outcomes brings. One has the period of
# its next event, and one of its next exit. The others have the columns that those read, as of the
# end of the period.
NEXT_EVENT, NEXT_EXIT = "period of the next event in ", "period of the next exit in "
BY_PERIOD = "at the end of the period, "
# Why a row is neither fitted nor evaluated, in words that follow "rows that". The first that
# applies counts.
EXCLUSIONS = {
    "null_entity": "have no entity",
    "null_time": "have no time",
    "after_end": "are after the last period to use",
    "duplicate": "are exact copies of another row",
    "before_start": "are before the first period to use",
    "outside_population": "are outside the population",
    "null_event": "have a null event",
    "after_event": "are at or after the entity's first event",
    "after_exit": "are at or after the entity's exit",
    "zero_weight": "have a weight of 0",
    "censored": "have a horizon that ends after the data",
    "unknown_outcome": "have a horizon in which their outcome is never known",
    "straddles_split": "have a horizon that reaches into validation",
}
# What becomes of each row in which the event happens, in words that follow "events that".
EVENT_FATES = {
    "labelling": "label a row",
    "repeat": "follow the entity's first event",
    "after_exit": "follow the entity's exit",
    "first_row": "are in the entity's first row, so that no row comes before them",
    "gap": "have no row within the horizon before them",
    "excluded_rows": "could label only rows that are left out",
    "unplaced": "lack an entity or a time, or are after the last period to use",
    "duplicate": "are in an exact copy of another row",
}


class Ending(IntEnum):
    """What next happens to the entity of a row, as the index's `outcome` column has it."""

    EXCLUDED = -1  # the row is neither fitted nor evaluated, at any horizon
    CENSORED = 0  # the data ends first
    EVENT = 1
    EXIT = 2  # the entity leaves without an event
    LOST = 3  # its rows end before the data does, and they do not say what became of it


@dataclass(frozen=True)
class LabelRule:
    """Reads a label from a row's outcome and the periods to it.

    A row whose horizon passes `last_known`, the last period with known events, has no label even
    if an event is in sight. To keep only such rows would inflate the rate.

    Where some outcomes are unknown, the index's `seen` has the share of each horizon that is known.
    A non-event with none has no label. If the rule `weighs`, others have that share as a weight.

    Events are dated to within `resolution` periods. An entity is known to have vanished when it has
    had no row for `overdue` periods.
    """

    horizon: int
    last_known: int
    weighs: bool = False
    resolution: int = 1
    overdue: int = 1

    def is_censored(self, index: pl.DataFrame) -> Flags:
        return index["period"].to_numpy() > self.last_known - self.horizon

    def labelled(self, index: pl.DataFrame) -> pl.DataFrame:
        """Return the index with a `label` column, of 1, 0 or NO_LABEL."""
        outcome, periods = (index[name].to_numpy() for name in ("outcome", "periods_to_outcome"))
        label = ((outcome == Ending.EVENT) & (periods <= self.horizon)).astype(np.int8)
        label[(outcome == Ending.EXCLUDED) | self.is_censored(index)] = NO_LABEL
        if "seen" in index:
            seen = index["seen"].to_numpy()
            label[(label == 0) & (seen == 0)] = NO_LABEL
            if self.weighs:
                own = index["data_weight"].to_numpy() if "data_weight" in index else 1.0
                share = np.where(label == 0, seen, 1.0)
                index = index.drop("seen").with_columns(data_weight=own * share, seen_weight=share)
        return index.with_columns(label=label)


@dataclass(frozen=True)
class Population:
    """The condition on `columns` that a row must meet to be fitted or evaluated."""

    condition: str
    columns: tuple[Column, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def holds(self, raw: Callable[[str], pl.Series]) -> pl.Series:
        """Return whether each row is in the population. A null counts as outside."""
        cleaned = {column.name: column.clean(raw(column.name)) for column in self.columns}
        inside = evaluate(parse_expression(self.condition, "data.population"), cleaned)
        return inside.cast(pl.Boolean).fill_null(False)


@dataclass(frozen=True)
class Happening:
    """Something that happens in a row. `event` is a column's name, or a condition on `columns`."""

    key: ClassVar[str]  # of the pipeline

    event: str
    columns: tuple[Column, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def events(self, raw: Callable[[str], pl.Series]) -> pl.Series:
        """Return whether each row is an event, or null where that is not known."""
        if self.names == [self.event]:
            (column,), values = self.columns, raw(self.event)
            values = column.clean(values) if column.missing_codes or column.spelt else values
        else:
            cleaned = {column.name: column.clean(raw(column.name)) for column in self.columns}
            values = evaluate(parse_expression(self.event, self.key), cleaned)
        return as_event(values, self.event, self.key)


@dataclass(frozen=True)
class Exit(Happening):
    """The entity leaves, and can no longer have the event."""

    key = "data.exit"


@dataclass(frozen=True)
class Outcome(Happening):
    """The event, and how far ahead it is predicted."""

    key = "data.event"

    horizon: int
    recurring: bool

    def look_ahead(
        self, first: Flags, period: Ints, event: Flags, exited: Flags, last_known: int
    ) -> tuple[NDArray[np.int8], Ints, Flags]:
        """Follow rows that are sorted by entity and period, with `first` marking each entity's.

        Return each row's next `Ending`, the periods until it, and whether the row is at or after
        an event that ends the entity's risk. `last_known` is the last period with known events.
        An entity leaves with the first of its rows that has `exited`, or else after its last row.
        """
        ended = np.zeros(len(event), bool)
        if not self.horizon or not len(event):
            ending = np.where(event, Ending.EVENT, Ending.CENSORED).astype(np.int8)
            return ending, np.zeros(len(event), np.int64), ended
        entity, events, seen = np.cumsum(first), np.flatnonzero(event), np.cumsum(event)
        upcoming = np.append(events, len(event) - 1)[seen]  # the next event row
        in_sight = (seen < len(events)) & (entity[upcoming] == entity)
        if not self.recurring:
            ended = seen > (seen - event)[first][entity - 1]
        gone = period[np.roll(first, -1)][entity - 1] + 1  # the first period without the entity
        if len(exits := np.flatnonzero(exited & (first | ~np.roll(exited, 1)))):
            leaves = gone[first]
            leaves[entity[exits] - 1] = period[exits]
            gone = leaves[entity - 1]
        ending = np.where(gone <= last_known, np.int8(Ending.EXIT), np.int8(Ending.CENSORED))
        ending[in_sight] = Ending.EVENT
        when = np.where(in_sight, period[upcoming], np.minimum(gone, last_known))
        return ending, when - period, ended

    def fates(
        self, first: Flags, period: Ints, event: Flags, label: NDArray[np.int8], is_missed: Flags
    ) -> list[str]:
        """Return which of EVENT_FATES each event meets, given the labels that the rows got.

        A gap counts only where it `is_missed`: a row in it would not have been left out anyway.
        """
        rows = np.flatnonzero(event)
        if not self.horizon:
            return np.where(label[rows] == 1, "labelling", "excluded_rows").tolist()
        starts, positive = np.flatnonzero(first), np.append(-1, np.flatnonzero(label == 1))
        start = starts[np.searchsorted(starts, rows, side="right") - 1]
        labelled = positive[np.searchsorted(positive, rows) - 1]  # the last such row before it
        tests = {
            "repeat": (np.append(-1, rows[:-1]) >= start) & (not self.recurring),
            "labelling": (labelled >= start) & (period[rows] - period[labelled] <= self.horizon),
            "first_row": rows == start,
            "gap": (period[rows] - period[rows - 1] > self.horizon) & is_missed[rows],
        }
        return np.select(list(tests.values()), list(tests), "excluded_rows").tolist()
