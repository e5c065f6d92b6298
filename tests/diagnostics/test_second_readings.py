"""Data that could be read in two ways, each beside a twin that could not."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect import InputError
from tests.support import score_files

ID, T, EVENT = pl.col("id"), pl.col("t"), pl.col("event")
LAST = 7


@pytest.fixture(scope="module")
def book():
    """A simulated book in which a low score is risky, and an entity's rows end with its event."""
    rng = np.random.default_rng(0)
    entity, t = np.indices((1000, LAST + 1)).reshape(2, -1)
    score = rng.integers(500, 800, 1000)
    fails = rng.geometric(0.08 * np.exp((500 - score) / 80))[entity]
    columns = {"id": entity, "t": t, "event": t == fails, "score": score[entity]}
    return pl.DataFrame(columns).filter(t <= fails)


def check(frame, **data):
    keys = {"entity": "id", "time": "t", "event": "event"}
    return rareselect.check({"data": keys | data}, data=frame)


@pytest.mark.parametrize(
    ("values", "event"),
    [
        (pl.when(EVENT).then(1), "mark"),
        (pl.when(EVENT).then(pl.lit("CO")).when(ID % 9 == 0).then(pl.lit("DQ")), "mark = 'CO'"),
        (pl.when(EVENT).then(T).max().over("id"), "t >= mark"),
    ],
)
def test_nulls_for_no_event_are_refused_with_advice_that_works(book, fit, values, event):
    frame = book.with_columns(mark=values).drop("event")
    with pytest.raises(InputError, match="If a null means that nothing happened") as refusal:
        check(frame, event=event, exclude=["mark"])
    advised = str(refusal.value).split('data.event = "')[1].split('". If')[0].replace("\\", "")
    run = fit(frame, data={"event": advised, "exclude": ["mark"]})
    assert_frame_equal(run.metrics, fit(book).metrics)


def test_unknown_outcomes_are_believed_if_scheduled_or_trusted(book):
    days = EVENT * 90
    yearly = book.with_columns(days=pl.when(T.is_in([3, 4])).then(days)).drop("event")
    assert "null event" in check(yearly, event="days >= 90").adjustments[0]
    few = book.with_columns(days=pl.when(ID % 4 == 0).then(days)).drop("event")
    with pytest.raises(InputError, match=r'add "days" to data\.trust'):
        check(few, event="days >= 90")
    assert "null event" in check(few, event="days >= 90", trust=["days"]).adjustments[0]


def test_a_label_that_looks_ahead_by_its_name_needs_a_horizon(book):
    frame = book.rename({"event": "bad_next_6m"})
    with pytest.raises(InputError, match=r"set data\.horizon = 0"):
        check(frame, event="bad_next_6m")
    assert not check(frame, event="bad_next_6m", horizon=1).adjustments


def test_an_amount_with_leading_zeros_is_a_number_but_a_code_is_not(book, fit):
    padded = book.with_columns(pl.col("score").cast(pl.String).str.zfill(4))
    run, plain = fit(padded), fit(book)
    assert_frame_equal(run.terms, plain.terms)
    assert_frame_equal(run.score(padded).drop("model_id"), plain.score(book).drop("model_id"))
    for name in ("branch", "score_code", "limit_no"):
        assert "most common" in check(padded.rename({"score": name})).adjustments[0]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (pl.format("{} days", "score"), "REPLACE"),
        (
            pl.when(ID < 8).then(pl.format("E{}", ID)).otherwise(pl.col("score").cast(pl.String)),
            "data.missing_codes",
        ),
    ],
)
def test_amounts_with_units_or_several_words_are_refused(book, text, advice):
    with pytest.raises(InputError, match=advice):
        check(book.with_columns(score=text))


def test_a_saved_model_believes_the_periods_that_its_run_trusted(book, fit, tmp_path):
    halved = book.filter((T < LAST) | (ID % 2 == 0))
    for trust, last in ((["t"], LAST - 1), ([], LAST - 2)):
        run = rareselect.load(fit(halved, data={"trust": trust}).save(tmp_path / str(last)).path)
        measured = run.evaluate(halved, overrides={"evaluation.include_fitted": True})
        assert measured.metrics["rows"].to_list() == run.metrics["rows"].to_list()
        assert run.monitor(halved).performance["period"].max() == last


def test_a_model_with_no_lag_refuses_a_latest_period_that_lacks_a_column(book, fit, tmp_path):
    usual = book.with_columns(pl.when((ID + T) % 10 > 0).then("score"))
    run = fit(usual)
    usual.write_parquet(whole := tmp_path / "whole.parquet")
    usual.with_columns(pl.when(T < LAST).then("score")).write_parquet(
        part := tmp_path / "part.parquet"
    )
    rows = score_files(run, whole, tmp_path / "scores", start="latest")
    with pytest.raises(InputError, match='has a null "score"'):
        score_files(run, part, tmp_path / "scores", start="latest")
    assert score_files(run, part, tmp_path / "scores", start=LAST) == rows
