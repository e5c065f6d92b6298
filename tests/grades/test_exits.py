"""Exits, and entities that are lost from sight."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.errors import DataError, PipelineError
from rareselect.evaluation.results import model_of
from tests.grades.loans import pipeline
from tests.support import folder_of

LAST, HORIZON = 23, 4
DATED = {
    "joins": {"ends": {"on": "loan"}},
    "event": "coalesce(month >= default_on, false)",
    "exit": "month >= paid_on",
    "exclude": ["default_on"],
}


def fitted(frame, tables=None, horizons=(2, 9), **keys):
    keys = pipeline(HORIZON, 4, horizons, data=keys, split={"by": "none"})
    return rareselect.run(keys, data=frame, joins=tables)


def ends(loans):
    on = {"default_on": pl.col("defaults"), "paid_on": ~pl.col("defaults")}
    return {"ends": loans.select("loan", **{n: pl.when(c).then("end") for n, c in on.items()})}


def open_months(book):
    return book.filter(~pl.col("default"), ~pl.col("paid_off")).drop("default", "paid_off")


@pytest.fixture(scope="module")
def run(book):
    return fitted(book)


@pytest.fixture(scope="module")
def rows(book, loans):
    """The rows with a whole horizon ahead, and what is seen to become of each within it."""
    rows = open_months(book).filter(pl.col("month") <= LAST - HORIZON).join(loans, "loan")
    ahead, has_ended = pl.col("last") - pl.col("month"), pl.col("last") == pl.col("end")
    return rows.select(
        event=has_ended & pl.col("defaults") & (ahead <= HORIZON),
        exited=has_ended & ~pl.col("defaults") & (ahead <= HORIZON),
        seen=pl.when(has_ended).then(1).otherwise(ahead.clip(0, HORIZON) / HORIZON),
    )


def test_a_payoff_counts_in_full_and_a_lost_loan_for_as_long_as_it_was_seen(run, rows):
    assert run.manifest["left_early"] == {
        "non_events": rows.filter(pl.col("seen") > 0, event=False).height,
        "exited": rows["exited"].sum(),
        "lost": rows["seen"].is_between(0, 1, "none").sum(),
        "never_seen": (rows["seen"] == 0).sum(),
        "followed": 0,
    }
    totals = run.grades["rows", "events"].sum().row(0)
    assert totals == pytest.approx((rows["seen"].sum(), rows["event"].sum()))


def test_without_the_key_vanishing_is_an_exit_and_the_report_says_so(book, rows):
    run = fitted(book.filter(~pl.col("paid_off")).drop("paid_off"), exit=None)
    early = rows.filter(pl.col("exited") | (pl.col("seen") < 1)).height
    assert run.grades["rows"].sum() == rows.height
    assert f"{early:,} ({early / (~rows['event']).sum():.1%}) vanished from the data" in (
        Path(folder_of(run), "report.html").read_text()
    )


def test_loans_are_lost_even_if_they_have_left_the_population_by_then(book):
    is_last = pl.col("month") == pl.col("month").max().over("loan")
    run = fitted(book.with_columns(listed=~is_last), population="listed", exclude=["listed"])
    assert run.manifest["left_early"]["lost"] > 0


def test_a_table_of_dates_gives_what_the_flags_do_and_no_feature(run, book, loans):
    dated = fitted(open_months(book), ends(loans.filter(pl.col("end") == pl.col("last"))), **DATED)
    assert dated.manifest["features"] == run.manifest["features"]
    assert_frame_equal(dated.grades, run.grades)
    assert_frame_equal(dated.term_structure, run.term_structure)


def test_a_date_in_the_panel_counts_although_the_rows_stop_before_it(run, book):
    frame = book.with_columns(paid_on=pl.when("paid_off").then("month").max().over("loan"))
    frame = frame.filter(~pl.col("paid_off")).drop("paid_off")
    dated = fitted(frame, exit="month >= paid_on")
    assert dated.manifest["left_early"] == run.manifest["left_early"]
    assert_frame_equal(dated.term_structure, run.term_structure)
    # Each row is dated on the 1st, and a loan closes on the 15th of the month of its last row.
    days = {
        name: pl.date(2020 + month // 12, month % 12 + 1, day)
        for name, month, day in (
            ("month", pl.col("month"), 1),
            ("paid_on", pl.col("paid_on") - 1, 15),
        )
    }
    dated = fitted(frame.with_columns(**days), exit="month >= paid_on", period="month")
    assert_frame_equal(dated.grades, run.grades)


def test_so_does_the_date_of_an_event_and_a_later_closing_does_not_reset_it(run, book, loans):
    dates = ends(loans.filter(pl.col("end") == pl.col("last")))["ends"]
    dates = dates.with_columns(pl.col("paid_on").fill_null(pl.col("default_on") + 2))
    frame = book.filter(~pl.col("default") | (pl.col("loan") % 2 == 0)).join(dates, "loan", "left")
    dated = fitted(frame.drop("default", "paid_off"), **DATED | {"joins": None})
    assert_frame_equal(dated.term_structure, run.term_structure)
    assert not model_of(dated).data.event_flag_resets


def test_neither_of_two_columns_that_an_exit_compares_is_a_feature_unless_trusted(book):
    aged = book.with_columns(age=pl.col("month") + pl.col("loan") % 7)
    aged = aged.with_columns(age_at_end=pl.when("paid_off").then("age").max().over("loan"))
    found = fitted(aged.drop("paid_off"), exit="age >= age_at_end", trust=["age"])
    assert not found.terms["term"].str.contains("age_at_end").any()
    notes = [each for each in found.manifest["adjustments"] if "data.exit compares" in each]
    assert len(notes) == 1 and '"age_at_end" is left out' in notes[0]


def test_the_curves_of_a_run_s_own_data_leave_out_every_training_row(book):
    run = rareselect.run(pipeline(HORIZON, 4, (2, 9)), data=book)
    held_out = run.term_structure.filter(split="validation").drop("split")
    for measured in (run.evaluate(book), run.monitor(book)):
        assert_frame_equal(measured.term_structure.drop("split"), held_out)


def test_a_register_keeps_vanished_loans_in_sight_but_stray_records_do_not(book, loans):
    whole = fitted(open_months(book), ends(loans), **DATED).manifest["left_early"]
    assert whole["followed"] > 0 == whole["lost"]
    is_stray = pl.col("loan") % 30 == 0
    few = ends(loans.filter((pl.col("end") == pl.col("last")) | is_stray))
    assert fitted(open_months(book), few, **DATED).manifest["left_early"]["lost"] > 0


def test_quarterly_rows_support_a_shorter_horizon_only_if_events_are_dated(run, book, loans):
    quarterly = open_months(book).filter(pl.col("month") % 3 == 2)
    lines = fitted(quarterly, ends(loans), **DATED).term_structure
    for horizon in (2, 9):
        ours, monthly = (t.filter(horizon=horizon) for t in (lines, run.term_structure))
        risk = (pl.col("observed") * pl.col("at_risk")).sum() / pl.col("at_risk").sum()
        assert ours.select(risk).item() == pytest.approx(monthly.select(risk).item(), rel=0.15)
    with pytest.raises(DataError, match="rows are 3 periods apart"):
        fitted(book.with_columns(pl.col("month") * 3))
    with pytest.raises(DataError, match=r"within 8\. Use multiples of 3"):
        fitted(book.with_columns(pl.col("month") * 3), horizons=(6, 8))


def test_a_condition_that_does_not_date_the_exit_leaves_its_column_a_feature(book):
    coded = book.with_columns(level=pl.when("paid_off").then(-1).otherwise("level"))
    run = fitted(coded.drop("paid_off"), exit="level < 0")
    assert run.terms["term"].str.contains("level").any()


def test_an_event_after_the_exit_labels_no_row(run, book):
    later = book.filter("paid_off", pl.col("month") < LAST).head(7)
    later = later.with_columns(pl.col("month") + 1, default=True, paid_off=False)
    found = fitted(pl.concat([book, later]))
    assert found.manifest["event_rows"]["after_exit"] == 7
    assert_frame_equal(found.grades, run.grades)


def test_exits_that_cannot_be_used_are_refused(run, book):
    with pytest.raises(DataError, match="says who leaves, but not when"):
        fitted(book.with_columns(pl.col("paid_off").any().over("loan")))
    with pytest.raises(DataError, match=r'data\.exit: column "paid_off" must hold 0/1'):
        fitted(book.with_columns(paid_off="level"))
    with pytest.raises(PipelineError, match=r'data\.exit: the data has no column "paid_of"'):
        fitted(book, exit="paid_of")
    with pytest.raises(DataError, match=r"cannot give the exits that data\.exit names"):
        run.evaluate(book.drop("paid_off"))
