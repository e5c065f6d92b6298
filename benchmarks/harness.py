"""Run a command as its own process tree, and measure its wall time and peak memory."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

HERE = Path(__file__).parent
WORK = HERE / "work"
PAPER_PIPELINE = HERE / "pipelines" / "paper_size.toml"
PAPER_ACCOUNTS = 272_000  # 3.0M account-months, after late openings and attrition
PAPER_RATE = 0.00075
DEFAULT_MODEL = ("selection.model=logistic", "selection.backward=true", "scorecard.loss=logistic")


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float
    output: str
    written: float  # gigabytes
    disk: float  # the most gigabytes that the watched folder held

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB, {self.written:.2f} GB written"


def size_of(folder):
    """Return the gigabytes of a folder's files, which may be deleted while they are counted."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.stat(f"{parent}/{name}").st_size
    return total / 1e9


def measure(*command, status=0, watched=None):
    """The peak is the larger of the tree's sampled total and the kernel's figure for its root.

    Where a refusal is the expected `status`, its message is the output. The size of a `watched`
    folder is sampled too, so seldom that it takes a fiftieth of one core.
    """
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, *map(str, command)], stdout=output, stderr=errors)
        root, peak, written = psutil.Process(child.pid), 0, 0
        disk, next_look = 0, started
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                tree = [root, *root.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in tree))
                written = root.io_counters().write_chars / 1e9
            if watched and time.perf_counter() > next_look:
                before = time.process_time()
                disk = max(disk, size_of(watched))
                next_look = time.perf_counter() + 50 * (time.process_time() - before)
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(ended[1])
        output.seek(0)
        errors.seek(0)
        if child.returncode != status:
            sys.exit(f"{command} exited with {child.returncode}:\n{errors.read()}")
        text = (errors if status else output).read()
        return Measured(seconds, max(peak, ended[2].ru_maxrss * 1024) / 1e9, text, written, disk)


def median(measurements):
    """The run with the median time, with the highest peak of them all."""
    runs = sorted(measurements, key=lambda run: run.seconds)
    middle = runs[len(runs) // 2]
    return replace(middle, gigabytes=max(run.gigabytes for run in runs))


def run_pipeline(pipeline, name, *overrides, counted=False):
    """Run the command from nothing. Return the measurement and the manifest.

    If `counted`, the costs of its passes are saved in `counts_of(name)`.
    """
    folder = WORK / "runs" / name
    settings = [part for override in overrides for part in ("--set", override)]
    program = (HERE / "counted.py", counts_of(name)) if counted else ("-m", "rareselect")
    shutil.rmtree(folder, ignore_errors=True)
    measured = measure(*program, "run", pipeline, "--output", folder, *settings, watched=folder)
    return measured, json.loads((folder / "manifest.json").read_text())


def counts_of(name):
    return WORK / "runs" / f"{name}.counts.json"


def simulated(name, accounts, event_rate=PAPER_RATE):
    """A simulated panel, stored by month. It is written once."""
    folder, done = WORK / name, WORK / f"{name}.done"
    if not done.exists():
        size = ("--accounts", accounts, "--event-rate", event_rate)
        measure("-m", "rareselect", "simulate", folder, *size)
        done.touch()
    return folder


def paper_panel():
    return simulated("paper_size", PAPER_ACCOUNTS)


def verdict(what, value, *, at_most=None, at_least=None):
    met = value <= at_most if at_least is None else value >= at_least
    target = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    print(f"{what}: {value:.3g} (target: {target}) {'met' if met else 'MISSED'}", flush=True)


def stage_shares(measured, manifest):
    seconds = manifest["seconds"] | {"start-up and output": 0}
    seconds["start-up and output"] = measured.seconds - sum(seconds.values())
    return ", ".join(f"{k} {s:.1f} s ({s / measured.seconds:.0%})" for k, s in seconds.items())
