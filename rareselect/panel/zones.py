"""Put timestamps on the clocks of `data.time_zone`, and find local midnights stored as UTC."""

import datetime as dt
from zoneinfo import ZoneInfo

import polars as pl

from rareselect.config.data import Period
from rareselect.panel.keys import Keys
from rareselect.panel.periods import MICROSECONDS_A_DAY, moments, parse_moment, period_index
from rareselect.source.values import Column, unnamed

_MINUTE = 60_000_000  # microseconds
# Zones east of Greenwich are whole quarter hours ahead, by at most 14 hours.
_EARLIEST_MIDNIGHT = 10 * 60  # minutes into the UTC day
_UTC_TEXT = r"(?i)\d ?(Z|UTC|\+00(:?00)?)\s*$"
_UTC_NAMES = ("UTC", "Etc/UTC", "GMT", "Etc/GMT")
_FEWEST_ROWS = 20  # of a period that is judged alone
# How the columns of `clock_columns` are summed up over the rows of a period.
CLOCK_TOTALS = (
    pl.col("evenings", "midnights").sum(),
    pl.col("midnight", "earliest_clock").min(),
    pl.col("latest_clock").max(),
)


def has_named_zone(column: Column) -> bool:
    """Say whether a column's timestamps have a zone such as UTC or Europe/Berlin."""
    return column.zone is not None and column.zone[0] not in "+-"


def local_times(times: pl.Series, keys: Keys, trained: Column | None = None) -> pl.Series:
    """Return the times as the clocks of the pipeline's zone show them, in their own type.

    Without `data.time_zone`, UTC timestamps go to the zone that the column had in training. A
    timestamp with no zone is already local, unless as UTC it would be a midnight in the zone.
    """
    values, zone = unnamed(times), keys.time_zone
    own = getattr(values.dtype, "time_zone", None)
    if zone is None and own in _UTC_NAMES and trained and has_named_zone(trained):
        zone = trained.zone
    if zone is None or keys.period == "hour":
        return values
    if values.dtype == pl.String:
        texts = values.drop_nulls().unique()
        return values.replace(texts, [_local_text(text, zone) for text in texts])
    if values.dtype != pl.Datetime:
        return values
    if own:
        return values.dt.convert_time_zone(zone)
    local = values.dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return local.zip_with((local.dt.time() == dt.time()).fill_null(False), values)


def panel_times(times: pl.Series, keys: Keys) -> pl.Series:
    """Return the values of the panel's time column on the local clock."""
    return local_times(times, keys, next((c for c in keys.columns if c.name == keys.time), None))


def _local_text(text: str, zone: str) -> str:
    moment = parse_moment(text)
    return moment.astimezone(ZoneInfo(zone)).isoformat() if moment and moment.tzinfo else text


def clock_columns(times: pl.Series, keys: Keys) -> pl.DataFrame:
    """Describe each time as a possible local midnight: 1 April in London is 23:00 on 31 March.

    `evenings` marks the UTC times that are a midnight in some zone, and the clocks have their
    minute of the day. `midnights` marks those that would then fall in the next period.
    """
    values = unnamed(times)
    zone = getattr(values.dtype, "time_zone", None)
    may_be_utc = values.dtype == pl.String or (
        values.dtype == pl.Datetime and zone in (None, *_UTC_NAMES)
    )
    suspects, clocks, moved = values.clear(), pl.Series(dtype=pl.Int64), values.clear()
    if may_be_utc and keys.time_zone is None and keys.period not in (None, "hour"):
        distinct = values.drop_nulls().unique()
        if distinct.dtype == pl.String:
            distinct = distinct.filter(distinct.str.contains(_UTC_TEXT))
        clocks = moments(distinct, "day") % MICROSECONDS_A_DAY
        is_evening = (clocks % (15 * _MINUTE) == 0) & (clocks >= _EARLIEST_MIDNIGHT * _MINUTE)
        suspects, clocks = distinct.filter(is_evening), clocks.filter(is_evening) // _MINUTE
        moved = suspects.filter(_end_a_period(suspects, keys.period))
    if suspects.is_empty():
        clock, midnight = (each.clear(len(values)) for each in (clocks, values))
    else:
        clock = values.replace_strict(suspects, clocks, default=None)
        midnight = values.zip_with(values.is_in(moved.implode()).fill_null(False), values.clear(1))
    return pl.DataFrame(
        {
            "evenings": clock.is_not_null().cast(pl.Int64),
            "midnights": midnight.is_not_null().cast(pl.Int64),
            "midnight": midnight,
            "earliest_clock": clock,
            "latest_clock": clock,
        }
    )


def _end_a_period(times: pl.Series, period: Period | None) -> pl.Series:
    period = "day" if period == "business_day" else period
    next_days = (period_index(times, "day", "") + 1).cast(pl.Date)
    return period_index(next_days, period, "") != period_index(times, period, "")


def midnight_refusal(periods: pl.DataFrame, period: Period | None, name: str) -> str | None:
    """Say why times that look like local midnights cannot be placed, if there are such times.

    `periods` has the `rows` and the `CLOCK_TOTALS` of each period. Local midnights crowd at one
    time of the UTC day, whereas the times of real evenings are spread out. Timestamps with no zone
    are suspected only if they also move by an hour, as summer time would make them.
    """
    rows, spread = pl.col("rows"), pl.col("latest_clock") - pl.col("earliest_clock")
    is_crowded = (2 * pl.col("evenings") >= rows) & (spread <= 60)
    if period not in ("day", "business_day"):  # the midnights of several zones
        is_crowded |= pl.col("midnights") >= 0.9 * rows
    crowded = periods.filter(is_crowded)
    doubtful = crowded.filter(pl.col("midnights") > 0)
    if 3 * crowded["rows"].sum() < periods["rows"].sum():
        doubtful = doubtful.filter(rows >= _FEWEST_ROWS)
    if doubtful.is_empty():
        return None
    example = doubtful["midnight"][0]
    is_naive = isinstance(example, dt.datetime) and example.tzinfo is None
    if (
        is_naive
        and crowded.select(pl.col("latest_clock").max() - pl.col("earliest_clock").min()).item()
        != 60
    ):
        return None
    return _advice(name, example, period)


def midnight_doubt(times: pl.Series, period: Period | None, name: str) -> str | None:
    """Name one of a few times that would fall in the next period if it were a local midnight."""
    doubtful = clock_columns(times, Keys(period=period))["midnight"].drop_nulls()
    return _advice(name, doubtful[0], period) if len(doubtful) else None


def _advice(name: str, example: object, period: Period | None) -> str:
    unit = (period or "period").replace("_", " ")
    return (
        f'"{name}" holds times late in the UTC day, such as {example}. If that is a local midnight '
        f"stored as UTC, it belongs in the next {unit}. Set data.time_zone to the zone, such as "
        '"Europe/Berlin", or to "UTC" if the times are meant as written. A saved model needs a '
        "new run for that, or the column as dates."
    )
