"""Period numbers from every form of time."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

from rareselect.errors import DataError, PipelineError
from rareselect.panel.periods import check_undeclared_period, period_index, period_of, time_format
from rareselect.panel.zones import midnight_doubt

DECEMBER = 12 * 2024 + 11


def index(values, period):
    return period_index(pl.Series(values).alias("*"), period, "when").to_list()


@pytest.mark.parametrize(
    ("values", "form"),
    [
        ([202412, 202501], "yyyymm"),
        ([202412.0, 202501.0], "yyyymm"),
        (["202412", "202501"], "yyyymm"),
        ([20241231, 20250131], "yyyymmdd"),
        (["2024-12", "2025-1"], "iso_text"),
        (["2024-12-31 23:59:59", "2025-01-01T00:00:00+09:00"], "iso_text"),
        ([dt.date(2024, 12, 31), dt.date(2025, 1, 31)], "date"),
        ([dt.datetime(2024, 12, 31, 23), dt.datetime(2025, 1, 1)], "timestamp"),
    ],
)
def test_months(values, form):
    assert index([*values, None], "month") == [DECEMBER, DECEMBER + 1, None]
    assert time_format(pl.Series(values), "month") == form


@pytest.mark.parametrize(
    ("values", "period"),
    [
        (["007", "8"], None),
        ([12, 13], "month"),
        ([2024, 20250630], "year"),
        ([20244, 20251], "quarter"),
        (["2024Q4", "2025-q1"], "quarter"),
        ([202053, 202101], "week"),
        (["2020-W53", "2021-01-04"], "week"),
        ([dt.date(2024, 12, 29), dt.date(2024, 12, 30)], "week"),
        ([20240229, 20240301], "day"),
        ([2024123123, 2025010100], "hour"),
        (["2024-10-27T02:00+02:00", "2024-10-27T02:00+01:00"], "hour"),
    ],
)
def test_consecutive_periods_differ_by_one(values, period):
    first, second = index(values, period)
    assert second - first == 1


@pytest.mark.parametrize(
    "zone", ["Europe/London", "Asia/Kolkata", "Australia/Sydney", "US/Pacific"]
)
@pytest.mark.parametrize("at_end", [False, True])
def test_local_midnights_keep_their_month_or_are_named(zone, at_end):
    days = pl.date_range(dt.date(2024, 12, 1), dt.date(2025, 12, 1), "1mo", eager=True)
    local = (days.dt.month_end() if at_end else days).cast(pl.Datetime).dt.replace_time_zone(zone)
    months, utc = list(range(DECEMBER, DECEMBER + 13)), local.dt.convert_time_zone("UTC")
    assert index(local, "month") == months
    assert midnight_doubt(local, "month", "t") is None
    for times in (utc, utc.dt.strftime("%FT%TZ"), utc.dt.strftime("%F %T%.3f UTC")):
        is_named = midnight_doubt(times, "month", "t") is not None
        assert is_named == (index(times, "month") != months)


@pytest.mark.parametrize("period", ["hour", "day", "week", "month", "quarter", "year"])
@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York"])
def test_a_column_its_text_and_a_key_agree(period, zone):
    steps = np.random.default_rng(0).integers(-(10**6), 3 * 10**6, 200)
    times = pl.Series(steps * 600 * 10**6).cast(pl.Datetime("us", zone))
    expected = [period_of(time, period, "key") for time in times]
    assert index(times, period) == index([time.isoformat() for time in times], period) == expected


@pytest.mark.parametrize(
    ("values", "period", "message"),
    [
        (["03/04/2024"], "month", "ambiguous"),
        ([dt.date(2024, 1, 1)], None, "data.period"),
        (["2024-12"], None, "data.period"),
        (["2024-12"], "day", 'period = "month"'),
        ([202413], "month", "202413"),
        ([1735689600], "month", "yyyymm"),
        (["2024-02-30"], "day", "not a valid time"),
        (["soon"], None, "not a time"),
        ([2024.5], None, "2024.5"),
        ([True], None, "Boolean"),
    ],
)
def test_unreadable_times_are_refused(values, period, message):
    with pytest.raises(DataError, match=message):
        index(values, period)


def test_blank_times_are_null():
    assert index([" ", None], "month") == index([float("nan"), None], None) == [None, None]


def test_mixed_forms_are_refused():
    with pytest.raises(DataError, match="mixes"):
        time_format(pl.Series([12, 202412]), "month")


def test_packed_dates_need_a_period():
    for harmless in ([1, 2, 40], [2019, 2020], [202401, 202402], [200000, 200001], []):
        check_undeclared_period(pl.Series(harmless, dtype=pl.Int64), None, "when")
    with pytest.raises(DataError, match='period = "month"'):
        check_undeclared_period(pl.Series([202411, 202412, 202501]), None, "when")


def test_a_key_must_match_the_column():
    for value in (202412, "2024-12", dt.date(2024, 12, 5)):
        assert period_of(value, "month", "split.validation_from", "date") == DECEMBER
    assert period_of(2012, "year", "split.validation_from", "date") == 2012
    for value, period, form in [(2012, "month", "date"), ("2024-12", None, None)]:
        with pytest.raises(PipelineError, match=r"split\.validation_from"):
            period_of(value, period, "split.validation_from", form)
