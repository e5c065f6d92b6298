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

from rareselect.panel.keys import Keys
from rareselect.panel.labels import LabelRule
from rareselect.panel.nulls import NullCounter
from rareselect.panel.timeline import WHOLE_HISTORY, Block
from rareselect.runtime import exchange
from rareselect.runtime.batches import write_as_parquet
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.source.dataset import Partition
from rareselect.source.reader import read_partition
from rareselect.stats.arrays import Flags

# Takes a block's number and its index, and returns the same rows with a `chosen` column. Rows
# that a further column marks as `spare` are not chosen, but are loaded as if they were.
Mask = Callable[[int, pl.DataFrame], pl.DataFrame]
# Returns a row for each chosen row of a block, and counts of whatever it noticed.
RowFunction = Callable[[Block], tuple[pl.DataFrame, Counter[Any]]]
# A partition with its number, and a batch of columns after its number.
_Order = tuple[Partition, int, int, tuple[str, ...]]


@dataclass(frozen=True)
class Panel:
    """A table's partitions, and the file of each block's index.

    `repeats` has each block's file of repeated rows, if the table has any. Where the panel is
    `in_place`, each block is the partition of the same number, and no row need move. The
    blocks are then not in the order of the entities' hashes, which would take `hashed` of them.
    Nor are they where the panel is `by_range`, as panel/ranges.py describes.
    With `nulls`, its columns are decoded with any others, and their nulls are counted.
    """

    partitions: Sequence[Partition]
    indexes: Sequence[str]
    repeats: Sequence[str] = ()
    in_place: bool = False
    hashed: int = 1
    labels: LabelRule | None = None
    nulls: NullCounter | None = None
    is_weighted: bool = False  # whether the index has the column `data_weight`
    by_range: bool = False

    @property
    def rows(self) -> int:
        return sum(partition.rows for partition in self.partitions)


@dataclass(frozen=True)
class PendingBlock:
    """Tells a task how to load one block: from its own partition, or from all that answered."""

    number: int
    index: str
    is_masked: bool
    columns: tuple[tuple[str, ...], ...]  # in the batches that one task decodes at a time
    scratch: str
    source: Partition | Exchange  # its own partition, or the way that it asked them all
    nulls: NullCounter | None
    labels: LabelRule | None

    def load(self) -> Block:
        index, raw = self._index(), dict[str, pl.Series]()
        if isinstance(self.source, Partition):
            for batch, names in enumerate(self.columns):
                order = self.source, self.number, batch, names
                raw |= zip(names, _read(order, index["row"].to_numpy(), self.nulls), strict=True)
            return Block(index, raw)
        arrival = exchange.arrival(index["partition"].to_numpy(), self.source.receivers)
        for batch, names in enumerate(self.columns):
            answers = _answers(self.source, batch).receive(self.number)
            raw |= zip(names, answers[arrival], strict=True)
        return Block(index, raw)

    def _index(self) -> pl.DataFrame:
        """Return the index of the rows that are chosen, or are the history of one that is."""
        if not self.is_masked:
            return _labelled(exchange.load(self.index), self.labels).with_columns(chosen=True)
        marks = exchange.load(_marks(self.scratch, self.number))
        if "needed" not in marks:
            return marks
        needed = marks.drop_in_place("needed").to_numpy()
        unchanged = [column.name for column in marks if column.dtype == pl.Null]
        return _only(marks.with_columns(exchange.load_columns(self.index, unchanged)), needed)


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
    asked = Exchange(f"{scratch}/asked", len(panel.indexes), len(partitions))
    moves = bool(batches) and not panel.in_place
    if mask or moves:
        work = partial(_request, panel.labels, mask, history, asked if moves else None, scratch)
        engine.map(work, list(enumerate(panel.indexes)), "Choosing rows")
    if moves:
        exchange.deliver(engine, asked)
        orders = [
            (partition, number, batch, names)
            for number, partition in enumerate(partitions)
            for batch, names in enumerate(batches)
        ]
        engine.map(partial(_serve, asked, panel.nulls), orders, "Reading columns")
        asked.discard()
        exchange.deliver(engine, *(_answers(asked, batch) for batch in range(len(batches))))
    sources: list[Partition | Exchange] = (
        [*partitions] if panel.in_place else [asked] * len(panel.indexes)
    )
    return [
        PendingBlock(number, index, bool(mask), batches, scratch, source, panel.nulls, panel.labels)
        for number, (index, source) in enumerate(zip(panel.indexes, sources, strict=True))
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
    orders = list(zip(blocks, panel.repeats or [""] * len(blocks), strict=True))
    if panel.in_place:
        return engine.sum(partial(_write_own, compute, keys, prefix), orders, "Writing")
    results = Exchange(f"{blocks[0].scratch}/results", len(blocks), len(panel.partitions))
    sent = engine.map(partial(_send_back, compute, results), orders, "Scoring every row")
    names, counts = zip(*sent, strict=True)
    exchange.deliver(engine, results)
    work = partial(_write_received, results, keys, names[0], prefix)
    rows = engine.sum(work, list(enumerate(panel.partitions)), "Writing")
    results.discard()
    return rows, sum(counts, Counter())


def with_history(index: pl.DataFrame, history: int) -> tuple[pl.DataFrame, Flags]:
    """Keep the chosen rows of an index and the `history` periods before each. Say which stayed."""
    needed = _needed(index, history)
    return _only(index, needed), needed


def _labelled(index: pl.DataFrame, labels: LabelRule | None) -> pl.DataFrame:
    return labels.labelled(index) if labels else index


def _needed(index: pl.DataFrame, history: int) -> Flags:
    chosen = (index["chosen"] | index.get_column("spare", default=False)).to_numpy()
    return Block(index, {}).timeline.leading_to(chosen, history) if history else chosen


def _only(index: pl.DataFrame, needed: Flags) -> pl.DataFrame:
    if needed.all():
        return index
    rows, first = np.flatnonzero(needed), np.zeros(np.count_nonzero(needed) + 1, bool)
    first[np.searchsorted(rows, np.flatnonzero(index["first"].to_numpy()))] = True
    return index.filter(needed).with_columns(first=first[:-1])


def _answers(asked: Exchange, batch: int) -> Exchange:
    return Exchange(f"{asked.folder}-columns-{batch}", asked.receivers, asked.senders)


def _marks(scratch: str, block: int) -> str:
    return f"{scratch}/marks-{block}.arrow"


def _request(
    labels: LabelRule | None,
    mask: Mask | None,
    history: int,
    asked: Exchange | None,
    scratch: str,
    block: tuple[int, str],
) -> None:
    """Save the mask's version of a block's index, and ask the partitions for the rows it needs.

    Where few rows are needed, only those are saved. Otherwise, a column that is as the index has it
    is saved with the type Null, which takes no space.
    """
    number, location = block
    index = exchange.load(location)
    places = index.select("partition", "row")
    if mask:
        marks = mask(number, _labelled(index, labels))
        needed = _needed(marks, history)
        if 2 * np.count_nonzero(needed) < len(needed):
            marks = _only(marks, needed)
        else:
            same = {c.name: None for c in marks if c.name in index and c.equals(index[c.name])}
            marks = marks.with_columns(**same, needed=needed)
        exchange.save(_marks(scratch, number), marks)
        places = places.filter(needed)
    if asked:
        sender = np.full(places.height, number, np.min_scalar_type(asked.senders))
        asked.send(number, places.select("row", block=sender), places["partition"].to_numpy())


def _serve(asked: Exchange, nulls: NullCounter | None, order: _Order) -> None:
    _, number, batch, _ = order
    rows, blocks = (column.to_numpy() for column in asked.receive(number))
    _answers(asked, batch).send(number, _read(order, rows, nulls), blocks)


def _read(order: _Order, rows: np.ndarray, nulls: NullCounter | None) -> pl.DataFrame:
    """Read some rows. Flags, counts and levels, which are most of a panel, are kept narrow."""
    partition, number, batch, names = order
    is_most = 16 * len(rows) > partition.rows  # sorting the positions would cost more than it saves
    with nulls.observer(number, batch) if nulls else nullcontext() as observe:
        read = read_partition(partition, names, None if is_most else rows, observe, narrow=True)
    columns = exchange.positional(read)
    frame = pl.DataFrame(
        [c.shrink_dtype() if c.dtype == pl.Int64 else c for c in columns.rechunk()]
    )
    return frame[rows] if is_most else frame


def _results(
    compute: RowFunction, order: tuple[PendingBlock, str]
) -> tuple[pl.DataFrame, pl.DataFrame, Counter[Any]]:
    """Return the places of a block's rows, their results, and what `compute` counted."""
    pending, repeats = order
    block = pending.load()
    frame, counts = compute(block)
    places = block.index.filter("chosen")
    if repeats:  # a copy gets the result of the row that stands for it
        kept = places.select("entity", "period").with_row_index("result")
        copies = exchange.load(repeats).filter("again").join(kept, ["entity", "period"])
        places = pl.concat([each.select("partition", "row") for each in (places, copies)])
        frame = pl.concat([frame, frame[copies["result"]]])
    return places, frame, counts


def _send_back(
    compute: RowFunction, results: Exchange, order: tuple[PendingBlock, str]
) -> tuple[list[str], Counter[Any]]:
    places, frame, counts = _results(compute, order)
    rows = exchange.positional([places["row"], *frame])
    results.send(order[0].number, rows, places["partition"].to_numpy())
    return frame.columns, counts


def _write_own(
    compute: RowFunction, keys: Keys, prefix: str, order: tuple[PendingBlock, str]
) -> tuple[int, Counter[Any]]:
    number, partition = order[0].number, order[0].source
    assert isinstance(partition, Partition)
    places, frame, counts = _results(compute, order)
    rows = exchange.positional([places["row"], *frame])
    return _write(keys, frame.columns, prefix, (number, partition), rows), counts


def _write_received(
    results: Exchange, keys: Keys, names: list[str], prefix: str, target: tuple[int, Partition]
) -> int:
    return _write(keys, names, prefix, target, results.receive(target[0]))


def _ascending(rows: np.ndarray, height: int) -> np.ndarray:
    """Return the order that sorts some distinct positions below `height`, with no comparison."""
    order = np.full(height, len(rows), np.uint32)
    order[rows] = np.arange(len(rows), dtype=np.uint32)
    return order[order < len(rows)]


def _write(
    keys: Keys, names: list[str], prefix: str, target: tuple[int, Partition], frame: pl.DataFrame
) -> int:
    """Write a partition's results, which follow their rows' positions in `frame`."""
    number, partition = target
    if not frame["0"].is_sorted():
        frame = frame[_ascending(frame["0"].to_numpy(), partition.rows)]
    rows, *results = frame
    own = read_partition(
        partition, keys.names, None if len(rows) == partition.rows else rows.to_numpy()
    )
    headings = [*keys.headings(names).values(), *keys.beside(names)]
    columns = zip(headings, [*own, *results], strict=True)
    write_as_parquet(f"{prefix}-{number:05}.parquet", pl.DataFrame(dict(columns)))
    return len(rows)
