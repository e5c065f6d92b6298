"""Joins on real `dask scheduler` and `dask worker` processes."""

from polars.testing import assert_frame_equal

import rareselect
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
