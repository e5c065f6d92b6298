"""A bad year and the record of payoffs."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rareselect.errors import PipelineError
from rareselect.simulation.accounts import simulate_block
from rareselect.simulation.hazard import true_hazard
from rareselect.simulation.scenario import USUAL, Scenario
from rareselect.simulation.write import simulate


def test_a_bad_year_raises_only_its_own_odds_and_payoffs_mark_every_closure():
    usual, bad = (
        pl.concat(simulate_block(np.random.default_rng(0), range(3000), 18, 0.015, scenario))
        for scenario in (USUAL, Scenario(2025, payoffs=True))
    )
    is_before = pl.col("month").dt.year() < 2025
    assert_frame_equal(usual.filter(is_before), bad.filter(is_before).drop("paid_off"))

    odds = pl.col("hazard") / (1 - pl.col("hazard"))
    odds *= pl.when(region="west").then(6).otherwise(2)
    rows = bad.with_columns(hazard=true_hazard(bad, 0.015)["hazard"])
    rows = rows.filter(pl.col("month").is_between(pl.date(2024, 12, 1), pl.date(2025, 5, 1)))
    expected = rows.filter(bankrupt=0).select(odds / (1 + odds)).sum().item()
    assert bad.filter(~is_before)["bankrupt"].sum() == pytest.approx(expected, rel=0.1)

    last = bad.group_by("account").last().filter(pl.col("month") < pl.date(2025, 6, 1))
    assert (last["bankrupt"] + last["paid_off"] == 1).all()
    assert (
        bad.filter(pl.col("month") < pl.date(2025, 6, 1))["paid_off"].sum()
        == last["paid_off"].sum()
    )


def test_a_bad_year_outside_the_panel_is_refused(tmp_path):
    with pytest.raises(PipelineError, match="bad year must be a whole number from 2024 to 2025"):
        simulate(tmp_path, 10, 18, scenario=Scenario(2026))
