"""`rareselect check`: report a pipeline's problems, and size its job."""

from rareselect.commands.options import (
    PipelineFile,
    Settings,
)
from rareselect.runtime import progress


def check(pipeline: PipelineFile, overrides: Settings = None) -> None:
    """Report every problem of a pipeline, and size its job. Fits nothing."""
    from rareselect.runs.check import check_job
    from rareselect.runs.job import prepare

    with progress.shown():
        findings = check_job(prepare(pipeline, overrides or ()), needs_output=True)
    print(findings)
