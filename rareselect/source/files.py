"""Finding the Parquet files behind a list of files, folders, globs and URLs."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa

from rareselect.errors import DataError, InputError

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq", ".pqt")
_TEXT_TABLE = re.compile(r"\.(csv|tsv)(\.\w+)?$", re.IGNORECASE)
_MAGIC = (b"PAR1", b"PARE")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_STAMPS = ("ETag", "etag", "LastModified", "last_modified", "mtime", "updated", "created")


@dataclass(frozen=True)
class DataFile:
    """One file of a table. `name` is fit to print and store.

    `version` differs whenever the contents may. `filesystem` is None for a local path.
    """

    name: str
    size: int
    modified: str
    version: str
    path: str = field(repr=False)
    filesystem: Any = field(default=None, repr=False)

    @property
    def hive_values(self) -> dict[str, str | None]:
        """Return the `key=value` folders above the file, as text."""
        folders = self.path.replace(os.sep, "/").partition("?")[0].split("/")[:-1]
        pairs = (folder.partition("=") for folder in folders)
        return {
            unquote(key): None if value == _HIVE_NULL else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open the file, and refuse what was read from it if it has changed since it was listed.

        A failure to read or decode it becomes a DataError.
        """
        try:
            with self.filesystem.open(self.path) if self.filesystem else pa.OSFile(self.path) as f:
                yield f
        except MemoryError:
            raise
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            raise DataError(
                f'Cannot read "{self.name}": {without_credentials(str(error)).strip()} '
                "Check its permissions, or export it again if it is damaged."
            ) from error
        finally:
            self._require_unchanged()

    def _require_unchanged(self) -> None:
        if self.filesystem:
            self.filesystem.invalidate_cache(self.path)
        try:
            _, _, version = _status(self.path, self.filesystem)
        except FileNotFoundError:
            version = None
        if version != self.version:
            raise DataError(
                f'"{self.name}" changed during the run. Run again when its writer has finished.'
            )


def _status(path: str, filesystem: Any = None) -> tuple[int, str, str]:
    """Return a file's size, modification stamp and version.

    A copy can keep the size and the modification time, but not the time of the last change.
    """
    if filesystem is None:
        found = os.stat(path)
        version = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        return found.st_size, str(found.st_mtime_ns), version
    info = filesystem.info(path)
    stamp = next((str(info[key]) for key in _STAMPS if info.get(key)), "")
    return info["size"] or 0, stamp, f"{info['size']} " + stamp.strip('"')


def without_credentials(text: str) -> str:
    """Remove the user, password and query string from every URL in `text`."""
    text = re.sub(r"(://)[^/\s]*@", r"\1", text)
    return re.sub(r"(://[^\s?]*)\?[^\s/]*=\S*", r"\1", text)


@contextmanager
def reaching(location: str) -> Iterator[None]:
    """Wrap the first contact with a location, and refuse one that is out of reach.

    Each fsspec backend has exceptions of its own, for missing credentials among other things.
    """
    faults = Exception if "://" in location else (OSError, ValueError)
    try:
        yield
    except (InputError, MemoryError):
        raise
    except faults as error:
        raise DataError(
            without_credentials(
                f'Cannot reach "{location}" ({error}). Check the path, and the permissions or '
                "the credentials in the environment."
            )
        ) from error


def find_files(paths: Sequence[str]) -> tuple[list[DataFile], list[str]]:
    """Return the data files, sorted and each once, and the names of the others beside them."""
    found: dict[str, DataFile] = {}
    skipped: set[str] = set()
    for path in paths:
        files, is_named = _list(path)
        data = [file for file in files if is_named or _is_data(file)]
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
        return DataError(
            f'"{file.name}" looks like CSV, and rareselect reads Parquet. Convert it in Python: '
            f"import polars; polars.scan_csv({file.name!r}).sink_parquet('data.parquet')"
        )
    return DataError(f'"{file.name}" is not a Parquet file. Export the table as Parquet.')


def _is_data(file: DataFile) -> bool:
    """Say whether a file is Parquet. Hive and Athena write no suffix, so the first bytes count."""
    if file.name.lower().endswith(_PARQUET_SUFFIXES):
        return True
    if file.size < 4:
        return False
    with file.open() as handle:
        return handle.read(4) in _MAGIC


def _is_hidden(relative: str) -> bool:
    """Say whether a path below the root has a name in it that writers use for bookkeeping."""
    *folders, name = relative.replace(os.sep, "/").split("/")
    return name.startswith(("_", ".")) or any(
        folder.startswith(".") or (folder.startswith("_") and "=" not in folder)
        for folder in folders
    )


def _list(path: str) -> tuple[list[DataFile], bool]:
    """Return the visible files at `path`, and whether it names one file outright."""
    with reaching(path):
        store = _Remote(path) if "://" in path and not path.startswith("file://") else _Local(path)
        root = store.root
        if store.is_file(root):
            return [store.describe(root)], True
        if store.is_folder(root):
            _refuse_table_format(store, path)
            names = store.walk(root)
        else:
            names = [name for match in store.glob(root) for name in store.walk(match)]
            root = os.path.dirname(re.split(r"[*?\[]", root)[0])
        visible = {name for name in names if not _is_hidden(name[len(root) :].lstrip("/" + os.sep))}
        return [store.describe(name) for name in sorted(visible)], False


def _refuse_table_format(store: "_Local | _Remote", path: str) -> None:
    markers = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
    for marker, name in markers.items():
        if store.glob(f"{glob.escape(store.root)}/{marker}"):
            raise DataError(
                f'"{without_credentials(path)}" is a {name} table, whose folder also holds deleted '
                "and replaced rows. Export its current version as plain Parquet."
            )


class _Local:
    """The local disk. Unlike fsspec's listing, this one follows links to folders."""

    def __init__(self, path: str) -> None:
        self.root = os.path.abspath(path.removeprefix("file://"))
        self.is_file, self.is_folder = os.path.isfile, os.path.isdir

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)

    def walk(self, path: str, above: frozenset[str] = frozenset()) -> list[str]:
        if not os.path.isdir(path):
            return [path]
        real = os.path.realpath(path)
        if real in above:
            return []
        children = [name for name in os.listdir(path) if not _is_hidden(f"{name}/x")]
        return [
            found
            for name in children
            for found in self.walk(os.path.join(path, name), above | {real})
        ]

    def describe(self, path: str) -> DataFile:
        return DataFile(path, *_status(path), path)


class _Remote:
    """A store that fsspec reaches."""

    def __init__(self, url: str) -> None:
        self.filesystem, root = fsspec.core.url_to_fs(url)
        self.filesystem.invalidate_cache()
        self.root: str = root.rstrip("/")
        plain = without_credentials(url).rstrip("/")
        self.prefix = plain.removesuffix(self.root) if plain.endswith(self.root) else None
        self.is_file, self.is_folder = self.filesystem.isfile, self.filesystem.isdir
        self.glob = self.filesystem.glob

    def walk(self, path: str) -> list[str]:
        return [name for name in self.filesystem.find(path) if not name.endswith("/")]

    def describe(self, path: str) -> DataFile:
        url = self.filesystem.unstrip_protocol(path) if self.prefix is None else self.prefix + path
        return DataFile(
            without_credentials(url), *_status(path, self.filesystem), path, self.filesystem
        )
