"""What runs on a cluster's workers, around each task and at the client's request.

The scheduler imports this module too. So the store, with Polars and Arrow, is imported only on use.
"""

import ctypes
import pickle
import platform
import threading
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from distributed import Worker, get_worker
from distributed.core import Status

from rareselect.errors import ClusterError
from rareselect.runtime.budget import MemoryBudget

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_CLOSED = (Status.closing, Status.closed, Status.failed)
_PLACES: dict[tuple[str, int], threading.Semaphore] = {}


class Pickled(bytes):
    """A task's item, which only the worker opens."""


def run_task(budget: MemoryBudget, function: bytes, *arguments: Any) -> Any:
    """Run a pickled function once the memory budget has room for it, however many threads are free.

    Dask cannot interrupt a thread. So a task that is cancelled, or whose worker has lost its
    scheduler, stops itself instead of writing another file.
    """
    from rareselect.runtime import store

    worker = get_worker()
    key = worker.get_current_task()

    def require_wanted() -> None:
        task = worker.state.tasks.get(key)
        if worker.status in _CLOSED or task is None or task.state == "cancelled":
            raise ClusterError(f"The task {key} was stopped, because its job or its worker ended.")

    count = budget.tasks_within(worker.memory_manager.memory_limit or budget.limit)
    with _PLACES.setdefault((worker.address, count), threading.Semaphore(count)):
        require_wanted()
        token = store.WRITE_CHECK.set(require_wanted)
        try:
            items = (pickle.loads(a) if isinstance(a, Pickled) else a for a in arguments)
            return _unpickled(function)(*items)
        finally:
            store.WRITE_CHECK.reset(token)


@lru_cache(maxsize=2)  # a pass's function, and the one that adds its results
def _unpickled(function: bytes) -> Any:
    """Let the tasks of a pass share one function, with all that its model computes on first use."""
    return pickle.loads(function)


def has_any(keys: Collection[str], dask_worker: Worker) -> bool:
    """Say whether the worker knows any of these tasks. It knows a cancelled one until it ends."""
    return any(key in dask_worker.state.tasks for key in keys)


def enlist(shared: str | None, reused: int) -> tuple[str, bool | str]:
    """Prepare a worker for a job. Return its code's digest, and whether it sees a shared file."""
    from rareselect.runtime.fingerprint import code_digest

    reuse_memory(reused)
    return code_digest(), shared is None or _sees(shared)


def reuse_memory(size: int) -> None:
    """Let a worker keep some freed memory, as a run on one machine does.

    Dask's nanny tells glibc to hand back every freed array, so each new one faults its pages in.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, size)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * size)


def _sees(shared: str) -> bool | str:
    """Return a store's failure as text, so that it is not taken for the worker's own."""
    from rareselect.runtime import store

    try:
        return store.exists(shared)
    except OSError as error:
        return str(error)
