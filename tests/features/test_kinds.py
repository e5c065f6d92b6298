"""What a feature costs, and what it takes to add a kind."""

import tracemalloc
from fractions import Fraction

import duckdb
import numpy as np
import polars as pl
import pytest
from sqlglot import exp

from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.features.kinds import KINDS, Window
from rareselect.panel.keys import Keys
from rareselect.panel.rows import PanelSpec
from rareselect.panel.timeline import reduce_windows
from rareselect.source.values import Column
from tests.support import indexed


def window(frame, kind, periods):
    catalog, spec = Catalog.of([Column("x", "number")]), PanelSpec(Keys("id", "t"), ("x",))
    block, places, *_ = indexed(frame, spec)
    places = places.astype(np.int64)
    return Calculator(block, catalog, places).values(catalog.add(kind, "x", periods=periods))


@pytest.mark.parametrize("periods", [2, 3, 7, 16, 33, 500])
def test_windows_equal_exact_arithmetic_on_the_printed_values(periods):
    rng = np.random.default_rng(periods)
    cells = rng.permutation(300)[:220]
    x = np.where(rng.random(220) < 0.2, np.nan, rng.integers(-300, 300, 220) / 100)
    frame = pl.DataFrame({"id": cells // 100, "t": cells % 100, "x": x})
    seen = [
        x[(cells // 100 == cell // 100) & (cells <= cell) & (cells > cell - periods) & ~np.isnan(x)]
        for cell in cells
    ]
    means = [float(sum(Fraction(str(v)) for v in w) / len(w)) if len(w) else np.nan for w in seen]
    np.testing.assert_array_equal(window(frame, "mean", periods), means)
    np.testing.assert_array_equal(
        window(frame, "max", periods), [max(w, default=np.nan) for w in seen]
    )


@pytest.mark.parametrize("size", [1e-30, 1e-7, 1, 1e9, 1e30])
def test_a_mean_is_accurate_at_any_size(size):
    x = np.random.default_rng(0).random(50) * size
    expected = [x[max(0, t - 4) : t + 1].mean() for t in range(50)]
    found = window(pl.DataFrame({"id": 1, "t": range(50), "x": x}), "mean", 5)
    np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize("kind", ["mean", "max", "min", "sd", "count"])
def test_a_longer_window_takes_no_more_memory(kind):
    frame, peaks = pl.DataFrame({"id": 1, "t": range(20_000), "x": np.arange(20_000) / 7}), []
    for periods in (5, 5000):
        tracemalloc.start()
        window(frame, kind, periods)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_longer_window_takes_no_more_sql(fit_all, panel):
    short, long = (fit_all(panel, {"windows": [n]}).sql("duckdb", "t") for n in (3, 5000))
    assert 0 < long.count(" OVER ") <= short.count(" OVER ")
    assert len(long) < 1.1 * len(short)


@pytest.mark.parametrize("count", [30, 400])
def test_derived_values_that_read_one_another_cost_no_more_than_their_text(fit, panel, count):
    derived = {"d0": "x + 1", "d1": "x * 2"}
    derived |= {f"d{k}": f"greatest(d{k - 1}, d{k - 2})" for k in range(2, count)}
    derived["last"] = f"d{count - 1} * coalesce(y, 3)"
    rows = panel.with_columns(event=(pl.col("x") * pl.col("y").fill_null(3) > 6) * 1)
    features = {"derived": derived, "interactions": 1, "exclude": ["d*"]}
    run = fit(rows, data={"horizon": 0}, features=features)
    assert "last" in run.terms["term"]
    query = run.sql("duckdb", "rows")
    assert len(query) < 400 * count + 20_000
    found = duckdb.sql(query).pl().sort("id", "t")["score"]
    np.testing.assert_allclose(found, run.score(rows.sort("id", "t"))["score"], atol=1e-9)


def test_a_new_kind_is_one_object(fit_all, panel, feature_values, monkeypatch):
    class Min(Window):
        def value(self, feature, rows):
            return reduce_windows(
                np.fmin, rows.everywhere(feature.source), *rows.window(feature.periods)
            )

        def sql(self, feature, query):
            value = query.number(feature.source)
            return query.history.window(exp.Min, value, feature.periods, value)

    monkeypatch.setitem(KINDS, "lowest", Min())
    card = {"enabled": True, "guide": "none", "max_terms": 1, "signs": {"lowest(x, 3)": "+"}}
    run, rows = fit_all(panel, {"windows": [3]}, scorecard=card), panel.sort("id", "t")
    expected = rows.select(pl.col("x").rolling_min_by("t", "3i").over("id"))["x"]
    assert feature_values(run, "lowest(x, 3)", rows) == expected.to_list()
    found = duckdb.sql(run.sql("duckdb", "rows", "stepwise")).pl().sort("id", "t")["score"]
    np.testing.assert_allclose(found, run.score(rows)["score"], atol=1e-9)
