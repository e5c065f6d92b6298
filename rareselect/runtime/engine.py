"""Build Dask graphs over a list of items, and run them on this machine's threads."""

import ctypes
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial, reduce
from itertools import count
from typing import Any, TypeVar

import dask.system
import dask.threaded
import pyarrow as pa
from dask.task_spec import DataNode, Task, TaskRef
from threadpoolctl import threadpool_limits

from rareselect.config.compute import ComputeConfig
from rareselect.runtime import progress
from rareselect.runtime.budget import MemoryBudget

Result = TypeVar("Result")
Graph = dict[str, Task]

_FAN_IN = 4
_KEPT_BYTES = 2**24  # of the free heap, which is all that a small job uses


class Engine(ABC):
    """An engine runs one function over many items, on this machine or on a cluster.

    An item may be a handle from `keep`. The function then gets the result that it stands for.
    """

    budget: MemoryBudget
    resident_bytes: int  # how much `keep` may hold

    def map(
        self, function: Callable[[Any], Result], items: Sequence[Any], label: str | None = None
    ) -> list[Result]:
        """Return the function's result for each item, in the items' order."""
        graph = _each(function, items)
        return self._compute(graph, list(graph), label)

    def sum(
        self, function: Callable[[Any], Result], items: Sequence[Any], label: str | None = None
    ) -> Result:
        """Return the sum of the function's results, added in an order that only the items decide.

        A result is anything with `+`, or a tuple of such things, which is added field by field.
        """
        graph = _each(function, items)
        level = list(graph)
        while len(level) > 1:
            batches = [level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN)]
            level = _keys("sum", len(batches))
            for key, batch in zip(level, batches, strict=True):
                graph[key] = Task(key, _total, *map(TaskRef, batch))
        return self._compute(graph, level, label)[0]

    def keep(
        self, function: Callable[[Any], Any], items: Sequence[Any], label: str | None = None
    ) -> list[Any]:
        """Leave each result with the worker that made it, and return handles to them."""
        graph = _each(function, items)
        return self._hold(graph, list(graph), label)

    def suited_to(self, size: int) -> AbstractContextManager["Engine"]:
        """Return the engine for many passes over `size` bytes of kept results.

        If they are few, a cluster leaves the work to this machine's threads, which saves a round
        trip to the scheduler for each pass.
        """
        return nullcontext(self)

    @abstractmethod
    def parallelism(self) -> int:
        """Return how many tasks can run at once now. No result may depend on it."""

    @abstractmethod
    def _compute(self, graph: Graph, keys: list[str], label: str | None) -> list[Any]: ...

    @abstractmethod
    def _hold(self, graph: Graph, keys: list[str], label: str | None) -> list[Any]: ...


class _Threads(Engine):
    """Arrow, Polars and BLAS release the interpreter lock, so threads keep the cores busy."""

    def __init__(self, pool: ThreadPoolExecutor, threads: int, budget: MemoryBudget) -> None:
        self._pool, self._threads = pool, threads
        self.budget = budget
        self.resident_bytes = budget.resident

    def parallelism(self) -> int:
        return self._threads

    def _compute(self, graph: Graph, keys: list[str], label: str | None) -> list[Any]:
        with progress.task(label, len(graph)) as advance:
            if len(graph) == 1:  # scheduling a small table's only task can take longer than it does
                return [task() for task in graph.values()]
            done = count(1)
            after_task = (None, None, None, lambda *_: advance(next(done)), None)
            return list(dask.threaded.get(graph, keys, pool=self._pool, callbacks=[after_task]))

    _hold = _compute


def thread_count(config: ComputeConfig) -> int:
    """Return how many tasks run at once on this machine."""
    budget = MemoryBudget(config.memory_limit)
    return min(config.workers or dask.system.CPU_COUNT, budget.concurrent_tasks)


@contextmanager
def local_engine(config: ComputeConfig) -> Iterator[Engine]:
    """Yield an engine on this machine's threads, each of which gets one thread of BLAS."""
    budget = MemoryBudget(config.memory_limit)
    _keep_freed_pages(budget.reused)
    threads = thread_count(config)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="rareselect")
    try:
        with threadpool_limits(1):
            yield _Threads(pool, threads, budget)
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _keep_freed_pages(size: int) -> None:
    """Let each task reuse the pages of the last, which halves a run's page faults.

    glibc keeps freed memory up to twice the largest allocation that it has freed. So it is enough
    to allocate and free that much once in a process.
    """
    bytes(size)


def release_freed_pages() -> None:
    """Hand back the memory that one stage has freed, since the next may use other allocators."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(_KEPT_BYTES)


def _each(function: Callable[[Any], Any], items: Sequence[Any]) -> Graph:
    named = function.func if isinstance(function, partial) else function
    keys = _keys(named.__name__.strip("_"), len(items))
    return {
        key: Task(key, function, item if isinstance(item, TaskRef) else DataNode(None, item))
        for key, item in zip(keys, items, strict=True)
    }


def _keys(name: str, number: int) -> list[str]:
    token = uuid.uuid4().hex
    return [f"{name}-{token}-{position:06}" for position in range(number)]


def _total(*results: Any) -> Any:
    return reduce(_add, results)


def _add(left: Any, right: Any) -> Any:
    if not isinstance(left, tuple):
        return left + right
    fields = map(_add, left, right)
    return left._make(fields) if hasattr(left, "_make") else tuple(fields)
