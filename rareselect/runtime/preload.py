"""Load libraries in the background, so that a later step need not wait for them on one core."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

_DELAY = 0.1  # seconds; work that ends sooner was resumed or is small, and gains nothing
_TURN = 1e-4  # seconds


@contextmanager
def preloading(steps: Sequence[str | Callable[[], object]]) -> Iterator[None]:
    """Import modules, or call loaders, while the context's work runs, which is mostly in tasks.

    The context ends only once the step under way has. So whatever follows never meets a module
    that is half loaded. It loads what it needs itself, and so reports any failure.
    """
    ended = threading.Event()

    def load() -> None:
        if not steps or ended.wait(_DELAY):
            return
        with _short_turns():
            for step in steps:
                if not ended.is_set():
                    with suppress(Exception):
                        import_module(step) if isinstance(step, str) else step()

    loader = threading.Thread(target=load, name="rareselect-preload", daemon=True)
    loader.start()
    try:
        yield
    finally:
        ended.set()
        loader.join()


@contextmanager
def _short_turns() -> Iterator[None]:
    """Shorten each thread's turn at the interpreter lock.

    A task needs the lock for a moment after each call to a library. Beside an import, which never
    lets go of it unasked, the task would wait for a whole turn of 5 ms every time.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _TURN))
    try:
        yield
    finally:
        if usual > 2 * _TURN:  # or else another job had shortened it, and will restore it
            sys.setswitchinterval(usual)
