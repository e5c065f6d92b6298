"""Times as period numbers, in which consecutive calendar periods differ by 1.

A year is its own number, a quarter is 4 * year + quarter - 1 and a month 12 * year + month - 1.
Days and hours count from 1970-01-01, and weeks and business days from the Monday before it.
"""

import datetime as dt
import json
import re
from contextlib import suppress
from typing import Literal

import polars as pl

from rareselect.config.data import Period
from rareselect.errors import DataError, PipelineError
from rareselect.source.values import exact_below, examples, unnamed

TimeFormat = Literal[
    "integer",
    "yyyyq",
    "yyyymm",
    "yyyyww",
    "yyyymmdd",
    "yyyymmddhh",
    "date",
    "timestamp",
    "iso_text",
]

MICROSECONDS_A_DAY = 86_400_000_000
_EPOCH = dt.datetime(1970, 1, 1)
_HOUR = dt.timedelta(hours=1)
_FINE_TO_COARSE: tuple[Period, ...] = ("hour", "day", "week", "month", "quarter", "year")
_PACKED: dict[Period, dict[int, TimeFormat]] = {
    "hour": {10: "yyyymmddhh"},
    "day": {8: "yyyymmdd"},
    "week": {6: "yyyyww", 8: "yyyymmdd"},
    "month": {6: "yyyymm", 8: "yyyymmdd"},
    "quarter": {5: "yyyyq", 6: "yyyymm", 8: "yyyymmdd"},
    "year": {6: "yyyymm", 8: "yyyymmdd"},
}
_INTEGER = re.compile(r"([+-]?\d{1,18})(\.0*)?")
_MONTH = re.compile(r"(\d{4})(?:[-/]|-?M)(\d{1,2})")
_QUARTER = re.compile(r"(\d{4})[- ]?Q(\d)")
_WEEK = re.compile(r"(\d{4})-?W(\d{1,2})")
_DATE = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})([T ].+)?")
_YEAR_LAST = re.compile(r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}\b.*")
_NEEDS_PERIOD = (
    'is a date, so data.period is needed. Add period = "month" (or "hour", "day", "week", '
    '"quarter", "year") under [data].'
)


class _UnreadableError(Exception):
    """A time cannot be read. The message continues a sentence that starts with the value."""


def period_index(series: pl.Series, period: Period | None, name: str) -> pl.Series:
    """Return each time's period number as Int64. Nulls, NaN and blank text give null."""
    values = _prepared(series, name)
    if period == "business_day":
        return _business_days(values, name).alias(series.name)
    if values.dtype == pl.Int64 and period is None:
        return values.alias(series.name)
    if values.dtype.is_temporal():
        if period is None:
            raise DataError(f'data.time: column "{name}" {_NEEDS_PERIOD}')
        return _calendar_index(values, period).alias(series.name)
    read = _read_distinct(values, period, name)
    numbers = pl.Series([number for number, _ in read.values()], dtype=pl.Int64)
    if values.dtype == pl.String:
        positions = values.cast(pl.Enum(map(str, read)), strict=False).to_physical()
    else:
        known = pl.Series(list(read), dtype=pl.Int64)
        positions = known.search_sorted(values).set(values.is_null(), None)
    return numbers.gather(positions).alias(series.name)


def time_format(series: pl.Series, period: Period | None) -> TimeFormat:
    """Name the form that the times have, or refuse a mixture. Digits in text count as integers."""
    values = _prepared(series, series.name)
    if values.dtype.is_temporal():
        return "date" if values.dtype == pl.Date else "timestamp"
    if values.dtype == pl.Int64 and period is None:
        return "integer"
    read = _read_distinct(values, "day" if period == "business_day" else period, series.name)
    forms = {form: value for value, (_, form) in read.items()}
    if len(forms) > 1:
        raise DataError(
            f'data.time: column "{series.name}" mixes forms of time, such as '
            f"{' and '.join(map(repr, forms.values()))}. Write every time in one form."
        )
    return next(iter(forms), "integer")


def check_undeclared_period(index: pl.Series, period: Period | None, name: str) -> None:
    """Refuse times such as 202412, 202501 that would leave a gap because no period is declared.

    `index` holds the period numbers of the whole table; the distinct ones are enough.
    """
    if period is not None:
        return
    times = unnamed(index).drop_nulls().unique().sort().to_list()
    guesses: tuple[Period, ...] = ("quarter", "month", "week", "day")
    for guess in guesses:
        digits = min(_PACKED[guess])
        if not times or times[0] < 19 * 10 ** (digits - 2) or times[-1] >= 22 * 10 ** (digits - 2):
            continue
        try:
            numbers = [_read_integer(time, guess)[0] for time in times]
        except (ValueError, _UnreadableError):
            continue
        if numbers[-1] - numbers[0] != times[-1] - times[0]:
            raise DataError(
                f'data.time: column "{name}" runs from {times[0]} to {times[-1]}, which look like '
                f'calendar periods, but integers step by 1. Add period = "{guess}" under [data], '
                "or the period that the rows have."
            )
        return


def period_of(
    value: int | str | dt.date,
    period: Period | None,
    key: str,
    form: TimeFormat | None = None,
    *,
    is_last: bool = False,
) -> int:
    """Return the period number of a time given under `key` in the pipeline file.

    With `form`, the time column's, a plain count is refused where the column holds dates, and
    the reverse. A weekend stands for the business day after it, or before it if it `is_last`.
    """
    text = value.isoformat() if isinstance(value, dt.date) else value
    is_business = period == "business_day"
    try:
        number, found = _read(text, "day" if is_business else period)
    except _UnreadableError as error:
        raise PipelineError(f'{key}: "{value}" {error}') from None
    if form and period != "year" and (form == "integer") != (found == "integer"):
        wanted = "a plain integer" if form == "integer" else 'a date, such as "2024-01-01"'
        raise PipelineError(f'{key}: "{value}" does not match the time column. Give {wanted}.')
    if is_business and found != "integer":
        weeks, weekday = divmod(number + 3, 7)
        return 5 * weeks + min(weekday, 4 if is_last else 5)
    return number


def period_text(number: int, period: Period | None, form: TimeFormat) -> str:
    """Write the first moment of a period as the time column would, for one that has no rows."""
    if period is None or form == "integer":
        return str(number)
    days = {"day": number, "week": 7 * number - 3, "business_day": number // 5 * 2 + number - 3}
    if period in days or period == "hour":
        moment = _EPOCH + _HOUR * (24 * days[period] if period in days else number)
    else:
        year, month = divmod(number * {"month": 1, "quarter": 3, "year": 12}[period], 12)
        moment = dt.datetime(year, month + 1, 1)
    layouts = {"yyyymm": "%Y%m", "yyyyww": "%G%V", "yyyymmdd": "%Y%m%d", "yyyymmddhh": "%Y%m%d%H"}
    layouts["yyyyq"] = f"%Y{(moment.month + 2) // 3}"
    return moment.strftime(layouts.get(form, "%Y-%m-%d %H:00" if period == "hour" else "%Y-%m-%d"))


def _business_days(values: pl.Series, name: str) -> pl.Series:
    days = period_index(values, "day", name)
    if time_format(values.alias(name).drop_nulls().head(100), "day") == "integer":  # a count
        return days
    weeks, weekday = (days + 3) // 7, (days + 3) % 7
    if len(weekend := values.filter(weekday > 4)):
        raise DataError(
            f'data.time: column "{name}" holds {examples(weekend)}, on a weekend, but data.period '
            'is "business_day". Remove those rows, or set period = "day".'
        )
    return 5 * weeks + weekday


def _prepared(series: pl.Series, name: str) -> pl.Series:
    """Return the times as Int64, String, Date or Datetime."""
    values = unnamed(series)
    dtype = values.dtype
    if dtype in (pl.Int64, pl.String, pl.Date, pl.Datetime):
        return values
    if not dtype.is_numeric() and dtype != pl.Null:
        raise DataError(f'data.time: column "{name}" is {dtype}. Use integers, dates or ISO text.')
    numbers = values.cast(pl.Float64).fill_nan(None)
    inexact = values.filter((numbers != numbers.floor()) | (numbers.abs() >= exact_below(dtype)))
    if len(inexact):
        raise DataError(
            f'data.time: column "{name}" holds {examples(inexact)}, which are not exact whole '
            "numbers. Export it as integers or dates."
        )
    return numbers.cast(pl.Int64)


def _calendar_index(values: pl.Series, period: Period) -> pl.Series:
    if period == "hour":
        return values.cast(pl.Datetime("us")).cast(pl.Int64) // 3_600_000_000
    days = values if values.dtype == pl.Date else values.dt.date()
    if period in ("day", "week"):
        count = days.cast(pl.Int64)
        return count if period == "day" else (count + 3) // 7
    months = days.dt.year().cast(pl.Int64) * 12 + days.dt.month().cast(pl.Int64) - 1
    return months // {"month": 1, "quarter": 3, "year": 12}[period]


def _read_distinct(
    values: pl.Series, period: Period | None, name: str
) -> dict[int | str, tuple[int, TimeFormat]]:
    read = {}
    for value in values.drop_nulls().unique().sort().to_list():
        try:
            if str(value).strip():
                read[value] = _read(value, period)
        except _UnreadableError as error:
            raise DataError(f'data.time: "{value}" in column "{name}" {error}') from None
    return read


def _read(value: int | str, period: Period | None) -> tuple[int, TimeFormat]:
    text = str(value).strip().upper()
    try:
        if match := _INTEGER.fullmatch(text):
            return _read_integer(int(match[1]), period)
        moment, precision = _parse_text(text)
    except (ValueError, OverflowError):
        raise _UnreadableError("is not a valid time. Correct it, or make it null.") from None
    if period is None:
        raise _UnreadableError(_NEEDS_PERIOD)
    is_finer = _FINE_TO_COARSE.index(period) < _FINE_TO_COARSE.index(precision)
    if is_finer or (precision == "week" and period != "week"):
        raise _UnreadableError(
            f'is a {precision}, but data.period is "{period}". Write it as a date, or if the '
            f'panel has one row a {precision}, set period = "{precision}".'
        )
    return _moment_index(moment, period), "iso_text"


def _read_integer(value: int, period: Period | None) -> tuple[int, TimeFormat]:
    """Read digits that pack a date. Numbers too short to do so are counts of periods."""
    if period is None or value < 10 ** (min(_PACKED[period]) - 1):
        return value, "integer"
    digits = str(value)
    form = _PACKED[period].get(len(digits))
    if form is None:
        raise _UnreadableError(
            f'is not of the form {" or ".join(_PACKED[period].values())}, which period = "{period}"'
            " reads. Export the times as dates, or remove data.period if they step by 1."
        )
    year, rest = int(digits[:4]), digits[4:]
    if form == "yyyyww":
        moment = dt.datetime.fromisocalendar(year, int(rest), 1)
    elif form == "yyyyq":
        moment = dt.datetime(year, 3 * int(rest), 1)
    else:
        moment = dt.datetime(year, int(rest[:2]), int(rest[2:4] or 1), int(rest[4:] or 0))
    return _moment_index(moment, period), form


def _parse_text(text: str) -> tuple[dt.datetime, Period]:
    """Return a moment in the time that `text` names, and the finest period that it can serve."""
    if match := _MONTH.fullmatch(text):
        return dt.datetime(int(match[1]), int(match[2]), 1), "month"
    if match := _QUARTER.fullmatch(text):
        return dt.datetime(int(match[1]), 3 * int(match[2]), 1), "quarter"
    if match := _WEEK.fullmatch(text):
        return dt.datetime.fromisocalendar(int(match[1]), int(match[2]), 1), "week"
    if match := _DATE.fullmatch(text):
        year, month, day, clock = match.groups("")
        iso = f"{year}-{month:0>2}-{day:0>2}{clock.replace(' UTC', 'Z')}"
        return dt.datetime.fromisoformat(iso), "hour"
    if _YEAR_LAST.fullmatch(text):
        raise _UnreadableError(
            "is ambiguous: the day or the month may come first. "
            "Export the times as dates, or as text with the year first, such as 2024-04-03."
        )
    raise _UnreadableError(
        "is not a time. Use integers, dates, or text such as 2024-12-31, 2024-12 or 2024Q4."
    )


def _moment_index(moment: dt.datetime, period: Period) -> int:
    """Number one value as `_calendar_index` numbers a series."""
    elapsed = moment.replace(tzinfo=None) - _EPOCH
    if period == "hour":
        return (elapsed - (moment.utcoffset() or dt.timedelta())) // _HOUR
    if period in ("day", "week"):
        return elapsed.days if period == "day" else (elapsed.days + 3) // 7
    return (12 * moment.year + moment.month - 1) // {"month": 1, "quarter": 3, "year": 12}[period]


def instants(series: pl.Series) -> pl.Series:
    """Return Int64 that orders the times within a period. `period_index` must accept them."""
    values = _prepared(series, series.name)
    if values.dtype != pl.String:
        return values.dt.epoch("us") if values.dtype.is_temporal() else values

    def count(text: str) -> int:
        if match := _INTEGER.fullmatch(text):
            return int(match[1])
        moment, _ = _parse_text(text)
        elapsed = moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or dt.timedelta())
        return elapsed // dt.timedelta(microseconds=1)

    texts = [text for text in values.drop_nulls().unique() if text.strip()]
    counts = pl.Series([count(text.strip().upper()) for text in texts], dtype=pl.Int64)
    return counts.gather(values.cast(pl.Enum(texts), strict=False).to_physical())


def parse_moment(text: str) -> dt.datetime | None:
    """Return the date or the timestamp that a text spells, or None if it spells anything else."""
    with suppress(ValueError, OverflowError, _UnreadableError):
        moment, precision = _parse_text(text.strip().upper())
        return moment if precision == "hour" else None
    return None


def moments(series: pl.Series, period: Period | None, *, in_utc: bool = False) -> pl.Series:
    """Return each time as microseconds since 1970, on its own clock or else `in_utc`.

    A date is its midnight. A time that names no day, such as 2024-03 or a count, gives null.
    """
    values = _prepared(series, series.name)
    if values.dtype.is_temporal():
        is_local = values.dtype == pl.Datetime and not in_utc
        return (values.dt.replace_time_zone(None) if is_local else values).dt.epoch("us")

    unit: Period = "hour" if period == "hour" else "day"

    def count(value: int | str) -> int | None:
        if match := _INTEGER.fullmatch(str(value).strip()):
            if len(match[1]) not in _PACKED[unit]:
                return None
            return (
                _read_integer(int(match[1]), unit)[0]
                * (1 if unit == "hour" else 24)
                * 3_600_000_000
            )
        if (moment := parse_moment(str(value))) is None:
            return None
        offset = (in_utc and moment.utcoffset()) or dt.timedelta()
        return (moment.replace(tzinfo=None) - _EPOCH - offset) // dt.timedelta(microseconds=1)

    distinct = values.drop_nulls().unique()
    if period is None or distinct.is_empty():
        return pl.repeat(None, len(values), dtype=pl.Int64, eager=True)
    return values.replace_strict(
        distinct, pl.Series(map(count, distinct), dtype=pl.Int64), default=None
    )


def toml_time(time: object) -> str:
    """Write a time of the data as the value of a pipeline key."""
    if isinstance(time, dt.datetime):
        return time.isoformat() if time.time() != dt.time() else time.date().isoformat()
    return json.dumps(time.strip()) if isinstance(time, str) else str(time).removesuffix(".0")
