"""Which rows of a run's tables the report features, and what it calls their periods."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import polars as pl

from rareselect.evaluation.results import EvaluationResults, RunResults, model_of
from rareselect.model.model import Model
from rareselect.report.wording import MODELS, SPLITS, period_text
from rareselect.stats.weights import UNWEIGHTED, TypicalWeights

Row = dict[str, Any]
HEADLINE_TOP = 0.05


@dataclass(frozen=True)
class View:
    """A run, and the split that it is judged on.

    `pooled` keeps each model's pooled results by period, which many parts of a page read.
    """

    run: Any  # a EvaluationResults, which is a RunResults if `is_fitted`
    split: str
    pooled: dict[str, pl.DataFrame] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, run: EvaluationResults) -> Self:
        events = run.manifest["events"]
        split = "validation" if events.get("validation") else next(iter(events))
        return cls(run, split)

    @property
    def model(self) -> Model:
        return model_of(self.run)

    @property
    def is_fitted(self) -> bool:
        """Say whether these tables come from the run that fitted the model."""
        return isinstance(self.run, RunResults) and "train" in self.run.manifest["events"]

    @property
    def is_recalibration(self) -> bool:
        """Say whether this is the run that gave the model new probabilities."""
        return isinstance(self.run, RunResults) and self.run.recalibration is not None

    @property
    def has_card(self) -> bool:
        return bool(self.model.scorecard and self.model.scorecard.card.size)

    @property
    def is_banded(self) -> bool:
        """Say whether the card has characteristics and not rules, or would have had."""
        if self.model.scorecard and self.has_card:
            return bool(self.model.scorecard.card.characteristics)
        return self.is_fitted and self.run.manifest["pipeline"]["scorecard"]["inputs"] == "bands"

    @property
    def card_unit(self) -> str:
        """What the size of the card counts."""
        return "characteristic" if self.is_banded else "rule"

    @property
    def has_terms(self) -> bool:
        return self.model.stepwise is not None and len(self.model.stepwise.terms) > 1

    @property
    def is_guided(self) -> bool:
        return bool(self.model.scorecard and self.model.scorecard.guided)

    @property
    def models(self) -> tuple[str, ...]:
        """The models that can tell one row from another, with the card first."""
        held = self.model.predictors
        return tuple(name for name in MODELS if name in held and not held[name].is_constant)

    @property
    def split_name(self) -> str:
        return SPLITS[self.split]

    def rows(self, table: pl.DataFrame, model: str) -> pl.DataFrame:
        return self._with_effective_events(table.filter(model=model, split=self.split))

    def optional(self, name: str) -> pl.DataFrame | None:
        """Return the judged lines of a table that may be absent, or None if it has none."""
        table: pl.DataFrame | None = getattr(self.run, name)
        if table is None or table.is_empty():
            return None
        kept = table.filter(pl.col("model").is_in(self.models), split=self.split)
        kept = self._with_effective_events(kept)
        return kept.sort("model", maintain_order=True) if kept.height else None

    def metrics(self, model: str, split: str | None = None) -> Row:
        table = self.run.metrics.filter(model=model, split=split or self.split)
        return dict(table.row(0, named=True))

    def top(self, model: str) -> Row:
        """Return the line of the lift table that the headline quotes."""
        table = self.rows(self.run.lift, model).filter(top_fraction=HEADLINE_TOP)
        return table.row(0, named=True)

    @cached_property
    def counts(self) -> dict[str, Row]:
        """The rows, events and entities of each split that has rows."""
        lines = self.run.metrics.unique("split", keep="first", maintain_order=True)
        return {line["split"]: line for line in lines.iter_rows(named=True)}

    @property
    def events_repeat(self) -> bool:
        """Say whether some entity has several event rows, so that both counts must be shown."""
        seen = self.run.manifest["events"]
        return any(n["event_entities"] not in (None, seen[s]) for s, n in self.counts.items())

    @property
    def is_weighted(self) -> bool:
        """Say whether the tables' rows and events are sums of the data's own weights."""
        return "effective_events" in self.run.metrics

    @property
    def card_counts_weights(self) -> bool:
        """Say whether the training counts that the card keeps are sums of weights."""
        return bool(self.model.data.weight) or (self.is_fitted and self.is_weighted)

    @property
    def entities_heading(self) -> str | None:
        """The heading of a column of entities with an event, or None if that repeats the events."""
        if self.events_repeat:
            return "Event entities"
        return "Events seen" if self.is_weighted else None

    @property
    def amount(self) -> str:
        """The layout of a number of rows or events that need not be whole, or of their cost."""
        return "amount" if self.is_weighted else ",.0f"

    def typical_weights(self, split: str) -> TypicalWeights:
        if not self.is_weighted:
            return UNWEIGHTED
        line = self.counts[split]
        sums = line["rows"] - line["events"], line["events"]
        effective = line["effective_non_events"], line["effective_events"]
        mean = line["rows"] / line["rows_seen"]  # stands in for a label that has no row
        return TypicalWeights(*(s / n if n else mean for s, n in zip(sums, effective, strict=True)))

    def _with_effective_events(self, table: pl.DataFrame) -> pl.DataFrame:
        """Add what each line's weighted events are worth, unless it counts their entities."""
        if "event_entities" in table:
            return table
        weights = {split: self.typical_weights(split).event for split in self.counts}
        typical = pl.col("split").replace_strict(weights, return_dtype=pl.Float64)
        return table.with_columns(effective_events=pl.col("events") / typical)

    @cached_property
    def spans_splits(self) -> bool:
        """Say whether validation follows training in time, so that results by period show both.

        A split by a column may be one by time too.
        """
        if not self.is_fitted or self.run.manifest["pipeline"]["split"]["by"] == "time":
            return self.is_fitted
        last, first = self.times("train").max(), self.times("validation").min()
        return last is not None and first is not None and bool(last < first)

    @property
    def lacks_later_test(self) -> bool:
        """Say whether it is certain that a run held out no later periods than it fitted."""
        if not self.is_fitted:
            return False
        if self.split == "train":
            return True
        if not self.model.data.keys.time:  # a column of the user's may still split by time
            return bool(self.run.manifest["pipeline"]["split"]["by"] == "entity")
        return bool(self.times().max() == self.times("train").max())

    def times(self, split: str | None = None) -> Any:
        """Return the periods of a split, or of all labelled rows, as a sorted series."""
        table = self.run.periods.filter(split=split) if split else self.run.periods
        return table["period"].drop_nulls().unique().sort()

    def periods(self, model: str) -> pl.DataFrame:
        table: pl.DataFrame = self.run.periods
        kept = table.filter(model=model) if self.spans_splits else self.rows(table, model)
        return self._with_effective_events(kept).drop_nulls("period").sort("period")

    @property
    def unit(self) -> str:
        """The name of one step of the calendar."""
        return (self.model.data.keys.period or "period").replace("_", " ")

    def time(self, value: Any) -> str:
        return period_text(value, self.model.data.keys.period)

    def span(self, split: str | None = None) -> str:
        """Write the first and the last period of a split or of all rows, if there is a time."""
        times = self.times(split)
        return " to ".join(dict.fromkeys(map(self.time, [*times[:1], *times[-1:]])))


def support(row: Row) -> int:
    """Return how many independent events a line rests on.

    That is the fewer of its entities with an event and its effective events, where either is known.
    """
    known = [
        row[name] for name in ("event_entities", "effective_events") if row.get(name) is not None
    ]
    return int(min(known, default=row["events"]) + 1e-9)
