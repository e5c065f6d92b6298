"""Bring raw columns to the rows that want them.

An entity's history may be spread over any files. Each row of the index knows its partition and its
position there, so the wide data needs no join and no sort: buckets ask for positions, and each
partition is decoded once and answers them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from rareselect.panel.timeline import Block
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Partition
from rareselect.source.reader import read_partition


@dataclass(frozen=True)
class Delivery:
    """Where one bucket's rows and their columns wait."""

    bucket: int
    rows: str
    folder: str
    partitions: int
    bands: tuple[tuple[str, ...], ...]

    def load(self) -> Block:
        index = exchange.load(self.rows)
        order, _ = exchange.group(index["partition"].to_numpy(), self.partitions)
        arrival = np.empty(len(order), np.uint32)
        arrival[order] = np.arange(len(order), dtype=np.uint32)
        raw: dict[str, pl.Series] = {}
        for band, names in enumerate(self.bands):
            answers = (
                _answer(self.folder, partition, band) for partition in range(self.partitions)
            )
            raw |= zip(names, exchange.receive(answers, self.bucket)[arrival], strict=True)
        return Block(index, raw)


def gather(
    engine: Engine,
    partitions: Sequence[Partition],
    buckets: Sequence[str],
    columns: Sequence[str],
    folder: str,
) -> list[Delivery]:
    """Fetch `columns` for the files of index rows in `buckets`, through the scratch `folder`."""
    width = engine.budget.partition_columns(max(partition.rows for partition in partitions))
    count = -(-len(columns) // width)
    cuts = [len(columns) * band // max(count, 1) for band in range(count + 1)]
    bands = tuple(tuple(columns[start:stop]) for start, stop in pairwise(cuts))
    if bands:
        requests = engine.map(partial(_request, folder, len(partitions)), list(enumerate(buckets)))
        orders = [
            (partition, names, number, _answer(folder, number, band))
            for number, partition in enumerate(partitions)
            for band, names in enumerate(bands)
        ]
        engine.map(partial(_serve, requests), orders, "Reading columns")
    return [Delivery(k, rows, folder, len(partitions), bands) for k, rows in enumerate(buckets)]


def _answer(folder: str, partition: int, band: int) -> str:
    return f"{folder}/columns-{partition}-{band}.arrow"


def _request(folder: str, partitions: int, bucket: tuple[int, str]) -> str:
    number, rows = bucket
    index, location = exchange.load(rows), f"{folder}/request-{number}.arrow"
    exchange.route(location, index.select("row"), index["partition"].to_numpy(), partitions)
    return location


def _serve(requests: list[str], order: tuple[Partition, tuple[str, ...], int, str]) -> None:
    partition, names, number, location = order
    asked = exchange.receive_each(requests, number)
    rows = pa.concat_batches(asked).column(0).to_numpy()
    if 2 * len(rows) > partition.rows:  # sorting the positions would cost more than it saves
        frame = _compact(read_partition(partition, names))[rows]
    else:
        frame = _compact(read_partition(partition, names, rows))
    exchange.send(location, frame, [batch.num_rows for batch in asked])


def _compact(frame: pl.DataFrame) -> pl.DataFrame:
    """Flags and counts are most of a panel's columns, and travel in a byte or two."""
    columns = exchange.positional(frame).rechunk()
    return pl.DataFrame([c.shrink_dtype() if c.dtype == pl.Int64 else c for c in columns])
