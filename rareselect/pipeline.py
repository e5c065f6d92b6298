"""The order of the stages: label, split, sample, build features, select, compress, evaluate and
publish."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rareselect.runs.checkpoints import Checkpoints
from rareselect.runs.folder import RUN_LAYOUT, Run
from rareselect.runs.job import prepare
from rareselect.runs.output import claim
from rareselect.runs.results import Results
from rareselect.runs.stages import Stages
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

        panel = stages.label()
        census = stages.split(panel)
        sample = stages.sample(panel, census)
        learned = stages.features(sample)
        selection = stages.select(sample, learned)
        card = stages.compress(sample, learned, selection)
        evaluation = stages.evaluate(panel, learned, selection, card)

        results = Results(job, panel, census, sample, learned, selection, card, evaluation)
        return results.publish(engine, folder, stages.checkpoints)
