"""The fitted model, as model.json holds it: plain data, so that loading it runs no code."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from rareselect.config.sections import Period
from rareselect.errors import DataError
from rareselect.features.definitions import Feature
from rareselect.features.scales import Input
from rareselect.model.card import Card, Frozen
from rareselect.panel.periods import TimeFormat
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.source.values import Column
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.isotonic import StepFunction

FORMAT_VERSION = 1


class Keys(Frozen):
    """The columns that place a row, and the event that the model predicts."""

    entity: str | None
    time: str | None
    period: Period | None
    time_format: TimeFormat | None
    event: str
    event_columns: tuple[Column, ...]
    horizon: int
    recurring: bool
    key_columns: tuple[Column, ...]  # how the entity and the time were stored


class Term(Frozen):
    """A product of inputs, by name. The intercept has no factors."""

    factors: tuple[str, ...]
    estimate: float


class Stepwise(Frozen):
    kind: Literal["linear", "logistic"]
    inputs: tuple[Input, ...]
    terms: tuple[Term, ...]
    calibration: StepFunction

    @property
    def features(self) -> list[Feature]:
        return list(dict.fromkeys(each.feature for each in self.inputs))

    def score(self, values: Mapping[str, Floats], rows: int) -> Floats:
        """Score features in their own units."""
        return self.add_terms(scale_all(self.inputs, values), rows)

    def add_terms(self, scaled: Mapping[str, Floats], rows: int) -> Floats:
        """Add the terms one by one, so that equal rows get equal scores wherever they stand."""
        total = np.zeros(rows)
        for term in self.terms:
            total += product(term.factors, scaled) * term.estimate
        return total


class Scorecard(Frozen):
    features: tuple[Feature, ...]
    card: Card
    risk: StepFunction  # from total points to probability


class Reference(Frozen):
    """A variable's shares in training: up to each of `edges`, above the last, and null."""

    kind: Literal["stepwise", "scorecard", "input"]
    name: str
    edges: tuple[float, ...]
    shares: tuple[float, ...]

    @property
    def bins(self) -> int:
        return len(self.edges) + 2

    def bin_of(self, values: NDArray[Any]) -> Ints:
        return np.searchsorted([*self.edges, np.inf], values)  # NaN sorts last


class Model(Frozen):
    format_version: int = FORMAT_VERSION
    keys: Keys
    columns: dict[str, Column]
    levels: dict[str, tuple[str, ...]]  # of each category that the model reads, as in training
    complete: tuple[str, ...]  # the features and categories that had no null in training
    stepwise: Stepwise | None
    scorecard: Scorecard | None
    references: tuple[Reference, ...] = ()

    @property
    def features(self) -> list[Feature]:
        """What the two models read, each once."""
        models = [model for model in (self.stepwise, self.scorecard) if model]
        return list(dict.fromkeys(feature for model in models for feature in model.features))

    @property
    def looks_back(self) -> bool:
        """Whether a row's score depends on its entity's other rows."""
        return any(feature.history for feature in self.features)

    @property
    def warm_up(self) -> int:
        """How many periods of history the longest lag or window needs."""
        return max((feature.history % WHOLE_HISTORY for feature in self.features), default=0)

    @property
    def probabilities(self) -> dict[str, StepFunction]:
        """From each model's score to its probability."""
        stepwise = {"stepwise": self.stepwise.calibration} if self.stepwise else {}
        return stepwise | ({"scorecard": self.scorecard.risk} if self.scorecard else {})

    def scores(self, values: Mapping[str, Floats], rows: int) -> dict[str, NDArray[Any]]:
        """Each model's score, from the features in their own units."""
        scores: dict[str, NDArray[Any]] = {}
        if self.stepwise:
            scores["stepwise"] = self.stepwise.score(values, rows)
        if self.scorecard:
            scores["scorecard"] = self.scorecard.card.total(values, rows)
        return scores

    @classmethod
    def from_json(cls, content: bytes, location: str) -> Self:
        try:
            fields = json.loads(content)
            version = fields["format_version"]
            if version > FORMAT_VERSION:
                raise DataError(
                    f"{location} has format version {version}, and this rareselect reads up to "
                    f"{FORMAT_VERSION}. Upgrade rareselect to open it."
                )
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            detail = error.errors()[0] if isinstance(error, ValidationError) else None
            cause = f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" if detail else error
            raise DataError(f"{location} is not a model that rareselect wrote ({cause}).") from None


def scale_all(inputs: Iterable[Input], values: Mapping[str, Floats]) -> dict[str, Floats]:
    """From the features in their own units to the inputs."""
    return {each.name: each.scale(values[each.feature.name]) for each in inputs}


def product(factors: Sequence[str], scaled: Mapping[str, Floats]) -> Floats | float:
    if not factors:
        return 1.0
    result = scaled[factors[0]]
    for name in factors[1:]:
        result = result * scaled[name]
    return result
