"""Ways in which training and scoring could disagree, each with its right answer."""

import json
import os
import shutil
from pathlib import Path
from pkgutil import resolve_name

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import rareselect
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.steps import Steps
from rareselect.runs.folder import load_model
from rareselect.sql.float32 import as_printed
from rareselect.sql.raw_columns import stored
from tests.support import folder_of, score_files, scores_of

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
ONE_RULE = {"enabled": True, "loss": "zero_one", "max_terms": 1}


def test_rows_with_a_null_label_are_still_history(fit):
    """The label is null whenever the account is late, and having been late is the whole risk."""
    rng, shape = np.random.default_rng(0), (1500, 8)
    late = rng.random(shape) < 0.2
    event = rng.random(shape) < np.where(np.roll(late, 1, axis=1), 0.3, 0.01)
    entity, t = np.indices(shape).reshape(2, -1)
    frame = pl.DataFrame({"id": entity, "t": t, "late": late.ravel() * 1, "event": event.ravel()})
    frame = frame.with_columns(pl.when(pl.col("late") == 0).then("event"))
    run = fit(frame, data={"horizon": 0}, features={"lags": [1]})
    assert "lag(late, 1)" in run.terms["term"]
    rows = frame.with_columns(run.score(frame)["score"]).drop_nulls("event")
    assert run.metrics["auc"][0] == pytest.approx(roc_auc_score(rows["event"], rows["score"]))
    assert run.metrics["auc"][0] > 0.8
    assert run.manifest["excluded"]["null_event"] == late.sum()


def test_a_row_whose_label_arrived_later_may_be_there_twice(fit_default, panel, default_run):
    early = panel.head(20).with_columns(event=pl.lit(None, pl.Int64))
    run = fit_default(pl.concat([early, panel]))
    assert_frame_equal(run.metrics, default_run.metrics)
    assert (run.manifest["excluded"]["null_event"], run.manifest["excluded"]["duplicate"]) == (
        20,
        0,
    )
    stale = pl.concat([early.with_columns(x=99.0), panel])
    assert_frame_equal(fit_default(stale).metrics, default_run.metrics)
    with pytest.raises(rareselect.InputError, match=r'two different rows.*"x"'):
        fit_default(stale, features={"lags": [1]})


@pytest.fixture(scope="module")
def tenths():
    rng = np.random.default_rng(0)
    util = rng.integers(0, 11, 4000) / 10
    event = rng.random(4000) < np.where(util >= 0.7, 0.4, 0.01)
    return pl.DataFrame({"id": range(4000), "t": 1, "util": util, "event": event})


@pytest.fixture(scope="module", params=[pl.Float64, pl.Float32], ids=str)
def card_run(request, fit, tenths):
    run = fit(tenths.cast({"util": request.param}), data={"horizon": 0}, scorecard=ONE_RULE)
    assert run.scorecard["rule"][0] == "util >= 0.7"
    return run


def test_a_float32_gets_the_points_of_the_printed_card(card_run, tenths, tmp_path, caplog):
    points, start = card_run.scorecard["points"]
    by_hand = [start + points * (util >= 0.7) for util in tenths["util"]]
    narrow = tenths.cast({"util": pl.Float32})
    for frame in (tenths, narrow):
        assert card_run.score(frame)["points"].to_list() == by_hand
        query = card_run.sql("duckdb", "frame")
        assert duckdb.sql(query).pl().sort("id")["points"].to_list() == by_hand
    tenths.head(2000).write_parquet(tmp_path / "a.parquet")
    narrow.tail(2000).write_parquet(tmp_path / "b.parquet")
    output = str(tmp_path / "scores")
    score_files(card_run, f"{tmp_path}/*.parquet", output)
    assert pl.read_parquet(f"{output}/*.parquet")["points"].to_list() == by_hand
    assert not caplog.text


def test_a_large_float32_gets_the_points_of_the_printed_card(fit, tenths):
    frame = tenths.with_columns(util=pl.when(pl.col("util") >= 0.7).then(1e11).otherwise(9e10))
    run, narrow = (
        fit(frame, data={"horizon": 0}, scorecard=ONE_RULE),
        frame.cast({"util": pl.Float32}),
    )
    assert run.scorecard["rule"][0] == "util >= 100000000000"
    assert_frame_equal(run.score(narrow), run.score(frame))
    assert (
        duckdb.sql(run.sql("duckdb", "narrow")).pl().sort("id")["points"].to_list()
        == run.score(frame)["points"].to_list()
    )


def test_format_1_reads_a_float32_as_the_decimal_that_it_prints(caplog):
    run, rows = rareselect.load(FORMAT_1 / "run"), pl.read_parquet(FORMAT_1 / "rows.parquet")
    narrow = rows.cast({"balance": pl.Float32})
    printed = narrow.cast({"balance": pl.String}).cast({"balance": pl.Float64})
    assert_frame_equal(run.score(narrow), run.score(printed), check_exact=True)
    assert "float32" not in caplog.text


def test_a_card_that_was_edited_by_hand_is_refused(card_run, tmp_path):
    file = shutil.copytree(folder_of(card_run), tmp_path / "run") / "model.json"
    model = json.loads(file.read_bytes())
    model["predictors"]["scorecard"]["card"]["rules"][0]["conditions"][0]["cut"] = 0.9
    file.write_text(json.dumps(model))
    with pytest.raises(rareselect.InputError, match=r"was edited.*scorecard\.rules"):
        rareselect.load(file.parent)


def test_a_widened_float32_is_read_as_it_prints_in_sql_without_that_type():
    rng = np.random.default_rng(0)
    sizes = rng.choice([-1, 1], 3000) * 10 ** rng.uniform(-12, 21, 3000)
    typed = [float(f"{size:.{1 + k % 7}g}") for k, size in enumerate(sizes)]
    narrow = pl.Series([*typed, 0.0, 0.5, 1024.0, 1000.0, None], dtype=pl.Float32)
    widened = pl.DataFrame({"x": [*narrow.cast(pl.Float64), 0.123456789012]})
    target = Target.named("duckdb")
    steps = Steps(target, target.table("widened"))
    query = steps.query({"x": as_printed(steps, stored(steps, "x"))}).sql("duckdb")
    found = duckdb.from_arrow(widened.to_arrow()).query("widened", query).pl()["x"]
    assert found.to_list() == [*narrow.cast(pl.String).cast(pl.Float64), 0.123456789012]


def test_an_edited_cut_of_format_1_is_quoted_as_edited(tmp_path):
    file = shutil.copytree(FORMAT_1 / "run", tmp_path / "run") / "model.json"
    model = json.loads(file.read_bytes())
    condition = model["scorecard"]["card"]["rules"][0]["conditions"][0]
    stale, condition["cut"] = condition["text"], condition["cut"] * 0.5
    file.write_text(json.dumps(model))
    with pytest.raises(rareselect.InputError, match="was edited"):
        rareselect.load(file.parent)
    # On its own, a model.json of this format has nothing that could show the edit.
    scores = scores_of(load_model(str(file)), pl.read_parquet(FORMAT_1 / "rows.parquet"))
    quoted = " ".join(scores["reasons"].explode().drop_nulls().unique())
    assert f"{condition['feature']} {condition['op']} {condition['cut']:g}" in quoted
    assert stale not in quoted


@pytest.mark.parametrize("stage", ["runs.stages.draw_sample", "selection.stages.select"])
@pytest.mark.parametrize("how", ["overwritten", "with its time kept", "deleted"])
def test_an_input_that_changes_during_a_run_stops_it(panel, tmp_path, monkeypatch, stage, how):
    file, plain = tmp_path / "data.parquet", {"compression": "uncompressed", "statistics": False}
    panel.write_parquet(file, **plain)
    before, original = file.stat(), resolve_name(f"rareselect.{stage}")

    def after_a_change(*arguments):
        panel.with_columns(-pl.col("x")).write_parquet(file, **plain)
        assert file.stat().st_size == before.st_size
        if how == "with its time kept":
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        elif how == "deleted":
            file.unlink()
        return original(*arguments)

    monkeypatch.setattr(f"rareselect.{stage}", after_a_change)
    data = {"path": str(file), "entity": "id", "time": "t", "event": "event"}
    with pytest.raises(rareselect.InputError, match=r'data\.parquet" changed during the run'):
        rareselect.run({"data": data, "scorecard": {"enabled": False}}, output=tmp_path / "run")
    assert not (tmp_path / "run" / "manifest.json").exists()
