"""Files in order of entity take a shortcut, which must give the index that any order gives."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from rareselect.panel.index import build_index, divide
from rareselect.runs.job import prepare
from rareselect.runtime import exchange, store
from rareselect.runtime.budget import MemoryBudget
from rareselect.runtime.engine import _Threads
from rareselect.source.dataset import open_data

ROWS = 18 * 1024


def blocks_of(frame, **data):
    """Return the index, and the rows of each of its blocks without their places in the data."""
    keys = {"entity": "id", "time": "t", "event": "y"} | data
    spec = prepare({"data": keys}, (), None, frame, None).spec
    with store.MemoryFolder(2**30) as memory, ThreadPoolExecutor(1) as pool:
        engine = _Threads(pool, 1, MemoryBudget(10**6))
        partitions, blocks = divide(open_data(frame), engine.budget, spec)
        index = build_index(engine, partitions, spec, blocks, f"{memory.location}/index")
        return index, [exchange.load(each).drop("partition", "row") for each in index.blocks]


@pytest.fixture(scope="module")
def panel():
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    columns = {"id": row // 6 - 900, "t": row % 6, "y": rng.random(ROWS) < 0.02}
    return pl.DataFrame(columns | {"w": rng.random(ROWS) + 0.5, "x": rng.random(ROWS)})


def test_files_that_only_seem_sorted_keep_each_entity_whole(panel):
    seeming = pl.concat([panel[:3], panel[9:], panel[3:9]])
    index, blocks = blocks_of(seeming)
    other, hashed = blocks_of(panel.sample(fraction=1, shuffle=True, seed=0))
    assert index.by_range
    assert not other.by_range
    assert pl.concat(blocks).sort("entity", "time").equals(pl.concat(hashed).sort("entity", "time"))


def test_weighted_rows_are_summed_in_one_order_whatever_the_layout(panel):
    layouts = panel, panel.sample(fraction=1, shuffle=True, seed=0)
    in_order, shuffled = (blocks_of(each, weight="w")[1] for each in layouts)
    assert all(a.equals(b) for a, b in zip(in_order, shuffled, strict=True))
