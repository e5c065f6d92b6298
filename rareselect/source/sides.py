"""Columns that were joined to a table, in Arrow files beside its rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import polars as pl
import pyarrow as pa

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


def write_side_values(location: str, values: pl.DataFrame) -> None:
    """Save the values as one batch, with each distinct text once."""
    whole = values.rechunk().to_arrow()
    columns = [c.dictionary_encode() if c.type == pa.large_string() else c for c in whole.columns]
    whole = pa.table(columns, whole.column_names)
    with store.writing(location) as file, pa.ipc.new_file(file, whole.schema) as writer:
        writer.write_table(whole)


def read_side_columns(
    sides: Sequence[Side], names: Iterable[str], rows: int
) -> Iterator[tuple[str, list[pa.Array]]]:
    """Yield each joined column for the first `rows` rows, with a piece from each of its sides."""

    @cache
    def places(location: str, start: int) -> pa.Array:
        every = exchange.load(location).to_series().to_numpy()
        return pa.array(every[max(-start, 0) : rows - start])

    for name in names:
        pieces = []
        for side in (side for side in sides if name in side.columns):
            field = side.columns.index(name)
            options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[field])
            with store.reading(side.values) as file:
                stored = pa.ipc.open_file(file, options=options).get_batch(0).column(0)
            pieces.append(stored.take(places(side.places, side.start)))
        yield name, pieces
