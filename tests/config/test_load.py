"""Pipeline files: paths, overrides, and messages that name the key."""

import re

import numpy as np
import polars as pl
import pytest

from rareselect import InputError
from rareselect.config.load import load_compute, load_draft, load_pipeline, load_settings

TEXT = '[data]\npath = "../data"\nevent = "event"\n[output]\npath = "out"\n'


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "pipelines" / "a.toml"
    path.parent.mkdir()
    path.write_text(TEXT)
    return path


def test_paths_follow_the_file_and_arguments_the_working_directory(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_pipeline(file).data.path == (str(tmp_path / "data"),)
    assert load_pipeline(file).output.path == str(file.parent / "out")
    moved = load_pipeline(file, ["data.path=new"], output="here")
    assert (*moved.data.path, moved.output.path) == (str(tmp_path / "new"), str(tmp_path / "here"))


def test_overrides_are_toml_values_or_bare_text(file):
    overrides = ["seed=3", "data.exclude=['a', 'b']", "features.derived.z=x + 1"]
    pipeline = load_pipeline(file, overrides)
    assert (pipeline.seed, pipeline.data.exclude) == (3, ("a", "b"))
    assert pipeline.features.derived == {"z": "x + 1"}


def test_a_file_saved_on_windows_is_the_same(file):
    expected = load_pipeline(file)
    file.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_pipeline(file) == expected


def test_the_horizon_is_1_on_a_panel_and_0_on_a_flat_table(file):
    assert load_pipeline(file).data.periods_ahead == 0
    assert load_pipeline(file, ["data.entity=id", "data.time=t"]).data.periods_ahead == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.horizen=1", 'Unknown key data.horizen. Did you mean "horizon"?'),
        ("data.lags=[1]", "It belongs under [features]."),
        ("data.seed=1", "It belongs at the top of the file"),
        ("featurs.lags=[1]", 'Did you mean "features"?'),
        ("features.scale=rnak", 'Did you mean "rank"?'),
        ("sample.non_event_rate=2", "sample.non_event_rate cannot take 2"),
        ("selection.max_terms=true", "a whole number"),
        ("features.lags=[1]", "features.lags needs data.entity and data.time"),
        ("data.horizon=2", "needs data.entity and data.time"),
        ("split.by=time", "needs split.validation_from"),
        ("split.column=side", 'no effect without split.by = "column"'),
        ("Data.horizon=0", 'Did you mean "data"?'),
        ("data.period=Month", 'Did you mean "month"?'),
        ("data.time=event", 'data.time and data.event both name "event"'),
        ('split.train_fraction="0.2"', "it needs a number. Remove the quotes."),
        ("split.train_fraction=20%", "0.2 for 20%"),
        ("features.lags=1,2", "Write a list as [1, 2]"),
        ("features.lags=[10000000000000000000]", "features.lags cannot take"),
        ("compute.memory_limit=2", "reads as 2 bytes"),
        ("compute.memory_limit=1,500MB", "no separator of thousands"),
        ("seed", "--set takes section.key=VALUE"),
    ],
)
def test_a_bad_key_is_named_with_its_fix(file, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_pipeline(file, [override])


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("by = entity", "straight"),
        ("by = \u201centity\u201d", "curly quotes"),
        ('by\u00a0= "entity"', "non-breaking"),
        ('path = "C:\\Users"', "Windows path"),
        ("```", "backticks"),
        ("train_fraction = 20%", "0.2 for 20%"),
        ("train_fraction = 0,2", "a half as 0.5"),
        ("recurring = True", "lower case"),
    ],
)
def test_bad_toml_shows_its_line(file, line, advice):
    file.write_text(f"{TEXT}[split]\n{line}\n", encoding="utf-8")
    with pytest.raises(InputError, match=rf"(?s)not valid TOML.*{re.escape(line)}.*{advice}"):
        load_pipeline(file)


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        (["data.horizon=2"], "data.horizon"),
        (["data.period=month"], "data.period"),
        (["data.entity=split.by", "data.time=split.by"], "data.entity"),
        (["split.by=time"], "split.by"),
        (["split.by=column"], "split.by"),
        (["split.column=side"], "split.column"),
        (["features.windows=3"], "features.windows"),
        (["compute.memory_limit=2"], "compute.memory_limit"),
        (["compute.scheduler=a", "compute.scheduler_file=b"], "compute.scheduler"),
        (["selection.model=none", "scorecard.enabled=false"], "selection.model"),
    ],
)
def test_a_broken_rule_unsettles_one_key_and_checking_goes_on(file, overrides, key):
    draft = load_draft(file, [*overrides, "sample.method=any"])
    assert draft.unsettled == {key, "sample.method"}
    assert sorted(key in problem for problem in draft.problems) == [False, True]


def test_a_column_named_like_a_key_does_not_hide_a_problem(file):
    overrides = ["data.horizon=x", "data.time=data.horizon", "data.event=data.horizon"]
    assert 'both name "data.horizon"' in load_draft(file, overrides).problems[1]


def test_commands_without_a_file_take_only_their_own_sections():
    evaluation, compute = load_settings(["evaluation.predictions=true", "compute.workers=3"])
    assert (evaluation.predictions, compute.workers) == (True, 3)
    assert load_settings([])[0].predictions is False
    with pytest.raises(InputError, match=r"only evaluation\.\* and compute\.\* keys"):
        load_settings(["seed=1"])
    with pytest.raises(InputError, match=r"only compute\.\* keys"):
        load_compute(["evaluation.predictions=true"])


def test_overrides_may_be_dotted_keys_nested_tables_or_one_text(file):
    file.write_text(f'{TEXT}[features]\nderived = {{ y = "x" }}\n')
    expected = load_pipeline(file, ["seed=3", "data.exclude=['a']", "features.derived.z.1=x + 1"])
    assert expected.features.derived == {"y": "x", "z.1": "x + 1"}
    dotted = {"seed": np.int64(3), "data.exclude": np.array(["a"]), "features.derived.z.1": "x + 1"}
    nested = {"seed": 3, "data": {"exclude": ["a"]}, "features": {"derived": {"z.1": "x + 1"}}}
    assert load_pipeline(file, dotted) == load_pipeline(file, nested) == expected
    assert load_pipeline(file, "seed=3").seed == 3
    assert load_compute({"compute": {"workers": 3}}).workers == 3
    with pytest.raises(InputError, match=r"only compute\.\* keys"):
        load_compute({"seed": 1})


@pytest.mark.parametrize("overrides", [3, [("seed", 3)], {1: 2}, b"seed=3"])
def test_overrides_of_another_type_are_refused(file, overrides):
    with pytest.raises(InputError, match="overrides takes a mapping"):
        load_pipeline(file, overrides)


def test_a_frame_in_place_of_the_pipeline_is_sent_to_data():
    with pytest.raises(InputError, match=r"not DataFrame\. Pass a frame as data="):
        load_pipeline(pl.DataFrame({"event": [0, 1]}))


def test_paths_may_be_left_out_for_frames():
    data = load_pipeline({"data": {"event": "e", "joins": {"bureau": {"on": "id"}}}}).data
    assert data.path == data.joins["bureau"].path == ()
