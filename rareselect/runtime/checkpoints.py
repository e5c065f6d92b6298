"""Run a job's stages, and save each result so that a rerun resumes from it.

A stage is a function of frozen values: settings, and the results of earlier stages. The key of its
checkpoint is a digest of those arguments, so no setting can be forgotten. After a damaged stage has
run again, a later one is resumed only if its own arguments are still the same.
"""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

from pydantic import TypeAdapter

from rareselect.runtime import progress, store
from rareselect.runtime.engine import Engine, release_freed_pages
from rareselect.runtime.fingerprint import code_digest, digest_of
from rareselect.runtime.progress import log

Saved = TypeVar("Saved")
Arguments = ParamSpec("Arguments")

_adapter_of: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)  # which is slow to build


@dataclass(frozen=True)
class Workspace:
    """Where a stage runs and keeps its files. Nothing here may change the stage's result."""

    engine: Engine
    folder: str

    @property
    def scratch(self) -> str:
        """A folder for files that later stages do not read. It is removed when the stage ends."""
        return f"{self.folder}/scratch"


@dataclass(frozen=True)
class Stages:
    """Runs stages, each in a folder of its own below the workspace's.

    Without `checkpoints`, no result is saved. `seconds` and `resumed` record what was done.
    """

    workspace: Workspace
    checkpoints: bool = False
    prefix: str = ""  # of the stages' names
    planned: tuple[str, ...] = ()  # the job's stages in order, so that progress can count them
    before: Callable[[str], None] = lambda _: None  # may refuse a stage that is not resumed
    seconds: dict[str, float] = field(default_factory=dict)
    resumed: list[str] = field(default_factory=list)

    @property
    def engine(self) -> Engine:
        return self.workspace.engine

    def prefixed(self, prefix: str) -> "Stages":
        """Return a runner for a repeat of some stages, which records them here by other names."""
        return replace(self, prefix=self.prefix + prefix)

    def run(
        self,
        name: str,
        stage: Callable[Concatenate[Workspace, Arguments], Saved],
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Saved:
        """Return `stage(workspace, *arguments)`, from its checkpoint if it has one."""
        assert not getattr(stage, "__closure__", None), "a stage reads only its arguments"
        name, started = self.prefix + name, time.perf_counter()
        home, place = f"{self.workspace.folder}/stages/{name}", ""
        if name in self.planned:
            place = f" (stage {self.planned.index(name) + 1} of {len(self.planned)})"

        def compute(folder: str) -> Saved:
            self.before(name)
            _discard(home)
            workspace = replace(self.workspace, folder=folder)
            with progress.stage(name + place):
                result = stage(workspace, *arguments, **named)
            store.remove(workspace.scratch)
            release_freed_pages()
            return result

        if self.checkpoints:
            # The sizes of chunks, and so the order of sums, follow from a task's budget.
            code = code_digest(), stage.__qualname__, self.engine.budget.task
            # The key is in the path, so a straggling task of an earlier run cannot spoil this one.
            folder = f"{home}/{digest_of((home, code, arguments, named))}"
            result = self._resume(name, folder, get_type_hints(stage)["return"], compute)
        else:
            result = compute(home)
        self.seconds[name] = round(time.perf_counter() - started, 3)
        done = "resumed" if name in self.resumed else f"done in {self.seconds[name]:.1f} s"
        log.info("%s: %s", name, done)
        return result

    def _resume(
        self, name: str, folder: str, kind: type[Saved], compute: Callable[[str], Saved]
    ) -> Saved:
        """Load or compute the result.

        It is always decoded from JSON, so that a new and a resumed result give later stages the
        same key.
        """
        adapter: TypeAdapter[Saved] = _adapter_of(kind)
        if (text := _saved_result(name, folder)) is not None:
            self.resumed.append(name)
        else:
            text = json.dumps(adapter.dump_python(compute(folder)))
            saved = {"result": text, "digest": digest_of(text), "files": _kept_files(folder)}
            store.write_bytes(f"{folder}/result.json", json.dumps(saved).encode())
        return adapter.validate_python(json.loads(text))


def discard_all(work: str) -> None:
    """Remove every checkpoint, so that the next job starts afresh."""
    for name in store.names(f"{work}/stages"):
        _discard(f"{work}/stages/{name}")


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
        is_whole = saved["digest"] == digest_of(text)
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
