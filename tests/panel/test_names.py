"""Odd column names in every role, through the run, its report, score, sql and monitor."""

import html
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from tests.support import folder_of, score_files


def through_every_command(run, frame, folder):
    """Check that files and SQL score as the frame does. Return the scores and the drift."""
    frame.write_parquet(data := str(folder / "new.parquet"))
    scores = run.score(frame)
    score_files(run, data, folder / "scores")
    assert_frame_equal(pl.read_parquet(folder / "scores/*.parquet"), scores)
    with duckdb.connect() as database:
        database.read_parquet(data).create("raw")
        rows = database.sql(run.sql("duckdb", "raw", "stepwise"))
        assert rows.columns == [*scores.columns[:4], scores.columns[-1]]
        np.testing.assert_allclose(
            sorted(row[2] for row in rows.fetchall()), scores["score"].sort()
        )
    drift = run.monitor(data, output=folder / "drift")
    return scores["score"], drift.stability["psi"].sort()


@pytest.fixture(scope="module")
def named(fit, panel, tmp_path_factory):
    side = pl.when(pl.col("id") % 3 == 0).then(pl.lit("validation")).otherwise(pl.lit("train"))

    def results(entity, time, event, x, y, kind, split):
        names = (entity, time, event, x, y, kind, split)
        frame = pl.DataFrame(list(map(pl.Series.alias, panel.with_columns(side=side), names)))
        run = fit(
            frame,
            data={"entity": entity, "time": time, "event": event},
            split={"by": "column", "column": split},
            features={"lags": [1], "ratios": [[x, y]]},
            scorecard={"enabled": True, "max_terms": 1, "guide": "none"},
        )
        page = Path(folder_of(run), "report.html").read_text()
        assert "<script>" not in page
        assert x in html.unescape(page)
        assert run.sample.width == 4
        score, drift = through_every_command(run, frame, tmp_path_factory.mktemp("new"))
        return np.concatenate([score, drift, run.metrics["auc"], run.scorecard["points"]])

    return results, results("id", "t", "event", "x", "y", "kind", "side")


@pytest.mark.parametrize(
    "names",
    [
        ("*", "^a.*$", "it's", "<script>", 'se"lect', "from", "0"),
        ("label", "label_", "0", "*", "^a.*$", "^.*$", "period"),
        ("score", "score_", "*", "points", "weight", "0", "^s.*$"),
    ],
)
def test_odd_names_in_every_role(named, names):
    results, expected = named
    np.testing.assert_allclose(results(*names), expected, atol=1e-9)


def test_names_of_built_features_stay_apart(fit, panel, naive_labels, tmp_path):
    names = ["x / y", "lag(x, 1)", "low(x)", "low(x)'", "y is missing", "kind = 'b'"]
    noise = np.random.default_rng(0).normal(size=(len(names), panel.height))
    frame = panel.with_columns(map(pl.Series, names, noise))
    features = {"lags": [1], "ratios": [["x", "y"]], "derived": {"high(x)": "x * y"}}
    run = fit(
        frame,
        features=features | {"tails": True, "interactions": 1},
        selection={"threshold": 0.0, "max_terms": 100},
    )
    assert run.terms["term"].is_unique().all()
    assert {"low(x)''", "high(x)'"} <= set(run.terms["term"])
    score, _ = through_every_command(run, frame, tmp_path)
    scores = dict(zip(panel.select("id", "t").rows(), score, strict=True))
    labels, _ = naive_labels(panel)
    auc = roc_auc_score(list(labels.values()), [scores[key] for key in labels])
    assert run.metrics["auc"][0] == pytest.approx(auc, abs=1e-6)


@pytest.mark.parametrize("only", [pl.col("x"), pl.col("x") > 1, (pl.col("x") > 1).cast(pl.String)])
def test_one_number_flag_or_category_is_enough(fit, panel, tmp_path, only):
    frame = panel.select("id", "t", "event", only)
    run = fit(frame, selection={"model": "logistic"})
    assert run.metrics["auc"][0] > 0.7
    through_every_command(run, frame, tmp_path)
