"""Write what the stages of a run found as the files of a run folder."""

import json
import re
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from rareselect.errors import Finding
from rareselect.evaluation.challenger import guide_table
from rareselect.model.model import Model
from rareselect.panel.index import Index
from rareselect.runs.folder import manifest_of, with_cutoffs
from rareselect.runs.job import Job
from rareselect.runs.search_tables import frontier_table, steps_table, terms_table
from rareselect.runtime import store
from rareselect.runtime.checkpoints import Checkpoints
from rareselect.sample.inputs import LearnedInputs
from rareselect.sample.split import SplitCounts
from rareselect.sample.stored import Sample
from rareselect.scorecard.given import widened
from rareselect.scorecard.result import GuideRecord
from rareselect.scorecard.risk import CalibratedCard
from rareselect.selection.findings import selection_summary, separation_findings
from rareselect.selection.result import Selection

_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?[^/]*=.*$")


@dataclass(frozen=True)
class Results:
    job: Job
    index: Index
    splits: SplitCounts
    sample: Sample
    learned: LearnedInputs
    selection: Selection | None
    card: CalibratedCard | None
    model: Model
    evaluation: str  # the folder of its tables
    data_findings: list[Finding]
    folds: pl.DataFrame | None = None

    @property
    def findings(self) -> list[Finding]:
        return [
            *self.job.roles.findings,
            *self.data_findings,
            *self.learned.findings,
            *(self.selection.warnings if self.selection else ()),
            *(separation_findings(self.learned, self.selection) if self.selection else ()),
            *(self.card.fit.warnings if self.card else ()),
            *self.splits.findings(self.job.pipeline.split),
        ]

    def write(self, folder: str, checkpoints: Checkpoints) -> None:
        """Write every file of the run but its report."""
        tables = {
            "data_periods.parquet": self.index.summary().table(),
            "data_nulls.parquet": store.read_parquet(self.sample.nulls),
            "terms.parquet": terms_table(self.learned, self.selection),
            "steps.parquet": steps_table(self.learned, self.selection),
            "frontier.parquet": frontier_table(self.card.fit if self.card else None),
        }
        if self.folds is not None:
            tables["folds.parquet"] = self.folds
        for name in store.names(self.evaluation):
            measured = f"{self.evaluation}/{name}"
            if name in tables:  # the evaluation has the figures that go beside each line
                tables[name] = tables[name].hstack(store.read_parquet(measured))
            elif not name.startswith("."):
                store.write_bytes(f"{folder}/{name}", store.read_bytes(measured))
        if self.card and (guide := self.card.fit.guide) and guide.comparisons:
            tables["comparisons.parquet"] = self._comparisons(guide)
        for name, table in tables.items():
            store.write_parquet(f"{folder}/{name}", table)
        self._write_sample(f"{folder}/sample.parquet")
        model = with_cutoffs(self.model, store.read_parquet(f"{folder}/costs.parquet"))
        store.write_bytes(f"{folder}/model.json", model.model_dump_json(indent=1).encode())
        manifest = json.dumps(self._manifest(checkpoints), indent=1)
        store.write_bytes(f"{folder}/manifest.json", manifest.encode())

    def _comparisons(self, guide: GuideRecord) -> pl.DataFrame:
        """Return the evaluation's comparisons, if it has any, and then those with the guide."""
        lines = guide_table(guide, store.read_parquet(f"{self.evaluation}/metrics.parquet"))
        if not store.exists(others := f"{self.evaluation}/comparisons.parquet"):
            return lines
        return pl.concat([store.read_parquet(others), lines])

    def _write_sample(self, location: str) -> None:
        frames = (store.portable(frame).to_arrow() for frame in self.sample.frames(self.model.keys))
        first = next(frames)
        with (
            store.writing(location) as file,
            pq.ParquetWriter(file, first.schema, compression="zstd") as writer,
        ):
            writer.write_table(first)
            for frame in frames:
                writer.write_table(frame)

    def _manifest(self, checkpoints: Checkpoints) -> dict[str, Any]:
        """The pipeline is recorded with its defaults filled in, and without credentials."""
        splits, features, config = self.splits, len(self.learned.inputs), self.job.pipeline
        selection, fit = self.selection, self.card and self.card.fit
        resolved = config.model_dump(mode="json")
        resolved["data"]["horizon"] = config.data.periods_ahead
        resolved["features"]["tails"] = config.resolved_features.tails
        resolved["sample"]["non_event_rate"] = self.sample.rate
        resolved["scorecard"] = widened(config.scorecard).model_dump(mode="json")
        figures = {"objective", "loss", "c0", "c1", "bound", "stopped"}
        return manifest_of(
            model_id=self.model.model_id,
            rows={
                "read": self.job.source.rows,
                "train": splits.rows[0],
                "validation": splits.rows[1],
                "sample": self.sample.rows,
            },
            events={"train": splits.events[0], "validation": splits.events[1]},
            excluded=splits.excluded,
            **self.index.summary().manifest_entries(),
            features=features,
            candidates=selection.candidates if selection else features,
            ignored_features=self.learned.ignored,
            selection=selection and selection_summary(self.learned, selection),
            standard_errors=selection and ("clustered" if selection.clustered else "HC0"),
            solver=fit and fit.solver and fit.solver.model_dump(mode="json"),
            scorecard=fit and fit.model_dump(mode="json", include=figures),
            guide=fit and fit.guide and fit.guide.model_dump(mode="json", exclude={"comparisons"}),
            warnings=[finding.message for finding in self.findings],
            seconds=checkpoints.seconds,
            resumed=checkpoints.resumed,
            inputs=self.job.inputs,
            joins=self.job.joined.shares(self.job.wanted),
            pipeline=_without_secrets(resolved),
        )


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_without_secrets(entry) for entry in value]
    is_url = isinstance(value, str) and re.match(r"[\w:+.-]+://", value)  # not SQL that holds one
    return _URL_SECRETS.sub("", value) if is_url else value
