"""`rareselect run`: fit a model, and publish its run folder."""

from typing import Annotated

import typer

from rareselect.commands.options import (
    PipelineFile,
    Settings,
)
from rareselect.runtime import progress


def run(
    pipeline: PipelineFile,
    output: Annotated[str | None, typer.Option(metavar="DIR", help="Replaces output.path.")] = None,
    overrides: Settings = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ignore checkpoints.")] = False,
) -> None:
    """Run a pipeline, from Parquet to a scorecard and lift tables."""
    from rareselect.commands.summary import print_summary
    from rareselect.evaluation.results import RunResults
    from rareselect.pipeline import run_job
    from rareselect.runs.job import prepare

    with progress.shown():
        job = prepare(pipeline, overrides or (), output, needs_output=True)
        finished = run_job(job, RunResults, fresh=fresh)
    print_summary(finished)
