"""Input and output on an S3-compatible server."""

import json
import os
import time

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.errors import InputError, PipelineError
from rareselect.runs.lock import LOCK
from rareselect.runs.output import claim
from rareselect.runtime import store
from rareselect.selection.design import Chunk, ChunkRows, Standardizer, as_batch
from tests.runs.harness import assert_same_run, contents, paused_in_selection, write_parts
from tests.runs.kill_publication import LAYOUT, NEW, OLD, stage
from tests.support import score_files


@pytest.mark.parametrize("where", ["here", "cluster"])
def test_run_and_score_from_and_to_s3(job, s3, bucket, request, monkeypatch, real_render, where):
    monkeypatch.setattr("rareselect.runs.folder.render", real_render)  # it too must hold no secret
    compute = request.getfixturevalue("cluster").settings if where == "cluster" else ()
    write_parts(f"{bucket}/data", list(job.rows.iter_slices(4000)))
    job.run(f"{bucket}/run", f"data.path={bucket}/data", *compute)
    assert_same_run(f"{bucket}/run", job.expected)
    stored = b"".join(s3.cat(s3.find(f"{bucket}/run")).values())
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name].encode() not in stored

    score_files(f"{bucket}/run", f"{bucket}/data", f"{bucket}/scores", overrides=compute)
    seal, *parts = store.names(f"{bucket}/scores")
    scores = pl.concat(store.read_parquet(f"{bucket}/scores/{part}") for part in parts)
    assert seal == "_SUCCESS"
    assert_frame_equal(scores, rareselect.load(job.expected).score(job.rows))


def test_a_live_run_holds_the_lease_and_a_killed_one_is_resumed(job, bucket):
    with paused_in_selection(*job.arguments(f"{bucket}/run")):
        with pytest.raises(PipelineError, match="Another run is writing"):
            job.run(f"{bucket}/run")
        assert store.exists(f"{bucket}/run/{LOCK}")
    assert "features" in job.run(f"{bucket}/run").manifest["resumed"]
    assert_same_run(f"{bucket}/run", job.expected)
    assert not store.exists(f"{bucket}/run/{LOCK}")


def test_missing_credentials_are_named(job, s3, bucket, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr(type(s3), "cachable", False)
    for attempt in (
        lambda: job.run(tmp_path / "run", f"data.path={bucket}/data"),
        lambda: job.run(f"{bucket}/run"),
        lambda: rareselect.load(f"{bucket}/run"),
    ):
        with pytest.raises(InputError, match="Unable to locate credentials"):
            attempt()


def lease_elsewhere(folder, age):
    holder = {"host": "elsewhere", "pid": 1, "token": "theirs", "renewed": time.time() - age}
    store.write_bytes(f"{folder}/{LOCK}", json.dumps(holder).encode())


def test_another_machines_lease_holds_until_it_expires(bucket):
    lease_elsewhere(bucket, age=0)
    with pytest.raises(PipelineError, match="Another run"), claim(bucket, LAYOUT):
        pass
    lease_elsewhere(bucket, age=1000)
    for files in (OLD, NEW):
        with claim(bucket, LAYOUT) as output:
            stage(output, files)
            output.publish()
        assert contents(bucket) == files


def test_a_job_that_lost_its_lease_neither_publishes_nor_cleans_up(bucket):
    with pytest.raises(PipelineError, match="Another run"), claim(bucket, LAYOUT) as output:
        stage(output, NEW)
        lease_elsewhere(bucket, age=0)
        output.publish()
    assert contents(bucket) == {}
    assert contents(output.staged) == NEW
    assert b"theirs" in store.read_bytes(output.lock)


def test_a_missing_bucket_is_refused_and_not_created(job, s3):
    with pytest.raises(PipelineError, match="Cannot write to s3://absent-bucket/run"):
        job.run("s3://absent-bucket/run")
    assert not s3.exists("absent-bucket")


def test_a_failed_write_leaves_no_object_and_no_open_upload(s3, bucket):
    with pytest.raises(ZeroDivisionError), store.writing(f"{bucket}/large") as file:
        file.write(bytes(file.blocksize + 1))
        raise ZeroDivisionError
    assert store.names(bucket) == []
    assert s3.list_multipart_uploads(bucket.removeprefix("s3://")) == []


def test_a_chunk_comes_back_from_s3(bucket):
    values = np.arange(12.0).reshape(3, 4)
    rows = ChunkRows(np.zeros(4), np.ones(4), np.ones(4), np.ones(4, bool), np.zeros(4))
    chunk = Chunk.of(rows, values, Standardizer.of([0, 0], [1, 1]))
    loaded = chunk.save(f"{bucket}/chunk").load(as_batch([(1, 2)]), screen=True)
    assert (loaded.values == values).all() and (loaded.screen == chunk.screen).all()
