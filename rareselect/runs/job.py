"""Check a pipeline against its files, before the long work."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rareselect.config.data import OWN_LOG, DataConfig
from rareselect.config.draft import Draft
from rareselect.config.load import Overrides, load_draft
from rareselect.config.sections import Pipeline
from rareselect.errors import PipelineError, Problems, accepted, suggest
from rareselect.features.keys import sign_problems, wording_problems
from rareselect.features.plan import Plan, count_planned, plan_features
from rareselect.features.requests import check_requests
from rareselect.panel.grid.build import BuiltGrid
from rareselect.panel.grid.calendar import with_unrecorded
from rareselect.panel.grid.spec import LogGrid, log_columns, plan_grid, unread_columns, with_own_log
from rareselect.panel.index import divide
from rareselect.panel.joins.files import Joined
from rareselect.panel.joins.spec import Join
from rareselect.panel.joins.tables import (
    JoinedTable,
    fingerprints,
    given_tables,
    open_joins,
    require_one_table,
    without_log_keys,
)
from rareselect.panel.keys import Keys
from rareselect.panel.readings import read_texts
from rareselect.panel.roles import Roles, assign_roles, evaluation_faults
from rareselect.panel.rows import Bounds, PanelSpec
from rareselect.runs.folder import RUN_LAYOUT
from rareselect.runs.output import require_claimable
from rareselect.runtime.budget import MemoryBudget
from rareselect.sample.estimate import estimate_size
from rareselect.sample.split import Splitter
from rareselect.sample.stored import require_table_room
from rareselect.scorecard.explain import scale_problems
from rareselect.scorecard.given_rules import read_rules
from rareselect.scorecard.guide import GUIDE_BYTES_PER_FEATURE
from rareselect.selection.limits import require_room
from rareselect.source.dataset import Partition, Source, open_data

NO_OUTPUT = "The pipeline needs output.path. Add it, or pass --output."
# With its default in place of one of these, a job that fits could seem too large.
_LIMITING_KEYS = ("compute.memory_limit", "data.exclude", "features.interactions", "features.tails")


@dataclass(frozen=True)
class Job:
    """A sound pipeline, with its files, its columns' roles and the sizes of its work.

    `source` lists the columns of the joined `tables` too. They have values once `with_joined`
    has been given the result of joining them. If the data is a log, it is the first of the tables,
    and `source` has the columns of its `grid`. It has the grid's rows after `with_grid`.
    """

    pipeline: Pipeline
    source: Source
    roles: Roles
    plan: Plan
    spec: PanelSpec
    budget: MemoryBudget
    partitions: list[Partition]
    blocks: int
    tables: tuple[JoinedTable, ...] = ()
    joined: Joined = field(default_factory=Joined)
    grid: LogGrid | None = None

    def with_grid(self, built: BuiltGrid) -> "Job":
        source = built.onto(self.source)
        _, blocks = divide(source, self.budget, self.spec, self.pipeline.evaluation.columns)
        return replace(self, source=source, blocks=blocks)

    def with_joined(self, joined: Joined) -> "Job":
        source = replace(self.source, sides=joined.sides)
        also = self.pipeline.evaluation.columns
        partitions, _ = divide(joined.onto(source), self.budget, self.spec, also)
        spec = with_unrecorded(joined.cutting(self.spec), self.grid, joined)
        return replace(self, source=source, spec=spec, partitions=partitions, joined=joined)

    @property
    def wanted(self) -> tuple[int, int]:
        """The first and the last period that the pipeline allows."""
        return self.spec.bounds.periods(self.spec.keys)

    @property
    def inputs(self) -> list[dict[str, Any]]:
        return fingerprints(self.tables[0].source if self.grid else self.source, self.tables)

    @property
    def stages(self) -> tuple[str, ...]:
        """The names of a run's stages, in order, without those of its pilot and its folds."""
        config = self.pipeline
        is_run = {"grid": bool(self.grid), "joins": bool(self.tables)}
        is_run |= {"panel": True, "split": True, "sample": True}
        is_run |= {"features": True, "selection": config.selection.model != "none"}
        is_run |= {"scorecard": config.scorecard.enabled, "evaluation": True}
        return tuple(name for name in is_run if is_run[name])

    @property
    def interactions(self) -> int:
        return 1 if self.pipeline.selection.model == "none" else self.pipeline.features.interactions


def prepare(
    pipeline: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides = (),
    output: str | os.PathLike[str] | None = None,
    data: Any = None,
    joins: Mapping[str, Any] | None = None,
    *,
    needs_output: bool = False,
) -> Job:
    """Refuse, in one list, whatever is wrong with the keys, the columns, the size or the output.

    `data` and `joins` are frames or paths, which replace the pipeline's own. This reads the
    files' footers and a preview of their text columns, and more only if the job may be too large.
    """
    draft, job = load_draft(pipeline, overrides, output), None
    config, problems = draft.pipeline, Problems(draft.problems, draft.unsettled)
    problems.add(*scale_problems(config))
    if draft.unsettled.isdisjoint({"data.path", "data.joins"}):
        with problems.noted():
            tables = given_tables(joins)
            _require_places(config.data, data, tables)
            source = open_data(config.data.path if data is None else data)
            job = _plan(draft, source, tables, problems)
    with problems.noted("split.validation_from"):
        if "data.period" not in draft.unsettled:
            Splitter.of(config, None)
    with problems.noted():
        if config.output.path is not None:
            require_claimable(config.output.path, RUN_LAYOUT)
        elif needs_output and draft.unsettled.isdisjoint({"output", "output.path"}):
            raise PipelineError(NO_OUTPUT)
    if job is None or problems.errors:
        raise problems.refusal()
    return job


def _require_places(config: DataConfig, data: Any, tables: Mapping[str, Any]) -> None:
    """Refuse a table that has neither a path nor a frame, and a frame for an unknown join."""
    faults = [
        f'joins: the pipeline has no [data.joins.{name}], which must say what it is joined "on".'
        f"{suggest(str(name), config.joins)}"
        for name in tables
        if name not in config.joins
    ]
    keys = ["data.path"] if data is None and not config.path else []
    keys += [
        f"data.joins.{n}.path" for n, j in config.joins.items() if not j.path and n not in tables
    ]
    if faults := faults + [f"The pipeline needs {key}. Add it." for key in keys]:
        raise PipelineError("\n".join(faults))


def _plan(draft: Draft, source: Source, given: Mapping[str, Any], problems: Problems) -> Job:
    config = draft.pipeline
    keys = [name for name in (config.data.entity, config.data.time) if name is not None]
    require_one_table(source, keys, [config.data.event, *re.findall(r"\w+", config.data.event)])
    own = source.spelling(config.data.numeric)
    as_stored = [config.split.column, config.split.group]
    if config.data.log:
        as_stored += unread_columns(config, own)
        source, tables = open_joins(own, with_own_log(config, own), {**given, OWN_LOG: own})
    else:
        source, tables = open_joins(own, config.data, given)
    source, readings = read_texts(
        source,
        [own, *(table.source for table in tables if not table.join.log)],
        config.data,
        config.features.derived,
        as_stored,
    )
    joins = [table.join for table in tables]
    times = [join.time.name for join in joins if join.time and join.time.name in join.columns]
    readings += [finding for table in tables for finding in table.findings]
    data, grid, withheld = without_log_keys(config.data, source, tables), None, None
    if data.log:
        grid = plan_grid(source, own, data)
        source, withheld = grid.described(source, data.period), log_columns(own, grid, data)
    protected = config.evaluation.protected
    roles = assign_roles(source, data, config.split, problems, times, protected, withheld)
    roles = replace(roles, findings=(*readings, *roles.findings))
    with problems.noted():
        accepted(roles.findings)
    problems.add(*evaluation_faults(source, config.evaluation, config.data.numeric))
    budget = MemoryBudget(config.compute.memory_limit)
    if is_sized := draft.unsettled.isdisjoint(_LIMITING_KEYS):
        _require_table_room(config, count_planned(config.features, roles), source)
    unlabelled = config.resolved_features.model_copy(update={"labels": {}})  # they change no fit
    plan = _with_tables(plan_features(unlabelled, roles, problems), joins, config.data)
    content = tuple(roles.columns[name] for name in (*roles.numbers, *roles.categories))
    split_column = config.split.column if config.split.by == "column" else None
    bounds = Bounds(config.data.start, config.data.end, in_pipeline=True)
    with problems.noted():
        if "data.period" not in draft.unsettled:
            bounds.periods(roles.keys)
    spec = PanelSpec(
        roles.keys,
        plan.columns,
        roles.outcome,
        content,
        split_column,
        bool(plan.history),
        bounds,
        population=roles.population,
        exit=roles.exit,
        group=roles.group,
        weight=roles.weight,
        trusts_calendar=config.data.time in config.data.trust,
    )
    partitions, blocks = divide(source, budget, spec, config.evaluation.columns)
    job = Job(config, source, roles, plan, spec, budget, partitions, blocks, tables, grid=grid)
    if not any(key.startswith("features") for key in draft.unsettled):
        if all(name in plan.catalog.features for name in config.features.derived):
            check_requests(config, plan, problems)
        problems.add(*wording_problems(config, plan, source.columns))
        problems.add(*sign_problems(config, plan))
        with problems.noted("scorecard.rules"):
            read_rules(config, plan, roles)
    if is_sized:
        with problems.noted():
            _require_room(job)
    return job


def _with_tables(plan: Plan, joins: Sequence[Join], config: DataConfig) -> Plan:
    """Tell the plan which columns each table brings, and which are the features of a log."""
    features = [each for join in joins for each in join.aggregates]
    own = joins[0].aggregates if config.log else ()
    read = {each.name: each.value for each in features if each.value is not None}
    levels = {
        each.name: (join.name, join.log.by.name, each.level)
        for join in joins
        for each in join.aggregates
        if join.log and join.log.by and each.level is not None
    }
    trusted = [name for name in read if read[name] in config.trust]
    trusted += [name for name, (_, by, _) in levels.items() if by in config.trust]
    return replace(
        plan,
        tables={join.name: join.columns for join in joins if not join.log},
        summaries=tuple(each.name for each in features),
        windowed=tuple(each.name for each in features if each.window),
        lagged=tuple(each.name for each in own if each.describes_period),
        summarised=read,
        log_levels=levels,
        trusted=(*plan.trusted, *trusted),
    )


def _require_table_room(config: Pipeline, numbers: int, source: Source) -> None:
    beside = GUIDE_BYTES_PER_FEATURE * config.scorecard.is_guided
    require_table_room(numbers, source.rows, MemoryBudget(config.compute.memory_limit), beside)


def _require_room(job: Job) -> None:
    """Refuse on a count from the data, which is read only if the schema leaves a doubt."""

    def require(numbers: int, inputs: int) -> None:
        require_room(inputs, job.interactions, job.budget)
        _require_table_room(job.pipeline, numbers, job.source)

    try:
        require(job.plan.most_numbers, job.plan.expected_features)
    except PipelineError:
        size = estimate_size(job.source, Keys() if job.grid else job.roles.keys, job.plan)
    else:
        return
    unseen = len(job.plan.summaries)  # a log's features have no values yet
    require(size.numbers + unseen, size.inputs + unseen)
