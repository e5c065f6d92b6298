"""A job on one machine: signals, a full disk, checkpoints and the output folder."""

import shutil
import signal

import polars as pl
import pytest

import rareselect
from rareselect.errors import PipelineError
from rareselect.selection.design import Chunk
from tests.runs.harness import (
    SMALL_MEMORY,
    assert_same_run,
    command,
    contents,
    finish,
    paused_in_selection,
    write_parts,
)
from tests.support import score_files


def unfinished(folder):
    """The files under the work folder that belong to no complete checkpoint."""
    files = (path for path in (folder / ".rareselect").rglob("*") if path.is_file())
    return [
        path
        for path in files
        if path.name != "lock" and not any((up / "result.json").exists() for up in path.parents)
    ]


def with_earlier_run(job, folder):
    shutil.copytree(job.expected, folder, ignore=shutil.ignore_patterns(".rareselect"))
    return folder


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_leaves_the_earlier_run_and_a_rerun_resumes(job, tmp_path, number, status):
    output = with_earlier_run(job, tmp_path / "run")
    with paused_in_selection(*job.arguments(output, SMALL_MEMORY)) as process:
        assert unfinished(output)
        process.send_signal(number)
        assert finish(process)[0] == status
    assert contents(output) == contents(job.expected)
    assert bool(unfinished(output)) == (number == signal.SIGKILL)

    resumed = job.run(output, SMALL_MEMORY).manifest["resumed"]
    assert resumed == ["panel", "split", "sample", "features"]
    assert_same_run(output, job.expected)
    assert not unfinished(output)


def test_the_default_card_is_the_same_after_a_kill_and_from_its_checkpoint(banded_job, tmp_path):
    with paused_in_selection(*banded_job.arguments(tmp_path)) as process:
        process.kill()
        assert finish(process)[0] == -9
    assert banded_job.run(tmp_path).manifest["resumed"] == ["panel", "split", "sample", "features"]
    assert_same_run(tmp_path, banded_job.expected)

    shutil.rmtree(tmp_path / ".rareselect/stages/evaluation")
    assert banded_job.run(tmp_path).manifest["resumed"][-1] == "scorecard"
    assert_same_run(tmp_path, banded_job.expected)


def test_a_write_that_fails_frees_its_scratch_and_leaves_the_earlier_run(job, tmp_path):
    output = with_earlier_run(job, tmp_path / "run")
    largest = max(path.stat().st_size for path in job.expected.glob(".rareselect/**/*.arrow"))
    limit = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({largest - 1},) * 2)"
    status, errors = command(*job.arguments(output), before=limit)
    assert status == 1 and "File too large" in errors
    assert contents(output) == contents(job.expected)
    assert not unfinished(output)
    job.run(output)
    assert_same_run(output, job.expected)


def test_a_second_run_on_one_folder_is_refused_and_the_first_goes_on(job, tmp_path):
    with paused_in_selection(*job.arguments(tmp_path, SMALL_MEMORY)) as process:
        with pytest.raises(PipelineError, match="Another run is writing"):
            job.run(tmp_path)
        assert finish(process)[0] == 0
    assert_same_run(tmp_path, job.expected)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "lift.parquet"])
def test_a_folder_with_other_files_is_refused_untouched(job, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(PipelineError, match=name):
        job.run(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_only_the_stages_that_a_change_affects_run_again(logistic_job, tmp_path):
    job = logistic_job
    output, data = tmp_path / "run", shutil.copytree(job.data, tmp_path / "data")

    def resumed(*overrides, fresh=False):
        return job.run(output, f"data.path={data}", *overrides, fresh=fresh).manifest["resumed"]

    assert resumed() == []
    stages = resumed()
    assert stages == [
        "panel",
        "split",
        "sample",
        "features",
        "selection",
        "scorecard",
        "evaluation",
    ]
    assert resumed("compute.workers=1") == stages
    assert_same_run(output, job.expected)
    for change, first in [
        ("scorecard.max_terms=1", "scorecard"),
        ("selection.max_terms=2", "selection"),
        ("sample.non_event_rate=0.3", "sample"),
    ]:
        assert resumed(change) == stages[: stages.index(first)]
    assert resumed("sample.non_event_rate=0.3", fresh=True) == []
    assert len(list(output.glob(".rareselect/stages/*/*"))) == len(stages)

    write_parts(data, job.rows.filter(pl.col("account") % 7 > 0).partition_by("month"))
    assert resumed("sample.non_event_rate=0.3") == []
    assert rareselect.load(output).manifest["rows"]["read"] < job.rows.height


@pytest.fixture(scope="module")
def rerun_folder(logistic_job, tmp_path_factory):
    """A finished run. A test that changes it ends by running the job in it again."""
    logistic_job.run(folder := tmp_path_factory.mktemp("rerun"))
    return folder


@pytest.mark.parametrize(
    "change",
    [
        ["selection.model=none"],
        ["selection.model=linear"],
        ["scorecard.enabled=false"],
        ["scorecard.enabled=false", "selection.max_terms=1"],
        ["features.interactions=1", "features.scale=raw"],
        ["seed=1"],
    ],
    ids=" ".join,
)
def test_a_run_resumed_under_other_settings_equals_a_fresh_one(
    logistic_job, rerun_folder, tmp_path, change
):
    job = logistic_job
    assert job.run(rerun_folder, *change).manifest["resumed"]
    job.run(tmp_path, *change)
    assert_same_run(rerun_folder, tmp_path)

    job.run(rerun_folder)
    assert_same_run(rerun_folder, job.expected)


def test_file_layout_row_order_and_workers_do_not_change_the_results(each_job, tmp_path):
    shuffled = each_job.rows.sample(fraction=1, shuffle=True, seed=1)
    write_parts(tmp_path / "data", list(shuffled.iter_slices(700)))
    each_job.run(tmp_path / "run", f"data.path={tmp_path / 'data'}", "compute.workers=1")
    assert_same_run(tmp_path / "run", each_job.expected)


def test_chunks_on_disk_do_not_change_the_results(each_job, tmp_path, monkeypatch):
    saved, save = [], Chunk.save
    monkeypatch.setattr(Chunk, "save", lambda *given: saved.append(given[1]) or save(*given))
    each_job.run(tmp_path, SMALL_MEMORY, "compute.workers=3")
    assert len(saved) > 1
    assert not list(tmp_path.rglob("chunk-*"))
    assert_same_run(tmp_path, each_job.expected)


def test_a_rerun_that_writes_fewer_parts_leaves_no_stale_part(job, tmp_path):
    score_files(str(job.expected), job.data, tmp_path, overrides=[SMALL_MEMORY])
    assert len(list(tmp_path.glob("*.parquet"))) > 1
    first = job.data / "part-0.parquet"
    score_files(str(job.expected), first, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["_SUCCESS", "scores-00000.parquet"]
    assert pl.read_parquet(tmp_path / "*.parquet").height == pl.read_parquet(first).height


def test_too_many_candidates_are_refused_before_anything_is_written(job, tmp_path):
    wide = [f"features.{key}=[1, 2, 3, 4, 5]" for key in ("lags", "changes", "windows")]
    with pytest.raises(PipelineError, match=r"[\d,]{7,} candidates.*features\.lags"):
        job.run(tmp_path / "run", *wide, "features.ratios=all", SMALL_MEMORY)
    assert not (tmp_path / "run").exists()
