"""Progress on stderr: bars on a terminal, timestamped lines in a job's log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger("rareselect")

_SECONDS_BETWEEN_LINES = 15
_bars: ContextVar["Progress | None"] = ContextVar("bars", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Show the package's log and its tasks on stderr while the block runs."""
    if not sys.stderr.isatty():
        handler = logging.StreamHandler()
        layout = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        handler.setFormatter(layout)
        with _handled(handler):
            yield
        return
    from rich.console import Console
    from rich.logging import RichHandler
    from rich.progress import Progress

    console = Console(stderr=True)
    lines = RichHandler(console=console, show_time=False, show_path=False)
    with Progress(console=console, transient=True, redirect_stdout=False) as bars, _handled(lines):
        token = _bars.set(bars)
        try:
            yield
        finally:
            _bars.reset(token)


@contextmanager
def task(label: str | None, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function to tell how many of `total` parts are done. No label shows nothing."""
    bars = _bars.get()
    if label is None:
        yield lambda _: None
    elif bars is None:
        yield _Lines(label, total).advance
    else:
        bar = bars.add_task(label, total=total)
        try:
            yield lambda done: bars.update(bar, completed=done)
        finally:
            bars.remove_task(bar)


class _Lines:
    """A sign of life now and then from a long task."""

    def __init__(self, label: str, total: int | None) -> None:
        self._label, self._total = label, total
        self._last = time.monotonic()

    def advance(self, done: int) -> None:
        if time.monotonic() - self._last >= _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            log.info("%s: %s of %s", self._label, done, self._total)


@contextmanager
def _handled(handler: logging.Handler) -> Iterator[None]:
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
