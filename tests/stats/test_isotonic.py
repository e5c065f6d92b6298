import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression

from rareselect.stats.isotonic import isotonic
from rareselect.stats.ranking import cell_edges, cell_of


def fit(scores, y, w, *, tolerance=0.0, most=None, certain=True):
    edges = cell_edges(scores[y == 1], tolerance, most)
    cells = cell_of(scores, edges)
    events, rows = (np.bincount(cells, weights, len(edges) + 1) for weights in (w * y, w))
    return isotonic(edges, events, rows, certain=certain)


def draw(seed, slope, decimals):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=2_000).round(decimals)
    y = (rng.random(2_000) < expit(slope * scores - 2)) * 1.0
    return scores, y, np.where(y == 1, 1, rng.uniform(1, 40, 2_000))


@pytest.mark.parametrize("decimals", [0, 1, 12])
@pytest.mark.parametrize("slope", [-1, 0, 1, 8])
def test_the_fit_from_cells_is_scikit_learns_from_rows(slope, decimals):
    scores, y, w = draw(0, slope, decimals)
    expected = IsotonicRegression().fit_transform(scores, y, sample_weight=w)
    assert_allclose(fit(scores, y, w)(scores), expected, rtol=1e-10)


def test_rounding_noise_does_not_separate_events_from_non_events():
    y, w = np.array([0.0, 0, 0, 1]), np.ones(4)
    scores = 0.3 + 1e-15 * y
    assert_allclose(fit(scores, y, w, tolerance=1e-9)(scores), 0.25)


def test_fewer_cells_keep_the_order_and_the_overall_rate():
    scores, y, w = draw(1, 2, 12)
    rate = fit(scores, y, w, most=10)
    assert 2 < len(rate.values) <= 21
    assert np.all(np.diff(rate.values) > 0)
    assert w @ rate(scores) == pytest.approx(w @ y)


def test_scores_beyond_the_ends_get_the_nearest_rate():
    scores, y, w = draw(2, 1, 12)
    rate = fit(scores, y, w)
    far = rate(np.array([-np.inf, -1e300, 1e300, np.inf]))
    assert far[0] < far[-1]
    assert far.tolist() == [rate(scores).min()] * 2 + [rate(scores).max()] * 2


def test_an_uncertain_fit_moves_only_the_ends_off_zero_and_one():
    scores, y, w = draw(3, 8, 12)
    plain, guarded = fit(scores, y, w), fit(scores, y, w, certain=False)
    assert (plain.values[0], plain.values[-1]) == (0, 1)
    assert (guarded.cuts, guarded.values[1:-1]) == (plain.cuts, plain.values[1:-1])
    assert np.all(np.diff([0, *guarded.values, 1]) > 0)


@pytest.mark.parametrize("decimals", [0, 2, 12])
def test_the_cells_of_many_scores_are_those_of_a_binary_search(decimals):
    scores = np.random.default_rng(0).standard_t(2, 100_000).round(decimals)
    edges = cell_edges(scores[:500])
    assert (cell_of(scores, edges) == np.searchsorted(edges, scores, side="right")).all()


def test_a_top_step_of_events_allows_for_the_non_events_that_were_not_drawn():
    events, rows = np.array([1.0, 5.0]), np.array([1000.0, 5.0])
    rate = isotonic(np.array([0.0]), events, rows, certain=False, top_weight=40)
    assert rate.values == pytest.approx((0.001, 5 / 25))


@pytest.mark.parametrize("kind", [np.int64, np.float64])
def test_the_quick_search_for_cells_is_numpys(kind):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 20, 50_000).astype(kind)
    edges = cell_edges(scores[:40] * 1.0)
    assert (cell_of(scores, edges) == np.searchsorted(edges, scores, side="right")).all()
