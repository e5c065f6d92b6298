"""Show what a job is doing and the time left, as bars on a terminal and as lines in a log.

Work only records how far it is. A thread of its own shows that, so a job speaks up even while one
long task runs, and a job of many short passes says no more than any other.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from rareselect.errors import Finding, accepted
from rareselect.verdicts import Verdict

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

log = logging.getLogger("rareselect")

_SHORTEST_PAUSE, _LONGEST_PAUSE = 15.0, 300.0  # seconds between the lines of a log
_SECONDS_TO_JUDGE = 1.0  # a step that has taken less gives no estimate of its time left


@dataclass
class _Step:
    """Work that is under way. If `may_stop_early`, its `total` is only a limit."""

    label: str
    total: int | None = None
    may_stop_early: bool = False
    started: float = field(default_factory=time.monotonic)
    reached: tuple[int, float] = (0, 0.0)  # how much is done, and the seconds that it took

    def advance(self, done: int) -> None:
        if done != self.reached[0]:
            self.reached = done, time.monotonic() - self.started

    @property
    def share(self) -> float | None:
        """The share that is done, if that is known."""
        if self.total is None or self.total < 2 or self.may_stop_early:
            return None
        return self.reached[0] / self.total

    def state(self) -> str:
        """Say how far the step is, and how long the rest takes at the pace so far."""
        (done, took), spent = self.reached, time.monotonic() - self.started
        so_far = f"{_duration(spent)} so far"
        if self.may_stop_early:
            return f"{done:,} of at most {self.total:,}, {so_far}"
        if (share := self.share) is None:
            return so_far
        count = f"{done:,} of {self.total:,} ({int(100 * share)}%)"
        if not done or spent < _SECONDS_TO_JUDGE or (left := took / share - spent) <= 0:
            return f"{count}, {so_far}"
        return f"{count}, about {_duration(left)} left"


@dataclass
class _Board:
    """The stages and the steps that are under way, each with the outermost first."""

    stages: list[_Step] = field(default_factory=list)
    steps: list[_Step] = field(default_factory=list)
    job: _Step = field(default_factory=lambda: _Step("Working"))

    def current(self) -> tuple[str, _Step]:
        """Return a label that names the stage and the innermost step, and that step."""
        stage, step = self.stages[:1], self.steps[-1:]  # copies, since the work goes on meanwhile
        shown = [*stage, *step] or [self.job]
        return ": ".join(each.label for each in shown), shown[-1]


_board: ContextVar[_Board | None] = ContextVar("board", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Show the package's log and its progress on stderr while the context is open."""
    with ExitStack() as stack:
        handler: logging.Handler = logging.StreamHandler()
        layout = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        handler.setFormatter(layout)
        if console := _terminal():
            from rich.live import Live
            from rich.logging import RichHandler

            handler = RichHandler(console=console, show_time=False, show_path=False)
            stack.callback(_board.reset, _board.set(board := _Board()))
            bar = partial(_bar, board)
            stack.enter_context(
                Live(get_renderable=bar, console=console, transient=True, redirect_stdout=False)
            )
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeHandler, handler)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        with logged():
            yield


@contextmanager
def logged() -> Iterator[None]:
    """Log the progress now and then, unless it is shown already or nobody would read it."""
    if _board.get() or not log.isEnabledFor(logging.INFO):
        yield
        return
    board, ended = _Board(), threading.Event()

    def report() -> None:
        while not ended.wait(_pause(time.monotonic() - board.job.started)):
            label, step = board.current()
            log.info("%s: %s", label, step.state())

    token, reporter = _board.set(board), threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        ended.set()
        reporter.join()
        _board.reset(token)


@contextmanager
def stage(label: str) -> Iterator[None]:
    """Name the stage that the steps inside this context belong to."""
    with _under_way((_board.get() or _Board()).stages, _Step(label)):
        yield


@contextmanager
def task(
    label: str | None, total: int | None, *, may_stop_early: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yield a function that reports how much of `total` is done.

    A step with no label is shown only if it is not part of another.
    """
    steps, step = (_board.get() or _Board()).steps, _Step(label or "Working", total, may_stop_early)
    with _under_way([] if steps and label is None else steps, step):
        yield step.advance


def log_findings(findings: Iterable[Finding]) -> None:
    """Log what was adjusted as information, and the other findings as warnings."""
    for finding in accepted(findings):
        if finding.verdict is Verdict.ADJUST:
            log.info("Adjusted: %s", finding.message)
        else:
            log.warning(finding.message)


@contextmanager
def _under_way(steps: list[_Step], step: _Step) -> Iterator[None]:
    steps.append(step)
    try:
        yield
    finally:
        steps.pop()


def _pause(spent: float) -> float:
    """Return the seconds until a log's next line, which grow with the length of the job."""
    return min(max(spent / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def _terminal() -> "Console | None":
    """Return stderr, if it is a terminal that can redraw a line."""
    if not sys.stderr.isatty():
        return None
    from rich.console import Console

    return console if (console := Console(stderr=True)).is_interactive else None


def _bar(board: _Board) -> "RenderableType":
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    (label, step), line = board.current(), Table.grid(padding=(0, 1))
    bar = ProgressBar(1, step.share or 0, width=12, pulse=step.share is None)
    line.add_row(bar, Text(f"{label}: {step.state()}"))
    return line
