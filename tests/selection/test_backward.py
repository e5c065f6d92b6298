"""A term leaves when later ones make it redundant."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss, mean_squared_error

from tests.selection import builders, reference
from tests.selection.builders import factors, feature_names, run_linear, sampled

THRESHOLD = 2.0


def models_along(run):
    """The terms in the model before the first step, and after each."""
    models = [[]]
    for action, term in zip(run.steps["action"], factors(run.steps), strict=True):
        assert (term in models[-1]) == (action == "drop")
        models.append(
            [*models[-1], term] if action == "add" else [t for t in models[-1] if t != term]
        )
    return models


@pytest.fixture(scope="module", params=["linear", "logistic"])
def eliminated(request, tmp_path_factory):
    part = pl.when(pl.col("id") % 4 > 0).then(pl.lit("train")).otherwise(pl.lit("validation"))
    frame = builders.proxy(0, 24_000).with_columns(part=part)
    run = run_linear(
        tmp_path_factory.mktemp("backward"),
        frame,
        split={"by": "column", "column": "part"},
        selection={"model": request.param, "threshold": THRESHOLD, "backward": True},
    )
    return request.param, frame, run


def test_a_proxy_enters_first_and_leaves(eliminated):
    *_, run = eliminated
    assert run.steps.filter(term="p")["action"].to_list() == ["add", "drop"]
    assert run.steps["term"][0] == "p"
    assert {("a",), ("b",)} <= set(factors(run.terms))
    assert factors(run.terms) == [(), *models_along(run)[-1]]


def test_every_step_is_brute_forces_from_the_model_before_it(eliminated):
    kind, frame, run = eliminated
    sample, terms = sampled(run, frame), reference.candidates(feature_names(frame))
    models = models_along(run)

    def entry(model, choices, threshold):
        if kind == "linear":
            path = reference.stepwise(
                sample, model + choices, lambda _: threshold, len(model) + 1, model
            )
            return (path[0].factors, path[0].t) if path else None
        t, statistic = reference.score_tests(sample, model, choices)
        best = np.argmax(statistic * (np.abs(t) > threshold))
        return (choices[best], t[best]) if abs(t[best]) > threshold else None

    assert "drop add" in " ".join(run.steps["action"])
    for k, (term, t) in enumerate(zip(factors(run.steps), run.steps["t"], strict=True)):
        if run.steps["action"][k] == "add":
            assert entry(models[k], terms, THRESHOLD) == (term, pytest.approx(t, rel=1e-5))
        else:
            assert entry(models[k + 1], [term], 0) == (term, pytest.approx(t, abs=1e-5))
            assert abs(t) < THRESHOLD
    assert entry(models[-1], terms, THRESHOLD) is None


def test_each_steps_losses_are_those_of_refitting_its_model(eliminated):
    kind, frame, run = eliminated
    sample = sampled(run, frame)
    for model, step in zip(models_along(run)[1:], run.steps.iter_rows(named=True), strict=True):
        x = sample.matrix([(), *model])
        linear = kind == "linear"
        beta = (
            reference.least_squares(x, sample.y, sample.w)
            if linear
            else reference.glm(sample, x).params
        )
        for split in ("train", "validation"):
            rows = frame.filter(part=split)
            y, fit = rows["y"].to_numpy(), reference.product_matrix(rows, [(), *model]) @ beta
            loss = mean_squared_error(y, fit) if linear else log_loss(y, expit(fit))
            assert_allclose(step[f"{split}_loss"], loss, rtol=1e-6)


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_no_set_of_terms_is_visited_twice_among_near_copies(tmp_path, model):
    rng = np.random.default_rng(4)
    hidden = rng.normal(size=(3, 8_000))
    x = {f"x{k}": rng.normal(size=3) @ hidden + 0.4 * rng.standard_t(3, 8_000) for k in range(9)}
    frame = builders.table(rng, x, -4 + hidden[0] + 0.7 * hidden[1] * hidden[2])
    run = run_linear(
        tmp_path, frame, selection={"model": model, "threshold": 1.0, "backward": True}
    )
    models = models_along(run)
    assert (run.steps["action"] == "drop").sum() >= 2
    assert len(set(map(frozenset, models))) == len(models)
