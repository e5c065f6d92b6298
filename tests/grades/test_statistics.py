"""The mathematics of grades and of cumulative risks, on arrays."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy.special import xlogy
from scipy.stats import beta, binomtest
from statsmodels.duration.survfunc import CumIncidenceRight

from rareselect.model.grades import Grades
from rareselect.stats.grading import CellSums, best_cuts
from rareselect.stats.intervals import ClusterSums, cluster_sums, effective_counts
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.term_structure import (
    EVENT,
    aalen_johansen,
    smoothed_risks,
    spread_within_grades,
    without_falls,
)


def graded(cell, label, probability, most, cluster=None):
    cluster = np.arange(len(cell)) if cluster is None else cluster
    sums = CellSums.of(cell, len(probability), label, cluster, np.ones(len(cell)))
    return best_cuts(sums, probability, np.zeros(len(probability) - 1, bool), most).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_the_cumulative_incidence_is_that_of_statsmodels(seed):
    rng = np.random.default_rng(seed)
    ahead, ending, weight = (
        rng.integers(1, 9, 300),
        rng.integers(0, 3, 300),
        rng.integers(1, 4, 300),
    )
    counts = np.zeros((3, 9))
    np.add.at(counts, (ending, ahead), weight)
    peer = CumIncidenceRight(ahead.repeat(weight), ending.repeat(weight))
    assert aalen_johansen(counts).risk[peer.times] == pytest.approx(peer.cinc[EVENT - 1], abs=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_fitted_grades_are_the_best_that_differ_and_are_small_enough(seed):
    rng, cells = np.random.default_rng(seed), 7
    probability = np.sort(rng.uniform(0.01, 0.3, cells))
    cell = rng.integers(0, cells, 4000)
    label = (rng.random(len(cell)) < probability[cell]).astype(int)

    def likelihood(cuts):
        grade = np.searchsorted(cuts, cell)
        rows, events = np.bincount(grade), np.bincount(grade, label).astype(int)
        chances = (
            binomtest(b, a + b, n / (m + n), "greater").pvalue
            for (m, a), (n, b) in pairwise(zip(rows, events, strict=True))
        )
        if rows.max() > len(cell) / 2 or max(chances) >= 0.05 / (cells - 1):
            return -np.inf
        return (xlogy(events, events / rows) + xlogy(rows - events, 1 - events / rows)).sum()

    best = max((c for k in (1, 2, 3) for c in combinations(range(cells - 1), k)), key=likelihood)
    assert np.isfinite(likelihood(best))
    assert graded(cell, label, probability, 4) == list(best)


def test_copies_of_an_entitys_row_do_not_make_more_grades():
    rng, probability = np.random.default_rng(0), np.linspace(0.02, 0.1, 10)
    cell = rng.integers(0, 10, 2000)
    label = (rng.random(2000) < probability[cell]).astype(int)
    once, copies = graded(cell, label, probability, 9), (cell.repeat(30), label.repeat(30))
    assert graded(*copies, probability, 9, np.arange(2000).repeat(30)) == once
    assert len(graded(*copies, probability, 9)) > len(once) > 0


def test_a_score_that_says_nothing_gets_one_grade():
    rng = np.random.default_rng(0)
    cell, label = rng.integers(0, 20, 5000), (rng.random(5000) < 0.05).astype(int)
    assert graded(cell, label, np.linspace(0.04, 0.06, 20), 7) == []


@pytest.mark.parametrize("copies", [1, 12])
def test_the_back_test_is_jeffreys_on_the_independent_entities(copies):
    label, entity = (np.arange(5000) < 40).repeat(copies) * 1, np.arange(5000).repeat(copies)
    sums = ClusterSums(*cluster_sums(0 * label, 1, label, entity, entity))
    found = effective_counts(sums, sums.event_run).understated_p(np.array([0.006]))
    assert found == pytest.approx(beta.cdf(0.006, 40.5, 4960.5), rel=1e-9 if copies == 1 else 0.01)


@pytest.mark.parametrize("seed", range(20))
def test_risks_from_thin_and_erratic_counts_never_fall_or_cross(seed):
    rng, horizons = np.random.default_rng(seed), [1, 3, 6, 12]
    own, count = horizons[seed % 4], rng.integers(1, 6)
    counts = rng.poisson(rng.choice([0, 0.2, 30], (count, 3, 1)), (count, 3, 13)) * 1.0
    counts[:, :, 0], counts[:, 0, 12] = 0, 50
    probability, rows = np.sort(rng.uniform(0, 1, 2 * count) ** 4), rng.uniform(1, 99, 2 * count)
    grade = np.arange(count).repeat(2)
    means = np.bincount(grade, rows * probability) / np.bincount(grade, rows)
    by_grade = smoothed_risks(counts, 1.0, horizons, means, own)
    spread = np.array([spread_within_grades(each, probability, rows, grade) for each in by_grade])
    risks = without_falls(spread, horizons, probability, own)

    cuts = list(range(1, 2 * count))
    old, new = (StepFunction(tuple(cuts), tuple(each)) for each in (probability, probability**0.5))
    grades = Grades(cuts=tuple(cuts[1::2])).with_horizons(
        cuts, dict(zip(horizons, risks, strict=True))
    )
    moved = [each.values for each in grades.moved(old, new, own).horizons.values()]
    for found, calibration in ((risks, old), (np.array(moved), new)):
        assert (np.diff(found, axis=0) >= 0).all() and (np.diff(found, axis=1) >= 0).all()
        assert found.min() >= 0 and found.max() <= 1
        assert tuple(found[horizons.index(own)]) == calibration.values


def test_a_probability_on_a_master_scales_limit_is_in_the_riskier_grade():
    calibration = StepFunction((0.0, 1.0, 2.0), (0.01, 0.02, 0.03, 0.2))
    grades = Grades.on_scale((0.001, 0.02, 0.05, 0.1, 0.5), calibration)
    assert grades.of(np.array([-1e300, -0.1, 0, 1, 2, 1e300])).tolist() == [2, 2, 3, 3, 5, 5]
