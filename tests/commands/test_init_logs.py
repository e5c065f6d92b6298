"""`init` tells a log from a panel and from a flat table, and drafts it so that it runs."""

import datetime as dt
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.commands.init.starter import starter_pipeline
from tests.grid.conftest import activity, by_hand


@pytest.fixture(scope="module")
def log():
    return activity().rename({"id": "a"})


@pytest.fixture(scope="module")
def panel():
    rows = by_hand(activity()).rename({"id": "a", "t": "month"}).drop("left")
    return rows.with_columns(x=np.random.default_rng(0).normal(size=rows.height))


@pytest.fixture
def draft(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def data(**tables):
        for name, frame in tables.items():
            frame.write_parquet(f"{name}.parquet")
        text = starter_pipeline([f"{name}.parquet" for name in tables])
        Path("pipeline.toml").write_text(text, encoding="utf-8")
        return tomllib.loads(text)["data"]

    return data


@pytest.mark.parametrize(
    "time", [pl.col("t").cast(pl.String), pl.col("t").dt.strftime("%Y%m").cast(int)]
)
def test_a_log_is_drafted_as_the_data(draft, log, time):
    owners = pl.DataFrame({"a": range(300), "income": np.arange(300) % 17 * 1.5})
    failed = pl.col("kind") == "default"
    rows = log.with_columns(time, loss=failed * pl.col("a"), ever=failed.any().over("a"))
    data = draft(owners=owners, rows=rows.with_row_index("row_id"))
    expected = {"path": "rows.parquet", "entity": "a", "time": "t", "period": "month", "log": True}
    expected |= {"by": "kind", "values": ["amount"], "horizon": 1}
    expected |= {"event": "\"kind\" = 'default'", "exit": "\"kind\" = 'closed'"}
    assert {key: data.get(key) for key in expected} == expected
    assert rareselect.check("pipeline.toml").warnings == []


def test_a_write_off_is_an_event_and_a_year_is_no_value(draft, log):
    rows = log.with_columns(
        pl.col("kind").replace("default", "write-off"), year=pl.col("t").dt.year()
    )
    data = draft(rows=rows)
    assert (data["event"], data["values"]) == ("\"kind\" = 'write-off'", ["amount"])


@pytest.mark.parametrize("has_clock", [False, True])
def test_a_log_is_drafted_beside_a_panel(draft, log, panel, has_clock):
    rows = log.filter(pl.col("kind").is_in(["cash", "shop"])).drop("region")
    if has_clock:  # each row then has its own key and time, as in an as-of table
        seconds = pl.duration(seconds=pl.int_range(pl.len()))
        rows = rows.with_columns(pl.col("t").cast(pl.Datetime) + seconds)
    data = draft(rows=rows, panel=panel)
    join = {"path": "rows.parquet", "on": "a", "time": "t", "delay": 0, "log": True, "by": "kind"}
    assert data["joins"] == {"rows": join | {"values": ["amount"], "windows": [1, 3]}}
    assert "ready to run" in repr(rareselect.check("pipeline.toml"))


def test_applications_are_dated_so_that_they_see_the_log_behind_them(draft, log):
    rng = np.random.default_rng(0)
    days = [dt.date(2024, 3, 1) + dt.timedelta(int(day)) for day in rng.integers(0, 300, 300)]
    applications = pl.DataFrame({"a": range(300), "made": days, "default": rng.random(300) < 0.2})
    data = draft(rows=log.filter(kind="shop"), applications=applications)
    assert (data["path"], data["time"], data["period"]) == ("applications.parquet", "made", "month")
    assert data["joins"]["rows"]["log"]
    assert "delay" not in data["joins"]["rows"]
    assert "ready to run" in repr(rareselect.check("pipeline.toml"))


@pytest.mark.parametrize(
    "again", ["a month", "a month, restated", "all", "all, with a load's mark"]
)
def test_a_panel_that_was_loaded_twice_is_no_log(draft, panel, again):
    second = panel.filter(month=dt.date(2024, 12, 1)) if "month" in again else panel
    second = second.with_columns(pl.col("x") + ("restated" in again))
    loads = [
        each.with_columns(load=k * ("mark" in again)) for k, each in enumerate([panel, second])
    ]
    data = draft(panel=pl.concat(loads).rename({"a": "account"}))
    assert (data["entity"], data["time"], data.get("log")) == ("account", "month", None)


def test_a_flat_table_with_a_date_and_a_branch_is_no_log(draft):
    rng = np.random.default_rng(0)
    days = [dt.date(2024, 1, 1) + dt.timedelta(int(day)) for day in rng.integers(0, 700, 3000)]
    columns = {"branch_id": rng.integers(0, 80, 3000), "age": rng.integers(18, 80, 3000)}
    data = draft(loans=pl.DataFrame(columns | {"made": days, "default": rng.random(3000) < 0.05}))
    assert "log" not in data
