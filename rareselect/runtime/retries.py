"""Retry the requests that a store fails for a while, and tell them from mistakes in a pipeline."""

import errno
import io
import random
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from fsspec.spec import AbstractBufferedFile

Result = TypeVar("Result")

_PAUSES = (0.25, 0.5, 1, 2, 4, 8)  # seconds
_PATIENCE = 30  # seconds; a store's own client may have retried for a long time already
_SMALL_BYTES = 2**17
_STATUSES = (408, 429, 500, 502, 503, 504)
_ERROR_NUMBERS = (errno.EBUSY, errno.EIO, errno.ESTALE, getattr(errno, "EREMOTEIO", errno.EIO))


class StoreError(OSError):
    """A store kept failing in a way that may pass. The command exits with status 1."""


def without_credentials(text: str) -> str:
    """Remove the user, password and query string from every URL in `text`."""
    text = re.sub(r"(://)[^/\s]*@", r"\1", text)
    return re.sub(r"(://[^\s?]*)\?[^\s/]*=\S*", r"\1", text)


def may_pass(error: BaseException | None) -> bool:
    """Say whether an error, or its cause, means that a store is busy, down or cut off.

    Each store's client has exceptions of its own, and keeps the HTTP status under its own name.
    """
    if error is None:
        return False
    statuses = [getattr(error, name, None) for name in ("status", "status_code", "code")]
    if isinstance(response := getattr(error, "response", None), dict):
        statuses.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return (
        isinstance(error, StoreError | ConnectionError | TimeoutError)
        or getattr(error, "errno", None) in _ERROR_NUMBERS
        or any(status in _STATUSES for status in statuses)
        or may_pass(error.__cause__ or getattr(error, "kwargs", {}).get("error"))
    )


def retried(place: object, request: Callable[..., Result], *given: Any, **named: Any) -> Result:
    """Make a request about `place`, and repeat it after growing pauses if that may help."""
    deadline, pauses = time.monotonic() + _PATIENCE, list(_PAUSES)
    while True:
        try:
            return request(*given, **named)
        except Exception as error:
            if isinstance(error, StoreError) or not may_pass(error):
                raise
            if not pauses or time.monotonic() > deadline:
                message = f'The store of "{place}" is busy or down ({error}). Run again later.'
                raise StoreError(without_credentials(message)) from error
        time.sleep(pauses.pop(0) * random.uniform(0.5, 1))  # so that tasks do not return together


class Retrying:
    """An fsspec file system whose methods, which all take a path first, are `retried`."""

    def __init__(self, system: Any) -> None:
        self.system = system

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):  # pickle looks for its hooks before `system` is set
            raise AttributeError(name)
        method = getattr(self.system, name)
        return lambda path, *given, **named: retried(path, method, path, *given, **named)

    def reading(self, path: str) -> Any:
        """Open a file that fetches only what is asked for, since columns are read selectively.

        A small file is fetched at once, which takes less time than a second request would.
        """
        file = self.open(path, cache_type="none")
        if isinstance(file, AbstractBufferedFile):  # whose position a failed read does not move
            file.read = partial(retried, path, file.read)
            if file.size <= _SMALL_BYTES:
                with file:
                    return io.BytesIO(file.read())
        return file
