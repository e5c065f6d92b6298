"""The periods that the data has, for tables by period."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rareselect.runtime import exchange
from rareselect.stats.arrays import Ints

_MOST_PERIODS = 400


@dataclass(frozen=True)
class Calendar:
    """The first period number of each line of a table, and its time as the user's data has it.

    With very many periods, each line covers a run of them.
    """

    starts: Ints
    times: pl.Series

    @classmethod
    def load(cls, location: str) -> Self:
        known = exchange.load(location)
        lines = known.gather_every(max(1, -(-known.height // _MOST_PERIODS)))
        return cls(lines["period"].to_numpy(), lines["time"].alias("period"))

    def __len__(self) -> int:
        return len(self.starts)

    def place(self, periods: Ints) -> Ints:
        return np.searchsorted(self.starts, periods, side="right") - 1


def distinct_times(rows: pl.DataFrame) -> pl.DataFrame:
    """Each period with its earliest time, in order. The time is null without a time column."""
    time = pl.col("time").min() if "time" in rows.columns else pl.lit(None, pl.Int64).alias("time")
    return rows.group_by("period").agg(time).sort("period")
