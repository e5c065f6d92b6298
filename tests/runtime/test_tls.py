"""The Slurm script and its encrypted cluster, with stand-ins for Slurm's commands, on loopback."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import dask
import pytest

import rareselect
from rareselect.config.load import load_compute
from rareselect.errors import ClusterError, PipelineError
from rareselect.runtime import cluster as engine_module
from rareselect.runtime.start import start_engine
from tests.runs.harness import PATIENCE, wait_until

ROOT = Path(rareselect.__file__).parents[1]
COMMANDS = {
    "scontrol": """
        if [[ $1 == requeue ]]; then touch requeued; exit; fi
        echo "NodeName=$3 CoresPerSocket=1"
        echo "   NodeAddr=127.0.0.1 NodeHostName=other RealMemory=9000 AllocMem=0"
    """,
    "srun": 'while [[ $1 == -* ]]; do shift; done; exec "$@"',
    "dask": f'exec "{sys.executable}" -m dask "$@"',
    # The test is the job's client. It gets the arguments and settings, and gives the status.
    "rareselect": 'env > env; echo "$@" > draft; mv draft arguments; read -r status; exit $status',
}


@contextmanager
def submitted(folder, commands=COMMANDS, **slurm):
    (folder / "bin").mkdir()
    for name, text in commands.items():
        (folder / "bin" / name).write_text(f"#!/bin/bash\n{text}\n")
        (folder / "bin" / name).chmod(0o755)
    slurm = {"JOB_ID": 7, "JOB_NUM_NODES": 1, "CPUS_PER_TASK": 2, "SUBMIT_DIR": folder} | slurm
    environment = {name: value for name, value in os.environ.items() if "SLURM" not in name}
    environment |= {f"SLURM_{name}": str(value) for name, value in slurm.items()}
    environment |= {"SLURMD_NODENAME": "node-7.invalid", "PYTHONPATH": str(ROOT)}
    environment["PATH"] = f"{folder}/bin:{environment['PATH']}"
    with subprocess.Popen(
        ["bash", ROOT / "pipelines/slurm.sbatch", "pipeline.toml"],
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as script:
        try:
            wait_until((folder / "arguments").exists, script)
            yield script, (folder / "arguments").read_text().split()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def slurm_job(tmp_path_factory):
    """Yield a running job's settings for rareselect and for Dask, and its private folder."""
    folder = tmp_path_factory.mktemp("slurm")
    with submitted(folder, MEM_PER_CPU=2000) as (_, arguments):
        lines = (line.partition("=") for line in (folder / "env").read_text().splitlines())
        keys = dask.config.collect_env({name: value for name, _, value in lines})
        settings = [each for each in arguments if each.startswith("compute.")]
        yield settings, keys["distributed"]["comm"], folder / ".rareselect-job-7"


def address_in(private):
    return json.loads((private / "scheduler.json").read_text())["address"]


def test_the_job_runs_on_its_encrypted_cluster(slurm_job):
    settings, keys, private = slurm_job
    assert address_in(private).startswith("tls://127.0.0.1:")
    assert not any(path.stat().st_mode & 0o077 for path in (private, private / "key.pem"))
    with dask.config.set({"distributed.comm": dask.config.merge(comm(), keys)}):
        for each in (settings, [f"compute.scheduler={address_in(private)}"]):
            with start_engine(load_compute(each), __file__) as engine:
                assert engine.sum(abs, [-1, 2]) == 3


def comm():
    return dask.config.get("distributed.comm")


@pytest.mark.parametrize("holds", ["nothing", "no TLS", "another key"])
def test_a_client_without_the_key_is_turned_away(slurm_job, tmp_path, monkeypatch, holds):
    monkeypatch.setattr(engine_module, "_CONNECT_SECONDS", 0.5)
    private, files = slurm_job[2], {}
    address = address_in(private).replace("tls", "tcp" if holds == "no TLS" else "tls")
    if holds == "another key":
        files["ca-file"] = str(private / "cert.pem")
        files |= {"client.key": f"{tmp_path}/key", "client.cert": f"{tmp_path}/cert"}
        made = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout key -out cert"
        subprocess.run(made.split(), cwd=tmp_path, check=True, capture_output=True)
    refusal = PipelineError if holds == "nothing" else ClusterError
    with (
        dask.config.set({f"distributed.comm.tls.{key}": path for key, path in files.items()}),
        pytest.raises(refusal, match="Cannot reach" if holds == "no TLS" else r"tls\.client\.key"),
        start_engine(load_compute([f"compute.scheduler={address}"])),
    ):
        pass


def test_the_scheduler_itself_demands_a_key(slurm_job):
    """Dask's own client would not even try without one."""
    private = slurm_job[2]
    context = ssl.create_default_context(cafile=private / "cert.pem")
    context.check_hostname = False
    port = int(address_in(private).rpartition(":")[2])
    with (
        socket.create_connection(("127.0.0.1", port), PATIENCE) as plain,
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
        context.wrap_socket(plain) as encrypted,
    ):
        encrypted.recv(1)


@pytest.mark.parametrize(
    ("slurm", "memory", "status", "is_requeued"),
    [
        ({"MEM_PER_NODE": 8000}, 2000, 0, False),
        ({"MEM_PER_CPU": 2000}, 1000, 1, True),
        ({"MEM_PER_NODE": 0, "RESTART_COUNT": 2}, 2250, 1, False),
        ({}, 2250, 2, False),
    ],
)
def test_memory_requeueing_and_the_removal_of_the_key(tmp_path, slurm, memory, status, is_requeued):
    no_cluster = COMMANDS | {"dask": 'echo {} > "$3"', "srun": "true"}
    with submitted(tmp_path, no_cluster, **slurm) as (script, arguments):
        assert f"compute.memory_limit={memory}MiB" in arguments
        assert list(tmp_path.rglob("key.pem"))
        script.communicate(f"{status}\n", timeout=PATIENCE)
        assert script.returncode == status
    assert (tmp_path / "requeued").exists() == is_requeued
    assert not list(tmp_path.glob(".rareselect*"))
