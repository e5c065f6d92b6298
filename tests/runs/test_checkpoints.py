"""A checkpoint that is not as it was saved runs again, and the others are kept."""

import shutil

import pytest

from tests.runs.harness import assert_same_run

STAGES = ["panel", "split", "sample", "features", "selection", "evaluation"]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


def zeroed(path):
    path.write_bytes(bytes(path.stat().st_size))


def other_digit(path):
    path.write_text(path.read_text().replace("1", "2", 1))


@pytest.fixture(scope="module")
def finished(job, tmp_path_factory):
    job.run(folder := tmp_path_factory.mktemp("checkpoints") / "run")
    return folder, job.expected


@pytest.mark.parametrize(
    "damages",
    [
        {"split": ("result.json", lambda p: p.write_text("")), "panel": ("index-*", cut_short)},
        {"sample": ("*-raw.arrow", lambda p: p.unlink()), "features": ("result.json", cut_short)},
        {"evaluation": ("tables/lift*", zeroed), "split": ("result.json", other_digit)},
        {"evaluation": ("tables/*", lambda p: shutil.rmtree(p.parent))},
    ],
    ids="+".join,
)
def test_only_the_damaged_stages_run_again(job, finished, damages):
    folder, expected = finished
    for stage, (pattern, damage) in damages.items():
        damage(next(folder.glob(f".rareselect/stages/{stage}/*/{pattern}")))
    assert job.run(folder).manifest["resumed"] == [s for s in STAGES if s not in damages]
    assert_same_run(folder, expected)
