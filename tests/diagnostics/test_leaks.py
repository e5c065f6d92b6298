"""A leak is refused before any fit, a serial number is left out, and their honest twins pass."""

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.diagnostics.leaks import leaking_columns
from rareselect.diagnostics.serials import is_sequence, is_shared_sequence
from rareselect.errors import DataError
from tests.diagnostics.books import KEYS, arrears, book, dealers

ID, T, EVENT = pl.col("id"), pl.col("t"), pl.col("event") == 1
FAILS = EVENT.any().over("id")
WAIT = pl.when(FAILS).then(T.max().over("id") - T)
AGENCY = pl.when(FAILS & (ID % 10 < 7)).then(pl.format("agency {}", ID % 3))
LEAKS = {
    "an_amount_on_all_rows": pl.when(FAILS).then(100 + ID % 977).otherwise(0),
    "an_amount_or_null": pl.when(FAILS).then(100 + ID % 977),
    "a_level_for_most": AGENCY,
    "a_level_for_some": pl.when(FAILS & (ID % 10 < 3)).then(pl.lit("a")).otherwise(pl.lit("b")),
    "a_reference_each": pl.when(FAILS).then(pl.format("case {}", ID)).otherwise(pl.lit("none")),
    "a_flag_with_a_few_exceptions": FAILS | (ID % 150 == 0),
    "a_value_in_the_middle": pl.when(FAILS).then(0).otherwise("usage"),
    "wiped_afterwards": pl.when(~FAILS).then("bureau"),
    "months_to_closure": WAIT.fill_null(99),
    "set_for_the_last_half_year": (WAIT <= 6).fill_null(False),
    "on_some_labelled_rows": pl.when((WAIT == 1) & (ID % 4 == 0)).then(50).otherwise("usage"),
}


@pytest.fixture(scope="module")
def accounts():
    return book()


def check(frame, data=(), joins=None, **sections):
    return rareselect.check({"data": KEYS | dict(data), **sections}, data=frame, joins=joins)


@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_is_refused_once_and_init_finds_it_too(accounts, leak):
    frame = accounts.with_columns(told=LEAKS[leak])
    with pytest.raises(DataError, match=r'^"told" looks like a leak.*data.exclude.*data.trust\.$'):
        check(frame, features={"changes": [1]}, sample={"non_event_rate": 0.1})
    first = frame["id"].is_first_distinct().to_numpy()
    columns = frame.drop("id", "t", "event").to_dict()
    assert list(leaking_columns(columns, frame["event"].to_numpy() == 1, first, 1)) == ["told"]


@pytest.mark.parametrize(
    "settings",
    [
        {"split": {"by": "time", "validation_from": 14}},
        {"data": {"horizon": 6}},
        {"sample": {"non_event_rate": 0.01}},
    ],
    ids=["by_time", "long_horizon", "thin_sample"],
)
def test_a_joined_tables_leak_is_refused(accounts, settings):
    table = accounts.select("id", agency=AGENCY).unique().drop_nulls()
    data = {"joins": {"debts": {"on": "id"}}} | settings.get("data", {})
    with pytest.raises(DataError, match='"agency" looks like a leak'):
        check(accounts, **settings | {"data": data}, joins={"debts": table})


def test_a_code_and_a_value_derived_from_a_date_are_leaks_too(accounts):
    coded = accounts.with_columns(bureau=pl.when(FAILS).then(-1).otherwise("bureau"))
    with pytest.raises(DataError, match='"bureau" looks like a leak'):
        check(coded, {"missing_codes": {"bureau": [-1]}})
    dated = accounts.with_columns(closed=pl.when(FAILS).then(pl.date(2024, 1, 1 + ID % 28)))
    with pytest.raises(
        DataError, match=r'"day" looks like a leak.*remove it from features.derived'
    ):
        check(dated, features={"derived": {"day": "day(closed)"}})


@pytest.mark.parametrize("key", ["trust", "exclude"])
def test_either_key_settles_a_leak(accounts, key):
    assert not check(accounts.with_columns(agency=AGENCY), {key: ["agency"]}).adjustments


@pytest.mark.parametrize("method", ["uniform", "risk"])
def test_nulls_on_the_event_rows_are_refused_before_any_fit(fit_default, accounts, method):
    frame = accounts.with_columns(pl.when(~EVENT).then("usage"))
    with pytest.raises(DataError, match="is missing hold 100% of the events, and no non-event"):
        fit_default(frame, data={"horizon": 0}, sample={"method": method, "non_event_rate": 0.2})


def test_a_trusted_column_that_separates_the_events_is_fitted(fit_default, accounts):
    frame = accounts.with_columns(pl.when(~EVENT).then("usage"))
    run = fit_default(frame, data={"horizon": 0, "trust": ["usage"]}, scorecard={"enabled": False})
    assert run.metrics["auc"].min() > 0.999


@pytest.mark.parametrize("rate", [0.01, 1.0])
def test_strong_honest_predictors_are_not_refused(accounts, rate):
    late = arrears(rolls=(0.03, 0.5, 0.75, 0.85, 0.9, 0.95))
    late = late.with_columns(bucket=pl.format("b{}", "dpd"), is_last=pl.col("dpd") == 150)
    # Every account that is 90 days late defaults, but others get as far as 60.
    slip = pl.when(ID % 4 == 0).then(30 * ((T + ID // 4) % 12 - 9)).otherwise(0)
    rising = accounts.with_columns(dpd=pl.max_horizontal(120 - 30 * WAIT, slip, 0) * (ID % 5 > 0))
    for frame in (late, rising, dealers(), book(slope=3.5, base=-9.5), book(fixed=3, base=-7)):
        adjustments = check(frame, sample={"non_event_rate": rate}).adjustments
        assert not any("left out" in each for each in adjustments)


@pytest.mark.parametrize("sharing", [1, 3])
def test_a_serial_number_is_left_out_with_all_that_is_built_from_it(fit, accounts, sharing):
    number = (FAILS * 10**6 + ID).rank("dense") // sharing + 5000
    frame = accounts.with_columns(file=number.cast(pl.Int64))
    features = {"interactions": 1, "derived": {"twice": "2 * file"}, "ratios": [["file", "bureau"]]}
    run = fit(frame, features=features, split={"by": "entity"})
    (adjustment,) = run.manifest["adjustments"]
    assert '"file"' in adjustment and "data.trust" in adjustment
    assert set(run.terms["columns"].explode().drop_nulls()) == {"usage", "bureau"}
    assert f"Adjusted: {adjustment}" in str(check(frame)) and not check(frame).warnings
    trusted = fit(frame, data={"trust": ["file"]}, features={"interactions": 1})
    assert "file" in trusted.terms["term"] and not trusted.manifest["adjustments"]


def test_a_forced_serial_number_is_refused_with_the_key(accounts):
    with pytest.raises(DataError, match=r"data\.trust"):
        check(accounts.with_columns(file=ID + 7), selection={"force": ["file"]})


def test_sequences_are_left_out_and_distinct_amounts_are_not(panel):
    rng = np.random.default_rng(0)
    frame = panel.with_columns(
        file_seq=pl.Series(rng.permutation(400) + 10**6).gather(panel["id"]),
        loaded=pl.int_range(pl.len()) * 10,
        line=pl.int_range(pl.len()).over("t"),
        household=ID // 2,
        batch=700 + 3 * T,
        loan=pl.Series(rng.choice(10**7, 400, replace=False)).gather(panel["id"]),
        cents=pl.Series(rng.choice(10**8, panel.height, replace=False)),
        days=pl.Series(rng.choice(10**8, 400)).gather(panel["id"]) + T,
    )
    named = {each.split('"')[1] for each in check(frame).adjustments if "serial" in each}
    assert named == {"file_seq", "line", "loaded", "household", "batch"}


@pytest.mark.parametrize("rows", [100, 3000, 50_000])
def test_amounts_of_any_spread_are_no_sequence_but_a_thinned_sequence_is(rows):
    rng, entity = np.random.default_rng(rows), np.arange(rows)
    for scale in np.logspace(1, 11, 21):
        amounts = np.round(scale * rng.lognormal(size=rows))
        assert not is_sequence("a", amounts, entity, entity % 12)
    thinned = rng.choice(rows**2 // 100, rows, replace=False) * 1.0
    assert is_sequence("a", thinned, entity, entity % 12)


@pytest.mark.parametrize("entities", [300, 3000, 50_000])
def test_whole_measurements_are_no_shared_sequence(entities):
    rng, order = np.random.default_rng(entities), np.arange(entities)
    for spread in np.logspace(2, 6, 30):
        draws = rng.random(entities), rng.normal(size=entities), rng.lognormal(size=entities)
        for values in draws:
            assert not is_shared_sequence("a", np.round(spread * values), order, order)
    assert not is_shared_sequence("a", np.round(np.sort(draws[1]) * entities / 9), order, order)


@pytest.mark.parametrize("others", [1, 3])
def test_copied_events_are_refused_unless_they_are_grouped(accounts, others):
    flat = accounts.filter(EVENT | (T == 3)).drop("t")
    copied = pl.concat([flat.filter(EVENT)] * 20 + [flat.filter(~EVENT)] * others)
    rareselect.check({"data": {"event": "event"}}, data=flat.drop("id"))
    for frame in (copied.drop("id"), copied.drop("id").with_row_index("line")):
        with pytest.raises(DataError, match=r"are copies of only.*split\.group"):
            rareselect.check({"data": {"event": "event"}}, data=frame)
    rareselect.check({"data": {"event": "event"}, "split": {"group": "id"}}, data=copied)
    rareselect.check({"data": {"event": "event", "entity": "id"}}, data=copied)


def test_small_bad_dealers_are_found_and_harmless_ones_are_not_offered(fit):
    frame, settings = dealers(), {"features": {"interactions": 1}}
    terms = fit(frame, **settings).terms["term"]
    assert {term for term in terms if "dealer" in term} == {f"dealer = 'd{k}'" for k in range(4)}
    harmless = fit(dealers(extra=-1), **settings)
    assert harmless.manifest["features"] <= 50 + 2 * 3


def test_labels_that_look_ahead_get_a_gap_in_a_split_by_time(fit, accounts):
    frame = accounts.with_columns(event=(WAIT <= 6).fill_null(False)).filter(WAIT.ne_missing(0))
    data, split = {"horizon": 0}, {"by": "time", "validation_from": 16}
    run = fit(frame, data=data, split=split)
    assert run.sample["t"].max() == 9 and run.manifest["pipeline"]["split"]["gap"] == 6
    assert "split.gap" in str(run.manifest["adjustments"])
    written = fit(frame, data=data, split=split | {"gap": 0})
    assert written.sample["t"].max() == 15 and "split.gap" not in str(
        written.manifest["adjustments"]
    )
    assert not check(accounts, data, split=split).adjustments
    with pytest.raises(DataError, match=r"nothing to train on\. Set split\.gap"):
        check(frame, data, split=split | {"validation_from": 5})
    with pytest.raises(DataError, match=r"does not show by how many periods\. Set split\.gap"):
        check(accounts.rename({"event": "bad_12m"}), data | {"event": "bad_12m"}, split=split)


@pytest.mark.parametrize("is_copied", [False, True])
def test_time_that_is_an_age_marks_no_calendar(fit, is_copied):
    frame = book(1, 2000, 8).with_columns(event=EVENT | ((T == 1) & (ID % 5 == 0)))
    features = {"lags": [1], "interactions": 1}
    assert "stretch of the calendar" in fit(frame, features=features).manifest["warnings"][0]
    if is_copied:
        frame = frame.with_columns(age=T + 1)
    else:
        features["derived"] = {"age": "t"}
    run = fit(frame, features=features, selection={"force": ["age"]})
    assert not run.manifest["warnings"] and not run.manifest["adjustments"]


def test_a_measurement_that_nearly_separates_the_events_is_no_leak():
    """Its few misses lie just short of the cut. Those of a leak lie anywhere."""
    label = np.arange(1300) >= 1230
    honest = np.arange(1300.0)
    leak = honest.copy()
    honest[[1230, 1231, 1232, 1233]] = 1228.5, 1220.5, 900.5, 700.5
    leak[[1230, 1231, 1232, 1233]] = 100.5, 400.5, 900.5, 700.5
    columns = {"honest": pl.Series(honest), "leak": pl.Series(leak)}
    assert leaking_columns(columns, label, None, 0).keys() == {"leak"}
