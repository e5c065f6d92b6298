"""The model, in which fitting ends. Evaluation, scoring, monitoring and SQL need nothing else.

It is plain data, so loading it from model.json runs no code.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from numpy.typing import NDArray
from pydantic import Field, PrivateAttr, SerializeAsAny, field_validator

from rareselect.errors import DataError, Finding, suggest
from rareselect.features.catalog import Catalog
from rareselect.model.baseline import Baseline
from rareselect.model.digest import digest, plain
from rareselect.model.domain import Domain
from rareselect.model.grades import Grades
from rareselect.model.logs import LogNeed, log_needs
from rareselect.model.predictors import PREDICTORS, Predictor, Scorecard, Stepwise
from rareselect.model.recalibration import Recalibration
from rareselect.model.records import Frozen
from rareselect.model.schema import DataSchema, narrowed
from rareselect.model.values import FeatureValues
from rareselect.panel.joins.spec import Join, joins_to_apply, needed_joins
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.source.values import Column
from rareselect.stats.isotonic import StepFunction

MODEL_FORMAT = 3


class TrainingPast(Frozen):
    """The periods that the training rows had behind them, back to their entity's first row.

    Half of the rows had at least `usual` periods, and a twentieth had at least `longest`.
    """

    first_period: int  # of the training data
    usual: int
    longest: int


class Model(Frozen):
    """Named predictors, with all that it takes to apply them to raw rows."""

    format_version: int = MODEL_FORMAT
    data: DataSchema
    catalog: Catalog
    predictors: dict[str, SerializeAsAny[Predictor]]
    grades: Grades | None = None  # of the lead predictor
    past: TrainingPast | None = None  # only where a feature summarises an entity's whole past
    domain: Domain = Field(default_factory=Domain)
    labels: dict[str, str] = Field(default_factory=dict)  # the user's wording, by feature
    baseline: Baseline = Field(default_factory=Baseline)
    recalibration: Recalibration | None = None
    _saved_id: str | None = PrivateAttr(default=None)  # kept by `with_float32`

    @field_validator("predictors", mode="before")
    @classmethod
    def _of_their_kinds(cls, predictors: dict[str, Any]) -> dict[str, Predictor]:
        return {name: PREDICTORS[name].model_validate(each) for name, each in predictors.items()}

    @property
    def model_id(self) -> str:
        """A short digest of all that decides the scores, their reasons and their status.

        The names in the digest never change, so that a model of format 2 or later keeps its id in
        every release.
        """
        if self._saved_id:
            return self._saved_id
        data = self.data
        read = [*self.scored_columns, *data.keys.names, *data.outcome.names, *data.exit_names]
        joins = needed_joins(data.joins, read, data.keys.time)
        bare = tuple(join.bare() for join in joins)
        deciding = {"keys", "grid", "outcome", "exit", "population", "joins"}
        parts = plain(data.model_copy(update={"joins": bare}), deciding)
        parts |= plain(self, {"catalog", "past", "grades", "recalibration"})
        parts |= {} if self.domain.is_advisory else plain(self, {"domain"})
        parts |= {} if data.event_flag_resets else {"event_lapses": False}
        for predictor in self.predictors.values():
            parts |= predictor.identity(self.catalog)
        return digest(parts)

    @property
    def stepwise(self) -> Stepwise | None:
        return next((p for p in self.predictors.values() if isinstance(p, Stepwise)), None)

    @property
    def scorecard(self) -> Scorecard | None:
        return next((p for p in self.predictors.values() if isinstance(p, Scorecard)), None)

    @property
    def lead(self) -> Predictor:
        """The predictor to use when none is named: the scorecard, or else the first."""
        return self.scorecard or next(iter(self.predictors.values()))

    @property
    def features(self) -> list[str]:
        """The features that the predictors read, each once."""
        return features_of(self.predictors.values())

    @property
    def numbers(self) -> list[str]:
        """Those of the features that a predictor reads as numbers."""
        return list(dict.fromkeys(name for p in self.predictors.values() for name in p.numbers))

    @property
    def categories(self) -> list[str]:
        """The columns and derived values whose levels the predictors read."""
        flagged = (each.source for each in self.catalog.features.values() if each.kind == "level")
        banded = self.scorecard.card.categories if self.scorecard else ()
        return list(dict.fromkeys([*flagged, *banded]))

    @property
    def calibrations(self) -> dict[str, StepFunction]:
        """The function from each predictor's score to its probability."""
        return {name: predictor.calibration for name, predictor in self.predictors.items()}

    def scores(self, values: FeatureValues) -> dict[str, NDArray[Any]]:
        """Return each predictor's score. All scores that are reported come from here."""
        return {name: predictor.score(values) for name, predictor in self.predictors.items()}

    def with_predictors(self, *predictors: Predictor) -> Self:
        """Return the model with these predictors in place of those that have their names."""
        replaced = self.predictors | {each.name: each for each in predictors}
        return self.model_validate(dict(self) | {"predictors": replaced})

    def with_calibrations(self, calibrations: Mapping[str, StepFunction]) -> Self:
        """Return the model with other calibrations, by predictor. Its grades move with them."""
        model = self.with_predictors(
            *(self.predictors[name].with_calibration(each) for name, each in calibrations.items())
        )
        change = self.lead.calibration, model.lead.calibration, self.data.outcome.horizon
        return model.with_grades(self.grades and self.grades.moved(*change))

    def with_grades(self, grades: Grades | None) -> Self:
        return self.model_copy(update={"grades": grades})

    def with_baseline(self, baseline: Baseline) -> Self:
        """Return the model with what was measured of it on its training rows."""
        return self.model_copy(update={"baseline": baseline})

    @property
    def history(self) -> int:
        """How many periods before a row its score and its status depend on.

        Only the whole past can tell a value that has gone stale from one that was never known.
        """
        return WHOLE_HISTORY if self.domain.oldest_values else self.catalog.history

    def age_columns(self, available: Collection[str]) -> list[str]:
        """Return the `available` columns that say how old a row of a joined table is."""
        return age_columns(self.data, self.catalog, available)

    def log_needs(self) -> list[LogNeed]:
        """Return how much history the model needs of each log that it reads."""
        return log_needs(self.data, self.catalog)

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
    def scored_columns(self) -> list[str]:
        """The columns that a score depends on. Only a model that looks back needs the keys."""
        keys, population = (
            self.data.keys.names if self.catalog.history else [],
            self.data.population,
        )
        return [*keys, *self.catalog.columns, *(population.names if population else ())]

    @property
    def watched_columns(self) -> dict[str, Column]:
        """The columns whose nulls are counted in new data: the features' and the population's."""
        population = self.data.population.columns if self.data.population else ()
        return {column.name: column for column in population} | self.catalog.columns

    def joins(self, also: Iterable[str] = ()) -> tuple[Join, ...]:
        """Return the joins that bring the model's own columns, or those in `also`."""
        columns = [*self.scored_columns, *self.data.optional_columns, *also]
        return needed_joins(self.data.joins, columns, self.data.keys.time)

    def joins_for(
        self, available: Collection[str], given: Collection[str], also: Sequence[str] = ()
    ) -> tuple[tuple[Join, ...], list[Finding]]:
        """Return the joins to apply to data with these columns, from the tables that are `given`.

        The columns in `also` are brought if their table is given, and are not missed otherwise.
        """
        self.data.require_joins(given)
        time, optional = self.data.keys.time, [*self.data.optional_columns, *also]
        return joins_to_apply(
            self.joins(also), time, given, available, self.scored_columns, optional
        )

    def needed_columns(self, available: Collection[str]) -> list[str]:
        """Return the columns that scoring reads, or refuse data that lacks one."""
        required = dict.fromkeys(self.scored_columns)
        if absent := [name for name in required if name not in available]:
            unused = [name for name in available if name not in required]
            lines = (f'The model needs the column "{n}".{suggest(n, unused)}' for n in absent)
            raise DataError("\n".join(lines))
        keys = (name for name in self.data.keys.names if name in available)
        return list(dict.fromkeys([*keys, *required]))

    def with_float32(self, float32: Collection[str]) -> Self:
        """Return the model as it reads data in which these columns are float32."""
        columns = {name: narrowed(column, float32) for name, column in self.catalog.columns.items()}
        catalog = replace(self.catalog, columns=columns)
        model = self.model_copy(
            update={"catalog": catalog, "data": self.data.with_float32(float32)}
        )
        model._saved_id = self.model_id
        return model


def features_of(predictors: Iterable[Predictor]) -> list[str]:
    """Return the features that any of the predictors reads, each once."""
    return list(dict.fromkeys(name for predictor in predictors for name in predictor.features))


def age_columns(data: DataSchema, catalog: Catalog, available: Collection[str]) -> list[str]:
    """Return the `available` columns that give the age of a joined row which the catalog reads.

    Those that say how far back a log goes come last.
    """
    joins = needed_joins(data.joins, catalog.columns, data.keys.time)
    # With `until` or `max_age`, the pipeline itself says how long a row stays valid.
    names = [j.age_column for j in joins if j.time and not j.expires and not j.log]
    names += [need.join.known_column for need in log_needs(data, catalog)]
    return [name for name in names if name in available]
