"""Make blocks of ranges of entities, where the files are already in order of entity.

A partition then holds rows of only a few blocks, so the exchange has nothing to sort. Other files
get blocks by the entities' hashes, which needs no look at the data.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.panel.keys import block_of
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Partition
from rareselect.source.reader import read_partition
from rareselect.source.values import as_entity, unnamed
from rareselect.stats.arrays import Ints
from rareselect.stats.hashing import mix

_SAMPLED = 256  # rows of each block, which keeps the blocks' sizes within about a tenth
_MOST_FALLS = 0.01  # the share of rows whose entity may come before the last row's
_RUN = 2**14  # rows of a partition, among which those with no entity share a block


def find_ranges(
    engine: Engine, partitions: Sequence[Partition], entity: str, blocks: int, folder: str
) -> str | None:
    """Save the first entity of each block after the first, and return that file's location.

    Return None if the partition in the middle is not mostly in order.
    """
    step = max(1, sum(each.rows for each in partitions) // (blocks * _SAMPLED))
    try:
        middle = _entities(entity, partitions[len(partitions) // 2])
        if middle.is_empty() or (middle[1:] < middle[:-1]).sum() > _MOST_FALLS * len(middle):
            return None
        samples = engine.map(partial(_sample, entity, step), list(enumerate(partitions)))
    except DataError:  # which reading the keys will raise again, if the entities matter
        return None
    entities = pl.concat([middle[:1], *samples]).sort()
    starts = entities.gather(np.arange(1, blocks) * len(entities) // blocks)
    exchange.save(location := f"{folder}/ranges.arrow", starts.to_frame("start"))
    return location


def block_by_range(location: str, entities: pl.Series, partition: int) -> Ints:
    """Return the block of each row of a partition, given the file that `find_ranges` saved."""
    starts = exchange.load(location).to_series()
    if not entities.has_nulls() and entities.is_sorted():
        cuts = entities.search_sorted(starts, "left").to_numpy().astype(np.int64)
        return np.repeat(np.arange(len(cuts) + 1), np.diff(cuts, prepend=0, append=len(entities)))
    block = starts.search_sorted(entities.fill_null(starts[0]), "right").to_numpy().astype(np.int64)
    alone = np.flatnonzero(entities.is_null().to_numpy())
    block[alone] = block_of(
        mix((alone // _RUN + (partition << 32)).view(np.uint64)), len(starts) + 1
    )
    return block


def _entities(name: str, partition: Partition) -> pl.Series:
    return unnamed(as_entity(read_partition(partition, [name]).to_series(), name)).drop_nulls()


def _sample(name: str, step: int, order: tuple[int, Partition]) -> pl.Series:
    """Take every `step`-th entity. Each partition starts elsewhere, or all might take the same."""
    number, partition = order
    start = int(mix(np.array([number], np.uint64))[0] % np.uint64(step))
    entities = _entities(name, partition).gather_every(step, start)
    return pl.Series(entities.to_arrow())  # a copy, as texts would keep the whole column alive
