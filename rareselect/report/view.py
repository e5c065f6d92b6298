"""Which rows of a run's tables the report features."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from rareselect.report.wording import MODELS
from rareselect.runs.folder import Run


@dataclass(frozen=True)
class View:
    """A run, its models with the card first, and the split that it is judged on."""

    run: Run
    models: tuple[str, ...]
    split: str

    @classmethod
    def of(cls, run: Run) -> Self:
        fitted = set(run.metrics["model"]) if run.metrics.height else set()
        split = "validation" if run.manifest["events"]["validation"] else "train"
        return cls(run, tuple(model for model in MODELS if model in fitted), split)

    @property
    def has_card(self) -> bool:
        return self.run.scorecard.height > 1

    @property
    def has_terms(self) -> bool:
        return self.run.terms.height > 1

    def rows(self, table: pl.DataFrame, model: str) -> pl.DataFrame:
        return table.filter(model=model, split=self.split)

    @property
    def spans_splits(self) -> bool:
        """In a split by time, each period has one split, so results by period show both."""
        return self.run.manifest["pipeline"]["split"]["by"] == "time"

    def periods(self, model: str) -> pl.DataFrame:
        table = self.run.periods
        if table.is_empty():
            return table
        kept = table.filter(model=model) if self.spans_splits else self.rows(table, model)
        return kept.sort("period")
