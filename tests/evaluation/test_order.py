import numpy as np
import pytest

from rareselect.config.compute import ComputeConfig
from rareselect.evaluation.order import RankSearch, order_statistics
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
        found = order_statistics(engine, lambda name: {"x": files[name]}, list(files), searches)
    assert found == [(v, (values < v).sum(), (values == v).sum()) for v in np.sort(values)[ranks]]
