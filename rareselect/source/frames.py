"""Columns from a table in memory, whichever library holds it."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from rareselect.errors import DataError


def frame_columns(
    frame: Any, choose: Callable[[list[str]], Sequence[str]]
) -> tuple[dict[str, pl.Series], int]:
    """Return the columns that `choose` picks from the frame's names, and the number of rows."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        flat = (frame.reset_index(levels) if levels else frame).rename(columns=str)
        return {name: _from_pandas(flat[name], name) for name in choose(list(flat))}, len(flat)
    if isinstance(frame, str | bytes) or hasattr(frame, "__fspath__"):
        raise DataError(f"score() takes a frame, and got {frame!r}. Use polars.read_parquet first.")
    rows = frame.collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
    return {name: rows.get_column(name) for name in choose(rows.columns)}, rows.height


def _from_pandas(column: Any, name: str) -> pl.Series:
    if column.ndim > 1:
        raise DataError(f'The frame has two columns named "{name}". Rename one.')
    if str(column.dtype).startswith("period"):
        column = column.dt.to_timestamp()
    try:
        return pl.Series(pa.array(column, from_pandas=True)).alias(name)
    except pa.ArrowException as error:
        raise DataError(f'Column "{name}" must hold values of one type: {error}.') from None
