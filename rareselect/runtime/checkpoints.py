"""Save each stage's result under a key of its inputs and settings, so that a rerun resumes."""

import copy
import hashlib
import json
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import pyarrow as pa
from pydantic import TypeAdapter
from pydantic_core import to_json

from rareselect.runtime import store
from rareselect.runtime.fingerprint import code_digest
from rareselect.runtime.progress import log

Saved = TypeVar("Saved")


class Checkpoints:
    """Stages run in a chain: each one's key covers its own settings and all earlier stages'.

    It covers their results too. So after a damaged stage has run again, later ones are resumed
    only if it gave the same result.
    """

    def __init__(self, work: str, *, fresh: bool) -> None:
        self._folder = f"{work}/stages"
        self._key = _digest(work, code_digest())
        self.seconds: dict[str, float] = {}
        self.resumed: list[str] = []
        if fresh:
            for name in store.names(self._folder):
                self._discard(f"{self._folder}/{name}")

    def stage(
        self, name: str, settings: Any, kind: type[Saved], compute: Callable[[str], Saved]
    ) -> Saved:
        """Return the saved result, or call `compute` with a folder for the files it keeps."""
        started = time.perf_counter()
        self._key = _digest(self._key, name, settings)
        # The key is in the path, so a straggling task of an earlier run cannot spoil this one.
        folder = f"{self._folder}/{name}/{self._key}"
        adapter = TypeAdapter(kind)
        text = _saved_result(name, folder)
        if resumed := text is not None:
            result = adapter.validate_python(json.loads(text))
            self.resumed.append(name)
        else:
            self._discard(f"{self._folder}/{name}")
            result = compute(folder)
            pa.default_memory_pool().release_unused()  # the next stage may need other allocators
            text = json.dumps(adapter.dump_python(result))
            saved = {"result": text, "digest": _digest(text), "files": _kept_files(folder)}
            store.write_bytes(f"{folder}/result.json", json.dumps(saved).encode())
        self._key = _digest(self._key, text)
        self.seconds[name] = round(time.perf_counter() - started, 3)
        log.info("%s: %s", name, "resumed" if resumed else f"done in {self.seconds[name]:.1f} s")
        return result

    def branch(self) -> "Checkpoints":
        """Return a chain that continues from here, and whose stages change no key of this one."""
        return copy.copy(self)

    @staticmethod
    def _discard(stage: str) -> None:
        """Remove the results first, so that a half-removed checkpoint never looks whole."""
        for key in store.names(stage):
            store.remove(f"{stage}/{key}/result.json")
        store.remove(stage)


def discard_unfinished(work: str) -> None:
    """Free the files of every stage that has no result."""
    for name in store.names(f"{work}/stages"):
        stage = f"{work}/stages/{name}"
        for key in store.names(stage):
            if not store.exists(f"{stage}/{key}/result.json"):
                store.remove(f"{stage}/{key}")


def _saved_result(stage: str, folder: str) -> str | None:
    """Return a stage's result as JSON, if it and all the stage's files are as they were saved."""
    if not store.exists(location := f"{folder}/result.json"):
        return None
    try:
        saved = json.loads(store.read_bytes(location))
        text, files = saved["result"], dict(saved["files"])
        is_whole = saved["digest"] == _digest(text)
    except (KeyError, TypeError, ValueError):
        is_whole = False
    if not is_whole:
        fault = "its checkpoint is damaged"
    elif changed := sorted(name for name, _ in files.items() ^ _kept_files(folder).items()):
        fault = f"its file {changed[0]} was deleted or changed"
    else:
        return text
    log.info("%s: running again, because %s", stage, fault)
    return None


def _kept_files(folder: str) -> dict[str, str]:
    """Stamp the files that later stages may read, which leaves out scratch files and drafts."""
    return {
        name: stamp
        for name, stamp in store.stamps(folder).items()
        if name != "result.json" and not re.search(r"(^|/)(\.|scratch/)", name)
    }


def _digest(*values: Any) -> str:
    return hashlib.sha256(to_json(values)).hexdigest()[:20]
