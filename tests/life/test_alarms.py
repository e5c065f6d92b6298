"""`monitor` tests the outcomes that have matured, and says what to do about them."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import rareselect
from rareselect.cli import app
from rareselect.errors import Alarm
from tests.life.book import HORIZON, PIPELINE, RISKS, book, matured, true_auc
from tests.support import folder_of

LIMITS = {"min_auc": 0.7, "max_rate_ratio": 1.25}


def test_the_figures_are_those_of_the_matured_rows_and_the_interval_is_clustered(true):
    frame = book(1)
    rows, whole = matured(frame), true.monitor(frame).outcomes.row(-1, named=True)
    assert (whole["rows"], whole["events"]) == (rows.height, rows["label"].sum())
    assert whole["predicted"] == pytest.approx(RISKS[rows["level"]].mean())
    months = rows.partition_by("month")
    aucs = [roc_auc_score(each["label"], each["level"]) for each in months]
    assert whole["auc"] == pytest.approx(
        np.average(aucs, weights=[m["label"].sum() for m in months])
    )
    mean = sm.OLS(rows["label"].to_numpy(), np.ones(rows.height))
    limits = mean.fit(cov_type="cluster", cov_kwds={"groups": rows["loan"].to_numpy()}).conf_int()
    width = whole["observed_upper"] - whole["observed_lower"]
    assert width == pytest.approx(np.ptp(limits), rel=0.05)


def test_a_true_model_passes_even_at_its_own_figures(true):
    for seed in range(2, 6):
        assert not true.monitor(book(seed, 600), min_auc=true_auc(), max_rate_ratio=1).alarms
    found = true.monitor(book(1), **LIMITS)
    assert (found.advice, found.alarms, found.warnings) == ("nothing", (), ())


@pytest.mark.parametrize(
    ("change", "advice", "words"),
    [
        ({"factor": 2}, "recalibrate", "over the limit of 1.25"),
        ({"factor": 0.4}, "recalibrate", "under the limit of 0.80"),
        ({"blind": 0.85}, "refit", "has an AUC of 0.5"),
    ],
)
def test_a_fault_gets_advice_and_a_warning_but_an_alarm_only_on_request(
    true, caplog, change, advice, words
):
    frame = book(1, **change)
    found = true.monitor(frame)
    assert (found.advice, found.alarms) == (advice, ())
    assert words in found.warnings[-1] and words in caplog.text
    assert words in true.monitor(frame, **LIMITS).alarms[0]


def test_a_failed_ranking_is_a_warning_even_in_a_book_too_small_for_an_alarm(true):
    found = true.monitor(book(300_000, 300, blind=0.85), **LIMITS)
    assert (found.advice, found.alarms) == ("wait", ())
    assert "has an AUC of" in found.warnings[-1] and "it may be chance" in found.warnings[-1]


def test_a_fault_that_has_passed_alarms_until_the_start_is_after_it(true, tmp_path):
    bad, good = book(1, 4000, 18, factor=3), book(2, 4000, 30)
    frame = pl.concat([bad, good.with_columns(pl.col("month") + 18)])
    found = true.monitor(frame, output=tmp_path, **LIMITS)
    assert found.advice == "nothing" and "it is back at" in found.alarms[0]
    assert "--start" in (tmp_path / "report.html").read_text().split('id="alarm"')[1][:400]
    assert not true.monitor(frame, start=18, **LIMITS).alarms


def test_grades_are_back_tested_and_one_that_fails_calls_for_recalibration(tmp_path):
    graded = rareselect.run(PIPELINE | {"calibration": {"grades": 5}}, data=book(0, 6000))
    level = pl.col("level")
    safe, others = book(1, 4000, factor=4).filter(level == 0), book(2, 4000).filter(level > 0)
    found = graded.monitor(frame := pl.concat([safe, others]), output=tmp_path, **LIMITS)
    assert (found.advice, found.alarms) == ("recalibrate", ())
    assert "in a part of its range" in found.reasons[0]
    assert "In grade 1, the event rate is over 1.25 times" in found.warnings[-1]
    measured = graded.evaluate(frame).grades.drop("split")
    assert_frame_equal(pl.read_parquet(tmp_path / "grades.parquet").drop("split"), measured)
    assert graded.monitor(frame, start=30, output=tmp_path).grades is None
    assert not (tmp_path / "grades.parquet").exists()


def test_few_events_or_only_fitted_rows_never_show_that_a_model_holds(true):
    assert true.monitor(book(1, 100)).advice == "wait"
    fitted = book(0).filter(pl.col("loan").is_in(true.sample["loan"].implode()))
    assert "fitted to every row" in true.monitor(fitted).reasons[0]


def test_data_without_events_is_called_so(true):
    frame = book(1, 1500)
    assert 'no column "default"' in true.monitor(frame.drop("default")).reasons[0]
    assert "No event is recorded" in true.monitor(frame.with_columns(default=False)).reasons[0]


def test_the_latest_period_is_the_last_that_has_matured_when_a_limit_is_set(true):
    found = true.monitor(book(1, factor=3), start="latest", **LIMITS)
    assert found.outcomes["last"].to_list() == [35 - HORIZON] and found.alarms


def test_limits_need_outcomes_and_sensible_values(true):
    frame = book(1, 100)
    with pytest.raises(rareselect.InputError, match=r'need outcomes.*no column "default"'):
        true.monitor(frame.drop("default"), min_auc=0.7)
    for bad in ({"min_auc": 70}, {"min_auc": np.nan}, {"max_rate_ratio": 0.5}):
        with pytest.raises(rareselect.InputError, match=next(iter(bad))):
            true.monitor(frame, **bad)


def test_the_command_publishes_its_report_before_it_raises_the_alarm(true, tmp_path):
    book(1, blind=1).write_parquet(data := tmp_path / "new.parquet")
    line = ["monitor", folder_of(true), str(data), f"--output={tmp_path / 'out'}", "--min-auc=0.7"]
    done = CliRunner().invoke(app, line)
    assert isinstance(done.exception, Alarm) and "under the limit of 0.700" in str(done.exception)
    assert '<h2 id="advice">Refit</h2>' in Path(tmp_path, "out", "report.html").read_text()
