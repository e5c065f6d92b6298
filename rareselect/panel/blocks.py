"""Turn files into blocks of whole entities, for every command, and write results back in order.

An entity's history may be spread over any files. Each row of the index knows its partition and its
position there, so the wide data needs no join and no sort: blocks ask for positions, and each
partition is decoded once and answers them all.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from rareselect.panel.keys import Keys
from rareselect.panel.nulls import NullCounter
from rareselect.panel.timeline import WHOLE_HISTORY, Block
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Partition
from rareselect.source.reader import read_partition
from rareselect.stats.arrays import Flags

# Takes a block's number and its index, and adds the `chosen` column and any others.
Mask = Callable[[int, pl.DataFrame], pl.DataFrame]
# Returns a row for each chosen row of a block, and counts of whatever it noticed.
RowFunction = Callable[[Block], tuple[pl.DataFrame, Counter[Any]]]
# A partition with its number, and a batch of columns after its number.
_Order = tuple[Partition, int, int, tuple[str, ...]]


@dataclass(frozen=True)
class Panel:
    """A table's partitions, and the file of each block's index.

    `repeats` has each block's file of repeated rows, if the table has any. Where the panel is
    `in_place`, each block is the partition of the same number, and no row need move.
    With `nulls`, its columns are decoded with any others, and their nulls are counted.
    """

    partitions: Sequence[Partition]
    indexes: Sequence[str]
    repeats: Sequence[str] = ()
    in_place: bool = False
    nulls: NullCounter | None = None


@dataclass(frozen=True)
class PendingBlock:
    """Tells a task how to load one block: from its own partition, or from all that answered."""

    number: int
    index: str
    columns: tuple[tuple[str, ...], ...]  # in the batches that one task decodes at a time
    scratch: str
    source: Partition | int  # or the number of partitions
    nulls: NullCounter | None

    def load(self) -> Block:
        index, raw = exchange.load(self.index), dict[str, pl.Series]()
        if "chosen" not in index:
            index = index.with_columns(chosen=True)
        if isinstance(self.source, Partition):
            for batch, names in enumerate(self.columns):
                order = self.source, self.number, batch, names
                raw |= zip(names, _read(order, index["row"].to_numpy(), self.nulls), strict=True)
            return Block(index, raw)
        sent, _ = exchange.group(index["partition"].to_numpy(), self.source)
        arrival = np.empty(len(sent), np.uint32)
        arrival[sent] = np.arange(len(sent), dtype=np.uint32)
        for batch, names in enumerate(self.columns):
            answers = (_answer(self.scratch, sender, batch) for sender in range(self.source))
            raw |= zip(names, exchange.receive(answers, self.number)[arrival], strict=True)
        return Block(index, raw)


def read_blocks(
    engine: Engine,
    panel: Panel,
    columns: Sequence[str],
    scratch: str,
    mask: Mask | None = None,
    history: int = WHOLE_HISTORY,
) -> list[PendingBlock]:
    """Bring `columns` to every block of the panel, through the folder `scratch`.

    A `mask` chooses the rows to compute; by default, all. It cannot change a feature: every row of
    an entity in the `history` periods before a chosen one comes too, whatever its label or split.
    """
    partitions = panel.partitions
    columns = list(dict.fromkeys([*columns, *(panel.nulls.columns if panel.nulls else ())]))
    width = engine.budget.partition_columns(max(partition.rows for partition in partitions))
    count = -(-len(columns) // width)
    cuts = [len(columns) * batch // max(count, 1) for batch in range(count + 1)]
    batches = tuple(tuple(columns[start:stop]) for start, stop in pairwise(cuts))
    senders = 0 if panel.in_place else len(partitions)
    work = partial(_request, mask, history, senders, scratch)
    indexes = engine.map(work, list(enumerate(panel.indexes)))
    orders = [
        (partitions[number], number, batch, names)
        for number in range(senders)
        for batch, names in enumerate(batches)
    ]
    engine.map(partial(_serve, scratch, len(indexes), panel.nulls), orders, "Reading columns")
    return [
        PendingBlock(number, index, batches, scratch, senders or partitions[number], panel.nulls)
        for number, index in enumerate(indexes)
    ]


def write_rows(
    engine: Engine,
    panel: Panel,
    blocks: Sequence[PendingBlock],
    compute: RowFunction,
    keys: Keys,
    prefix: str,
) -> tuple[int, Counter[Any]]:
    """Compute each block, and write its rows after their keys, in the order of the data.

    Each partition gives one numbered Parquet file. Return the number of rows, and the sum
    of what `compute` counted.
    """
    repeats = panel.repeats or [""] * len(blocks)
    results = engine.map(partial(_send_back, compute), list(zip(blocks, repeats, strict=True)))
    files, names, counts = zip(*results, strict=True)
    orders = [
        (
            partition,
            f"{prefix}-{k:05}.parquet",
            *(([files[k]], 0) if panel.in_place else (files, k)),
        )
        for k, partition in enumerate(panel.partitions)
    ]
    rows = engine.sum(partial(_write, keys, names[0]), orders, "Writing")
    return rows, sum(counts, Counter())


def with_history(index: pl.DataFrame, history: int) -> tuple[pl.DataFrame, Flags]:
    """Keep the chosen rows of an index and the `history` periods before each. Say which stayed."""
    needed = index["chosen"].to_numpy()
    needed = Block(index, {}).timeline.leading_to(needed, history) if history else needed
    entity = np.cumsum(index["first"].to_numpy())[needed]
    return index.filter(needed).with_columns(first=np.diff(entity, prepend=0) > 0), needed


def _answer(scratch: str, partition: int, batch: int) -> str:
    return f"{scratch}/columns-{partition}-{batch}.arrow"


def _request(
    mask: Mask | None, history: int, senders: int, scratch: str, block: tuple[int, str]
) -> str:
    """Ask each partition for a block's rows, and return the file of those rows of the index."""
    number, location = block
    index = exchange.load(location)
    if mask:
        index, _ = with_history(mask(number, index), history)
        exchange.save(location := f"{scratch}/index-{number}.arrow", index)
    if senders:
        asked = f"{scratch}/request-{number}.arrow"
        exchange.route(asked, index.select("row"), index["partition"].to_numpy(), senders)
    return location


def _serve(scratch: str, blocks: int, nulls: NullCounter | None, order: _Order) -> None:
    _, number, batch, _ = order
    asked = exchange.receive_each((f"{scratch}/request-{k}.arrow" for k in range(blocks)), number)
    frame = _read(order, pa.concat_batches(asked).column(0).to_numpy(), nulls)
    exchange.send(_answer(scratch, number, batch), frame, [each.num_rows for each in asked])


def _read(order: _Order, rows: np.ndarray, nulls: NullCounter | None) -> pl.DataFrame:
    """Read some rows. Flags and counts, which are most of a panel, are kept in a byte or two."""
    partition, number, batch, names = order
    is_most = 2 * len(rows) > partition.rows  # sorting the positions would cost more than it saves
    with nulls.observer(number, batch) if nulls else nullcontext() as observe:
        read = read_partition(partition, names, None if is_most else rows, observe)
    columns = exchange.positional(read)
    frame = pl.DataFrame(
        [c.shrink_dtype() if c.dtype == pl.Int64 else c for c in columns.rechunk()]
    )
    return frame[rows] if is_most else frame


def _send_back(
    compute: RowFunction, order: tuple[PendingBlock, str]
) -> tuple[str, list[str], Counter[Any]]:
    pending, repeats = order
    block = pending.load()
    frame, counts = compute(block)
    places = block.index.filter("chosen")
    if repeats:  # a copy gets the result of the row that stands for it
        kept = places.select("entity", "period").with_row_index("result")
        copies = exchange.load(repeats).filter("again").join(kept, ["entity", "period"])
        places = pl.concat([each.select("partition", "row") for each in (places, copies)])
        frame = pl.concat([frame, frame[copies["result"]]])
    location = f"{pending.scratch}/results-{pending.number}.arrow"
    rows = exchange.positional([places["row"], *frame])
    if isinstance(pending.source, Partition):
        exchange.save(location, rows)
    else:
        exchange.route(location, rows, places["partition"].to_numpy(), pending.source)
    return location, frame.columns, counts


def _write(keys: Keys, names: list[str], order: tuple[Partition, str, Sequence[str], int]) -> int:
    partition, location, files, receiver = order
    rows, *results = exchange.receive(files, receiver).sort("0")
    own = read_partition(partition, keys.names, rows.to_numpy())
    headings = [*keys.headings(names).values(), *keys.beside(names)]
    columns = zip(headings, [*own, *results], strict=True)
    store.write_parquet(location, pl.DataFrame(dict(columns)))
    return len(rows)
