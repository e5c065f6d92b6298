"""Columns that were joined to a table, in Arrow files beside its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from rareselect.runtime import exchange, store


@dataclass(frozen=True)
class Side:
    """The `columns` of `rows` rows of a table, from its row `start`.

    The file `values` has the columns by position, with one row for all that share a key. The file
    `places` says which of those each row has.
    """

    values: str
    places: str
    columns: tuple[str, ...]
    start: int
    rows: int


def sides_within(sides: Iterable[Side], start: int, rows: int) -> tuple[Side, ...]:
    """Return the sides that overlap a run of rows, counted from the start of that run."""
    return tuple(
        replace(side, start=side.start - start)
        for side in sides
        if side.start < start + rows and start < side.start + side.rows
    )


def storable(values: pl.Series) -> pl.Series:
    """Narrow integers to the width they need. Arrow has none of 128 bits, so those are text."""
    if values.dtype == pl.Int128:
        return values.cast(pl.String)
    return values.shrink_dtype() if values.dtype == pl.Int64 else values


def write_side_values(location: str, batches: Iterable[pa.RecordBatch]) -> None:
    """Save batches as one. Each may have narrowed its integers to a width of its own."""
    tables = [pa.Table.from_batches([batch]) for batch in batches]
    whole = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
    with store.writing(location) as file, pa.ipc.new_file(file, whole.schema) as writer:
        writer.write_table(whole)


def read_side_column(
    sides: Sequence[Side], name: str, dtype: pl.DataType, rows: NDArray[np.integer]
) -> pl.Series:
    """Read a joined column at the positions `rows`, in that order."""
    chunks, places = list[pl.Series](), list[NDArray[np.int64]]()
    holders = [side for side in sides if name in side.columns]
    for side in holders:
        field = side.columns.index(name)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[field])
        with store.reading(side.values) as file:
            stored = pa.ipc.open_file(file, options=options).read_all().column(0)
        own = exchange.load(side.places).to_series().to_numpy()
        places.append(own.astype(np.int64) + sum(map(len, chunks)))
        chunks.append(pl.Series(stored).cast(dtype))
    return pl.concat(chunks).gather(np.concatenate(places)[rows - holders[0].start])
