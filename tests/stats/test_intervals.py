"""The intervals agree with exact ones where those exist, and cover the truth of a simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binomtest, hypergeom
from sklearn.metrics import roc_auc_score

from benchmarks.intervals import Book, coverage
from rareselect.evaluation import tables
from rareselect.stats.intervals import ClusterSums, cluster_sums, rate_interval
from rareselect.stats.isotonic import StepFunction, tempered
from rareselect.stats.placements import compare_scores


@pytest.mark.parametrize("group_size", [1, 5])
def test_every_interval_covers_the_truth_at_a_horizon_of_twelve(group_size):
    held, _ = coverage(Book(500, 12, -6.2, group_size), repeats=70, truth_accounts=20_000)
    assert min(held.values()) > 0.85, held
    assert np.mean([held[name] for name in held if name.startswith(("AUC", "Diff"))]) < 0.99


@pytest.mark.parametrize("copies", [1, 12])
@pytest.mark.parametrize("events", [0, 3, 2000])
def test_copies_of_an_entitys_row_leave_clopper_and_pearsons_interval(copies, events):
    entity = np.repeat(np.arange(2000), copies)
    sums = ClusterSums(*cluster_sums(0 * entity, 1, (entity < events) * 1, entity, entity))
    expected = binomtest(events, 2000).proportion_ci()
    assert_allclose(np.ravel(rate_interval(sums, sums.event_run)), expected, rtol=1e-6)


def test_the_events_of_a_tied_top_allow_for_a_random_review():
    """As in the Taiwan benchmark, the top 1% is 591 of 6,136 tied rows."""
    by_cell = np.array([[52_464, 5_816], [500, 320]])
    by_group = np.random.default_rng(0).multinomial(by_cell, [1 / 40] * 40).swapaxes(1, 2)
    top = tables.lift(by_cell, by_group).filter(top_fraction=0.01).row(0, named=True)
    fewest, most = hypergeom(6_136, 320, 591).interval(0.95)
    assert fewest - 2 < top["events_lower"] <= fewest
    assert most <= top["events_upper"] < most + 4


def test_a_weighted_pair_is_scikit_learns_and_has_the_jackknifes_error():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(200), 4)
    label = (rng.random(200) < 0.3)[cluster] & (rng.random(800) < 0.8)
    ours = (rng.normal(size=200)[cluster] + label).round(1)
    theirs, weight = (
        (ours + rng.normal(size=800)).round(),
        np.where(label, 1, rng.uniform(1, 9, 800)),
    )

    def difference(kept):
        aucs = (
            roc_auc_score(label[kept], s[kept], sample_weight=weight[kept]) for s in (ours, theirs)
        )
        return np.subtract(*aucs)

    found = compare_scores(label, ours, theirs, cluster, weight)
    assert found["difference"] == pytest.approx(difference(cluster >= 0))
    error = np.sqrt(199 * np.var([difference(cluster != k) for k in range(200)]))
    assert found["difference_upper"] - found["difference"] == pytest.approx(2 * error, rel=0.03)


def test_tempering_moves_only_the_steps_whose_events_repeat():
    rate = StepFunction((0.0, 1.0, 2.0), (0.0001, 0.05, 0.5, 0.966))
    scores = np.repeat([0.0, 1, 2], [2400, 120, 28])
    assert tempered(rate, scores, np.arange(len(scores))) == rate
    values = tempered(rate, scores, np.arange(len(scores)) // 12).values
    assert values[0] == pytest.approx(0.0012, rel=0.01)
    assert values[1] == pytest.approx(0.05, rel=0.01)
    assert values[1] < values[2] < values[3] < 0.8
