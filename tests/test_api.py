"""The Python names: frames in, nothing written unless it is asked for, and wrong arguments."""

import os
import pickle
import shutil
import tempfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect import InputError
from rareselect.cli import app

FIXTURES = Path(__file__).parent / "fixtures"
PIPELINE = {"data": {"entity": "id", "time": "t", "event": "event"}}
QUICK = {"scorecard.enabled": False, "features.interactions": 1}
LIBRARIES = {
    "polars": pl.DataFrame,
    "pandas": pl.DataFrame.to_pandas,
    "arrow": pl.DataFrame.to_arrow,
}


def assert_same_run(run, saved):
    """The run has the saved one's model, and each table of its folder."""
    assert run.manifest["model_id"] == saved.manifest["model_id"]
    assert run.manifest["warnings"] == saved.manifest["warnings"]
    names = {file.stem.partition("-")[0] for file in Path(saved.path).glob("*.parquet")}
    assert len(names) >= 11
    for name in names:
        assert_frame_equal(getattr(run, name), getattr(saved, name), check_exact=True)


@pytest.fixture(scope="module")
def from_files(fit_default, panel):
    return fit_default(panel, files=1)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_frame_gives_the_model_and_the_tables_of_its_file(from_files, panel, library):
    run = rareselect.run(PIPELINE, data=LIBRARIES[library](panel))
    assert run.path is None and run.terms.height > 1 and run.scorecard.height > 1
    assert_same_run(run, from_files)


@pytest.fixture(scope="module")
def whole(panel):
    return rareselect.run(PIPELINE, overrides=QUICK, data=panel)


@pytest.mark.parametrize("library", LIBRARIES)
def test_joined_frames_give_the_model_of_the_table_that_they_came_from(whole, panel, library):
    kinds, given = panel.select("id", "kind").unique(), LIBRARIES[library]
    joining = QUICK | {"data.joins.kinds.on": "id"}
    frames = {"data": given(panel.drop("kind")), "joins": {"kinds": given(kinds)}}
    run = rareselect.run(PIPELINE, overrides=joining, **frames)
    assert run.terms["term"].str.contains("kind").any()
    assert_frame_equal(run.terms, whole.terms, check_exact=True)
    assert_frame_equal(run.metrics, whole.metrics, check_exact=True)
    scores = run.score(frames["data"], frames["joins"])
    assert_frame_equal(scores.drop("model_id"), whole.score(panel).drop("model_id"))


def test_nothing_is_written_without_an_output(panel, tmp_path, monkeypatch):
    """A file that came and went would still change the time of its folder."""
    watched = [tmp_path / "working", tmp_path / "temporary"]
    for folder in watched:
        folder.mkdir()
        os.utime(folder, ns=(0, 0))
    monkeypatch.chdir(watched[0])
    monkeypatch.setenv("TMPDIR", str(watched[1]))
    monkeypatch.setattr(tempfile, "tempdir", str(watched[1]))
    rareselect.check(PIPELINE, data=panel)
    run = rareselect.run(PIPELINE, data=panel, overrides={"evaluation.predictions": True})
    assert run.predictions.height > run.sample.height > 0
    assert run.score(panel).height == panel.height
    assert run.evaluate(panel).metrics.height == 2
    assert run.monitor(panel).path is None
    assert [(list(folder.iterdir()), folder.stat().st_mtime_ns) for folder in watched] == [
        ([], 0)
    ] * 2


def test_a_saved_run_is_the_one_that_an_output_gives(default_run, from_files, panel, tmp_path):
    saved = default_run.save(tmp_path / "run")
    assert (default_run.path, saved.path) == (None, str(tmp_path / "run"))
    shown = [{p.name for p in Path(run.path).glob("[!.]*")} for run in (saved, from_files)]
    assert shown[0] == shown[1]
    loaded = rareselect.load(saved.path)
    assert loaded.manifest == default_run.manifest
    assert_same_run(loaded, from_files)
    assert_frame_equal(loaded.score(panel), default_run.score(panel), check_exact=True)


def test_an_unsaved_run_can_be_pickled(default_run, panel):
    copy = pickle.loads(pickle.dumps(default_run))
    assert_frame_equal(copy.sample, default_run.sample)
    assert_frame_equal(copy.score(panel), default_run.score(panel), check_exact=True)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_run_of_an_earlier_format_is_saved_whole(name, in_place, tmp_path):
    folder = shutil.copytree(FIXTURES / name / "run", tmp_path / "run")
    old, rows = rareselect.load(FIXTURES / name / "run"), FIXTURES / name / "rows.parquet"
    saved = rareselect.load(folder).save(folder if in_place else tmp_path / "other")
    new = rareselect.load(saved.path)
    assert new.manifest == old.manifest | {"format_version": 3}
    for table in {file.stem.partition("-")[0] for file in Path(old.path).glob("*.parquet")}:
        assert_frame_equal(getattr(new, table), getattr(old, table), check_exact=True)
    frame = pl.read_parquet(rows)
    assert_frame_equal(new.score(frame), old.score(frame), check_exact=True)
    assert_frame_equal(new.evaluate(frame).costs, old.evaluate(frame).costs)


def test_save_refuses_a_folder_with_other_files(default_run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        default_run.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_check_counts_what_the_run_will_use(default_run, panel):
    found = rareselect.check(PIPELINE, data=panel.to_pandas())
    facts, manifest = dict(found.facts), default_run.manifest
    for side in ("train", "validation"):
        counts = f"{manifest['rows'][side]:,} rows, {manifest['events'][side]:,} events"
        assert facts[side.title()].startswith(counts)
    assert facts["Sample"].startswith(f"{default_run.sample.height:,} rows")
    assert facts["Features"].startswith(f"{manifest['features']}, from 3 columns")
    assert facts["Data"].endswith("in a frame")
    assert found.warnings and set(found.warnings) <= set(manifest["warnings"])
    assert str(found).endswith("The pipeline is ready to run.")


def test_check_lists_every_problem(panel):
    with pytest.raises(InputError, match=r'(?s)(?=.*Did you mean "horizon")(?=.*"kinds")'):
        rareselect.check(
            PIPELINE, data=panel, overrides={"data.horizen": 2, "data.exclude": "kinds"}
        )


def test_monitor_gives_the_tables_of_the_command(from_files, default_run, ragged, tmp_path):
    later = ragged(seed=1, entities=1000)
    assert not default_run.monitor(later).drifted
    moved = later.with_columns(x=pl.col("x") + 2 * (pl.col("t") == 8))
    found = default_run.monitor(moved.to_arrow(), start=5)
    assert found.drifted and set(found.stability.filter("drifted")["period"]) == {8}
    moved.write_parquet(data := tmp_path / "new.parquet")
    line = ["monitor", from_files.path, str(data), f"--output={tmp_path / 'out'}", "--start=5"]
    app(line, standalone_mode=False)
    for name in ("stability", "performance"):
        assert_frame_equal(getattr(found, name), pl.read_parquet(tmp_path / f"out/{name}.parquet"))


@pytest.mark.parametrize(
    "types",
    [
        {"id": pl.Int16, "t": pl.UInt8},
        {"id": pl.Float32, "t": pl.Int32},
        {"id": pl.Categorical},
        {"id": pl.Enum([str(k) for k in range(400)])},
    ],
    ids=["narrow", "float", "categorical", "enum"],
)
def test_scores_have_the_frames_own_keys(default_run, panel, types):
    frame = panel.cast({"id": pl.String}).cast(types)
    for given in (frame, frame.lazy(), frame.clear()):
        assert_frame_equal(default_run.score(given)[:, :2], given.lazy().collect()[:, :2])
    for given in (frame.to_pandas().set_index("id"), frame.to_arrow()):
        keys = default_run.score(given)[:, :2]
        assert keys.rows() == frame[:, :2].rows()
        assert keys.dtypes == [pl.Categorical if t == pl.Enum else t for t in frame.dtypes[:2]]


def test_a_frame_with_an_output_resumes_unless_it_has_changed(panel, tmp_path):
    def resumed(frame):
        run = rareselect.run(PIPELINE, data=frame, output=tmp_path, overrides=QUICK)
        return run.manifest["resumed"]

    assert resumed(panel) == []
    stages = ["panel", "split", "sample", "features", "selection", "evaluation"]
    assert resumed(pl.DataFrame(panel.to_dict(as_series=False))) == stages
    assert resumed(panel.with_columns(panel["x"].clone().scatter(5, 9.0))) == []


WRONG = {
    "frame as pipeline": (lambda run, rows: rareselect.run(rows), "data="),
    "frame to check": (lambda run, rows: rareselect.check(rows.to_pandas()), "data="),
    "no pipeline": (lambda run, rows: rareselect.run(None, data=rows), "pipeline"),
    "no data": (lambda run, rows: rareselect.run(PIPELINE), "data.path"),
    "data": (lambda run, rows: rareselect.run(PIPELINE, data=3), "type int"),
    "output": (lambda run, rows: rareselect.run(PIPELINE, data=rows, output=rows), "output"),
    "empty output": (lambda run, rows: rareselect.run(PIPELINE, data=rows, output=""), "output"),
    "joins": (lambda run, rows: rareselect.run(PIPELINE, data=rows, joins=rows), "joins"),
    "unknown join": (lambda run, rows: run.score(rows, joins={"other": rows}), "other"),
    "joins to score": (lambda run, rows: run.score(rows, joins=[rows]), "joins"),
    "overrides": (lambda run, rows: rareselect.run(PIPELINE, data=rows, overrides=3), "overrides"),
    "an override": (lambda run, rows: run.evaluate(rows, overrides=[3]), "overrides"),
    "start": (lambda run, rows: run.evaluate(rows, start="soon"), "soon"),
    "start as list": (lambda run, rows: run.evaluate(rows, start=[3]), "start"),
    "start as frame": (lambda run, rows: run.monitor(rows, start=rows), "start"),
    "end as fraction": (lambda run, rows: run.monitor(rows, end=3.5), "end"),
    "max_psi": (lambda run, rows: run.monitor(rows, max_psi="high"), "max_psi"),
    "against": (lambda run, rows: run.evaluate(rows, against=rows), "against"),
    "columns": (lambda run, rows: run.sql("duckdb", "t", columns=3), "columns"),
    "a column": (lambda run, rows: run.sql("duckdb", "t", columns=[3]), "columns"),
    "unknown column": (lambda run, rows: run.sql("duckdb", "t", columns=["pionts"]), '"points"'),
    "table": (lambda run, rows: run.sql("duckdb", rows), "table"),
    "dialect": (lambda run, rows: run.sql(None, "t"), "dialect"),
    "model": (lambda run, rows: run.sql("duckdb", "t", model=run), "model"),
    "save": (lambda run, rows: run.save(None), "folder"),
    "load": (lambda run, rows: rareselect.load(run), "run_folder"),
}


@pytest.mark.parametrize(("call", "word"), WRONG.values(), ids=WRONG)
def test_a_wrong_argument_gets_a_short_error(default_run, panel, tmp_path, monkeypatch, call, word):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as refusal:
        call(default_run, panel)
    assert word in str(refusal.value) and len(str(refusal.value)) < 250
    assert not list(tmp_path.iterdir())
