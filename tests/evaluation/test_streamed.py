"""The streamed tables equal those computed with every scored row in memory."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression

import rareselect
from rareselect.evaluation import tally
from rareselect.runtime.budget import MemoryBudget
from rareselect.stats import placements
from tests.selection import builders, reference
from tests.selection.builders import factors, run_linear, sampled

SPLITS = ("train", "validation")
BY_COLUMN = {"by": "column", "column": "part"}
COLUMNS = {"stepwise": ("score", "probability"), "scorecard": ("points", "points_probability")}

# Flags give heavily tied scores. The small memory limit spreads rows over many buckets.
SETUPS = {
    "distinct": (builders.gaussian, {"compute": {"memory_limit": "8MB"}}),
    "tied": (builders.sparse_flags, {"scorecard": {"enabled": True, "guide": "none"}}),
    "panel": (builders.clustered, builders.HORIZON),
}


def with_parts(frame):
    part = pl.when(pl.col("id") % 3 == 0).then(pl.lit("validation")).otherwise(pl.lit("train"))
    return frame.with_columns(part=part)


def labelled(frame, horizon):
    if not horizon:
        return frame.with_columns(label="y")
    month = pl.col("month")
    wait = (month.filter(pl.col("y") == 1).min().over("id") - month).fill_null(10**6)
    rows = frame.with_columns(label=(wait <= horizon).cast(pl.Int8))
    return rows.filter(wait > 0, month + horizon <= month.max())


@pytest.fixture(scope="module", params=SETUPS)
def scored(request, tmp_path_factory):
    """A run, and every labelled row with its scores."""
    build, settings = SETUPS[request.param]
    frame = with_parts(build(12))
    run = run_linear(tmp_path_factory.mktemp("run"), frame, split=BY_COLUMN, **settings)
    rows = labelled(frame, settings.get("data", {}).get("horizon"))
    scores = run.score(rows).select(*COLUMNS["stepwise"], *COLUMNS["scorecard"])
    assert run.steps.height > 1
    return run, rows.hstack(scores)


def groups(table, run, rows):
    """Yield each model's and split's part of the table, labels, scores and probabilities."""
    models = ["stepwise", "scorecard"] if run.scorecard.height else ["stepwise"]
    assert set(table.select("model", "split").rows()) == {(m, s) for m in models for s in SPLITS}
    for (model, split), part in table.group_by("model", "split"):
        columns = rows.filter(part=split).select("label", *COLUMNS[model])
        yield part, *(column.to_numpy().astype(float) for column in columns)


def test_metrics_are_scikit_learns(scored):
    for found, y, score, probability in groups(scored[0].metrics, *scored):
        expected = {
            "rows": len(y),
            "events": y.sum(),
            "auc": metrics.roc_auc_score(y, score),
            "average_precision": metrics.average_precision_score(y, score),
            "brier": metrics.brier_score_loss(y, probability),
            "log_loss": metrics.log_loss(y, probability),
        }
        assert {name: found[name].item() for name in expected} == pytest.approx(expected, rel=1e-10)


def test_lift_counts_tied_rows_pro_rata(scored):
    for found, y, score, _ in groups(scored[0].lift, *scored):
        fractions = found["top_fraction"].to_numpy()
        assert {0.001, 0.005, 0.01, 0.05, *(k / 10 for k in range(1, 11))} <= set(fractions)
        _, tie = np.unique(score, return_inverse=True)
        shared = (np.bincount(tie, y) / np.bincount(tie))[tie][np.argsort(-score)]
        rows = fractions * len(y)
        events = np.clip(rows[:, None] - np.arange(len(y)), 0, 1) @ shared
        expected = {
            "rows": rows,
            "events": events,
            "captured": events / y.sum(),
            "precision": events / rows,
            "lift": events / rows / y.mean(),
        }
        for name, values in expected.items():
            assert_allclose(found[name], values, rtol=1e-10, err_msg=name)


def test_calibration_bands_hold_every_row_once(scored):
    for found, y, _, probability in groups(scored[0].calibration, *scored):
        assert found["rows"].sum() == len(y)
        for band in found.iter_rows(named=True):
            below = probability < band["upper"]
            inside = below & (probability >= band["lower"])
            expected = {
                "rows": inside.sum(),
                "events": y[inside].sum(),
                "predicted": probability[inside].mean(),
                "observed": y[inside].mean(),
                "cum_rows": below.sum(),
                "cum_captured": y[below].sum() / y.sum(),
            }
            assert {name: band[name] for name in expected} == pytest.approx(expected, rel=1e-10)


def test_the_loss_by_step_is_that_of_each_refitted_model_on_every_row(scored):
    run, rows = scored
    sample, terms = sampled(run, rows.drop("label")), [(), *factors(run.steps)]
    for size, step in enumerate(run.steps.iter_rows(named=True), 2):
        estimates = reference.least_squares(sample.matrix(terms[:size]), sample.y, sample.w)
        for split in SPLITS:
            part = rows.filter(part=split)
            fit = reference.product_matrix(part, terms[:size]) @ estimates
            expected = metrics.mean_squared_error(part["label"].to_numpy(), fit)
            assert step[f"{split}_loss"] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("scored", ["tied"], indirect=True)
def test_the_risk_table_is_isotonic_over_every_training_row(scored):
    run, rows = scored
    train = rows.filter(part="train")
    counts = train.group_by("points").agg(rows=pl.len(), events=pl.col("label").sum())
    assert run.risk.height > 1
    assert run.risk.select(counts.columns).rows() == counts.sort("points").rows()
    model = IsotonicRegression().fit(train["points"].to_numpy(), train["label"].to_numpy())
    found, expected = (
        run.risk["probability"].to_numpy(),
        model.predict(run.risk["points"].to_numpy()),
    )
    inner = (expected > 0) & (expected < 1)  # a rate of 0 or 1 is moved inwards
    assert_allclose(found[inner], expected[inner], rtol=1e-10)
    assert np.all(np.diff(found) >= 0)
    assert 0 < found[0] < found[-1] < 1


def test_a_validation_split_with_no_event_has_null_ranking_metrics(tmp_path):
    frame = with_parts(builders.gaussian(13)).filter(
        (pl.col("part") == "train") | (pl.col("y") == 0)
    )
    run = run_linear(tmp_path, frame, split=BY_COLUMN)
    found = run.metrics.filter(split="validation").row(0, named=True)
    assert (found["events"], found["auc"], found["average_precision"]) == (0, None, None)
    assert found["brier"] > 0
    assert run.lift.filter(split="validation")["lift"].is_null().all()


def test_very_many_events_share_cells_and_barely_move_the_figures(tmp_path, monkeypatch):
    """The bound on the cells is lowered, so that a small table passes it."""
    rng, rows = np.random.default_rng(0), 30_000
    x, other = rng.normal(size=(2, rows))
    frame = pl.DataFrame({"id": np.arange(rows) // 3, "month": np.arange(rows) % 3, "x": x})
    frame = frame.with_columns(y=rng.logistic(size=rows) < x, old=x + other)
    frame = frame.with_columns(part=pl.when(pl.col("id") < 10).then(0).otherwise(1))
    frame.write_parquet(tmp_path / "rows.parquet")
    data = {"path": str(tmp_path / "rows.parquet"), "entity": "id", "time": "month", "event": "y"}
    pipeline = {
        "data": data | {"horizon": 0, "recurring": True, "exclude": ["old", "part"]},
        "features": {"scale": "raw", "interactions": 1},
        "scorecard": {"enabled": False},
        "evaluation": {"compare": {"old": "+"}, "segments": ["part"]},
    }
    exact = rareselect.run(pipeline, output=tmp_path / "exact")
    for module in (tally, placements):
        monkeypatch.setattr(module, "MOST_SCORES", 2048)
    bounded = rareselect.run(pipeline, output=tmp_path / "bounded")
    assert 0 < (exact.metrics["auc"] - bounded.metrics["auc"]).abs().max() < 1 / 4096
    for name in ("metrics", "comparisons", "segment_comparisons"):
        assert_frame_equal(getattr(bounded, name), getattr(exact, name), abs_tol=5e-4, rel_tol=0.01)
    assert bounded.costs["train_cost"].to_list() == pytest.approx(exact.costs["train_cost"], 0.05)


def test_more_events_than_memory_holds_are_refused_with_a_limit_that_suffices():
    with pytest.raises(rareselect.InputError, match='memory_limit = "1200MB" or more'):
        tally.require_event_room(3_000_000, MemoryBudget(10**9))
    tally.require_event_room(3_000_000, MemoryBudget(1200 * 10**6))
