"""With data.log, a run makes the panel that a user would have made by hand."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import rareselect
from rareselect.cli import app
from rareselect.errors import InputError
from rareselect.panel.grid import build
from rareselect.runtime.budget import MemoryBudget
from tests.grid.conftest import KEYS, by_hand


def check(log, /, **data):
    keys = {key: value for key, value in (KEYS | data).items() if value is not None}
    return rareselect.check({"data": keys}, data=log)


def test_a_log_gives_the_model_of_its_panel_with_the_log_beside_it(run, fit_default, log):
    panel = by_hand(log)
    join = {"on": "id", "time": "t", "delay": 0, "log": True, "by": "kind", "windows": [1, 3]}
    data = {"entity": "id", "time": "t", "period": "month", "event": "event", "exit": "left"}
    data |= {"population": "region <> 'west'", "exclude": ["region"], "joins": {"log": join}}
    beside = rareselect.run({"data": data}, data=panel, joins={"log": log})
    assert "cash" in run.terms["term"][1]
    assert run.manifest["rows"] == beside.manifest["rows"]
    assert_frame_equal(run.terms, beside.terms)
    expected = beside.score(panel, joins={"log": log}).drop("model_id")
    assert_frame_equal(run.score(log).drop("model_id"), expected)
    assert run.manifest["warnings"] == []


def test_small_blocks_and_chunks_give_the_same_rows(run, log, monkeypatch):
    whole = run.score(log)
    monkeypatch.setattr(
        MemoryBudget, "block_rows", lambda self, columns, text_bytes=0: 50 * columns
    )
    monkeypatch.setattr(MemoryBudget, "partition_rows", lambda *_: 700)
    assert_frame_equal(run.score(log), whole)


def test_later_rows_and_stray_times_change_no_score(run, log):
    cut, whole = dt.date(2024, 9, 1), run.score(log)
    assert_frame_equal(run.score(log.filter(pl.col("t") < cut)), whole.filter(pl.col("t") < cut))
    stray = log.head(1).with_columns(t=dt.date(2099, 1, 1))
    assert_frame_equal(run.score(pl.concat([log, stray])), whole)


def test_the_commands_take_the_files_of_a_log(run, log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run.save("run")
    for (month,), rows in log.group_by(pl.col("t").dt.month()):
        rows.write_parquet(f"log/{month}.parquet", mkdir=True)
    for command in (
        "score run log --start latest --output scores",
        "evaluate run log --output evaluation --against run --set evaluation.segments=['region']",
        "monitor run log --start 2024-06 --output monitoring",
    ):
        done = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert done.exit_code == 0, done.output
    latest = run.score(log).filter(t=dt.date(2024, 12, 1))
    assert_frame_equal(pl.read_parquet("scores/*.parquet").sort("id"), latest)
    assert {"after_event", "outside_population", "scored"} <= set(latest["status"])
    measured = pl.read_parquet("evaluation/metrics.parquet")["rows"][0]
    assert measured == run.manifest["rows"]["validation"]


def test_scoring_needs_the_exit_but_not_the_event(fit, log):
    marked = log.with_columns(bad=pl.col("kind") == "default", left=pl.col("kind") == "closed")
    keys = KEYS | {"event": "bad", "exit": "left", "by": None}
    assert dict(check(marked, **keys).facts)["Log"].count('"') == 2  # of "amount" alone
    run = fit(marked, data=keys)
    assert run.score(marked.drop("bad"))["score"].equals(run.score(marked)["score"])
    with pytest.raises(InputError, match='needs its column "left"'):
        run.score(marked.drop("left"))


@pytest.mark.parametrize("database", ["duckdb"], indirect=True)
def test_an_event_that_a_table_dates_falls_in_its_own_period(fit, log, database):
    dates = log.filter(kind="default").select("id", failed="t")
    data = KEYS | {"event": "t >= failed", "joins": {"dates": {"on": "id"}}, "exclude": ["failed"]}
    pipeline = {"data": data, "scorecard": {"enabled": False}}
    joined = rareselect.run(pipeline, data=log, joins={"dates": dates})
    scores = database.agrees(joined, log, {"dates": dates})
    ended = scores.filter(status="after_event").group_by("id").agg(pl.col("t").min())
    assert sorted(ended.rows()) == sorted((who, when.replace(day=1)) for who, when in dates.rows())


def test_stray_rows_and_rows_after_an_exit_are_left_out_and_listed(log):
    closed = log.filter(pl.col("t") < dt.date(2024, 10, 1), kind="closed").head(1)
    times = pl.Series([dt.date(1900, 1, 1), dt.date(2024, 12, 5), dt.date(2099, 1, 1)])
    odd = pl.concat([log, closed[[0, 0, 0]].with_columns(t=times, kind=pl.lit("default"))])
    found = check(odd)
    assert (
        "Panel",
        f"{by_hand(log).height:,} rows, one for each entity and month of the log",
    ) in found.facts
    listed = " ".join(found.adjustments)
    assert "2 rows of the log have a stray" in listed
    assert "after their entity's exit, and 1 of them show the event" in listed


def test_the_outcomes_end_before_a_month_that_is_partly_loaded(log):
    def labelled(rows):
        return [line for line in check(rows).facts if line[0] in ("Train", "Validation")]

    part, whole = (log.filter(pl.col("t") < dt.date(2024, 12, day)) for day in (9, 1))
    assert labelled(part) == labelled(whole)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"log": None, "by": None, "windows": None}, "set data.log = true"),
        ({"log": None}, "data.by needs data.log = true"),
        ({"entity": None, "exit": None}, "data.log needs data.entity and data.time"),
        ({"values": ["amont"]}, 'data.values: the data has no column "amont". Did you mean'),
        ({"event": "amount", "values": ["amount"]}, 'names "amount", which is the event'),
        ({"horizon": 0, "exit": None}, 'data.by names "kind", which is the event'),
        ({"event": "amount > log_count_1"}, "which has one value a period"),
    ],
)
def test_a_pipeline_that_misreads_a_log_is_refused(log, keys, message):
    with pytest.raises(InputError, match=message):
        check(log, **keys)


def test_a_column_that_knows_the_outcome_is_refused_once_by_its_own_name(log):
    marked = log.with_columns(bad=(pl.col("kind") == "default").any().over("id"))
    with pytest.raises(InputError, match='the log\'s column "bad"') as refusal:
        check(marked, by=None)
    assert str(refusal.value).count("looks like a leak") == 1
    check(marked, by=None, trust=["bad"])


def test_a_grid_far_larger_than_its_log_is_refused(log, monkeypatch):
    monkeypatch.setattr(build, "_MOST_ROWS", 0)
    monkeypatch.setattr(build, "_MOST_FOR_EACH", 10)
    with pytest.raises(InputError, match="Choose a longer"):
        check(log, period="day")


def test_the_query_makes_the_same_panel_and_scores(run, log, database):
    strays = log.head(2).with_columns(t=pl.Series([dt.date(1900, 1, 1), dt.date(2099, 1, 1)]))
    database.agrees(run, pl.concat([log, strays]), columns="points,status")


@pytest.mark.zetasql
@pytest.mark.parametrize("database", ["bigquery"], indirect=True)
def test_the_query_makes_the_panel_in_bigquery(run, log, database):
    database.agrees(run, log.filter(pl.col("id") < 15), columns="points")


def test_the_start_of_a_log_is_neither_drift_nor_an_unseen_null(fit):
    """Silence raises the risk, and nobody can have been silent for long when the log starts."""
    rng, rows = np.random.default_rng(0), []
    for account, active in enumerate(rng.random((1500, 12)) < 0.6):
        for t in range(active.argmax(), 12):
            fails = t > active.argmax() and rng.random() < (
                0.003 if active[max(t - 2, 0) : t].any() else 0.3
            )
            rows += [(account, t, fails)] * int(active[t] or fails)
            if fails:
                break
    log = pl.DataFrame(rows, ["id", "t", "event"], orient="row")
    run = fit(log, data={"log": True, "windows": [2], "start": 3, "horizon": 1})
    assert {"log_count_2", "log_periods_since"} <= set(run._model.catalog.columns)
    watched = run.monitor(log)
    assert watched.stability.filter("drifted").is_empty()
    assert not watched.stability.filter(kind="stepwise", period=2)["warm_up"].item()
    assert "training had none" not in str(watched.warnings)
    assert set(run.score(log).filter(t=0)["status"]) == {"short_history"}
