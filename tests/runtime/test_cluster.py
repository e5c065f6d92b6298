"""Runs on real `dask scheduler` and `dask worker` processes."""

import os
import platform
import signal
import socket
import subprocess
import sys
import time
import uuid
from itertools import count

import polars as pl
import pytest
from distributed import Client, LocalCluster

from rareselect.config.load import load_compute
from rareselect.errors import ClusterError
from rareselect.runtime import cluster as engine_module
from rareselect.runtime.engine import Engine
from rareselect.runtime.start import start_engine
from rareselect.selection import stages
from tests.runs.harness import (
    SMALL_MEMORY,
    assert_same_run,
    command,
    finish,
    paused_in_selection,
    wait_until,
    write_parts,
)


def test_chunks_stay_put_and_a_worker_killed_during_selection_changes_nothing(
    each_job, cluster, tmp_path, monkeypatch
):
    cluster.add_worker()
    select, add_up, passes, killed, logs = stages.select, Engine.sum, count(), [], {}

    def read_logs():
        logs.update(client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log)))

    def watched(engine, design, *rest):
        def interrupted(*arguments):
            if next(passes) == 8:
                read_logs()
                holder = client.who_has(design.chunks)[design.chunks[0].key][0]
                killed.append(client.scheduler_info(n_workers=-1)["workers"][holder]["name"])
                cluster.workers[killed[0]].kill()
            return add_up(*arguments)

        keys = {chunk.key for chunk in design.chunks}
        assert len({held[0] for held in client.who_has(design.chunks).values()}) > 1
        monkeypatch.setattr(Engine, "sum", interrupted)
        selection = select(engine, design, *rest)
        read_logs()
        transfers = [key for log in logs.values() for entry in log for key in entry["keys"]]
        assert transfers and len(keys) > 4
        # None moves in any pass, unless an idle worker steals a task.
        assert sum(key in keys for key in transfers) < len(keys) / 2
        return selection

    monkeypatch.setattr(stages, "select", watched)
    with Client(cluster.address, set_as_default=False) as client:
        file, workers = f"compute.scheduler_file={cluster.file}", cluster.settings[1]
        each_job.run(tmp_path, file, workers, SMALL_MEMORY)
    assert cluster.workers[killed[0]].wait() == -9
    assert_same_run(tmp_path, each_job.expected)


def test_two_workers_give_the_default_card_of_one_machine(banded_job, cluster, tmp_path):
    assert cluster.settings[1] == "compute.workers=2"
    banded_job.run(tmp_path, *cluster.settings)
    assert_same_run(tmp_path, banded_job.expected)


def test_bad_data_found_by_a_worker_exits_with_2(job, cluster, tmp_path):
    twin = job.rows.head(1).with_columns(pl.col("balance") + 1)
    write_parts(tmp_path / "data", [job.rows, twin])
    settings = (f"data.path={tmp_path / 'data'}", *cluster.settings)
    status, errors = command(*job.arguments(tmp_path / "run", *settings))
    assert status == 2 and str(twin["account"].item()) in errors.partition("Error:")[2]


def test_workers_that_cannot_see_the_output_are_refused(cluster, tmp_path):
    engine = start_engine(load_compute(cluster.settings), str(tmp_path / "elsewhere"))
    with pytest.raises(ClusterError, match="cannot see"), engine:
        pass


def test_workers_with_other_code_are_refused(cluster, monkeypatch):
    monkeypatch.setattr(engine_module, "code_digest", lambda: uuid.uuid4().hex)
    engine = start_engine(load_compute(cluster.settings))
    with pytest.raises(ClusterError, match="does not have this rareselect"), engine:
        pass


def test_an_adaptive_cluster_with_no_workers_starts():
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0", **options) as adaptive:
        adaptive.adapt(minimum=0, maximum=1, interval="100ms")
        settings = [f"compute.scheduler={adaptive.scheduler_address}"]
        with start_engine(load_compute(settings), __file__) as engine:
            assert engine.sum(abs, [-1, 2]) == 3


def test_a_worker_that_is_frozen_at_the_start_is_named(cluster, monkeypatch):
    with start_engine(load_compute(cluster.settings)), Client(cluster.address) as client:
        address, worker = next(iter(client.scheduler_info()["workers"].items()))
    monkeypatch.setattr(engine_module, "_ANSWER_SECONDS", 2)
    cluster.workers[worker["name"]].send_signal(signal.SIGSTOP)
    try:
        engine = start_engine(load_compute(cluster.settings), __file__)
        with pytest.raises(ClusterError, match=f"{address} does not answer"), engine:
            pass
    finally:
        cluster.workers[worker["name"]].send_signal(signal.SIGCONT)


def test_a_worker_that_has_just_died_is_not_waited_for(cluster, monkeypatch):
    monkeypatch.setattr(engine_module, "_POLL_SECONDS", 0.05)
    with socket.socket() as closed, Client(cluster.address) as client:
        closed.bind(("127.0.0.1", 0))  # held, so that nothing else can listen there
        dead, alive = f"tcp://127.0.0.1:{closed.getsockname()[1]}", [*client.nthreads()]
        started = time.monotonic()
        assert engine_module._ask(client, [dead, *alive], int) == dict.fromkeys(alive, 0)
    assert time.monotonic() - started < 25  # Dask gives up after 30 seconds


def test_an_unreachable_scheduler_is_a_clear_error_within_30_seconds(job, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # held, so that nothing else can listen there
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        hurry = "from rareselect.runtime import cluster; cluster._CONNECT_SECONDS = 0.3"
        arguments = job.arguments(tmp_path, f"compute.scheduler={address}")
        status, errors = command(*arguments, before=hurry)
    assert engine_module._CONNECT_SECONDS < 30
    assert status == 1 and f"Cannot reach the Dask scheduler at {address}" in errors


def test_a_scheduler_file_that_never_appears_is_an_error(job, tmp_path, monkeypatch):
    monkeypatch.setattr(engine_module, "_CONNECT_SECONDS", 0.2)
    with pytest.raises(ClusterError, match=r"absent\.json"):
        job.run(tmp_path / "run", f"compute.scheduler_file={tmp_path / 'absent.json'}")


def test_a_scheduler_that_dies_ends_the_run_and_a_rerun_resumes(job, spare_cluster, tmp_path):
    with paused_in_selection(*job.arguments(tmp_path, *spare_cluster.settings)) as process:
        spare_cluster.scheduler.kill()
        status, errors = finish(process)
    assert status == 1 and "scheduler was lost" in errors
    assert "features" in job.run(tmp_path).manifest["resumed"]
    assert_same_run(tmp_path, job.expected)


def test_a_scheduler_that_dies_under_a_running_task_is_an_error(spare_cluster):
    scheduler = spare_cluster.scheduler.pid

    def outlive_the_scheduler(_):
        time.sleep(1.5)  # past the client's first poll
        os.kill(scheduler, signal.SIGKILL)

    engine = start_engine(load_compute(spare_cluster.settings))
    with pytest.raises(ClusterError, match="scheduler was lost"), engine as running:
        running.map(outlive_the_scheduler, [0])


def test_a_task_whose_worker_dies_under_it_runs_again_elsewhere(cluster, tmp_path):
    def die_once(number):
        if number == 2 and not (tmp_path / "died").exists():
            (tmp_path / "died").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    cluster.add_worker()
    with start_engine(load_compute(cluster.settings)) as engine:
        assert engine.sum(die_once, range(10)) == 45
    died = int((tmp_path / "died").read_text())
    assert [worker.wait() for worker in cluster.workers.values() if worker.pid == died] == [-9]


def test_sigterm_on_a_cluster_exits_with_143_and_frees_the_workers(job, cluster, tmp_path):
    def holds_chunks():
        return any(key.startswith("chunk") for key in client.who_has())

    with (
        paused_in_selection(*job.arguments(tmp_path, *cluster.settings, SMALL_MEMORY)) as process,
        Client(cluster.address, set_as_default=False) as client,
    ):
        assert holds_chunks()
        process.terminate()
        assert finish(process)[0] == 143
        wait_until(lambda: not holds_chunks(), cluster.scheduler)


FAULTS = """
import resource
from rareselect.runtime.worker import reuse_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        bytearray(2**20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

print(faults())
reuse_memory(2**22)
print(faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The setting is glibc's.")
def test_a_worker_under_a_nanny_reuses_its_freed_pages():
    nanny = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    before, after = subprocess.check_output([sys.executable, "-c", FAULTS], env=nanny).split()
    assert int(before) > 10 * int(after)


def test_the_scheduler_loads_none_of_the_libraries_that_tasks_use():
    code = "import sys, rareselect.runtime.worker; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
