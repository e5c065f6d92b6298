"""A run that its disk cannot hold is refused early, and one that it can hold never is."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.errors import PipelineError
from rareselect.runtime import store
from rareselect.runtime.budget import MemoryBudget

ROWS = 40_000


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    random, data = np.random.default_rng(0), tmp_path_factory.mktemp("disk") / "data.parquet"
    columns = {f"x{k}": random.normal(size=ROWS) for k in range(8)}
    keys = {"id": np.arange(ROWS) // 2, "t": np.arange(ROWS) % 2}
    event = random.random(ROWS) < 0.01 * np.exp(columns["x0"])
    pl.DataFrame(keys | columns | {"event": event}).write_parquet(data)
    roles = {"entity": "id", "time": "t", "event": "event", "horizon": 0, "recurring": True}
    return {
        "data": {"path": str(data), **roles},
        "features": {"interactions": 1},
        "sample": {"non_event_rate": 1.0},
        "selection": {"model": "linear", "max_terms": 1},
        "scorecard": {"enabled": False},
    }


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Make the run's folder a disk of `size` bytes, and note the most that it ever holds."""
    disk = SimpleNamespace(size=0, peak=0, folder=tmp_path / "run")
    disk_usage, remove = shutil.disk_usage, store.remove

    def used():
        return sum(file.stat().st_size for file in disk.folder.rglob("*") if file.is_file())

    def usage(path):
        if not Path(path).is_relative_to(tmp_path):
            return disk_usage(path)
        return SimpleNamespace(total=disk.size, free=max(0, disk.size - used()))

    def noting(location):
        disk.peak = max(disk.peak, used())
        remove(location)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(store, "remove", noting)
    monkeypatch.setattr(MemoryBudget, "scratch", 0)  # as if the data were far larger than memory
    return disk


def check(pipeline, disk):
    return rareselect.check(pipeline | {"output": {"path": str(disk.folder)}})


def test_the_estimate_is_near_the_peak_and_a_disk_of_that_size_is_enough(pipeline, disk):
    rareselect.run(pipeline, output=disk.folder)  # a disk that reports no size has no limit
    estimate = 1e6 * int(dict(check(pipeline, disk).facts)["Disk"].split()[1])
    assert 0.7 < estimate / disk.peak < 2
    disk.size = disk.peak
    assert not rareselect.run(pipeline, output=disk.folder, fresh=True).manifest["resumed"]
    disk.size = 1  # a resumed stage needs no room, and so `check` only warns
    assert "evaluation" in rareselect.run(pipeline, output=disk.folder).manifest["resumed"]
    assert any("for its work files" in warning for warning in check(pipeline, disk).warnings)


def test_a_run_is_refused_before_its_first_stage(pipeline, disk):
    disk.size = 1000
    with pytest.raises(PipelineError, match=r"at least 1 MB.* set output\.path to a folder"):
        rareselect.run(pipeline, output=disk.folder)
    assert not list(disk.folder.rglob("stages"))


def test_too_large_a_sample_is_refused_before_it_is_drawn(pipeline, disk, caplog):
    disk.size = 600_000
    for command in (check, lambda *_: rareselect.run(pipeline, output=disk.folder)):
        with pytest.raises(PipelineError, match=r"or lower sample\.non_event_rate"):
            command(pipeline, disk)
    assert store.names(f"{disk.folder}/.rareselect/stages") == ["panel", "split"]
    run = rareselect.run(pipeline, output=disk.folder, overrides=["sample.non_event_rate=0.05"])
    assert run.manifest["resumed"] == ["panel", "split"]
    assert caplog.text.count("for its work files") == 1  # it may fit, so it is only warned


def test_work_in_memory_is_held_to_the_temporary_directory(pipeline, disk, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    disk.size = 1000
    with pytest.raises(PipelineError, match="TMPDIR"):
        rareselect.check(pipeline)
    with pytest.raises(PipelineError, match=rf"{tmp_path} has room for 1 MB.*output\.path"):
        rareselect.run(pipeline)
    monkeypatch.setattr(MemoryBudget, "scratch", 10**8)
    assert not rareselect.check(pipeline).warnings
