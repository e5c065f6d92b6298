"""The search takes the path of brute-force refitting."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.selection import builders, reference
from tests.selection.builders import CASES, factors, feature_names, run_linear, sampled


def assert_brute_force(run, frame, threshold, max_terms, interactions=2):
    terms = reference.candidates(feature_names(frame), interactions)
    path = reference.stepwise(sampled(run, frame), terms, threshold, max_terms)
    assert run.manifest["candidates"] == len(terms)
    assert factors(run.steps) == [entry.factors for entry in path]
    assert factors(run.terms) == [(), *factors(run.steps)]
    assert run.steps["action"].to_list() == ["add"] * len(path)
    assert_allclose(run.steps["t"], [entry.t for entry in path], rtol=1e-7)
    assert_allclose(run.steps["threshold"], [entry.threshold for entry in path], rtol=1e-12)
    return path


@pytest.mark.parametrize("case", CASES)
def test_the_adaptive_path_is_brute_forces(tmp_path, case):
    build, settings = CASES[case]
    frame = build(0)
    run = run_linear(tmp_path, frame, selection={"max_terms": 12}, **settings)
    count = len(reference.candidates(feature_names(frame)))
    assert len(assert_brute_force(run, frame, reference.adaptive(count), 12)) >= 2


@pytest.mark.parametrize(
    ("case", "variance"),
    [
        ("gaussian", "sandwich"),
        ("heavy_tails", "binomial"),
        ("sparse_flags", "binomial"),
        ("large_offset", "sandwich"),
        ("clustered", "clustered"),
    ],
)
def test_a_long_path_through_weak_terms_is_brute_forces(tmp_path, case, variance):
    build, settings = CASES[case]
    frame = build(2)
    run = run_linear(tmp_path, frame, selection={"threshold": 1.0, "max_terms": 12}, **settings)
    path = assert_brute_force(run, frame, lambda _: 1.0, 12)
    assert len(path) >= 6
    assert variance in {entry.variance for entry in path}


def test_a_winner_far_down_the_order_by_drop_is_found(tmp_path):
    """Each decoy covers a few events alone: a large drop, but a small t."""
    rng = np.random.default_rng(0)
    x = builders.normals(rng, "ab", 8_000)
    frame = builders.table(rng, x, -3.7 + 0.35 * x["a"])
    events = np.flatnonzero(frame["y"].to_numpy())
    decoys = {
        f"flag{k:02}": np.isin(frame["id"], rng.choice(events, 5, replace=False)) * 1.0
        for k in range(20)
    }
    frame = frame.with_columns(**decoys)
    run = run_linear(tmp_path, frame, selection={"threshold": 3.0, "max_terms": 2})
    path = assert_brute_force(run, frame, lambda _: 3.0, 2)
    assert path[0].factors == ("a",)
    assert path[0].place > 50


@pytest.mark.parametrize(
    ("rule", "squared"),
    [
        ("aic", lambda rows, count: 2),
        ("bic", lambda rows, count: np.log(rows)),
        ("ric", lambda rows, count: 2 * np.log(count)),
    ],
)
def test_named_thresholds_count_sampled_rows_and_all_candidates(tmp_path, rule, squared):
    frame = builders.gaussian(2)
    run = run_linear(tmp_path, frame, selection={"threshold": rule, "max_terms": 4})
    threshold = np.sqrt(squared(run.sample.height, 35))
    assert assert_brute_force(run, frame, lambda _: threshold, 4)


def test_main_effects_alone_on_every_row(tmp_path):
    frame = builders.gaussian(3, rows=5_000)
    run = run_linear(
        tmp_path,
        frame,
        features={"interactions": 1},
        sample={"non_event_rate": 1.0},
        selection={"threshold": 0.0},
    )
    assert len(assert_brute_force(run, frame, lambda _: 0.0, 7, interactions=1)) == 7


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_units_of_the_columns_do_not_change_a_deep_search(tmp_path, unit):
    rng = np.random.default_rng(0)
    x = {f"x{k}": rng.standard_t(2, 6000) for k in range(30)}
    frame = builders.table(rng, x, -4 + np.arcsinh(x["x0"]))
    rescaled = frame.with_columns(pl.col(list(x)) * unit)
    settings = {"selection": {"threshold": 2.2, "max_terms": 8}}
    plain, other = (run_linear(tmp_path, data, **settings).steps for data in (frame, rescaled))
    assert plain.height == 8
    assert factors(plain) == factors(other)
