"""Decoding a partition into a Polars frame whose types are the same for every partition."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rareselect.errors import DataError
from rareselect.source.dataset import Extent, Partition, Source, column_dtype
from rareselect.source.files import DataFile
from rareselect.source.frames import Frame, without_views
from rareselect.source.schema import is_binary, leaves_of, open_parquet
from rareselect.source.sides import read_side_columns

_BATCH_ROWS = 2**16
_GLANCE_ROWS, _GLANCE_FILES = 256, 3
_SHORT_TEXT = 64  # bytes
_EXACT_DIGITS = 15
_UTF8 = (
    r"^(?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]"
    r"|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]"
    r"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2})*$"
)

Positions = NDArray[np.int64]
# Is shown every decoded batch of a partition, with the position of the batch's first row.
Observer = Callable[[int, pa.Table], None]


def read_partition(
    partition: Partition,
    columns: Sequence[str],
    rows: NDArray[np.integer] | None = None,
    observe: Observer | None = None,
) -> pl.DataFrame:
    """Read `columns` at the positions `rows` within the partition, in that order; by default, all.

    A column that a file lacks is null in that file's rows. `observe` sees the rows that
    are not wanted too.
    """
    if joined := {name for side in partition.sides for name in side.columns} & set(columns):
        return _read_with_sides(partition, columns, joined, rows, observe)
    dtypes = {name: column_dtype(partition.columns, name) for name in columns}
    wanted, order = _ascending(rows, partition.rows)
    if not dtypes:
        return pl.DataFrame(height=partition.rows if rows is None else len(rows))
    parts: dict[str, list[pl.Series]] = {name: [] for name in dtypes}
    start = 0
    for extent in partition.extents:
        positions = None if wanted is None else _within(wanted, start, extent.rows)
        height = extent.rows if positions is None else len(positions)
        if height or observe:
            stored = _read_extent(extent, list(dtypes), positions, start, observe)
        start += extent.rows
        if not height:
            continue
        folders = extent.file.hive_values
        for name, dtype in dtypes.items():
            try:
                if name in stored:
                    series = _convert(stored[name], dtype, partition.columns[name].offset)
                else:
                    series = _constant(folders.get(name), dtype, height)
            except (pa.ArrowInvalid, pl.exceptions.PolarsError, ValueError) as error:
                raise DataError(
                    f'Column "{name}" of "{extent.file.name}" cannot be read as {dtype}: '
                    f"{str(error).splitlines()[0]}. Export it again with one type in every file."
                ) from error
            parts[name].append(series)
    return pl.DataFrame({name: _join(parts[name], dtypes[name], order) for name in dtypes})


def long_text_bytes(source: Source, columns: Iterable[str]) -> int:
    """Estimate the bytes that a row holds in long texts, from the first rows of a few files.

    A footer cannot say, because it counts a text that repeats only once.
    """
    known = source.columns
    texts = {name for name in columns if name in known and known[name].dtype == pl.String}
    filled = [k for k, groups in enumerate(source.group_rows) if sum(groups)]
    longest = 0
    for k in filled[:: max(1, -(-len(filled) // _GLANCE_FILES))] if texts else ():
        group, rows = next(each for each in enumerate(source.group_rows[k]) if each[1])
        extent = Extent(source.files[k], range(group, group + 1), 0, min(rows, _GLANCE_ROWS), True)
        read = _read_extent(extent, sorted(texts), None, 0, None).values()
        plain = (c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in read)
        widths = (without_views(column).nbytes // extent.rows for column in plain)
        longest = max(longest, sum(width for width in widths if width > _SHORT_TEXT))
    return longest


def _read_with_sides(
    partition: Partition,
    columns: Sequence[str],
    joined: set[str],
    rows: NDArray[np.integer] | None,
    observe: Observer | None,
) -> pl.DataFrame:
    """Read the files' own columns, and then each joined one, which `observe` sees as a batch."""
    own = [name for name in columns if name not in joined]
    found = read_partition(partition, own, rows, observe).to_dict()
    wanted = None if rows is None else pa.array(rows)
    for name, pieces in read_side_columns(partition.sides, sorted(joined), partition.rows):
        # The pieces may differ in the width of their integers.
        tables = [pa.table({name: piece}) for piece in pieces]
        table = pa.concat_tables(tables, promote_options="permissive")
        if observe:
            observe(0, table)
        values = table.column(0) if wanted is None else table.column(0).take(wanted)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        found[name] = pl.Series(values).cast(column_dtype(partition.columns, name))
    return pl.DataFrame({name: found[name] for name in columns})


def _ascending(
    rows: NDArray[np.integer] | None, height: int
) -> tuple[Positions | None, Positions | None]:
    """Return the sorted positions, and the order that undoes the sort if there was one."""
    if rows is None:
        return None, None
    wanted = np.asarray(rows, dtype=np.int64)
    if len(wanted) and (wanted.min() < 0 or wanted.max() >= height):
        raise IndexError(f"Row positions must lie in [0, {height}).")
    if (wanted[1:] >= wanted[:-1]).all():
        return wanted, None
    distinct, order = np.unique(wanted, return_inverse=True)
    return distinct, order


def _within(positions: Positions, start: int, rows: int) -> Positions:
    """Return the sorted positions that fall in a run of rows, counted from its start."""
    first, last = np.searchsorted(positions, [start, start + rows])
    return positions[first:last] - start


def _join(parts: list[pl.Series], dtype: pl.DataType, order: Positions | None) -> pl.Series:
    series = parts[0] if parts else pl.Series(dtype=dtype)
    for part in parts[1:]:  # `pl.concat` would plan and run a query for each column
        series.append(part)
    return series if order is None else series.gather(order)


def _read_extent(
    extent: Extent,
    columns: list[str],
    positions: Positions | None,
    start: int,
    observe: Observer | None,
) -> dict[str, pa.ChunkedArray]:
    """Return those of `columns` that the extent has, at `positions` or else in every row.

    `start` is the position of the extent's first row in its partition, which `observe` is told.
    """
    if isinstance(extent.file, Frame):
        piece = extent.file.piece(extent.groups.start, extent.start, extent.rows)
        return _read_frame(piece, columns, positions, start, observe)
    return _read_file(extent.file, extent, columns, positions, start, observe)


def _read_frame(
    frame: Frame,
    columns: list[str],
    positions: Positions | None,
    start: int,
    observe: Observer | None,
) -> dict[str, pa.ChunkedArray]:
    found = {name: frame.columns[name] for name in columns if name in frame.columns}
    if found and (observe or positions is not None):
        table = _without_views(pa.table(found))
        if observe:
            observe(start, table)
        taken = table if positions is None else table.take(positions)
        return dict(zip(found, taken.columns, strict=True))
    # Polars holds text as views too, so it can share a whole column of them.
    return {n: c if c.type == pa.string_view() else without_views(c) for n, c in found.items()}


def _read_file(
    file: DataFile,
    extent: Extent,
    columns: list[str],
    positions: Positions | None,
    start: int,
    observe: Observer | None,
) -> dict[str, pa.ChunkedArray]:
    if file.only is not None:
        columns = [name for name in columns if name in file.only]
        if not columns:
            return {}
    with file.open() as handle:
        parquet = open_parquet(handle, streamed=extent.is_cut)
        names = set(parquet.schema_arrow.names)
        present = [name for name in columns if name in names]
        if not present:
            return {}
        if positions is not None and (coded := _few_texts(parquet.metadata, extent, present)):
            options = {"metadata": parquet.metadata, "read_dictionary": coded}
            parquet = open_parquet(handle, streamed=extent.is_cut, **options)
        taken = []
        for at, batch in _decode(parquet, extent, present, whole=positions is None):
            if observe:
                observe(start + at, batch)
            if positions is None:
                taken.append(batch)
                continue
            taken.append(batch.take(_within(positions, at, batch.num_rows)))
            if not observe and at + batch.num_rows > positions[-1]:
                break
        table = pa.concat_tables(taken)
        table.validate(full=True)
    return {name: table.column(name) for name in present}


def _few_texts(metadata: pq.FileMetaData, extent: Extent, columns: list[str]) -> list[str]:
    """Name the text columns that have few distinct values.

    These are read as dictionary codes, so that only the wanted rows are turned into text.
    """
    group, wanted = metadata.row_group(extent.groups.start), set(columns)
    chunks = (group.column(k) for k, leaf in enumerate(leaves_of(metadata)) if leaf.path in wanted)
    return [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.physical_type == "BYTE_ARRAY"
        and chunk.has_dictionary_page
        and chunk.total_uncompressed_size < group.num_rows
    ]


def _decode(
    parquet: pq.ParquetFile, extent: Extent, columns: list[str], *, whole: bool
) -> Iterator[tuple[int, pa.Table]]:
    """Yield the extent's rows, each batch with the position of its first row.

    Unless they are wanted `whole`, the batches are small, so they are never all in memory.
    """
    batches: Iterable[pa.Table]
    if whole and not extent.is_cut:
        batches = [parquet.read_row_groups(extent.groups, columns, use_threads=False)]
    else:
        batches = (
            pa.Table.from_batches([batch])
            for batch in parquet.iter_batches(
                min(_BATCH_ROWS, max(extent.rows, _GLANCE_ROWS)),
                extent.groups,
                columns,
                use_threads=False,
            )
        )
    at = -extent.start
    for batch in batches:
        if at + batch.num_rows > 0:
            rows = batch.slice(max(-at, 0), extent.rows - max(at, 0))
            yield max(at, 0), _without_views(rows)
        at += batch.num_rows
        if at >= extent.rows:
            return
    raise DataError(
        f'"{extent.file.name}" is damaged: it holds fewer rows than its footer says. '
        "Export it again."
    )


def _without_views(table: pa.Table) -> pa.Table:
    return pa.table([without_views(column) for column in table.columns], table.column_names)


def _constant(text: str | None, dtype: pl.DataType, height: int) -> pl.Series:
    """Return a folder's value, in the type that other files give the column; or nulls."""
    value: object = text
    if text is not None and dtype.is_temporal():
        value = dt.datetime.fromisoformat(text)
    elif text is not None and dtype == pl.Boolean:
        value = pa.scalar(text).cast(pa.bool_()).as_py()
    one = pl.Series([value])
    if isinstance(dtype, pl.Datetime) and one.dtype == pl.Datetime("us"):
        one = one.dt.replace_time_zone(dtype.time_zone)
    return one.cast(dtype).new_from_index(0, height)


def _convert(array: pa.ChunkedArray, dtype: pl.DataType, offset: str | None) -> pl.Series:
    if array.null_count == len(array):
        return _constant(None, dtype, len(array))
    if isinstance(array.type, pa.BaseExtensionType):
        array = pa.chunked_array([chunk.storage for chunk in array.chunks])
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if is_binary(array.type):
        return _binary_text(array)
    if pa.types.is_decimal(array.type):
        array = _decimal(array, dtype)
    elif pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    elif isinstance(dtype, pl.Datetime):
        return _timestamps(array, dtype, offset)
    series = pl.Series(array)
    return series if series.dtype == dtype else series.cast(dtype)


def _decimal(array: pa.ChunkedArray, dtype: pl.DataType) -> pa.ChunkedArray:
    """Give the nearest float, which Arrow's own cast can miss: 0.3 must equal the literal 0.3."""
    precision, scale = array.type.precision, array.type.scale
    if dtype == pl.Int64:
        return array.cast(pa.decimal128(38, 0)).cast(pa.int64())
    if dtype == pl.Int128:
        return array.cast(pa.decimal128(38, 0))
    if precision > _EXACT_DIGITS:
        return array.cast(pa.large_string())
    digits = [
        chunk.view(pa.decimal128(precision, 0)).cast(pa.int64())
        for chunk in array.cast(pa.decimal128(precision, scale)).chunks
    ]
    return pc.divide(pa.chunked_array(digits).cast(pa.float64()), 10.0**scale)


def _timestamps(array: pa.ChunkedArray, dtype: pl.Datetime, offset: str | None) -> pl.Series:
    if pa.types.is_date(array.type):
        midnights = pl.Series(array).cast(pl.Datetime("us"))
        return midnights.dt.replace_time_zone(dtype.time_zone, ambiguous="earliest")
    if offset:
        array = pc.local_timestamp(array)
    options = pc.CastOptions(pa.timestamp("us"), allow_time_truncate=True)
    return pl.Series(array.cast(options=options).cast(pa.int64())).cast(dtype)


def _binary_text(array: pa.ChunkedArray) -> pl.Series:
    """Return distinct text for distinct bytes: a UUID, UTF-8 as it is, or else hex digits."""
    plain = array.cast(pa.large_binary())
    digits = pl.Series(plain).bin.encode("hex")
    if array.type == pa.binary(16):
        return digits.str.replace(r"^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    text = pc.if_else(pc.match_substring_regex(plain, _UTF8), plain, None)
    return pl.Series(text.cast(pa.large_string())).fill_null("\\x" + digits)
