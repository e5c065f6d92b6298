"""Load libraries in the background, so that a later step need not wait for them on one core."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

_DELAY = 0.1  # seconds; work that ends sooner was resumed or is small, and gains nothing


@contextmanager
def preloading(modules: Sequence[str]) -> Iterator[None]:
    """Import the modules while the context's work runs, which should mostly be in tasks.

    The context ends only once the import under way has. So whatever follows never meets a module
    that is half loaded. It imports the modules itself, and reports any failure.
    """
    ended = threading.Event()

    def load() -> None:
        ended.wait(_DELAY)
        for name in modules:
            if not ended.is_set():
                with suppress(Exception):
                    import_module(name)

    loader = threading.Thread(target=load, name="rareselect-preload", daemon=True)
    loader.start()
    try:
        yield
    finally:
        ended.set()
        loader.join()
