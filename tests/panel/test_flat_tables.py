"""Tables without a time column: the event is the label, and rows have no history."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

FLAT = {"entity": None, "time": None}
HALVES = {"split": {"by": "entity", "train_fraction": 0.5}, "sample": {"non_event_rate": 0.5}}


@pytest.fixture(scope="module")
def table(panel):
    return panel.select("x", "y", "kind", event=pl.col("x") + pl.col("id") % 7 / 4 > 2.5)


def test_every_row_is_labelled_and_scored(fit, table):
    run = fit(table, data=FLAT)
    assert run.sample.columns == ["label", "weight"]
    assert run.metrics.select("rows", "events").row(0) == (table.height, table["event"].sum())
    scores = run.score(table.drop("event"))
    assert scores.height == table.height
    assert scores["score"].filter(table["event"]).mean() > 3 * table["event"].mean()


def test_row_order_and_files_do_not_change_the_result(fit, table):
    one, other = fit(table, data=FLAT, **HALVES), fit(table.reverse(), files=3, data=FLAT, **HALVES)
    assert one.terms.height > 1
    assert one.manifest["rows"]["train"] == pytest.approx(table.height / 2, rel=0.1)
    assert one.sample["weight"].sum() == pytest.approx(one.manifest["rows"]["train"], rel=0.1)
    assert_frame_equal(one.terms, other.terms)
    assert_frame_equal(one.lift, other.lift)


def test_equal_rows_are_separate_observations(fit, table):
    coarse = table.select(pl.col("x") > 1, "event")
    rows = fit(coarse, data=FLAT, **HALVES).manifest["rows"]
    assert rows["train"] + rows["validation"] == table.height
    assert rows["train"] == pytest.approx(table.height / 2, rel=0.1)


def test_an_entity_without_a_time_keeps_its_rows_on_one_side(fit, table, panel):
    frame = table.with_columns(panel["id"])
    run = fit(frame, data={"time": None}, split=HALVES["split"])
    assert run.sample.height == frame.join(run.sample, "id", how="semi").height < frame.height
