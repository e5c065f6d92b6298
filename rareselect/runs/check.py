"""Check a pipeline against its data and size its job, without fitting anything."""

from dataclasses import dataclass

from rareselect.errors import Finding, PipelineError, listed_findings
from rareselect.fit import read_requests
from rareselect.panel.exits import left_early_text
from rareselect.panel.joins.spec import Join, quoted
from rareselect.panel.labels import EXCLUSIONS
from rareselect.runs.disk import Disk, run_disk
from rareselect.runs.folder import RUN_LAYOUT
from rareselect.runs.job import Job
from rareselect.runs.output import start_job
from rareselect.runs.publish import WORK
from rareselect.runs.stages import Labelled, label_rows, sample_rows
from rareselect.runtime import store
from rareselect.runtime.budget import LIBRARY_BYTES, MEGABYTE, format_bytes
from rareselect.runtime.checkpoints import Stages, Workspace
from rareselect.runtime.engine import thread_count
from rareselect.sample.split import SplitCounts
from rareselect.selection.gram import count_candidates
from rareselect.selection.limits import BYTES_PER_CANDIDATE, require_room

_BYTES_PER_SAMPLED_VALUE = 12
_BYTES_PER_RAW_VALUE = 16
_SMALLEST_KEPT_LIMIT = 800 * MEGABYTE
_FEW_EVENTS = 50


@dataclass(frozen=True)
class _Size:
    sampled: int
    features: int
    is_exact: bool  # the run's own sample and features
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Check:
    """What a check found in a pipeline that is ready to run. It prints as the command does."""

    facts: list[tuple[str, str]]  # each a title and a text
    warnings: list[str]  # the result is right in spite of these
    adjustments: list[str]  # what the run will do about the data, unasked

    def __repr__(self) -> str:
        lines = [f"{title:<12}{text}" for title, text in self.facts]
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        adjustments = [f"Adjusted: {adjustment}" for adjustment in self.adjustments]
        return "\n".join([*lines, "", *adjustments, *warnings, "The pipeline is ready to run."])


def check_job(job: Job, *, needs_output: bool = False) -> Check:
    """Return the job's size, adjustments and warnings, or refuse it with every problem found.

    The work is done on this machine, whether or not the pipeline names a cluster.
    """
    pipeline = job.pipeline
    here = pipeline.compute.model_copy(update={"scheduler": None, "scheduler_file": None})
    planned = job.stages[: job.stages.index("features") + 1]
    with start_job(None, RUN_LAYOUT, here) as (engine, output):
        remedy = "set the environment's TMPDIR to a folder on a larger disk"
        own = Disk(job, planned, output.work, job.budget.scratch, engine.resident_bytes, remedy)
        stages = Stages(Workspace(engine, output.work), planned=planned, before=own.require_room)
        rows = own.rows = label_rows(job, stages, output.scratch)
        size = _measure(rows, stages, f"{output.scratch}/screen")
        space, shortages = _disk(rows, size, output.work)
    listed = listed_findings([*rows.findings, *size.findings])
    warnings = listed["warnings"] + _warnings(job, rows.splits) + shortages
    if needs_output and pipeline.output.path is None:
        warnings.append("The pipeline has no output.path, so run needs --output.")
    facts = _counts(rows.job, rows.splits)
    if left := rows.data.summary.left_early:
        facts.append(("Left early", left_early_text(left, has_exit=job.roles.exit is not None)))
    facts += [*_work(rows.job, rows.splits, size), ("Disk", space)]
    return Check(facts, warnings, listed["adjustments"])


def _measure(rows: Labelled, stages: Stages, scratch: str) -> _Size:
    """Draw the sample and learn its features as a run would, with the same refusals."""
    job = rows.job
    # Sampling by risk fits a pilot model, so a uniform sample stands in for it.
    drawn = sample_rows(rows, stages, scratch, to_fit=False)
    learned = read_requests(drawn.sample, drawn.spec, stages).for_card
    require_room(len(learned.inputs), job.interactions, job.budget)
    is_exact = job.pipeline.sample.method == "uniform" or drawn.sample.rate == 1
    findings = (*drawn.findings, *learned.findings)
    return _Size(drawn.sample.rows, len(learned.inputs), is_exact, findings)


def _counts(job: Job, splits: SplitCounts) -> list[tuple[str, str]]:
    """Return the waterfall from the rows read to the training rows, with the events left."""
    source = job.tables[0].source if job.grid else job.source
    files = len(source.files)
    place = "a frame" if source.is_frame else f"{files:,} file{'s' * (files > 1)}"
    shape = f"{source.rows:,} rows and {len(source.columns):,} columns"
    lines = [("Data", f"{shape} in {place}")]
    if job.grid:
        source, unit = job.source, (job.roles.keys.period or "period").replace("_", " ")
        lines.append(("Panel", f"{source.rows:,} rows, one for each entity and {unit} of the log"))
    for table, join in zip(job.tables, job.joined.joins(job.wanted), strict=True):
        brought = f"{len(join.columns):,} columns from {table.source.rows:,} rows"
        title, matched = "Join", f"{join.matched:.1%} of the rows in use match"
        if join.log:
            title, brought = "Log", _log_features(join, table.source.rows)
        lines.append((title, f"{join.name}: {brought}; {matched}"))
    rows, events = source.rows, sum(splits.events) + sum(splits.excluded_events.values())
    outcome = job.roles.outcome
    which = "an event" if outcome.recurring or not outcome.horizon else "the entity's first event"
    ahead = " within the horizon" * bool(outcome.horizon)
    lines.append(("Read", f"{rows:,} rows, {events:,} of them with {which}{ahead}"))
    for rule, count in (entry for entry in splits.excluded.items() if entry[1]):
        rows, events = rows - count, events - splits.excluded_events.get(rule, 0)
        left = f"leaving {rows:,} rows, {events:,} events"
        lines.append(("Dropped", f"{count:,} rows {EXCLUSIONS[rule]} ({rule}), {left}"))
    for title, side in (("Validation", 1), ("Train", 0)):
        rows, events = splits.rows[side], splits.events[side]
        share = f" ({100 * events / rows:.3g}%)" if rows else ""
        lines.append((title, f"{rows:,} rows, {events:,} events{share}"))
    return lines


def _log_features(join: Join, rows: int) -> str:
    assert join.log
    log, text = join.log, f"{len(join.columns):,} features from {rows:,} rows"
    text += f", of {quoted(column.name for column in log.values)}" * bool(log.values)
    text += f", by {quoted(log.levels)}" * bool(log.by)
    return text + ", up to each row's own date" * join.by_date


def _work(job: Job, splits: SplitCounts, size: _Size) -> list[tuple[str, str]]:
    """The memory follows the shares of the budget, as docs/scale.md gives them."""
    budget, about = job.budget, "" if size.is_exact else "about "
    candidates = count_candidates(size.features, job.interactions)
    design = size.sampled * size.features * _BYTES_PER_SAMPLED_VALUE
    table = job.source.rows * len(job.plan.columns) * _BYTES_PER_RAW_VALUE
    tasks = min(thread_count(job.pipeline.compute) * budget.task, table + design)
    memory = LIBRARY_BYTES + tasks + min(design, budget.resident) + candidates * BYTES_PER_CANDIDATE
    rate, limit = splits.rate(job.pipeline.sample.non_event_rate), format_bytes(budget.limit)
    basis = "the run's own count" if size.is_exact else "an estimate from other rows than the run's"
    if job.interactions == 3:
        basis += ", before any triple is grown"
    return [
        (
            "Sample",
            f"{about}{size.sampled:,} rows: all {splits.events[0]:,} events, "
            f"and {100 * rate:.3g}% of the rest",
        ),
        ("Features", f"{about}{size.features:,}, from {len(job.plan.columns):,} columns"),
        ("Candidates", f"{about}{candidates:,} ({basis})"),
        (
            "Memory",
            f"about {format_bytes(memory)}; compute.memory_limit is {limit}",
        ),
    ]


def _disk(rows: Labelled, size: _Size, memory: str) -> tuple[str, list[str]]:
    """Describe the disk space that the run needs, and refuse or warn as the run would.

    It can only warn if the run may resume, or if a cluster's memory may hold more of the design.
    """
    job, path = rows.job, rows.job.pipeline.output.path
    disk = run_disk(job, f"{path}/{WORK}" if path else memory, job.budget.resident)
    disk.rows, disk.features = rows, size.features
    (likely, sure), free = disk.peaks(job.stages), disk.free(job.stages)
    text = f"about {format_bytes(max(likely.size, 1))} of work files"
    if free is None or likely.size <= free:
        return text, []
    may_fit = job.pipeline.compute.on_cluster or store.names(f"{disk.work}/stages")
    if sure.size > free and not may_fit:
        raise PipelineError(disk.shortage(likely, sure, free))
    return text, [disk.shortage(likely, sure, free)]


def _warnings(job: Job, splits: SplitCounts) -> list[str]:
    config = job.pipeline
    found = []
    if splits.events[0] < _FEW_EVENTS:
        found.append(f"Training holds only {splits.events[0]} events, so expect few terms or none.")
    if job.budget.limit < _SMALLEST_KEPT_LIMIT:
        found.append(
            f"A compute.memory_limit below {format_bytes(_SMALLEST_KEPT_LIMIT)} cannot be kept: "
            f"the libraries alone take {format_bytes(LIBRARY_BYTES)}."
        )
    if config.compute.on_cluster:
        found.append("The cluster was not contacted, and the memory is that of one machine.")
    return found
