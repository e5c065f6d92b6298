"""Risk sampling keeps the risky non-events more often, and its weights undo that."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from tests.selection import builders, reference

RATE = 0.05
TRUTH = {"(intercept)": -5.5, "a": 1.5, "b": -0.8}


@pytest.fixture(scope="module")
def population(tmp_path_factory):
    rng = np.random.default_rng(0)
    x = builders.normals(rng, "ab", 100_000)
    odds = TRUTH["(intercept)"] + TRUTH["a"] * x["a"] + TRUTH["b"] * x["b"]
    frame, path = builders.table(rng, x, odds), tmp_path_factory.mktemp("risk") / "data.parquet"
    frame.write_parquet(path)
    pipeline = builders.LINEAR | {
        "data": {"path": str(path), "entity": "id", "event": "y"},
        "features": {"scale": "raw", "tails": False, "interactions": 1},
        "sample": {"non_event_rate": RATE, "method": "risk"},
        "selection": {"model": "logistic"},
    }
    return frame.with_columns(odds=odds), pipeline


@pytest.fixture(scope="module")
def run(population, tmp_path_factory):
    return rareselect.run(population[1], output=tmp_path_factory.mktemp("run"))


def test_weights_recover_the_count_of_each_band_of_risk(population, run):
    rows = population[0].join(run.sample, on="id", how="left")
    assert rows.filter(y=1)["weight"].unique().to_list() == [1]
    others, weight = rows.filter(y=0), pl.col("weight")
    bands = others.group_by(band=pl.col("odds").rank() * 5 // (pl.len() + 1)).agg(
        kept=weight.count() / pl.len(),
        z=(weight.sum() - pl.len()) / (weight * (weight - 1)).sum().sqrt(),
    )
    kept = bands.sort("band")["kept"]
    assert bands["z"].abs().max() < 3
    assert kept.mean() == pytest.approx(RATE, rel=0.05)
    assert kept[4] > 3 * RATE
    assert kept[0] == pytest.approx(RATE / 4, rel=0.2)
    assert others["weight"].max() == pytest.approx(4 / RATE)


def test_logistic_estimates_are_the_true_ones_within_their_errors(run):
    assert set(run.terms["term"]) == set(TRUTH)
    for term, estimate, se in run.terms["term", "estimate", "se"].iter_rows():
        assert abs(estimate - TRUTH[term]) < 3 * se < 0.2


def test_a_rerun_resumes_the_pilot_and_a_linear_fit_matches_the_populations(
    population, run, tmp_path
):
    frame, pipeline = population
    rareselect.run(pipeline, output=tmp_path)
    linear = rareselect.run(pipeline, output=tmp_path, overrides=["selection.model=linear"])
    assert {"pilot", "sample"} <= set(linear.manifest["resumed"])
    assert_frame_equal(linear.sample, run.sample)
    x = reference.product_matrix(frame, builders.factors(linear.terms))
    whole = reference.least_squares(x, frame["y"].to_numpy(), np.ones(frame.height))
    assert linear.terms.height == 3
    assert (
        np.abs(linear.terms["estimate"].to_numpy() - whole) < 3 * linear.terms["se"].to_numpy()
    ).all()

    redrawn = rareselect.run(pipeline, output=tmp_path, overrides=["sample.non_event_rate=0.02"])
    assert {"pilot", "sample"}.isdisjoint(redrawn.manifest["resumed"])
    assert redrawn.sample.height < 0.6 * run.sample.height


def test_memory_and_row_order_do_not_change_a_panels_sample(fit, panel):
    settings = {"sample": {"non_event_rate": 0.3, "method": "risk"}, "features": {"lags": [1]}}
    one = fit(panel, **settings)
    other = fit(panel.reverse(), files=3, compute={"memory_limit": "1MB"}, **settings)
    assert one.sample["weight"].n_unique() > 5
    assert_frame_equal(one.sample, other.sample, check_row_order=False)
    assert_frame_equal(one.terms, other.terms, rel_tol=1e-7)
