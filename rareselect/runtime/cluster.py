"""Run the engine's graphs on a dask.distributed cluster.

A kept result is a future: Dask sends each later task to the worker that holds it, and rebuilds
it from the work folder if that worker dies.
"""

import asyncio
import concurrent.futures
import json
import logging
import time
import warnings
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dask.task_spec import DataNode, Task
from distributed import Client, Future, KilledWorker, wait
from distributed.client import FutureCancelledError, FuturesCancelledError
from distributed.comm.core import CommClosedError
from distributed.protocol.pickle import dumps
from pydantic import ByteSize
from threadpoolctl import threadpool_limits

from rareselect.config.compute import ComputeConfig
from rareselect.errors import ClusterError, PipelineError
from rareselect.runtime import progress
from rareselect.runtime.budget import MEGABYTE, MemoryBudget
from rareselect.runtime.engine import Engine, Graph, local_engine
from rareselect.runtime.fingerprint import code_digest
from rareselect.runtime.worker import Pickled, enlist, has_any, run_task

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 600  # a batch system may still be starting the workers, or restarting one
_ANSWER_SECONDS = 120  # for a worker to import the package, perhaps from a slow file system
_POLL_SECONDS = 1
_WATCHED_TASKS = 200
_UNFINISHED = ("waiting", "queued", "no-worker", "processing")  # among Dask's states of a task
_SMALL_BYTES = 256 * MEGABYTE  # a pass over these takes about as long as a round trip
_LOST = (CommClosedError, FutureCancelledError, FuturesCancelledError, asyncio.CancelledError)
_TLS_KEYS = (
    "Name the cluster's files in Dask's configuration, as distributed.comm.tls.ca-file, "
    "distributed.comm.tls.client.cert and distributed.comm.tls.client.key."
)
_RESIDENT_SHARE = 0.3  # of the workers' memory; Dask starts to spill at 0.6


class _Cluster(Engine):
    def __init__(self, client: Client, config: ComputeConfig, shared: str | None) -> None:
        self._client, self._shared = client, shared
        self._checked: set[str] = set()
        self.budget = MemoryBudget(config.memory_limit)
        workers = self._workers(config.workers or 1)
        memory = sum(worker["memory_limit"] or config.memory_limit for worker in workers)
        self.resident_bytes = int(memory * _RESIDENT_SHARE)

    def _workers(self, count: int) -> list[dict[str, Any]]:
        """Wait for `count` workers, and check those that have joined since the last call."""
        if len(workers := _listed(self._client)) < count:
            progress.log.info("Waiting for %d Dask worker(s)", count)
            # An adaptive cluster starts a worker only when a task is waiting for one.
            self._demand = self._client.submit(int, pure=False)
            try:
                self._client.wait_for_workers(count, _WORKER_SECONDS)
            except TimeoutError as error:
                raise ClusterError(f"The cluster has too few workers: {error}") from error
            workers = _listed(self._client)
        if joined := sorted(workers.keys() - self._checked):
            answers = _ask(self._client, joined, enlist, self._shared, self.budget.reused)
            for worker, answer in answers.items():
                _require_fit(worker, answer, self._shared)
            self._checked.update(answers)
        return list(workers.values())

    def parallelism(self) -> int:
        budget = self.budget
        return sum(
            min(each["nthreads"], budget.tasks_within(each["memory_limit"] or budget.limit))
            for each in self._workers(1)
        )

    def suited_to(self, size: int) -> AbstractContextManager[Engine]:
        if size > min(_SMALL_BYTES, self.budget.resident):
            return nullcontext(self)
        return local_engine(ComputeConfig(memory_limit=ByteSize(self.budget.limit)))

    def _compute(self, graph: Graph, keys: list[str], label: str | None) -> list[Any]:
        return list(self._client.gather(self._hold(graph, keys, label)))

    def _hold(self, graph: Graph, keys: list[str], label: str | None) -> list[Any]:
        with warnings.catch_warnings():
            # Scales are learnt from a table of bounded size, which is sent once and on purpose.
            warnings.filterwarnings("ignore", "Sending large graph")
            futures: list[Future[Any]] = self._client.get(self._pickled(graph), keys, sync=False)
        try:
            self._finish(futures, list(graph), label)
        except BaseException:
            with suppress(ClusterError, OSError, *_LOST):  # the first error is the one to report
                self._cancel(futures, list(graph))
            raise
        return futures

    def _pickled(self, graph: Graph) -> Graph:
        """Pickle what the tasks carry, which spares the scheduler from loading and saving it."""
        functions = {function: dumps(function) for function in {t.func for t in graph.values()}}

        def argument(given: Any) -> Any:
            is_item = isinstance(given, DataNode)
            return DataNode(None, Pickled(dumps(given.value))) if is_item else given

        return {
            key: Task(
                key, partial(run_task, self.budget, functions[task.func]), *map(argument, task.args)
            )
            for key, task in graph.items()
        }

    def _finish(self, futures: list[Future[Any]], keys: list[str], label: str | None) -> None:
        async def settle() -> None:
            with self._client.as_current():
                await wait(futures)

        with progress.task(label, len(keys)) as advance, _begun(self._client, settle()) as settled:
            while _are_pending([settled]) and all(each.status != "error" for each in futures):
                self._workers(1)
                advance(self._done(keys))
        if label is not None:  # once a stage or so, however short its tasks
            self._workers(1)
        for future in futures:
            if future.status in ("error", "cancelled"):
                future.result()  # raises at once, though others may still be running
        for future in futures:
            if future.status != "finished":
                future.result()

    def _done(self, keys: list[str]) -> int:
        """Estimate how many tasks have run. The scheduler knows, but a sum has only one future."""
        some = keys[:: -(-len(keys) // _WATCHED_TASKS)]
        states = list(_from_scheduler(self._client, "get_task_status", keys=some).values())
        if not any(states):  # the scheduler has yet to read the graph
            return 0
        return len(keys) * sum(state not in _UNFINISHED for state in states) // len(some)

    def _cancel(self, futures: list[Future[Any]], keys: list[str]) -> None:
        """Wait until none of the tasks is running, so that none writes after the clean-up."""
        workers, deadline = list(_listed(self._client)), time.monotonic() + _ANSWER_SECONDS
        self._client.cancel(futures)
        while workers and time.monotonic() < deadline:
            answers = _ask(self._client, workers, has_any, keys)
            workers = [worker for worker, is_busy in answers.items() if is_busy is True]
            time.sleep(0.05)


@contextmanager
def cluster_engine(config: ComputeConfig, shared: str | None) -> Iterator[Engine]:
    """Connect, wait for `workers` workers or else one, and check that they run this same code."""
    with _quiet_client(), _connect(config) as client, threadpool_limits(1):
        try:
            yield _Cluster(client, config, shared)
        except KilledWorker as error:
            raise ClusterError(
                f"The task {error.task} killed every worker that tried it, most likely by running "
                "out of memory. Give the workers more, or lower compute.memory_limit."
            ) from error
        except _LOST as error:
            raise ClusterError("The Dask scheduler was lost. Run again to resume.") from error


@contextmanager
def _quiet_client() -> Iterator[None]:
    """Stop the client from logging a traceback for each failure that it also raises."""
    logger = logging.getLogger("distributed.client")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


class _Client(Client):
    def start(self, **options: Any) -> None:
        """Close at once after a failure. Left to the collector, that can block the next client."""
        try:
            super().start(**options)
        except BaseException:
            self.close()
            raise


def _connect(config: ComputeConfig) -> Client:
    address = config.scheduler or _address_in(str(config.scheduler_file))
    is_tls = address.startswith("tls://")
    try:
        # The client makes its `Security` from Dask's own configuration.
        return _Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        if is_tls and isinstance(error, TypeError):  # Dask's word for having no certificate
            raise PipelineError(
                f"The Dask scheduler at {address} uses TLS, and no certificate is set. {_TLS_KEYS}"
            ) from error
        raise ClusterError(
            f"Cannot reach the Dask scheduler at {address} ({error}). Start it, or remove "
            "compute.scheduler and compute.scheduler_file to run on this machine."
            + f" If it is running, it may have refused the certificate. {_TLS_KEYS}"
            * is_tls
        ) from error


def _address_in(scheduler_file: str) -> str:
    """Read the scheduler's address with a deadline, because Dask would wait for ever."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    while True:
        try:
            return str(json.loads(Path(scheduler_file).read_text())["address"])
        except (OSError, ValueError, KeyError) as error:
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"Cannot read the Dask scheduler's address from {scheduler_file}: {error}"
                ) from error
            time.sleep(0.2)


def _listed(client: Client) -> dict[str, dict[str, Any]]:
    return dict(_from_scheduler(client, "identity", n_workers=-1)["workers"])


def _from_scheduler(client: Client, request: str, **arguments: Any) -> Any:
    if client.status != "running" or client.scheduler is None:
        raise CommClosedError
    try:
        return client.sync(getattr(client.scheduler, request), **arguments)
    except OSError as error:  # `scheduler_info` would hide it, and answer from its cache
        raise CommClosedError from error


@contextmanager
def _begun(
    client: Client, work: Coroutine[Any, Any, Any]
) -> Iterator[concurrent.futures.Future[Any]]:
    """Start work on the client's event loop, so that this thread can watch the cluster meanwhile.

    Dask's own timeouts would do, but their errors leave cycles of references. The futures of past
    passes would live on in them, and run again at a worker's death, when their files have gone.
    """
    loop: Any = client.loop  # Tornado's, which wraps asyncio's
    begun = asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)
    try:
        yield begun
    finally:
        begun.cancel()


def _are_pending(works: Iterable[concurrent.futures.Future[Any]]) -> bool:
    """Wait a moment, and say whether any is still running."""
    return bool(concurrent.futures.wait(set(works), _POLL_SECONDS).not_done)


def _ask(
    client: Client, workers: list[str], question: Callable[..., Any], *arguments: Any
) -> dict[str, Any]:
    """Return each worker's answer or exception, but for those that have left. Name a silent one."""

    async def answer(worker: str) -> Any:
        return (await client.run(question, *arguments, workers=[worker], on_error="return"))[worker]

    deadline, waiting = time.monotonic() + _ANSWER_SECONDS, set(workers)
    with ExitStack() as stack:
        asked = {worker: stack.enter_context(_begun(client, answer(worker))) for worker in workers}
        while _are_pending(map(asked.__getitem__, waiting)) and time.monotonic() < deadline:
            waiting &= _listed(client).keys()  # Dask tries to reach a dead one for half a minute
        given = {w: each.result() if each.done() else TimeoutError() for w, each in asked.items()}
    silent = [worker for worker in workers if isinstance(given[worker], OSError)]
    for worker in silent:
        if not isinstance(given[worker], CommClosedError) and worker in _listed(client):
            raise ClusterError(
                f"The worker {worker} does not answer, though the scheduler lists it. It may be "
                "frozen, or out of the scheduler's reach. Restart it or stop it, and run again."
            )
    return {worker: given[worker] for worker in workers if worker not in silent}


def _require_fit(worker: str, answer: Any, shared: str | None) -> None:
    """Judge what a worker answered to `enlist`. One without this code may have raised instead."""
    if not isinstance(answer, tuple) or answer[0] != code_digest():
        raise ClusterError(
            f"The worker {worker} does not have this rareselect ({version('rareselect')}) "
            "and the same library versions. Install one environment everywhere."
        )
    if (seen := answer[1]) is not True:
        reason = f" ({seen})" if seen else ""
        raise ClusterError(
            f"The worker {worker} cannot see {shared}{reason}. Put the output on storage that "
            "every worker reaches at the same path, and give the workers its credentials."
        )
