"""Decoding a partition into a Polars frame whose types are the same for every partition."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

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
_GLANCE_ROWS, _GLANCES = 256, 5
_SEARCH_ROWS = 2**12
_SHORT_TEXT = 64  # bytes
_MOST_LEVELS = 256
_EXACT_DIGITS = 15
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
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
    *,
    narrow: bool = False,
) -> pl.DataFrame:
    """Read `columns` at the positions `rows` within the partition, in that order; by default, all.

    A column that a file lacks is null in that file's rows. `observe` sees the rows that
    are not wanted too. With `narrow`, integers may keep the width that the files gave them, and a
    text with few values may be a Categorical.
    """
    if joined := {name for side in partition.sides for name in side.columns} & set(columns):
        return _read_with_sides(partition, columns, joined, rows, observe, narrow)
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
            stored = _read_extent(extent, list(dtypes), positions, start, observe, narrow)
        start += extent.rows
        if not height:
            continue
        folders = extent.file.hive_values
        for name, dtype in dtypes.items():
            try:
                if name in stored and narrow and _is_narrow(stored[name], dtype):
                    series = pl.Series(stored[name])
                elif name in stored:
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


def read_coded(partition: Partition, name: str) -> tuple[NDArray[np.integer], pl.Series]:
    """Read a column as each row's position among some values, which may include null and repeats.

    Text that a file holds as a dictionary is never spelt out row by row.
    """
    dtype = column_dtype(partition.columns, name)
    codes, values, start = [np.zeros(0, np.int32)], [pl.Series(dtype=dtype)], 0
    for extent in partition.extents:
        for found, distinct in _coded_pieces(Partition((extent,), partition.columns), name):
            codes.append(found.astype(np.int32, copy=False) + start)
            values += [distinct, distinct.clear(1)]
            start += len(distinct) + 1
    return np.concatenate(codes), pl.concat(values).alias(name)


def _coded_pieces(partition: Partition, name: str) -> Iterator[tuple[Positions, pl.Series]]:
    """Yield runs of one extent's rows as positions among some values. A null is just past those."""
    (extent,) = partition.extents
    if isinstance(extent.file, DataFile) and partition.columns[name].dtype == pl.String:
        stored = _read_extent(extent, [name], None, 0, None, coded=True).get(name)
        if stored is not None and getattr(stored.type, "value_type", None) in _TEXT_TYPES:
            for each in stored.chunks:
                found = each.indices.cast(pa.int32()).fill_null(len(each.dictionary))
                yield found.to_numpy(), pl.Series(each.dictionary)
            return
    plain = read_partition(partition, [name]).to_series().alias("")
    distinct = plain.drop_nulls().unique()
    numbers = pl.int_range(len(distinct), eager=True)
    yield plain.replace_strict(distinct, numbers, default=len(distinct)).to_numpy(), distinct


def long_text_bytes(source: Source, columns: Iterable[str]) -> int:
    """Estimate the bytes that a row holds in long texts, where those are longest."""
    return sum(long_texts(source, columns).values())


def long_texts(source: Source, columns: Iterable[str]) -> dict[str, int]:
    """Return the columns of long texts, each with the mean bytes of a text that is not null.

    A footer cannot say, because it counts a text that repeats only once. So this looks at a few
    row groups, from the first to the last: a note may be null until some month.
    """
    known = source.columns
    texts = {name for name in columns if name in known and known[name].dtype == pl.String}
    widths = dict.fromkeys(texts, 0)
    for extent in glanced_groups(source) if texts else ():
        for name, width in _text_widths(extent, sorted(texts)):
            widths[name] = max(widths[name], width)
    return {name: width for name, width in widths.items() if width > _SHORT_TEXT}


def glanced_groups(source: Source) -> list[Extent]:
    """Return a few row groups, from the first to the last, to be read only as far as needed."""
    groups = [
        Extent(file, range(group, group + 1), 0, rows, True)
        for file, sizes in zip(source.files, source.group_rows, strict=True)
        for group, rows in enumerate(sizes)
        if rows
    ]
    places = np.linspace(0, len(groups) - 1, _GLANCES * bool(groups), dtype=int)
    return [groups[place] for place in np.unique(places)]


def _text_widths(extent: Extent, names: list[str]) -> Iterator[tuple[str, int]]:
    """Measure the first texts of each column in a row group, however many nulls precede them."""
    first = _read_extent(replace(extent, rows=min(extent.rows, _GLANCE_ROWS)), names, None, 0, None)
    for name, column in first.items():
        if column.null_count == len(column):
            column = _first_values(extent, name)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if len(filled := without_views(column).drop_null()):
            yield name, filled.nbytes // len(filled)


def _first_values(extent: Extent, name: str) -> pa.ChunkedArray:
    """Return some of the first values of a column that are not null, or none if it has none."""
    if isinstance(extent.file, Frame):
        column = extent.file.piece(extent.groups.start, 0, extent.rows).columns[name]
        return column.slice(max(0, pc.index(column.is_valid(), True).as_py()), _GLANCE_ROWS)
    with extent.file.open() as handle:
        parquet = open_parquet(handle, streamed=True)
        for batch in parquet.iter_batches(_SEARCH_ROWS, extent.groups, [name], use_threads=False):
            if batch.column(0).null_count < batch.num_rows:
                return pa.chunked_array([batch.column(0)])
    return pa.chunked_array([], pa.string())


def _read_with_sides(
    partition: Partition,
    columns: Sequence[str],
    joined: set[str],
    rows: NDArray[np.integer] | None,
    observe: Observer | None,
    narrow: bool,
) -> pl.DataFrame:
    """Read the files' own columns, and then each joined one, which `observe` sees as a batch."""
    own = [name for name in columns if name not in joined]
    found = read_partition(partition, own, rows, observe, narrow=narrow).to_dict()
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


def _is_narrow(array: pa.ChunkedArray, dtype: pl.DataType) -> bool:
    """Say whether a column is stored in a smaller form of its type, which Polars can hold too."""
    stored = array.type
    if dtype == pl.String and pa.types.is_dictionary(stored):
        has_few = all(len(chunk.dictionary) <= _MOST_LEVELS for chunk in array.chunks)
        return has_few and stored.value_type in (pa.string(), pa.large_string())
    return dtype == pl.Int64 and pa.types.is_signed_integer(stored)


def _join(parts: list[pl.Series], dtype: pl.DataType, order: Positions | None) -> pl.Series:
    if len({part.dtype for part in parts}) > 1:
        parts = [part.cast(dtype) for part in parts]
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
    coded: bool = False,
) -> dict[str, pa.ChunkedArray]:
    """Return those of `columns` that the extent has, at `positions` or else in every row.

    `start` is the position of the extent's first row in its partition, which `observe` is told.
    """
    if isinstance(extent.file, Frame):
        piece = extent.file.piece(extent.groups.start, extent.start, extent.rows)
        return _read_frame(piece, columns, positions, start, observe)
    coded = coded or positions is not None
    return _read_file(extent.file, extent, columns, positions, start, observe, coded)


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
    coded: bool,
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
        if coded and (texts := _few_texts(parquet.metadata, extent, present)):
            options = {"metadata": parquet.metadata, "read_dictionary": texts}
            parquet = open_parquet(handle, streamed=extent.is_cut, **options)
        taken = []
        for at, batch in _decode(parquet, extent, present, whole=positions is None):
            if observe:
                observe(start + at, batch)
            if positions is None:
                taken.append(batch)
                continue
            taken.append(batch.take(_indices(_within(positions, at, batch.num_rows))))
            if not observe and at + batch.num_rows > positions[-1]:
                break
        table = pa.concat_tables(taken)
        table.validate(full=True)
    return {name: table.column(name) for name in present}


def _indices(positions: Positions) -> pa.Array:
    """Wrap the positions for Arrow. `pa.array` would first import pandas, where it is installed."""
    return pa.Array.from_buffers(pa.int64(), len(positions), [None, pa.py_buffer(positions)])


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
    deleted = extent.file.deleted if isinstance(extent.file, DataFile) else None
    if whole and not extent.is_cut and not deleted:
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
    if deleted:
        batches = deleted.live_rows(map(_without_views, batches), parquet.metadata, extent.groups)
    at = -extent.start
    for batch in batches:
        if batch.num_rows and at + batch.num_rows > 0:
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
    if dtype == pl.Duration:
        return _durations(array)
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


def _durations(array: pa.ChunkedArray) -> pl.Series:
    """Parquet's own INTERVAL holds months, days and milliseconds. A month counts as 30 days."""
    if not is_binary(array.type):
        options = pc.CastOptions(pa.duration("us"), allow_time_truncate=True)
        return pl.Series(array.cast(options=options))
    packed = pl.Series(array.cast(pa.large_binary()))
    months, days, milliseconds = (
        packed.bin.slice(start, 4).bin.reinterpret(dtype=pl.Int32).cast(pl.Int64)
        for start in (0, 4, 8)
    )
    return (((30 * months + days) * 86_400_000 + milliseconds) * 1000).cast(pl.Duration("us"))


def _binary_text(array: pa.ChunkedArray) -> pl.Series:
    """Return distinct text for distinct bytes: a UUID, UTF-8 as it is, or else hex digits."""
    plain = array.cast(pa.large_binary())
    digits = pl.Series(plain).bin.encode("hex")
    if array.type == pa.binary(16):
        return digits.str.replace(r"^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    text = pc.if_else(pc.match_substring_regex(plain, _UTF8), plain, None)
    return pl.Series(text.cast(pa.large_string())).fill_null("\\x" + digits)
