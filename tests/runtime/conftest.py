"""Real servers on loopback: S3, and a Dask scheduler with its workers."""

import json
import os
import socket
import uuid
from contextlib import ExitStack

import fsspec
import pytest

from tests.runs.harness import (  # noqa: F401
    banded_job,
    each_job,
    free_port,
    job,
    logistic_job,
    python,
    real_render,
    wait_until,
)


@pytest.fixture(scope="package")
def s3_endpoint():
    """Point this process and its children at our own server, and at no other AWS setting."""
    port = free_port()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-access-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret-key")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        yield port


@pytest.fixture(scope="package")
def s3(s3_endpoint):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", s3_endpoint)) == 0

    with python("-m", "moto.server", "-H", "127.0.0.1", "-p", s3_endpoint) as server:
        wait_until(listening, server)
        system = fsspec.filesystem("s3", use_listings_cache=False)
        yield system
        type(system).clear_instance_cache()


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.mkdir(name)
    return f"s3://{name}"


class Cluster:
    """`dask scheduler` and `dask worker` processes, which end with `stack`."""

    _QUIET = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")

    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self.file, self.workers = folder / "scheduler.json", {}
        self.scheduler = self._start("scheduler", "--port=0")
        wait_until(lambda: self.file.exists() and "}" in self.file.read_text(), self.scheduler)
        self.address = json.loads(self.file.read_text())["address"]

    def add_worker(self):
        name = f"worker-{len(self.workers)}"
        options = ("--no-nanny", "--nthreads=1", "--memory-limit=2GB", f"--name={name}")
        self.workers[name] = self._start("worker", *options, f"--local-directory={self._folder}")

    @property
    def settings(self):
        alive = sum(worker.poll() is None for worker in self.workers.values())
        return f"compute.scheduler={self.address}", f"compute.workers={alive}"

    def _start(self, kind, *options):
        arguments = ("-m", "dask", kind, *self._QUIET, f"--scheduler-file={self.file}", *options)
        return self._stack.enter_context(python(*arguments))


@pytest.fixture(scope="package")
def cluster(s3_endpoint, tmp_path_factory):
    with ExitStack() as stack:
        started = Cluster(stack, tmp_path_factory.mktemp("cluster"))
        started.add_worker()
        started.add_worker()
        yield started


@pytest.fixture
def spare_cluster(tmp_path_factory):
    """One that a test may destroy."""
    with ExitStack() as stack:
        started = Cluster(stack, tmp_path_factory.mktemp("cluster"))
        started.add_worker()
        yield started
