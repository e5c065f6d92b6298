"""Pipeline files: paths, overrides, and messages that name the key."""

import re

import pytest

from rareselect import InputError
from rareselect.config.load import load_pipeline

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
