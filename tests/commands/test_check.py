"""`check` lists every problem as `run` does, and sizes a job as the run turns out."""

import re
import socket
import tempfile

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.errors import InputError, PipelineError
from rareselect.runs.job import prepare
from tests.support import check_pipeline

SOUND = """
[data]
path = "data.parquet"
entity = "id"
time = "t"
event = "event"
[features]
lags = [1]
changes = [1]
[sample]
non_event_rate = 0.5
[selection]
max_terms = 1
[scorecard]
enabled = false
[output]
path = "out"
"""


@pytest.fixture
def write(tmp_path, panel):
    def written(text=SOUND, frame=panel):
        frame.write_parquet(tmp_path / "data.parquet")
        (tmp_path / "p.toml").write_text(text)
        return tmp_path / "p.toml"

    return written


def problems(path, *overrides):
    with pytest.raises(InputError) as refusal:
        check_pipeline(path, overrides)
    return str(refusal.value).splitlines()


def figure(text, title):
    return int(re.search(rf"^{title} +(?:about )?([\d,]*\d)", text, re.M)[1].replace(",", ""))


def test_every_problem_is_listed_at_once_and_run_agrees(write, tmp_path):
    path = write(SOUND.replace("entity =", "entiti ="))
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "thesis.txt").write_text("mine")
    overrides = [
        "sample.non_event_rate=7",
        "split.by=time",
        "data.categorical=kinds",
        "features.derived.a=x + nope",
        "features.derived.b=a * 2",
        'features.ratios=[["x", "why"], ["a", "x"]]',
        'scorecard.signs={ xx = "+", kind = "-", a = "+" }',
    ]
    found = problems(path, *overrides)
    faults = ("entiti", "non_event_rate", "validation_from", '"kinds"', "nope", '"why"', '"xx"')
    faults += ("A category has no order", "thesis.txt")
    assert [sum(fault in line for line in found) for fault in faults] == [1] * len(found)
    with pytest.raises(PipelineError) as refusal:
        rareselect.run(path, overrides=overrides)
    assert str(refusal.value).splitlines() == found
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("event =", "evnt ="),
        ('event = "event"', ""),
        ('event = "event"', "event = 1"),
        ('time = "t"', "time = 3"),
        ('entity = "id"', 'entity = "idd"'),
        ('path = "data.parquet"', "path = []"),
        ("[data]", "[dta]"),
        ("[features]", "[featurs]"),
        ('path = "out"', "path = 3"),
    ],
)
def test_one_mistake_is_one_problem(write, old, new):
    assert len(problems(write(SOUND.replace(old, new)))) == 1


def test_missing_files_do_not_hide_bad_keys(write):
    key, files = problems(write(), "seed=-1", "data.path=absent.parquet")
    assert "seed" in key and "absent.parquet" in files


def test_the_counts_are_the_runs_and_nothing_is_left(write, tmp_path, monkeypatch):
    path, temporary = write(), tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with socket.create_server(("127.0.0.1", 0)) as cluster:
        cluster.setblocking(False)
        address = f"tcp://127.0.0.1:{cluster.getsockname()[1]}"
        text = check_pipeline(path, [f"compute.scheduler={address}"])
        with pytest.raises(BlockingIOError):  # nobody has called
            cluster.accept()
    assert not (tmp_path / "out").exists() and not list(temporary.iterdir())
    run = rareselect.run(path)
    assert figure(text, "Candidates") == run.manifest["candidates"]
    assert figure(text, "Sample") == run.sample.height
    for split, rows, events in run.metrics.select("split", "rows", "events").iter_rows():
        assert re.search(rf"{split.title()} +{rows:,} rows, {events:,} events", text)
    assert run.manifest["excluded"]["censored"]
    for rule, rows in run.manifest["excluded"].items():
        assert not rows or re.search(rf"{rows:,} rows .*\({rule}\)", text)


def test_a_job_is_refused_on_the_features_that_its_data_gives(write, panel):
    rng, ids = np.random.default_rng(0), panel["id"].to_numpy()
    overrides = ["features.lags=[1, 2, 3, 4, 5, 6]", "compute.memory_limit=500MB"]
    fixed = {f"c{k}": rng.integers(0, 2, 400)[ids] for k in range(60)}
    job = prepare(write(frame=panel.with_columns(**fixed)), overrides)
    assert job.plan.expected_features > 1400
    moving = {name: rng.normal(size=len(ids)) for name in fixed}
    path = write(frame=panel.with_columns(pl.Series(n, v) for n, v in moving.items()))
    key, limit = problems(path, *overrides, "seed=-1")
    assert "seed" in key and "candidates" in limit


def test_an_event_that_stays_true_is_counted_once(write, panel):
    frame = panel.with_columns(pl.col("event").cum_max().over("id", order_by="t"))
    onsets = panel.filter(event=1).group_by("id").agg(pl.col("t").min() - 1)
    events = onsets.join(panel, ["id", "t"]).height
    text = check_pipeline(write(frame=frame))
    assert f"rows, {events} of them with the entity's first event within the horizon" in text
