"""`recalibrate` changes the probabilities and nothing else, and its result is a whole run."""

import shutil
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from scipy.special import expit, logit
from typer.testing import CliRunner

import rareselect
from rareselect.cli import app
from rareselect.stats.recalibration import carried, refitted, shifted
from tests.life.book import PIPELINE, book, matured
from tests.support import folder_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
RISKS = expit(np.linspace(-7, -1, 25))
ROWS = np.linspace(40_000, 2000, 25).round()


def regression(risk, rows, events, *, slope):
    counts, odds = np.c_[events, rows - events], logit(risk)
    design, offset = (sm.add_constant(odds), None) if slope else (np.ones(len(odds)), odds)
    return sm.GLM(counts, design, sm.families.Binomial(), offset=offset).fit()


@pytest.mark.parametrize("slope", [1, 0.6, 1.3])
def test_the_refit_is_the_logistic_regression_on_the_old_log_odds(slope):
    events = np.random.default_rng(1).binomial(ROWS.astype(int), expit(slope * logit(RISKS) + 0.5))
    fit, peer = refitted(RISKS, ROWS, events), regression(RISKS, ROWS, events, slope=slope != 1)
    assert [fit.intercept, fit.slope] == pytest.approx([*peer.params, 1][:2], abs=1e-7)
    assert fit.probabilities == pytest.approx(peer.fittedvalues, rel=1e-6)


def test_a_bent_curve_is_followed_only_where_the_outcomes_show_it():
    truth, rng = RISKS + 0.01, np.random.default_rng(0)
    events = rng.binomial(ROWS.astype(int), truth)
    fit, line = refitted(RISKS, ROWS, events), regression(RISKS, ROWS, events, slope=True)
    assert fit.reshaped and (np.diff(fit.probabilities) >= 0).all()
    assert fit.probabilities == pytest.approx(truth, rel=0.15)
    assert line.fittedvalues != pytest.approx(truth, rel=0.3)
    right = [refitted(RISKS, ROWS, rng.binomial(ROWS.astype(int), RISKS)) for _ in range(100)]
    assert sum(f.reshaped for f in right) <= 3 and sum(f.slope != 1 for f in right) <= 10


@pytest.mark.parametrize("seed", range(20))
def test_any_counts_give_rising_probabilities_with_the_observed_mean(seed):
    rng = np.random.default_rng(seed)
    risk = np.sort(expit(rng.normal(-3, 3, rng.integers(1, 30))))
    rows = rng.integers(0, 10 ** rng.integers(2, 6), len(risk)) * (rng.random(len(risk)) < 0.8)
    rows[[0, -1]] += 50
    events = rng.binomial(rows, np.sort(rng.random(len(risk)) ** rng.integers(1, 9)))
    events[-1], events[0] = max(events[-1], 1), min(events[0], rows[0] - 1)
    for fit in (
        refitted(risk, rows * 1.0, events * 1.0),
        shifted(risk, rows, sum(events) / sum(rows)),
    ):
        assert rows @ fit.probabilities == pytest.approx(events.sum())
        assert (np.diff([0, *fit.probabilities, 1]) >= 0).all()


GIVEN = [{"rule": "level > 2", "points": 2}, {"rule": "x > 0", "points": 1}]
KINDS = {
    "bands": {
        "scorecard": {"guide": "none", "scaling": {"score": 600, "odds": 50, "pdo": 20}},
        "calibration": {"grades": 4, "horizons": [3, 12, 18]},
    },
    "rules": {
        "scorecard": {"inputs": "rules", "search": False, "rules": GIVEN},
        "calibration": {"grades": [0.03, 0.1, 0.2]},
    },
    "no card": {"scorecard": {"enabled": False}, "calibration": {"grades": 5}},
}


def with_x(frame):
    return frame.with_columns(x=pl.col("level") - 2 + (pl.col("loan") * 7919 % 101 - 50) / 30)


@pytest.fixture(scope="module")
def later():
    return with_x(book(1, 400, factor=2))


@pytest.fixture(scope="module", params=KINDS)
def parent(request):
    sections = PIPELINE | {"selection": {}, "split": {"by": "none"}} | KINDS[request.param]
    return rareselect.run(sections, data=with_x(book(0, 1000)))


def probabilities(scores):
    return pl.DataFrame(each for each in scores.select("^(points_)?probability$") if each.count())


def assert_only_the_risks_differ(parent, child, frame):
    before, after = parent.score(frame), child.score(frame)
    is_scale = isinstance(parent.manifest["pipeline"].get("calibration", {}).get("grades"), list)
    kept = pl.exclude("^.*probability.*$", "model_id", *["grade"] * is_scale)
    assert_frame_equal(before.select(kept), after.select(kept))
    assert child.manifest["parent"] == before["model_id"][0] != after["model_id"][0]
    database = duckdb.connect()
    database.register("loans", frame)
    queried = database.sql(child.sql("duckdb", "loans", columns="all")).pl()
    keys = queried.columns[:2]
    assert_frame_equal(
        queried.sort(keys), after.select(queried.columns).sort(keys), check_dtypes=False
    )
    if child.risk.height and child.risk["points"].dtype.is_integer():
        both = after.join(child.risk, on="points", suffix="_listed")
        listed = both["probability_listed" if "probability" in after else "probability"]
        assert both.height and (both["points_probability"] == listed).all()
    return after


def test_a_refit_gives_the_observed_rate_and_a_run_that_every_command_opens(
    parent, later, tmp_path
):
    parent.recalibrate(later, end=15, output=tmp_path)
    child = rareselect.load(tmp_path)
    scores = assert_only_the_risks_differ(parent, child, later)
    rows = matured(later).filter(pl.col("month") <= 15).join(scores, on=["loan", "month"])
    assert probabilities(rows).mean().row(0) == pytest.approx(
        [rows["label"].mean()] * probabilities(rows).width
    )
    by_grade = rows.group_by("grade").len().sort("grade")
    assert child.grades.filter(pl.col("rows") > 0).select("grade", "rows").rows() == by_grade.rows()
    assert_frame_equal(child.terms, parent.terms)
    assert parent.manifest["model_id"] in (tmp_path / "report.html").read_text()
    watched = child.monitor(later)
    assert watched.outcomes["first"].min() == 16 and watched.advice in ("nothing", "wait")
    assert watched.grades["rows"].sum() == watched.outcomes["rows"][-1]
    assert "recalibrated to some" in child.evaluate(later, against=parent).manifest["warnings"][0]
    again = (
        child.recalibrate(rate=0.2)
        .score(later)
        .join(rows.select("loan", "month"), on=["loan", "month"])
    )
    assert probabilities(again).mean().to_numpy() == pytest.approx(0.2)


def test_a_rate_is_the_mean_of_the_training_rows_or_of_the_rows_at_risk(parent, later, tmp_path):
    child, fitted = parent.recalibrate(rate=0.15, output=tmp_path), with_x(book(0, 1000))
    scores = assert_only_the_risks_differ(parent, child, fitted)
    rows = scores.join(matured(fitted), on=["loan", "month"])
    assert probabilities(rows).mean().to_numpy() == pytest.approx(0.15, rel=1e-3)
    for table in (child.calibration, child.grades):
        assert table["rows"].dot(table["predicted"]) / table["rows"].sum() == pytest.approx(0.15)
    assert "non-events, " in (tmp_path / "report.html").read_text()
    assert child.periods["predicted"].count() == child.metrics["brier"].count() == 0
    if "probability_12" in rows:
        assert (rows["probability_12"] == rows["points_probability"]).all()
        assert rows["probability_3"].mean() > 2 * parent.score(fitted)["probability_3"].mean()
    for frame in (later, later.drop("default")):
        scores = parent.recalibrate(frame, rate=0.01, start=30).score(frame)
        rows = scores.filter(pl.col("month") >= 30, pl.col("status") != "after_event")
        assert probabilities(rows).mean().to_numpy() == pytest.approx(0.01)


def test_with_a_rate_the_outcomes_give_the_shape_if_there_are_enough(tmp_path):
    first, flatter = rareselect.run(PIPELINE, data=book(0, 1000)), book(2, 1500, blind=0.6)
    both, refit = first.recalibrate(flatter, rate=0.01, output=tmp_path), first.recalibrate(flatter)
    odds = [logit(run.recalibration["probability"].to_numpy()) for run in (both, refit)]
    assert (
        np.ptp(odds[0] - odds[1]) < 1e-9
        and "less steeply" in (tmp_path / "report.html").read_text()
    )
    for frame in (flatter.head(360), flatter.drop("default")):
        manifest = first.recalibrate(frame, rate=0.01).manifest
        assert manifest["recalibration"]["fits"]["scorecard"]["slope"] == 1
        assert any("only the level" in each for each in manifest["adjustments"])


def test_a_band_s_limits_follow_steps_that_a_refit_has_bent():
    old, new = np.array([0.01, 0.02, 0.1]), np.array([0.03, 0.03, 0.05])
    assert carried(np.array([0, 0.01, 0.015, 0.1, 1]), old, new) == pytest.approx(
        [0, 0.03, 0.03, 0.05, 1]
    )


def test_weights_count(later):
    data = PIPELINE["data"] | {"weight": "w"}
    run = rareselect.run(PIPELINE | {"data": data}, data=book(0, 500).with_columns(w=1))
    frame = later.with_columns(w=5 - pl.col("level"))
    rows = matured(frame).join(run.recalibrate(frame).score(frame), on=["loan", "month"])
    assert rows["w"].dot(rows["points_probability"]) == pytest.approx(rows["w"].dot(rows["label"]))


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_run_of_an_earlier_format_can_be_recalibrated(name, tmp_path):
    old, frame = (
        rareselect.load(FIXTURES / name / "run"),
        pl.read_parquet(FIXTURES / name / "rows.parquet"),
    )
    moved = old.recalibrate(rate=0.1, output=tmp_path / "moved")
    assert rareselect.load(moved.path).manifest["parent"] == old.score(frame.head())["model_id"][0]
    assert moved.risk["rows"].dot(moved.risk["probability"]) == pytest.approx(
        0.1 * moved.risk["rows"].sum()
    )
    copies = (frame.with_columns(pl.col("^(account|customer)$") + k * 10**6) for k in range(8))
    refit = old.recalibrate(pl.concat(copies), output=tmp_path / "refit")
    assert_only_the_risks_differ(old, rareselect.load(refit.path), frame)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "needs labelled data, or a mean"),
        ({"rate": 2}, "0.02 for 2%"),
        ({"rate": 0}, "above 0"),
        ({"rate": float("nan")}, "got nan"),
        ({"rate": "0.1"}, "got '0.1'"),
        ({"rate": 0.1, "start": 3}, "apply to the data"),
        ({"data": book(1, 60)}, r"Too few events.*worth \d+ independent events, and it takes 20"),
        ({"data": book(1, 60).drop("default")}, 'no column "default"'),
        ({"data": book(1, 60), "start": 30}, "No row of the data has a label"),
        ({"data": book(1, 900).with_columns(level=4 - pl.col("level"))}, "does not rise"),
    ],
)
def test_a_refusal_names_its_cause(true, arguments, cause):
    with pytest.raises(rareselect.InputError, match=cause):
        true.recalibrate(**arguments)


def test_the_command_never_writes_over_or_into_the_runs_that_it_comes_from(default_run, tmp_path):
    def command(run, output):
        line = ["recalibrate", str(tmp_path / run), "--rate=0.1", f"--output={tmp_path / output}"]
        return CliRunner().invoke(app, line)

    shutil.copytree(folder_of(default_run), tmp_path / "first")
    (tmp_path / "link").symlink_to(tmp_path / "first")
    saved = (tmp_path / "first" / "model.json").read_bytes()
    for run, output in (("first", "second"), ("first/model.json", "second"), ("second", "third")):
        assert "to 10.0%" in command(run, output).stdout
    for run, output in (
        *(("first", each) for each in ("first", "link", "first/inside")),
        *(("third", each) for each in ("first", "second", "third")),
    ):
        assert "never changes" in str(command(run, output).exception)
    with pytest.raises(rareselect.InputError, match="never changes"):
        default_run.recalibrate(rate=0.1).save(tmp_path / "first")
    assert (tmp_path / "first" / "model.json").read_bytes() == saved
    (tmp_path / "alone.json").write_bytes(saved)
    assert "give the whole folder" in str(command("alone.json", "fourth").exception)
