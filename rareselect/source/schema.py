"""Settle one type for each column, from a frame or from the footers of files that may disagree."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, Literal

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rareselect.source.files import DataFile, not_parquet
from rareselect.source.frames import Frame

Kind = Literal["integer", "number", "boolean", "text", "date", "timestamp"]
Case = Literal["upper", "lower"]
# What a column of times counts: the ticks of a duration, or the time of day on a clock.
Unit = Literal["s", "ms", "us", "ns", "clock"]

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_PANDAS_PERIOD = "a pandas Period, stored as a bare count; convert it with .dt.to_timestamp()"
_UTC_NAMES = {"UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00", "-00:00"}


@dataclass(frozen=True)
class Reading:
    """What the values of a text column have shown it to be. `Column` describes the fields."""

    kind: Kind = "text"
    missing_codes: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()
    case: Case | None = None
    is_feature: bool = True  # false if only an expression can make sense of it


@dataclass(frozen=True)
class ColumnType:
    """How a column is read from every file.

    `kind` is None for a column that cannot be a feature, and `problem` then says why. With a kind,
    `problem` is a conflict between files. `dtype` is None for a column that cannot be read.
    `offset` is a fixed UTC offset such as +05:30, which Polars lacks: it is read as local time.
    """

    kind: Kind | None
    dtype: pl.DataType | None
    problem: str | None = None
    offset: str | None = None
    float32: bool = False  # in at least one file
    partly_text: bool = False  # the conflict is that some files hold numbers and others text
    unit: Unit | None = None
    reading: Reading | None = None


@dataclass(frozen=True)
class Footer(ABC):
    """What one file or frame says about its columns and its row groups.

    `repeated` holds the names that more than one of its columns have. `unreadable` has the
    columns that cannot be read as their stored type suggests, each with the reason.
    """

    file: DataFile | Frame
    types: dict[str, pa.DataType]
    repeated: frozenset[str]
    unreadable: dict[str, ColumnType]
    group_rows: tuple[int, ...]

    @abstractmethod
    def has_values(self, name: str) -> bool:
        """Return False when the column is known to be null throughout."""

    @abstractmethod
    def fits_int64(self, name: str) -> bool:
        """Say whether every value of an integer column is known to fit in Int64."""


@dataclass(frozen=True)
class FrameFooter(Footer):
    """A frame has no statistics, so its values are examined instead."""

    file: Frame

    def has_values(self, name: str) -> bool:
        return name in self.file.columns and self.file.columns[name].null_count < self.file.rows

    def fits_int64(self, name: str) -> bool:
        if not _is_wide(self.types[name]) or not self.has_values(name):
            return True
        ends = pc.min_max(self.file.columns[name].cast(self.types[name])).as_py()
        return bool(-(2**63) <= ends["min"] <= ends["max"] < 2**63)


@dataclass(frozen=True)
class ParquetFooter(Footer):
    """A Parquet file's footer, whose statistics answer questions without reading any rows.

    `metadata` is large, and may be dropped. The file is then opened again if they are needed.
    """

    file: DataFile
    metadata: pq.FileMetaData | None

    def statistics(self, name: str) -> list[tuple[int, Any]]:
        """Return the rows and the statistics, or None, of a column in each row group with rows."""
        return list(next(self._statistics([name])))

    def has_values(self, name: str) -> bool:
        return not pa.types.is_null(self.types[name]) and name not in self._proofs[0]

    def fits_int64(self, name: str) -> bool:
        return not _is_wide(self.types[name]) or name in self._proofs[1]

    @cached_property
    def _proofs(self) -> tuple[set[str], set[str]]:
        """Name the columns that are null throughout, and the wide integers that fit in Int64."""
        empty, narrow = set(), set()
        for name, groups in zip(self.types, self._statistics(self.types), strict=True):
            filled = (
                found
                for rows, found in groups
                if found is None or not found.has_null_count or found.null_count < rows
            )
            if not (first := list(islice(filled, 1))):
                empty.add(name)
            if _is_wide(self.types[name]) and all(
                found is not None
                and found.has_min_max
                and -(2**63) <= found.min <= found.max < 2**63
                for found in chain(first, filled)
            ):
                narrow.add(name)
        return empty, narrow

    def _statistics(self, names: Iterable[str]) -> Iterator[Iterator[tuple[int, Any]]]:
        if (metadata := self.metadata) is None:
            with self.file.open() as handle:
                metadata = open_parquet(handle).metadata
        leaves = {leaf.path: k for k, leaf in reversed(list(enumerate(leaves_of(metadata))))}
        groups = [(rows, metadata.row_group(k)) for k, rows in enumerate(self.group_rows) if rows]
        if self.file.deleted:  # the statistics describe the deleted rows too
            leaves = {}
        for leaf in map(leaves.get, names):
            yield (
                (rows, None if leaf is None else chunks.column(leaf).statistics)
                for rows, chunks in groups
            )


def open_parquet(handle: Any, *, streamed: bool = False, **options: Any) -> pq.ParquetFile:
    """Open a file for decoding; `streamed` reads pages as needed instead of whole column chunks."""
    return pq.ParquetFile(
        handle,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        pre_buffer=not streamed and not isinstance(handle, pa.OSFile),
        buffer_size=2**18 if streamed else 0,
        **options,
    )


def leaves_of(metadata: pq.FileMetaData) -> pq.ParquetSchema:
    """Return a file's leaf columns.

    `metadata.schema` would tie the two in a cycle, and so keep the whole footer until Python next
    collects garbage. The collector cannot see a footer's size, and lets thousands pile up.
    """
    return pq.ParquetSchema(metadata)


def frame_footer(frame: Frame) -> FrameFooter:
    """Describe a frame as a file's footer would.

    A column of mixed values is like one that files disagree on: it is refused only when read.
    """
    types = {n: _plain(t) for n, t in frame.types.items() if not _PANDAS_INDEX.fullmatch(n)}
    unreadable = {}
    for name, found in frame.unconverted.items():
        partly_text = name in frame.columns
        keys = "data.numeric or data.exclude" if partly_text else "data.exclude"
        conflict = (
            f'Column "{name}" must hold values of one type, but in {frame.name} it holds '
            f"{found.holds}. Convert it, or list it in {keys}."
        )
        unreadable[name] = (
            ColumnType("text", None, conflict, partly_text=partly_text)
            if found.is_mixed and name not in frame.repeated
            else ColumnType(None, None, f"of type {found.holds}; export it as numbers or text")
        )
    return FrameFooter(frame, types, frame.repeated, unreadable, frame.group_rows)


def read_footer(file: DataFile) -> ParquetFooter:
    """Read a file's schema and row counts, or refuse it."""
    with file.open() as handle:
        handle.seek(max(file.size - 4, 0))
        if file.size < 12 or handle.read(4) != b"PAR1":
            raise not_parquet(file)
        parquet = open_parquet(handle)
        schema, metadata = parquet.schema_arrow, parquet.metadata
    types = {f.name: _plain(f.type) for f in schema if not _PANDAS_INDEX.fullmatch(f.name)}
    for leaf in leaves_of(metadata):
        if leaf.physical_type == "INT96" and leaf.path in types:
            types[leaf.path] = pa.timestamp("us", "UTC")
        elif leaf.converted_type == "INTERVAL" and leaf.path in types:
            types[leaf.path] = pa.duration("ms")
    if file.table:  # a file lacks partition columns and later ones, and may have hidden ones
        types = {f.name: types.get(f.name, _plain(f.type)) for f in file.table.schema}
    repeated = frozenset(name for name in types if len(schema.get_all_field_indices(name)) > 1)
    omitted = f'a pandas index that "{file.name}" omits; write it with index=True'
    unusable = dict.fromkeys(sorted(_range_indexes(schema)), omitted)
    unusable |= {field.name: _PANDAS_PERIOD for field in schema if _is_pandas_period(field)}
    # Some writers leave the file's own total of rows at 0, so it is never used.
    group_rows = file.deleted.live_group_rows(metadata)
    unreadable = {name: ColumnType(None, None, reason) for name, reason in unusable.items()}
    return ParquetFooter(file, types, repeated, unreadable, group_rows, metadata)


def unify(footers: Sequence[Footer]) -> dict[str, ColumnType]:
    """Settle the type of every column that some file holds, in order of first appearance."""
    holders: dict[str, list[Footer]] = {}
    for footer in footers:
        for name in footer.types:
            holders.setdefault(name, []).append(footer)
    columns = {name: _unify_column(name, found) for name, found in holders.items()}
    for footer in footers:
        columns |= footer.unreadable
    return columns | _respelt(holders, columns)


def is_binary(stored: pa.DataType) -> bool:
    """Say whether a type holds plain bytes."""
    varying = (pa.binary(), pa.large_binary(), pa.binary_view())
    return stored in varying or pa.types.is_fixed_size_binary(stored)


def _is_wide(stored: pa.DataType) -> bool:
    """Say whether a type holds whole numbers that Int64 may not."""
    is_whole = pa.types.is_decimal(stored) and stored.scale == 0
    return bool(stored == pa.uint64() or (is_whole and stored.precision > 18))


def _plain(stored: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(stored):
        return _plain(stored.value_type)
    return _plain(stored.storage_type) if isinstance(stored, pa.BaseExtensionType) else stored


def _is_pandas_period(field: pa.Field) -> bool:
    """Arrow knows the type once pandas has registered it, and until then keeps its name aside."""
    aside = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return getattr(field.type, "extension_name", aside) == "pandas.period"


def _range_indexes(schema: pa.Schema) -> frozenset[str]:
    """Name the pandas indexes that the file describes as a range, without storing a column."""
    try:
        indexes = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
    except (KeyError, TypeError, ValueError):
        return frozenset()
    names = {str(i["name"]) for i in indexes if isinstance(i, dict) and i.get("name") is not None}
    return frozenset(names - set(schema.names))


def _kind(stored: pa.DataType) -> Kind | None:
    if pa.types.is_integer(stored) or (pa.types.is_decimal(stored) and stored.scale == 0):
        return "integer"
    if pa.types.is_floating(stored) or pa.types.is_decimal(stored) or pa.types.is_null(stored):
        return "number"
    if stored in (pa.string(), pa.large_string(), pa.string_view()) or is_binary(stored):
        return "text"
    if pa.types.is_boolean(stored):
        return "boolean"
    if pa.types.is_date(stored):
        return "date"
    return "timestamp" if pa.types.is_timestamp(stored) else None


def _unify_column(name: str, footers: list[Footer]) -> ColumnType:
    for footer in footers:
        if name in footer.repeated:
            return ColumnType(None, None, f'named twice in "{footer.file.name}"; rename one')
    if len({footer.types[name] for footer in footers}) > 1:
        typed = [footer for footer in footers if not pa.types.is_null(footer.types[name])]
        footers = [footer for footer in typed if footer.has_values(name)] or typed[:1]
    examples = {footer.types[name]: footer for footer in reversed(footers)}
    kinds = {_kind(stored): footer for stored, footer in examples.items()}
    if all(map(is_binary, examples)):
        return ColumnType(None, pl.String(), "binary; export it as text to use it as a feature")
    if all(map(pa.types.is_duration, examples)):
        return ColumnType("number", pl.Duration("us"), unit=min(each.unit for each in examples))
    if all(map(pa.types.is_time, examples)):
        return ColumnType("number", pl.Time(), unit="clock")
    if set(kinds) == {None}:
        described = re.split(r"[<\[(]", str(footers[0].types[name]))[0]
        return ColumnType(None, None, f"of type {described}; export it as numbers or text")
    if set(kinds) == {"text"}:
        return ColumnType("text", pl.String())
    if set(kinds) == {"boolean"}:
        return ColumnType("boolean", pl.Boolean())
    if set(kinds) == {"date"}:
        return ColumnType("date", pl.Date())
    if set(kinds) <= {"integer", "boolean"}:
        fits = all(footer.fits_int64(name) for footer in footers)
        return ColumnType("integer", pl.Int64() if fits else pl.Int128())
    if set(kinds) <= {"number", "integer", "boolean"}:
        narrow = [stored in (pa.float16(), pa.float32()) for stored in examples]
        dtype = pl.Float32() if all(narrow) else pl.Float64()
        return ColumnType("number", dtype, float32=any(narrow))
    if set(kinds) <= {"timestamp", "date"}:
        return _timestamp({stored.tz for stored in examples if pa.types.is_timestamp(stored)})
    return _conflict(name, kinds)


def _timestamp(zones: set[str | None]) -> ColumnType:
    """Files that disagree about the zone are all read in UTC."""
    zone = zones.pop() if len(zones) == 1 else "UTC"
    if zone in _UTC_NAMES:
        zone = "UTC"
    if zone and zone[0] in "+-":
        return ColumnType("timestamp", pl.Datetime("us"), offset=zone)
    return ColumnType("timestamp", pl.Datetime("us", zone))


def _conflict(name: str, kinds: dict[Kind | None, Footer]) -> ColumnType:
    found = " but ".join(
        f'{kind or footer.types[name]} in "{footer.file.name}"'
        for kind, footer in sorted(kinds.items(), key=lambda item: item[1].file.name)
    )
    partly_text = set(kinds) <= {"text", "integer", "number"}
    keys = "data.numeric or data.exclude" if partly_text else "data.exclude"
    return ColumnType(
        next(kind for kind in kinds if kind),
        None,
        f'Column "{name}" is {found}. Export it with one type, or list it in {keys}.',
        partly_text=partly_text,
    )


def _respelt(
    holders: dict[str, list[Footer]], columns: dict[str, ColumnType]
) -> dict[str, ColumnType]:
    """Find columns that change case between files, which would read as two half-empty ones."""
    first: dict[str, str] = {}
    conflicts = {}
    for name, footers in holders.items():
        other = first.setdefault(name.casefold(), name)
        if columns[name].kind and not any(other in footer.types for footer in footers):
            problem = (
                f'Column "{other}" in "{holders[other][0].file.name}" is spelt "{name}" in '
                f'"{footers[0].file.name}". Use one spelling, or list both in data.exclude.'
            )
            conflicts[name] = conflicts[other] = ColumnType(columns[name].kind, None, problem)
    return conflicts
