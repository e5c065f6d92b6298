"""The logistic model against statsmodels, a brute-force search and a plain Firth fit."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from rareselect.errors import DataError
from tests.selection import builders, internals, reference
from tests.selection.builders import CASES, factors, feature_names, run_logistic, sampled

# A number is the same threshold for main effects and for products.
WEAK = {"threshold": 1.2, "max_terms": 8}


@pytest.fixture(scope="module", params=CASES)
def fitted(request, tmp_path_factory):
    build, settings = CASES[request.param]
    frame = build(5)
    run = run_logistic(tmp_path_factory.mktemp("fit"), frame, selection=WEAK, **settings)
    sample = sampled(run, frame)
    assert run.terms.height > 4
    assert sample.events_repeat == (request.param == "clustered")
    return run, sample, feature_names(frame)


def warned(run, text):
    return [warning for warning in run.manifest["warnings"] if text in warning]


def assert_brute_force(run, sample, names, threshold, max_terms):
    path = reference.logistic_stepwise(sample, reference.candidates(names), threshold, max_terms)
    assert factors(run.steps) == [term for term, _ in path]
    assert_allclose(run.steps["t"], [t for _, t in path], rtol=1e-5)


def test_estimates_and_errors_are_statsmodels_with_the_offset(fitted):
    run, sample, _ = fitted
    x, back = reference.conditioned(sample.matrix(factors(run.terms)))
    groups = {"groups": sample.entity, "use_correction": False}
    clustered = {"cov_type": "cluster", "cov_kwds": groups}
    robust = reference.glm(sample, x, **clustered if sample.events_repeat else {"cov_type": "HC0"})
    assert not warned(run, "Firth")
    assert_allclose(run.terms["estimate"], back @ robust.params, rtol=1e-5)
    for column, result in (("se", robust), ("se_homoscedastic", reference.glm(sample, x))):
        expected = np.sqrt(np.diag(back @ result.cov_params() @ back.T))
        assert_allclose(run.terms[column], expected, rtol=1e-5)


def test_the_path_is_that_of_testing_every_candidate(fitted):
    assert_brute_force(*fitted, **WEAK)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Too many pairs to test exactly. Factors away from zero make a pair resemble them."""
    rng = np.random.default_rng(0)
    names = [f"x{k:02}" for k in range(64)]
    x = builders.normals(rng, names, 10_000)
    a, b, c, d, e, f = (x[name] for name in names[:6])
    odds = -4 + 0.8 * (a - b) + 0.5 * a * b + 0.5 * c * d + 0.6 * e + 1.2 * (e > 0.5) * (f > 0.5)
    frame = builders.table(rng, x, odds).with_columns(
        pl.col(names[:2] + names[6:30]) + 3, pl.col(names[5], *names[50:]).gt(0.5) * 1.0
    )
    settings = {"selection": {"threshold": 3.0, "max_terms": 7}}
    return frame, settings, run_logistic(tmp_path_factory.mktemp("wide"), frame, **settings)


def test_the_gram_screen_keeps_the_winner_of_every_step(wide):
    frame, settings, run = wide
    assert run.manifest["candidates"] == 2144
    assert sum(len(term) == 2 for term in factors(run.steps)) >= 3
    assert_brute_force(run, sampled(run, frame), feature_names(frame), **settings["selection"])


def test_the_gram_screen_is_the_same_in_tiles_and_on_disk(tmp_path, monkeypatch, wide):
    frame, settings, expected = wide
    settings = {"selection": settings["selection"] | {"max_terms": 4}}
    internals.use_tiles(monkeypatch, 24)
    _, saved = internals.count_chunks(monkeypatch)
    run = run_logistic(tmp_path, frame, **settings, **internals.SOME_ON_DISK)
    assert len(saved) > 1
    assert factors(run.steps) == factors(expected.steps)[:4]
    assert any(len(term) == 2 for term in factors(run.steps))
    assert_allclose(run.steps["t"], expected.steps["t"][:4], rtol=1e-8)


@pytest.mark.parametrize("blur", [0.0, 0.05], ids=["flag", "number"])
def test_a_column_that_gives_the_label_away_is_named_and_gets_firths_fit(tmp_path, blur):
    frame = builders.gaussian(9).with_columns(outcome=pl.col("y") + blur * pl.col("g")).drop("g")
    with pytest.raises(DataError, match='"outcome" looks like a leak'):
        run_logistic(tmp_path, frame)
    run = run_logistic(tmp_path, frame, data={"trust": ["outcome"]}, selection={"backward": True})
    assert warned(run, "Firth")
    assert "outcome" in factors(run.steps)[0]
    expected = reference.firth(sampled(run, frame), factors(run.terms))
    assert_allclose(run.terms["estimate"], expected, rtol=1e-4)
    assert run.terms["se"].is_between(0.1, 100).all()
    assert run.metrics["auc"].item() == 1


@pytest.mark.parametrize("label", [0, 1])
def test_a_flag_with_only_one_kind_of_row_gets_firths_fit(tmp_path, label):
    flag = (pl.col("y") == label) & (pl.col("g") > 0.7)
    frame = builders.gaussian(9).with_columns(g=flag.cast(pl.Float64))
    settings = {"data": {"trust": ["g"] * label}, "features": {"interactions": 1}}
    run = run_logistic(tmp_path, frame, selection={"backward": True}, **settings)
    assert {("a",), ("b",), ("g",)} <= set(factors(run.terms))
    marked = sampled(run, frame).rows["g"].sum()
    named = [f'"g" marks {marked:.0f} sampled rows' in text for text in warned(run, "Firth")]
    assert named == [True] * label
    separating = run.terms.drop_nulls("separates").select("term", "separates")
    assert separating.rows() == [("g", "events" if label else "non-events")]
    expected = reference.firth(sampled(run, frame), factors(run.terms))
    assert_allclose(run.terms["estimate"], expected, rtol=1e-4)
    assert run.terms.filter(term="g")["se"].item() > 1


def test_firths_fit_converges_where_terms_rest_on_one_row_each(tmp_path):
    frame = builders.gaussian(9)
    first, second = frame.filter(y=0)["id"][:2]
    frame = frame.with_columns(f=(pl.col("id") == first) * 1.0, g=(pl.col("id") == second) * 1.0)
    settings = {
        "sample": {"non_event_rate": 1.0},
        "selection": {"force": ["a", "f", "g"], "max_terms": 3},
    }
    run = run_logistic(tmp_path, frame, features={"interactions": 1}, **settings)
    sample = sampled(run, frame)
    matrix = sample.matrix(factors(run.terms))
    risk = 1 / (1 + np.exp(-matrix @ run.terms["estimate"].to_numpy()))
    # Firth's penalty adds half an event and half a non-event to a row with a term of its own.
    assert_allclose(risk[(sample.rows["f"] + sample.rows["g"]).to_numpy() > 0], 0.25, atol=1e-4)


def test_of_two_separating_terms_only_the_one_that_marks_events_is_a_warning(tmp_path):
    frame = builders.gaussian(9).with_columns(
        f=((pl.col("y") == 0) & (pl.col("f") > 0.7)) * 1.0,
        g=((pl.col("y") == 0) | (pl.col("g") < 1)) * 1.0,  # its zeros are the events
    )
    settings = {"data": {"trust": ["g"]}, "features": {"interactions": 1}}
    run = run_logistic(tmp_path, frame, selection={"force": ["f"]}, **settings)
    separating = run.terms.drop_nulls("separates").select("term", "separates")
    assert separating.rows() == [("f", "non-events"), ("g", "events")]
    (warning,) = warned(run, "Firth")
    assert f'"g" marks {(frame["g"] == 0).sum()} sampled rows' in warning


@pytest.mark.parametrize("outlier", [1e3, 1e6])
def test_one_huge_value_on_an_event_is_not_separation(tmp_path, outlier):
    frame = builders.gaussian(9)
    first = pl.col("id") == frame.filter(y=1)["id"][0]
    frame = frame.with_columns(a=pl.when(first).then(outlier).otherwise("a"))
    run = run_logistic(tmp_path, frame, features={"interactions": 1}, selection={"threshold": 0.0})
    without = sampled(run, frame.filter(~first))
    expected = reference.glm(without, without.matrix(factors(run.terms))).params
    assert ("a",) in factors(run.terms)
    assert not warned(run, "Firth")
    assert_allclose(run.terms["estimate"], expected, atol=1e-5)
