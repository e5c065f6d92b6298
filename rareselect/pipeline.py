"""The order of a run's stages. Start reading here.

docs/architecture.md follows one column through them, from its file to a card's points.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rareselect.api import Run, load
from rareselect.report.page import render
from rareselect.runs.folder import RUN_LAYOUT
from rareselect.runs.job import prepare
from rareselect.runs.output import claim
from rareselect.runs.results import Results
from rareselect.runs.stages import Stages
from rareselect.runtime import store
from rareselect.runtime.checkpoints import Checkpoints
from rareselect.runtime.progress import log
from rareselect.runtime.start import start_engine


def run(
    pipeline: str | os.PathLike[str] | Mapping[str, Any],
    *,
    output: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    fresh: bool = False,
) -> Run:
    """Run a pipeline file, or a mapping with the same keys, and return the finished run.

    `output` replaces output.path, and each of `overrides` is a `section.key=VALUE`. Stages whose
    inputs and settings have not changed are resumed, unless `fresh`.
    """
    job = prepare(pipeline, overrides, output)

    with (
        claim(job.output, RUN_LAYOUT) as folder,
        start_engine(job.pipeline.compute, folder.lock) as engine,
    ):
        stages = Stages(job, engine, Checkpoints(folder.work, fresh=fresh))

        job = stages.join()
        index = stages.label()
        splits = stages.split(index)
        stages.challenge(index, f"{folder.scratch}/challenge")
        sample = stages.sample(index, splits)
        learned = stages.features(sample)
        selection = stages.select(sample, learned)
        card = stages.scorecard(index, sample, learned, selection)
        model = stages.model(index, sample, learned, selection, card)
        evaluation = stages.evaluate(index, model)
        folds = stages.folds(sample, learned, selection, card)

        fitted = sample, learned, selection, card, model
        results = Results(job, index, splits, *fitted, evaluation, stages.findings, folds)
        results.write(folder.staged, stages.checkpoints)
        store.write_bytes(f"{folder.staged}/report.html", render(load(folder.staged)).encode())
        folder.publish()
        for finding in results.findings:
            log.warning(finding.message)
        return load(folder.folder)
