"""Frames that pass between tasks, as Arrow files with one record batch for each receiver."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from rareselect.runtime import store


def group(receiver: NDArray[np.integer], receivers: int) -> tuple[NDArray[np.intp], list[int]]:
    """Return the stable order that groups rows by receiver, and each receiver's row count."""
    narrow = receiver.astype(np.min_scalar_type(receivers))  # NumPy radix-sorts up to 16 bits
    return np.argsort(narrow, kind="stable"), np.bincount(narrow, minlength=receivers).tolist()


def positional(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Name the columns by position: Polars would read a user's `*` or `^...$` as a pattern."""
    return pl.DataFrame([column.alias(str(k)) for k, column in enumerate(columns)])


def send(location: str, frame: pl.DataFrame, counts: Sequence[int]) -> None:
    """Write a frame whose rows are already grouped: `counts[k]` of them for receiver k."""
    table = store.portable(frame).to_arrow()
    whole = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    rows = pa.record_batch(whole, schema=table.schema)
    with store.writing(location) as file, pa.ipc.new_file(file, rows.schema) as writer:
        start = 0
        for count in counts:
            writer.write_batch(rows.slice(start, count))
            start += count


def route(location: str, frame: pl.DataFrame, receiver: NDArray[np.integer], count: int) -> None:
    """Write a frame, each row for its own one of `count` receivers."""
    order, counts = group(receiver, count)
    send(location, frame[order], counts)


def receive_each(locations: Iterable[str], receiver: int) -> list[pa.RecordBatch]:
    batches = []
    for location in locations:
        with store.reading(location) as file:
            reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
            batches.append(reader.get_batch(receiver))
    return batches


def receive(locations: Iterable[str], receiver: int) -> pl.DataFrame:
    """Read one receiver's rows from every sender's file, in the senders' order."""
    tables = [pa.Table.from_batches([batch]) for batch in receive_each(locations, receiver)]
    # Each sender may have narrowed its integers to the width that its own values need.
    frame = pl.DataFrame(pa.concat_tables(tables, promote_options="permissive").combine_chunks())
    return (
        frame.cast({store.WIDE_INTEGER: pl.Int128}) if store.WIDE_INTEGER in frame.dtypes else frame
    )


def save(location: str, frame: pl.DataFrame) -> None:
    send(location, frame, [frame.height])


def load(location: str) -> pl.DataFrame:
    return receive([location], 0)
