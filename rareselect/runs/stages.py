"""The stages of a run that lead from the data to a sample, and the one that measures the model.

Each stage is a function of frozen values, which `Stages.run` resumes from its checkpoint.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rareselect.config.calibration import CalibrationConfig
from rareselect.config.features import FeaturesConfig
from rareselect.config.scorecard import ScorecardConfig
from rareselect.config.sections import Pipeline
from rareselect.config.selection import SelectionConfig
from rareselect.diagnostics.events import event_findings
from rareselect.diagnostics.nulls import null_findings
from rareselect.diagnostics.overlap import needed_gap
from rareselect.diagnostics.periods import check_periods
from rareselect.diagnostics.stretches import has_late_entries
from rareselect.errors import Finding, accepted
from rareselect.evaluation.alternatives import RiskSubsample
from rareselect.evaluation.challenge import plan_challenge
from rareselect.evaluation.evaluate import LabelledData, evaluate_model
from rareselect.evaluation.folds import fold_findings
from rareselect.evaluation.grading import horizon_findings
from rareselect.evaluation.tally import require_event_room
from rareselect.fit import FitSpec, fit
from rareselect.model.gaps import PeriodCounts
from rareselect.model.grades import Grades
from rareselect.model.model import Model
from rareselect.model.other_columns import OtherColumns
from rareselect.model.predictors import Alternatives
from rareselect.model.schema import DataSchema
from rareselect.panel.blocks import Panel
from rareselect.panel.grid.build import BuiltGrid, build_grid, carried_columns
from rareselect.panel.grid.spec import LogGrid
from rareselect.panel.index import Index, build_index
from rareselect.panel.joins.files import Joined, join_files
from rareselect.panel.joins.tables import JoinedTable
from rareselect.panel.keys import Keys
from rareselect.panel.periods import time_format
from rareselect.panel.roles import declared_columns
from rareselect.panel.rows import PanelSpec
from rareselect.panel.summary import DataSummary
from rareselect.runs.job import Job
from rareselect.runtime import store
from rareselect.runtime.checkpoints import Stages, Workspace
from rareselect.sample.draw import InclusionProbabilities, SamplingPlan, draw_sample
from rareselect.sample.folds import Fold
from rareselect.sample.pilot import inclusion_probabilities
from rareselect.sample.screening import Screen, screen_sample
from rareselect.sample.split import (
    SplitCounts,
    Splitter,
    TrainingPanel,
    count_splits,
)
from rareselect.sample.stored import Sample
from rareselect.source.dataset import Partition, Source
from rareselect.source.reader import long_text_bytes
from rareselect.source.values import Column

_PILOT = SelectionConfig(model="logistic", max_terms=10, backward=False)  # of main effects


@dataclass(frozen=True)
class Labelled:
    """A job's rows once they are joined, labelled and split, and what was found in them."""

    job: Job
    index: Index
    data: LabelledData
    splits: SplitCounts
    spec: FitSpec
    findings: tuple[Finding, ...]

    @property
    def training(self) -> TrainingPanel:
        return TrainingPanel(self.data.panel, self.data.splitter)

    @property
    def screen(self) -> Screen:
        is_open = has_late_entries(self.data.summary)
        return Screen(self.training, is_open)


@dataclass(frozen=True)
class Drawn:
    """The sample, what to fit to it, and what was found as its columns were read."""

    sample: Sample
    spec: FitSpec  # without the serial numbers
    fold_samples: tuple[Sample, ...]  # one sample for each fold, with that fold left out
    findings: tuple[Finding, ...]


def label_rows(job: Job, stages: Stages, scratch: str) -> Labelled:
    """Join the tables, place and label every row, and count the rows of each split."""
    pipeline, roles, findings = job.pipeline, job.roles, list(job.roles.findings)
    needed = replace(job.spec, inputs=(), content=(), looks_back=True)  # so features may change
    if job.grid:
        log, also = job.tables[0].source, [*job.spec.inputs, *pipeline.evaluation.columns]
        carried = carried_columns(log, job.spec, job.tables, also)
        built = stages.run("grid", _grid, log, job.grid, needed, carried)
        job = job.with_grid(built)
        findings += accepted(built.findings)
    if job.tables:
        job = job.with_joined(stages.run("joins", _join, job.source, job.tables, needed))
        findings += accepted(job.joined.findings(job.spec, job.wanted, is_cut=True))
    index = stages.run("panel", _index, job.partitions, job.spec, job.blocks)
    summary, panel = index.summary(), index.over(job.partitions)
    findings += [*index.findings, *check_periods(summary, job.spec, job.plan.lags)]
    findings += event_findings(summary, roles.outcome, pipeline.data)
    findings = accepted(findings)
    keys = _with_time_format(roles.keys, summary)
    gap, overlaps = needed_gap(summary, pipeline, keys.time_format)
    findings += accepted(overlaps)
    pipeline = pipeline.model_copy(update={"split": pipeline.split.model_copy(update={"gap": gap})})
    job = replace(job, pipeline=pipeline)
    splitter = Splitter.of(pipeline, keys.time_format)
    splits = stages.run("split", _split, index, splitter)
    require_event_room(sum(splits.events), job.budget)
    accepted(horizon_findings(stages.engine, panel, splitter, pipeline.calibration.horizons))
    # The columns of [evaluation] are read now, so that a fault in them stops the job early.
    declared = declared_columns(job.source, pipeline.data, pipeline.evaluation.columns)
    others = OtherColumns(columns=declared, categorical=pipeline.data.categorical)
    challenge = plan_challenge(
        stages.engine, job.source, panel, splitter.labelled, pipeline.evaluation, others, scratch
    )
    kept = {"segments": challenge.pooled, "protected": pipeline.evaluation.protected}
    schema = DataSchema(
        keys=keys,
        grid=job.grid,
        outcome=roles.outcome,
        exit=roles.exit,
        population=roles.population,
        group=roles.group,
        weight=roles.weight,
        event_flag_resets=summary.event_flag_resets,
        trusts_calendar=job.spec.trusts_calendar,
        joins=tuple(job.joined.joins(job.wanted)),
        other_columns=others.model_copy(update=kept),
    )
    spec = FitSpec(pipeline, roles, job.plan, schema, PeriodCounts.of(summary))
    data = LabelledData(
        panel, summary, splitter, challenge, RiskSubsample.of(splits, pipeline.seed)
    )
    findings += accepted(splits.findings(pipeline.split))
    return Labelled(job, index, data, splits, spec, tuple(findings))


def sample_rows(rows: Labelled, stages: Stages, scratch: str, *, to_fit: bool) -> Drawn:
    """Keep every training event and a share of the non-events, and screen their columns.

    A sample that is only checked, and is not `to_fit`, is uniform and holds out no rows.
    """
    job, pipeline, panel = rows.job, rows.job.pipeline, rows.data.panel
    text_bytes = long_text_bytes(job.source, [*job.spec.placing, *job.plan.columns])
    plan = SamplingPlan(
        splitter=rows.data.splitter,
        rate=rows.splits.rate(pipeline.sample.non_event_rate),
        columns=job.plan.columns,
        history=job.plan.history,
        block_rows=job.budget.chunk_rows(job.plan.expected_features) // 4,
        most_held=job.budget.block_rows(len(job.plan.columns), text_bytes) // 2,
    )
    if to_fit and pipeline.sample.method == "risk" and plan.rate < 1:
        chances = stages.run("pilot", _pilot, panel, plan, _pilot_spec(rows.spec), rows.screen)
        plan = replace(plan, probabilities=chances)
    if to_fit and pipeline.scorecard.is_guided:
        plan = replace(plan, held_out=rows.splits.held_out_shares())
    columns = job.plan.catalog.columns
    sample = stages.run("sample", _sample, rows.index, job.partitions, columns, plan)
    nulls, since = store.read_parquet(sample.nulls), rows.index.first_line(job.plan.lags)
    nulls = nulls.filter(~nulls["column"].is_in(job.plan.summaries))  # a log has its own checks
    findings = accepted(null_findings(nulls, job.spec.keys.time, since))
    features, serials = screen_sample(stages.engine, sample, job.plan, rows.screen, scratch)
    findings += serials
    count = pipeline.selection.folds or 0
    folds = (Fold(number + 1, count, pipeline.seed) for number in range(count))
    if fold_samples := tuple(sample.without(stages.engine, fold) for fold in folds):
        findings += accepted(fold_findings(pipeline, sample, fold_samples))
    return Drawn(sample, replace(rows.spec, plan=features), fold_samples, tuple(findings))


def measure(
    workspace: Workspace,
    model: Model,
    alternatives: Alternatives,
    data: LabelledData,
    with_predictions: bool,
    grading: CalibrationConfig,
) -> tuple[str, list[Finding], Grades | None]:
    """Measure the model on every labelled row. Return its tables' folder, findings and grades."""
    folder = f"{workspace.folder}/tables"
    predictions = folder if with_predictions else None
    tables, findings, graded = evaluate_model(
        workspace.engine, model, data, workspace.scratch, predictions, alternatives, grading
    )
    for name, table in tables.items():
        store.write_parquet(f"{folder}/{name}.parquet", table)
    return folder, findings, graded.grades


def _grid(
    workspace: Workspace, log: Source, grid: LogGrid, spec: PanelSpec, carried: tuple[str, ...]
) -> BuiltGrid:
    return build_grid(workspace.engine, log, grid, spec, carried, workspace.folder)


def _join(
    workspace: Workspace, panel: Source, tables: Sequence[JoinedTable], spec: PanelSpec
) -> Joined:
    return join_files(workspace.engine, panel, tables, spec, workspace.folder)


def _index(
    workspace: Workspace, partitions: Sequence[Partition], spec: PanelSpec, blocks: int
) -> Index:
    return build_index(workspace.engine, partitions, spec, blocks, workspace.folder)


def _split(workspace: Workspace, index: Index, splitter: Splitter) -> SplitCounts:
    return count_splits(workspace.engine, index, splitter)


def _sample(
    workspace: Workspace,
    index: Index,
    partitions: Sequence[Partition],
    columns: Mapping[str, Column],
    plan: SamplingPlan,
) -> Sample:
    folder = workspace.folder
    counter = index.null_counter(partitions, columns, f"{folder}/nulls")
    panel = replace(index.over(partitions), nulls=counter)
    sample = draw_sample(workspace.engine, panel, plan, folder)
    store.write_parquet(nulls := f"{folder}/data_nulls.parquet", counter.table(index.summary()))
    return replace(sample, nulls=nulls)


def _pilot(
    workspace: Workspace, panel: Panel, plan: SamplingPlan, spec: FitSpec, screen: Screen
) -> InclusionProbabilities:
    """Fit a small model to a uniform sample, so that riskier rows can be kept more often."""
    engine, inner = workspace.engine, replace(workspace, folder=f"{workspace.scratch}/pilot")
    sample = draw_sample(engine, panel, plan, f"{inner.folder}/uniform")
    features, _ = screen_sample(engine, sample, spec.plan, screen, f"{inner.folder}/screen")
    model = fit(sample, replace(spec, plan=features), Stages(inner, prefix="pilot_")).model
    pilot = model.stepwise
    assert pilot, "the pilot's pipeline selects terms"
    return inclusion_probabilities(
        engine, panel, plan, pilot.score_rows, model.catalog, workspace.folder
    )


def _pilot_spec(spec: FitSpec) -> FitSpec:
    pipeline = Pipeline(
        data=spec.pipeline.data,
        features=FeaturesConfig(interactions=1),
        selection=_PILOT,
        scorecard=ScorecardConfig(enabled=False),
    )
    schema = DataSchema(keys=spec.schema.keys, outcome=spec.schema.outcome)
    return replace(spec, pipeline=pipeline, schema=schema)


def _with_time_format(keys: Keys, summary: DataSummary) -> Keys:
    """Add the form of the times to the keys. The model's SQL must know it."""
    times = summary.periods["time"]
    if keys.time is None or times.is_empty():
        return keys
    return replace(keys, time_format=time_format(times.alias(keys.time), keys.period))
