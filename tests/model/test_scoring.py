"""Scoring frames and files with a saved model."""

import json
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.runs.folder import load_model
from tests.support import folder_of, score_files

NUMBERS = ["score", "probability", "points", "points_probability"]


@pytest.fixture(scope="module")
def frame(panel):
    """The event follows `x` by two periods, and the cuts of `x` need many decimals."""
    later = panel.select("id", "event", t=pl.col("t") + 1)
    moved = panel.drop("event").join(later, ["id", "t"], how="left", maintain_order="left")
    return moved.with_columns(pl.col("event").fill_null(0), x=0.01 + pl.col("x") / 1000)


@pytest.fixture(scope="module")
def run(fit, frame):
    card = {"enabled": True, "max_terms": 4, "guide": "none"}
    return fit(frame, features={"lags": [1]}, scorecard=card)


def test_scores_keep_the_input_order_and_need_no_event(run, frame):
    scores = run.score(frame.drop("event"))
    assert scores.columns[:6] == ["id", "t", *NUMBERS]
    assert_frame_equal(scores.select("id", "t"), frame.select("id", "t"))
    with_event = run.score(frame.lazy().sort("t", "id"))
    assert_frame_equal(with_event.drop("status"), scores.sort("t", "id").drop("status"))


def test_a_reloaded_run_scores_the_same(run, frame):
    """One side is the model that fitting made, which has never been through a file."""
    assert run.path is None
    expected = run.score(frame)
    assert expected["score"].n_unique() > 100 and expected["points"].n_unique() > 1
    assert_frame_equal(rareselect.load(folder_of(run)).score(frame), expected, check_exact=True)


@pytest.mark.parametrize("overrides", [[], ["compute.memory_limit=2MB"]])
def test_files_score_like_a_frame(run, frame, tmp_path, overrides):
    (tmp_path / "data").mkdir()
    for number, part in enumerate(frame.iter_slices(1000)):
        part.write_parquet(tmp_path / "data" / f"{number}.parquet")
    data, output = str(tmp_path / "data"), str(tmp_path / "scores")
    assert score_files(run, data, output, overrides=overrides) == frame.height
    assert_frame_equal(pl.read_parquet(f"{output}/*.parquet"), run.score(frame), check_exact=True)


def test_the_printed_card_alone_reproduces_the_points(run, frame):
    assert run.scorecard["rule"].str.contains("lag(x, 1)", literal=True).any()
    lagged = frame.select("id", pl.col("t") + 1, x_1="x", y_1="y")
    rows = frame.join(lagged, ["id", "t"], how="left", maintain_order="left")
    lines = []
    for rule, points in run.scorecard.select("rule", "points").rows():
        rule = re.sub(r"lag\((\w), 1\)", r"\1_1", rule).replace("missing", "null")
        rule = rule.replace("kind is any other value", "kind not in ('a', 'b', 'c')")
        lines.append(f"if({rule.replace('(intercept)', 'true')}, {points}, 0)")
    totals = duckdb.from_arrow(rows.to_arrow()).select(" + ".join(lines)).fetchall()
    assert [total for (total,) in totals] == run.score(frame)["points"].to_list()


def test_points_probability_comes_from_the_risk_table(run, frame):
    joined = run.score(frame).join(run.risk.select("points", risk="probability"), "points")
    assert joined.height > frame.height / 2
    assert joined["points_probability"].to_list() == pytest.approx(joined["risk"].to_list())


def test_an_empty_frame_gives_an_empty_table(run, frame):
    assert_frame_equal(run.score(frame.clear()), run.score(frame).clear())


def test_a_missing_column_is_named(run, frame):
    with pytest.raises(rareselect.InputError, match=r'needs the column "x"\. Did you mean "X"'):
        run.score(frame.rename({"x": "X"}))


def test_unseen_categories_and_nulls_are_scored_and_counted(fit_all, panel, feature_values, caplog):
    run = fit_all(panel)
    new = (
        panel.drop("event")
        .head(3)
        .with_columns(kind=pl.Series(["new", "new", "b"]), x=pl.Series([1, 2, None]))
    )
    assert run.score(new)["probability"].is_between(0, 1).sum() == 3
    assert '2 rows read a level of "kind" that training never saw' in caplog.text
    assert '1 rows read a null "x"' in caplog.text
    assert feature_values(run, "kind = 'b'", new) == [0, 0, 1]


@pytest.mark.parametrize("trained_with_nulls", [False, True])
def test_a_null_category_is_counted_if_training_had_none(
    fit_all, panel, caplog, trained_with_nulls
):
    with_nulls = panel.with_columns(pl.col("kind").replace("c", None))
    run = fit_all(with_nulls if trained_with_nulls else panel)
    assert run.score(with_nulls.drop("event"))["score"].is_finite().all()
    note = f'{with_nulls["kind"].null_count():,} rows read a null "kind"'
    assert (note in caplog.text) != trained_with_nulls


@pytest.mark.parametrize("keys", [{}, {"entity": None, "time": None}], ids=["panel", "flat"])
def test_a_model_without_terms_scores_every_row_alike(fit, panel, tmp_path, keys):
    card = {"enabled": True, "inputs": "rules"}  # which reads only the selection's survivors
    run = fit(panel, data=keys, selection={"threshold": 99.0}, scorecard=card)
    assert run.terms["term"].to_list() == ["(intercept)"]
    assert run.manifest["warnings"]
    scores = run.score(panel)
    assert scores["probability"].to_numpy() == pytest.approx(run.sample["label"].mean())
    panel.write_parquet(tmp_path / "new.parquet")
    score_files(run, tmp_path / "new.parquet", tmp_path / "out")
    assert_frame_equal(pl.read_parquet(tmp_path / "out" / "*.parquet"), scores)


def test_scores_beyond_the_calibration_get_the_nearest_probability(fit_all, panel):
    run = fit_all(panel)
    seen = run.score(panel)["probability"]
    extreme = run.score(panel.head(2).with_columns(x=pl.Series([-1e9, 1e9])))
    assert extreme["probability"].to_list() == [seen.min(), seen.max()]


def test_a_newer_model_format_is_refused(run, tmp_path):
    model = json.loads(Path(folder_of(run), "model.json").read_bytes()) | {"format_version": 999}
    (tmp_path / "model.json").write_text(json.dumps(model))
    with pytest.raises(rareselect.InputError, match=r"version 999.*Upgrade"):
        load_model(str(tmp_path / "model.json"))


def test_scoring_from_python_imports_no_solver(run, frame, tmp_path):
    frame.write_parquet(tmp_path / "new.parquet")
    script = (
        "import sys, polars, rareselect;"
        "rareselect.load(sys.argv[1]).score(polars.read_parquet(sys.argv[2]));"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, folder_of(run), tmp_path / "new.parquet"]
    modules = set(subprocess.check_output(command, text=True).split())
    assert "rareselect.model.scoring" in modules
    assert not modules & {"cvxpy", "pyscipopt"}
