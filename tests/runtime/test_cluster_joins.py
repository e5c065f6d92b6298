"""Joins on real `dask scheduler` and `dask worker` processes."""

from polars.testing import assert_frame_equal

import rareselect
from tests.grid.conftest import KEYS, activity
from tests.joins.book import PIPELINE, make_book, prejoined, write_book


def test_workers_join_tables_that_no_task_can_hold(cluster, tmp_path):
    tables = make_book(accounts=600, months=4)
    pipeline = write_book(tmp_path, *tables)
    short = ['selection.force=["lag(score, 1)"]', "selection.max_terms=3"]
    settings = [*short, "compute.memory_limit=4MB", *cluster.settings]
    run = rareselect.run(pipeline, output=tmp_path / "a", overrides=settings)
    prejoined(*tables).write_parquet(tmp_path / "joined.parquet")
    pipeline.write_text(PIPELINE.replace('"panel"', '"joined.parquet"'))
    copy = rareselect.run(pipeline, output=tmp_path / "b", overrides=short)
    assert {"score", "income"} <= set(run.terms["term"])
    assert_frame_equal(run.terms, copy.terms)
    assert_frame_equal(run.metrics, copy.metrics)


def test_workers_make_the_same_panel_of_a_log_and_a_rerun_resumes_it(cluster, tmp_path):
    activity().write_parquet(path := tmp_path / "log.parquet", row_group_size=1000)
    pipeline = {"data": KEYS | {"path": str(path)}, "features": {"interactions": 1}}
    pipeline["scorecard"] = {"enabled": False}
    settings = ["compute.memory_limit=4MB", *cluster.settings]
    run = rareselect.run(pipeline, output=tmp_path / "a", overrides=settings)
    assert_frame_equal(run.terms, rareselect.run(pipeline).terms)
    other = [*settings, "data.windows=[1]"]
    again = rareselect.run(pipeline, output=tmp_path / "a", overrides=other)
    assert again.manifest["resumed"] == ["grid"]
