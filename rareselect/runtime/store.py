"""Read and write files on a local disk, at an fsspec URL, or in this process's memory.

A location is a plain string, so it travels to workers without credentials: each process finds
its own in its environment. The string alone decides which of the three stores holds the file,
except that a job on one machine may keep its scratch files in memory: see `scratch_in_memory`.

A location is never a pattern, so nothing here may call fsspec's `rm`, `cat` or `copy`, which
expand `*`, `?` and `[]`.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

import fsspec
import polars as pl
import pyarrow as pa

from rareselect.runtime import memory
from rareselect.runtime.memory import MemoryFolder as MemoryFolder
from rareselect.runtime.retries import Retrying, retried

WIDE_INTEGER = pl.Decimal(38, 0)  # how Arrow and Parquet, which lack the type, hold an Int128
_REQUESTS_AT_ONCE = 16
_COPIED_AT_ONCE = 2**23  # bytes


# A cluster's task puts a function here that raises once its job has ended, so that a task which
# outlives its job leaves no file behind.
WRITE_CHECK: ContextVar[Callable[[], None]] = ContextVar("write_check", default=lambda: None)


_SCRATCH: dict[str, memory.Files] = {}  # by the work folder that they belong in


def is_local(location: str) -> bool:
    """Say whether a location is a path that the operating system can open."""
    return "://" not in location


def is_in_memory(location: str) -> bool:
    """Say whether a location is in a `MemoryFolder`, which other processes cannot reach."""
    return location.startswith(memory.SCHEME)


def locate(location: str) -> tuple[Any, str]:
    """Return the fsspec file system of a path or a URL, and the path on it."""
    if is_local(location):
        return fsspec.filesystem("file"), location
    # Other processes write beside us, so a cached listing would be stale.
    system, path = fsspec.core.url_to_fs(location, use_listings_cache=False)
    return Retrying(system), path


def exists(location: str) -> bool:
    """Say whether there is a file or a folder at a location."""
    return _store(location).exists(location)


def names(folder: str) -> list[str]:
    """Return the sorted names in a folder, or none if it does not exist."""
    return _store(folder).names(folder)


def stamps(folder: str) -> dict[str, str]:
    """Map the relative path of each file below a folder to text that changes with the file."""
    return _store(folder).stamps(folder)


def remove(location: str) -> None:
    """Remove a file, or a folder with all that it holds, if it exists. Raise if any file stays."""
    _store(location).remove(location)


def reading(location: str) -> AbstractContextManager[Any]:
    """Open a file for random access."""
    return _store(location).reading(location)


@contextmanager
def writing(location: str) -> Iterator[Any]:
    """Open a file that appears whole or not at all, so that a retried task does no harm."""
    require_wanted = WRITE_CHECK.get()
    require_wanted()
    with _store(location).writing(location) as file:
        yield file
        require_wanted()


@contextmanager
def scratch_in_memory(work: str, limit_bytes: int) -> Iterator[None]:
    """Let this process `hold` files of the folders named `scratch` below `work`, up to a limit.

    They keep their locations, but no other process can see them. No checkpoint names such a file,
    so a job that is killed loses nothing with them.
    """
    _SCRATCH[work] = memory.Files(limit_bytes)
    try:
        yield
    finally:
        _SCRATCH.pop(work).close()


def has_room(location: str, size: int, share: float = 1) -> bool:
    """Say whether a file of so many bytes could stay in memory, within a share of the room."""
    files = _memory_for(location)
    return files is not None and files.held + size <= share * files.limit


def hold(location: str, contents: pa.Buffer) -> None:
    """Keep a file in memory, without a copy, where `has_room` has said that it fits."""
    files = _memory_for(location)
    assert files is not None
    files.hold(location, contents)


def copy(source: str, target: str) -> None:
    """Copy one file, within a store or between two, without holding all of it in memory."""
    with reading(source) as original, writing(target) as file:
        shutil.copyfileobj(original, file, _COPIED_AT_ONCE)


def read_bytes(location: str) -> bytes:
    with reading(location) as file:
        return bytes(file.read())


def write_bytes(location: str, content: bytes) -> None:
    def write() -> None:
        with writing(location) as file:
            file.write(content)

    if is_local(location):
        write()
    else:
        retried(location, write)


def read_parquet(location: str) -> pl.DataFrame:
    return pl.read_parquet(read_bytes(location))


def portable(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the frame in types that every reader of Arrow and Parquet knows."""
    return frame.cast({pl.Int128: WIDE_INTEGER}) if pl.Int128 in frame.dtypes else frame


def write_parquet(location: str, frame: pl.DataFrame) -> None:
    with writing(location) as file:
        portable(frame).write_parquet(file)


class _Store(Protocol):
    """What each kind of store provides. The functions above say what each method must do."""

    def exists(self, location: str) -> bool: ...
    def names(self, folder: str) -> list[str]: ...
    def stamps(self, folder: str) -> dict[str, str]: ...
    def remove(self, location: str) -> None: ...
    def reading(self, location: str) -> AbstractContextManager[Any]: ...
    def writing(self, location: str) -> AbstractContextManager[Any]: ...


def _store(location: str) -> _Store:
    if is_in_memory(location):
        return memory.files_at(location)
    lasting = _Disk() if is_local(location) else _Remote()
    found = _below_work(location)
    return _Layered(found[0], lasting) if found else lasting


def _below_work(location: str) -> tuple[memory.Files, list[str]] | None:
    """Return the scratch files of the work folder that a location is in, and its path there."""
    for work, files in list(_SCRATCH.items()):
        if f"{location}/".startswith(f"{work}/"):
            return files, location[len(work) :].split("/")
    return None


def _memory_for(location: str) -> memory.Files | None:
    if is_in_memory(location):
        return memory.files_at(location)
    found = _below_work(location)
    return found[0] if found and "scratch" in found[1] else None


@dataclass(frozen=True)
class _Layered:
    """A work folder, some of whose files are held in memory."""

    held: memory.Files
    lasting: _Store

    def exists(self, location: str) -> bool:
        return self.held.exists(location) or self.lasting.exists(location)

    def names(self, folder: str) -> list[str]:
        return sorted({*self.held.names(folder), *self.lasting.names(folder)})

    def stamps(self, folder: str) -> dict[str, str]:
        return self.lasting.stamps(folder) | self.held.stamps(folder)

    def remove(self, location: str) -> None:
        self.held.remove(location)
        self.lasting.remove(location)

    def reading(self, location: str) -> AbstractContextManager[Any]:
        return (self.held if self.held.holds(location) else self.lasting).reading(location)

    def writing(self, location: str) -> AbstractContextManager[Any]:
        self.held.discard(location)
        return self.lasting.writing(location)


class _Listed:
    """A store whose files fsspec can list."""

    def exists(self, location: str) -> bool:
        system, path = locate(location)
        return bool(system.exists(path))

    def names(self, folder: str) -> list[str]:
        system, path = locate(folder)
        if not system.isdir(path):
            return []
        entries = (entry.rstrip("/") for entry in system.ls(path, detail=False))
        return sorted(entry.rsplit("/", 1)[-1] for entry in entries if entry != path.rstrip("/"))

    def stamps(self, folder: str) -> dict[str, str]:
        system, path = locate(folder)
        return {
            name[len(path) + 1 :]: f"{info['size']} {info.get('ETag') or info.get('mtime')}"
            for name, info in system.find(path, detail=True).items()
        }


class _Disk(_Listed):
    """A local or shared file system. Arrow opens its files, and reads them without the GIL."""

    def remove(self, location: str) -> None:
        with suppress(FileNotFoundError):
            if os.path.islink(location) or not os.path.isdir(location):
                os.unlink(location)
            else:
                shutil.rmtree(location)

    def reading(self, location: str) -> AbstractContextManager[Any]:
        return pa.OSFile(location)

    @contextmanager
    def writing(self, location: str) -> Iterator[Any]:
        folder, name = os.path.split(location)
        os.makedirs(folder, exist_ok=True)
        draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex}")
        try:
            with pa.OSFile(draft, "wb") as file:
                yield file
            os.replace(draft, location)
        finally:
            self.remove(draft)


class _Remote(_Listed):
    """An object store, or anything else that fsspec reaches by a URL."""

    def remove(self, location: str) -> None:
        """Delete each file by name, and list them again: a store may deny a delete in silence."""
        system, path = locate(location)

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
                f'The store did not delete "{left[0]}"{reasons[left[0]]}. The job must be allowed '
                "to delete everything under its output folder."
            )

    def reading(self, location: str) -> AbstractContextManager[Any]:
        system, path = locate(location)
        return system.reading(path)

    @contextmanager
    def writing(self, location: str) -> Iterator[Any]:
        system, path = locate(location)
        file = system.open(path, "wb", autocommit=False)
        try:
            with file:
                yield file
        except BaseException:
            file.discard()  # or the store keeps the unfinished upload
            raise
        file.commit()
