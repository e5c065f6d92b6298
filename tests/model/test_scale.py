"""The scaled score: its odds against a known truth, its rounding, and the cards that have none."""

import math
from itertools import product

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit

import rareselect
from rareselect.config.scorecard import ScalingConfig
from rareselect.model.bands import Characteristic
from rareselect.model.card import Card, Condition, Rule
from rareselect.model.predictors import RuleCount, Scorecard
from rareselect.model.scaling import scaled_total
from rareselect.scorecard.risk import TotalCounts
from rareselect.scorecard.scaling import fit_scaling
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.log_odds import fit_log_odds


def scale(points, risk, rows=200_000, **keys):
    """Scale a card whose rules each hold in half of some simulated rows, with this true risk."""
    rng = np.random.default_rng(0)
    holds = rng.random((len(points), rows)) < 0.5
    total = np.array(points, int) @ holds
    event = rng.random(rows) < risk(total)
    tests = (Condition(feature=f"x{k}", op="yes") for k in range(len(points)))
    rules = [Rule(conditions=(c,), points=p) for c, p in zip(tests, points, strict=True)]
    counts = [RuleCount(rows=h.sum(), events=0, mean=h.mean()) for h in (*holds, total == total)]
    scorecard = Scorecard(
        card=Card(intercept=0, rules=rules), calibration=StepFunction((), (0.5,)), counts=counts
    )
    totals, place = np.unique(total, return_inverse=True)
    by_total = TotalCounts(totals, np.bincount(place), np.bincount(place, event))
    scaling, findings = fit_scaling(ScalingConfig(**keys), scorecard, by_total, 1)
    scores = scaling and scaling.total(holds)
    scorecard = scorecard.model_copy(update={"scaling": scaling})
    return scorecard, total, scores, event, [finding.kind for finding in findings]


def test_the_line_is_that_of_statsmodels():
    totals, rows = np.array([-9.0, -2, 0, 3, 40]), np.array([9e6, 4e5, 3e3, 200, 9])
    events = np.array([3.0, 40, 7, 11, 8])
    outcome, design = np.column_stack([events, rows - events]), sm.add_constant(totals)
    expected = sm.GLM(outcome, design, sm.families.Binomial()).fit(tol=1e-12).params
    assert fit_log_odds(totals, rows, events) == pytest.approx(expected, rel=1e-6)


def test_separation_adds_half_a_row_to_each_cell_as_firth_does():
    intercept, slope = fit_log_odds(np.array([0.0, 1]), np.array([900.0, 30]), np.array([0.0, 30]))
    assert (intercept, intercept + slope) == pytest.approx(np.log([0.5 / 900.5, 61]), rel=1e-4)
    assert scale([1, 2], lambda total: total > 1, 2000)[-1] == ["scale_separation"]


@pytest.mark.parametrize(("points", "slope"), [([1, 2, 3, -2, 4], 0.35), ([4, 6, -5, 9], 0.12)])
def test_600_is_50_to_1_and_20_more_doubles_it(points, slope):
    scorecard, total, scores, event, warned = scale(points, lambda t: expit(slope * t - 4.6))
    assert not warned
    lines = pl.DataFrame({"s": scores, "e": event}).group_by("s").agg(n=pl.len(), e=pl.sum("e"))
    outcome = np.column_stack([lines["n"] - lines["e"], lines["e"]])
    design = sm.add_constant((lines["s"].to_numpy() - 600) / 20)
    odds, doubling = np.exp(sm.GLM(outcome, design, sm.families.Binomial()).fit().params)
    assert odds == pytest.approx(50, rel=0.05) and doubling == pytest.approx(2, rel=0.04)
    by_total = scaled_total(scorecard.card, scorecard.scaling, total)
    assert by_total is None if slope == 0.12 else (by_total == scores).all()


@pytest.mark.parametrize("pdo", [0.2, 1, 3, 7, 12, 20, 50])
def test_only_rounding_ranks_a_row_against_the_card_and_a_missed_pdo_is_a_warning(pdo):
    points = [1, 1, 3, -2, 5, 7, -3]
    scorecard, *_, warned = scale(points, lambda t: expit(0.2 * t - 4), 30_000, pdo=pdo)
    every = np.array(list(product([0, 1], repeat=len(points)))).T
    total, scores = points @ every, scorecard.scaling.total(every)
    against = np.subtract.outer(scores, scores)[np.greater.outer(total, total)].max()
    assert against < (0 if pdo >= 20 else len(points) / 2)
    assert pdo < 3 or scorecard.scaling.achieved_pdo == pytest.approx(pdo, rel=0.1)
    achieved = -np.polyfit(total, scores, 1)[0] * math.log(2) / 0.2
    assert scorecard.scaling.achieved_pdo == pytest.approx(achieved, rel=0.05)
    assert ("scale_pdo" in warned) == (abs(scorecard.scaling.achieved_pdo / pdo - 1) > 0.1)


def test_odds_that_are_far_from_a_line_are_a_warning():
    assert "scale_curve" in scale([1, 2, 4], lambda t: np.where(t == 7, 0.6, 0.01), 30_000)[-1]


def test_an_empty_card_scores_the_base_odds():
    *_, scores, _, warned = scale([], lambda _: 1 / 101)
    assert not warned and scores == pytest.approx(620, abs=1)


def test_a_card_that_falls_with_risk_has_no_scale():
    scorecard, *_, warned = scale([1, 2], lambda total: expit(-total - 1), 5000)
    assert scorecard.scaling is None and warned == ["unscaled"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"enabled": True, "inputs": "values", "scaling": {}}, "do not add up to a whole score"),
        ({"enabled": True, "scaling": {"score": 1e30}}, "scaling.score cannot take"),
    ],
)
def test_a_scale_that_cannot_be_used_is_refused(fit, panel, keys, message):
    with pytest.raises(rareselect.InputError, match=message):
        fit(panel, scorecard=keys)


@pytest.mark.parametrize("pdo", [9, 20, 40])
def test_a_banded_card_is_scaled_to_the_true_odds(pdo):
    points, slope = [(-4, 0, 3, 7), (-2, 5, 0), (-1, 1, 2, 6, 0)], 0.3
    boxes = [
        Characteristic(feature=f"x{k}", cuts=tuple(range(len(own) - 2)), points=own)
        for k, own in enumerate(points)
    ]
    total = np.array(list(product(*points))).sum(axis=1)  # every mix of bands is equally common
    means = [*(1 / len(own) for own in points for _ in own), 1]
    scorecard = Scorecard(
        card=Card(intercept=0, characteristics=boxes),
        calibration=StepFunction((), (0.5,)),
        counts=[RuleCount(rows=1, events=0, mean=mean) for mean in means],
    )
    totals, rows = np.unique(total, return_counts=True)
    counts = TotalCounts(totals, 1e4 * rows, 1e4 * rows * expit(slope * totals - 5))
    scaling, findings = fit_scaling(ScalingConfig(pdo=pdo), scorecard, counts, 1)
    scaled = (scaling.points[span] for span in scorecard.card.spans)
    scores = np.array(list(product(*scaled))).sum(axis=1) + scaling.points[-1]
    step, at_50_to_1 = np.polyfit((5 - slope * total - math.log(50)) / math.log(2), scores, 1)
    assert not findings
    assert step == pytest.approx(pdo, rel=0.05)
    assert step == pytest.approx(scaling.achieved_pdo, abs=0.01)
    assert at_50_to_1 == pytest.approx(600, abs=0.51)
    assert np.subtract.outer(scores, scores)[np.greater.outer(total, total)].max() < 0
