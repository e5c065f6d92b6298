"""The periods that the data has, and what may be wrong with its times."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rareselect.config.sections import Period
from rareselect.errors import Finding
from rareselect.panel.keys import Keys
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


def summarise_periods(rows: pl.DataFrame, keys: Keys) -> pl.DataFrame:
    """Return a line for each period of some rows of the index.

    It has the earliest time, whether any event is known, and the number and the earliest of the
    times that may be local midnights. The time is null without a time column.
    """
    if keys.time is None:
        rows = rows.with_columns(time=pl.lit(None, pl.Int64))
    doubtful = pl.Series(_midnights(rows["time"], keys.period, keys.time or ""))
    lines = rows.select(
        "period",
        "time",
        known=pl.col("event").is_not_null(),
        midnights=doubtful,
        midnight=pl.when(doubtful).then("time"),
    )
    return merge_periods([lines])


def merge_periods(summaries: Iterable[pl.DataFrame]) -> pl.DataFrame:
    totals = pl.col("time", "midnight").min(), pl.col("known").any(), pl.col("midnights").sum()
    return pl.concat(summaries).group_by("period").agg(totals).sort("period")


def midnight_findings(periods: pl.DataFrame, keys: Keys) -> list[Finding]:
    """Warn of UTC times that may be local midnights: 1 April in London is 23:00 on 31 March.

    The file cannot tell those from real UTC evenings, so they are read as written.
    """
    if not (rows := periods["midnights"].sum()):
        return []
    example = periods["midnight"].drop_nulls()[0]
    message = f'{rows:,} rows have a "{keys.time}" late in the UTC day, such as {example}, '
    return [Finding("local_midnight", message + _advice(keys.period))]


def midnight_doubt(times: pl.Series, period: Period | None, name: str) -> str | None:
    """Name a time that would fall in the next period if it were a local midnight."""
    doubtful = unnamed(times).filter(_midnights(times, period, name))
    return f'"{name}" holds {doubtful[0]}, {_advice(period)}' if len(doubtful) else None


def _midnights(times: pl.Series, period: Period | None, name: str) -> Flags:
    values = unnamed(times)
    if period in (None, "hour") or values.dtype not in (pl.String, pl.Datetime):
        return np.zeros(len(values), bool)
    distinct = values.unique()
    suspects = distinct.filter(distinct.cast(pl.String).str.contains(_EASTERN_MIDNIGHT))
    next_days = (period_index(suspects, "day", name) + 1).cast(pl.Date)
    moved = period_index(next_days, period, name) != period_index(suspects, period, name)
    return values.is_in(suspects.filter(moved).implode()).fill_null(False).to_numpy()


def _advice(period: Period | None) -> str:
    return (
        "which is read on its UTC date. If it is a local midnight stored as UTC, it belongs in "
        f"the next {period}: export the column as dates, or with its own time zone."
    )
