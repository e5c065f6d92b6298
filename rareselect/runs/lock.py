"""Lock an output folder, so that only one run writes to it."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import psutil
from filelock import FileLock, Timeout

from rareselect.errors import PipelineError
from rareselect.runs.publish import WORK
from rareselect.runtime import store
from rareselect.runtime.progress import log

LOCK = f"{WORK}/lock"
_LEASE_SECONDS = 120
_RENEW_SECONDS = 20
_DAMAGED = {"host": None, "pid": None, "renewed": 0}  # such a lease has long expired

Check = Callable[[], None]


def locked(folder: str, keeps_work: bool) -> AbstractContextManager[Check]:
    """Lock the folder, and yield a function that raises if the lock has been lost.

    Unless the job `keeps_work`, one that succeeds removes the lock and the folder that it lies in.
    """
    return _file_lock(folder, keeps_work) if store.is_local(folder) else _lease(folder)


@contextmanager
def _file_lock(folder: str, keeps_work: bool) -> Iterator[Check]:
    """Take a file lock, which the system frees if the process dies."""
    try:
        os.makedirs(f"{folder}/{WORK}", exist_ok=True)
        lock = FileLock(f"{folder}/{LOCK}").acquire(blocking=False)
    except Timeout:
        raise _busy(folder) from None
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise PipelineError(f"Cannot write to {folder}: {error.strerror}.") from None
    with lock:
        yield lambda: None
        if keeps_work:
            return
        with suppress(OSError):  # a Windows share refuses to delete an open file
            os.unlink(f"{folder}/{LOCK}")
    # NFS and FUSE keep an open file under another name, so its folder can only go after the
    # release. By then another job may have claimed the folder, and it is then not empty.
    with suppress(OSError):
        os.rmdir(f"{folder}/{WORK}")


@contextmanager
def _lease(folder: str) -> Iterator[Check]:
    """Create an object and keep renewing it, because an object store has no locks."""
    location = f"{folder}/{LOCK}"
    system, path = store.locate(location)
    holder = {"host": socket.gethostname(), "pid": os.getpid(), "token": uuid.uuid4().hex}

    def write(mode: str) -> None:
        system.pipe_file(path, json.dumps(holder | {"renewed": time.time()}).encode(), mode=mode)

    def current() -> dict[str, Any]:
        try:
            return _DAMAGED | json.loads(system.cat_file(path))
        except FileNotFoundError:
            return {}
        except (TypeError, ValueError):
            return _DAMAGED

    def is_ours() -> bool:
        return current().get("token") == holder["token"]

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            try:
                if is_ours():
                    write("overwrite")
            except Exception as error:  # a store's client has error types of its own
                log.info("Could not renew the lock on %s: %s", folder, error)

    def check() -> None:
        if not is_ours():
            raise _busy(folder)

    if (other := current()) and _is_abandoned(other):
        store.remove(location)
    try:
        write("create")
    except FileExistsError:
        check()  # a request that failed and was repeated may have created it
    except (FileNotFoundError, PermissionError, NotImplementedError) as error:
        raise PipelineError(f"Cannot write to {folder}: {error}") from error
    done = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield check
    finally:
        done.set()
        renewer.join()
        if is_ours():
            store.remove(location)


def _is_abandoned(lease: dict[str, Any]) -> bool:
    died_here = lease["host"] == socket.gethostname() and not psutil.pid_exists(lease["pid"])
    return died_here or time.time() - lease["renewed"] > _LEASE_SECONDS


def _busy(folder: str) -> PipelineError:
    return PipelineError(
        f"Another run is writing to {folder}. Wait for it, or choose another output folder."
    )
