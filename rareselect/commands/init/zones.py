"""Guess the zone of local midnights that are stored as UTC."""

from zoneinfo import available_timezones

import polars as pl

_COMMON_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "Europe/Moscow", "Asia/Dubai"),
    *("Asia/Kolkata", "Asia/Singapore", "Asia/Tokyo", "Australia/Sydney", "Pacific/Auckland"),
)
_MOST_TIMES = 5_000
_EARLIEST_HOUR = 10  # of the UTC day, at which it is midnight somewhere to the east


def midnight_zone(values: pl.Series) -> str | None:
    """Return a zone in which all the times are midnights, if in UTC some fall on the day before.

    Times with no zone count only if they move by an hour, as summer time makes them.
    """
    times = _moments(values.drop_nulls().unique())
    if times is None or not 0 < len(times) <= _MOST_TIMES:
        return None
    clocks = times.dt.hour().unique()
    is_naive = values.dtype == pl.Datetime and getattr(values.dtype, "time_zone", None) is None
    if not (clocks >= _EARLIEST_HOUR).any() or len(clocks) not in ((2,) if is_naive else (1, 2)):
        return None
    times = times.filter(times.dt.year() < 2100)  # An open end, such as 9999-12-31, has no zone.
    others = sorted(zone for zone in available_timezones() if zone.startswith(("Af", "As", "Au")))
    for zone in (*_COMMON_ZONES, *others):
        if (times.dt.convert_time_zone(zone).dt.time().to_physical() == 0).all():
            return zone
    return None


def local_dates(values: pl.Series) -> pl.Series:
    """Return local midnights as their dates, and any other values as they are."""
    zone = midnight_zone(values)
    times = _moments(values) if zone else None
    return values if times is None or not zone else times.dt.convert_time_zone(zone).dt.date()


def _moments(values: pl.Series) -> pl.Series | None:
    """Return the values as timestamps in UTC, if that is how they may be stored."""
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone in (None, "UTC"):
        return values.dt.replace_time_zone("UTC")
    if values.dtype != pl.String or not values.str.contains(r"\d(Z|\+00:00)$").all():
        return None
    times = values.str.to_datetime("%+", time_zone="UTC", strict=False)
    return times if times.count() == values.count() else None
