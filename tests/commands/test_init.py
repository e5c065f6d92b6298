"""`init` finds the keys and the event from values, and prints a pipeline that runs."""

import datetime as dt
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.commands.init.starter import starter_pipeline
from rareselect.errors import InputError, PipelineError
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
    assert pipeline["data"]["exclude"] == ["n", "ref"]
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


def test_the_draft_leaves_the_defaults_unsaid():
    text, pipeline = start(table().with_columns(pl.col("x").round(1).cast(pl.String)))
    assert "scorecard" not in pipeline and "[scorecard.bands]" in text
    assert not pipeline["selection"] and not pipeline["split"]
    assert "numeric" not in pipeline["data"] and not pipeline["data"]["exclude"]


def test_day_numbers_a_month_apart_are_the_time():
    text, pipeline = start(table([(day - dt.date(1960, 1, 1)).days for day in MONTHS]))
    assert keys(pipeline) == ["a", "b", None, "c", 31] and "a month apart" in text
    assert "ready to run" in checked()


def test_spells_keep_their_entity_together():
    rng = np.random.default_rng(1)
    length = pl.lit(pl.Series(rng.integers(1, 200, 3200)))
    frame = table().sort("a", "b").with_columns(length=length)
    frame = frame.with_columns(stop=pl.col("length").cum_sum().over("a"))
    frame = frame.with_columns(start=pl.col("stop") - pl.col("length"), died="d")
    text, pipeline = start(frame.select("a", "start", "stop", "x", "died"))
    assert keys(pipeline) == ["a", None, None, "died", None] and "each spell" in text
    assert pipeline["data"]["exclude"] == ["stop"] and "ready to run" in checked()


def joined(other):
    Path("book").mkdir()
    table(MONTHS).write_parquet("book/panel.parquet")
    other.write_parquet("book/other.parquet")
    return start(path="book")[1]


@pytest.mark.parametrize("spells", [1, 2])
def test_a_table_of_spells_gets_until(spells):
    rows = [
        (
            7 * a,
            MONTHS[4 * k + a % 2],
            MONTHS[4 * k + 2] if a % 5 or k + 1 < spells else None,
            a % 3,
        )
        for a in range(400)
        for k in range(spells)
    ]
    pipeline = joined(pl.DataFrame(rows, ["a", "valid_from", "valid_to", "plan"], orient="row"))
    join = pipeline["data"]["joins"]["other"]
    assert (join["time"], join["until"], join.get("delay")) == ("valid_from", "valid_to", None)
    assert "ready to run" in checked()


@pytest.mark.parametrize("leaks", [True, False])
def test_a_static_column_that_knows_who_will_fail_is_excluded(leaks):
    accounts = table().group_by("a").agg(pl.col("c").max()).sort("a")
    named = (pl.col("a") % 10 < 7) & ((pl.col("c") == 1) if leaks else (pl.col("a") % 3 == 0))
    pipeline = joined(accounts.select("a", agency=pl.when(named).then(pl.lit("Acme"))))
    assert pipeline["data"]["exclude"] == ["agency"] * leaks and "ready to run" in checked()


@pytest.mark.parametrize("zone", ["Europe/London", "Asia/Tokyo", "UTC"])
def test_local_midnights_get_their_zone(zone):
    firsts = pl.Series(MONTHS).dt.month_start().cast(pl.Datetime).dt.replace_time_zone(zone)
    _, pipeline = start(table(firsts.dt.convert_time_zone("UTC")))
    assert keys(pipeline)[:3] == ["a", "b", "month"]
    assert pipeline["data"].get("time_zone", "UTC") == zone and "ready to run" in checked()


def test_formatted_numbers_get_the_sql_that_reads_them():
    frame = table()
    amounts = pl.Series(f"${x:,.0f}" for x in frame["x"].abs() * 300 + 900)
    _, pipeline = start(frame.with_columns(x=amounts))
    assert list(pipeline["features"]["derived"]) == ["x_number"] and "ready to run" in checked()


def test_the_advice_for_a_csv_file_works_though_its_first_amounts_are_whole():
    Path("book.csv").write_text("id,amount\n" + "1,20\n" * 500 + "2,20.5\n")
    with pytest.raises(InputError, match="looks like CSV") as refusal:
        starter_pipeline(["book.csv"])
    exec(str(refusal.value).partition("Python: ")[2])
    assert pl.read_parquet("data.parquet")["amount"].sum() == 10_020.5
