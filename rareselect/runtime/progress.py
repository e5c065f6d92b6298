"""Show progress on stderr, as bars on a terminal and as timestamped lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from rareselect.errors import Finding, accepted
from rareselect.verdicts import Verdict

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger("rareselect")

_SECONDS_BETWEEN_LINES = 15
_bars: ContextVar["Progress | None"] = ContextVar("bars", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Show the package's log and its tasks on stderr while the context is open."""
    with ExitStack() as stack:
        handler: logging.Handler = logging.StreamHandler()
        layout = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        handler.setFormatter(layout)
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.logging import RichHandler
            from rich.progress import Progress

            console = Console(stderr=True)
            handler = RichHandler(console=console, show_time=False, show_path=False)
            bars = Progress(console=console, transient=True, redirect_stdout=False)
            stack.callback(_bars.reset, _bars.set(stack.enter_context(bars)))
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeHandler, handler)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        yield


@contextmanager
def task(label: str | None, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that reports how much of `total` is done, if there is a label."""
    bars, last = _bars.get(), time.monotonic()

    def log_at_intervals(done: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            log.info("%s: %s of %s", label, done, total)

    if label is None:
        yield lambda _: None
    elif bars is None:
        yield log_at_intervals
    else:
        bar = bars.add_task(label, total=total)
        try:
            yield lambda done: bars.update(bar, completed=done)
        finally:
            bars.remove_task(bar)


def log_findings(findings: Iterable[Finding]) -> None:
    """Log what was adjusted as information, and the other findings as warnings."""
    for finding in accepted(findings):
        if finding.verdict is Verdict.ADJUST:
            log.info("Adjusted: %s", finding.message)
        else:
            log.warning(finding.message)
