"""Derived expressions have the same values and nulls in a database as in scoring."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

from rareselect.errors import PipelineError
from rareselect.sql.query import scoring_query
from tests.sql.features import level, missing

NUMBERS = [0.0, 1.0, -1.0, 2.0, 2.5, -3.5, 0.5, 49.0, 8.0, 0.1, 800.0, -800.0, np.nan, np.inf, None]
WORDS = ["a", "B", " a ", "", "\u00a0", "a%b", "a\\b", "a!", "2.5", " 7", "1e3", "é", None]
TIMES = ["2024-02-29", "2023-02-29", " 2021-01-03T10:20", "2020-12-31 23:59:01.25", "soon", None]
ROWS = len(NUMBERS) ** 2


def drawn(values, seed):
    return [values[i] for i in np.random.default_rng(seed).integers(len(values), size=ROWS)]


DAYS = [dt.date(2020, 12, 25) + dt.timedelta(i) for i in (*range(14), 66, -30000)]
MOMENTS = [dt.datetime(2021, 1, 1) + dt.timedelta(minutes=1013 * i) for i in range(-9, 9)]
FRAME = pl.DataFrame(
    {
        "id": range(ROWS),
        "t": [1] * ROWS,
        "a": [a for a in NUMBERS for _ in NUMBERS],
        "b": NUMBERS * len(NUMBERS),
        "i": drawn([0, 1, 2, 7, -7, None], 0),
        "s": drawn(WORDS, 1),
        "w": drawn(TIMES, 2),
        "f": drawn([True, False, None], 3),
        "d": drawn([*DAYS, None], 4),
        "m": pl.Series(drawn([*MOMENTS, None], 5)).dt.replace_time_zone("Asia/Tokyo"),
    }
)
EXACT = (
    """
a + b * 0.1 - -i; a / b; i / 2; a / 49; a % 2; i % -3; abs(a) * sign(b); sqrt(a); floor(a) + ceil(b)
round(a); round(a * 1.005, 2); round(a, -1); cast(a as int); cast(s as int); try_cast(s as double)
cast(a / 3 as decimal(9, 2)); f + 1; cast(a as boolean); a > b or f; not (a <= b and f)
a is distinct from b; s is not null; f is not true; f is false; i in (1, 7, null); s not in ('a')
a not between b and 2; s < 'a'; s like 'a\\%'; s like 'a#%_' escape '#'; s not ilike 'b%'
s like '%!'; case i when 1 then a when 2 then f end; if(f, 1, null); coalesce(a, b, 0)
least(a, b, 1); greatest(a, null); nullif(a, b); length(trim(s) || ltrim(s, 'a') || rtrim(s))
upper(s) = lower(s); substring(s, 2, 1) = '%'; left(s, 1) = right(s, 1); length(cast(a as text))
cast(f as text) = 'true'; cast(d as text) = '2021-01-01'; d - m; d > '2021-01-01'
m < '2021-01-01 12:00'; cast(w as date) - d; cast(w as timestamp) - m; cast(m as date) = d
year(d) + quarter(d) * 7 + month(m) * 31 + day(m); week(d); dayofweek(d); hour(m)
extract(isodow from d) + extract(doy from m) * 7; extract(minute from m)
date_diff('month', d, m); date_diff('quarter', d, m) + date_diff('day', m, d)
((((((a + 1) / b + 1) / b + 1) / b + 1) / b + 1) / b + 1) / b; floor(log2(a))
""".strip()
    .replace("\n", "; ")
    .split("; ")
)
ROUNDED = ["ln(a)", "log(a)", "log(a, b)", "exp(a)", "power(a, b)"]


def derived(text):
    return "derived", "value", text


@pytest.mark.parametrize("text", [*EXACT, *ROUNDED])
def test_expression(database, model_of, text):
    model = model_of(FRAME, derived(text))
    database.check(model, FRAME, tolerance=1e-13 * (text in ROUNDED))


def test_the_other_dialects_parse(model_of, parses):
    """The next test executes the exact expressions in BigQuery's dialect."""
    for texts, more in ((EXACT, ()), (ROUNDED, ("bigquery",))):
        features = (("derived", f"value{k}", text) for k, text in enumerate(texts))
        parses(model_of(FRAME, *features), dialects=("spark", "snowflake", *more))


@pytest.mark.zetasql
@pytest.mark.parametrize("first", range(0, len(EXACT), 8))
def test_expressions_side_by_side(database, model_of, first):
    features = (("derived", f"value{k}", text) for k, text in enumerate(EXACT[first : first + 8]))
    frame = FRAME.gather_every(4)
    database.check(model_of(frame, *features), frame)


@pytest.mark.zetasql
@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo"])
def test_the_zone_of_the_session_moves_no_clock(database, model_of, zone):
    frame = FRAME.head(20).with_columns(pl.col("m").dt.replace_time_zone(zone))
    database.check(model_of(frame, derived("hour(m)")), frame)


def test_derived_categories(database, model_of):
    value = derived("substring(s, 2) || ''")
    database.check(model_of(FRAME, level(value, "\\b"), missing(value)), FRAME)


@pytest.mark.parametrize("text", ["a % b", "length(cast(m as text))"])
def test_an_inexact_form_is_refused(model_of, text):
    with pytest.raises(PipelineError, match=r"features\.derived\.value: .* no exact form in post"):
        scoring_query(model_of(FRAME, derived(text)), "postgres", "accounts")
