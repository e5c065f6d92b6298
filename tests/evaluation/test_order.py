import numpy as np
import pytest

from rareselect.config.compute import ComputeConfig
from rareselect.evaluation.order import RankSearch, Values, order_statistics
from rareselect.runtime.engine import local_engine

DRAWS = {
    "smooth": lambda values: values,
    "mostly zero": lambda values: values * (values > 1.5),
    "with outliers": lambda values: np.where(abs(values) > 4, np.sign(values) * 1.7e308, values),
    "nearly equal": lambda values: 1 + np.round(values) * 2.0**-52,
}


@pytest.mark.parametrize("draw", DRAWS)
def test_ranks_among_many_files_are_those_of_one_sort(draw):
    values = DRAWS[draw](np.random.default_rng(0).normal(size=300_000))
    files = dict(zip("abcd", np.split(values, [0, 1, 100_000]), strict=True))
    ranks = [0, 1234, 150_000, 299_000, 299_999]
    with local_engine(ComputeConfig()) as engine:
        searches = [RankSearch("x", rank, len(values)) for rank in ranks]
        found = order_statistics(
            engine, lambda name: {"x": Values(files[name])}, list(files), searches
        )
    expected = [(v, (values < v).sum(), (values == v).sum()) for v in np.sort(values)[ranks]]
    assert found == [(value, below, tied, tied) for value, below, tied in expected]


@pytest.mark.parametrize("draw", DRAWS)
def test_weighted_ranks_are_numpys_weighted_quantiles(draw):
    rng = np.random.default_rng(0)
    values, weight = DRAWS[draw](rng.normal(size=200_000)), rng.lognormal(-9, 2, 200_000)
    files = {"a": slice(0, 1), "b": slice(1, 90_000), "c": slice(90_000, None)}
    shares = [0, 0.01, 0.5, 0.999]

    def read(name):
        return {"x": Values(values[files[name]], weight[files[name]])}

    with local_engine(ComputeConfig()) as engine:
        searches = [RankSearch("x", share * weight.sum(), len(values)) for share in shares]
        found = order_statistics(engine, read, list(files), searches)
    quantiles = np.quantile(values, shares, weights=weight, method="inverted_cdf")
    for each, value in zip(found, quantiles, strict=True):
        assert (each.value, each.copies) == (value, (values == value).sum())
        sums = weight[values < value].sum(), weight[values == value].sum()
        assert (each.below, each.tied) == pytest.approx(sums, rel=1e-6)
