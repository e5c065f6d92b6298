"""Refuse a job that its disk cannot hold, before it does the work.

The size of the model's own columns is not known until it is fitted. So a job is refused only for
what it is sure to write, and is warned of what it is likely to.
"""

import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from rareselect.errors import PipelineError
from rareselect.runs.job import Job
from rareselect.runs.scratch import Need, ceiling, first_needs, later_needs
from rareselect.runs.stages import Labelled
from rareselect.runtime import store
from rareselect.runtime.budget import format_bytes
from rareselect.runtime.progress import log
from rareselect.sample.estimate import estimate_size

_COMPRESSION = 3  # a file that stays in memory takes about this many times its size on disk


@dataclass(frozen=True, order=True)
class Peak:
    """The most bytes that a job holds on disk, and the stage in which it does."""

    size: int
    stage: str


@dataclass
class Disk:
    """The disk that a job's `stages` write to, below the folder `work`.

    `in_memory` bytes of work files never reach it, nor do `resident_bytes` of the design. Set
    `rows`, `features` and `model_columns` as each becomes known.
    """

    job: Job
    stages: Sequence[str]
    work: str
    in_memory: int
    resident_bytes: int
    remedy: str
    rows: Labelled | None = None
    features: int | None = None
    model_columns: Collection[str] = ()
    _is_warned: bool = field(default=False, init=False)

    @property
    def folder(self) -> str:
        """The folder whose disk is meant. Work in memory spills to the temporary directory."""
        return tempfile.gettempdir() if store.is_in_memory(self.work) else self.work

    def require_room(self, stage: str) -> None:
        """Refuse to begin a stage if it or a later one cannot fit, and warn if that is likely.

        A stage that is resumed writes nothing, so it does not come here.
        """
        if stage not in self.stages:
            return
        left = self.stages[self.stages.index(stage) :]
        if (free := self.free(left)) is None or free >= ceiling(self.job, self.rows):
            return
        likely, sure = self.peaks(left)
        if likely.size > free and self.rows and self.features is None and "selection" in left:
            job = self.rows.job  # the plan's own count is generous, and a truer one takes a while
            self.features = estimate_size(job.source, job.roles.keys, job.plan).inputs
            likely, sure = self.peaks(left)
        if sure.size > free:
            raise PipelineError(self.shortage(likely, sure, free))
        if likely.size > free and not self._is_warned:
            self._is_warned = True
            log.warning(self.shortage(likely, sure, free))

    def free(self, stages: Sequence[str]) -> int | None:
        """Return the room for some stages, whose earlier files they will reuse or replace.

        An object store has no known limit, and nor has a mounted one that reports no size.
        """
        if not store.is_local(self.folder):
            return None
        path = Path(self.folder).absolute()
        usage = shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists()))
        earlier = (file for name in stages for file in (path / "stages" / name).rglob("*"))
        return usage.free + sum(file.lstat().st_size for file in earlier) if usage.total else None

    def peaks(self, stages: Sequence[str]) -> tuple[Peak, Peak]:
        """Return the likely peak of some consecutive stages, and the least that it can be."""
        known = first_needs(self.job) if {"joins", "panel"} & set(stages) else {}
        if self.rows:
            features = self.job.plan.expected_features if self.features is None else self.features
            known |= later_needs(self.rows, features, self.resident_bytes, self.model_columns)
        needs = {name: known[name] for name in stages if name in known}
        likely = {name: each.likely for name, each in needs.items()}
        sure = {name: each.sure for name, each in needs.items()}
        least = self._peak(sure, self.in_memory)
        return max(self._peak(likely, self.in_memory / _COMPRESSION), least), least

    def shortage(self, likely: Peak, sure: Peak, free: int) -> str:
        """Say what the job needs, and which keys would make it fit."""
        stage, amount = likely.stage, f"about {format_bytes(likely.size)}"
        if sure.size > free:
            stage, amount = sure.stage, f"at least {format_bytes(sure.size)}, probably {amount},"
        sampling = ", or lower sample.non_event_rate" * (stage in ("sample", "selection"))
        return (
            f"The job needs {amount} for its work files, and {self.folder} has room for "
            f"{format_bytes(free)}. Free some space, or {self.remedy}{sampling}."
        )

    def _peak(self, needs: Mapping[str, Need], in_memory: float) -> Peak:
        kept = list(accumulate(need.kept for need in needs.values()))
        peaks = [Peak(0, "")]
        for (stage, need), held in zip(needs.items(), kept, strict=True):
            lasting = 0 if store.is_in_memory(self.work) else held  # which never stays in memory
            peaks.append(Peak(int(max(lasting, held + need.passing - in_memory)), stage))
        return max(peaks)


def run_disk(job: Job, work: str, resident_bytes: int) -> Disk:
    """Return the disk of a run. On a cluster, none of its work files stays in memory."""
    in_memory = 0 if job.pipeline.compute.on_cluster else job.budget.scratch
    remedy = "set output.path to a folder on a larger disk"
    return Disk(job, job.stages, work, in_memory, resident_bytes, remedy)
