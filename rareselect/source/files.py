"""Finding the Parquet files behind a list of files, folders, globs and URLs."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.utils import glob_translate

from rareselect.errors import DataError, InputError
from rareselect.runtime.retries import StoreError, may_pass
from rareselect.runtime.retries import without_credentials as without_credentials
from rareselect.source.commits import uncommitted
from rareselect.source.deletions import DeletedRows
from rareselect.source.delta import DeltaVersion, LiveFile, PartitionValues, read_delta_log
from rareselect.source.listing import (
    PARQUET_SUFFIXES,
    Listing,
    LocalListing,
    RemoteListing,
    doubtful_folder,
    is_hidden,
    lineage,
    table_format,
)

_TEXT_TABLE = re.compile(r"\.(csv|tsv)(\.\w+)?$", re.IGNORECASE)
_MAGIC = (b"PAR1", b"PARE")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_STAMPS = ("ETag", "etag", "LastModified", "last_modified", "mtime", "updated", "created")
_REQUESTS_AT_ONCE = 8

# The logs that have been read, by table, so that all of a job's paths see one version of each.
_Logs = dict[str, tuple[DeltaVersion, dict[str, LiveFile]]]


@dataclass(frozen=True)
class DataFile:
    """One file of a table. `name` is fit to print and store.

    `stamp` differs whenever the contents may. `filesystem` is None for a local path. A live file
    of a Delta table has that `table`, and the `partition` values and `deleted` rows that its log
    gives. With `only`, the file is read as if it had no other columns.
    """

    name: str
    size: int
    modified: str
    stamp: str
    path: str = field(repr=False)
    filesystem: Any = field(default=None, repr=False)
    table: DeltaVersion | None = None
    partition: PartitionValues = field(default_factory=dict, compare=False)
    deleted: DeletedRows = field(default_factory=DeletedRows, repr=False)
    only: frozenset[str] | None = None

    @property
    def version(self) -> str:
        """Return text that differs whenever the file's rows, or its table's, may."""
        return f"{self.stamp} {self.table.number}" if self.table else self.stamp

    @property
    def identity(self) -> dict[str, Any]:
        """Return what identifies the file's contents, as JSON and without credentials."""
        table = {"table": self.table.name, "version": self.table.number} if self.table else {}
        return {"path": self.name, "size": self.size, "modified": self.modified} | table

    @property
    def hive_values(self) -> dict[str, str | None]:
        """Return the `key=value` folders above the file, as text.

        Inside a Delta table the folders mean nothing, and the log gives the values.
        """
        path = f"{self.table.root}/" if self.table else self.path
        folders = path.replace(os.sep, "/").partition("?")[0].split("/")[:-1]
        pairs = (folder.partition("=") for folder in folders)
        return {
            unquote(key): None if value == _HIVE_NULL else unquote(value)
            for key, equals, value in pairs
            if key and equals
        } | dict(self.partition)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open the file, and refuse what was read from it if it has changed since it was listed.

        A failure to read or decode it becomes a DataError, unless it is one that may pass.
        """
        try:
            system, path = self.filesystem, self.path
            with system.reading(path) if system else pa.OSFile(path) as handle:
                yield handle
        except (MemoryError, StoreError):
            raise
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            self._require_unchanged()
            if may_pass(error):
                raise StoreError(f'Cannot read "{self.name}" ({error}). Run again.') from error
            raise DataError(
                f'Cannot read "{self.name}": {without_credentials(str(error)).strip()} '
                "Check its permissions, or export it again if it is damaged."
            ) from error
        except Exception:
            self._require_unchanged()
            raise
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        if self.filesystem:
            self.filesystem.invalidate_cache(self.path)
        try:
            _, _, stamp = _status(self.path, self.filesystem)
        except FileNotFoundError:
            stamp = None
        if stamp != self.stamp:
            raise DataError(
                f'"{self.name}" changed during the run. Run again when its writer has finished.'
            )


def _status(path: str, filesystem: Any = None) -> tuple[int, str, str]:
    """Return a file's size, its time of modification, and a stamp of its contents.

    A copy can keep the size and the modification time, but not the time of the last change.
    """
    if filesystem is None:
        found = os.stat(path)
        version = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        return found.st_size, str(found.st_mtime_ns), version
    info = filesystem.info(path)
    stamp = next((str(info[key]) for key in _STAMPS if info.get(key)), "")
    return info["size"] or 0, stamp, f"{info['size']} " + stamp.strip('"')


@contextmanager
def reaching(location: str) -> Iterator[None]:
    """Wrap the first contact with a location, and refuse one that is out of reach.

    Each fsspec backend has exceptions of its own, for missing credentials among other things.
    """
    faults = Exception if "://" in location else (OSError, ValueError)
    try:
        yield
    except (InputError, MemoryError, StoreError):
        raise
    except faults as error:
        if may_pass(error):
            message = f'Cannot reach "{location}" ({error}). Run again later.'
            raise StoreError(without_credentials(message)) from error
        raise DataError(
            without_credentials(
                f'Cannot reach "{location}" ({error}). Check the path, and the permissions or '
                "the credentials in the environment."
            )
        ) from error


@dataclass(frozen=True)
class _Reached:
    """What one path reaches. `is_named` says that it names one file outright.

    `set_aside` names the files that are hidden or uncommitted. `doubtful` has the files in folders
    that may or may not be meant as hidden, each with the name of that folder.
    """

    files: list[DataFile]
    is_named: bool
    set_aside: set[str]
    doubtful: list[tuple[DataFile, str]]


def find_files(paths: Sequence[str]) -> tuple[list[DataFile], list[str]]:
    """Return the data files, sorted and each once, and the names of the others beside them."""
    found: dict[str, DataFile] = {}
    skipped: set[str] = set()
    logs: _Logs = {}
    listed = [_list(path, logs) for path in paths]
    reached = {file.name for each in listed for file in each.files}
    for path, each in zip(paths, listed, strict=True):
        files, is_named = each.files, each.is_named
        for file, folder in each.doubtful:
            if file.name not in reached and _is_data(file):
                raise DataError(
                    f'The folder "{folder}" holds Parquet files, and its name starts with "_", '
                    "which hides it from some programs and not from others. To read it, add it "
                    "to data.path. To leave it out, set data.path to a glob that does not match "
                    f'it, such as "{os.path.dirname(folder)}/[!_]*".'
                )
        skipped |= each.set_aside - reached
        data = [file for file in files if is_named or file.table or _is_data(file)]
        if not data:
            if table := next((file for file in files if _TEXT_TABLE.search(file.name)), None):
                raise not_parquet(table)
            raise DataError(
                f'Found no Parquet file at "{without_credentials(path)}". '
                "Set data.path to a Parquet file, a folder of them or a glob."
            )
        skipped |= {file.name for file in files} - {file.name for file in data}
        for file in data:
            found.setdefault(file.name if file.filesystem else os.path.realpath(file.path), file)
    return sorted(found.values(), key=lambda file: file.name), sorted(skipped)


def not_parquet(file: DataFile) -> DataError:
    """Explain why a file has no Parquet footer."""
    with file.open() as handle:
        head = handle.read(512) if file.size else b""
    if head[:4] == b"PARE":
        return DataError(f'"{file.name}" is encrypted. Export it without encryption.')
    if not head or head[:4] == b"PAR1":
        return DataError(
            f'"{file.name}" is truncated or damaged: its {file.size:,} bytes do not end in a '
            "Parquet footer. Copy or export it again, or wait until its writer has finished."
        )
    if _TEXT_TABLE.search(file.name) or (b"\0" not in head and re.search(rb"[,;\t|]", head)):
        separator = max(",;\t|", key=head.partition(b"\n")[0].decode(errors="ignore").count)
        options = "infer_schema_length=None" + f", separator={separator!r}" * (separator != ",")
        return DataError(
            f'"{file.name}" looks like CSV, and rareselect reads Parquet. Convert it in Python: '
            f"import polars; polars.scan_csv({file.name!r}, {options}).sink_parquet('data.parquet')"
        )
    return DataError(f'"{file.name}" is not a Parquet file. Export the table as Parquet.')


def _is_data(file: DataFile) -> bool:
    """Say whether a file is Parquet. Hive and Athena write no suffix, so the first bytes count."""
    if file.name.lower().endswith(PARQUET_SUFFIXES):
        return True
    if file.size < 4:
        return False
    with file.open() as handle:
        return handle.read(4) in _MAGIC


def _list(path: str, logs: _Logs) -> _Reached:
    """List the files at `path`. However it reaches a Delta table, it gets only the live ones."""
    with reaching(path):
        is_remote = "://" in path and not path.startswith("file://")
        listing = RemoteListing(path) if is_remote else LocalListing(path)
        root = base = listing.root
        is_named = listing.is_file(root)
        is_pattern = not is_named and not listing.is_folder(root)
        matches = {match.rstrip("/") for match in listing.glob(root)} if is_pattern else {root}
        if is_pattern:
            base = os.path.dirname(re.split(r"[*?\[]", root)[0])
        names = {root} if is_named else {name for match in matches for name in listing.walk(match)}
        below = {name: name[len(base) :].lstrip("/" + os.sep) for name in names}
        hidden = {name for name in names if is_hidden(below[name])}
        doubts = {name: found for name in names - hidden if (found := doubtful_folder(below[name]))}
        tables = _delta_tables(listing, names - hidden - doubts.keys(), matches - names)
        plain = {name for name in names if tables.isdisjoint(lineage(name))}
        shown = plain - hidden - doubts.keys()
        dead = uncommitted(listing, shown)
        files = [_describe(listing, name) for name in shown - dead]
        pattern = re.compile(glob_translate(root) if is_pattern else re.escape(root) + "$")
        for table in sorted(tables):
            if (key := listing.name(table)) not in logs:
                logs[key] = read_delta_log(
                    listing.filesystem or fsspec.filesystem("file"), table, key
                )
            version, live = logs[key]
            # The log decides, and not the listing: a live file that is absent must be noticed.
            files += [
                _describe_live(listing, name, version, logged)
                for name, logged in live.items()
                if any(above in matches or pattern.match(above) for above in lineage(name))
            ]
        if tables and not files:
            raise DataError(
                f'"{without_credentials(path)}" holds no live file of the Delta table '
                f'"{version.name}" at version {version.number}: any rows there have been deleted '
                "or replaced. Set data.path to the folder of a table that has rows."
            )
        if dead and not files:
            raise DataError(
                f'"{without_credentials(path)}" holds only files that their writer never '
                "committed, or has since replaced. Run again when the table has been written."
            )
        aside = dead | {name for name in plain & hidden if name.endswith(PARQUET_SUFFIXES)}
        doubtful = [
            (_describe(listing, name), listing.name(os.path.join(base, doubts[name])))
            for name in sorted(plain & doubts.keys())
        ]
        files.sort(key=lambda file: file.name)
        return _Reached(files, is_named, set(map(listing.name, aside)), doubtful)


def _delta_tables(listing: Listing, files: set[str], folders: set[str]) -> set[str]:
    """Return the roots of the Delta tables that hold any of these, and refuse other formats."""
    named = folders | {os.path.dirname(file) for file in files}
    linked = {os.path.dirname(listing.real(file)) for file in files}
    above = sorted({folder for start in named | linked for folder in lineage(start)})
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE if listing.filesystem else 1) as pool:
        formats = list(pool.map(lambda folder: table_format(listing, folder), above))
    roots = {folder: found for folder, found in zip(above, formats, strict=True) if found}
    for root, found in roots.items():
        if found != "Delta":
            raise DataError(
                f'"{listing.name(root)}" is {"an" if found == "Iceberg" else "a"} {found} table, '
                "whose folder also holds deleted and replaced rows. rareselect cannot tell them "
                "from the live ones. Export its current version as plain Parquet or as Delta, and "
                "set data.path to that."
            )
    tables = {folder for start in named for folder in lineage(start) if folder in roots}
    for file in sorted(files) if roots else ():
        owner = next((folder for folder in lineage(listing.real(file)) if folder in roots), None)
        if owner and tables.isdisjoint(lineage(file)):
            raise DataError(
                f'"{file}" leads by a link into the Delta table "{owner}", whose folder also '
                "holds deleted and replaced rows. Set data.path to the table itself."
            )
    return tables


def _describe(listing: Listing, path: str) -> DataFile:
    return DataFile(
        listing.name(path), *_status(path, listing.filesystem), path, listing.filesystem
    )


def _describe_live(listing: Listing, path: str, table: DeltaVersion, logged: LiveFile) -> DataFile:
    try:
        file = _describe(listing, path)
    except FileNotFoundError:
        raise DataError(
            f'Version {table.number} of the Delta table "{table.name}" lists the file '
            f'"{listing.name(path)}", which is absent. Restore it, or copy the table again.'
        ) from None
    return replace(file, table=table, partition=logged.partition, deleted=logged.deleted)
