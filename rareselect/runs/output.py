"""An output folder: claimed by one job, and never mixed with anyone else's files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rareselect.errors import PipelineError
from rareselect.runs.lock import Check, locked
from rareselect.runs.publish import STAGED, WORK, publish, settle
from rareselect.runtime import store


@dataclass(frozen=True)
class Layout:
    """The files that one command writes. The `seal` is present only when they are complete."""

    names: str  # a regular expression
    seal: str
    signature: bytes = b""  # what a seal of ours contains


@dataclass(frozen=True)
class Output:
    folder: str
    layout: Layout
    require_lock: Check

    @property
    def work(self) -> str:
        return f"{self.folder}/{WORK}"

    @property
    def staged(self) -> str:
        """Where to write the results, the seal included, before `publish`."""
        return f"{self.folder}/{STAGED}"

    def publish(self) -> None:
        self.require_lock()
        publish(self.folder, [n for n in _visible(self.folder) if self._owns(n)], self.layout.seal)

    def require_ours(self) -> None:
        """Refuse a folder that holds anything but an earlier output of the same command."""
        names, seal = _visible(self.folder), f"{self.folder}/{self.layout.seal}"
        sealed = store.exists(seal) and self.layout.signature in store.read_bytes(seal)
        ours = sealed or store.exists(self.work)
        if foreign := [name for name in names if not (ours and self._owns(name))]:
            raise PipelineError(
                f'The output folder {self.folder} holds "{foreign[0]}", which this command did '
                "not write. Nothing was changed. Choose an empty folder, or move those files."
            )

    def _owns(self, name: str) -> bool:
        return name == self.layout.seal or bool(re.fullmatch(self.layout.names, name))


@contextmanager
def claim(folder: str, layout: Layout) -> Iterator[Output]:
    Output(folder, layout, lambda: None).require_ours()
    with locked(folder) as require_lock:
        output = Output(folder, layout, require_lock)
        settle(folder)
        store.remove(output.staged)
        yield output


def _visible(folder: str) -> list[str]:
    return [name for name in store.names(folder) if name[0] != "." and name != "lost+found"]
