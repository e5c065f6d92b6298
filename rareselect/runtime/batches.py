"""Write frames through Arrow: as work files of numbered batches, or at last as Parquet.

Work files stay in memory while their store has room, and are written once it is full. Only the
first of them are left uncompressed.
"""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from rareselect.runtime import store

ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)
COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_SPELT_OUT: Any = {pl.Categorical: pl.String, pl.List(pl.Categorical): pl.List(pl.String)}
_SMALL_FILE = 2**18  # bytes
_GROUP_ROWS = 2**18
_PLAIN_SHARE = 1 / 3  # of the room in memory


def write(
    location: str,
    frame: pl.DataFrame,
    counts: Sequence[int],
    notes: Mapping[bytes, bytes] | None = None,
) -> None:
    """Write a frame as batches of so many rows each. The `notes` go into its schema."""
    table = store.portable(frame).to_arrow()
    whole = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    rows = pa.record_batch(whole, schema=table.schema.with_metadata(notes or {}))

    def write_to(sink: Any, options: pa.ipc.IpcWriteOptions | None = None) -> Any:
        with pa.ipc.new_file(sink, rows.schema, options=options) as writer:
            for count, end in zip(counts, accumulate(counts), strict=True):
                writer.write_batch(rows.slice(end - count, count))
        return sink

    if store.has_room(location, rows.nbytes, _PLAIN_SHARE):
        contents = pa.allocate_buffer(write_to(pa.MockOutputStream()).size())
        write_to(pa.FixedSizeBufferWriter(contents))
        store.hold(location, contents)
    elif store.has_room(location, rows.nbytes):
        store.hold(location, pa.py_buffer(write_to(io.BytesIO(), COMPRESSED).getvalue()))
    else:
        with store.writing(location) as file:
            write_to(file, COMPRESSED)


def write_as_parquet(location: str, frame: pl.DataFrame) -> None:
    """Write a result for users, whose readers will see each Categorical as plain text.

    Parquet stores such a column as codes anyway, so spelling it out first would double the time.
    """
    frame = store.portable(frame)
    table, shown = frame.to_arrow(), frame.clear().cast(_SPELT_OUT).to_arrow().schema
    options = {"compression": "zstd", "store_schema": False, "dictionary_pagesize_limit": 2**16}
    with store.writing(location) as file, pq.ParquetWriter(file, table.schema, **options) as writer:
        writer.write_table(table, _GROUP_ROWS)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(shown.serialize())})


@contextmanager
def opened(location: str) -> Iterator[pa.ipc.RecordBatchFileReader]:
    with store.reading(location) as file:
        # Arrow reads a footer from disk on another thread, which costs more than a small file does.
        is_small = isinstance(file, pa.OSFile) and file.size() <= _SMALL_FILE
        yield pa.ipc.open_file(file.read_buffer() if is_small else file, options=ONE_THREAD)


def read(location: str, number: int) -> pa.Table:
    """Read one batch."""
    with opened(location) as reader:
        return pa.Table.from_batches([reader.get_batch(number)])


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """Put tables end to end. Each may have narrowed its integers, or coded its texts, or not."""
    if any(table.schema != tables[0].schema for table in tables):
        mixed = {f.name for table in tables for f in table.schema if f.type == pa.large_string()}
        tables = [_decoded(table, mixed) for table in tables]
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks()


def _decoded(table: pa.Table, names: set[str]) -> pa.Table:
    fields = [pa.field(f.name, pa.large_string()) if f.name in names else f for f in table.schema]
    return table.cast(pa.schema(fields)) if names else table


def as_frame(tables: Sequence[pa.Table]) -> pl.DataFrame:
    frame = pl.DataFrame(stacked(tables))
    return (
        frame.cast({store.WIDE_INTEGER: pl.Int128}) if store.WIDE_INTEGER in frame.dtypes else frame
    )
