"""The order of the stages."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rareselect.evaluation.scorers import Scorers
from rareselect.job import prepare
from rareselect.results import Results
from rareselect.runs.checkpoints import Checkpoints
from rareselect.runs.folder import RUN_LAYOUT, Run, load
from rareselect.runs.output import claim
from rareselect.runtime.progress import log
from rareselect.runtime.start import start_engine
from rareselect.stages import Stages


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
    config = job.pipeline

    with (
        claim(job.output, RUN_LAYOUT) as folder,
        start_engine(config.compute, folder.lock) as engine,
    ):
        stages = Stages(job, engine, Checkpoints(folder.work, fresh=fresh))

        panel = stages.label()
        census = stages.split(panel)
        sample = stages.sample(panel, census)
        learned = stages.features(sample)
        selection = stages.select(sample, learned)
        card = stages.compress(sample, learned, selection)
        scorers = Scorers.of(job.plan.columns, learned, selection, card)
        evaluation = stages.evaluate(panel, scorers)
        model = stages.assemble(panel, sample, learned, scorers, evaluation.risk)

        results = Results(job, panel, census, sample, learned, selection, card, evaluation, model)
        results.write(folder.staged, stages.checkpoints)
        folder.publish()
        for warning in results.warnings:
            log.warning(warning)
        return load(folder.folder)
