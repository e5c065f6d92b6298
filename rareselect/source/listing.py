"""Listing the local disk and fsspec's stores, and finding the table format that owns a folder."""

import glob
import os
import re
from collections.abc import Iterator
from typing import Any, Literal

import fsspec

from rareselect.source.delta import DELTA_LOG

TableFormat = Literal["Delta", "Hudi", "Iceberg"]

# Delta comes first, because a Delta table may publish the others' metadata beside its own.
_MARKERS: dict[str, TableFormat] = {DELTA_LOG: "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}
_ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?$")


def without_credentials(text: str) -> str:
    """Remove the user, password and query string from every URL in `text`."""
    text = re.sub(r"(://)[^/\s]*@", r"\1", text)
    return re.sub(r"(://[^\s?]*)\?[^\s/]*=\S*", r"\1", text)


def is_hidden(relative: str) -> bool:
    """Say whether a path below the root has a name in it that writers use for bookkeeping."""
    *folders, name = relative.replace(os.sep, "/").split("/")
    return name.startswith(("_", ".")) or any(
        folder.startswith(".") or (folder.startswith("_") and "=" not in folder)
        for folder in folders
    )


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
        if not os.path.isdir(path):
            return [path]
        real = os.path.realpath(path)
        if real in above:
            return []
        children = [name for name in os.listdir(path) if not is_hidden(f"{name}/x")]
        return [
            found
            for name in children
            for found in self.walk(os.path.join(path, name), above | {real})
        ]

    def name(self, path: str) -> str:
        return path

    def real(self, path: str) -> str:
        return os.path.realpath(path)

    def children(self, folder: str) -> list[str] | None:
        """Return what a folder holds, or None if there is no such folder."""
        if not os.path.isdir(folder):
            return None
        return os.listdir(folder) if os.access(folder, os.R_OK) else []


class RemoteListing:
    """A store that fsspec reaches."""

    def __init__(self, url: str) -> None:
        self.filesystem: Any
        self.filesystem, root = fsspec.core.url_to_fs(url)
        self.filesystem.invalidate_cache()
        self.root: str = root.rstrip("/")
        plain = without_credentials(url).rstrip("/")
        self._prefix = plain.removesuffix(self.root) if plain.endswith(self.root) else None
        self.is_file, self.is_folder = self.filesystem.isfile, self.filesystem.isdir
        self.glob = self.filesystem.glob
        self._walked: set[str] = set()
        self._seen: set[str] = set()

    def walk(self, path: str) -> list[str]:
        names = [name for name in self.filesystem.find(path) if not name.endswith("/")]
        self._walked.add(path)
        self._seen.update(folder for name in names for folder in lineage(os.path.dirname(name)))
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
        is_covered = not self._walked.isdisjoint(lineage(folder))
        if "://" in self.root or (is_covered and folder not in self._seen):
            return None
        try:
            return self.filesystem.ls(folder, detail=False) or None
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
