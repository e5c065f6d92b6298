"""An output folder: claimed by one job, and never mixed with anyone else's files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

from fsspec.implementations.arrow import ArrowFSWrapper

from rareselect.config.compute import ComputeConfig
from rareselect.errors import PipelineError
from rareselect.runs.lock import LOCK, Check, locked
from rareselect.runs.publish import STAGED, WORK, publish, recover, visible
from rareselect.runtime import store
from rareselect.runtime.budget import MemoryBudget
from rareselect.runtime.checkpoints import discard_unfinished
from rareselect.runtime.engine import Engine
from rareselect.runtime.progress import log, logged
from rareselect.runtime.start import start_engine
from rareselect.source.files import reaching, without_credentials


@dataclass(frozen=True)
class Layout:
    """The files that one command writes. The `seal` is present only when they are complete."""

    names: str  # a regular expression
    seal: str
    signature: tuple[bytes, ...] = ()  # what a seal of ours contains
    keeps_work: bool = False  # whether the work folder stays, with its checkpoints


@dataclass(frozen=True)
class Output:
    folder: str
    layout: Layout
    require_lock: Check
    is_kept: bool = True  # if not, the folder goes when the job ends

    @property
    def work(self) -> str:
        return f"{self.folder}/{WORK}"

    @property
    def staged(self) -> str:
        """Where to write the results, the seal included, before `publish`."""
        return f"{self.folder}/{STAGED}"

    @property
    def scratch(self) -> str:
        """Where to keep files that no later job needs."""
        return f"{self.work}/scratch"

    @property
    def lock(self) -> str:
        """A file that exists while the folder is claimed, so every worker must see it."""
        return f"{self.folder}/{LOCK}"

    def publish(self) -> None:
        """Seal the staged files, and replace the earlier results with them."""
        if not store.exists(seal := f"{self.staged}/{self.layout.seal}"):
            store.write_bytes(seal, b"")
        store.remove(self.scratch)
        self.require_lock()
        publish(self.folder, self._present(), self.layout.seal)
        if not self.layout.keeps_work:  # readers may take the whole folder as one table
            for name in store.names(self.work):
                if f"{self.work}/{name}" != self.lock:
                    store.remove(f"{self.work}/{name}")

    def clean(self) -> None:
        """Remove what an unfinished job wrote, except for the checkpoints that it completed."""
        self.require_lock()
        store.remove(self.scratch)
        discard_unfinished(self.work)
        recover(self.folder, self._present(), self.layout.seal)

    def require_ours(self) -> None:
        """Refuse a folder that holds anything but an earlier output of the same command."""
        names, seal = visible(self.folder), f"{self.folder}/{self.layout.seal}"
        ours = store.exists(self.work)
        if store.exists(seal):
            ours = all(mark in store.read_bytes(seal) for mark in self.layout.signature) or ours
        if foreign := [name for name in names if not (ours and self._owns(name))]:
            raise PipelineError(
                f'The output folder {self.folder} holds "{foreign[0]}", which this command did '
                "not write. Nothing was changed. Choose an empty folder, or move those files."
            )

    def _present(self) -> list[str]:
        return [name for name in visible(self.folder) if self._owns(name)]

    def _owns(self, name: str) -> bool:
        return name == self.layout.seal or bool(re.fullmatch(self.layout.names, name))


def require_claimable(folder: str, layout: Layout) -> None:
    """Refuse a folder that is foreign or out of reach, and change nothing."""
    with reaching(folder):
        system, _ = store.locate(folder)
        if not store.is_local(folder) and isinstance(system.system, ArrowFSWrapper):  # no `commit`
            raise _unfit_store(folder)
        Output(folder, layout, lambda: None).require_ours()


def _try_store(output: Output) -> None:
    """Write and copy one file as the job will, to refuse an unfit store before the long work."""
    system, path = store.locate(probe := f"{output.scratch}/probe")
    try:
        store.write_bytes(probe, b"probe")
        system.cp_file(path, f"{path}-copy")
    except (AttributeError, NotImplementedError, FileNotFoundError) as error:
        store.remove(output.scratch)
        raise _unfit_store(output.folder) from error


def _unfit_store(folder: str) -> PipelineError:
    return PipelineError(
        f"Cannot write to {without_credentials(folder)}: this kind of store cannot make a file "
        "appear whole. Set output.path or --output to a local or mounted folder, or to an object "
        "store such as S3, and copy the results from there."
    )


@contextmanager
def claim(folder: str, layout: Layout) -> Iterator[Output]:
    """Lock the folder, and clean up after a job that was killed, or after this one if it fails."""
    require_claimable(folder, layout)
    with locked(folder, layout.keeps_work) as require_lock:
        output = Output(folder, layout, require_lock)
        if not store.is_local(folder):
            _try_store(output)
        output.clean()
        try:
            yield output
        except BaseException:
            try:
                output.clean()
            except (OSError, PipelineError) as error:  # the first error is the one to report
                log.warning("Could not clean up %s: %s", output.work, error)
            raise


@contextmanager
def start_job(
    folder: str | None, layout: Layout, compute: ComputeConfig
) -> Iterator[tuple[Engine, Output]]:
    """Claim the output folder and start the engine.

    Without a folder, the job works in memory. A cluster's workers cannot share that, so they get a
    temporary folder, and are refused if they cannot see it.
    """
    is_alone = not compute.on_cluster
    room = MemoryBudget(compute.memory_limit).scratch
    if folder is None and is_alone:
        with logged(), store.MemoryFolder(room) as memory, start_engine(compute) as engine:
            yield engine, Output(memory.location, layout, lambda: None, is_kept=False)
        return
    with (
        logged(),
        nullcontext(folder) if folder else TemporaryDirectory(prefix="rareselect-") as place,
        claim(place, layout) as output,
        store.scratch_in_memory(output.work, room) if is_alone else nullcontext(),
        start_engine(compute, output.lock) as engine,
    ):
        yield engine, replace(output, is_kept=folder is not None)
