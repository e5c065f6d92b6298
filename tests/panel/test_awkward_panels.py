"""Keys, events and names as warehouses export them, through a whole run and its scores."""

from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

from rareselect import InputError

MONTHLY = {"period": "month"}
LAGS = {"lags": [1], "changes": [2]}
# Periods 1 to 10 become August 2024 to May 2025.
FIRST_DAY = pl.date(2024 + (pl.col("t") + 6) // 12, (pl.col("t") + 6) % 12 + 1, 1)
MIDNIGHT = FIRST_DAY.cast(pl.Datetime)
LAST_EVENING = FIRST_DAY.dt.month_end().cast(pl.Datetime("us", "UTC")) + pl.duration(hours=18)


def stored_as_utc(zone):
    return MIDNIGHT.dt.replace_time_zone(zone).dt.convert_time_zone("UTC")


def assert_same_model(run, expected):
    assert run.terms.height > 1
    assert_frame_equal(run.terms, expected.terms)
    assert_frame_equal(run.metrics, expected.metrics)


def warned(run, *words):
    said = [*run.manifest["warnings"], *run.manifest["adjustments"]]
    return any(all(word in warning for word in words) for warning in said)


@pytest.fixture(scope="module")
def fit_stepwise(fit_default):
    """Fit with every default, except that there is no card."""
    return partial(fit_default, scorecard={"enabled": False})


@pytest.fixture(scope="module")
def stepwise_run(fit_stepwise, panel):
    return fit_stepwise(panel)


@pytest.fixture(scope="module")
def lagged_run(fit_all, panel):
    return fit_all(panel, LAGS)


@pytest.mark.parametrize(
    "time",
    [
        FIRST_DAY.dt.strftime("%Y%m").cast(pl.Int32),
        FIRST_DAY.dt.month_end(),
        FIRST_DAY.dt.strftime("%Y-%m"),
        MIDNIGHT.dt.replace_time_zone("Asia/Tokyo"),
        stored_as_utc("America/New_York"),
        LAST_EVENING + pl.duration(minutes=pl.int_range(pl.len()) % 300),
    ],
    ids=["202412", "month end", "2024-12", "zoned", "western midnight as UTC", "UTC evenings"],
)
def test_every_form_of_month_is_consecutive(fit_all, panel, lagged_run, time):
    frame = panel.with_columns(t=time)
    run = fit_all(frame, LAGS, data=MONTHLY)
    assert_same_model(run, lagged_run)
    scores = run.score(frame)
    assert_series_equal(scores["score"], lagged_run.score(panel)["score"])
    assert_series_equal(scores["t"], frame["t"])


@pytest.mark.parametrize(
    ("time", "data", "message"),
    [
        (FIRST_DAY.dt.strftime("%d/%m/%Y"), MONTHLY, "ambiguous"),
        (pl.date(2024, 3, pl.col("t")), MONTHLY, "two rows in one month.*ambiguous"),
        (stored_as_utc("Europe/London"), MONTHLY, "two rows in one month.*local midnight"),
        (FIRST_DAY.dt.strftime("%Y%m").cast(pl.Int32), {}, 'Add period = "month"'),
    ],
)
def test_ambiguous_times_are_refused(fit, panel, time, data, message):
    with pytest.raises(InputError, match=message):
        fit(panel.with_columns(t=time), data=data)


@pytest.mark.parametrize("change", [{"x": 99.0}, {"event": 1}, {"kind": pl.lit(None, pl.String)}])
def test_two_different_rows_for_a_period_are_refused(fit, panel, change):
    row = panel.filter(event=0).head(1)
    frame = pl.concat([panel, row.with_columns(**change)], how="vertical_relaxed")
    shown = f'id {row["id"][0]} has two different rows for t {row["t"][0]}: "{next(iter(change))}"'
    with pytest.raises(InputError, match=shown):
        fit(frame, files=2)


def test_exact_copies_are_dropped_and_counted(fit_default, panel, default_run):
    run = fit_default(pl.concat([panel, panel.head(7), panel.head(2)]), files=2)
    assert run.manifest["excluded"]["duplicate"] == 9
    assert_same_model(run, default_run)


def test_scoring_repeats_a_copys_score_and_refuses_a_conflict(panel, lagged_run):
    scores = lagged_run.score(panel)
    doubled = lagged_run.score(pl.concat([panel, panel.head(7)]))
    assert_frame_equal(doubled, pl.concat([scores, scores.head(7)]))
    with pytest.raises(InputError, match="two different rows"):
        lagged_run.score(pl.concat([panel, panel.head(1).with_columns(x=99.0)]))


def test_null_keys_and_events_are_dropped_and_counted(fit_stepwise, panel, stepwise_run):
    others = panel.with_columns(pl.col("id") + 10_000)
    nulls = [
        others.head(count).with_columns(pl.lit(None, pl.Int64).alias(name))
        for name, count in (("id", 3), ("t", 4), ("event", 5))
    ]
    run = fit_stepwise(pl.concat([panel, *nulls]))
    counts = [run.manifest["excluded"][f"null_{role}"] for role in ("entity", "time", "event")]
    assert counts == [3, 4, 5]
    assert warned(run, "3 rows", "entity")
    assert warned(run, "4 rows", "time")
    assert warned(run, "5 rows", "event")
    assert_same_model(run, stepwise_run)


@pytest.mark.parametrize(
    "event",
    [
        pl.col("event").cum_max().over("id", order_by="t"),
        pl.col("event") == 1,
        pl.col("event") * 1.0,
        pl.col("event").replace_strict({1: "Yes", 0: "no"}),
    ],
    ids=["stays 1", "boolean", "float", "text"],
)
def test_every_form_of_event_gives_one_model(fit_stepwise, panel, stepwise_run, event):
    assert_same_model(fit_stepwise(panel.with_columns(event=event)), stepwise_run)


@pytest.mark.parametrize(("no", "yes"), [(0, 2), ("no", "bankrupt"), (0.0, 0.5)])
def test_other_event_values_are_refused_and_listed(fit, panel, no, yes):
    with pytest.raises(InputError, match=f"event.*{yes}"):
        fit(panel.with_columns(pl.col("event").replace_strict({0: no, 1: yes})))


@pytest.mark.parametrize(("value", "message"), [(0, "no events"), (1, "only events")])
def test_training_rows_of_one_class_are_refused(fit, panel, value, message):
    with pytest.raises(InputError, match=message):
        fit(panel.with_columns(event=value), data={"horizon": 0})


def test_an_identifier_is_left_out_with_a_warning(fit_stepwise, panel, stepwise_run):
    run = fit_stepwise(panel.with_columns(reference=pl.format("r{}-{}", "id", "t")))
    assert warned(run, '"reference"', "identifier")
    assert_same_model(run, stepwise_run)


def test_lists_structs_and_bytes_are_left_out_with_a_warning(fit_stepwise, panel, stepwise_run):
    nested = {"many": pl.concat_list("x"), "pair": pl.struct("x", "y"), "raw": pl.lit(b"\xff")}
    run = fit_stepwise(panel.with_columns(**nested))
    assert all(warned(run, f'"{name}"', "left out") for name in nested)
    assert_same_model(run, stepwise_run)


def test_duplicate_constant_and_null_columns_are_ignored_and_listed(
    fit_stepwise, panel, stepwise_run
):
    run = fit_stepwise(panel.with_columns(x2=pl.col("x"), same=3, empty=pl.lit(None, pl.Float64)))
    expected = {"x2": "the same as x", "same": "constant", "empty": "all null"}
    assert run.manifest["ignored_features"] == expected
    assert_same_model(run, stepwise_run)


@pytest.mark.parametrize(
    "names",
    [
        ("my id", 'the "month"', "it's over", "dépôt €", "select", "<script>"),
        ("^i.*$", "^t.*$", "^e.*$", "*", "^y.*$", "^.*$"),
        ("*", "from", "a.b", "^x$", "[y]", "{kind}"),
        ("a", "b", "c", "label", "weight", "score"),
        ("label", "score", "weight", "entity", "period", "key"),
        ("time", "entity", "label", "first", "row", "0"),
    ],
)
def test_any_column_names_work(fit_all, panel, lagged_run, names):
    frame = pl.DataFrame([column.alias(name) for column, name in zip(panel, names, strict=True)])
    run = fit_all(frame, LAGS, data=dict(zip(("entity", "time", "event"), names, strict=False)))
    assert {name for used in run.terms["columns"].to_list() for name in used} == set(names[3:])
    assert_frame_equal(run.metrics, lagged_run.metrics)
    scores = run.score(frame)
    assert_series_equal(scores["score"], lagged_run.score(panel)["score"])
    assert scores.to_series(1).to_list() == panel["t"].to_list()
    assert run.sample.rows() == lagged_run.sample.rows()


def test_an_eastern_midnight_stored_as_utc_needs_its_zone(fit_all, panel, lagged_run):
    frame = panel.with_columns(t=stored_as_utc("Asia/Kolkata"))
    with pytest.raises(InputError, match=r"2024-07-31 18:30.*local midnight.*data\.time_zone"):
        fit_all(frame, LAGS, data=MONTHLY)
    assert_same_model(
        fit_all(frame, LAGS, data=MONTHLY | {"time_zone": "Asia/Kolkata"}), lagged_run
    )


def test_scoring_refuses_rows_that_may_be_local_midnights(fit_all, panel):
    run = fit_all(panel.with_columns(t=FIRST_DAY), LAGS, data=MONTHLY)
    winter = panel.filter(pl.col("t").is_between(3, 8))  # only October begins in summer time
    with pytest.raises(InputError, match="local midnight"):
        run.score(winter.with_columns(t=stored_as_utc("Europe/London")))
    western = run.score(winter.with_columns(t=stored_as_utc("America/Denver")))
    assert western["score"].equals(run.score(winter.with_columns(t=FIRST_DAY))["score"])
