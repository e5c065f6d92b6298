"""A card's rows may carry any non-negative weights. The data here is simulated."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from rareselect.errors import DataError
from rareselect.scorecard.bins import BinnedRows
from rareselect.scorecard.data import CardData, CardInput
from rareselect.scorecard.fit import fit_card
from rareselect.scorecard.guide import fit_guide
from rareselect.scorecard.guided.fit import fit_guided_card
from rareselect.scorecard.logistic import LogisticFit, Ridge, newton
from rareselect.scorecard.loss import Likelihood, cost_weights, likelihood_weights, mistake_costs
from tests.scorecard.samples import loans, rules_config, tiny

SEARCHES = [
    {"max_false_positive_rate": 0.1},
    {"loss": "logistic"},
    {"loss": "logistic", "inputs": "values"},
    {"guide": "boosted"},
]


def fitted(keys, data):
    config = rules_config(max_terms=3, **keys)
    if not config.is_guided:
        return fit_card(config, data, 0)
    binned = BinnedRows.of(data)
    return fit_guided_card(config, binned, fit_guide(binned, 0).guidance)


@pytest.mark.parametrize("keys", SEARCHES)
def test_neither_the_scale_of_the_weights_nor_rows_that_weigh_nothing_change_the_fit(keys):
    data = replace(loans(0, rows=1200)[0], clusters=np.arange(1200))
    weight = np.random.default_rng(0).choice([0.3, 1, 7], 1200) * data.weight
    expected = fitted(keys, replace(data, weight=weight))
    assert expected.card.rules
    assert fitted(keys, replace(data, weight=weight * 1e-9 / 3)) == expected
    padded = replace(
        data,
        inputs=tuple(replace(x, values=np.tile(x.values, 2)) for x in data.inputs),
        label=np.r_[data.label, ~data.label],
        weight=np.r_[weight * 7e11, np.zeros(1200)],
        clusters=np.arange(2400),
    )
    assert fitted(keys, padded) == expected


def test_a_class_that_weighs_nothing_is_refused():
    data = tiny(0)
    with pytest.raises(DataError, match="both events and non-events"):
        replace(data, weight=1.0 * ~data.label)


@pytest.mark.parametrize("scaled", ["likelihood", "costs"])
def test_the_score_statistic_of_noise_stays_near_one_under_unequal_weights(scaled):
    rng = np.random.default_rng(0)
    label = rng.random(4000) < 0.1
    data = CardData((), (), label, 1000 * rng.lognormal(0, 1.2, 4000))
    by_cost = cost_weights(mistake_costs(rules_config(), data))
    fit = LogisticFit.intercept_only(by_cost if scaled == "costs" else likelihood_weights(data))
    gains = fit.entry_gains(rng.normal(size=(400, 4000)), np.zeros(400))
    # Weights that were only scaled to a mean of 1 would give a mean of over 2.
    assert 0.5 < gains.mean() < 1.2


def test_a_heavy_row_is_not_support_for_a_rule():
    label = np.arange(500) < 100
    rare = CardInput("rare", 1.0 * (np.arange(500) < 3), is_flag=True)
    data = CardData((rare,), (), label, np.where(rare.values, 1e4, 1.0))
    assert not fit_card(rules_config(), data, 0).card.rules


@pytest.mark.parametrize("soft", [False, True])
def test_the_logistic_fit_equals_statsmodels(soft):
    rng = np.random.default_rng(0)
    design, weight = np.vstack([np.ones(300), rng.normal(size=(2, 300))]), rng.exponential(size=300)
    risk = 1 / (1 + np.exp(-np.array([-1, 1, 0.5]) @ design - rng.normal(size=300)))
    y = risk if soft else 1.0 * (rng.random(300) < risk)
    fit = newton(Likelihood(weight * y, weight * (1 - y)), Ridge(0), design, np.zeros(3), 1e-14)
    peer = sm.GLM(y, design.T, sm.families.Binomial(), var_weights=weight).fit(tol=1e-13)
    assert fit.coefficients == pytest.approx(peer.params, abs=1e-7)
    assert fit.covariance == pytest.approx(peer.cov_params(), abs=1e-7)
    assert np.linalg.inv(fit.profile_hessian()) == pytest.approx(fit.covariance[1:, 1:])
