"""How the work is cut up never changes the result."""

from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from tests.selection import internals
from tests.selection.builders import CASES, run_linear

SELECTION = {"threshold": 1.5, "max_terms": 5}


@pytest.fixture(
    scope="module",
    params=product(["large_offset", "clustered"], ["linear", "logistic"]),
    ids="-".join,
)
def whole(request, tmp_path_factory):
    case, model = request.param
    build, settings = CASES[case]
    frame = build(6).head(3500)  # four blocks, and a sample of several chunks
    settings = settings | {"selection": SELECTION | {"model": model}}
    settings["sample"] = {"non_event_rate": 0.6 if case == "clustered" else 0.4}
    run = run_linear(tmp_path_factory.mktemp("whole"), frame, **settings)
    assert run.steps.height == 5
    return frame, settings, run


def assert_same(run, expected):
    for name in ("steps", "terms", "metrics", "lift", "calibration"):
        assert_frame_equal(getattr(run, name), getattr(expected, name), rel_tol=1e-8, abs_tol=0)


@pytest.mark.parametrize(
    ("memory", "on_disk"), [(internals.MANY_IN_MEMORY, False), (internals.ON_DISK, True)]
)
def test_many_chunks_give_the_same_result(tmp_path, monkeypatch, whole, memory, on_disk):
    frame, settings, expected = whole
    built, saved = internals.count_chunks(monkeypatch)
    assert_same(run_linear(tmp_path, frame, **settings, **memory), expected)
    assert len(built) > 1
    assert bool(saved) == on_disk


@pytest.mark.parametrize("columns", [1, 3])
def test_tiles_give_the_same_result(tmp_path, monkeypatch, whole, columns):
    frame, settings, expected = whole
    internals.use_tiles(monkeypatch, columns)
    assert_same(run_linear(tmp_path, frame, **settings), expected)


def test_tiles_of_chunks_partly_on_disk_with_shuffled_rows(tmp_path, monkeypatch, whole):
    frame, settings, expected = whole
    internals.use_tiles(monkeypatch, 4)
    built, saved = internals.count_chunks(monkeypatch)
    compute = internals.SOME_ON_DISK["compute"] | {"workers": 2}
    shuffled = frame.sample(fraction=1.0, shuffle=True, seed=0)
    assert_same(run_linear(tmp_path, shuffled, **settings, compute=compute), expected)
    assert 0 < len(saved) < len(built)


@pytest.mark.parametrize("powers", [(1, 1), (2, 2), (2, 1), (1, 2)])
@pytest.mark.parametrize(("interactions", "tile_columns"), [(1, 64), (2, 64), (2, 4), (2, 1)])
def test_the_gram_kernel_equals_the_explicit_products(interactions, tile_columns, powers):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(9_001), rng.normal(size=(9_001, 9))]).astype(np.float32)
    v, before = rng.normal(size=9_001) * (rng.random(9_001) < 0.9), x.copy()
    pairs, sums = internals.kernel_sums(x, v, interactions, tile_columns, powers)

    every = list(combinations_with_replacement(range(10), 2))[1:]
    assert sorted(map(tuple, pairs.tolist())) == (every if interactions == 2 else every[:9])
    z = x[:, pairs[:, 0]].astype(float) ** powers[0] * x[:, pairs[:, 1]].astype(float) ** powers[1]
    size = np.abs(v) @ np.abs(z)
    assert_allclose(sums / size, v @ z / size, rtol=0, atol=1e-6)
    assert np.array_equal(x, before)
