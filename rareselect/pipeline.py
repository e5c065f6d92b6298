"""The order of a run's stages. Start reading here.

docs/architecture.md follows one column through them, from its file to a card's points.
"""

from dataclasses import replace
from typing import TypeVar

from rareselect.errors import accepted
from rareselect.evaluation.calendar_terms import calendar_term_findings
from rareselect.evaluation.folds import fit_folds, folds_table
from rareselect.evaluation.results import RunResults
from rareselect.fit import fit
from rareselect.model.baseline import aucs_of
from rareselect.monitoring.baseline import measure_baseline
from rareselect.report import page
from rareselect.runs.disk import run_disk
from rareselect.runs.fitted_rows import record_fitted_rows
from rareselect.runs.folder import RUN_LAYOUT, finish
from rareselect.runs.job import Job
from rareselect.runs.output import start_job
from rareselect.runs.results import run_manifest, run_tables
from rareselect.runs.stages import label_rows, measure, sample_rows
from rareselect.runtime.checkpoints import Stages, Workspace, discard_all
from rareselect.runtime.preload import preloading
from rareselect.runtime.progress import log_findings

AnyRun = TypeVar("AnyRun", bound=RunResults)


def run_job(job: Job, kind: type[AnyRun], *, fresh: bool = False) -> AnyRun:
    """Fit and measure a model, and publish the results if the job has an output folder.

    Stages whose arguments have not changed are resumed from that folder, unless `fresh`.
    """
    pipeline = job.pipeline
    with start_job(pipeline.output.path, RUN_LAYOUT, pipeline.compute) as (engine, output):
        if fresh:
            discard_all(output.work)
        workspace = Workspace(engine, output.work)
        disk = run_disk(job, output.work, engine.resident_bytes)
        stages = Stages(workspace, output.is_kept, planned=job.stages, before=disk.require_room)

        rows = disk.rows = label_rows(job, stages, f"{output.scratch}/challenge")
        drawn = sample_rows(rows, stages, f"{output.scratch}/screen", to_fit=True)
        sample, summary = drawn.sample, rows.data.summary
        fitted = fit(sample, drawn.spec, stages, rows.training)
        model = fitted.model
        disk.model_columns = model.catalog.columns
        findings = accepted([*rows.findings, *drawn.findings, *fitted.findings])
        offered = drawn.spec.plan.columns
        findings += calendar_term_findings(engine, model, sample, summary.calendar, offered)

        wanted = model, fitted.alternatives, rows.data, pipeline.evaluation.predictions
        with preloading(page.loaders() if output.is_kept else ()):
            measured, doubts, grades = stages.run(
                "evaluation", measure, *wanted, pipeline.calibration
            )
        fitted = replace(fitted, model=(model := model.with_grades(grades)))
        tables = run_tables(engine, rows, sample, fitted, measured, output.staged)
        folds, failures = fit_folds(drawn.fold_samples, drawn.spec, fitted, stages)
        if drawn.fold_samples:
            tables["folds"] = folds_table(engine, sample, fitted, folds)
        findings += [*doubts, *failures]

        baseline = measure_baseline(engine, model, sample, summary, tables["costs"])
        trained = record_fitted_rows(engine, sample, rows.index, rows.job.spec, rows.data.splitter)
        aucs = aucs_of(tables["metrics"])
        baseline = baseline.model_copy(update={"fitted_rows": trained, "aucs": aucs})
        manifest = run_manifest(rows, sample, fitted, findings, stages)
        results = finish(kind, output, model.with_baseline(baseline), manifest, tables)
    log_findings(findings)
    return results
