"""What is predicted, which rows get a label, and which label they get."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.expressions.parse import parse_expression
from rareselect.expressions.to_polars import evaluate
from rareselect.source.values import Column, as_event
from rareselect.stats.arrays import Flags, Ints

NO_LABEL = -1
# Why a row is neither fitted nor evaluated, in words that follow "rows that".
EXCLUSIONS = {
    "null_entity": "have no entity",
    "null_time": "have no time",
    "null_event": "have a null event",
    "duplicate": "are exact copies of another row",
    "after_event": "are at or after the entity's first event",
    "censored": "have a horizon that ends after the data",
    "straddles_split": "have a horizon that reaches into validation",
}


@dataclass(frozen=True)
class Outcome:
    """The event, which is a column's name or a condition on `columns`, and how far ahead it is."""

    event: str
    columns: tuple[Column, ...]
    horizon: int
    recurring: bool

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def events(self, raw: Callable[[str], pl.Series]) -> pl.Series:
        """Return whether each row is an event, or null where that is not known."""
        if self.names == [self.event]:
            (column,), values = self.columns, raw(self.event)
            return as_event(
                column.clean(values) if column.missing_codes or column.spelt else values, self.event
            )
        cleaned = {column.name: column.clean(raw(column.name)) for column in self.columns}
        return as_event(evaluate(parse_expression(self.event, "data.event"), cleaned), self.event)

    def label(
        self, first: Flags, period: Ints, event: Flags, known: Flags, last_period: int
    ) -> tuple[NDArray[np.int8], Flags, Counter[str]]:
        """Label rows that are sorted by entity and period. `first` marks each entity's first.

        A row at t is 1 if an event falls in (t, t + horizon]. A row whose own event is not `known`
        has no label. Unless events recur, nor has a row at or after the first event. Nor has one
        whose horizon passes the last period, even with an event in sight: keeping only those
        would inflate the rate.

        Return the labels, which rows are still at risk, and the counts of the last two rules.
        """
        label = event.astype(np.int8)
        after_event = censored = np.zeros(len(event), bool)
        if self.horizon and len(event):
            entity, events = np.cumsum(first), np.flatnonzero(event)
            seen = np.cumsum(event)
            upcoming = np.append(events, len(event) - 1)[seen]  # the next event row
            in_sight = (seen < len(events)) & (entity[upcoming] == entity)
            label = (in_sight & (period[upcoming] - period <= self.horizon)).astype(np.int8)
            if not self.recurring:
                after_event = seen > (seen - event)[first][entity - 1]
            censored = ~after_event & (period > last_period - self.horizon)
        label[after_event | censored | ~known] = NO_LABEL
        counts = {"after_event": after_event, "censored": censored}
        excluded = Counter({why: int((rows & known).sum()) for why, rows in counts.items()})
        return label, ~after_event, excluded
