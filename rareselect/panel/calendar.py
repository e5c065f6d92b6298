"""The lines of a table by period."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rareselect.stats.arrays import Ints

_MOST_LINES = 400


@dataclass(frozen=True)
class Calendar:
    """The lines of a table by period: the first period of each, and its time as the data has it.

    With very many periods, each line covers a run of them.
    """

    starts: Ints
    times: pl.Series

    @classmethod
    def of(cls, periods: pl.DataFrame) -> Self:
        lines = periods.gather_every(max(1, -(-periods.height // _MOST_LINES)))
        return cls(lines["period"].to_numpy(), lines["time"].alias("period"))

    def __len__(self) -> int:
        return len(self.starts)

    def place(self, periods: Ints) -> Ints:
        return np.searchsorted(self.starts, periods, side="right") - 1
