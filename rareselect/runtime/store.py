"""Read and write files on a local disk, a shared file system or an fsspec URL.

A location is a plain string, so it travels to workers without credentials: each process finds
its own in its environment. A location is never a pattern, so nothing here may call fsspec's `rm`,
`cat` or `copy`, which expand `*`, `?` and `[]`.
"""

import os
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import fsspec
import polars as pl
import pyarrow as pa

WIDE_INTEGER = pl.Decimal(38, 0)  # how Arrow and Parquet, which lack the type, hold an Int128
_REQUESTS_AT_ONCE = 16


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


def stamps(folder: str) -> dict[str, str]:
    """Return the size and the ETag or time of each file below a folder, by its path from there."""
    system, path = locate(folder)
    return {
        name[len(path) + 1 :]: f"{info['size']} {info.get('ETag') or info.get('mtime')}"
        for name, info in system.find(path, detail=True).items()
    }


def remove(location: str) -> None:
    """Remove a file, or a folder with all that it holds, if it exists. Raise if any file stays."""
    system, path = locate(location)
    if not is_local(location):
        _remove_objects(system, path)
        return
    with suppress(FileNotFoundError):
        if os.path.islink(path) or not os.path.isdir(path):
            os.unlink(path)
        else:
            shutil.rmtree(path)


def _remove_objects(system: Any, path: str) -> None:
    """Delete each file by name, and list them again: a store may deny a delete in silence."""

    def delete(name: str) -> str:
        try:
            system.rm_file(name)
        except OSError as error:
            return f" ({error})"
        return ""

    if not (files := system.find(path)):
        return
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        reasons = dict(zip(files, pool.map(delete, files), strict=True))
    if left := sorted(reasons.keys() & set(system.find(path))):
        raise OSError(
            f'The store did not delete "{left[0]}"{reasons[left[0]]}. The job must be allowed to '
            "delete everything under its output folder."
        )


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


def portable(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the frame in types that every reader of Arrow and Parquet knows."""
    return frame.cast({pl.Int128: WIDE_INTEGER}) if pl.Int128 in frame.dtypes else frame


def write_parquet(location: str, frame: pl.DataFrame) -> None:
    with writing(location) as file:
        portable(frame).write_parquet(file)
