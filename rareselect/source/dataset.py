"""A table in Parquet files or in a frame, and its division into partitions that tasks read."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import polars as pl

from rareselect.config.load import absolute
from rareselect.errors import DataError, suggest
from rareselect.source.files import DataFile, find_files
from rareselect.source.frames import Frame, as_frame
from rareselect.source.schema import ColumnType, Footer, Kind, frame_footer, read_footer, unify
from rareselect.source.sides import Side, sides_within
from rareselect.source.values import Column

_FOOTER_THREADS = 8


@dataclass(frozen=True)
class Source:
    """Where a table's rows are, and what its columns hold. A frame counts as one file.

    `group_rows` has, for each file, the number of rows in each of its row groups. `hive` names the
    columns that come only from `key=value` folders. `skipped` names the files that lie beside the
    data but are not Parquet, are hidden or are uncommitted. `layouts` has each file's column names,
    or none if it has no rows. `sides` hold the columns that were joined from other tables.
    """

    files: tuple[DataFile | Frame, ...]
    group_rows: tuple[tuple[int, ...], ...]
    columns: Mapping[str, ColumnType]
    hive: frozenset[str]
    skipped: tuple[str, ...]
    layouts: tuple[frozenset[str], ...]
    sides: tuple[Side, ...] = ()

    @property
    def is_frame(self) -> bool:
        """Say whether the rows are in memory, and not in files."""
        return any(isinstance(file, Frame) for file in self.files)

    @property
    def folder_keys(self) -> set[str]:
        """Return the columns that `key=value` folders name, even if the files store them too."""
        return {key for file in self.files for key in file.hive_values}

    @property
    def kinds(self) -> dict[str, Kind]:
        """Return the usable columns. One that files disagree on is refused only when read."""
        return {name: column.kind for name, column in self.columns.items() if column.kind}

    @property
    def unusable(self) -> dict[str, str]:
        """Return the columns that cannot be features, each with a phrase that follows "it is"."""
        return {name: str(c.problem) for name, c in self.columns.items() if c.kind is None}

    @property
    def float32(self) -> set[str]:
        """Return the columns that some file stores in fewer than 64 bits of floating point."""
        return {name for name, column in self.columns.items() if column.float32}

    @property
    def rows(self) -> int:
        return sum(map(sum, self.group_rows))

    @property
    def largest_group(self) -> int:
        return max((rows for groups in self.group_rows for rows in groups), default=0)

    @property
    def fingerprints(self) -> list[dict[str, Any]]:
        """Return what identifies each file's contents, as JSON and without credentials."""
        return [
            file.identity | {"rows": sum(groups)}
            for file, groups in zip(self.files, self.group_rows, strict=True)
        ]

    def column(self, name: str, missing_codes: tuple[float | str, ...] = ()) -> Column:
        """Describe a column as a model that is fitted to these files will read it."""
        stored = self.columns[name]
        zone = stored.offset or getattr(stored.dtype, "time_zone", None)
        return Column(name, stored.kind or "text", missing_codes, stored.float32, zone)

    def spelling(self, names: Iterable[str]) -> "Source":
        """Return the table with those of these columns that mix numbers and text read as text."""
        mixed = [name for name in names if name in self.columns and self.columns[name].partly_text]
        as_text = dict.fromkeys(mixed, ColumnType("text", pl.String()))
        return replace(self, columns={**self.columns, **as_text})

    def require(self, names: Iterable[str]) -> None:
        """Refuse, before any rows are read, columns that are absent, nested or in conflict.

        Binary columns pass: they are read as text, so that they can identify entities.
        """
        for name in names:
            column_dtype(self.columns, name)


@dataclass(frozen=True)
class Extent:
    """`rows` rows of one file, from row `start` of the consecutive row groups `groups`.

    `is_cut` marks a part of a row group that is too long for one partition.
    """

    file: DataFile | Frame
    groups: range
    start: int
    rows: int
    is_cut: bool

    def detached(self) -> "Extent":
        """Return the same rows without the rest of their frame, which a worker need not be sent."""
        if not isinstance(self.file, Frame):
            return self
        piece = self.file.piece(self.groups.start, self.start, self.rows)
        return replace(self, file=piece, groups=range(len(piece.group_rows)), start=0)


@dataclass(frozen=True)
class Partition:
    """A run of the table's rows, with all that one task needs to read them."""

    extents: tuple[Extent, ...]
    columns: Mapping[str, ColumnType]
    sides: tuple[Side, ...] = ()

    @property
    def rows(self) -> int:
        return sum(extent.rows for extent in self.extents)


def column_dtype(columns: Mapping[str, ColumnType], name: str) -> pl.DataType:
    """Return the type that a column is read as, or refuse it."""
    if name not in columns:
        raise DataError(f'The data has no column "{name}".{suggest(name, columns)}')
    column = columns[name]
    if column.dtype is not None:
        return column.dtype
    if column.kind is None:
        raise DataError(f'Column "{name}" cannot be used: it is {column.problem}.')
    raise DataError(column.problem)


def paths_in(data: Any) -> list[str] | None:
    """Return `data` as a list of paths if it is a path or a list of them, and otherwise None."""
    items = data if isinstance(data, list | tuple) else [data]
    is_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return [os.fspath(item) for item in items] if is_paths else None


def open_data(data: Any, name: str = "the frame") -> Source:
    """Open a path, a list of paths or a frame. `name` is what messages call a frame."""
    if isinstance(data, Source):
        return data
    if (paths := paths_in(data)) is None:
        return _described([frame_footer(as_frame(data, name))], [])
    return open_source([absolute(path) for path in paths])


def open_source(paths: Sequence[str]) -> Source:
    """Find the files at `paths` and settle their columns, reading only footers."""
    if not paths:
        raise DataError("No data was given. Set data.path to Parquet files, or pass a frame.")
    files, skipped = find_files(paths)
    with ThreadPoolExecutor(_FOOTER_THREADS if any(f.filesystem for f in files) else 1) as pool:
        return _described(list(pool.map(partial(_brief_footer, {}), files)), skipped)


def _described(footers: Sequence[Footer], skipped: Sequence[str]) -> Source:
    files = [footer.file for footer in footers]
    columns = unify([footer for footer in footers if sum(footer.group_rows)] or footers)
    hive = dict.fromkeys(key for file in files for key in file.hive_values if key not in columns)
    known: dict[frozenset[str], frozenset[str]] = {}
    layouts = (
        frozenset([*f.types, *f.file.hive_values] if sum(f.group_rows) else ()) for f in footers
    )
    return Source(
        files=tuple(files),
        group_rows=tuple(footer.group_rows for footer in footers),
        columns=columns | {key: ColumnType("text", pl.String()) for key in hive},
        hive=frozenset(hive),
        skipped=tuple(skipped),
        layouts=tuple(known.setdefault(layout, layout) for layout in layouts),
    )


def _brief_footer(known: dict[Any, Any], file: DataFile) -> Footer:
    """Read a footer, and keep so little that thousands fit in memory.

    Files share whatever names and types are already `known`.
    """
    footer = read_footer(file)
    names = tuple(map(sys.intern, footer.types))
    dtypes = tuple(known.setdefault(dtype, dtype) for dtype in footer.types.values())
    types = known.setdefault((names, tuple(map(id, dtypes))), dict(zip(names, dtypes, strict=True)))
    return replace(footer, types=types, metadata=None)


def plan_partitions(source: Source, max_rows: int) -> list[Partition]:
    """Divide the rows, in file order, into partitions of 1 to `max_rows` rows.

    A file that fits in one partition is not shared between two, for it may hold whole entities.
    """
    if max_rows < 1:
        raise ValueError(f"max_rows must be at least 1, not {max_rows}.")
    runs: list[list[Extent]] = []
    room = 0
    sizes = {id(f): sum(groups) for f, groups in zip(source.files, source.group_rows, strict=True)}
    for extent in _extents(source, max_rows):
        whole = sizes.pop(id(extent.file), 0)  # only at the file's first extent
        if extent.rows > room or extent.is_cut or room < whole <= max_rows:
            runs.append([])
            room = 0 if extent.is_cut else max_rows
        room -= extent.rows
        run = runs[-1]
        if run and run[-1].file is extent.file:
            groups = range(run[-1].groups.start, extent.groups.stop)
            run[-1] = replace(run[-1], groups=groups, rows=run[-1].rows + extent.rows)
        else:
            run.append(extent)
    starts = accumulate((sum(extent.rows for extent in run) for run in runs), initial=0)
    return [
        Partition(
            tuple(map(Extent.detached, run)),
            source.columns,
            sides_within(source.sides, start, stop - start),
        )
        for run, (start, stop) in zip(runs, pairwise(starts), strict=True)
    ]


def _extents(source: Source, max_rows: int) -> Iterator[Extent]:
    """Yield each row group, cut evenly if it is too long for one partition."""
    for file, groups in zip(source.files, source.group_rows, strict=True):
        for group, rows in enumerate(groups):
            cuts = -(-rows // max_rows)
            for start, stop in pairwise(rows * i // max(cuts, 1) for i in range(cuts + 1)):
                yield Extent(file, range(group, group + 1), start, stop - start, cuts > 1)
