"""Run a job across a network, kill a worker in each stage, and compare it with a local run.

sudo python benchmarks/network/run.py [folder] [s3]

The client, the scheduler and two workers are separate hosts, and talk over TLS. With `folder`, they
share one folder. With `s3`, they share none, and a fifth host serves moto's mock of S3. This needs
Linux, root, iproute2, openssl and rareselect[test].
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import polars as pl
from hosts import ADDRESSES, Hosts
from polars.testing import assert_frame_equal

HERE = Path(__file__).resolve().parent
PIPELINE, GATED = HERE / "pipeline.toml", (sys.executable, HERE / "gated.py")
SIMULATED = "--accounts=700", "--months=20", "--event-rate=0.02", "--tables"
JOINS = list(tomllib.loads(PIPELINE.read_text())["data"]["joins"])
SCHEDULER = f"tls://{ADDRESSES['scheduler']}:8786"
ON_THE_CLUSTER = f"--set=compute.scheduler={SCHEDULER}", "--set=compute.workers=2"
NO_PAGES = "--no-dashboard", "--dashboard-address=127.0.0.1:0"
BUCKET = "s3://network-test"
DUMMY_AWS = {
    "AWS_ENDPOINT_URL": f"http://{ADDRESSES['store']}:9000",
    "AWS_ACCESS_KEY_ID": "dummy-access-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
UPLOAD = (
    "import s3fs, sys; s = s3fs.S3FileSystem(); s.mkdir(sys.argv[3]); s.put(*sys.argv[1:3], True)"
)
DOWNLOAD = "import s3fs, sys; s3fs.S3FileSystem().get(*sys.argv[1:], True)"


class Cluster:
    """A scheduler and two workers. It answers their gates, and replaces a worker that it kills."""

    def __init__(self, hosts):
        self._hosts, self._servers = hosts, set()
        address = f"--host={ADDRESSES['scheduler']}", "--port=8786", "--protocol=tls"
        self.serve("scheduler", sys.executable, "-m", "dask", "scheduler", *address, *NO_PAGES)
        self._starting, self._paused = {self._worker("worker1"), self._worker("worker2")}, None

    def serve(self, host, *command):
        self._servers.add(server := self._hosts.start(host, *command))
        return server

    def wait_for(self, server, text):
        while (said := self._next_line()) and not (said[0] is server and text in said[1]):
            pass

    def command(self, *command, kill_at=None):
        """Run a command on the client's host. Return the number of tasks' gates in each stage.

        `kill_at` gives, for each stage, the number of the gate at which a worker is killed.
        """
        client, stage = self._hosts.start("client", *command), "start"
        gates, returned, kills = Counter(), set(), {}
        while (said := self._next_line()) != (client, None):
            process, line = said
            if not (line or "").startswith("GATE "):
                continue
            kind, name = line.split(" ", 2)[1:]
            if kind == "stage":
                assert gates[stage] or name != f"after {stage}", f"{stage} ran on no worker"
                stage, self._paused = name, client
                self._resume()
                continue
            gates[stage] += 1
            if kill_at and gates[stage] == kill_at.get(stage):
                kills[stage] = process.host, kind, name
                self._replace(process)
                continue
            if kind == "return":
                returned.add((stage, name))
            process.stdin.write("\n")
        assert client.wait() == 0, f"{command} exited with {client.returncode}"
        for stage in kill_at or ():
            assert stage in kills, f"no worker was killed in the stage {stage}"
            host, kind, task = kills[stage]
            # The stage could not end until a worker had done the interrupted task again.
            assert (stage, task) in returned, f"{task} did not run again in the stage {stage}"
            point = f"{gates[stage]} gates, at the {kind} of {task.split('-')[0]}"
            print(f"  {stage}: killed {host} at gate {kill_at[stage]} of {point}", flush=True)
        return gates

    def _next_line(self):
        process, line = self._hosts.next_line()
        assert line is not None or process not in self._servers, f"{process.host} has ended"
        if process in self._starting and "Registered to" in line:
            assert SCHEDULER in line
            self._starting.remove(process)
            self._resume()
        return process, line

    def _resume(self):
        """Let the client begin its next stage, once both workers are there."""
        if self._paused and not self._starting:
            self._paused.stdin.write("\n")
            self._paused = None

    def _worker(self, host):
        options = f"--host={ADDRESSES[host]}", "--protocol=tls", "--nthreads=1", "--no-nanny"
        return self.serve(host, *GATED, "worker", SCHEDULER, *options, *NO_PAGES)

    def _replace(self, worker):
        self._servers.remove(worker)
        worker.kill()
        assert worker.wait() == -signal.SIGKILL
        self._starting.add(self._worker(worker.host))


def tls_settings(folder):
    """Make one key for every host, and return Dask's settings that demand it."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    usage = "-addext", "keyUsage=digitalSignature,keyCertSign"
    files = "-keyout", key, "-out", certificate
    subprocess.run([*make.split(), *usage, *files], check=True, capture_output=True)
    settings = {"REQUIRE_ENCRYPTION": True, "TLS__CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__CERT": certificate, f"TLS__{role}__KEY": key}
    return {f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in settings.items()}


def commands(book, output):
    """Return the arguments of `run` and of `score`, by the folder that each writes."""
    paths = [f"--set=data.joins.{name}.path={book}/{name}" for name in JOINS]
    joins = [f"--join={name}={book}/{name}" for name in JOINS]
    run = "run", PIPELINE, "--fresh", f"--set=data.path={book}/panel", *paths
    score = "score", f"{output}/run", f"{book}/panel", *joins, "--set=compute.memory_limit=24MB"
    return {"run": (*run, f"--output={output}/run"), "score": (*score, f"--output={output}/score")}


def require_same(folder, expected):
    """Demand the same files, and the very same model and values. Return the number of tables."""
    found, wanted = ({file.name for file in each.iterdir()} for each in (folder, expected))
    assert found - {".rareselect"} == wanted - {".rareselect"}, found ^ wanted
    if "model.json" in wanted:
        models = [json.loads((each / "model.json").read_text()) for each in (folder, expected)]
        assert models[0] == models[1], "the model differs from the local one"
    tables = [name for name in wanted if name.endswith(".parquet")]
    for name in tables:
        try:
            frames = (pl.read_parquet(each / name) for each in (folder, expected))
            assert_frame_equal(*frames, check_exact=True)
        except AssertionError as error:
            raise AssertionError(f"{name} differs from the local one") from error
    return len(tables)


def trial(through, root, environment, deadline, choose, counted):
    """Run each command with a kill in each stage, and first undisturbed if it is not `counted`."""
    private, logs = root / "private", root / f"logs-{through}"
    private.mkdir(exist_ok=True)
    logs.mkdir()
    with Hosts(private, logs, environment, deadline) as hosts:
        hosts.connect()
        cluster = Cluster(hosts)
        book, output = root / "book", root / through
        if through == "s3":
            moto = sys.executable, "-m", "moto.server", "-H", ADDRESSES["store"], "-p", 9000
            cluster.wait_for(cluster.serve("store", *moto), "Running on")
            cluster.command(sys.executable, "-c", UPLOAD, book, f"{BUCKET}/book", BUCKET)
            book, output = f"{BUCKET}/book", BUCKET
        for name, arguments in commands(book, output).items():
            for what in ["undisturbed"] * (name not in counted) + ["with kills"]:
                print(f"{through}: {name}, {what}", flush=True)
                started, result = time.monotonic(), root / through / name
                command = *GATED, "client", *arguments, *ON_THE_CLUSTER
                gates = counted.get(name, {})
                kill_at = {stage: choose(1, (count + 1) // 2) for stage, count in gates.items()}
                counted.setdefault(name, cluster.command(*command, kill_at=kill_at))
                if through == "s3":
                    shutil.rmtree(result, ignore_errors=True)
                    cluster.command(sys.executable, "-c", DOWNLOAD, f"{BUCKET}/{name}", result)
                tables, seconds = require_same(result, root / "local" / name), time.monotonic()
                print(f"  same as the local run, in {tables} tables ({seconds - started:.0f} s)")
        sent = (f"{host} {hosts.bytes_sent(host) / 1e6:.0f} MB" for host in ADDRESSES)
        print(f"{through}: sent over the network: {', '.join(sent)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("through", nargs="*", default=["folder", "s3"], help="folder, s3 or both")
    parser.add_argument("--seed", type=int, default=0, help="chooses the moments of the kills")
    parser.add_argument("--minutes", type=float, default=30, help="the most that it may take")
    options = parser.parse_args()
    if not set(options.through) <= {"folder", "s3"}:
        parser.error("the hosts can work through a folder, or through s3")
    deadline = time.monotonic() + 60 * options.minutes
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up then too
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rareselect-network-")))
        # Nothing else is inherited, so no proxy or cloud account of this machine can be used.
        environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(HERE.parents[1])}
        environment |= {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
        environment |= DUMMY_AWS | tls_settings(root)
        local = commands(root / "book", root / "local").values()
        for arguments in (("simulate", root / "book", *SIMULATED), *local):
            limits = {"env": environment, "timeout": deadline - time.monotonic()}
            subprocess.run(
                [*GATED, "alone", *arguments], check=True, stdout=subprocess.DEVNULL, **limits
            )
        choose, counted = random.Random(options.seed).randint, {}
        try:
            for through in options.through:
                trial(through, root, environment, deadline, choose, counted)
        except (AssertionError, TimeoutError):
            for log in sorted(root.glob(f"logs-{through}/*.log")):
                lines = [line for line in log.read_text().splitlines() if line[:4] not in "GATE"]
                print(f"--- The end of {log.name}", *lines[-25:], sep="\n", file=sys.stderr)
            raise


if __name__ == "__main__":
    main()
