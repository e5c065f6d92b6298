"""The model, in which fitting ends. Evaluation, scoring, monitoring and SQL need nothing else.

It is plain data, so loading it from model.json runs no code.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from rareselect.errors import DataError, Finding, suggest
from rareselect.features.catalog import Catalog
from rareselect.features.scales import Input
from rareselect.model.card import Card, Frozen
from rareselect.model.identity import identify
from rareselect.model.other_columns import OtherColumns
from rareselect.model.population import PopulationShare
from rareselect.model.references import Reference
from rareselect.model.scaling import Scaling
from rareselect.panel.joins.spec import Join, joins_to_apply, needed_joins, require_known
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Outcome, Population
from rareselect.source.values import Column
from rareselect.stats.arrays import Floats
from rareselect.stats.isotonic import StepFunction

MODEL_FORMAT = 2


class Term(Frozen):
    """A product of inputs, by name, and its coefficient. The intercept has no factors."""

    factors: tuple[str, ...]
    estimate: float


class Stepwise(Frozen):
    """The regression that the stepwise search selected, and its isotonic calibration."""

    kind: Literal["linear", "logistic"]
    inputs: tuple[Input, ...]
    terms: tuple[Term, ...]
    calibration: StepFunction

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(each.feature for each in self.inputs))

    def score(self, values: "FeatureValues") -> Floats:
        """Add the terms one by one, so that equal rows get equal scores wherever they stand."""
        scaled, total = values.scaled(self.inputs), np.zeros(values.rows)
        for term in self.terms:
            total += product(term.factors, scaled) * term.estimate
        return total


class RuleCount(Frozen):
    """The training rows and events on which a rule holds, and its mean value over all rows."""

    rows: int
    events: int
    mean: float


class Scorecard(Frozen):
    """A card, and the probability of an event at each of its totals."""

    card: Card
    risk: StepFunction
    counts: tuple[RuleCount, ...] = ()  # of each rule and then the intercept; not in format 1
    forced: tuple[str, ...] = ()  # the texts of the rules that the pipeline file gave
    guided: bool = False  # whether it follows a guide, which takes one with skill and a free choice
    scaling: Scaling | None = None
    reasons: dict[str, str] = Field(default_factory=dict)  # the user's wording, by name or pattern
    seal: str | None = None  # shows whether the counts and the scale still belong to the card


class Cutoff(Frozen):
    """The cut-off on a score that cost least on the training rows. None flags no row."""

    model: str
    miss_cost: float
    cutoff: float | None
    train_cost: float


class TrainingPast(Frozen):
    """The periods that the training rows had behind them, back to their entity's first row.

    Half of the rows had at least `usual` periods, and a twentieth had at least `longest`.
    """

    first_period: int  # of the training data
    usual: int
    longest: int


class Alternatives(Frozen):
    """The models that fitting passed on its way: one after each step, and a card of each size."""

    catalog: Catalog
    steps: tuple[Stepwise, ...]
    cards: tuple[Card, ...]


class Model(Frozen):
    """A stepwise model, a scorecard or both, with all that it takes to apply them to raw rows."""

    format_version: int = MODEL_FORMAT
    keys: Keys
    outcome: Outcome
    population: Population | None = None
    population_share: PopulationShare | None = None
    # Whether a row can follow its entity's event and not show it. Format 1 does not say.
    event_lapses: bool = True
    group: Column | None = None  # the column whose values are the clusters
    catalog: Catalog
    # The digests of each category's values in training, or None if it had very many.
    levels: dict[str, tuple[int, ...] | None] = Field(default_factory=dict)
    complete: tuple[str, ...] = ()  # the features and categories that had no null in training
    stepwise: Stepwise | None = None
    scorecard: Scorecard | None = None
    references: tuple[Reference, ...] = ()
    cutoffs: tuple[Cutoff, ...] = ()
    past: TrainingPast | None = None  # only where a feature summarises an entity's whole past
    other_columns: OtherColumns = Field(default_factory=OtherColumns)  # for `evaluate` alone
    joins: tuple[Join, ...] = ()
    unused_joins: tuple[str, ...] = ()  # a job may still pass these tables, which are not opened
    labels: dict[str, str] = Field(default_factory=dict)  # the user's wording, by feature
    # Not saved: they give no score, and new data need not have the columns that they read.
    alternatives: Alternatives | None = Field(default=None, exclude=True)
    _saved_id: str | None = PrivateAttr(default=None)  # kept by `reading`

    @property
    def model_id(self) -> str:
        """A short digest of all that decides the scores, their reasons and their status."""
        return self._saved_id or identify(self)

    @property
    def features(self) -> list[str]:
        """What the two models read, each once."""
        readers = self.stepwise, self.scorecard and self.scorecard.card
        return list(dict.fromkeys(name for each in readers if each for name in each.features))

    @property
    def warm_up(self) -> int:
        """How many periods of history the longest lag or window needs."""
        return self.catalog.warm_up

    @property
    def periods_needed(self) -> int:
        """How many periods of data must precede a row, for its history to be long enough.

        A summary of the whole past needs as many as the median training row had.
        """
        return max(self.warm_up, self.past.usual if self.past else 0)

    @property
    def probabilities(self) -> dict[str, StepFunction]:
        """The function from each model's score to its probability."""
        stepwise = {"stepwise": self.stepwise.calibration} if self.stepwise else {}
        return stepwise | ({"scorecard": self.scorecard.risk} if self.scorecard else {})

    @property
    def can_end(self) -> bool:
        """Whether an entity's first event ends its risk, so that later rows are `after_event`."""
        return self.keys.is_panel and self.outcome.horizon > 0 and not self.outcome.recurring

    def scores(self, values: "FeatureValues") -> dict[str, NDArray[Any]]:
        """Return each model's score. Every score that is reported or written comes from here."""
        scores: dict[str, NDArray[Any]] = {}
        if self.stepwise:
            scores["stepwise"] = self.stepwise.score(values)
        if self.scorecard:
            scores["scorecard"] = self.scorecard.card.total(values, values.rows)
        return scores

    @property
    def scored_columns(self) -> list[str]:
        """The columns that a score depends on, wherever they come from."""
        keys = self.keys.names if self.catalog.history else []
        return [*keys, *self.catalog.columns, *(self.population.names if self.population else ())]

    @property
    def watched_columns(self) -> dict[str, Column]:
        """The columns whose nulls are counted in new data: the features' and the population's."""
        population = self.population.columns if self.population else ()
        return {column.name: column for column in population} | self.catalog.columns

    @property
    def optional_columns(self) -> list[str]:
        """The columns that place, label or group rows, which new data need not have."""
        return [*self.keys.names, *self.outcome.names, *([self.group.name] if self.group else [])]

    def with_joins(self, joins: Sequence[Join], also: Iterable[str] = ()) -> Self:
        """Return the model with the joins that bring its own columns, or those in `also`."""
        columns = [*self.scored_columns, *self.optional_columns, *also]
        kept = needed_joins(joins, columns, self.keys.time)
        unused = tuple(join.name for join in joins if join.name not in {k.name for k in kept})
        return self.model_copy(update={"joins": kept, "unused_joins": unused})

    def require_joins(self, given: Iterable[str]) -> None:
        """Refuse the name of a table that the model's pipeline did not join."""
        require_known(given, [*(join.name for join in self.joins), *self.unused_joins])

    def joins_for(
        self, available: Collection[str], given: Collection[str], also: Iterable[str] = ()
    ) -> tuple[tuple[Join, ...], list[Finding]]:
        """Return the joins to apply to data with these columns, from the tables that are `given`.

        The columns in `also` are brought if their table is given, and are not missed otherwise.
        """
        self.require_joins(given)
        time, optional = self.keys.time, [*self.optional_columns, *also]
        return joins_to_apply(self.joins, time, given, available, self.scored_columns, optional)

    def own_columns(self, available: Collection[str], joins: Sequence[Join]) -> list[str]:
        """Return the columns of the data itself that the model reads, before these joins."""
        brought = [name for join in joins for name in join.columns]
        read = [*self.needed_columns([*available, *brought]), *self.optional_columns]
        read += [name for join in joins for name in join.panel_keys(self.keys.time)]
        return [name for name in dict.fromkeys(read) if name in available]

    def needed_columns(self, available: Collection[str]) -> list[str]:
        """Return the columns that scoring reads. Only a model that looks back needs the keys."""
        keys = self.keys.names
        inputs = [*self.catalog.columns, *(self.population.names if self.population else ())]
        required = dict.fromkeys([*(keys if self.catalog.history else []), *inputs])
        if absent := [name for name in required if name not in available]:
            unused = [name for name in available if name not in required]
            lines = (f'The model needs the column "{n}".{suggest(n, unused)}' for n in absent)
            raise DataError("\n".join(lines))
        return list(dict.fromkeys([*(name for name in keys if name in available), *inputs]))

    def reading(self, float32: Collection[str]) -> tuple[Self, list[Finding]]:
        """Return the model as it reads data in which these columns are float32."""
        columns, findings = dict(self.catalog.columns), []
        for name, column in columns.items():
            columns[name] = replace(column, float32=column.float32 or name in float32)
        changed: dict[str, Any] = {"catalog": replace(self.catalog, columns=columns)}
        for key, part in (("outcome", self.outcome), ("population", self.population)):
            if part:
                read = (replace(c, float32=c.float32 or c.name in float32) for c in part.columns)
                changed[key] = replace(part, columns=tuple(read))
        model = self.model_copy(update=changed)
        model._saved_id = self.model_id
        return model, findings


class FeatureValues(dict[str, Floats]):
    """Features in their own units, for so many rows. Each input is scaled only once."""

    def __init__(self, values: Mapping[str, Floats], rows: int) -> None:
        super().__init__(values)
        self.rows, self._scaled = rows, dict[str, Floats]()

    def scaled(self, inputs: Iterable[Input]) -> Mapping[str, Floats]:
        for each in inputs:
            if each.name not in self._scaled:
                self._scaled[each.name] = each.scale(self[each.feature])
        return self._scaled


def product(factors: Sequence[str], scaled: Mapping[str, Floats]) -> Floats | float:
    return reduce(mul, (scaled[name] for name in factors)) if factors else 1.0
