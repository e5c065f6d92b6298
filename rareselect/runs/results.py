"""Everything that the stages found, put in the form of the run folder."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from rareselect.evaluation.evaluate import Evaluation
from rareselect.fitting.assemble import keys_of, model_of
from rareselect.fitting.inputs import Learned
from rareselect.fitting.reference import with_references
from rareselect.fitting.tables import card_table, steps_table, terms_table
from rareselect.model.model import Model
from rareselect.panel.calendar import Calendar
from rareselect.panel.index import Panel
from rareselect.report.page import render
from rareselect.runs.checkpoints import Checkpoints
from rareselect.runs.folder import Run, load, write_run
from rareselect.runs.job import Job
from rareselect.runs.manifest import manifest_of
from rareselect.runs.output import Output
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.runtime.progress import log
from rareselect.sample.census import Census
from rareselect.sample.parts import Sample
from rareselect.sample.table import sample_frames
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

    @property
    def warnings(self) -> list[str]:
        stages, fits = (self.job.roles, self.panel, self.learned), (self.selection, self.card)
        found = [warning for stage in stages if stage for warning in stage.warnings]
        found += [warning.message for fit in fits if fit for warning in fit.warnings]
        return [*found, *self.census.warnings(self.job.pipeline.split.by)]

    def publish(self, engine: Engine, folder: Output, checkpoints: Checkpoints) -> Run:
        """Write every file aside, and then replace the earlier run in one step."""
        data, staged = self.job.pipeline.data, folder.staged
        sample = sample_frames(self.sample, data.entity, data.time)
        write_run(staged, self._tables(), sample, self._model(engine), self._manifest(checkpoints))
        store.write_bytes(f"{staged}/report.html", render(load(staged)).encode())
        folder.publish()
        for warning in self.warnings:
            log.warning(warning)
        return load(folder.folder)

    def _model(self, engine: Engine) -> Model:
        config, roles = self.job.pipeline, self.job.roles
        keys = keys_of(config.data, roles, self.panel.time_format)
        model = model_of(keys, roles, self.learned, self.selection, self.card, self.evaluation.risk)
        first_period = int(Calendar.load(self.panel.calendar).starts[0])
        return with_references(engine, model, self.sample, first_period, config.seed)

    def _tables(self) -> dict[str, pl.DataFrame]:
        return {
            **{name: exchange.load(place) for name, place in self.evaluation.tables.items()},
            "terms": terms_table(self.learned, self.selection),
            "steps": steps_table(self.learned, self.selection, self.evaluation.losses),
            "scorecard": card_table(self.card),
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
