"""A row that the model was not made for says so, in Python and in SQL, and `monitor` sees it."""

import json
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.config.compute import ComputeConfig
from rareselect.evaluation.results import model_of
from rareselect.monitoring.outcomes import AlarmLimits
from rareselect.panel.rows import Bounds
from rareselect.runs.monitor import monitor_data
from tests.support import folder_of, score_files

ID, T = pl.col("id"), pl.col("t")
RECURRING = {"recurring": True}
DEFAULTS = AlarmLimits(), ComputeConfig(), Bounds(None, None), {}


def book(seed, months=12, accounts=400):
    """Simulate accounts that are riskier after a high `x`, when late, and in the north."""
    rng, shape = np.random.default_rng(seed), (accounts, months)
    entity, t = np.indices(shape)
    x, late = rng.normal(size=shape).round(3), rng.random(shape) < 0.04
    region = np.array(["north", "south", "east"])[entity % 3]
    risk = -4 + np.roll(x, 1, axis=1) + np.roll(x, 2, axis=1) + (region == "north")
    columns = {
        "id": entity,
        "t": t,
        "event": rng.logistic(size=shape) < risk + 2 * np.roll(late, 1, axis=1),
        "x": x,
        "late": late * 1,
        "region": region,
        "balance": (rng.lognormal(6, 1, shape) * 1.03**t).round(2),
        "age": t + entity % 20,
    }
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


@pytest.fixture(scope="module")
def forced(fit):
    def forced(frame, terms, features=None, data=None, **sections):
        selection = {"force": terms, "max_terms": len(terms)}
        features, data = {"interactions": 1} | (features or {}), RECURRING | (data or {})
        return fit(frame, features=features, selection=selection, data=data, **sections)

    return forced


@pytest.fixture(scope="module")
def run(forced):
    terms = ["x", "lag(x, 1)", "region = 'north'", "balance", "age"]
    return forced(book(0), terms, {"lags": [1]})


def statuses(run, frame, **joins):
    """Return the frame with its scores, once the SQL has given the same statuses and scores."""
    database = duckdb.connect()
    for name, table in {"rows": frame, **joins}.items():
        database.register(name, table)
    query = run.sql("duckdb", "rows", joins={name: name for name in joins}, columns="score,status")
    queried, scores = database.sql(query).pl(), run.score(frame, joins=joins)
    assert_frame_equal(queried, scores.select(queried.columns), check_row_order=False)
    return frame.hstack(scores.select("score", "status"))


def drifted(run, frame, **joins):
    """Return the periods in which each status has drifted."""
    lines = run.monitor(frame, joins=joins).stability.filter("drifted", kind="status")
    return dict(lines.group_by("variable").agg("period").iter_rows())


def test_honest_rows_of_later_years_are_scored(run):
    """Balances grow thirtyfold, ages pass through 99, and some rows are missing or extreme."""
    frame = book(1, months=120, accounts=60).filter((ID + T) % 17 != 0)
    frame = frame.with_columns(x=pl.when((ID == 3) & (T == 50)).then(-9.0).otherwise("x"))
    scores = statuses(run, frame).filter(T.min().over("id") < T)
    assert scores["status"].unique().to_list() == ["scored"]
    assert not drifted(run, frame)


@pytest.mark.parametrize(
    ("column", "value", "periods"),
    [
        ("balance", -999, [5]),
        ("balance", -1, [5]),
        ("balance", 1e12, [5]),
        ("balance", None, [5]),
        ("x", -999, [5, 6]),  # which the next month reads as its lag
        ("x", 999, [5, 6]),
        ("region", "west", [5]),
        ("region", None, [5]),
    ],
)
def test_a_value_that_training_never_saw(run, column, value, periods, caplog):
    broken = pl.when(T == 5, ID % 3 == 0).then(pl.lit(value)).otherwise(column)
    frame = book(1, months=8).with_columns(broken.alias(column))
    marked = statuses(run, frame).filter(status="unseen_value")
    expected = frame.filter(T.is_in(periods), ID % 3 == 0)
    assert_frame_equal(marked.select("id", "t"), expected.select("id", "t"))
    assert f"{expected.height} rows read" in caplog.text and f'"{column}"' in caplog.text
    assert drifted(run, frame) == {"unseen_value": periods}


def test_rare_values_that_the_sample_missed_are_known(forced):
    frame = book(0).with_columns(code=ID % 4)
    is_rare = (ID == 8) & (T == 3)
    frame = frame.with_columns(
        x=pl.when(~is_rare).then("x"),
        balance=pl.when(is_rare).then(-999).otherwise("balance"),
        region=pl.when(is_rare).then(pl.lit("isle")).otherwise("region"),
    )
    terms = ["x", "balance", "region = 'north'", "code = '1'"]
    run = forced(frame, terms, data={"categorical": ["code"]}, sample={"non_event_rate": 0.1})
    assert run.sample.filter(is_rare).is_empty()
    assert set(statuses(run, frame)["status"]) == {"scored"}
    assert "isle" not in run.sql("duckdb", "t", columns="all")
    codes = frame.head(3).with_columns(code=pl.Series([2, 4, 2.5], strict=False))
    assert statuses(run, codes)["status"].to_list() == ["scored", "unseen_value", "unseen_value"]


def test_new_levels_are_ordinary_where_training_kept_meeting_them(forced):
    def with_vintages(frame):
        opened = pl.format("v{}", (ID // 10 - 20).clip(0))
        return frame.filter(T >= ID // 10 - 20).with_columns(vintage=opened)

    run = forced(with_vintages(book(0)), ["vintage = 'v0'"])
    assert set(statuses(run, with_vintages(book(1, months=20)))["status"]) == {"scored"}


def test_predictions_mark_a_value_that_only_validation_has(forced):
    frame = book(0).with_columns(x=pl.when(T == 10).then(-999).otherwise("x"))
    split = {"by": "time", "validation_from": 8}
    run = forced(frame, ["x"], split=split, evaluation={"predictions": True})
    assert set(run.predictions.filter(status="unseen_value")["t"]) == {10}
    assert set(run.predictions.filter(T == 10)["status"]) == {"unseen_value"}


@pytest.mark.parametrize("loaded", [0, 40])
@pytest.mark.parametrize(
    ("term", "features", "periods"),
    [("lag(x, 2)", {"lags": [2]}, [7]), ("mean(x, 3)", {"windows": [3]}, [6, 7])],
)
def test_a_period_that_the_data_lacks(forced, term, features, periods, loaded):
    run, frame = forced(book(0), [term], features), book(1).filter((T != 5) | (loaded > ID))
    marked = statuses(run, frame).filter(T >= 2, status="short_history")
    expected = frame.filter(T.is_in(periods), loaded <= ID)
    assert_frame_equal(marked.select("id", "t"), expected.select("id", "t"))
    assert drifted(run, frame) == {"short_history": periods}


def test_weekends_that_training_also_lacked_are_no_gap(forced):
    def weekdays(seed):
        return book(seed, months=28, accounts=150).filter(T % 7 < 5)

    run = forced(weekdays(0), ["mean(x, 7)"], {"windows": [7]})
    assert set(statuses(run, weekdays(1)).filter(T >= 6)["status"]) == {"scored"}
    short = statuses(run, weekdays(1).filter(T != 16)).filter(T >= 6, status="short_history")
    assert set(short["t"]) == {17, 18, 21, 22}


def test_a_carried_value_goes_stale(forced):
    def quarterly(frame, stop):
        return frame.with_columns(
            x=pl.when(T % 3 == 0, (stop > T) | (ID % 5 < 2), ID > 9).then("x")
        )

    run = forced(quarterly(book(0), 99), ["last(x)"], {"carry_forward": True})
    assert set(statuses(run, quarterly(book(1, 30), 99))["status"]) == {"scored"}
    frame = quarterly(book(1, 30), 12)
    marked = statuses(run, frame).filter(status="stale_value")
    expected = frame.filter(T >= 12, ID % 5 >= 2, ID > 9)
    assert_frame_equal(marked.select("id", "t"), expected.select("id", "t"))
    assert drifted(run, frame) == {"stale_value": list(range(12, 30))}


@pytest.fixture
def joined(forced, tmp_path):
    def joined(frame, table):
        table.write_parquet(path := tmp_path / "feed.parquet")
        joins = {"feed": {"path": str(path), "on": ["id"], "time": "day"}}
        return forced(
            frame.drop("x"), ["x"], data={"joins": joins}, evaluation={"predictions": True}
        )

    return joined


def test_a_feed_that_stops_is_stale(joined):
    def feed(frame):
        return frame.filter((ID + T) % 3 == 0).select("id", "x", day="t")

    run, later = joined(book(0), feed(book(0))), book(1, 28)
    assert set(run.predictions["status"]) == {"scored"}
    assert set(statuses(run, later.drop("x"), feed=feed(later))["status"]) == {"scored"}
    stopped = feed(later.filter((T < 12) | (ID % 5 < 2)))
    scores = statuses(run, later.drop("x"), feed=stopped)
    assert (
        scores.filter(T >= 14)
        .select((pl.col("status") == "stale_value") == (ID % 5 >= 2))
        .min()
        .item()
    )
    assert set(scores.filter(T < 12)["status"]) == {"scored"}
    assert drifted(run, later.drop("x"), feed=stopped) == {"stale_value": list(range(12, 28))}
    assert set(statuses(run, later)["status"]) == {"scored"}  # which is joined already


def test_a_table_of_changes_ages_honestly(joined):
    def changes(frame):
        changed = np.random.default_rng(0).random(frame.height) < 0.15
        return frame.filter((T == 0) | pl.Series(changed)).select("id", "x", day="t")

    run, later = joined(book(0), changes(book(0))), book(1, 48)
    scores = statuses(run, later.drop("x"), feed=changes(later))
    assert (scores["status"] != "scored").mean() < 0.001


WHOLE_PAST = ["max_ever(late)", "min_ever(x)", "less_own_mean(x)", "periods_since_positive(late)"]
WHOLE_PAST += ["periods_since_seen(x)", "share_seen(x)", "entity_age()", "last(x)"]


def test_the_whole_past_reaches_as_far_as_it_did_in_training(forced):
    def sparse(frame):
        return frame.with_columns(x=pl.when((pl.col("x") * 1000).round() % 7 == 0).then("x"))

    run = forced(sparse(book(0)), WHOLE_PAST, {"lifetime": True, "carry_forward": True})
    frame = sparse(book(1, 48, 100)).filter((ID + T) % 13 != 0)
    whole, extract = (statuses(run, each).filter(T == 47) for each in (frame, frame.filter(T > 36)))
    assert_frame_equal(whole.drop("status"), extract.drop("status"), check_exact=True)
    shorter = statuses(run, frame.filter(T > 37)).filter(T == 47)
    assert not shorter["score"].equals(whole["score"])


def test_a_longer_past_is_no_drift_and_needs_no_more_files(forced, tmp_path):
    frame = book(0, accounts=1500).select("id", "t", "event", "late")
    run, later = forced(frame, ["max_ever(late)"], {"lifetime": True}), book(1, 48, 1500)
    assert not run.monitor(later).drifted
    for (year,), rows in later.select(frame.columns).group_by(T // 12):
        rows = rows if year == 3 else rows.with_columns(late=pl.lit(1e9))
        rows.write_parquet(tmp_path / f"{year}.parquet")
    score_files(run, f"{tmp_path}/*.parquet", tmp_path / "out", start="latest")
    scores = pl.read_parquet(tmp_path / "out" / "*.parquet")
    assert_frame_equal(scores, run.score(later).filter(T == 47))

    # A model that was saved without a reach still reads the whole past, and its scores drift.
    model = model_of(run)
    unlimited = model.model_copy(update={"catalog": model.catalog.with_reach(0)})
    found = monitor_data(unlimited, later, None, 0.25, *DEFAULTS)
    assert found.stability.filter(kind="stepwise", period=47)["drifted"].item()


def test_the_domain_is_part_of_the_model_id(run, tmp_path):
    fields = json.loads(Path(folder_of(run), "model.json").read_text())
    fields["domain"]["values"]["x"]["has_nulls"] = True
    assert model_of(run).model_validate(fields).model_id != model_of(run).model_id


def test_an_alarm_that_cannot_judge_the_scores_is_refused(run, tmp_path):
    month = book(1).filter(T == 5).drop("event")
    found = run.monitor(month)
    assert "only drift is measured" in found.adjustments[0]
    assert any("cannot be judged" in each for each in found.warnings)
    with pytest.raises(rareselect.InputError, match=r"--max-psi.*Include the earlier periods"):
        monitor_data(model_of(run), month, None, 0.25, *DEFAULTS, for_alarm=True)


def test_each_characteristic_has_one_line_over_its_bands(fit):
    bands = {"x": {"cuts": [0, 1]}, "region": {"groups": [["north"], ["south", "east"]]}}
    card = {"enabled": True, "inputs": "bands", "bands": bands, "max_terms": 2}
    run = fit(
        frame := book(0),
        data=RECURRING,
        selection={"model": "none", "backward": None},
        scorecard=card,
    )
    later = book(1).with_columns(x=pl.col("x") + (T == 5))
    lines = run.monitor(later).stability.filter(kind="characteristic")
    assert lines.height == 2 * 12
    assert lines.filter("drifted").select("variable", "period").rows() == [("x", 5)]
    then, now = (
        np.histogram(rows["x"], [-np.inf, 0, 1, np.inf])[0] / rows.height
        for rows in (frame.filter(T < 11), later.filter(T == 5))
    )
    psi = lines.filter(variable="x", period=5)["psi"].item()
    assert psi == pytest.approx((now - then) @ np.log(now / then))
    new = later.head(2).with_columns(region=pl.Series(["NORTH", "west"]))
    assert run.score(new)["status"].to_list() == ["scored", "unseen_value"]
