"""One writer for each output folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from rareselect.errors import PipelineError
from rareselect.runs.publish import WORK


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Hold the folder. The system frees the lock of a process that dies."""
    try:
        os.makedirs(f"{folder}/{WORK}", exist_ok=True)
        lock = FileLock(f"{folder}/{WORK}/lock").acquire(blocking=False)
    except Timeout:
        raise _busy(folder) from None
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise PipelineError(f"Cannot write to {folder}: {error.strerror}.") from None
    with lock:
        yield


def _busy(folder: str) -> PipelineError:
    return PipelineError(
        f"Another run is writing to {folder}. Wait for it, or choose another output folder."
    )
