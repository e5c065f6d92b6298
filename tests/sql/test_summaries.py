"""Each summary of history equals its row-by-row definition, and has the same bits in SQL."""

import statistics
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

from rareselect.sql.query import scoring_query
from tests.support import scores_of

NULL = -12345.5  # the score of a null feature
WINDOW = 4


def values(past, periods=np.inf):
    """Return the values as they print. `past` maps periods back to a value, the oldest first."""
    return [Fraction(str(x)) for back, x in past.items() if x is not None and back < periods]


def since(past, test):
    return min((back for back, x in past.items() if x is not None and test(x)), default=None)


NAIVE = {
    "min": lambda past: min(values(past, WINDOW), default=None),
    "sd": lambda past: statistics.stdev(seen) if len(seen := values(past, WINDOW)) > 1 else None,
    "sum": lambda past: sum(seen) if (seen := values(past, WINDOW)) else None,
    "count": lambda past: sum(x > 0 for x in values(past, WINDOW)),
    "max_ever": lambda past: max(values(past), default=None),
    "min_ever": lambda past: min(values(past), default=None),
    "less_own_mean": lambda past: s[-1] - statistics.mean(s) if (s := values(past)) else None,
    "periods_since_seen": lambda past: since(past, lambda x: True),
    "share_seen": lambda past: len(values(past)) / len(past),
    "periods_since_positive": lambda past: since(past, lambda x: x > 0),
    "entity_age": max,
}


def feature(kind, periods=WINDOW):
    if kind == "entity_age":
        return kind, {}
    return kind, "x", {"periods": periods if kind in ("min", "sum", "sd", "count") else 0}


@pytest.fixture(scope="module")
def frame():
    """Each entity has its own sort of number. There are gaps, nulls, copies and missing keys."""
    rng, size = np.random.default_rng(0), 24
    sorts = [
        rng.integers(-2, 3, size) * 30.0,
        rng.integers(-300, 300, size) / 100,
        rng.normal(size=size),
        rng.normal(size=size) * 1e-6,
        rng.normal(size=size) * 1e14,
        rng.normal(size=size) * 10.0 ** rng.integers(-20, 14, size),
        1e9 + rng.integers(0, 3, size) / 100,
        50_000.5 + rng.integers(-2, 3, size) / 1e5,
        np.full(size, 1 / 3),
        np.zeros(size),
        np.full(size, np.nan),
    ]
    x = np.where(rng.random(size * len(sorts)) < 0.25, np.nan, np.concatenate(sorts))
    cell = pl.int_range(len(x), eager=True)
    rows = pl.DataFrame({"id": cell // size, "t": cell % size - 5, "x": x}).fill_nan(None)
    rows = rows.sample(fraction=0.85, shuffle=True, seed=0)
    keyless = [rows.head(12).with_columns(pl.lit(None, pl.Int64).alias(k)) for k in ("id", "t")]
    return pl.concat([rows, rows.head(40), *keyless])


def scores(model, frame):
    return scores_of(model, frame)["score"].replace(NULL, None)


@pytest.mark.parametrize("kind", NAIVE)
def test_a_summary_equals_its_definition(model_of, frame, kind):
    known, expected = frame.drop_nulls(["id", "t"]).sort("t").rows(), []
    for entity, now, own in frame.rows():
        past = {0: own}
        if entity is not None and now is not None:
            past = {now - t: x for i, t, x in known if i == entity and t <= now}
        expected.append(None if (value := NAIVE[kind](past)) is None else float(value))
    found = scores(model_of(frame, feature(kind)), frame).to_list()
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-12, 2e-15)
    plain = frame["id"].is_in([8, 9]).fill_null(False).arg_true()  # whose values never change
    assert kind == "sum" or [found[row] for row in plain] == [expected[row] for row in plain]


@pytest.mark.parametrize("kind", NAIVE)
def test_a_summary_has_the_same_bits_in_sql(database, model_of, frame, kind):
    database.check(model_of(frame, feature(kind)), frame)


def test_the_other_dialects_parse(parses, model_of, frame):
    parses(model_of(frame, *map(feature, NAIVE)))


@pytest.mark.parametrize("kind", NAIVE)
def test_other_entities_and_later_periods_change_nothing(model_of, frame, kind):
    model, rows = model_of(frame, feature(kind)), frame.drop_nulls(["id", "t"])
    huge = rows.filter(id=2).with_columns(pl.col("id") - 9, pl.col("x") * 1e300)
    together = scores(model, pl.concat([rows, huge]))[: rows.height]
    for entity in range(8):
        own = (rows["id"] == entity) & (rows["t"] < 9)
        assert scores(model, rows.filter(own)).to_list() == together.filter(own).to_list()


def test_an_sd_or_a_sum_is_the_one_that_a_calculator_gives(model_of):
    rows = pl.DataFrame(
        {"id": [1] * 6, "t": range(6), "x": [0.1, 0.2, 0.3, 7000.1, 7000.2, 7000.3]}
    )
    assert scores(model_of(rows, feature("sd", 3)), rows).gather([2, 5]).to_list() == [0.1, 0.1]
    assert scores(model_of(rows, feature("sum", 2)), rows).gather([1, 4]).to_list() == [
        0.3,
        14000.3,
    ]


@pytest.mark.parametrize("size", [1e18, 1e30, 1e90])
def test_a_huge_value_is_summarised_closely(database, model_of, size):
    x = np.append(np.random.default_rng(0).random(8), [0.7] * 4) * size
    rows = pl.DataFrame({"id": [1] * 12, "t": range(12), "x": x})
    model = model_of(rows, feature("sd"))
    expected = [statistics.stdev(x[t - 3 : t + 1].tolist()) for t in range(3, 12)]
    assert scores(model, rows)[3:].to_list() == pytest.approx(expected, rel=1e-9)
    database.check(model, rows, tolerance=1e-9)


@pytest.mark.parametrize("kind", ["min", "sd", "count"])
def test_a_longer_window_takes_no_more_sql(model_of, frame, kind):
    short, long = (
        scoring_query(model_of(frame, feature(kind, periods)), "duckdb", "t")
        for periods in (3, 5000)
    )
    assert long.count(" OVER ") == short.count(" OVER ")
    assert len(long) < 1.05 * len(short)
