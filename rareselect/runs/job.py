"""A pipeline checked against its files, before the long work."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rareselect.config.draft import Draft
from rareselect.config.load import load_draft
from rareselect.config.sections import Pipeline
from rareselect.errors import PipelineError, Problems
from rareselect.features.estimate import estimate_features
from rareselect.features.plan import Plan, plan_features
from rareselect.fitting.survivors import check_signs
from rareselect.panel.index import Reading
from rareselect.panel.roles import Roles, assign_roles
from rareselect.runs.folder import RUN_LAYOUT
from rareselect.runs.output import require_claimable
from rareselect.runtime.budget import MemoryBudget
from rareselect.sample.split import Splitter
from rareselect.selection.limits import require_room
from rareselect.source.dataset import Partition, Source, open_source, plan_partitions

NO_OUTPUT = "The pipeline needs output.path. Add it, or pass --output."
# With its default in place of one of these, a job that fits could seem too large.
_LIMITING_KEYS = ("compute.memory_limit", "data.exclude", "features.interactions", "features.tails")


@dataclass(frozen=True)
class Job:
    pipeline: Pipeline
    source: Source
    roles: Roles
    plan: Plan
    budget: MemoryBudget
    partitions: list[Partition]
    buckets: int

    @property
    def output(self) -> str:
        if self.pipeline.output.path is None:
            raise PipelineError(NO_OUTPUT)
        return self.pipeline.output.path

    @property
    def reading(self) -> Reading:
        roles, split = self.roles, self.pipeline.split
        return Reading(
            config=self.pipeline.data,
            condition=roles.condition,
            event_columns=roles.event_columns,
            content=tuple(roles.columns[name] for name in (*roles.numbers, *roles.categories)),
            split_column=split.column if split.by == "column" else None,
        )

    @property
    def interactions(self) -> int:
        return 1 if self.pipeline.selection.model == "none" else self.pipeline.features.interactions


def prepare(
    pipeline: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    output: str | os.PathLike[str] | None = None,
    *,
    needs_output: bool = True,
) -> Job:
    """Refuse, in one list, whatever is wrong with the keys, the columns, the size or the output.

    Only the files' footers are read, unless the job may be too large: then some rows are too.
    """
    draft, problems, job = load_draft(pipeline, overrides, output), Problems(), None
    config = draft.pipeline
    if "data.path" not in draft.unsettled:
        with problems.noted():
            job = _plan(draft, open_source(config.data.path), problems)
    with problems.noted():
        if "data.period" not in draft.unsettled:
            Splitter.of(config, None)
    with problems.noted():
        if config.output.path is not None:
            require_claimable(config.output.path, RUN_LAYOUT)
        elif needs_output and draft.unsettled.isdisjoint({"output", "output.path"}):
            raise PipelineError(NO_OUTPUT)
    # A key that was left out for its own fault is not blamed again.
    echoes = tuple(f"{key}:" for key in draft.unsettled)
    found = [error for error in problems.errors if not str(error).startswith(echoes)]
    problems.errors = [*map(PipelineError, draft.problems), *found]
    if job is None or problems.errors:
        raise problems.refusal()
    return job


def divide(source: Source, budget: MemoryBudget, columns: int) -> tuple[list[Partition], int]:
    """Return the partitions that the files are read in, and the number of buckets of entities."""
    partitions = plan_partitions(source, budget.partition_rows(source.rows, source.largest_group))
    return partitions, -(-source.rows // budget.block_rows(columns))


def _plan(draft: Draft, source: Source, problems: Problems) -> Job:
    config = draft.pipeline
    roles = assign_roles(source, config.data, config.split.column, problems)
    plan = plan_features(config.resolved_features, roles, problems)
    budget = MemoryBudget(config.compute.memory_limit)
    partitions, buckets = divide(source, budget, len(plan.columns))
    job = Job(config, source, roles, plan, budget, partitions, buckets)
    if not any(key.startswith("features") for key in draft.unsettled):
        planned = {feature.name for feature in (*plan.numbers, *plan.categories)}
        for name, sign in config.scorecard.signs.items():
            if name in planned or name not in config.features.derived:
                with problems.noted():
                    check_signs(config.scorecard.model_copy(update={"signs": {name: sign}}), plan)
    if draft.unsettled.isdisjoint(_LIMITING_KEYS):
        with problems.noted():
            _require_room(job)
    return job


def _require_room(job: Job) -> None:
    """Refuse on a count from the data, which is read only if the schema leaves a doubt."""
    try:
        require_room(job.plan.expected_features, job.interactions, job.budget)
    except PipelineError:
        features = estimate_features(job.source, job.pipeline.data, job.plan)
    else:
        return
    require_room(features, job.interactions, job.budget)
