"""Run folders of every released format open whole, and score as they did."""

import json
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.simulation.scenario import Scenario
from rareselect.simulation.write import simulate

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("format-*")))
def saved(request):
    return FIXTURES / request.param


def logs_of(saved):
    """The rows hold every joined column, but a log's features come only from the log."""
    return {file.stem: str(file) for file in saved.glob("joins/*.parquet")}


def test_every_table_opens_with_every_column(saved):
    run, files = rareselect.load(saved / "run"), list((saved / "run").glob("*.parquet"))
    assert run.manifest["status"] == "complete" and len(files) >= 11
    for file in files:
        written = pl.read_parquet(file)
        assert_frame_equal(
            getattr(run, file.stem.partition("-")[0]).select(written.columns), written
        )


def test_scores_are_the_same(saved):
    expected = pl.read_parquet(saved / "scores.parquet")
    rows = pl.read_parquet(saved / "rows.parquet")
    scores = rareselect.load(saved / "run").score(rows, joins=logs_of(saved))
    # Format 1 added a window's values one at a time, which rounds differently from an exact sum.
    rounding = 1e-12 if saved.name == "format-1" else 0
    assert_frame_equal(scores.select(expected.columns), expected, rel_tol=0, abs_tol=rounding)


def test_sql_and_monitor_still_take_the_model(saved, tmp_path):
    run, rows, database = (
        rareselect.load(saved / "run"),
        str(saved / "rows.parquet"),
        duckdb.connect(),
    )
    logs = logs_of(saved)
    for name, path in {"cards": rows, **logs}.items():
        database.read_parquet(path).to_table(name)
    query = run.sql("duckdb", "cards", columns="all", joins={name: name for name in logs})
    queried = database.sql(query).pl()
    released = pl.read_parquet(saved / "scores.parquet")
    now = run.score(pl.read_parquet(rows), joins=logs).select(queried.columns)
    assert queried.columns[: released.width] == released.columns
    for expected in (released, now):
        found = queried.select(expected.columns).sort(queried.columns[:2])
        assert_frame_equal(found, expected.sort(queried.columns[:2]), check_dtypes=False)
    assert now.filter(pl.col("points") > 0)["reason_codes"].list.len().min() > 0
    stability = run.monitor(rows, joins=logs, output=tmp_path / "out").stability
    assert stability["period"].n_unique() == 12


def test_the_recorded_pipeline_is_still_valid(saved, tmp_path):
    pipeline = rareselect.load(saved / "run").manifest["pipeline"]
    data = pipeline["data"]
    joins, book = data.get("joins") or {}, tmp_path / "book"
    scenario = Scenario(payoffs=bool(data.get("exit")))
    simulate(str(book), 1000, event_rate=0.02, tables=bool(joins), scenario=scenario)
    data["path"] = str(book / "panel" if joins else book)
    for name, table in joins.items():
        table["path"] = str(book / name)
    smaller = ["selection.max_terms=2", "features.interactions=1", "scorecard.enabled=false"]
    smaller += ["selection.force=[]", "features.lifetime=false"]
    assert rareselect.run(pipeline, output=tmp_path / "run", overrides=smaller).terms.height == 3


def test_a_newer_format_gets_a_clear_message(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1" / "run", tmp_path / "run")
    (folder / "model.json").write_text(json.dumps({"format_version": 99, "layout": "unknown"}))
    (folder / "lift.parquet").unlink()
    with pytest.raises(rareselect.InputError, match=r"format version 99.*Upgrade rareselect"):
        rareselect.load(folder)
