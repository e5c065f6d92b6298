"""UTC times that may be local midnights: 1 April in London is 2024-03-31 23:00 in UTC.

The file cannot tell those from real UTC evenings. They are read as written, and the user is told.
"""

import polars as pl

from rareselect.config.sections import Period
from rareselect.panel.periods import period_index
from rareselect.source.values import unnamed

# Zones east of Greenwich are whole quarter hours ahead, by at most 14 hours.
_EASTERN_MIDNIGHT = r"(?i)[T ][12]\d:?(00|15|30|45)(:?00(\.0+)?)? ?(Z|UTC|\+00(:?00)?)$"


def midnight_doubt(times: pl.Series, period: Period | None, name: str) -> str | None:
    """Name a time that would fall in the next period if it were a local midnight."""
    doubtful = _doubtful(unnamed(times), period, name)
    if doubtful.is_empty():
        return None
    return f'"{name}" holds {doubtful[0]}, {_advice(period)}.'


def midnight_notes(times: pl.Series, period: Period | None, name: str) -> dict[str, int]:
    """Count the rows with such a time, under words that follow "so many rows"."""
    values = unnamed(times)
    doubtful = _doubtful(values.unique(), period, name)
    rows = int(values.is_in(doubtful.implode()).sum())
    return {f'have a "{name}" late in the UTC day, {_advice(period)}': rows}


def _doubtful(values: pl.Series, period: Period | None, name: str) -> pl.Series:
    if period in (None, "hour"):
        return values.clear()
    suspects = values.filter(values.cast(pl.String).str.contains(_EASTERN_MIDNIGHT))
    next_days = (period_index(suspects, "day", name) + 1).cast(pl.Date)
    moved = period_index(next_days, period, name) != period_index(suspects, period, name)
    return suspects.filter(moved)


def _advice(period: Period | None) -> str:
    return (
        "which is read on its UTC date. If it is a local midnight stored as UTC, it belongs in "
        f"the next {period}: export the column as dates, or with its own time zone"
    )
