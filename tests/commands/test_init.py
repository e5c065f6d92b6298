"""`init` finds the keys and the event from values, and prints a pipeline that runs."""

import datetime as dt
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.commands.init.starter import starter_pipeline
from rareselect.errors import PipelineError
from rareselect.panel import preview as preview
from tests.support import check_pipeline

MONTHS = [dt.date(2023 + (8 + k) // 12, (8 + k) % 12 + 1, 28) for k in range(8)]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(times=range(8), entities=400):
    """Names say nothing: `a` is the entity, `b` the time, `c` the event and `d` a rarer flag."""
    rng = np.random.default_rng(0)
    a, step = np.repeat(np.arange(entities), 8), np.tile(np.arange(8), entities)
    onset = rng.integers(1, 40, entities)[a]
    columns = {"d": rng.random(len(a)) < 0.01, "x": rng.normal(size=len(a)) + (step + 1 == onset)}
    columns |= {"a": 7 * a, "b": pl.Series(list(times)).gather(step), "c": (step >= onset) * 1}
    return pl.DataFrame(columns)[rng.permutation(len(a))]


def start(frame=None, path="data.parquet"):
    if frame is not None:
        frame.write_parquet(path)
    text = starter_pipeline([path])
    Path("pipeline.toml").write_text(text, encoding="utf-8")
    return " ".join(text.replace("\n# ", " ").split()), tomllib.loads(text)


def checked():
    return check_pipeline("pipeline.toml", ["scorecard.loss=zero_one"])


def keys(pipeline):
    return [pipeline["data"].get(key) for key in ("entity", "time", "period", "event", "horizon")]


@pytest.mark.parametrize(
    ("times", "period"),
    [
        (MONTHS, "month"),
        ([100 * day.year + day.month for day in MONTHS], "month"),
        ([f"{day:%Y-%m}" for day in MONTHS], "month"),
        ([dt.date(2020 + k // 4, 3 * (k % 4) + 1, 1) for k in range(8)], "quarter"),
        ([dt.date(2024, 1, 1) + dt.timedelta(7 * k) for k in range(8)], "week"),
        ([dt.datetime(2024, 1, 1, k) for k in range(8)], "hour"),
        (range(2010, 2018), "year"),
        (range(1, 9), None),
    ],
)
def test_keys_and_event_come_from_values(times, period):
    text, pipeline = start(table(times))
    assert keys(pipeline) == ["a", "b", period, "c", 1]
    assert 'Runners-up: "d"' in text
    assert "ready to run" in checked()


def test_a_panel_in_hive_folders_by_month_is_found_from_part_of_it(monkeypatch):
    frame = table([100 * day.year + day.month for day in MONTHS])
    for (month,), rows in frame.group_by("b"):
        rows.drop("b").write_parquet(f"data/b={month}/0.parquet", mkdir=True)
    monkeypatch.setattr(preview, "_SHORTEST_PARTITION", 400)
    monkeypatch.setattr(preview, "_DECODED_ROWS", 2000)
    text, pipeline = start(path="data")
    assert keys(pipeline) == ["a", "b", "month", "c", 1]
    assert "2,000 of 3,200 rows" in text


def test_odd_names_and_paths_run_as_printed():
    names = {"a": 'the "id"\n\x7f', "b": "^t.*$", "c": "é\\😀", "x": "*"}
    _, pipeline = start(table().rename(names), 'it\'s "my" data.parquet')
    assert keys(pipeline) == [names["a"], names["b"], None, names["c"], 1]
    run = rareselect.run("pipeline.toml", overrides=["scorecard={ enabled = false }"])
    assert run.terms.height > 1


def test_a_label_gets_horizon_zero_and_a_last_row_event_a_hint():
    frame = table().sort("a", "b").filter(pl.col("c").cum_sum().over("a") <= 1)
    text, pipeline = start(frame)
    assert pipeline["data"]["horizon"] == 1 and "suggests horizon = 0" in text
    _, pipeline = start(frame.rename({"c": "files_next_year"}))
    assert keys(pipeline)[3:] == ["files_next_year", 0]


def test_a_flat_table_and_its_odd_columns():
    rng, rows = np.random.default_rng(0), 2000
    columns = {
        "n": np.arange(rows),
        "ref": [f"r{k}" for k in range(rows)],
        "nested": [[1]] * rows,
        "age": rng.integers(20, 60, rows),
        "income": rng.integers(0, 3000, rows),
        "bureau": np.where(rng.random(rows) < 0.05, -999, rng.integers(300, 850, rows)),
        "grade": rng.integers(1, 5, rows),
        "part": rng.choice(["train", "validation"], rows),
        "status": rng.choice(["alive", "failed"], rows, p=[0.95, 0.05]),
    }
    text, pipeline = start(pl.DataFrame(columns))
    assert keys(pipeline) == [None, None, None, "\"status\" = 'failed'", None]
    assert pipeline["data"]["exclude"] == ["n", "ref", "nested"]
    assert pipeline["split"] == {"by": "column", "column": "part"}
    assert '{ "bureau" = [-999] }' in text and 'categorical = ["grade"]' in text
    assert "ready to run" in checked()


def test_without_an_event_it_says_what_to_fill_in():
    text, _ = start(table().drop("c", "d"))
    assert "FILL IN" in text
    with pytest.raises(PipelineError, match=r"needs data\.event"):
        checked()


def test_the_output_is_never_inside_the_data():
    table().write_parquet("data.parquet")
    assert not Path(start(path=".")[1]["output"]["path"]).resolve().is_relative_to(Path.cwd())
