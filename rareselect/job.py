"""A pipeline checked against its files, before any row is read."""

from dataclasses import dataclass

from rareselect.config.sections import Pipeline
from rareselect.features.plan import Plan, plan_features
from rareselect.model.survivors import check_signs
from rareselect.panel.index import Reading
from rareselect.panel.roles import Roles, assign_roles
from rareselect.panel.source import Piece, Source, open_source, plan_pieces
from rareselect.runtime.budget import Budget
from rareselect.sample.split import Splitter
from rareselect.selection.limits import require_room


@dataclass(frozen=True)
class Job:
    pipeline: Pipeline
    source: Source
    roles: Roles
    plan: Plan
    budget: Budget
    pieces: list[Piece]

    @property
    def reading(self) -> Reading:
        split = self.pipeline.split
        return Reading(
            self.pipeline.data, self.roles, split.column if split.by == "column" else None
        )

    @property
    def buckets(self) -> int:
        return -(-self.source.rows // self.budget.bucket_rows(len(self.plan.columns)))

    @property
    def interactions(self) -> int:
        return 1 if self.pipeline.selection.model == "none" else self.pipeline.features.interactions


def prepare(pipeline: Pipeline) -> Job:
    """Refuse whatever can be refused from the pipeline and the files' footers."""
    Splitter.of(pipeline, None)
    source = open_source(pipeline.data.path)
    roles = assign_roles(source, pipeline.data, pipeline.split.column)
    plan = plan_features(pipeline.resolved_features, roles)
    check_signs(pipeline.scorecard, plan)
    budget = Budget(pipeline.compute.memory_limit)
    pieces = plan_pieces(source, budget.piece_rows(source.rows, source.largest_group))
    job = Job(pipeline, source, roles, plan, budget, pieces)
    require_room(plan.expected_features, job.interactions, budget)
    return job
