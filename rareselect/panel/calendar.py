"""The lines of a table by period, and the times that may be local midnights."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rareselect.config.data import Period
from rareselect.panel.periods import period_index
from rareselect.source.values import unnamed
from rareselect.stats.arrays import Flags, Ints

_MOST_LINES = 400
# Zones east of Greenwich are whole quarter hours ahead, by at most 14 hours.
_EASTERN_MIDNIGHT = r"(?i)[T ][12]\d:?(00|15|30|45)(:?00(\.0+)?)? ?(Z|UTC|\+00(:?00)?)$"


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


def midnight_doubt(times: pl.Series, period: Period | None, name: str) -> str | None:
    """Name a time that would fall in the next period if it were a local midnight."""
    doubtful = unnamed(times).filter(midnights(times, period, name))
    return f'"{name}" holds {doubtful[0]}, {midnight_advice(period)}' if len(doubtful) else None


def midnights(times: pl.Series, period: Period | None, name: str) -> Flags:
    """Mark the UTC times that may be local midnights: 1 April in London is 23:00 on 31 March.

    The file cannot tell those from real UTC evenings, so they are read as written.
    """
    values = unnamed(times)
    if period in (None, "hour") or values.dtype not in (pl.String, pl.Datetime):
        return np.zeros(len(values), bool)
    distinct = values.unique()
    suspects = distinct.filter(distinct.cast(pl.String).str.contains(_EASTERN_MIDNIGHT))
    next_days = (period_index(suspects, "day", name) + 1).cast(pl.Date)
    period = "day" if period == "business_day" else period
    moved = period_index(next_days, period, name) != period_index(suspects, period, name)
    return values.is_in(suspects.filter(moved).implode()).fill_null(False).to_numpy()


def midnight_advice(period: Period | None) -> str:
    return (
        "which is read on its UTC date. If it is a local midnight stored as UTC, it belongs in "
        f"the next {period}: export the column as dates, or with its own time zone."
    )
