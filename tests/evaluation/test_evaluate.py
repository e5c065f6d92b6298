"""A saved model measured on new labelled data."""

import gc
import html
import json
import re
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import rareselect
from rareselect.cli import app

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
HELD_OUT = pl.col("id") % 3 == 0


@pytest.fixture(scope="module")
def frame(ragged):
    side = pl.when(HELD_OUT).then(pl.lit("validation")).otherwise(pl.lit("train"))
    return ragged(3, 900).with_columns(side=side).rename({"kind": "<i>"})


@pytest.fixture(scope="module")
def run(fit, frame):
    card = {"enabled": True, "max_terms": 3, "guide": "none"}
    split = {"by": "column", "column": "side"}
    return fit(frame, files=1, split=split, features={"lags": [1]}, scorecard=card)


def test_the_validation_entities_give_the_runs_own_tables(run, frame, tmp_path):
    measured = run.evaluate(frame.filter(HELD_OUT), output=tmp_path / "out")
    for name in ("metrics", "lift", "calibration", "periods"):
        expected = getattr(run, name).filter(split="validation")
        written = pl.read_parquet(tmp_path / "out" / f"{name}.parquet")
        assert_frame_equal(written, expected.with_columns(split=pl.lit("evaluation")))
        assert_frame_equal(getattr(measured, name), written)
    assert_frame_equal(measured.costs, run.costs)
    assert_frame_equal(measured.scorecard, run.scorecard)
    assert measured.risk["rows"].sum() == run.manifest["rows"]["validation"]
    assert measured.manifest["events"] == {"evaluation": run.manifest["events"]["validation"]}
    assert measured.predictions is None and run.predictions is None
    page = (tmp_path / "out" / "report.html").read_text()
    sections = re.findall(r'<section id="(\w+)"', page)
    assert [name for name in sections if name != "warnings"] == [
        "headline",
        "card",
        "characteristics",
        "performance",
        "bands",
        "costs",
        "periods",
        "data",
        "rows",
        "settings",
    ]
    assert "on evaluation rows" in page and "alidation" not in page.replace("into validation", "")


def test_predictions_are_in_the_datas_order(run, frame):
    measured = run.evaluate(frame.to_pandas(), overrides=["evaluation.predictions=true"])
    rows, scores = measured.predictions, run.score(frame)
    assert rows.columns == ["id", "t", "split", "label", *scores.columns[2:]]
    assert rows.height == measured.manifest["rows"]["evaluation"] < frame.height
    expected = scores.join(rows, ["id", "t"], how="semi", maintain_order="left")
    assert_frame_equal(rows.drop("split", "label"), expected, check_exact=True)
    folder = Path(measured.path)
    assert (folder / "report.html").exists()
    del measured
    gc.collect()
    assert not folder.parent.exists()


def test_a_flat_table_gives_the_same_tables_however_it_is_stored(fit, panel, tmp_path):
    flat = panel.drop("id", "t").with_columns(event=pl.col("x") + pl.col("y").fill_null(0) > 8)
    run = fit(flat, data={"entity": None, "time": None})
    flat = flat.with_columns(unused=pl.int_range(pl.len()) % 7)
    flat.reverse().write_parquet(tmp_path / "new.parquet", row_group_size=500)
    small = run.evaluate(tmp_path / "new.parquet", overrides=["compute.memory_limit=2MB"])
    assert_frame_equal(small.metrics, run.evaluate(flat).metrics)
    assert small.metrics["auc"][0] == pytest.approx(run.metrics["auc"][0], rel=1e-12)


@pytest.mark.parametrize("name", ["run", "run/model.json"])
def test_a_model_of_format_1_is_measured(name, tmp_path):
    location, data = str(FORMAT_1 / name), str(FORMAT_1 / "rows.parquet")
    options = [f"--output={tmp_path}", "--set=evaluation.predictions=true"]
    app(["evaluate", location, data, *options], standalone_mode=False)
    predictions, metrics, costs = (
        pl.read_parquet(tmp_path / f"{name}.parquet")
        for name in ("predictions-*", "metrics", "costs")
    )
    released = pl.read_parquet(FORMAT_1 / "scores.parquet")
    rows = predictions.select("account", "month", "label").join(released, ["account", "month"])
    expected = [roc_auc_score(rows["label"], rows[score]) for score in ("score", "points")]
    assert metrics["auc"].to_list() == pytest.approx(expected, rel=1e-12)
    cutoffs = pl.read_parquet(FORMAT_1 / "run" / "costs.parquet")["cutoff"].to_list()
    assert costs["cutoff"].to_list() == (cutoffs if name == "run" else [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop("event"), 'cannot give the event "event"'),
        (lambda rows: rows.drop("x"), 'needs the column "x"'),
        (lambda rows: rows.filter(t=5), r"No row of the data has a label.*censored"),
        (lambda rows: rows.clear(), "no rows"),
    ],
)
def test_data_that_cannot_be_measured_is_refused(run, frame, change, message):
    with pytest.raises(rareselect.InputError, match=message):
        run.evaluate(change(frame))


def test_what_is_unusual_in_the_data_is_in_the_manifest(run, frame):
    measured = run.evaluate(frame.with_columns(event=0, x=pl.when(pl.col("t") != 4).then("x")))
    warnings = " ".join(measured.manifest["warnings"])
    assert "hold no event" in warnings and 'read a null "x"' in warnings
    assert measured.metrics["auc"].to_list() == [None, None]


def test_a_run_and_an_evaluation_never_overwrite_each_other(run, frame, tmp_path):
    with pytest.raises(rareselect.InputError, match="did not write"):
        run.evaluate(frame, output=run.path)
    run.evaluate(frame, output=tmp_path, overrides=["evaluation.predictions=true"])
    run.evaluate(frame.filter(HELD_OUT), output=tmp_path)
    assert not list(tmp_path.glob("predictions*"))
    with pytest.raises(rareselect.InputError, match="did not write"):
        rareselect.run(run.manifest["pipeline"], output=tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["run"] == run.path


def test_a_notebook_shows_the_card_and_the_headline_figures(run):
    shown = run._repr_html_()
    assert "&lt;i&gt;" in shown and "<i>" not in shown
    bands = run.characteristics.filter("in_card", pl.col("rows") > 0)
    assert bands.height > 3
    assert all(each in html.unescape(shown) for each in (*bands["characteristic"], *bands["band"]))
    for auc in run.metrics.filter(split="validation")["auc"]:
        assert f"AUC {auc:.3f}" in shown
