"""Everything that the stages found, put in the form of the run folder."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from rareselect.evaluation.evaluate import Evaluation
from rareselect.features.learn import Learned
from rareselect.job import Job
from rareselect.model import assemble
from rareselect.model.spec import Model
from rareselect.panel.index import Panel
from rareselect.report.page import render
from rareselect.runs.checkpoints import Checkpoints
from rareselect.runs.folder import load, write_run
from rareselect.runs.manifest import manifest_of
from rareselect.runtime import exchange, store
from rareselect.sample.census import Census
from rareselect.sample.draw import Sample, sample_frames
from rareselect.scorecard.result import CardFit
from rareselect.selection.result import Selection


@dataclass(frozen=True)
class Results:
    job: Job
    panel: Panel
    census: Census
    sample: Sample
    learned: Learned
    selection: Selection | None
    card: CardFit | None
    evaluation: Evaluation
    model: Model

    @property
    def warnings(self) -> list[str]:
        stages = (self.job.roles, self.panel, self.learned, self.selection, self.card)
        found = [warning for stage in stages if stage for warning in stage.warnings]
        return [*found, *self.census.warnings(self.job.pipeline.split.by)]

    def write(self, folder: str, checkpoints: Checkpoints) -> None:
        data = self.job.pipeline.data
        sample = sample_frames(self.sample, data.entity, data.time)
        write_run(folder, self._tables(), sample, self.model, self._manifest(checkpoints))
        store.write_bytes(f"{folder}/report.html", render(load(folder)).encode())

    def _tables(self) -> dict[str, pl.DataFrame]:
        return {
            **{name: exchange.load(place) for name, place in self.evaluation.tables.items()},
            "terms": assemble.terms_table(self.learned, self.selection),
            "steps": assemble.steps_table(self.learned, self.selection, self.evaluation.losses),
            "scorecard": assemble.card_table(self.card.card if self.card else None),
        }

    def _manifest(self, checkpoints: Checkpoints) -> dict[str, Any]:
        census, features = self.census, len(self.learned.inputs)
        clustered = self.selection and self.selection.clustered
        return manifest_of(
            self.job.pipeline,
            self.sample.rate,
            rows={
                "read": self.job.source.rows,
                "train": census.rows[0],
                "validation": census.rows[1],
                "sample": self.sample.rows,
            },
            events={"train": census.events[0], "validation": census.events[1]},
            excluded=self.panel.excluded | {"straddles_split": census.straddling},
            features=features,
            candidates=self.selection.candidates if self.selection else features,
            ignored_features=self.learned.ignored,
            standard_errors=self.selection and ("clustered" if clustered else "HC0"),
            solver=self.card and self.card.solver.model_dump(mode="json"),
            scorecard=self.card
            and self.card.model_dump(
                mode="json", include={"objective", "loss", "c0", "c1", "bound"}
            ),
            warnings=self.warnings,
            seconds=checkpoints.seconds,
            resumed=checkpoints.resumed,
            inputs=self.job.source.fingerprints,
        )
