"""Drift and performance of a saved model, and the warning about short histories."""

import json
import signal
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rareselect.cli import main
from tests.support import folder_of


@pytest.fixture(scope="module")
def frame(ragged):
    return ragged(2, 2500)


@pytest.fixture(scope="module")
def run(fit, frame):
    features = {"lags": [2], "interactions": 1}
    selection = {"threshold": 0.0, "max_terms": 7}
    card = {"enabled": True, "guide": "none"}
    return fit(frame, features=features, selection=selection, scorecard=card)


@pytest.fixture
def monitor(run, tmp_path):
    def tables(frame):
        frame.write_parquet(tmp_path / "new.parquet")
        data, output = [str(tmp_path / "new.parquet")], str(tmp_path / "out")
        run.monitor(data, output=output)
        return (pl.read_parquet(f"{output}/{n}.parquet") for n in ("stability", "performance"))

    return tables


def test_the_training_data_has_not_drifted_and_performs_as_in_the_run(run, frame, monitor):
    stability, performance = monitor(frame)
    # Entities arrive until period 3, so their lags are often null until period 5.
    assert stability.filter(pl.col("period") >= 5)["drifted"].unique().to_list() == [False]
    assert {"score", "points", "x", "lag(x, 2)"} <= set(stability["variable"])
    assert set(stability.filter("warm_up")["period"]) == {1, 2}
    assert_frame_equal(performance, run.periods.drop("split"))


def test_the_index_is_the_textbooks_and_needs_no_event_column(run, frame, monitor):
    moved = frame.drop("event").with_columns(x=pl.col("x") + (pl.col("t") == 9))
    stability, performance = monitor(moved)
    references = json.loads(Path(folder_of(run), "model.json").read_text())["baseline"][
        "references"
    ]
    (reference,) = (each for each in references if (each["kind"], each["name"]) == ("input", "x"))
    then = np.array(reference["shares"][:-1])
    assert then == pytest.approx(0.1, abs=0.005)
    assert reference["edges"] == pytest.approx(
        np.quantile(frame["x"], np.arange(1, 10) / 10), abs=0.1
    )
    bins = np.digitize(moved.filter(t=9)["x"], reference["edges"], right=True)
    now = np.bincount(bins) / len(bins)
    (found,) = stability.filter("drifted", kind="input", variable="x").iter_rows(named=True)
    assert found["period"] == 9
    assert found["psi"] == pytest.approx(np.sum((now - then) * np.log(now / then)))
    assert performance.is_empty()


def test_a_bin_that_is_empty_on_one_side_gives_a_finite_flagged_index(frame, monitor):
    stability, _ = monitor(frame.with_columns(x=pl.when(pl.col("t") != 8).then("x")))
    (found,) = stability.filter(kind="input", variable="x", period=8).iter_rows(named=True)
    assert np.isfinite(found["psi"]) and found["empty_bin"] and found["drifted"]


def test_periods_whose_outcomes_are_not_yet_known_count_for_drift_alone(frame, monitor):
    stability, performance = monitor(frame.with_columns(pl.when(pl.col("t") < 8).then("event")))
    assert stability["period"].max() == 10
    assert performance["period"].max() == 6


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--max-psi", "0.25"], 3)])
def test_drift_is_an_exit_status_only_on_request(run, frame, tmp_path, monkeypatch, flags, status):
    frame.with_columns(pl.col("x") + 2).write_parquet(tmp_path / "new.parquet")
    command = [
        "monitor",
        folder_of(run),
        tmp_path / "new.parquet",
        "--output",
        tmp_path / "out",
        *flags,
    ]
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # keep pytest's own handlers
    monkeypatch.setattr(sys, "argv", ["rareselect", *map(str, command)])
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == status
    assert pl.read_parquet(tmp_path / "out" / "stability.parquet")["drifted"].any()


@pytest.mark.parametrize(("first", "warns"), [(9, True), (4, False)])
def test_scoring_warns_of_too_little_history(run, frame, caplog, first, warns):
    run.score(frame.filter(pl.col("t") >= first))
    assert ("too little history" in caplog.text) == warns
