"""Load libraries in the background, so that a later step need not wait for them on one core."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

_DELAY = 0.1  # seconds; work that ends sooner was resumed or is small, and gains nothing


@contextmanager
def preloading(steps: Sequence[str | Callable[[], object]]) -> Iterator[None]:
    """Import modules, or call loaders, while the context's work runs, which is mostly in tasks.

    The context ends only once the step under way has. So whatever follows never meets a module
    that is half loaded. It loads what it needs itself, and so reports any failure.
    """
    ended = threading.Event()

    def load() -> None:
        ended.wait(_DELAY)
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
