"""Row-wise SQL, checked against DuckDB."""

import datetime as dt
import pickle

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_series_equal

from rareselect.errors import PipelineError
from rareselect.expressions.parse import parse_expression
from rareselect.expressions.to_polars import evaluate
from rareselect.expressions.typing import kind_of

AS_IN_DUCKDB = """
-x + y * 2 - 1e-1; x % 3; mod(x, 0.7); floor(n * 49 / 49); x ^ 2; power(abs(x), 0.5); sign(x)
ln(abs(x) + 1); log(abs(x) + 1); log10(n + 1); log2(n + 1); log(3, n + 1); exp(x); sqrt(n)
ceil(x); round(x); round(x * 1.01, 1); round(n * 5, -1); least(x, y, 1); greatest(x, y)
x > y; x <> y; x >= 0 and y < 0; x <= 0 or b; not b; x is null; x is not null; b is not true
x is distinct from y; x is not distinct from y; n in (1, 2); n not in (1, null); n in (1, null)
x between -1 and y; x not between 0 and 1; s in ('a.c', 'Abc'); s < 'b'; b = 1
s like 'a.%'; s not like '_b%'; s ilike 'a%'; s like '%!%' escape '!'; s not like '%!%' escape '!'
case when x > 0 then 'up' when x < 0 then 'down' end; case n when 1 then x else 0 end
if(b, x, null); if(b, 1, 0); coalesce(x, y, 0); ifnull(s, 'none'); nullif(x, y); nullif(1, n)
cast(x as int); b::int; try_cast(s as double); x::boolean; cast(cast(n as int) as varchar)
cast(x as decimal(9, 0)); lower(s); upper(s); trim(s); ltrim(s); rtrim(s, 'c'); length(s)
substring(s, 2, 2); substr(s, 2); left(s, 2); right(s, 2); s || '!'; least(s, 'b')
year(d); month(t); quarter(d); day(d); hour(t); week(d); dayofweek(d); extract(doy from d)
extract(isodow from t); d - date '2024-01-01'; d - t::date; d > '2024-06-01'; t < d
t >= timestamp '2024-06-01 12:00:00'; date_diff('month', d, t); date_diff('day', d, t)
try_cast(s as date); greatest(d, date '2024-06-01'); d between '2024-02-01' and '2024-09-01'
x + null; x = null; coalesce(null, b); x > 0 and null; case when b then null else null end is null
"""


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)

    def draw(values):
        return [[*values, None][i] for i in rng.integers(len(values) + 1, size=200)]

    start = dt.datetime(2023, 12, 20)
    times = [start + dt.timedelta(hours=int(h)) for h in rng.integers(9000, size=30)]
    return pl.DataFrame(
        {
            "x": draw(np.arange(-4, 4, 0.5).tolist()),
            "y": draw([-1.0, 0.0, 2.5]),
            "n": draw([0.0, 1.0, 2.0, 7.0]),
            "b": draw([True, False]),
            "s": draw(["a.c", "Abc", " é ", "5%", "1.5", "", "2024-03-01"]),
            "d": draw([time.date() for time in times]),
            "t": draw(times),
        }
    )


@pytest.fixture(scope="module")
def database(frame):
    with duckdb.connect() as connection:
        connection.register("rows", frame.to_arrow())
        yield connection


def compute(text, columns):
    return evaluate(pickle.loads(pickle.dumps(parse_expression(text, "key"))), columns)


@pytest.mark.parametrize("text", AS_IN_DUCKDB.strip().replace("\n", "; ").split("; "))
def test_results_equal_duckdb(text, frame, database):
    found = compute(text, frame.to_dict())
    expected = database.sql(f"select {text} as result from rows").pl().to_series()
    expected = expected.cast(pl.Float64) if expected.dtype.is_numeric() else expected
    assert_series_equal(found, expected, rel_tol=1e-12, abs_tol=1e-12)


@pytest.mark.parametrize(
    "text",
    ["1 / x", "x / x > 1", "1 / (1 / x)", "ln(x)", "sqrt(x - 1)", "exp(x + 999)", "1 % x",
     "log(x, 2)", "power(1 / x, 0)", "x + 'inf'::double"],
)  # fmt: skip
def test_values_that_are_not_finite_are_null(text):
    assert compute(text, {"x": pl.Series([0.0, None, np.nan])}).to_list() == [None] * 3


def test_arithmetic_is_in_float64():
    columns = {"x": pl.Series([100], dtype=pl.Int8)}
    assert compute("x * x / 3 + (x > 1)", columns).to_list() == [10_000 / 3 + 1]
    assert compute(" + ".join(["x"] * 190), columns).to_list() == [19_000]


def test_a_zoned_timestamp_counts_as_local_time():
    times = pl.Series([dt.datetime(2024, 1, 1)]).dt.replace_time_zone("Asia/Tokyo")
    assert compute("year(t) + (t - date '2024-01-01')", {"t": times}).to_list() == [2024]


def test_odd_names():
    names = ("*", "^a.*$", 'q"é', "select", "Ab", "0")
    columns = {name: pl.Series(name, [10.0**i]) for i, name in enumerate(names)}
    expression = parse_expression('"*" + "^a.*$" + "q""é" + "select" + Ab + "0" + "*"', "key")
    assert expression.columns == names
    assert evaluate(expression, columns).to_list() == [111_112]


@pytest.mark.parametrize(
    "text",
    ["", "1", "*", "x +", "'open", "x; x", "select x", "(select max(x) from t)", "x in (select 1)",
     "sum(x)", "lag(x) over ()", "read_csv('a.csv')", "x + random()", "d < current_date",
     "columns('x')", "t.x", "net sales", "x in y", "x = ?", "x[1]", "x::blob", "x + s", "s > 1",
     "x and x", "year(x)", "d + 1", "d > 'soon'", "s like s", "substr(s, x)", "coalesce(x, s)",
     "extract(epoch from d)", "floor(x, 1)", "if(x, 1, 0)", "absent", "x is 1",
     "+".join("x" * 1500)],
    ids=lambda text: text[:30],
)  # fmt: skip
def test_refusals_name_the_key(text):
    kinds = {"x": "integer", "y": "number", "s": "text", "d": "date"}
    with pytest.raises(PipelineError, match=r"^features\.derived\.z: "):
        kind_of(parse_expression(text, "features.derived.z"), kinds)
