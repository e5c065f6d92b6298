"""A table in memory as Arrow columns, whichever library holds it.

Columns share memory with the caller's frame wherever Arrow's layout allows. From here on a frame
is treated as one file: the same code settles its types, divides it and converts its values.
"""

import datetime as dt
import hashlib
import numbers
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from rareselect.errors import DataError
from rareselect.runtime.store import WIDE_INTEGER

_Number = numbers.Real | Decimal | np.bool_

_GROUP_ROWS = 2**16
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


@dataclass(frozen=True)
class Unconverted:
    """A column that has no Arrow type. `holds` names what is in it, such as "int and str".

    A column that `is_mixed` has values of several types. If those are only numbers and text, then
    `text` has them all as text.
    """

    holds: str
    is_mixed: bool = False
    text: Any = None


@dataclass(frozen=True, eq=False)
class Frame:
    """A frame, or a run of its rows. `name` is what messages call it, such as "the frame".

    `types` has every column, and `columns` the values of those that could be read. `repeated`
    holds the names that more than one column has.
    """

    name: str
    rows: int
    types: Mapping[str, pa.DataType] = field(repr=False)
    columns: Mapping[str, pa.ChunkedArray] = field(repr=False)
    repeated: frozenset[str] = frozenset()
    unconverted: Mapping[str, Unconverted] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, name: str, rows: int, found: Sequence[tuple[str, Any]]) -> Self:
        """Build a frame from named columns, each an Arrow array or `Unconverted`."""
        types, columns, unconverted = {}, {}, {}
        for column, values in found:
            if isinstance(values, Unconverted):
                unconverted[column], values = replace(values, text=None), values.text
            types[column] = pa.null() if values is None else values.type
            if values is not None and not pa.types.is_nested(values.type):
                is_chunked = isinstance(values, pa.ChunkedArray)
                columns[column] = values if is_chunked else pa.chunked_array([values])
        counts = Counter(column for column, _ in found)
        repeated = frozenset(column for column in counts if counts[column] > 1)
        return cls(name, rows, types, columns, repeated, unconverted)

    @property
    def group_rows(self) -> tuple[int, ...]:
        """Return the lengths of the runs of rows that stand in for a file's row groups."""
        return tuple(min(_GROUP_ROWS, self.rows - at) for at in range(0, self.rows, _GROUP_ROWS))

    @property
    def hive_values(self) -> dict[str, str | None]:
        """A frame has no `key=value` folders above it."""
        return {}

    @property
    def identity(self) -> dict[str, Any]:
        """Describe the frame for a manifest, with the keys that a file has."""
        size = sum(column.nbytes for column in self.columns.values())
        return {"path": self.name, "size": size, "modified": ""}

    @cached_property
    def version(self) -> str:
        """Return a digest of the names, types and values. It costs one pass over the frame."""
        layout = (self.rows, [(name, str(stored)) for name, stored in self.types.items()])
        digest = hashlib.sha256(repr((layout, sorted(self.repeated))).encode())
        for column in self.columns.values():
            for start in range(0, self.rows, _GROUP_ROWS):
                digest.update(_packed(column.slice(start, _GROUP_ROWS)))
        return digest.hexdigest()

    def piece(self, group: int, start: int, rows: int) -> "Frame":
        """Return `rows` rows, from row `start` of a row group, without copying them."""
        first = group * _GROUP_ROWS + start
        if (first, rows) == (0, self.rows):
            return self
        columns = {name: column.slice(first, rows) for name, column in self.columns.items()}
        return replace(self, rows=rows, columns=columns)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only these rows. Arrow would pickle all of the memory that they were cut from."""
        return vars(self) | {"columns": {name: _packed(c) for name, c in self.columns.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        packed = state["columns"].items()
        columns = {name: pa.ipc.open_stream(each).read_all().column(0) for name, each in packed}
        vars(self).update(state, columns=columns)


def without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give text and bytes their plain types, because Arrow cannot take rows from its view types."""
    if plain := _VIEWS.get(getattr(column.type, "storage_type", column.type)):
        chunks = [getattr(chunk, "storage", chunk).cast(plain) for chunk in column.chunks]
        return pa.chunked_array(chunks, plain)
    return column


def _packed(column: pa.ChunkedArray) -> pa.Buffer:
    """Serialise a column's own values, without the dictionary or the text that it shares."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    table, sink = pa.table({"": without_views(column)}).combine_chunks(), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def as_frame(data: Any, name: str) -> Frame:
    """Take a Polars, pandas or Arrow table, or anything that `polars.DataFrame` takes."""
    return data if isinstance(data, Frame) else Frame.of(name, *columns_of(data, name))


def is_table(data: Any) -> bool:
    """Say whether `data` is a Polars, pandas or Arrow table that holds its rows."""
    return _is_pandas(data) or isinstance(data, pl.DataFrame | pa.Table | pa.RecordBatch)


def columns_of(data: Any, name: str) -> tuple[int, list[tuple[str, Any]]]:
    """Return a table's number of rows, and its named columns as `Frame.of` takes them."""
    if _is_pandas(data):
        return len(data), list(_pandas_columns(data))
    if isinstance(data, pa.Table | pa.RecordBatch):
        columns = zip(data.column_names, map(_from_arrow, data.columns), strict=True)
        return data.num_rows, list(columns)
    frame = _as_polars(data, name)
    return frame.height, [(series.name, _from_polars(series)) for series in frame.get_columns()]


def collected(data: Any, name: str) -> Any:
    """Collect a lazy frame, and return anything else as it is."""
    return _as_polars(data, name) if isinstance(data, pl.LazyFrame) else data


def own_columns(data: Any, names: Collection[str]) -> dict[str, pl.Series]:
    """Return those of the named columns that a frame has, in its own types and with its padding."""
    if isinstance(data, pl.DataFrame):
        return {name: data.get_column(name) for name in names if name in data.columns}
    if _is_pandas(data):  # so that the other columns are not converted again
        data = data.loc[:, [str(name) in names for name in data.columns]]
    columns = as_frame(data, "the frame").columns
    return {name: pl.Series(columns[name]) for name in names if name in columns}


def from_numpy(values: np.ndarray) -> Any:
    """Convert a one-dimensional array to a column as `Frame.of` takes it. NaN becomes null."""
    if values.dtype == object:
        return _from_objects(values)
    try:
        native = values.astype(values.dtype.newbyteorder("="), copy=False)
        return pa.array(native, from_pandas=True)
    except pa.ArrowException:
        return Unconverted(str(values.dtype))


def _is_pandas(data: Any) -> bool:
    pandas = sys.modules.get("pandas")  # only a caller that has imported it can pass its frames
    return pandas is not None and isinstance(data, pandas.DataFrame)


def _as_polars(data: Any, name: str) -> pl.DataFrame:
    if isinstance(data, pl.DataFrame):
        return data
    if isinstance(data, pl.LazyFrame):
        try:
            return data.collect()
        except pl.exceptions.PolarsError as error:
            raise DataError(f"Polars cannot collect {name}: {_first_line(error)}") from error
    refusal = (
        f"Cannot read a value of type {type(data).__name__} as {name}. Pass a Polars, pandas or "
        "Arrow table, or the path of Parquet files."
    )
    if data is None or isinstance(data, str | bytes):
        raise DataError(refusal)
    try:
        return pl.DataFrame(data)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        cause = f" Polars says: {_first_line(error)}" if isinstance(data, Mapping | list) else ""
        raise DataError(refusal + cause) from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _from_arrow(column: Any) -> Any:
    """Undo the encodings that a Parquet file would not keep."""
    if getattr(column.type, "extension_name", None) == "pandas.period":
        return _from_pandas_column(column.to_pandas())
    if pa.types.is_run_end_encoded(column.type):
        return pc.run_end_decode(column)
    if pa.types.is_dictionary(column.type) and (plain := _VIEWS.get(column.type.value_type)):
        return column.cast(pa.dictionary(column.type.index_type, plain))
    return column


def _from_polars(series: pl.Series) -> Any:
    values = series.alias("")  # Polars would take a name such as `*` for a pattern
    if values.dtype == pl.Object:
        return _from_objects(values.to_list())
    if values.dtype.is_nested():
        return Unconverted("struct" if values.dtype == pl.Struct else "list")
    if values.dtype in (pl.Int128, pl.UInt128):
        # Arrow has no such integers. Those too long for its decimals can only be identifiers.
        decimals = values.cast(WIDE_INTEGER, strict=False)
        fits = decimals.null_count() == values.null_count()
        values = decimals if fits else values.cast(pl.String)
    table = values.to_frame().to_arrow(compat_level=pl.CompatLevel.newest())
    return _from_arrow(table.column(0))


def _pandas_columns(frame: Any) -> Iterator[tuple[str, Any]]:
    """Yield the columns, and then each named level of the index that no column is named after."""
    names = [str(name) for name in frame.columns]
    for name, (_, column) in zip(names, frame.items(), strict=True):
        yield name, _from_pandas_column(column)
    for position, level in enumerate(frame.index.names):
        if level is not None and str(level) not in names:
            yield (
                str(level),
                _from_pandas_column(frame.index.get_level_values(position).to_series()),
            )


def _from_pandas_column(column: Any) -> Any:
    """Convert a pandas Series. A Period becomes its start, and a bin of `pandas.cut` its label."""
    pandas, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        if isinstance(dtype.categories, pandas.IntervalIndex):
            column = column.cat.rename_categories(str)
        elif dtype.categories.inferred_type != "string":
            levels = _from_pandas_column(dtype.categories.to_series())
            if not isinstance(levels, Unconverted):
                codes = column.cat.codes.to_numpy()
                return levels.take(pa.array(codes, mask=codes < 0))
            column = column.astype(object)
    elif isinstance(dtype, pandas.PeriodDtype):
        column = column.dt.to_timestamp()
    elif isinstance(dtype, pandas.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype == object:
        return _from_objects(column.to_numpy())
    try:
        return _from_arrow(pa.array(column, from_pandas=True))
    except pa.ArrowException:
        return Unconverted(str(dtype))


def _from_objects(values: Any) -> Any:
    """Convert a sequence of Python objects, or say what it holds if they share no Arrow type."""
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        array = pa.array(values, from_pandas=True)
        if not pa.types.is_temporal(array.type):
            return array
        # Among dates Arrow would drop a time of day, and take a number as a count from 1970.
        kinds = set(map(type, compress(values, array.is_valid().to_pylist())))
        if len(kinds) == 1 or all(issubclass(kind, dt.datetime) for kind in kinds):
            return array
    present = [None if _is_missing(value) else value for value in values]
    kinds = {type(value) for value in present if value is not None}
    holds = " and ".join(sorted(kind.__name__ for kind in kinds))
    if not all(issubclass(kind, str | _Number) for kind in kinds):
        return Unconverted(holds, is_mixed=len(kinds) > 1)
    if not any(issubclass(kind, str) for kind in kinds):
        return _from_numbers(present, all(issubclass(kind, numbers.Integral) for kind in kinds))
    text = [v if v is None else str(v).encode(errors="backslashreplace") for v in present]
    array = pa.array(text, pa.large_string())
    is_text = all(issubclass(kind, str) for kind in kinds)
    return array if is_text else Unconverted(holds, is_mixed=True, text=array)


def _from_numbers(values: list[Any], are_whole: bool) -> Any:
    """Convert numbers that Arrow refused, as they are too large or have booleans among them."""
    if not are_whole:
        return pa.array([v if v is None else float(v) for v in values], pa.float64())
    whole = [v if v is None else int(v) for v in values]
    if all(v is None or abs(v) < 10**38 for v in whole):
        return pa.array(whole, pa.decimal128(38, 0))
    return pa.array([v if v is None else str(v) for v in whole], pa.large_string())


def _is_missing(value: Any) -> bool:
    if pandas := sys.modules.get("pandas"):
        return pandas.isna(value) is True
    return value is None or (isinstance(value, float) and value != value)
