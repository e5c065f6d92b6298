"""Features as scoring computes them, and as the fit saw them, against row-by-row definitions."""

import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from rareselect.features.scales import rank_input, raw_input

HISTORY = {
    "lags": [1, 3],
    "changes": [2],
    "windows": [3],
    "ratios": [["x", "y"]],
    "derived": {"product": "x * y"},
}


def naive_features(frame, carry):
    """Return each feature's function of (id, t), by its name."""
    rows = {(row["id"], row["t"]): row for row in frame.iter_rows(named=True)}

    def column(name):
        return lambda i, t: rows.get((i, t), {}).get(name)

    def both(first, second, combine):
        def value(i, t):
            a, b = first(i, t), second(i, t)
            return None if a is None or b is None else combine(a, b)

        return value

    def lag(source, periods):
        return lambda i, t: source(i, t - periods)

    def window(source, size, reduce):
        def value(i, t):
            seen = [v for back in range(size) if (v := source(i, t - back)) is not None]
            return reduce(seen) if seen and (i, t) in rows else None

        return value

    x, y, kind = column("x"), column("y"), column("kind")
    bases = {
        "x": x,
        "y": y,
        "x / y": both(x, y, lambda a, b: a / b if b else None),
        "product": both(x, y, lambda a, b: a * b),
    }
    features = dict(bases)
    for name, source in bases.items():
        features[f"mean({name}, 3)"] = window(source, 3, lambda seen: sum(seen) / len(seen))
        features[f"max({name}, 3)"] = window(source, 3, max)
        if carry and name != "x":
            name, source = f"last({name})", window(source, 99, lambda seen: seen[0])
            features[name] = source
        features |= {f"lag({name}, {periods})": lag(source, periods) for periods in (1, 3)}
        features[f"change({name}, 2)"] = both(source, lag(source, 2), lambda a, b: a - b)
    for name, source in list(features.items()):
        features[f"{name} is missing"] = lambda i, t, source=source: source(i, t) is None
    for level in "abc":
        features[f"kind = '{level}'"] = lambda i, t, level=level: kind(i, t) == level
    return features


@pytest.mark.parametrize("carry", [False, True])
def test_fit_scores_and_metrics_use_the_naive_features(fit_all, ragged, naive_labels, carry):
    frame = ragged(seed=5 + carry, entities=400)
    settings = HISTORY | {"carry_forward": carry}
    run = fit_all(frame, settings, files=3, sample={"non_event_rate": 0.3})
    names = [name for (name,) in run.terms["factors"][1:].to_list()]
    kinds = {name.partition("(")[0] for name in names}
    assert kinds >= {"lag", "change", "mean", "max", "x / y", "product"}
    assert ("last" in kinds) == carry

    features, keys = naive_features(frame, carry), frame.select("id", "t").rows()
    place = {key: row for row, key in enumerate(keys)}
    design = np.array([[1, *(features[name](*key) for name in names)] for key in keys], float)
    sampled = [place[key] for key in run.sample.select("id", "t").rows()]
    weight, label = run.sample["weight"].to_numpy(), run.sample["label"].to_numpy()
    means = np.ma.average(np.ma.masked_invalid(design[sampled]), axis=0, weights=weight)
    design = np.where(np.isnan(design), means.data, design)
    root = np.sqrt(weight)
    estimates = np.linalg.lstsq(design[sampled] * root[:, None], label * root)[0]

    score = run.score(frame)["score"].to_numpy()
    np.testing.assert_allclose(run.terms["estimate"], estimates, atol=1e-7)
    np.testing.assert_allclose(score, design @ estimates, atol=1e-7)
    labels, _ = naive_labels(frame)
    auc = roc_auc_score(list(labels.values()), score[[place[key] for key in labels]])
    assert run.metrics["auc"][0] == pytest.approx(auc, abs=1e-6)


@pytest.fixture(scope="module")
def run(fit_all, panel):
    return fit_all(panel, HISTORY, data={"missing_codes": {"x": [-999]}})


def one_entity(x, y=1.0, t=None):
    return pl.DataFrame({"t": t or range(1, len(x) + 1), "x": x, "y": y, "id": 1, "kind": "a"})


def test_a_lag_follows_the_calendar(run, feature_values):
    frame = one_entity([10, 20, 40], t=[1, 2, 4])
    assert feature_values(run, "lag(x, 1)", frame) == [None, 10, None]
    assert feature_values(run, "lag(x, 3)", frame) == [None, None, 10]


def test_later_values_do_not_change_a_score(fit_all, panel):
    run, past = fit_all(panel, HISTORY | {"carry_forward": True}), pl.col("t") <= 5
    changed = panel.with_columns(pl.when(past).then(pl.col("x", "y")).otherwise(77.0))
    expected = run.score(panel).filter(past)
    assert_frame_equal(run.score(changed).filter(past), expected, check_exact=True)
    assert_frame_equal(run.score(panel.filter(past)), expected, check_exact=True)


def test_what_is_not_finite_is_null(run, feature_values):
    x = [math.nan, math.inf, -math.inf, 0.0, 1.0, 1.0]
    frame = one_entity(x, y=[1.0, 1.0, 1.0, 0.0, 0.0, 4.0])
    assert feature_values(run, "x", frame) == [None, None, None, 0, 1, 1]
    assert feature_values(run, "x / y", frame) == [None] * 5 + [0.25]


def test_a_missing_code_is_null_before_arithmetic(run, feature_values):
    frame = one_entity([4.0, -999.0, 2.0], y=2.0)
    assert feature_values(run, "product", frame) == [8, None, 4]
    assert feature_values(run, "x / y", frame) == [2, None, 1]
    assert feature_values(run, "mean(x, 3)", frame) == [4, 4, 3]


@pytest.mark.parametrize("odd", [math.nan, math.inf, -999.0])
def test_training_treats_odd_values_as_nulls(fit_all, panel, run, odd):
    codes = {"missing_codes": {"y": [-999]}}
    filled = fit_all(panel.with_columns(pl.col("y").fill_null(odd)), HISTORY, data=codes)
    assert_frame_equal(filled.terms, run.terms)


def test_a_window_of_zeros_is_exactly_zero(run, feature_values):
    frame = one_entity([1e15 / 3, 0.1, 0.2, 0.0, 0.0, 0.0])
    assert feature_values(run, "mean(x, 3)", frame)[-1] == 0


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.Decimal(5, 2), pl.Float16], ids=str)
def test_narrow_types_compute_in_float64(fit_all, panel, dtype):
    wide = panel.with_columns((pl.col("x") * 15 + 60).round().clip(0, 127), pl.col("y") * 15)
    narrow = wide.with_columns(pl.col("x", "y").cast(dtype))
    run, expected = fit_all(narrow, HISTORY), fit_all(wide, HISTORY)
    assert_frame_equal(run.terms, expected.terms, check_exact=True)
    scores = run.score(narrow).drop("model_id"), expected.score(wide).drop("model_id")
    assert_frame_equal(*scores, check_exact=True)


def test_the_rank_scale_is_monotone_and_bounded_under_heavy_tails():
    values = np.random.default_rng(0).standard_cauchy(2000)
    scaled = rank_input("x", values, np.ones(2000))
    ranks = scaled.scale(np.sort(values))
    assert (np.diff(ranks) >= 0).all()
    np.testing.assert_allclose(ranks, np.linspace(0, 1, 2000), atol=0.02)
    assert scaled.scale(np.array([-1e300, np.nan, 1e300])) == pytest.approx([0, 0.5, 1], abs=0.001)


def test_the_raw_scale_fills_with_the_populations_mean():
    values = np.array([1.0, 5.0, np.nan])
    scaled = raw_input("x", values, np.array([3.0, 1.0, 9.0]))
    assert scaled.scale(values).tolist() == [1, 5, 2]
