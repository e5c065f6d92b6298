"""Find the periods in which a column of dates makes an event or an exit happen."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import polars as pl

from rareselect.config.data import Period
from rareselect.errors import DataError
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Happening
from rareselect.panel.periods import period_index, time_format
from rareselect.panel.zones import local_times
from rareselect.source.values import unnamed

_UNITS = {"hour": "1h", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_FAMILIES = {"timestamp": "date", "number": "integer"}


def table_periods(times: pl.Series, period: Period | None, *, is_last: bool = False) -> pl.Series:
    """Number the periods of a table's times.

    A weekend belongs to the next business day, or to the one before if the time `is_last`.
    """
    name, values = times.name, unnamed(times)
    if period != "business_day":
        return period_index(values, period, name)
    days = period_index(values, "day", name)
    if time_format(values.filter(days.is_first_distinct()).alias(name), "day") == "integer":
        return days
    return 5 * ((days + 3) // 7) + ((days + 3) % 7).clip(upper_bound=4 if is_last else 5)


def dated_periods(outcome: Happening, keys: Keys, values: Mapping[str, pl.Series]) -> pl.Series:
    """Return the period in which each row's own dates make the event true, or null."""
    never = pl.repeat(None, len(next(iter(values.values()))), dtype=pl.Int64, eager=True)
    tried = {str(k): each for k, each in enumerate([never, *_dated(outcome, keys, values)])}
    return pl.DataFrame(tried).min_horizontal()


def _dated(outcome: Happening, keys: Keys, values: Mapping[str, pl.Series]) -> Iterator[pl.Series]:
    """Try each of a row's dates as the panel's time. Yield its period where the event holds."""
    time = next(column for column in outcome.columns if column.name == keys.time)
    for column in outcome.columns:
        if column.name not in values or not are_alike(column.kind, time.kind):
            continue
        dates = unnamed(values[column.name])
        dates = dates.zip_with(unnamed(column.clean(dates)).is_not_null(), dates.clear(1))
        dates = local_times(dates, keys, column)
        with suppress(DataError):  # the column holds numbers or text that are not times
            periods = table_periods(dates, keys.period)
            tried = [(dates, periods)]
            if dates.dtype.is_temporal():
                unit = _UNITS.get(keys.period or "", "1d")
                start = dates.dt.truncate(unit)
                tried += [(start, periods), (start.dt.offset_by(unit), periods + 1)]
            elif dates.dtype.is_numeric():
                tried.append((dates.cast(pl.Int64) + 1, periods + 1))
            for now, then in tried:
                yield then.zip_with(holds_at(outcome, keys, values, now), then.clear(1))


def are_alike(kind: str, other: str) -> bool:
    return _FAMILIES.get(kind, kind) == _FAMILIES.get(other, other)


def holds_at(
    outcome: Happening, keys: Keys, values: Mapping[str, pl.Series], now: pl.Series | None
) -> pl.Series:
    """Mark the table's rows that make the event true at the times `now`, with no panel row.

    The panel's own columns are then null. An event that those nulls alone make true is not marked.
    """
    height = len(next(iter(values.values())))
    dtypes = {"text": pl.String, "boolean": pl.Boolean, "date": pl.Date, "timestamp": pl.Datetime}
    nulls = {
        column.name: pl.repeat(None, height, dtype=dtypes.get(column.kind, pl.Float64), eager=True)
        for column in outcome.columns
    }
    times = {} if now is None else {str(keys.time): now}
    alone, joined = (
        unnamed(outcome.events(each.__getitem__)).fill_null(False)
        for each in (nulls | times, nulls | dict(values) | times)
    )
    return joined & ~alone
