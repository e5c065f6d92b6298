"""Every form of time gives the lags that scoring gives."""

import datetime as dt

import duckdb
import numpy as np
import polars as pl
import pytest

from rareselect.sql.query import scoring_query
from tests.sql.features import over_time

STEPS = {"hour": "1h", "day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
T = pl.col("t")


def digits(form):
    return T.dt.strftime(form).cast(pl.Int64)


def zoned(zone):
    return T.dt.replace_time_zone(zone)


EASTERN = zoned("Asia/Kolkata").dt.convert_time_zone("UTC")
FORMS = [
    (None, T.dt.epoch("d")),
    (None, T.dt.epoch("d").cast(pl.Float64).fill_null(float("nan"))),
    ("year", digits("%Y")),
    ("quarter", digits("%Y") * 10 + T.dt.quarter()),
    ("month", T.dt.strftime(" %Y%m").fill_null("")),
    ("week", digits("%G%V")),
    ("hour", digits("%Y%m%d%H")),
    *((period, digits("%Y%m")) for period in ("month", "quarter", "year")),
    *((period, digits("%Y%m%d")) for period in ("day", "week", "month")),
    *((period, T.dt.date()) for period in ("day", "week", "quarter")),
    *((period, T) for period in ("hour", "month")),
    *((period, EASTERN) for period in ("hour", "day", "month")),
    ("month", zoned("Asia/Tokyo")),
    ("hour", zoned("UTC").dt.convert_time_zone("America/New_York")),
    ("month", T.dt.strftime("%Y-%m").fill_null(" ")),
    ("month", T.dt.strftime("%Ym%-m")),
    ("quarter", T.dt.strftime("%Y-Q") + T.dt.quarter().cast(pl.String)),
    ("week", T.dt.strftime("%G-W%V")),
    ("day", T.dt.strftime("%Y/%-m/%-d")),
    ("month", EASTERN.dt.strftime("%Y-%m-%dT%H:%M:%SZ")),
    ("day", EASTERN.dt.strftime("%Y-%m-%d %H:%M:%S%.3f UTC")),
    ("hour", zoned("UTC").dt.convert_time_zone("America/St_Johns").dt.strftime("%FT%T%:z")),
]


@pytest.mark.parametrize(
    ("period", "form"), FORMS, ids=[f"{p}{i}" for i, (p, _) in enumerate(FORMS)]
)
def test_lags_follow_the_calendar(database, model_of, parses, period, form):
    # The hours cross the end of summer time; the others cross a year of 53 weeks.
    starts = {"hour": dt.datetime(2020, 10, 31, 20), "day": dt.datetime(2020, 12, 20)}
    start = starts.get(period, dt.datetime(2020, 10, 1))
    times = pl.select(t=pl.lit(start)).select(
        pl.concat([T.dt.offset_by(f"{i}{STEPS[period or 'day'][1:]}") for i in range(24)])
    )["t"]
    times = times.filter(np.arange(24) % 7 != 5).append(pl.Series([None], dtype=times.dtype))
    frame = pl.DataFrame({"t": times, "x": np.arange(len(times)) + 1.0, "id": "a"})
    frame = frame.with_columns(t=form).with_columns(pl.col(pl.Int32).cast(pl.Int64))
    lags = (over_time("lag", "x", periods) for periods in (1, 3))
    model = model_of(frame, *lags, period=period)
    database.check(model, frame)
    if database.name == "duckdb":
        parses(model)


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo"])
def test_duckdb_reads_the_last_nanosecond_of_a_month(model_of, tmp_path, zone):
    starts = pl.datetime_range(
        dt.date(2024, 1, 1), dt.date(2024, 6, 1), "1mo", time_unit="ns", time_zone=zone, eager=True
    )
    frame = pl.DataFrame({"id": "a", "t": starts, "x": np.arange(6.0)})
    end = T.dt.offset_by("1mo") - pl.duration(nanoseconds=1, time_unit="ns")
    frame = frame.with_columns(t=pl.when(pl.col("x") % 2 == 1).then(end).otherwise(T))
    frame.write_parquet(file := tmp_path / "accounts.parquet")
    model = model_of(frame, over_time("lag", "x", 1), period="month")
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'Pacific/Auckland'")
        connection.read_parquet(str(file)).create_view("accounts")
        query = scoring_query(model, "duckdb", "accounts", "stepwise")
        scores = connection.execute(f"SELECT score FROM ({query}) ORDER BY t").fetchall()
    assert [score for (score,) in scores] == [-12345.5, 0, 1, 2, 3, 4]
