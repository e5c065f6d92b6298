"""Estimates, standard errors and the calibration, against statsmodels and scikit-learn."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from statsmodels.regression.linear_model import WLS

from tests.selection import builders, reference
from tests.selection.builders import CASES, factors, run_linear, sampled


@pytest.fixture(scope="module", params=CASES)
def fitted(request, tmp_path_factory):
    build, settings = CASES[request.param]
    frame, selection = build(4), {"threshold": 1.5, "max_terms": 8}
    run = run_linear(tmp_path_factory.mktemp("fit"), frame, selection=selection, **settings)
    sample = sampled(run, frame)
    assert run.terms.height > 3
    assert sample.events_repeat == (request.param == "clustered")
    return run, sample


def conditioned(run, sample):
    return reference.conditioned(sample.matrix(factors(run.terms)))


def test_estimates_and_sandwich_errors_are_statsmodels(fitted):
    run, sample = fitted
    x, back = conditioned(run, sample)
    model = WLS(sample.y, x, weights=sample.w)
    if sample.events_repeat:
        groups = {"groups": sample.entity, "use_correction": False}
        result = model.fit(cov_type="cluster", cov_kwds=groups)
    else:
        result = model.fit(cov_type="HC0")
    estimate, se = back @ result.params, np.sqrt(np.diag(back @ result.cov_params() @ back.T))
    assert_allclose(run.terms["estimate"], estimate, rtol=1e-8)
    assert_allclose(run.terms["se"], se, rtol=1e-8)
    assert_allclose(run.terms["t"], estimate / se, rtol=1e-8)
    assert run.manifest["standard_errors"] == ("clustered" if sample.events_repeat else "HC0")


def test_homoscedastic_errors_are_the_papers(fitted):
    """s² (X'WX)⁻¹ X'W²X (X'WX)⁻¹"""
    run, sample = fitted
    (x, back), w = conditioned(run, sample), sample.w
    residual = sample.y - x @ reference.least_squares(x, sample.y, w)
    variance = np.average(residual**2, weights=w) * len(x) / (len(x) - x.shape[1])
    bread = back @ np.linalg.inv((x.T * w) @ x)
    se = np.sqrt(variance * np.diag(bread @ ((x.T * w**2) @ x) @ bread.T))
    assert_allclose(run.terms["se_homoscedastic"], se, rtol=1e-8)
    assert_allclose(run.terms["t_homoscedastic"], run.terms["estimate"] / se, rtol=1e-8)


def test_probabilities_are_the_weighted_isotonic_fit_but_never_certain(fitted):
    run, sample = fitted
    scores = run.score(sample.rows)
    expected = reference.calibrated(scores["score"].to_numpy(), sample.y, sample.w)
    probability, inner = scores["probability"].to_numpy(), (expected > 0) & (expected < 1)
    assert len(np.unique(expected[inner])) > 2
    if sample.events_repeat:  # each step is then drawn a little towards the one below
        assert (probability[inner] <= expected[inner] * (1 + 1e-9)).all()
    assert_allclose(probability[inner], expected[inner], rtol=0.1 if sample.events_repeat else 1e-9)
    assert probability.min() > 0
    assert probability.max() < 1
    assert scores.sort("score")["probability"].is_sorted()


def test_without_sampling_homoscedastic_errors_are_ordinary_ones(tmp_path):
    frame = builders.gaussian(5, rows=4_000)
    run = run_linear(tmp_path, frame, sample={"non_event_rate": 1.0})
    result = WLS(frame["y"].to_numpy(), reference.product_matrix(frame, factors(run.terms))).fit()
    assert run.terms.height > 1
    assert_allclose(run.terms["se_homoscedastic"], result.bse, rtol=1e-8)


def test_weights_are_not_frequencies(tmp_path):
    """Labels 1, 1, 0, 0 with weights 1, 1, 40, 40. As frequencies they would give 0.017035."""
    settings = {"sample": {"non_event_rate": 0.025}, "selection": {"max_terms": 0}}
    frame = pl.DataFrame({"id": range(500), "x": range(500)}).with_columns(y=pl.col("id") < 2)
    kept = run_linear(tmp_path, frame, **settings).sample["id"].sort().head(4).to_list()
    run = run_linear(tmp_path, frame.filter(pl.col("id").is_in(kept)), **settings)
    assert run.sample.sort("id")["weight"].to_list() == [1, 1, 40, 40]
    assert run.terms["estimate"].item() == pytest.approx(2 / 82)
    assert run.terms["se"].item() == pytest.approx(0.023795, abs=5e-7)
