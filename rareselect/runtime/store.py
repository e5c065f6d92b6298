"""Read and write files on a local disk, a shared file system or an fsspec URL.

A location is a plain string, so it travels to workers without credentials: each process finds
its own in its environment.
"""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import fsspec
import polars as pl
import pyarrow as pa


def is_local(location: str) -> bool:
    return "://" not in location


def locate(location: str) -> tuple[Any, str]:
    """Return the file system of a location, and the path on it."""
    if is_local(location):
        return fsspec.filesystem("file"), location
    # Other processes write beside us, so a cached listing would be stale.
    return fsspec.core.url_to_fs(location, use_listings_cache=False)


def exists(location: str) -> bool:
    system, path = locate(location)
    return bool(system.exists(path))


def names(folder: str) -> list[str]:
    """Return the sorted names in a folder, or none if it does not exist."""
    system, path = locate(folder)
    if not system.isdir(path):
        return []
    entries = (entry.rstrip("/") for entry in system.ls(path, detail=False))
    return sorted(entry.rsplit("/", 1)[-1] for entry in entries if entry != path.rstrip("/"))


def remove(location: str) -> None:
    """Remove a file, or a folder with all that it holds, if it exists."""
    system, path = locate(location)
    with suppress(FileNotFoundError):
        if is_local(location) and (os.path.islink(path) or not os.path.isdir(path)):
            os.unlink(path)
        else:
            system.rm(path, recursive=True)


@contextmanager
def reading(location: str) -> Iterator[Any]:
    """Open a file for random access."""
    system, path = locate(location)
    # Arrow's own files read without the interpreter lock.
    with pa.OSFile(path) if is_local(location) else system.open(path, cache_type="none") as file:
        yield file


@contextmanager
def writing(location: str) -> Iterator[Any]:
    """Open a file that appears whole or not at all, so that a retried task does no harm."""
    system, path = locate(location)
    if not is_local(location):
        file = system.open(path, "wb", autocommit=False)
        try:
            with file:
                yield file
        except BaseException:
            file.discard()  # or the store keeps the unfinished upload
            raise
        file.commit()
        return
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex}")
    try:
        with pa.OSFile(draft, "wb") as file:
            yield file
        os.replace(draft, path)
    finally:
        remove(draft)


def read_bytes(location: str) -> bytes:
    with reading(location) as file:
        return bytes(file.read())


def write_bytes(location: str, content: bytes) -> None:
    with writing(location) as file:
        file.write(content)


def read_parquet(location: str) -> pl.DataFrame:
    return pl.read_parquet(read_bytes(location))


def write_parquet(location: str, frame: pl.DataFrame) -> None:
    with writing(location) as file:
        frame.write_parquet(file)
