"""A card that is fitted to a boosted guide, on simulated data with a known truth."""

import subprocess
import sys
from itertools import combinations
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from rareselect.errors import InputError
from rareselect.model.card import Card
from rareselect.runs.job import prepare
from rareselect.sample import split as splitting

GUIDED = {"enabled": True, "inputs": "rules", "guide": "boosted", "max_terms": 12}
ROWS = 4800


@pytest.fixture(scope="module")
def frame():
    """Risk rises with `late` and `use`, falls with `score`, and is high at both ends of `heat`."""
    rng = np.random.default_rng(0)
    late, use = rng.exponential(10, ROWS).round(), rng.random(ROWS).round(3)
    score, heat = rng.normal(680, 60, ROWS).round(), rng.normal(37, 1, ROWS).round(1)
    home = rng.choice(["own", "rent", "other"], ROWS)
    truth = 0.06 * late + 1.5 * use - 0.012 * (score - 680) + 0.7 * (home == "rent")
    truth += 2.2 * (np.abs(heat - 37) > 1.5) - 4.6
    score[rng.random(ROWS) < 0.05] = np.nan
    columns = {"id": np.arange(ROWS) // 4, "t": np.arange(ROWS) % 4, "days late": late, "use": use}
    columns |= {"echo": use + rng.normal(0, 0.02, ROWS), "score": score, "heat": heat, "home": home}
    columns |= {"noise": rng.normal(size=ROWS), "truth": truth, "held": columns["id"] % 3 == 0}
    return pl.DataFrame(columns | {"event": rng.logistic(size=ROWS) < truth})


@pytest.fixture(scope="module")
def guided(fit, frame):
    def run(rows=frame, card=None, **sections):
        defaults = {
            "data": {"horizon": 0, "exclude": ["truth"]},
            "features": {"lags": [1], "interactions": 1},
            "split": {"by": "column", "column": "part"},
            "sample": {"non_event_rate": 0.7},
        }
        part = pl.when("held").then(pl.lit("validation")).otherwise(pl.lit("train"))
        rows = rows.with_columns(part=part).drop("held")
        return fit(rows, scorecard=GUIDED | (card or {}), **defaults | sections)

    return run


@pytest.fixture(scope="module")
def run(guided):
    return guided(files=1)


def card_of(run) -> Card:
    return run._model.scorecard.card


def lines(run):
    return run.scorecard.select("rule", "points").rows()


def totals_along(run, frame, column, values):
    """Return the totals of some rows, with shape (values, rows), as one column takes each value."""
    rows = frame.filter(t=0).head(200)
    copies = [rows.with_columns(pl.lit(float(v)).alias(column)) for v in values]
    stacked = pl.concat(copies).with_columns(id=pl.int_range(pl.len()))
    return run.score(stacked)["points"].to_numpy().reshape(len(values), -1)


def test_the_card_comes_near_the_truth_and_is_compared_with_the_guide(run, frame):
    held, points = frame["held"].to_numpy(), run.score(frame)["points"].to_numpy()
    label = frame["event"].to_numpy()[held]
    auc = roc_auc_score(label, points[held])
    assert auc > roc_auc_score(label, frame["truth"].to_numpy()[held]) - 0.035
    assert 8 <= len(card_of(run).rules) <= 12
    assert run.comparisons.select("model", "against", "split", "rows").rows() == [
        (model, "guide", "validation", held.sum()) for model in ("stepwise", "scorecard")
    ]
    line = run.comparisons.row(1, named=True)
    assert line["auc"] == pytest.approx(auc)
    assert abs(line["difference"]) < 0.03
    assert line["difference_lower"] < line["difference"] < line["difference_upper"]
    manifest = run.manifest
    assert manifest["guide"]["rows"] == manifest["rows"]["sample"]
    assert manifest["guide"]["trees"] > 0 and "scikit-learn" in manifest["versions"]
    assert (manifest["scorecard"]["bound"], manifest["solver"]["scope"]) == (None, "approximate")
    assert manifest["pipeline"]["scorecard"]["loss"] == "logistic"


def test_the_reported_loss_is_that_of_the_real_labels(run, frame):
    rows = frame.with_columns(points=run.score(frame)["points"]).join(run.sample, ["id", "t"])
    fitted = sm.Logit(rows["label"].to_numpy(), sm.add_constant(rows["points"].to_numpy()))
    assert run.frontier.filter("chosen")["loss"].item() == pytest.approx(
        1 - fitted.fit(disp=0).prsquared, abs=1e-5
    )
    assert run.frontier["size"].to_list()[:3] == [1, 2, 3]


def test_points_are_monotone_unless_the_labels_clearly_turn(run, frame):
    for column, way in (("days late", 1), ("use", 1), ("score", -1)):
        values = np.nanquantile(frame[column].to_numpy(), np.linspace(0, 1, 30))
        assert (way * np.diff(totals_along(run, frame, column, values), axis=0) >= 0).all()
    low, middle, high = totals_along(run, frame, "heat", [34, 37, 40]).mean(axis=1)
    assert low > middle < high


def test_a_long_card_has_no_rules_that_are_alike_or_that_add_up_to_another(guided, frame):
    long = guided(card={"max_terms": 40}, features={}, selection={"model": "none"})
    rows = frame.filter(~pl.col("held"))
    columns = {name: rows[name].to_numpy() for name in rows.columns}
    columns |= {f"home = '{level}'": columns["home"] == level for level in set(columns["home"])}
    columns["score is missing"] = np.isnan(columns["score"])
    values = np.array([rule.values(columns) for rule in card_of(long).rules], float)
    assert len(values) > 15
    assert max(abs(np.corrcoef(pair)[0, 1]) for pair in combinations(values, 2)) < 0.82
    assert np.linalg.matrix_rank(np.cov(values)) == len(values)
    turning = set()
    for column in ("days late", "use", "echo", "score", "heat", "noise"):
        grid = np.nanquantile(columns[column], np.linspace(0, 1, 60))
        steps = np.diff(totals_along(long, frame, column, grid), axis=0)
        turning |= {column} if steps.min() < 0 < steps.max() else set()
    assert turning == {"heat"}


def test_neither_files_nor_workers_nor_validation_rows_change_the_card(guided, run, frame):
    held, rng = pl.col("held"), np.random.default_rng(1)
    spoilt = frame.with_columns(
        pl.when(held).then(pl.col(name).shuffle(k)).otherwise(name).alias(name)
        for k, name in enumerate(["event", "days late", "score", "heat"])
    )
    again = guided(spoilt[rng.permutation(ROWS)], files=3, compute={"workers": 1})
    assert lines(again) == lines(run)
    assert again.manifest["guide"] == run.manifest["guide"]
    assert again.comparisons["against_auc"][0] < 0.6


def test_the_stepwise_model_and_its_sample_are_as_without_a_guide(guided, run):
    plain = guided(card={"enabled": False})
    for table in ("terms", "steps", "sample"):
        assert_frame_equal(getattr(plain, table), getattr(run, table), check_exact=True)
    assert (plain.manifest["guide"], plain.comparisons) == (None, None)


def test_a_sample_of_the_validation_rows_stands_for_them_all(guided, run, monkeypatch):
    monkeypatch.setattr(splitting, "_MOST_HELD_OUT", 500)
    thinned = guided(selection={"model": "none"}, evaluation={"compare": {"truth": "+"}})
    assert lines(thinned) == lines(run)
    assert thinned.manifest["guide"]["compared_rows"] < 800
    ours, whole = (each.comparisons.row(-1, named=True) for each in (thinned, run))
    assert [ours[n] for n in ("rows", "events", "auc")] == [
        whole[n] for n in ("rows", "events", "auc")
    ]
    assert 0 < abs(ours["difference"] - whole["difference"]) < 0.01
    assert thinned.comparisons["against"].to_list() == ["truth", "truth", "guide"]


def test_the_card_needs_no_guide_to_be_scored_queried_or_copied(guided, run, frame):
    points = run.score(frame)["points"].to_list()
    database = duckdb.connect()
    database.register("panel", frame.fill_nan(None).to_arrow())
    assert (
        database.sql(run.sql("duckdb", "panel")).pl().sort("id", "t")["points"].to_list() == points
    )
    rules = run.scorecard.select("rule", "points").to_dicts()
    copy = guided(card={"rules": rules, "search": False})
    assert copy.score(frame)["points"].to_list() == points
    assert_frame_equal(copy.comparisons, run.comparisons)
    script = (
        "import sys, polars, rareselect\n"
        "run = rareselect.load(sys.argv[1])\n"
        "run.score(polars.read_parquet(sys.argv[2])), run.sql('duckdb', 'panel')\n"
        "assert 'sklearn' not in sys.modules"
    )
    data = Path(run.path).parent / "data" / "0.parquet"
    subprocess.run([sys.executable, "-c", script, str(run.path), data], check=True)


def test_every_constraint_holds_at_once(guided, frame):
    given = [{"rule": "noise >= 1 and use >= 0.5 and score > 600", "points": -2}, "days late >= 17"]
    card = {"rules": given, "points": [1, 2, 5], "max_terms": 8, "max_false_positive_rate": 0.05}
    made = guided(
        card=card | {"signs": {"heat": "+", "use": "-", "echo": "-"}},
        features={"exclude": ["home = *"], "interactions": 1},
        sample={"non_event_rate": 0.5, "method": "risk"},
    )
    points = {rule.text: rule.points for rule in card_of(made).rules}
    assert 5 < len(points) <= 8
    assert {abs(each) for each in points.values()} <= {1, 2, 5}
    assert points[given[0]["rule"]] == -2 and points[given[1]] > 0
    assert not any("home" in text for text in points)
    assert (np.diff(totals_along(made, frame, "heat", [34, 36, 37, 40]), axis=0) >= 0).all()
    assert (np.diff(totals_along(made, frame, "use", [0, 0.4, 0.6, 1]), axis=0) <= 0).all()
    rows = frame.with_columns(points=made.score(frame)["points"]).join(made.sample, ["id", "t"])
    others = rows.filter(label=0)
    assert 0 < np.average(others["points"] > 0, weights=others["weight"]) <= 0.05


def test_a_given_intercept_stays_and_the_points_meet_the_cap(guided, frame):
    card = {"rules": [{"rule": "(intercept)", "points": -6}], "max_false_positive_rate": 0.1}
    made = guided(card=card, selection={"model": "none"}, sample={"non_event_rate": 1.0})
    assert card_of(made).intercept == -6 and len(card_of(made).rules) > 2
    others = frame.with_columns(points=made.score(frame)["points"]).filter(held=False, event=False)
    assert 0 < (others["points"] > 0).mean() <= 0.1


def test_a_higher_price_gives_a_shorter_card(guided, run):
    made = guided(card={"c0": 0.01}, selection={"model": "none"})
    assert 0 < len(card_of(made).rules) < len(card_of(run).rules)
    assert made.manifest["scorecard"]["stopped"] == "no_gain"


@pytest.mark.parametrize("events", ["of whole entities", "of one entity"])
def test_noise_gives_an_empty_card(guided, frame, events):
    """An entity's rows are alike, so folds of rows would take its events for skill."""
    entity = pl.col("id")
    alike = frame.with_columns(pl.col("use", "score", "heat", "noise").first().over("id"))
    event = (entity % 11 == 1) if events == "of whole entities" else entity == 1
    made = guided(alike.with_columns(event=event), selection={"model": "none"})
    assert (card_of(made).rules, made.manifest["guide"]["trees"]) == ((), 0)
    assert any("did not clearly beat a constant" in each for each in made.manifest["warnings"])


@pytest.mark.parametrize("keys", [{"loss": "zero_one"}, {"inputs": "values"}])
def test_what_a_guide_cannot_fit_is_refused(run, keys):
    pipeline = {"data": run.manifest["pipeline"]["data"], "scorecard": GUIDED | keys}
    with pytest.raises(InputError, match=f"cannot go with scorecard.{next(iter(keys))}"):
        prepare(pipeline, needs_output=False)


def test_the_guide_is_in_no_file(run):
    files = [path for path in Path(run.path).rglob("*") if path.is_file()]
    assert any("stages" in path.parts for path in files)
    assert not any(b"TreePredictor" in path.read_bytes() for path in files)


def test_a_cap_that_holds_the_card_back_is_named(guided):
    rules = [{"rule": "days late >= 30", "points": 4}, {"rule": "(intercept)", "points": -5}]
    made = guided(card={"rules": rules, "max_false_positive_rate": 0.01})
    assert made.manifest["scorecard"]["stopped"] == "cap" and made.scorecard.height <= 12
    assert any("Remove (intercept)" in warning for warning in made.manifest["warnings"])


def test_a_later_evaluation_also_says_that_no_rule_was_tested(run, frame):
    evaluation = run.evaluate(frame)
    assert "passed no significance test" in Path(evaluation.path, "report.html").read_text()
