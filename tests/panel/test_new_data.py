"""A saved model on data whose types differ from training's, and a saved model that is damaged."""

import json
import shutil
from functools import reduce
from operator import getitem

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect import InputError
from tests.support import folder_of, score_files


@pytest.fixture(scope="module")
def typed(panel):
    return panel.with_columns(
        t=pl.date(2024, "t", 1), flag=pl.col("y") > 4, opened=pl.date(2020, 1, 1 + pl.col("id") % 9)
    )


@pytest.fixture(scope="module")
def run(fit, typed):
    return fit(
        typed,
        data={"period": "month"},
        features={"lags": [1], "interactions": 1, "derived": {"age": "t - opened"}},
        selection={"threshold": 0.0},
        scorecard={"enabled": True, "max_terms": 1, "time_limit": 1},
    )


@pytest.mark.parametrize(
    "types",
    [{"x": pl.String, "flag": pl.String}, {"flag": pl.Float32, "opened": pl.Datetime("ns")}],
)
def test_other_types_of_the_same_values_score_the_same(run, typed, types):
    assert_frame_equal(run.score(typed.cast(types)), run.score(typed))


@pytest.mark.parametrize("name", ["x", "kind", "flag", "opened"])
def test_a_column_with_no_value_is_null_whatever_its_type(run, typed, name, tmp_path):
    expected = run.score(typed.with_columns(pl.lit(None, typed.schema[name]).alias(name)))
    for nothing in (float("nan"), "", None):
        frame = typed.with_columns(pl.lit(nothing).alias(name))
        assert_frame_equal(run.score(frame), expected)
    frame.write_parquet(data := tmp_path / "new.parquet")
    score_files(run, data, tmp_path / "scores")
    assert_frame_equal(pl.read_parquet(tmp_path / "scores/*.parquet"), expected)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", pl.col("opened")),
        ("kind", pl.concat_list("kind")),
        ("flag", pl.col("y")),
        ("opened", pl.lit(20200101)),
    ],
)
def test_a_column_that_changed_its_meaning_is_named(run, typed, name, values):
    with pytest.raises(InputError, match=f'Column "{name}"'):
        run.score(typed.with_columns(values.alias(name)))


def test_pandas_frames_score_like_polars_ones(run, typed):
    frame = typed.to_pandas().astype({"kind": "category"})
    frame = frame.assign(t=frame["t"].dt.to_period("M"), mixed=[1] + ["a"] * (len(frame) - 1))
    scores = run.score(frame.set_index(["id", "t"]))
    assert_frame_equal(scores.cast({"t": pl.Date}), run.score(typed))
    assert run.score(frame.head(0)).is_empty()
    with pytest.raises(InputError, match='Column "x" must hold numbers, but it holds "a"'):
        run.score(frame.assign(x=frame["mixed"]))


def test_a_path_scores_like_its_frame(run, typed, tmp_path):
    with pytest.raises(InputError, match=r"new\.parquet"):
        run.score(tmp_path / "new.parquet")
    typed.write_parquet(tmp_path / "new.parquet")
    assert_frame_equal(run.score(tmp_path / "new.parquet"), run.score(typed))


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (
            ("predictors", "stepwise", "terms", 1, "factors"),
            ["gone"],
            '"gone" is used but not defined',
        ),
        (("predictors", "stepwise", "terms", 1, "estimate"), float("nan"), "finite"),
        (("predictors", "stepwise", "inputs", 0, "knots"), [1.0, 0.0], "knots"),
        (("catalog", "features", "x", "kind"), "ratio", "sources"),
        (("catalog", "features", "x", "kind"), "median", '"median" is used but not defined'),
        (("catalog", "features", "lag(x, 1)", "periods"), 2, r"is defined as lag\(x, 2\)"),
        (("catalog", "features", "age", "sources"), ["age"], "not defined"),
        (("predictors", "stepwise", "calibration", "values"), [], "do not match their cuts"),
        (("catalog", "features"), {}, "not defined"),
        (("catalog", "columns"), {}, "not defined"),
        (("domain", "values"), {"sort": {}}, '"sort" is used but not defined'),
        (("data", "keys", "time"), None, "looks back"),
        (("baseline", "references", 0, "shares"), [], "shares"),
        (("format_version",), "1", "not a model"),
    ],
)
def test_a_damaged_model_is_refused_on_loading(run, tmp_path, place, value, message):
    file = shutil.copytree(folder_of(run), tmp_path / "run") / "model.json"
    model = json.loads(file.read_bytes())
    reduce(getitem, place[:-1], model)[place[-1]] = value
    file.write_text(json.dumps(model))
    with pytest.raises(InputError, match=rf"model\.json.*{message}"):
        rareselect.load(file.parent)


@pytest.mark.parametrize("text", ["(FROM read_csv('a.csv'))", "__import__('os')", "t - event"])
def test_a_models_expressions_read_only_their_own_columns(run, tmp_path, text):
    file = shutil.copytree(folder_of(run), tmp_path / "run") / "model.json"
    file.write_text(file.read_text().replace("t - opened", text))
    with pytest.raises(InputError, match="not a model"):
        rareselect.load(file.parent)


@pytest.mark.parametrize("name", ["manifest.json", "model.json", "lift.parquet"])
def test_a_truncated_file_of_a_run_is_named(run, tmp_path, name):
    file = shutil.copytree(folder_of(run), tmp_path / "run") / name
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(InputError, match=name):
        rareselect.load(file.parent)
