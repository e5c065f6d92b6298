"""The test behind `drifted`, against SciPy and by simulation."""

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from rareselect.stats.stability import effective_rows, find_cycle, homogeneity_p


def test_the_p_value_is_scipys_whatever_bins_are_empty():
    first, second = np.array([[30.0, 0, 0, 12, 5]]), np.array([[210.5, 0, 9, 41, 60]])
    table = np.delete(np.vstack([first, second]), 1, axis=1)
    expected = chi2_contingency(table, lambda_="log-likelihood").pvalue
    assert homogeneity_p(first, second) == pytest.approx([expected])


@pytest.mark.parametrize("persistence", [0.0, 0.8, 1.0])
def test_a_weighted_sample_of_repeated_entities_gives_the_nominal_false_alarms(persistence):
    rng, entity, alarms = np.random.default_rng(0), np.repeat(np.arange(200), 10), []
    for _ in range(600):
        is_own = rng.random(2000) < persistence
        bins = np.where(is_own, rng.integers(0, 5, 200)[entity], rng.integers(0, 5, 2000))
        weight = rng.choice([1.0, 20.0], 2000)
        then = np.bincount(bins, weight) / weight.sum() * effective_rows(bins, weight, entity)
        now = rng.multinomial(5000, [0.2] * 5)
        alarms.append(homogeneity_p(now[None] * 1.0, then[None])[0] < 0.05)
    assert 0.02 < np.mean(alarms) < 0.08


@pytest.mark.parametrize(
    ("months", "rows", "cycle"),
    [
        ("..x..x..x..", 1000, 3),
        ("..x..x..", 1000, 3),
        ("..x" * 8, 6, 3),
        ("xxxxx..xxxxx..x", 1000, 7),
        ("x..........." * 2, 1000, 12),
        ("xxxxx.xxxxxx", 1000, 1),
        ("......xxxxxx", 1000, 1),
        ("x..x....x.x..", 1000, None),
        ("x..x....x.x..", 2, 1),
    ],
)
def test_a_schedule_is_told_from_an_outage_and_from_chance(months, rows, cycle):
    filled = np.array([0.9 * (month == "x") for month in months])
    assert find_cycle(np.arange(len(months)) + 648, filled, np.full(len(months), rows)) == cycle
