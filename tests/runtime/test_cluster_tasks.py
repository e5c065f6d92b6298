"""How many tasks a worker runs at once, and what becomes of them when their job fails."""

import gc
import os
import time

import pytest
from distributed import Client, LocalCluster

from rareselect.config.load import load_compute
from rareselect.runs.output import start_job
from rareselect.runtime import cluster, progress, store
from rareselect.runtime.start import start_engine
from tests.runs.kill_publication import LAYOUT


@pytest.fixture(scope="module")
def scheduler():
    """One worker of 16 threads, in this process."""
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "memory_limit": "64GB"}
    with LocalCluster(
        n_workers=1, threads_per_worker=16, dashboard_address="127.0.0.1:0", **options
    ) as started:
        yield f"compute.scheduler={started.scheduler_address}"


@pytest.mark.parametrize(("limit", "most"), [("4GB", 6), ("1GB", 2)])
def test_a_worker_runs_as_many_tasks_as_the_budget_allows(scheduler, tmp_path, limit, most):
    def company(number):
        (mark := tmp_path / str(number)).touch()
        time.sleep(0.01)
        deadline = time.monotonic() + 0.2
        while (running := len(os.listdir(tmp_path))) < most and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.03)
        mark.unlink()
        return running

    with start_engine(load_compute([scheduler, f"compute.memory_limit={limit}"])) as engine:
        assert max(engine.map(company, range(24))) == most


def test_no_task_outlives_a_job_that_fails(scheduler, tmp_path):
    started, ended = tmp_path / "started", tmp_path / "ended"
    scratch = f"{tmp_path}/run/.rareselect/scratch"

    def task(number):
        while number == 0 and not started.exists():
            time.sleep(0.01)
        if number == 0:
            raise ZeroDivisionError
        started.touch()
        try:
            for step in range(6000):  # a minute's work, unless it is stopped
                store.write_bytes(f"{scratch}/{step}", b"")
                time.sleep(0.01)
        finally:
            time.sleep(0.3)
            ended.write_text(str(step))

    running = start_job(f"{tmp_path}/run", LAYOUT, load_compute([scheduler]))
    with pytest.raises(ZeroDivisionError), running as (engine, output):
        assert output.scratch == scratch
        engine.map(task, [1, 0])
    assert int(ended.read_text()) < 5999
    assert not os.path.exists(scratch)


@pytest.mark.parametrize("place", ["threads", "cluster"])
def test_a_sum_reports_its_progress_before_it_ends(scheduler, place, tmp_path, monkeypatch):
    """The last task waits until the other eleven and their two sums, of 16 tasks, are reported."""
    seen = tmp_path / "seen"

    def task(number):
        deadline = time.monotonic() + 30
        while number == 11 and not seen.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return int(number == 11 and seen.exists())

    def advance(step, done):
        if (done, step.total) == (13, 16):
            seen.touch()

    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(progress._Step, "advance", advance)
    settings = [scheduler] if place == "cluster" else ["compute.workers=2"]
    with start_engine(load_compute(settings)) as engine:
        assert engine.sum(task, range(12), "Counting") == 1


@pytest.mark.parametrize("method", ["map", "sum", "keep"])
def test_the_scheduler_forgets_a_pass_so_that_no_death_repeats_it(scheduler, method, monkeypatch):
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.01)
    gc.disable()
    try:
        with (
            start_engine(load_compute([scheduler])) as engine,
            Client(scheduler.partition("=")[2], set_as_default=False) as client,
        ):
            getattr(engine, method)(lambda _: time.sleep(0.1) or 0, range(3))
            deadline = time.monotonic() + 10
            while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
                assert time.monotonic() < deadline
                time.sleep(0.01)
    finally:
        gc.enable()
