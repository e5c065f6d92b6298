"""Tails, triples and the false discovery rate."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard
from scipy.stats import norm
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

from tests.selection import builders
from tests.selection.builders import factors, run_linear, run_logistic

MODELS = ["linear", "logistic"]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (lambda x: 1.5 * np.abs(x), {"low(a)", "high(a)"}),
        (lambda x: 2.2 * np.maximum(x - 0.8, 0), {"high(a)"}),
    ],
    ids=["u_shape", "threshold"],
)
def test_tails_find_a_shape_that_a_slope_misses(tmp_path, shape, expected):
    rng = np.random.default_rng(0)
    x = builders.normals(rng, "abc", 20_000)
    frame = builders.table(rng, x, -4.8 + shape(x["a"]))
    features = {"scale": "rank", "tails": True, "interactions": 1}
    run = run_logistic(tmp_path, frame, features=features, selection={"threshold": 3.0})
    assert set(run.terms["term"][1:]) == expected
    assert (run.terms["estimate"][1:] > 0).all()
    assert run.metrics["auc"].item() > roc_auc_score(frame["y"], shape(x["a"])) - 0.02


@pytest.mark.parametrize("model", MODELS)
def test_a_triple_grows_from_a_pair_and_is_counted_in_the_threshold(tmp_path, model):
    rng = np.random.default_rng(0)
    x = {name: (rng.random(20_000) < 0.4) * 1.0 for name in "abcdefgh"}
    frame = builders.table(rng, x, -4.5 + 3 * x["a"] * x["b"] * x["c"])
    selection = {"model": model, "threshold": "ric", "backward": True}
    run = run_linear(tmp_path, frame, features={"interactions": 3}, selection=selection)
    assert factors(run.terms) == [(), ("a", "b", "c")]
    assert run.terms["term"][1] == "a * b * c"

    added = run.steps.filter(action="add")
    pairs = [term for term in factors(added) if len(term) == 2]
    searched = 8 + 36 + len({tuple(sorted((*pair, name))) for pair in pairs for name in x})
    assert pairs
    assert run.manifest["candidates"] == searched
    assert added["threshold"][-1] == pytest.approx(np.sqrt(2 * np.log(searched)))
    inside = x["a"] * x["b"] * x["c"]
    estimates = run.terms["estimate"].to_numpy()
    assert_allclose(run.score(frame)["score"], estimates[0] + estimates[1] * inside)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("planted", "count"),
    [
        ([4.0, 3.5, 2.9, 2.0], 3),
        ([2.7] * 6 + [1.5], 6),
        ([4.0, 2.65, 2.65, 2.65, 2.65], 5),
        ([2.7, 2.6], 0),
    ],
    ids=["each_in_turn", "only_together", "after_a_gap", "none"],
)
def test_fdr_is_benjamini_hochberg_on_an_orthogonal_design(tmp_path, model, planted, count):
    """Each of 32 patterns has 400 rows, and as many events as give the planted z-scores."""
    signs = hadamard(32)[:, 1:].astype(float)
    effects = np.append(planted, np.zeros(31 - len(planted))) * np.sqrt(0.25 / 12_800)
    events = np.round(400 * (0.5 + signs @ effects))
    x, y = np.repeat(signs, 400, axis=0), (np.arange(400) < events[:, None]).ravel()
    frame = pl.DataFrame(x, [f"x{k:02}" for k in range(31)]).with_columns(y=y).with_row_index("id")
    z = (y - y.mean()) @ x / np.sqrt(len(y) * y.var())
    rejected = multipletests(2 * norm.sf(np.abs(z)), alpha=0.06, method="fdr_bh")[0]
    run = run_linear(
        tmp_path,
        frame,
        features={"interactions": 1},
        sample={"non_event_rate": 1.0},
        selection={"model": model, "threshold": "fdr", "fdr_level": 0.06, "backward": True},
    )
    assert rejected.sum() == count
    assert set(run.terms["term"][1:]) == {f"x{k:02}" for k in np.flatnonzero(rejected)}
