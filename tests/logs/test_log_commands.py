"""A model that reads a log, through the commands that users run."""

import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.config.compute import ComputeConfig
from rareselect.errors import DataError
from rareselect.panel.rows import Bounds
from rareselect.runs.job import prepare
from rareselect.runs.score import score_to_folder
from tests.logs.harness import book, pipeline, summarised
from tests.support import folder_of, score_files

_JOIN = {"by": "channel", "windows": [1, 3], "delay": 0}
_MONTH = pl.col("at").dt.month()


@pytest.fixture(scope="module")
def tables():
    """Return a book whose event follows the cash payments of the last three months."""
    panel, log = book(accounts=300)
    cash = summarised(panel, log, **_JOIN)[0]["pay_count_cash_3"].fill_null(6).to_numpy()
    risk = 1 / (1 + np.exp(6.5 - 0.5 * cash))
    return panel.with_columns(event=np.random.default_rng(1).random(panel.height) < risk), log


def _pipeline(**data):
    data = {"horizon": 0, "population": "coalesce(pay_count_1, 0) < 9"} | data
    return pipeline(data, **_JOIN) | {
        "features": {
            "interactions": 1,
            "ratios": [["pay_sum_amount_cash_3", "pay_sum_amount_3"]],
            "derived": {"big": "pay_max_amount_1 > 100"},
        },
        "selection": {"force": ["pay_sum_amount_cash_3 / pay_sum_amount_3", "big"]},
        "scorecard": {"search": False, "bands": {"pay_count_cash_3": {"cuts": [6, 9]}}},
    }


@pytest.fixture(scope="module")
def run(tables):
    panel, log = tables
    noise = book(seed=5, accounts=300)[1].drop("channel")
    both = _pipeline()
    both["data"]["joins"]["noise"] = both["data"]["joins"]["pay"] | {"by": None}
    return rareselect.run(both, data=panel, joins={"pay": log, "noise": noise})


def _monthly(folder, table, time):
    folder.mkdir()
    for (month,), rows in table.group_by(pl.col(time).dt.month()):
        rows.write_parquet(folder / f"{month:02}.parquet")
    return folder


def test_the_run_finds_the_planted_effect_and_names_it(run):
    terms = " ".join(run.terms["term"])
    assert "pay_count_cash_3" in terms
    assert "noise" not in terms
    assert not run.manifest["warnings"]
    report = Path(folder_of(run), "report.html").read_text()
    assert "umber of rows in pay, cash, last 3 months" in report
    assert "A window of the log pay ends with the row" in report


def test_check_counts_the_rows_matches_and_features(tables):
    panel, log = tables
    facts = dict(rareselect.check(_pipeline(), data=panel, joins={"pay": log}).facts)
    assert facts["Log"].startswith('pay: 32 features from 14,400 rows, of "amount", by "card", "')
    assert facts["Log"].endswith("% of the rows in use match")


def test_a_posting_that_gives_the_event_away_is_one_finding_about_its_rows(tables):
    panel, log = tables
    before = pl.col("t").dt.month_start().dt.offset_by("-2d")
    postings = panel.filter("event").select("id", at=before, channel=pl.lit("lost"), amount=20.0)
    joins, quick = {"pay": pl.concat([log, postings])}, {"selection": {"model": "none"}}
    with pytest.raises(DataError, match='remove the rows whose "channel" is "lost"') as raised:
        rareselect.run(pipeline(**_JOIN) | quick, data=panel, joins=joins)
    assert str(raised.value).count("looks like a leak") == 1
    trusted = prepare(pipeline({"trust": ["channel"]}, **_JOIN), data=panel, joins=joins)
    assert "pay_count_lost_1" in trusted.plan.trusted


def test_later_rows_never_change_an_earlier_score(run, tables):
    panel, log = tables
    early, scores = panel["t"].dt.month() <= 6, run.score(panel, {"pay": log})
    before, after = log.filter(_MONTH <= 6), log.filter(_MONTH > 6)
    for later in (
        after.clear(),
        after[::20],
        after.with_columns(amount=1e9, channel=pl.lit("new")),
    ):
        changed = run.score(panel, {"pay": pl.concat([before, later])})
        assert changed.filter(early).equals(scores.filter(early))
        assert not changed.equals(scores)


def test_a_window_before_the_log_began_is_short_history(run, tables):
    panel, log = tables
    whole = run.score(panel, {"pay": log})
    for start, first_scored in ((dt.date(2023, 5, 1), 7), (dt.date(2023, 5, 20), 8)):
        scores = run.score(panel, {"pay": log.filter(pl.col("at") >= start)})
        is_whole = panel["t"].dt.month() >= first_scored
        assert scores.filter(is_whole).equals(whole.filter(is_whole))
        assert set(scores.filter(~is_whole)["status"]) <= {"short_history", "outside_population"}


def test_a_trusted_log_can_be_given_for_one_key(tables):
    panel, log = tables
    trusting = _pipeline(trust=["pay"]) | {"selection": {"model": "none"}}
    run = rareselect.run(trusting, data=panel, joins={"pay": log})
    own = log.filter((pl.col("id") > 0) | (_MONTH > 10))
    alone = run.score(panel.filter(id=0), {"pay": own.filter(id=0)})
    assert alone.equals(run.score(panel, {"pay": own}).filter(id=0))
    assert alone["status"][-1] == "scored"


def test_the_latest_period_reads_only_the_files_that_it_needs(run, tables, tmp_path):
    panel, log = tables
    data, files = _monthly(tmp_path / "panel", panel, "t"), _monthly(tmp_path / "log", log, "at")
    for month in range(1, 8):  # only their footers stay readable
        with open(files / f"{month:02}.parquet", "r+b") as file:
            file.write(b"PAR1" + bytes(500))
    score_files(run, data, tmp_path / "out", start="latest", joins={"pay": [files]})
    whole = run.score(panel, {"pay": log}).filter(pl.col("t").dt.month() == 12)
    assert pl.read_parquet(tmp_path / "out" / "*.parquet").equals(whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.filter(_MONTH < 12), "seems to have stopped after 2023-11-30"),
        (lambda log: log.filter((_MONTH < 12) | (pl.col("id") < 150)), "only partly loaded"),
        (lambda log: log.with_columns(pl.col("id") + 280), "is written alike in both"),
        (lambda log: log.with_columns(pl.col("channel").replace("cash", "csh")), "renamed"),
        (lambda log: log.with_columns(pl.when(_MONTH < 12).then("amount")), "null in nearly every"),
        (lambda log: log.clear(), "has no rows"),
    ],
)
def test_a_scheduled_job_refuses_a_log_that_is_not_all_there(
    run, tables, tmp_path, change, message
):
    panel, log = tables
    out = str(tmp_path / "out")
    panel.write_parquet(data := tmp_path / "panel.parquet")
    change(log).write_parquet(files := tmp_path / "log.parquet")
    with pytest.raises(DataError, match=message):
        score_to_folder(run._model, data, out, ComputeConfig(), Bounds("latest"), {"pay": files})


def test_evaluation_and_a_run_end_where_the_log_stopped(run, tables):
    panel, log = tables
    stopped = {"pay": log.filter(_MONTH < 11)}
    renamed = [each.with_columns(pl.col("id") + 1000) for each in (panel, stopped["pay"])]
    judged = run.evaluate(renamed[0], joins={"pay": renamed[1]})
    assert judged.manifest["excluded"]["after_end"] == 600
    checked = rareselect.check(_pipeline(), data=panel, joins=stopped)
    assert "600 rows are after the last period to use" in str(checked)
    for said in (judged.manifest["adjustments"], checked.adjustments):
        assert any("stopped after 2023-10-31" in each for each in said)


def test_monitoring_raises_no_alarm_on_an_honest_log(run):
    panel, log = book(seed=3, accounts=1000)
    for data, files in ((panel, log), (panel, log.filter(_MONTH > 4))):
        watched = run.monitor(data.drop("event"), joins={"pay": files})
        assert not watched.stability["drifted"].any()
