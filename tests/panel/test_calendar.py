"""Faults of the calendar: each is refused or named by every command, and its key mends it."""

import datetime as dt
import tomllib

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect import InputError
from rareselect.commands.init.starter import starter_pipeline
from tests.support import check_pipeline, score_files

MONTHLY, T = {"period": "month"}, pl.col("t")
BOTH = {"threshold": 0.0, "max_terms": 2}
LAG = {"lags": [1], "interactions": 1}
MONTH = pl.date(2023 + T // 12, T % 12 + 1, 1)
WEEKDAY = pl.date(2024, 1, 1) + pl.duration(days=T // 5 * 7 + T % 5)


def book(entities=600, periods=15, seed=0):
    """A clean simulated panel. An entity's rows end with its event, which follows a high `x`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(entities, periods)).round(2)
    event = rng.logistic(size=x.shape) < -3.8 + 1.2 * np.roll(x, 1, axis=1) + 0.6 * np.roll(
        x, 2, axis=1
    )
    event[:, 0] = False
    entity, t = np.indices(x.shape).reshape(2, -1)
    frame = pl.DataFrame({"id": entity, "t": t, "event": event.ravel() * 1, "x": x.ravel()})
    return frame.filter(pl.col("event").cum_sum().over("id") == pl.col("event"))


@pytest.fixture(scope="module")
def months():
    return book().with_columns(t=MONTH)


@pytest.fixture(scope="module")
def run(fit, months):
    return fit(months, data=MONTHLY, features=LAG, selection=BOTH)


@pytest.fixture
def said(run, tmp_path, caplog):
    """Return what each command says of a frame, as a warning or as a refusal."""

    def outputs(frame):
        frame.write_parquet(file := str(tmp_path / "new.parquet"))
        pipeline = run.manifest["pipeline"] | {"output": {"path": str(tmp_path / "run")}}
        pipeline["data"] = pipeline["data"] | {"path": file}
        commands = {
            "init": lambda: " ".join(starter_pipeline([file]).replace("\n# ", " ").split()),
            "check": lambda: check_pipeline(pipeline),
            "run": lambda: rareselect.run(pipeline),
            "evaluate": lambda: run.evaluate(file),
            "score": lambda: score_files(run, file, tmp_path / "s"),
            "frame": lambda: run.score(frame),
            "monitor": lambda: run.monitor(file, output=tmp_path / "m", max_psi=1),
        }
        texts = {}
        caplog.set_level("INFO", "rareselect")
        for name, command in commands.items():
            caplog.clear()
            try:
                result = command()
                texts[name] = result if isinstance(result, str) else found_in(caplog)
            except InputError as error:
                texts[name] = f"Refused: {error}"
        return texts

    return outputs


def found_in(caplog):
    said = (r.message for r in caplog.records if r.levelname != "INFO" or "Adjusted" in r.message)
    return " ".join(message for message in said if "may have been fitted to" not in message)


def warnings_of(run):
    return " ".join([*run.manifest["warnings"], *run.manifest["adjustments"]])


def starter(frame, tmp_path):
    frame.write_parquet(tmp_path / "data.parquet")
    return tomllib.loads(starter_pipeline([str(tmp_path / "data.parquet")]))


def test_clean_data_raises_no_alarm(months, said):
    texts = said(months)
    assert "NOTE" not in texts.pop("init") and "Warning" not in texts.pop("check")
    assert set(texts.values()) == {""}


def test_the_account_is_that_of_the_rows(fit, panel):
    frame = pl.concat([panel, panel.head(5)]).with_columns(pl.col("x").replace(0.1, np.nan))
    frame = frame.with_columns(
        kind=pl.when(pl.col("id") % 7 == 0).then(pl.lit(" ")).otherwise("kind")
    )
    settings = {"data": {"missing_codes": {"y": [3]}}, "sample": {"non_event_rate": 0.1}}
    run = fit(frame, files=3, compute={"memory_limit": "2MB"}, **settings)
    counts = frame.group_by(period="t").agg(
        rows=pl.len(), entities=pl.col("id").n_unique(), events=pl.col("event").sum()
    )
    assert run.data_periods.select(counts.columns).rows() == counts.sort("period").rows()
    nulls = frame.group_by("t").agg(
        kind=(pl.col("kind") == " ").sum(),
        x=pl.col("x").is_nan().sum(),
        y=(pl.col("y").fill_null(3) == 3).sum(),
    )
    expected = nulls.unpivot(index="t").sort("variable", "t").rows()
    assert run.data_nulls.select("period", "column", "nulls").rows() == expected
    fates, first = run.manifest["event_rows"], panel.filter(event=1).group_by("id").agg(T.min())
    assert sum(fates.values()) == frame["event"].sum()
    before = first.with_columns(T - 1).join(panel, ["id", "t"])
    assert fates["labelling"] == before.height == run.manifest["events"]["train"]
    assert fates["labelling"] + fates["gap"] + fates["first_row"] == first.height
    assert f"{fates['gap']} of" in warnings_of(run) and "label no row" in warnings_of(run)


@pytest.mark.parametrize("stray", [dt.date(9999, 12, 31), dt.date(2024, 6, 1)], ids=str)
def test_a_stray_late_time_is_refused_where_labels_depend_on_it(months, said, run, fit, stray):
    frame = pl.concat([months, months.head(1).with_columns(t=stray)])
    for name, text in said(frame).items():
        assert f'"t" of {stray}' in text and "data.end = 2024-03-01" in text, name
        assert text.startswith("Refused") == (name in ("check", "run", "evaluate", "monitor"))
    data = MONTHLY | {"end": dt.date(2024, 3, 1)}
    mended = fit(frame, data=data, features=LAG, selection=BOTH)
    assert_frame_equal(mended.metrics, run.metrics)
    assert mended.manifest["excluded"] == run.manifest["excluded"] | {"after_end": 1}
    assert not mended.manifest["warnings"]


def test_a_stray_early_time_is_named(months, fit):
    frame = pl.concat([months, months.head(1).with_columns(t=dt.date(1900, 1, 1))])
    assert "1900-01-01" in warnings_of(fit(frame, data=MONTHLY))
    assert not fit(frame, data=MONTHLY | {"start": "2023-01"}).manifest["warnings"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            (dt.date(2024, 3, 1) > T) | (pl.col("id") % 10 == 0),
            ['"t" 2024-03-01 has', "partly loaded"],
        ),
        ((dt.date(2023, 6, 1) != T) | (pl.col("id") % 2 == 0), ['"t" 2023-06-01 has']),
        (dt.date(2023, 6, 1) != T, ['No row has a "t" of 2023-06-01']),
    ],
    ids=["thin at the end", "thin in the middle", "missing"],
)
def test_every_command_names_a_period_that_is_not_all_there(months, said, change, words):
    for name, text in said(months.filter(change)).items():
        assert not text.startswith("Refused") and all(word in text for word in words), name


def test_a_column_that_is_empty_for_some_periods_is_named(months, said):
    texts = said(months.with_columns(x=pl.when(dt.date(2024, 2, 1) > T).then("x")))
    for name in ("check", "run", "evaluate", "score", "monitor"):
        assert '"t" is 2024-02-01, 2024-03-01 has a null "x"' in texts[name], name


def test_a_column_that_is_null_by_schedule_is_not(months, fit):
    quarterly = months.with_columns(y=pl.when(T.dt.month() % 3 == 0).then("x"))
    assert "null" not in warnings_of(fit(quarterly, data=MONTHLY))


def test_events_that_are_not_recorded_yet_are_named(fit):
    frame = book(2000).with_columns(event=pl.col("event") * (T < 14))
    assert 'No event has a "t" of 14' in warnings_of(fit(frame))


def test_renumbered_entities_are_named(fit):
    frame = book().with_columns(id=pl.col("id") + 10_000 * (T >= 6))
    assert 'at "t" 6 have an earlier row' in warnings_of(fit(frame))


def test_weekday_rows_need_business_days(fit, tmp_path):
    counted = book()
    frame, every = counted.with_columns(t=WEEKDAY), BOTH
    lossy = fit(frame, data={"period": "day"})
    mondays = counted.filter(T % 5 == 0)["event"].sum()
    assert lossy.manifest["event_rows"]["gap"] == mondays
    assert f"{mondays} events label no row" in warnings_of(lossy) and "business_day" in warnings_of(
        lossy
    )
    assert starter(frame, tmp_path)["data"]["period"] == "business_day"

    split = {"by": "time", "validation_from": dt.date(2024, 1, 13)}  # a Saturday
    run = fit(frame, data={"period": "business_day"}, features=LAG, selection=every, split=split)
    expected = fit(counted, features=LAG, selection=every, split=split | {"validation_from": 10})
    assert_frame_equal(run.metrics, expected.metrics)
    assert not run.manifest["warnings"]
    queried = duckdb.sql(run.sql("duckdb", "frame")).pl().sort("id", "t")
    np.testing.assert_allclose(queried["score"], expected.score(counted)["score"], atol=1e-9)
    with pytest.raises(InputError, match="2024-01-06, on a weekend"):
        run.score(frame.head(1).with_columns(t=dt.date(2024, 1, 6)))


@pytest.mark.parametrize("step", [7, 86_400])
def test_times_in_long_steps_are_named_and_read(fit, tmp_path, step):
    frame = book().with_columns(t=T * step + 1_700_000_000)
    with pytest.raises(InputError, match=f'{step} apart in "t"'):
        fit(frame)
    assert f"{step} apart" in warnings_of(fit(frame, data={"horizon": 0}, features=LAG))
    pipeline = starter(frame, tmp_path)
    assert (pipeline["data"]["horizon"], pipeline["features"]["lags"]) == (step, [step])
    run = fit(frame, data={"horizon": step}, features=LAG | {"lags": [step]})
    assert_frame_equal(run.metrics, fit(book(), features=LAG).metrics)
    assert not run.manifest["warnings"]


def test_a_term_that_marks_the_extracts_first_month_is_named(fit, tmp_path):
    frame = book(2500, 5)
    frame = frame.with_columns(event=pl.col("event") | ((T == 1) & (pl.col("id") % 6 == 0)) * 1)
    settings = {"features": LAG, "scorecard": {"enabled": True, "max_terms": 3, "inputs": "rules"}}
    found = fit(frame, **settings).manifest["warnings"]
    for what in ("term", "rule"):
        assert any(
            w.startswith(f"The {what}") and "lag(x, 1)" in w and "data.start = 1" in w
            for w in found
        )
    assert starter(frame, tmp_path)["data"]["start"] == 1
    mended = fit(frame, data={"start": 1}, **settings)
    assert not mended.manifest["warnings"] and mended.sample["t"].min() == 1
    assert mended.manifest["excluded"]["before_start"] == 2500


def test_a_batch_number_marks_the_calendar(fit):
    frame = book(1500).with_columns(
        batch=T * 3, event=pl.col("event") | ((T > 9) & (pl.col("id") % 9 == 0)) * 1
    )
    assert 'reads "batch", which is the same' in warnings_of(
        fit(frame, features={"interactions": 1})
    )


def test_start_and_end_choose_the_output_and_change_no_figure(run, months, tmp_path):
    months.write_parquet(file := str(tmp_path / "new.parquet"))
    whole, inside = run.score(months), T.is_between(dt.date(2023, 5, 1), dt.date(2023, 8, 1))
    for start, end, rows in (("2023-05", "202308", inside), ("latest", None, T.max() == T)):
        score_files(run, file, tmp_path / "s", start=start, end=end)
        assert_frame_equal(pl.read_parquet(tmp_path / "s" / "*.parquet"), whole.filter(rows))
    tables = run.monitor(file, output=tmp_path / "m", max_psi=1, start="2023-05", end="2023-08")
    expected = run.periods.drop("split").filter(
        pl.col("period").is_in(months.filter(inside)["t"].implode())
    )
    assert expected.height == 4
    assert_frame_equal(tables.performance, expected)
    assert tables.stability["period"].n_unique() == 4
    latest = run.evaluate(file, start="latest").periods
    assert_frame_equal(latest.drop("split"), run.periods.drop("split").tail(1))
    with pytest.raises(InputError, match="between --start and --end"):
        score_files(run, file, tmp_path / "s", start="2030-01")


def without_rows_before_events(frame, where):
    return frame.join(frame.filter(where, event=1).select("id", T - 1), ["id", "t"], "anti")


@pytest.mark.parametrize(
    ("where", "data"),
    [(T <= 6, {"start": 6}), (pl.col("id") % 2 == 0, {"population": "id % 2 = 1"})],
    ids=["start", "population"],
)
def test_a_gap_among_rows_that_are_left_out_loses_no_event(fit, where, data):
    frame = without_rows_before_events(book(), where)
    assert "label no row" in warnings_of(fit(frame))
    run = fit(frame, data=data)
    assert not run.manifest["warnings"] and not run.manifest["event_rows"]["gap"]


def test_lost_events_are_counted_between_start_and_end(run, tmp_path, caplog):
    counted = without_rows_before_events(book(1500), (T > 9) & (pl.col("id") % 2 == 0))
    counted.with_columns(t=MONTH).write_parquet(file := str(tmp_path / "new.parquet"))
    run.monitor(file, output=tmp_path / "m", max_psi=1, start="latest")
    run.evaluate(file, end="2023-09")
    assert "label no row" not in caplog.text
    last = counted.filter(t=14, event=1)["id"]
    lost = f"{(last % 2 == 0).sum()} of {len(last)} events label no row"
    assert lost in warnings_of(run.evaluate(file, start="latest"))


@pytest.mark.parametrize(
    ("frame", "data", "words"),
    [
        (book().with_columns(id=pl.col("id") + 10_000 * (T >= 6)), {"start": 6}, "earlier row"),
        (book(2000).with_columns(event=pl.col("event") * (T != 6)), {"start": 6}, "No event"),
        (book().with_columns(t=pl.min_horizontal(T * 3, T + 18)), {"start": 27}, "3 apart"),
    ],
    ids=["renumbered", "no events", "quarterly"],
)
def test_a_fault_before_the_start_is_no_concern(fit, frame, data, words):
    assert words in warnings_of(fit(frame, data={"horizon": 3}, features=LAG))
    assert not fit(frame, data=data).manifest["warnings"]


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("lag(x, 3) >= -9", "is 0 to 2. Set data.start = 3,"),
        ("entity_age() >= 4", 'add "entity_age()" to features.exclude'),
    ],
)
def test_a_rule_that_marks_the_last_periods_gets_advice_that_mends_it(fit, rule, advice):
    features = {"lags": [3], "lifetime": True, "interactions": 1}
    card = {"enabled": True, "search": False, "rules": [{"rule": rule, "points": 1}]}
    run = fit(book(periods=7), features=features, selection={"model": "none"}, scorecard=card)
    assert advice in warnings_of(run)
