"""A folder in this process's memory, which spills to a temporary directory when it is full.

Use it through the functions of `store`, which accept any location below `MemoryFolder.location`.
"""

import errno
import io
import os
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, Self

import pyarrow as pa

SCHEME = "rareselect-memory://"

_OPEN: "weakref.WeakValueDictionary[str, MemoryFolder]" = weakref.WeakValueDictionary()


class MemoryFolder:
    """A private folder, which lasts until it is closed or nothing refers to this object.

    Its files stay in memory while they fit in `limit_bytes` together. A file that does not fit
    goes to a temporary directory instead. Keeping the `location` does not keep the folder.

    A pickle carries the files. Loading it gives a folder at the same location, so locations that
    were pickled beside it stay valid. A process that still has the folder gets that same object.
    """

    def __init__(self, limit_bytes: int, *, _location: str | None = None) -> None:
        self.location = _location or f"{SCHEME}{uuid.uuid4().hex}"
        self._files = Files(limit_bytes)
        self._free = weakref.finalize(self, self._files.close)
        _OPEN[self.location] = self

    @property
    def held_bytes(self) -> int:
        """Return how many bytes of files are in memory now."""
        return self._files.held

    def close(self) -> None:
        """Free all the files, in memory and on disk."""
        if self._free.alive:
            del _OPEN[self.location]
            self._free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        contents = {}
        for name in self._files.stamps(self.location):
            with self._files.reading(f"{self.location}/{name}") as file:
                contents[name] = file.read()
        return _unpickled, (self.location, self._files.limit, contents)


def _unpickled(location: str, limit_bytes: int, contents: dict[str, bytes]) -> MemoryFolder:
    if (folder := _OPEN.get(location)) is None:
        folder = MemoryFolder(limit_bytes, _location=location)
        for name, content in contents.items():
            with folder._files.writing(f"{location}/{name}") as file:
                file.write(content)
    return folder


def files_at(location: str) -> "Files":
    """Return the files of the folder that holds a location. A folder that has gone has none."""
    if folder := _OPEN.get(SCHEME + location.removeprefix(SCHEME).partition("/")[0]):
        return folder._files
    gone = Files(0)
    gone.close()
    return gone


@dataclass(frozen=True)
class _File:
    """A file's contents as an Arrow buffer, or the path that they were spilled to."""

    contents: Any
    stamp: str


class Files:
    """Files in this process's memory. A folder among them exists while it holds a file."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held = limit, 0
        self._files: dict[str, _File] = {}
        self._lock = threading.RLock()  # the garbage collector may close the folder at any point
        self._directory: str | None = None
        self._is_closed = False
        self._process = os.getpid()

    def exists(self, location: str) -> bool:
        return _key(location) in self._files or bool(self._below(location))

    def names(self, folder: str) -> list[str]:
        return sorted({name.partition("/")[0] for name in self._below(folder)})

    def stamps(self, folder: str) -> dict[str, str]:
        return {name: file.stamp for name, file in sorted(self._below(folder).items())}

    def remove(self, location: str) -> None:
        key = _key(location)
        with self._lock:
            keys = [key] if key in self._files else [f"{key}/{n}" for n in self._below(location)]
            for each in keys:
                self._release(self._files.pop(each))

    def reading(self, location: str) -> Any:
        with self._lock:
            if (file := self._files.get(_key(location))) is None:
                raise FileNotFoundError(errno.ENOENT, "No such file in memory", location)
            is_spilled = isinstance(file.contents, str)
            return pa.OSFile(file.contents) if is_spilled else pa.BufferReader(file.contents)

    @contextmanager
    def writing(self, location: str) -> Iterator[Any]:
        draft = _Draft(self)
        try:
            yield draft
            file = _File(draft.finish(), f"{draft.size} {uuid.uuid4().hex}")
            with self._lock:
                self._require_open()
                replaced = self._files.get(key := _key(location))
                self._files[key] = file
        except BaseException:
            draft.discard()
            raise
        if replaced:
            self._release(replaced)

    def hold(self, location: str, contents: Any) -> None:
        """Keep an Arrow buffer as a file, even if other tasks have just taken the room for it."""
        with self._lock:
            self._require_open()
            self.discard(location)
            self._files[_key(location)] = _File(contents, f"{contents.size} {uuid.uuid4().hex}")
            self.held += contents.size

    def holds(self, location: str) -> bool:
        """Say whether there is a file at a location."""
        return _key(location) in self._files

    def discard(self, location: str) -> None:
        """Remove the file at a location, if there is one."""
        with self._lock:
            if file := self._files.pop(_key(location), None):
                self._release(file)

    def reserve(self, size: int) -> bool:
        """Count so many more bytes as held, unless they would pass the limit."""
        with self._lock:
            fits = size <= 0 or self.held + size <= self.limit
            self.held += size if fits else 0
            return fits

    def spill_path(self) -> str:
        """Return an unused path in the temporary directory, which is made when first needed."""
        with self._lock:
            self._require_open()
            self._directory = self._directory or tempfile.mkdtemp(prefix="rareselect-")
            return os.path.join(self._directory, uuid.uuid4().hex)

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._files, self.held = True, {}, 0
            if self._directory and os.getpid() == self._process:  # a forked child must leave it
                shutil.rmtree(self._directory, ignore_errors=True)

    def _below(self, folder: str) -> dict[str, _File]:
        prefix = f"{_key(folder)}/"
        with self._lock:
            return {
                key[len(prefix) :]: file
                for key, file in self._files.items()
                if key.startswith(prefix)
            }

    def _release(self, file: _File) -> None:
        if isinstance(file.contents, str):
            os.unlink(file.contents)
        else:
            self.reserve(-file.contents.size)

    def _require_open(self) -> None:
        if self._is_closed:
            raise OSError("This folder in memory was closed, or belongs to another process.")


def _key(location: str) -> str:
    return "/".join(part for part in location.removeprefix(SCHEME).split("/") if part)


class _Draft(io.RawIOBase):
    """A file that is being written. It moves to disk at the first write that does not fit."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._memory = io.BytesIO()
        self._sink: BinaryIO = self._memory
        self._path: str | None = None
        self.size = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        if self._path is None and not self._files.reserve(size):
            self._spill()
        self.size += size
        return self._sink.write(data)

    def finish(self) -> Any:
        """Return the contents as a buffer that Arrow owns and has aligned, or else their path."""
        with self._sink:
            if self._path:
                return self._path
            buffer = pa.allocate_buffer(self.size)
            pa.FixedSizeBufferWriter(buffer).write(self._memory.getvalue())
            return buffer

    def discard(self) -> None:
        try:
            self._sink.close()
        finally:
            if self._path is None:
                self._files.reserve(-self.size)
            elif os.path.exists(self._path):
                os.unlink(self._path)

    def _spill(self) -> None:
        path = self._files.spill_path()
        self._sink, self._path = open(path, "wb"), path  # noqa: SIM115
        self._files.reserve(-self.size)
        with self._memory:
            self._sink.write(self._memory.getvalue())
