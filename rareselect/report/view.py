"""Which rows of a run's tables the report features."""

from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from rareselect.report.wording import MODELS
from rareselect.runs.folder import SavedEvaluation, SavedRun, model_of


@dataclass(frozen=True)
class View:
    """A run, its models with the card first, and the split that it is judged on."""

    run: Any  # a SavedEvaluation, which is a SavedRun if `is_fitted`
    models: tuple[str, ...]
    split: str

    @classmethod
    def of(cls, run: SavedEvaluation) -> Self:
        fitted = set(run.metrics["model"]) if run.metrics.height else set()
        events = run.manifest["events"]
        split = "validation" if events.get("validation") else next(iter(events))
        return cls(run, tuple(model for model in MODELS if model in fitted), split)

    @property
    def is_fitted(self) -> bool:
        """Say whether these tables come from the run that fitted the model."""
        return isinstance(self.run, SavedRun)

    @property
    def has_card(self) -> bool:
        return self.run.scorecard.height > 1

    @property
    def has_terms(self) -> bool:
        stepwise = model_of(self.run).stepwise
        return stepwise is not None and len(stepwise.terms) > 1

    def rows(self, table: pl.DataFrame, model: str) -> pl.DataFrame:
        return table.filter(model=model, split=self.split)

    @property
    def spans_splits(self) -> bool:
        """In a split by time, each period has one split, so results by period show both."""
        return self.is_fitted and self.run.manifest["pipeline"]["split"]["by"] == "time"

    def periods(self, model: str) -> pl.DataFrame:
        table = self.run.periods
        if table.is_empty():
            return table
        kept = table.filter(model=model) if self.spans_splits else self.rows(table, model)
        return kept.sort("period")
