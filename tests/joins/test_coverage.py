"""What is said of how a table covers the panel, and how its keys are read."""

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rareselect import InputError
from tests.support import score_files

IDS, PERIODS = 200, 10


def grid(periods, **columns):
    frame = pl.DataFrame({"id": range(IDS)}).join(pl.DataFrame({"t": periods}), how="cross")
    return frame.with_columns(**columns)


def reports(periods):
    frame = grid(periods).rename({"t": "seen"})
    return frame.with_columns(z=np.random.default_rng(0).normal(size=frame.height))


PANEL = grid(range(PERIODS), event=(pl.col("id") * 7 + pl.col("t")) % 11 == 0, x=pl.col("id") % 5)


@pytest.fixture
def joining(fit_all, tmp_path):
    def run(table, panel=PANEL, join=None, split=None, **data):
        table.write_parquet(path := str(tmp_path / "table.parquet"))
        joins = {"a": {"path": path} | (join or {"on": "id", "time": "seen"})}
        return fit_all(panel, data={"horizon": 0, "joins": joins} | data, split=split or {})

    return run


def told(run):
    return " ".join(run.manifest["warnings"])


def test_only_the_periods_in_use_count_towards_the_match(joining, tmp_path, caplog):
    table = reports(range(7, PERIODS))
    assert "Only 600 of 2,000 rows" in told(joining(table))
    run = joining(table, start=7)
    assert "Only" not in told(run) and run.manifest["joins"]["a"]["matched"] == 1
    PANEL.write_parquet(panel := str(tmp_path / "panel.parquet"))
    table.filter(pl.col("id") < 80).write_parquet(fewer := str(tmp_path / "fewer.parquet"))
    output, joins = str(tmp_path / "scores"), {"a": [fewer]}
    with pytest.raises(InputError, match=r"Only 80 of 200 rows.*--start"):
        score_files(run, panel, output, start="latest", joins=joins)
    score_files(run, panel, output, start=PERIODS - 1, joins=joins)
    assert "Only 80 of 200 rows (40.0%, against 100.0% in training)" in caplog.text


def test_a_last_period_that_matches_badly_is_not_hidden_by_the_others(joining):
    table = reports(range(PERIODS)).rename({"seen": "t"})
    table = table.filter((pl.col("t") < PERIODS - 1) | (pl.col("id") < 50))
    assert "50 of 200 rows of the last period" in told(joining(table, join={"on": ["id", "t"]}))


def test_a_table_that_has_stopped_is_a_warning(joining, caplog):
    assert "no row after 4 and up to 9" in told(joining(reports(range(5))))
    run = joining(reports([0, 3, 6]))
    assert "no row after" not in told(run)
    caplog.clear()
    run.score(PANEL, joins={"a": reports([3])})
    assert "no row after 3 and up to 9" in caplog.text


def test_rows_after_the_end_are_not_joined(joining):
    table = pl.concat([reports(range(PERIODS)), reports([8]).with_columns(z=1.0)])
    with pytest.raises(InputError, match="two different rows"):
        joining(table)
    assert joining(table, end=7).manifest["joins"]["a"]["matched"] == 1


@pytest.mark.parametrize("delay", [0, 1])
def test_an_event_that_counts_after_its_entity_has_left_is_kept(joining, delay):
    panel = PANEL.drop("event").filter((pl.col("id") >= 20) | (pl.col("t") <= 5))
    table = pl.DataFrame({"id": range(40), "seen": 5, "failed": True})
    join = {"on": "id", "time": "seen", "delay": delay}
    run = joining(table, panel, join, horizon=1, event="coalesce(failed, false)", exclude="failed")
    assert run.manifest["events"]["train"] == 40
    assert "Only" not in told(run)


def test_a_panel_column_with_the_name_of_a_tables_time_stays_a_feature(joining):
    run = joining(reports(range(PERIODS)), PANEL.rename({"x": "seen"}))
    assert {"seen", "z"} <= set(run.terms["term"])


def assert_query_agrees(run, panel, table):
    query = run.sql("duckdb", "panel", joins={"a": "other"})
    database = duckdb.connect()
    database.register("panel", panel).register("other", table)
    found = database.sql(query).pl().sort("id", "t")["score"]
    assert found.to_list() == pytest.approx(run.score(panel, joins={"a": table})["score"].to_list())


@pytest.mark.parametrize("key", ["id", "owner"])
def test_a_key_in_data_numeric_matches_the_text_that_spells_it(joining, key):
    panel = PANEL.with_columns(owner="id")
    table = reports([0]).select("z", pl.col("id").alias(key))
    spelt, join = table.with_columns(pl.col(key).cast(str).str.zfill(6)), {"on": key}
    with pytest.raises(InputError, match=r"data\.numeric"):
        joining(spelt, panel, join)
    run = joining(spelt, panel, join, numeric=key, exclude="owner")
    assert_frame_equal(run.terms, joining(table, panel, join, exclude="owner").terms)
    assert_query_agrees(run, panel, spelt)


def test_a_missing_code_is_no_key_and_no_group(joining):
    panel = PANEL.with_columns(owner=pl.when(pl.col("id") < 100).then(-1).otherwise("id"))
    table = pl.DataFrame({"owner": range(-1, IDS), "z": np.arange(IDS + 1) % 7 + 1.0})
    split = {"by": "entity", "group": "owner", "train_fraction": 0.5}
    coded = joining(table, panel, {"on": "owner"}, split, missing_codes={"owner": [-1]})
    blank = joining(
        table, panel.with_columns(pl.col("owner").replace(-1, None)), {"on": "owner"}, split
    )
    assert coded.manifest["joins"]["a"]["matched"] == 0.5
    assert_frame_equal(coded.terms, blank.terms)
    assert_query_agrees(coded, panel, table)
    measured = (
        run.evaluate(panel.with_columns(pl.col("owner").replace(-1, code)), joins={"a": table})
        for run, code in ((coded, -1), (blank, None))
    )
    assert_frame_equal(*(each.metrics for each in measured))
