"""The default run on two Dask workers of one thread each, against the same cores alone.

python benchmarks/workers.py [PAIRS]

The workers are new in the first pair, so they must load their libraries, as in a batch job. The
later pairs use them again, as on a standing cluster.
"""

import os
import sys
from unittest import mock

import psutil
from distributed import LocalCluster
from harness import (
    DEFAULT_MODEL,
    PAPER_PIPELINE,
    median,
    paper_panel,
    run_pipeline,
    stage_shares,
    verdict,
)


def cpu_seconds(workers):
    """This process is the scheduler, and the commands are its children."""
    own, theirs = os.times(), [worker.cpu_times() for worker in workers]
    return {
        "command": own.children_user + own.children_system,
        "workers": sum(each.user + each.system for each in theirs),
        "scheduler and this script": own.user + own.system,
    }


def run(name, workers, *settings):
    before = cpu_seconds(workers)
    measured, manifest = run_pipeline(PAPER_PIPELINE, name, *DEFAULT_MODEL, *settings)
    spent = {who: seconds - before[who] for who, seconds in cpu_seconds(workers).items()}
    shares = ", ".join(f"{who} {seconds:.1f}" for who, seconds in spent.items())
    print(f"{name}: {measured.seconds:.1f} s; {sum(spent.values()):.1f} CPU seconds ({shares})")
    print(f"  {stage_shares(measured, manifest)}", flush=True)
    return measured


def main(count=4):
    paper_panel()
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # Dask puts its workers' settings in this environment too, where they would slow both runs.
    with mock.patch.dict(os.environ, POLARS_MAX_THREADS="1"):
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, **addresses)
    with cluster:
        workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        there = f"compute.scheduler={cluster.scheduler_address}", "compute.workers=2"
        pairs = [
            (run("alone", workers, "compute.workers=2"), run("on_workers", workers, *there))
            for _ in range(count)
        ]
    alone, (new, *used) = median(pair[0] for pair in pairs), [pair[1] for pair in pairs]
    print(f"On new workers, time against the same cores alone: {new.seconds / alone.seconds:.3g}")
    if used:
        ratio = median(used).seconds / alone.seconds
        verdict("On standing workers, time against the same cores alone", ratio, at_most=1.1)


if __name__ == "__main__":  # the workers' processes import this file
    main(*map(int, sys.argv[1:]))
