"""Each column's share of nulls in each period, counted while the columns are decoded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from rareselect.panel.calendar import Calendar
from rareselect.panel.rows import NO_PERIOD
from rareselect.panel.summary import DataSummary
from rareselect.runtime import exchange, store
from rareselect.source.reader import Observer
from rareselect.source.values import Column, numeric_codes
from rareselect.stats.arrays import Flags

_FEW_LEVELS = 128


@dataclass(frozen=True)
class NullCounter:
    """Counts the values of `columns` by period, into small files in `folder`.

    The folder `periods` has a file for each partition, with the period of each of its rows.
    """

    columns: Mapping[str, Column]
    calendar: Calendar
    periods: str
    folder: str

    @contextmanager
    def observer(self, partition: int, batch: int) -> Iterator[Observer]:
        """Yield a function to show the partition's rows to, and then save what it counted."""
        stored = exchange.load(f"{self.periods}/{partition}.arrow").to_series()
        period = stored.cast(pl.Int64).fill_null(NO_PERIOD).to_numpy()
        lines, counts = len(self.calendar) + 1, dict[str, np.ndarray]()  # line 0 is for no period

        def observe(start: int, table: pa.Table) -> None:
            here = period[start : start + table.num_rows]
            is_uniform = len(here) and here.min() == here.max()
            line = self.calendar.place(here[:1] if is_uniform else here) + 1
            every = np.bincount(line, minlength=lines) * (len(here) if is_uniform else 1)
            for name in self.columns.keys() & set(table.column_names):
                absent = _absent(table.column(name), self.columns[name])
                found = counts.setdefault(name, np.zeros(lines, np.int64))
                found += every
                if absent is not None and is_uniform:
                    found[line[0]] -= np.count_nonzero(absent)
                elif absent is not None:
                    found -= np.bincount(line[absent], minlength=lines)

        yield observe
        values = np.concatenate([np.zeros(0, np.int64), *(found[1:] for found in counts.values())])
        names = pl.Series(np.repeat(list(counts), lines - 1).tolist(), dtype=pl.String)
        line = np.tile(np.arange(lines - 1), len(counts))
        table = pl.DataFrame({"column": names, "line": line, "values": values})
        exchange.save(f"{self.folder}/{partition}-{batch}.arrow", table.filter(values > 0))

    def table(self, summary: DataSummary) -> pl.DataFrame:
        """Return data_nulls.parquet. A column that a file lacks is null in that file's rows."""
        files = [f"{self.folder}/{name}" for name in store.names(self.folder) if name[0] != "."]
        lines = (
            summary.table().select("period", "rows").with_row_index("line").cast({"line": pl.Int64})
        )
        table = pl.DataFrame({"column": list(self.columns)}, {"column": pl.String}).join(
            lines, how="cross"
        )
        counted = pl.DataFrame(schema={"column": pl.String, "line": pl.Int64, "values": pl.Int64})
        if files:
            counted = exchange.receive(files, 0).group_by("column", "line").sum()
        table = table.join(counted, ["column", "line"], how="left").sort("column", "line")
        nulls = pl.col("rows") - pl.col("values").fill_null(0)
        return table.select(
            "period", "column", "rows", nulls=nulls, null_share=nulls / pl.col("rows")
        )


def _absent(values: pa.ChunkedArray, column: Column) -> Flags | None:
    """Mark the nulls, NaNs, blank texts and missing codes, or return None if there can be none."""
    if pa.types.is_dictionary(values.type):
        levels = (chunk.dictionary for chunk in values.chunks)
        if not values.null_count and all(_all_present(each, column) for each in levels):
            return None
        flags = []
        for chunk in values.chunks:
            blank = _absent(pa.chunked_array([chunk.dictionary]), column)
            marks = pa.array(np.zeros(len(chunk.dictionary), bool) if blank is None else blank)
            flags.append(
                marks.take(chunk.indices).fill_null(True) if marks.true_count else chunk.is_null()
            )
        return pa.chunked_array(flags, pa.bool_()).to_numpy()
    if values.type in (pa.string(), pa.large_string()):
        words = ["", *(str(code).strip().removesuffix(".0") for code in column.missing_codes)]
        is_word = pc.is_in(pc.utf8_trim_whitespace(values), pa.array(words, values.type))
        return pc.or_(is_word, values.is_null()).to_numpy()
    if pa.types.is_floating(values.type) or (
        column.missing_codes and pa.types.is_integer(values.type)
    ):
        numbers = values.to_numpy()
        codes = numeric_codes(column.missing_codes, pl.Float64()) if column.missing_codes else []
        present = np.isfinite(numbers)
        for code in codes:
            present &= numbers != np.float64(code)
        return None if present.all() else ~present
    return values.is_null().to_numpy() if values.null_count else None


def _all_present(levels: pa.Array, column: Column) -> bool:
    """Say whether a dictionary is a few texts, none of which means missing."""
    is_few = levels.type == pa.string() and len(levels) <= _FEW_LEVELS
    return is_few and _are_present(tuple(levels.cast(pa.binary()).to_pylist()), column)


@lru_cache(maxsize=256)
def _are_present(levels: tuple[bytes | None, ...], column: Column) -> bool:
    absent = _absent(pa.chunked_array([pa.array(levels, pa.binary()).view(pa.string())]), column)
    return absent is None or not absent.any()
