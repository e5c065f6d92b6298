"""A small job, real processes to run it, and a comparison of run folders."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.evaluation.results import model_of
from rareselect.runs import folder as run_folder
from rareselect.runtime import store
from rareselect.simulation.write import simulate
from tests.runs.processes import Python, python

SMALL_MEMORY = "compute.memory_limit=8MB"  # many partitions, buckets and chunks, some on disk
PATIENCE = 120  # seconds; only a failing test waits this long

_COLUMNS = ["account", "month", "bankrupt", "limit", "balance", "fees", "days_late", "over_limit"]
_COLUMNS += ["bureau_score", "inquiries", "housing", "noise_gappy"]
_PIPELINE = """
[data]
path = "data"
entity = "account"
time = "month"
period = "month"
event = "bankrupt"
missing_codes = {{ bureau_score = [-999] }}
[features]
lags = [1]
[sample]
non_event_rate = 0.5
[selection]
model = "{model}"
max_terms = 3
[scorecard]
time_limit = 100  # never reached, so the card does not depend on the machine's load
{card}
"""


@dataclass(frozen=True)
class Job:
    """A pipeline file, its rows, and the folder of an undisturbed run on this machine."""

    pipeline: Path
    rows: pl.DataFrame
    expected: Path

    @property
    def data(self) -> Path:
        return self.pipeline.parent / "data"

    def run(self, output: Path | str, *overrides: str, fresh: bool = False) -> Any:
        return rareselect.run(self.pipeline, output=output, overrides=overrides, fresh=fresh)

    def arguments(self, output: Path | str, *overrides: str) -> list[str]:
        return ["run", str(self.pipeline), f"--output={output}", *(f"--set={o}" for o in overrides)]


@pytest.fixture(scope="module", autouse=True)
def real_render() -> Iterator[Callable[..., str]]:
    """Runs in this process write an empty report, to save time. Yields the real function."""
    render = run_folder.render
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_folder, "render", lambda results: "<html></html>")
        yield render


@pytest.fixture(scope="session")
def job(tmp_path_factory: pytest.TempPathFactory) -> Job:
    """A linear model with no card, which is the quickest to run."""
    return _make_job(tmp_path_factory.mktemp("job"), "linear", "enabled = false")


@pytest.fixture(scope="session")
def logistic_job(tmp_path_factory: pytest.TempPathFactory) -> Job:
    """A logistic model and a small card of rules."""
    card = 'inputs = "rules"\nmax_terms = 2\npoints = 2'
    return _make_job(tmp_path_factory.mktemp("job"), "logistic", card)


@pytest.fixture(scope="session")
def banded_job(tmp_path_factory: pytest.TempPathFactory) -> Job:
    """A logistic model and the default card, which has bands and a guide."""
    made = _make_job(tmp_path_factory.mktemp("job"), "logistic", "")
    assert model_of(rareselect.load(made.expected)).scorecard.card.characteristics
    return made


@pytest.fixture(params=["job", "logistic_job"], ids=["linear", "logistic"])
def each_job(request: pytest.FixtureRequest) -> Job:
    """For tests of how the work is spread, where the two models take different passes."""
    return request.getfixturevalue(request.param)


def _make_job(root: Path, model: str, card: str) -> Job:
    simulate(str(root / "simulated"), 1200, 6, 0, lambda *_: None, 0.04)
    rows = pl.read_parquet(root / "simulated/*.parquet", columns=_COLUMNS)
    write_parts(root / "data", rows.partition_by("month"))
    (root / "pipeline.toml").write_text(_PIPELINE.format(model=model, card=card))
    made = Job(root / "pipeline.toml", rows, root / "expected")
    finished = made.run(made.expected)
    assert finished.terms.height > 2
    assert "enabled = false" in card or finished.scorecard.height > 1
    return made


def write_parts(folder: Path | str, parts: list[pl.DataFrame]) -> None:
    for number, part in enumerate(parts):
        store.write_parquet(f"{folder}/part-{number}.parquet", part)


def contents(folder: Path | str) -> dict[str, bytes]:
    """What a reader finds by name. A link to nothing is no file."""
    places = {name: f"{folder}/{name}" for name in store.names(str(folder)) if name[0] != "."}
    return {
        name: store.read_bytes(place)
        for name, place in places.items()
        if not store.is_local(place) or os.path.exists(place)
    }


def assert_same_run(folder: Path | str, expected: Path | str) -> None:
    """Every table and the model agree, up to the rounding of sums taken in another order.

    The manifest and the report hold times and paths, so they need only be there.
    """
    found, wanted = contents(folder), contents(expected)
    assert found.keys() == wanted.keys()
    for name in (name for name in wanted if name.endswith(".parquet")):
        tables = pl.read_parquet(found[name]), pl.read_parquet(wanted[name])
        assert_frame_equal(*tables, check_row_order=name != "sample.parquet", rel_tol=1e-8)
    model, other = (dict(_leaves(json.loads(files["model.json"]))) for files in (found, wanted))
    assert model == {
        path: pytest.approx(value, rel=1e-8, abs=1e-10) if isinstance(value, float) else value
        for path, value in other.items()
    }


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(entry, f"{path}/{key}")
    else:
        yield path, value


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition: Callable[[], Any], process: Any) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def finish(process: Python) -> tuple[int, str]:
    """Let a command go on to its end. Return its status and stderr, which has no traceback."""
    _, errors = process.communicate(timeout=PATIENCE)
    assert "Traceback" not in errors, errors
    return process.poll(), errors


def command(*arguments: Any, before: str = "") -> tuple[int, str]:
    """Run the command line, after the Python statements `before`."""
    with python("-c", f"{before}\nfrom rareselect.cli import main; main()", *arguments) as process:
        return finish(process)


_PAUSE = """
import sys
from rareselect import cli
from rareselect.selection import stages

def select(*arguments, select=stages.select, **named):
    print("paused", flush=True)
    sys.stdin.read()
    from rareselect.runs import folder
    folder.render = lambda results: "<html></html>"
    return select(*arguments, **named)

stages.select = select
cli.main()
"""


@contextmanager
def paused_in_selection(*arguments: Any) -> Iterator[Python]:
    """The command line, held with its chunks built until `finish` is called."""
    with python("-c", _PAUSE, *arguments) as process:
        wait_until(lambda: process.stdout.read_text() == "paused\n", process)
        yield process
