"""Inputs that mislead or break a plain stepwise regression."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.selection import builders, reference
from tests.selection.builders import factors, run_linear, run_pinned, sampled

RARE = {"sample": {"non_event_rate": 0.025}, "selection": {"threshold": 3.0}}


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    """Noise with an event rate of 0.075%, and its sample."""
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"id": np.arange(120_000), "x": rng.normal(size=120_000)})
    frame = frame.with_columns(y=pl.col("id") < 90)
    return frame, run_pinned(tmp_path_factory.mktemp("rare"), frame, **RARE).sample.sort("id")


@pytest.fixture(params=["linear", "logistic"])
def either(request):
    return RARE | {"selection": RARE["selection"] | {"model": request.param}}


def flagging(rare, label, count):
    frame, sample = rare
    ids = sample.filter(pl.col("label") == label)["id"].head(count).to_list()
    return frame.with_columns(flag=pl.col("id").is_in(ids).cast(pl.Float64))


def flag_outside_intercept(sample):
    """Return the flag less its mean, and the residuals of the intercept-only model."""
    columns = (sample.rows["flag"].to_numpy(), sample.y)
    return (column - np.average(column, weights=sample.w) for column in columns)


def test_a_flag_on_two_events_alone_is_not_selected(tmp_path, rare, either):
    frame = flagging(rare, label=1, count=2)
    run = run_pinned(tmp_path, frame, **either)
    sample = sampled(run, frame)
    (z, e), w = flag_outside_intercept(sample), sample.w
    homoscedastic_t = (w * z) @ e / np.sqrt(np.average(e**2, weights=w) * (w**2 @ z**2))
    assert homoscedastic_t > 40
    assert run.manifest["features"] == 2
    assert factors(run.terms) == [()]


def test_a_flag_on_25_non_events_alone_is_not_selected(tmp_path, rare, either):
    frame = flagging(rare, label=0, count=25)
    run = run_pinned(tmp_path, frame, **either)
    sample = sampled(run, frame)
    z, e = flag_outside_intercept(sample)
    scores = sample.w * z * e
    assert scores.sum() / np.linalg.norm(scores) < -4  # the sandwich alone would let it in
    assert run.manifest["features"] == 2
    assert factors(run.terms) == [()]


def test_a_flag_on_many_events_is_selected(tmp_path, rare, either):
    assert factors(run_pinned(tmp_path, flagging(rare, 1, 25), **either).steps) == [("flag",)]


def test_duplicate_constant_and_null_columns_are_ignored_and_listed(tmp_path):
    frame = builders.gaussian(7)
    padded = frame.with_columns(twin="a", constant=0.1, empty=pl.lit(None, pl.Float64))
    plain, run = run_pinned(tmp_path, frame), run_pinned(tmp_path, padded)
    assert set(run.manifest["ignored_features"]) == {"twin", "constant", "empty"}
    assert ("a",) in factors(plain.terms)
    assert factors(run.terms) == factors(plain.terms)
    assert_allclose(run.terms["t"], plain.terms["t"], rtol=1e-9)


def test_collinear_candidates_never_enter_even_with_no_threshold(tmp_path):
    frame = builders.sparse_flags(8).select("id", "y", "a", "b", "c")
    frame = frame.with_columns(d=1 - pl.col("a"), e=0.1 * pl.col("b") + 0.7 * pl.col("c"))
    run = run_linear(tmp_path, frame, selection={"threshold": 0.0})
    sample = sampled(run, frame)
    span = np.linalg.matrix_rank(sample.matrix([(), *reference.candidates("abcde")]))
    assert run.terms.height == np.linalg.matrix_rank(sample.matrix(factors(run.terms))) == span
    assert run.terms["se"].is_finite().all()


def test_noise_gives_an_intercept_complete_tables_and_a_warning(tmp_path):
    rng = np.random.default_rng(0)
    x = {f"flag{k}": (rng.random(20_000) < 0.02) * 1.0 for k in range(30)}
    x |= {f"tail{k}": rng.standard_t(2, 20_000) for k in range(30)}
    run = run_linear(
        tmp_path, builders.table(rng, x, np.full(20_000, -4.5)), split={"by": "entity"}
    )
    rate = np.average(run.sample["label"], weights=run.sample["weight"])
    assert run.terms["term"].to_list() == ["(intercept)"]
    assert run.terms["estimate"].item() == pytest.approx(rate)
    assert run.steps.is_empty()
    assert {"step", "term", "t", "threshold", "validation_loss"} <= set(run.steps.columns)
    assert any("only an intercept" in warning for warning in run.manifest["warnings"])
    assert run.metrics["auc"].to_list() == [0.5, 0.5]
    assert_allclose(run.lift["lift"], 1)
    assert_allclose(run.calibration["predicted"], [rate, rate])


def test_lasting_noise_is_not_selected_when_one_event_labels_many_rows(tmp_path):
    rng = np.random.default_rng(0)
    x = {f"trait{k}": np.repeat(rng.normal(size=600), 30) for k in range(20)}
    frame = builders.table(rng, x, np.full(18_000, -5.0))
    frame = frame.with_columns(id=pl.col("id") // 30, month=pl.col("id") % 30 + 1)
    run = run_linear(tmp_path, frame, data={"horizon": 12})
    assert factors(run.terms) == [()]

    rows = sampled(run, frame).rows.with_columns(id=pl.int_range(pl.len()))
    terms = reference.candidates(list(x))
    assert reference.stepwise(reference.Sampled(rows), terms, reference.adaptive(len(terms)), 1)


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_a_lasting_flag_that_misses_a_few_entities_events_is_not_selected(tmp_path, model):
    """Each flag marks about 30 of 1,500 entities, and so by chance often none with an event."""
    rng = np.random.default_rng(0)
    x = {f"flag{k}": np.repeat(rng.random(1_500) < 0.02, 24) * 1.0 for k in range(60)}
    frame = builders.table(rng, x, np.full(36_000, -5.3))
    frame = frame.with_columns(id=pl.col("id") // 24, month=pl.col("id") % 24 + 1)
    settings = {"features": {"interactions": 1}, "sample": {"non_event_rate": 0.3}}
    run = run_linear(tmp_path, frame, data={"horizon": 12}, selection={"model": model}, **settings)
    rows = sampled(run, frame).rows
    assert any(rows.filter(pl.col(name) == 1)["label"].sum() == 0 for name in x)
    assert factors(run.terms) == [()]


def test_a_column_that_equals_the_label_ends_the_search(tmp_path):
    frame = builders.gaussian(9).with_columns(outcome=pl.col("y") * 1.0)
    run = run_linear(tmp_path, frame, data={"trust": ["outcome"]})
    assert factors(run.steps) == [("outcome",)]
    assert_allclose(run.terms["estimate"], [0, 1], atol=1e-12)
    assert run.metrics["auc"].item() == 1
    assert 0 < run.metrics["log_loss"].item() < 0.01


def test_a_score_beyond_the_calibration_gets_the_nearest_probability(tmp_path):
    frame = builders.gaussian(10)
    run = run_linear(tmp_path, frame, features={"interactions": 1})
    seen = run.score(sampled(run, frame).rows)
    far = run.score(frame.head(2).with_columns(a=pl.Series([-1e9, 1e9])))
    assert far["score"][0] < seen["score"].min() < seen["score"].max() < far["score"][1]
    assert far["probability"].to_list() == [seen["probability"].min(), seen["probability"].max()]


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_change_the_path(tmp_path, unit):
    frame = builders.gaussian(11)
    plain = run_pinned(tmp_path, frame)
    run = run_pinned(tmp_path, frame.with_columns(pl.col("a", "c", "d") * unit))
    assert ("a",) in factors(plain.steps)
    assert factors(run.steps) == factors(plain.steps)
    assert_allclose(run.terms["t"], plain.terms["t"], rtol=1e-8)
