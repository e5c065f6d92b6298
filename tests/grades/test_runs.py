"""Grades and horizons, through runs, scores, evaluations and SQL."""

from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from statsmodels.duration.survfunc import CumIncidenceRight

import rareselect
from rareselect.errors import DataError, PipelineError
from tests.grades.loans import fates, panel, pipeline, true_risk
from tests.support import folder_of

HORIZONS = [2, 4, 9]
RISKS = [f"probability_{h}" for h in HORIZONS]
CARD = {"enabled": True, "guide": "none"}


def fitted(frame, grades=5, horizons=HORIZONS, **sections):
    return rareselect.run(pipeline(4, grades, horizons, **sections), data=frame)


@pytest.fixture(scope="module")
def run(book):
    return fitted(book, scorecard=CARD, evaluation={"predictions": True})


def assert_sound(run, data, probability="probability"):
    """The grades and risks are in order, and the SQL gives the same ones."""
    scores = run.score(data)
    ordered = scores.sort(probability, "grade").select("grade", *RISKS).to_numpy()
    assert (np.diff(ordered, axis=0) >= 0).all() and (np.diff(ordered[:, 1:], axis=1) >= 0).all()
    assert scores["probability_4"].equals(scores[probability])
    names = ["loan", "month", "grade", *RISKS, "status"]
    database = duckdb.connect()
    database.register("book", data)
    queried = database.sql(run.sql("duckdb", "book", columns=names[2:])).pl().sort("loan", "month")
    assert_frame_equal(queried, scores.select(names), check_exact=True)
    return scores


def test_a_cards_grades_reach_the_scores_the_predictions_and_the_sql(run, book):
    scores = assert_sound(rareselect.load(folder_of(run)), book, "points_probability")
    assert (scores["status"] == "after_exit").equals(book["paid_off"])
    predictions = run.predictions
    assert_frame_equal(
        predictions.select("grade", *RISKS),
        predictions.select("loan", "month").join(scores, ["loan", "month"], maintain_order="left")[
            "grade", *RISKS
        ],
    )
    counted = predictions.group_by("split", "grade").agg(events=pl.col("label").sum())
    assert sorted(counted.rows()) == run.grades.select("split", "grade", "events").rows()
    train = run.grades.filter(split="train")
    assert train.height > 2 and train["observed"].is_sorted()
    assert train["rows"].max() <= train["rows"].sum() / 2
    page = Path(folder_of(run), "report.html").read_text()
    assert "Risk within 9 periods" in page and "were lost from sight" in page


def test_the_mean_risks_are_near_the_truth():
    data = panel(fates(8000, months=24, rate=0.03, lost=0.05))
    scores = fitted(data, split={"by": "none"}).score(data).hstack(data[["level"]])
    scores = scores.filter(status="scored")
    for horizon, name in zip(HORIZONS, RISKS, strict=True):
        truth = true_risk(scores["level"].to_numpy(), horizon, 0.03).mean()
        assert scores[name].mean() == pytest.approx(truth, rel=0.05)


def test_an_evaluations_curves_are_those_of_statsmodels(run):
    loans = fates(800, months=24, seed=1, rate=0.03).with_columns(pl.col("loan") + 10**6)
    rows = run.score(panel(loans)).filter(status="scored").join(loans, "loan")
    rows = rows.with_columns(
        ahead=pl.col("last") - pl.col("month"),
        ending=(pl.col("last") == pl.col("end")) * (2 - pl.col("defaults").cast(int)),
    )
    lines = run.evaluate(panel(loans)).term_structure
    assert lines.height == run.grades["grade"].max() * len(HORIZONS)
    for line in lines.iter_rows(named=True):
        own, horizon = rows.filter(pl.col("ahead") > 0, grade=line["grade"]), line["horizon"]
        peer = CumIncidenceRight(own["ahead"].to_numpy(), own["ending"].to_numpy())
        assert line["observed"] == pytest.approx(peer.cinc[0][peer.times <= horizon][-1])
        assert line["predicted"] == pytest.approx(own[f"probability_{horizon}"].mean())
        assert line["at_risk"] == (own["ahead"] >= horizon).sum()
        assert line["exits"] == own.filter(pl.col("ahead") <= horizon, ending=2).height
        assert line["observed_lower"] < line["observed"] < line["observed_upper"]


def test_a_doubled_rate_fails_the_back_test(run):
    doubled = panel(fates(1500, months=24, seed=2, rate=0.06)).with_columns(pl.col("loan") + 10**6)
    assert run.evaluate(doubled).grades["p_value"].min() < 1e-4


def test_a_master_scale_is_used_as_it_is_even_on_its_limits(book):
    held = fitted(book, None, ()).score(book)["probability"].unique().sort()
    scale = [held[0] / 2, held[2], held[-1], 0.999]
    run = fitted(book, scale)
    scores = assert_sound(run, book)
    assert (scores["grade"] == np.searchsorted(scale, scores["probability"], "right") + 1).all()
    lines = run.grades.filter(split="train")
    assert lines["lower"].to_list() == [0, *scale]
    assert lines["rows"].gt(0).to_list() == [False, True, True, True, False]


@pytest.mark.parametrize(
    ("split", "held_out"),
    [
        ({"by": "time", "validation_from": 16}, pl.col("month") >= 16),
        ({"by": "column", "column": "side"}, pl.col("loan") % 3 == 0),
    ],
)
def test_no_outcome_of_validation_moves_a_grade_or_a_risk(book, split, held_out):
    side = pl.when(held_out).then(pl.lit("validation")).otherwise(pl.lit("train"))
    data = book.with_columns(side=side) if "column" in split else book
    swapped = data.with_columns(
        default=pl.when(held_out).then("paid_off").otherwise("default"),
        paid_off=pl.when(held_out).then("default").otherwise("paid_off"),
    )
    first, second = (fitted(each, split=split) for each in (data, swapped))
    assert not first.term_structure.equals(second.term_structure)
    assert first.manifest["model_id"] == second.manifest["model_id"]


def test_weights_folds_a_population_and_a_card_of_rules_go_together(book):
    data = book.with_columns(weight=pl.col("loan") % 3 + 0.5)
    keys = {"weight": "weight", "population": "level > 1"}
    card = CARD | {"inputs": "rules", "max_terms": 3}
    run = fitted(data, data=keys, scorecard=card, selection={"folds": 2}, split={"by": "none"})
    scores = assert_sound(run, data, "points_probability").hstack(data[["weight"]])
    is_followed = pl.col("month") < pl.col("month").max().over("loan")
    mean = (pl.col("probability_9") * pl.col("weight")).sum() / pl.col("weight").sum()
    means = scores.filter(is_followed, status="scored").group_by("grade").agg(mean).sort("grade")
    lines = run.term_structure.filter(horizon=9)
    assert lines["predicted"].to_list() == pytest.approx(means["probability_9"].to_list())
    assert lines["predicted"].to_list() == pytest.approx(lines["observed"].to_list(), rel=0.15)


def test_a_table_with_no_entity_or_time_has_grades_but_no_horizons(loans):
    data = loans.select("level", default="defaults")
    keys = dict.fromkeys(["entity", "time", "exit", "horizon"])
    run = fitted(data, horizons=(), data=keys)
    assert run.score(data)["grade"].n_unique() == run.grades["grade"].max() > 2
    assert run.term_structure is None
    assert "which non-events left early" in Path(folder_of(run), "report.html").read_text()
    with pytest.raises(PipelineError, match="needs a panel whose event is dated"):
        fitted(data, data=keys)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"horizons": [24]}, "supports horizons of at most 23"),
        (
            {"horizons": [12], "split": {"by": "time", "validation_from": 10}},
            "at most 9, .* before",
        ),
    ],
)
def test_a_horizon_that_the_training_rows_cannot_support_is_refused(book, keys, cause):
    with pytest.raises(DataError, match=cause):
        rareselect.check(pipeline(4, **keys), data=book)


@pytest.mark.parametrize("grades", [1, True, 2.5, "7", [], [0.1, 0.05], [0.1, 0.1], [2, 5], None])
def test_grades_that_mean_nothing_are_refused(book, grades):
    with pytest.raises(PipelineError, match=r"calibration\.grades"):
        fitted(book, grades)
