"""Columns that were joined to a table, in Arrow files whose rows line up with the table's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl
import pyarrow as pa

from rareselect.runtime import store


@dataclass(frozen=True)
class Side:
    """A file that has `columns`, by position, for `rows` rows of a table from its row `start`."""

    location: str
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


def read_side_column(sides: Sequence[Side], name: str, dtype: pl.DataType, rows: int) -> pl.Series:
    """Read the first `rows` rows of a joined column."""
    parts = []
    for side in (side for side in sides if name in side.columns):
        field = side.columns.index(name)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[field])
        with store.reading(side.location) as file:
            stored = pa.ipc.open_file(file, options=options).get_batch(0).column(0)
        parts.append(pl.Series(stored[max(-side.start, 0) : rows - side.start]).cast(dtype))
    return pl.concat(parts)
