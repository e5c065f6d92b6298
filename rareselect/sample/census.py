"""Rows and events in each split, and the rate at which to sample the non-events."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from rareselect.errors import DataError
from rareselect.panel.index import Panel
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.sample.split import NEITHER, Splitter
from rareselect.stats.arrays import Ints

# Beyond about 30 non-events an event, more of them barely narrow a standard error.
_NON_EVENTS_PER_EVENT = 30
_FEWEST_NON_EVENTS = 20_000


@dataclass(frozen=True)
class Census:
    rows: tuple[int, int]  # in training, and in validation
    events: tuple[int, int]
    straddling: int  # training rows whose window reaches into the validation periods

    @property
    def non_events(self) -> int:
        return self.rows[0] - self.events[0]

    def rate(self, chosen: float | None) -> float:
        """The share of training non-events to keep: the pipeline's, or else enough of them."""
        wanted = max(_FEWEST_NON_EVENTS, _NON_EVENTS_PER_EVENT * self.events[0])
        return chosen or min(1.0, float(f"{wanted / self.non_events:.2g}"))

    def warnings(self, by: str) -> list[str]:
        if by != "none" and not self.rows[1]:
            return ["No labelled row falls in validation, so the tables cover training alone."]
        if self.rows[1] and not self.events[1]:
            return ["The validation rows hold no event, so their AUC and lift are null."]
        return []


def take_census(engine: Engine, panel: Panel, splitter: Splitter) -> Census:
    """Count the labelled rows, and refuse training rows that hold nothing to learn."""
    gap, train, validation = engine.sum(partial(_count, splitter), panel.buckets).tolist()
    census = Census((sum(train), sum(validation)), (train[1], validation[1]), sum(gap))
    if not census.events[0] or not census.non_events:
        dropped = ", ".join(f"{why}: {count:,}" for why, count in panel.excluded.items() if count)
        raise DataError(
            f"The {census.rows[0]:,} training rows hold "
            f"{'only events' if census.events[0] else 'no events'} (validation has "
            f"{census.events[1]:,} events in {census.rows[1]:,} rows; dropped rows: "
            f"{dropped or 'none'}). Check data.event, data.horizon, data.period and [split]."
        )
    return census


def _count(splitter: Splitter, bucket: str) -> Ints:
    index = exchange.load(bucket)
    label = index["label"].to_numpy()
    cell = 2 * (splitter.assign(index) - NEITHER) + label
    return np.bincount(cell[label >= 0], minlength=6).reshape(3, 2)
