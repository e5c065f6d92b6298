import itertools
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from rareselect.errors import PipelineError
from rareselect.scorecard import fit
from rareselect.scorecard.data import CardData, CardInput
from rareselect.scorecard.fit import fit_card
from rareselect.scorecard.loss import LogisticLoss
from tests.scorecard.samples import loans, rules_config, tiny, totals

LOGISTIC = rules_config(loss="logistic")


def reference_loss(total, label):
    if not np.ptp(total):
        return 1.0
    model = sm.Logit(label, sm.add_constant(total * 1.0)).fit(disp=0)
    share = label.mean()
    null = len(label) * (share * np.log(share) + (1 - share) * np.log(1 - share))
    return model.llf / null if model.params[1] > 0 else 1.0


def flags(effects, shares, base, rows, seed=0):
    rng = np.random.default_rng(seed)
    x = (rng.random((len(effects), rows)) < np.array(shares)[:, None]) * 1.0
    label = rng.logistic(size=rows) < base + np.array(effects) @ x
    inputs = tuple(CardInput(f"x{k}", v, is_flag=True) for k, v in enumerate(x))
    return CardData(inputs, (), label, np.ones(rows))


@pytest.mark.parametrize("unit", [1, -1, 1e-4, 1e7])
def test_the_loss_equals_statsmodels(unit):
    rng = np.random.default_rng(0)
    score = rng.poisson(3, 500)
    label = rng.logistic(size=500) < score - 6
    loss = LogisticLoss(label * 1.0, ~label * 1.0)
    expected = reference_loss(score * np.sign(unit), label)
    assert loss.value(unit * (score + 1000.0)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ({"points": 2}, range(-2, 3)),
        ({"points": (2, 5)}, (-5, -2, 0, 2, 5)),
        ({"points": 2, "max_terms": 2, "c1": 0.01}, range(-2, 3)),
    ],
)
def test_a_tiny_card_equals_enumeration(keys, values):
    data = tiny(1, levels=3, rows=200)
    config = rules_config(loss="logistic", inputs="values", **keys)
    result = fit_card(config, data, 0)
    x = np.array([feature.values for feature in data.inputs])
    objectives = [
        reference_loss(points @ x, data.label)
        + config.c0 * np.count_nonzero(points)
        + result.c1 * np.abs(points).sum()
        for points in map(np.array, itertools.product(values, repeat=3))
        if np.count_nonzero(points) <= config.max_terms
    ]
    assert result.objective == pytest.approx(min(objectives), abs=1e-9)
    assert result.solver.scope == "approximate"


def test_scip_mends_a_poor_start(monkeypatch):
    def poor(problem, _):
        return {0: problem.complete(np.zeros(3, int)), 2: problem.complete(np.array([5, 5, 0]))}

    monkeypatch.setattr(fit, "logistic_frontier", poor)
    result = fit_card(LOGISTIC, flags([2, 1.2, 0.8], [0.4] * 3, -2, 8000), 0)
    assert [rule.text for rule in result.card.rules] == ["x0", "x1", "x2"]


def test_small_rules_survive_beside_a_dominant_one():
    data = flags([12, 0.5, 0.5, 0.5], [0.05, 0.4, 0.4, 0.4], -3, 20_000)
    card = fit_card(LOGISTIC.model_copy(update={"c0": 0.001}), data, 0).card
    assert [rule.text for rule in card.rules] == ["x0", "x1", "x2", "x3"]


def test_the_points_ignore_the_sampling_rate_and_the_cut_off_does_not():
    data, _ = loans(0)
    config = rules_config(loss="logistic", miss_cost=10.0)
    sampled, whole = (fit_card(config, d, 0) for d in (data, replace(data, weight=np.ones(4000))))
    assert sampled == fit_card(config, data, 0)
    assert sampled.loss == pytest.approx(whole.loss)
    total = totals(sampled, data)
    assert (total > 0).sum() < (totals(whole, data) > 0).sum()
    cost = data.weight * np.where(data.label, 10, 1)
    by_shift = [cost @ ((total + shift > 0) != data.label) for shift in range(-60, 61)]
    assert by_shift[60] == min(by_shift)


def test_weights_undo_sampling_by_risk():
    data = flags([2, 1], [0.3, 0.3], -3, 40_000)
    chance = np.where(data.label | (data.columns["x0"] == 1), 1, 0.2)
    kept = np.random.default_rng(1).random(40_000) < chance
    inputs = tuple(replace(feature, values=feature.values[kept]) for feature in data.inputs)
    card = fit_card(LOGISTIC, CardData(inputs, (), data.label[kept], 1 / chance[kept]), 0).card
    points = {rule.text: rule.points for rule in card.rules}
    assert points["x0"] / points["x1"] == pytest.approx(2, abs=0.3)


def test_no_time_gives_no_false_card():
    with pytest.raises(PipelineError, match="before any card was found"):
        fit_card(rules_config(loss="logistic", time_limit=1e-9), loans(0)[0], 0)


def test_a_heavy_tailed_value_is_not_passed_over():
    rng = np.random.default_rng(0)
    ratio, other = rng.normal(size=(2, 3000))
    label = rng.logistic(size=3000) < 2 * ratio + 0.7 * other - 3
    ratio[np.flatnonzero(~label)[:5]] = -1e4
    data = CardData(
        (CardInput("ratio", ratio), CardInput("other", other)), (), label, np.ones(3000)
    )
    card = fit_card(rules_config(loss="logistic", inputs="values"), data, 0).card
    points = {rule.value_of: rule.points for rule in card.rules}
    assert points["ratio"] / points["other"] == pytest.approx(2 / 0.7, rel=0.3)
