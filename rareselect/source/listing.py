"""Listing the local disk and fsspec's stores, and finding the table format that owns a folder."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

import fsspec

from rareselect.runtime.retries import Retrying, StoreError, without_credentials
from rareselect.source.delta import DELTA_LOG

TableFormat = Literal["Delta", "Hudi", "Iceberg"]

# Delta comes first, because a Delta table may publish the others' metadata beside its own.
_MARKERS: dict[str, TableFormat] = {DELTA_LOG: "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq", ".pqt")
# What Snowflake, Arrow and others call the partition of the rows whose key is null.
_NULL_NAME = re.compile(r"_+(null|none|empty|hive_default_partition)_*(\.|$)", re.IGNORECASE)
_WORKING_FOLDER = re.compile(
    r"_+(temporary|te?mp|(\w+_)?staging|magic|scratch|task_tmp|checkpoints?|metadata|logs?"
    r"|delta_log|delta_index|change_data|spark_metadata|symlink_format_manifest)(?![a-z])",
    re.IGNORECASE,
)
_ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?$")


def is_hidden(relative: str) -> bool:
    """Say whether a path below the root is, or lies in, something that writers keep aside."""
    *folders, name = relative.replace(os.sep, "/").split("/")
    is_kept_aside = name.startswith(("_", ".")) and not _NULL_NAME.match(name)
    return is_kept_aside or any(map(_is_working_folder, folders))


def doubtful_folder(relative: str) -> str | None:
    """Return the first folder of a path that may hold the table's rows or may be meant as hidden.

    Spark and Hive skip a folder such as `_other/`, and DuckDB and Polars read it.
    """
    folders = relative.replace(os.sep, "/").split("/")[:-1]
    for depth, name in enumerate(folders, 1):
        if name.startswith("_") and "=" not in name and not _NULL_NAME.match(name):
            return "/".join(folders[:depth])
    return None


def _is_working_folder(name: str) -> bool:
    return name.startswith(".") or ("=" not in name and bool(_WORKING_FOLDER.match(name)))


def lineage(path: str) -> Iterator[str]:
    """Yield a path, and then each folder above it."""
    while path:
        yield path
        path = "" if (parent := os.path.dirname(path)) == path else parent


class LocalListing:
    """The local disk. Unlike fsspec's listing, this one follows links to folders."""

    filesystem = None

    def __init__(self, path: str) -> None:
        self.root = os.path.abspath(path.removeprefix("file://"))
        self.is_file, self.is_folder = os.path.isfile, os.path.isdir

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)

    def walk(self, path: str, above: frozenset[str] = frozenset()) -> list[str]:
        """Return the files at a path. A working folder may be huge, and gives one at most."""
        if not os.path.isdir(path):
            return [path]
        if above and _is_working_folder(os.path.basename(path)):
            inside = (os.path.join(at, name) for at, _, names in os.walk(path) for name in names)
            return list(islice((name for name in inside if name.endswith(PARQUET_SUFFIXES)), 1))
        real = os.path.realpath(path)
        if real in above:
            return []
        return [
            found
            for name in os.listdir(path)
            for found in self.walk(os.path.join(path, name), above | {real})
        ]

    def name(self, path: str) -> str:
        return path

    def real(self, path: str) -> str:
        return os.path.realpath(path)

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def children(self, folder: str) -> list[str] | None:
        """Return what a folder holds, or None if there is no such folder."""
        if not os.path.isdir(folder):
            return None
        return os.listdir(folder) if os.access(folder, os.R_OK) else []


class RemoteListing:
    """A store that fsspec reaches."""

    def __init__(self, url: str) -> None:
        system, root = fsspec.core.url_to_fs(url)
        system.invalidate_cache()
        self.filesystem = Retrying(system)
        self.root: str = root.rstrip("/")
        plain = without_credentials(url).rstrip("/")
        self._prefix = plain.removesuffix(self.root) if plain.endswith(self.root) else None
        self.is_folder, self.glob = self.filesystem.isdir, self.filesystem.glob
        self.read = self.filesystem.cat_file
        self._walked: set[str] = set()
        self._children: dict[str, set[str]] = {}

    def is_file(self, path: str) -> bool:
        """Ask for the file's details, because fsspec's `isfile` takes any failure for a no."""
        try:
            return bool(self.filesystem.info(path)["type"] == "file")
        except StoreError:
            raise
        except OSError:
            return False

    def walk(self, path: str) -> list[str]:
        names = [name for name in self.filesystem.find(path) if not name.endswith("/")]
        self._walked.add(path)
        for child in {above for name in names for above in lineage(name)}:
            self._children.setdefault(os.path.dirname(child), set()).add(os.path.basename(child))
        return names

    def name(self, path: str) -> str:
        prefix = self._prefix
        url = self.filesystem.unstrip_protocol(path) if prefix is None else prefix + path
        return without_credentials(url)

    def real(self, path: str) -> str:
        return path

    def children(self, folder: str) -> list[str] | None:
        """Return what a folder holds, or None if there is none that this job may list.

        A web server has no folders, and what a walk has covered needs no request.
        """
        if "://" in self.root:
            return None
        if not self._walked.isdisjoint(lineage(folder)):
            return sorted(self._children.get(folder, ())) or None
        try:
            paths = self.filesystem.ls(folder, detail=False)
            return [os.path.basename(path.rstrip("/")) for path in paths] or None
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None


Listing = LocalListing | RemoteListing


def table_format(listing: Listing, folder: str) -> TableFormat | None:
    """Name the format of the table whose root this folder is, if it is one."""
    for marker, found in _MARKERS.items():
        names = listing.children(os.path.join(folder, marker))
        if names is not None and (found != "Iceberg" or any(map(_ICEBERG_METADATA.search, names))):
            return found
    return None
