"""The simulated events follow the hazard that is recomputed from the written columns."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from rareselect.simulation.accounts import simulate_block
from rareselect.simulation.hazard import (
    COEFFICIENTS,
    DEFAULT_EVENT_RATE,
    DRIVERS,
    intercept,
    true_hazard,
    true_terms,
)


@pytest.fixture(scope="module")
def panel():
    months = simulate_block(np.random.default_rng(1), range(25_000), 12, DEFAULT_EVENT_RATE)
    return pl.concat(months).sort("account", "month")


@pytest.fixture(scope="module")
def labelled(panel):
    return (
        true_terms(panel)
        .with_columns(panel["bankrupt"], true_hazard(panel)["hazard"])
        .with_columns(label=pl.col("bankrupt").shift(-1, fill_value=0).over("account"))
        .filter(pl.col("bankrupt") == 0, pl.col("month") < pl.col("month").max())
    )


def test_a_logit_recovers_the_coefficients(labelled):
    terms = sm.add_constant(labelled.select(list(COEFFICIENTS)).to_numpy())
    fit = sm.Logit(labelled["label"].to_numpy(), terms).fit(disp=False)
    truth = [intercept(DEFAULT_EVENT_RATE), *COEFFICIENTS.values()]
    assert (np.abs(fit.params - truth) < 3.5 * fit.bse).all()
    assert (np.abs(fit.tvalues) > 8).all()


def test_the_hazard_ranks_well_but_not_perfectly(labelled):
    assert 0.89 < roc_auc_score(labelled["label"], labelled["hazard"]) < 0.93


def test_the_event_rate_is_the_one_asked_for(panel):
    assert panel["bankrupt"].mean() == pytest.approx(DEFAULT_EVENT_RATE, rel=0.08)
    rare = pl.concat(simulate_block(np.random.default_rng(2), range(25_000), 12, 0.00075))
    assert rare["bankrupt"].mean() == pytest.approx(0.00075, rel=0.2)


def test_the_hazard_needs_only_the_drivers_in_any_order(panel):
    few = panel.head(5000)
    shuffled = few.select("account", "month", *DRIVERS).sample(fraction=1, shuffle=True, seed=0)
    assert_frame_equal(true_hazard(shuffled).sort("account", "month"), true_hazard(few))


def test_lags_follow_the_calendar(panel):
    march = dt.date(2024, 3, 1)
    terms = true_terms(panel.head(5000).filter(pl.col("month") != march))
    assert terms.filter(month=dt.date(2024, 4, 1))["inquiries_lag_1"].max() == 0
    assert terms.filter(month=dt.date(2024, 5, 1))["inquiries_lag_1"].sum() > 0


def test_the_hazard_is_the_documented_formula():
    """The simulator draws its events from `true_hazard`, so only fixed figures can check it."""
    months = [dt.date(2024, month, 1) for month in (1, 3, 4)]
    columns = {"account": 1, "month": months, "balance": [200, 0, 1500], "limit": 1000}
    columns |= {"cash_advance": [0, 0, 20], "days_late": [30, 0, 60], "inquiries": [1, 9, 0]}
    columns |= {"bureau_score": [-999, 700, 650], "returned_payment": [0, 0, 1]}
    first = -7.26 + 1.9 * 0.2
    last = -7.26 + (1.9 + 1.8) * 1.2 + 2.4 * (1.2 - 0.2) + 1.7 + 1.15 * 0.5 + 0.6 * 4 + 2.5
    hazard = true_hazard(pl.DataFrame(columns))["hazard"].to_numpy()
    assert np.log(hazard / (1 - hazard)) == pytest.approx([first, -7.26, last])
