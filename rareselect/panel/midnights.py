"""UTC times that may be local midnights: 1 April in London is 2024-03-31 23:00 in UTC.

The file cannot tell those from real UTC evenings. They are read as written, and the user is told.
"""

import polars as pl

from rareselect.config.sections import Period
from rareselect.panel.periods import period_index
from rareselect.panel.values import unnamed

# Zones east of Greenwich are whole quarter hours ahead, by at most 14 hours.
_EASTERN_MIDNIGHT = r"(?i)[T ][12]\d:?(00|15|30|45)(:?00(\.0+)?)? ?(Z|UTC|\+00(:?00)?)$"


def midnight_doubt(times: pl.Series, period: Period | None, name: str) -> str | None:
    """Name a time that would fall in the next period if it were a local midnight."""
    if period in (None, "hour"):
        return None
    values = unnamed(times)
    suspects = values.filter(values.cast(pl.String).str.contains(_EASTERN_MIDNIGHT))
    next_days = (period_index(suspects, "day", name) + 1).cast(pl.Date)
    moved = period_index(next_days, period, name) != period_index(suspects, period, name)
    if not moved.any():
        return None
    return (
        f'"{name}" holds {suspects.filter(moved)[0]}, which is read on its UTC date. If it is a '
        f"local midnight stored as UTC, it belongs in the next {period}: export the column as "
        "dates, or with its own time zone."
    )
