"""The quick ways to place, count and combine many rows agree with the plain ones."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rareselect.panel.timeline import Timeline, reduce_windows
from rareselect.source.values import Column
from rareselect.stats.ranking import cell_edges, cell_of
from rareselect.stats.weights import add_counts_to, weighted_counts


@pytest.mark.parametrize("events", [1, 50, 30_000])
def test_many_scores_find_the_cells_that_a_search_does(events):
    random = np.random.default_rng(events)
    scores = np.r_[random.standard_cauchy(40_000), random.normal(size=9_000).round(1), -1e300]
    edges = cell_edges(random.choice(scores[:-1], events))
    assert_array_equal(cell_of(scores, edges), np.searchsorted(edges, scores, "right"))


@pytest.mark.parametrize("rows", [5, 20_000, 20_001])
@pytest.mark.parametrize("places", [3, 60])
def test_counts_equal_a_plain_count(rows, places):
    random = np.random.default_rng(rows)
    place, weight = random.integers(places, size=rows), random.random(rows)
    plain = np.bincount(place, minlength=places)
    assert_array_equal(weighted_counts(place.astype(np.uint8), None, places), plain)
    counts, sums = np.ones((places // 3, 3), np.int64), np.ones(places)
    add_counts_to(counts, place, None)
    add_counts_to(sums, place, weight)
    assert_array_equal(counts.ravel(), plain + 1)
    assert_allclose(sums, np.bincount(place, weight, places) + 1)


@pytest.mark.parametrize("periods", [1, 2, 3, 6, 7, 12])
def test_a_window_has_the_same_bits_whichever_other_rows_are_asked_for(periods):
    random, rows = np.random.default_rng(periods), np.arange(600)
    timeline = Timeline(rows % 150 == 0, np.cumsum(1 + (random.random(600) < 0.02)))
    values, oldest = random.normal(size=600), timeline.oldest(rows, periods - 1)
    sums = reduce_windows(np.add, values, oldest, rows)
    assert_allclose(sums, [values[oldest[k] : k + 1].sum() for k in rows], atol=1e-12)
    assert_array_equal(sums[::3], reduce_windows(np.add, values, oldest[::3], rows[::3]))


@pytest.mark.parametrize(
    ("last", "meant"), [("b", "b"), (" b", "b"), ("B", "b"), ("", None), ("?", None), (None, None)]
)
def test_one_unclean_text_at_the_end_of_a_long_column_is_cleaned(last, meant):
    column = Column("x", "text", missing_codes=("?",), spellings=("a", "b"))
    assert column.clean(pl.Series("x", ["a"] * 10_000 + [last])).to_list()[-2:] == ["a", meant]
