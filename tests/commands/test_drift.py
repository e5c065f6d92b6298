"""`monitor` sees a change in a column of any shape, and takes neither noise nor a clock for one."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rareselect
from tests.support import folder_of

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
BROKEN = pl.col("t") == 11


def book(seed, entities=4000, periods=12, late=0.0):
    """Simulate accounts with awkward columns. A share `late` of them open in the sixth period."""
    rng, rows = np.random.default_rng(seed), entities * periods
    t = np.tile(np.arange(periods), entities)

    def sometimes(share, otherwise):
        return np.where(rng.random(rows) < share, rng.lognormal(4, 1, rows).round(2), otherwise)

    def fixed(values):
        return np.repeat(values, periods)

    frame = pl.DataFrame(
        {
            "id": fixed(np.arange(entities)),
            "t": t,
            "x": rng.normal(size=rows) + fixed(rng.normal(size=entities)),
            "cash": sometimes(0.08, 0),
            "fee": sometimes(0.01, 0),
            "capped": sometimes(0.03, 60),
            "sparse": sometimes(0.02, np.nan),
            "limit": fixed(rng.lognormal(8, 0.5, entities).round()),
            "flag": rng.random(rows) < 0.02,
            "code": (rng.random(rows) < 0.02) * 1,
            "kind": fixed(rng.choice(["a", "b", "c"], entities, p=[0.9, 0.07, 0.03])),
            "quarterly": np.where(t % 3 == 2, rng.lognormal(5, 1, rows), np.nan),
            "tenure": t + fixed(rng.integers(0, 6, entities)),
            "event": rng.random(rows),
        }
    ).filter((t >= 5) | fixed(rng.random(entities) >= late))
    risk = -5 + pl.col("x") + 3 * pl.col("flag") + 2 * (pl.col("cash") > 50)
    return frame.with_columns(event=pl.col("event") < 1 / (1 + (-risk).exp()))


def fit_book(fit, frame, **card):
    derived = {"used": 'cash / "limit"', "other": "CASE WHEN kind = 'c' THEN x ELSE 0 END"}
    return fit(
        frame,
        data={"horizon": 0},
        sample={"non_event_rate": 0.3},
        features={"lags": [1], "interactions": 1, "scale": "raw", "derived": derived},
        selection={"threshold": 0.0, "max_terms": 40},
        scorecard={"enabled": True, "guide": "none", "max_terms": 2} | card,
    )


def stability_of(run, frame, folder):
    frame.write_parquet(data := f"{folder}/new.parquet")
    return run.monitor(data).stability


@pytest.fixture(scope="module")
def run(fit):
    return fit_book(fit, book(0), inputs="rules", loss="zero_one", time_limit=1)


@pytest.fixture(scope="module")
def later():
    return book(1)


CHANGES = {
    "92% zeros in cents": ("cash", pl.col("cash") * 100),
    "99% zeros in cents": ("fee", pl.col("fee") * 100),
    "around a mass in the middle": ("capped", 60 + (pl.col("capped") - 60) * 100),
    "mostly null": ("sparse", pl.col("sparse") * 100),
    "sparse values vanish": ("sparse", None),
    "a few new nulls": ("x", pl.when(pl.col("id") % 50 > 0).then("x")),
    "a rare flag doubles": ("flag", pl.col("flag") | (pl.col("id") % 40 == 0)),
    "a rare flag vanishes": ("flag", False),
    "a rare code is recoded": ("code", pl.col("code") * 2),
    "a rare level is recoded": ("kind", pl.col("kind").replace("c", "d")),
    "a quarter is skipped": ("quarterly", None),
    "a quarterly value in cents": ("quarterly", pl.col("quarterly") * 100),
    "months become days": ("tenure", pl.col("tenure") * 30),
}


@pytest.mark.parametrize(("name", "changed"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_seen_in_its_own_period(run, later, tmp_path, name, changed):
    frame = later.with_columns(pl.when(BROKEN).then(changed).otherwise(name).alias(name))
    drifted = stability_of(run, frame, tmp_path).filter("drifted")
    assert set(drifted["period"]) == {11}
    assert drifted["variable"].str.contains(name).any()


def test_a_rules_rate_is_that_of_the_printed_rule(run, later, tmp_path):
    frame = later.with_columns(pl.col("x") + BROKEN)
    rules = stability_of(run, frame, tmp_path).filter(kind="rule", period=11)
    assert set(rules["variable"]) == set(run.scorecard["rule"]) - {"(intercept)"}
    line = rules.filter(pl.col("variable").str.contains(r"^x [<>=]+ \S+$")).row(0, named=True)
    assert line["share"] == frame.filter(BROKEN).select(pl.sql_expr(line["variable"]).mean()).item()
    assert line["drifted"]


def test_a_column_behind_a_ratio_is_judged_without_history(fit, later, tmp_path):
    frame = later.select("id", "t", "limit", balance=pl.col("limit") * pl.col("x"))
    ratio = pl.col("balance") / pl.col("limit")
    frame = frame.with_columns(event=(ratio.shift().over("id") > 2).fill_null(False))
    features = {"ratios": [["balance", "limit"]], "lags": [1], "interactions": 1}
    run = fit(frame, data={"horizon": 0}, features=features, selection={"max_terms": 1})
    assert run.terms["term"][1] == "lag(balance / limit, 1)"
    cents = frame.filter(BROKEN).with_columns(pl.col("balance", "limit") * 100)
    drifted = stability_of(run, cents, tmp_path).filter("drifted", kind="column")
    assert set(drifted["variable"]) == {"balance", "limit"}


def test_a_schedule_and_a_clock_are_not_drift_a_year_later(run, later, tmp_path):
    stability = stability_of(run, later.with_columns(pl.col("t", "tenure") + 12), tmp_path)
    high = stability.filter(pl.col("psi") > 1, ~pl.col("warm_up"))
    assert {"quarterly", "tenure"} <= set(high["variable"])
    assert stability.filter("drifted", pl.col("kind") != "stepwise").is_empty()


def test_small_periods_are_not_drift(run, tmp_path):
    frame = book(2, 110, 150).with_columns(tenure=pl.col("id") % 12 + pl.col("t"))
    stability = stability_of(run, frame, tmp_path).filter(pl.col("kind") != "stepwise")
    assert stability.filter(~pl.col("follows_time"), pl.col("change") > 0.25).height > 100
    assert not stability["drifted"].any()


def test_a_book_that_starts_small_has_not_drifted_from_itself(fit, tmp_path):
    frame = book(3, late=0.97)
    stability = stability_of(fit_book(fit, frame), frame, tmp_path)
    assert stability.filter(variable="lag(x, 1)", period=5)["psi"].item() > 1
    assert not stability["drifted"].any()


def test_a_reference_of_few_entities_is_noise_too(fit, later, tmp_path):
    run = fit_book(fit, book(4, 40, 60).drop("tenure"))
    stability = stability_of(run, later, tmp_path)
    assert stability.filter(variable="limit")["psi"].min() > 0.1
    assert stability.filter(variable="limit")["p_value"].min() > 0.001
    assert not stability["drifted"].any()


def test_monitor_warns_as_score_does(run, later, tmp_path, caplog):
    frame = later.with_columns(pl.col("kind").replace("c", "d"), pl.when(~BROKEN).then("x"))
    stability_of(run, frame, tmp_path)
    said = set(caplog.messages)
    caplog.clear()
    run.score(frame)
    assert len(caplog.messages) >= 2 and set(caplog.messages) <= said


def test_a_format_1_model_sees_what_it_can(tmp_path):
    run, rows = rareselect.load(FORMAT_1 / "run"), pl.read_parquet(FORMAT_1 / "rows.parquet")
    assert not stability_of(run, rows, tmp_path)["drifted"].any()
    many = pl.concat(rows.with_columns(pl.col("account") + k * 10**6) for k in range(5))
    stability = stability_of(run, many.with_columns(days_late=None), tmp_path)
    assert "days_late is missing" in stability.filter("drifted", kind="nulls")["variable"]


def test_addresses_are_not_kept_and_known_values_get_no_warning(fit, tmp_path, caplog):
    frame = book(5, 12_000, 3).select("id", "t", "x", "event")
    address = pl.format("user{}@example.com", "id")
    shared = pl.when(pl.col("event") & (pl.col("id") % 2 == 0)).then(pl.lit("none@example.com"))
    town = pl.when(pl.col("id") % 300 == 0).then(pl.format("hamlet{}", pl.col("id") + pl.col("t")))
    frame = frame.with_columns(
        email=shared.otherwise(address),
        login=address,
        town=town.when(pl.col("x") > 2).then(pl.lit("port")).otherwise(pl.lit("city")),
    )
    run = fit(
        frame,
        data={"horizon": 0, "trust": ["email"]},
        sample={"non_event_rate": 0.6},
        features={"interactions": 1},
        selection={"max_terms": 3},
    )
    assert "email = 'none@example.com'" in run.terms["term"]
    for name in ("model.json", "manifest.json", "report.html"):
        text = Path(folder_of(run), name).read_text()
        assert text.count("@example.com") == text.count("none@example.com")
        assert name != "model.json" or "hamlet" not in text
    assert (
        json.loads(Path(folder_of(run), "model.json").read_text())["domain"]["values"]["email"][
            "levels"
        ]
        is None
    )
    caplog.clear()
    run.score(frame)
    assert "never saw" not in caplog.text
    run.score(frame.head(7).with_columns(town=pl.lit("village")))
    assert '7 rows read a level of "town" that training never saw' in caplog.text
