"""The kinds of predictor that a model can hold, and what each of them must be able to do.

To add a kind, write a subclass here and list it in `PREDICTORS`, fit it in fit.py, and give it
its SQL in sql/predictors.py. Scoring, evaluation, monitoring and the report then all have it.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from itertools import pairwise
from operator import mul
from typing import Any, ClassVar, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.features.scales import Input
from rareselect.model.band_reasons import BandReasons, leading_bands, lines_held
from rareselect.model.bands import Characteristic
from rareselect.model.card import Card
from rareselect.model.digest import digest, plain, plain_dataclass
from rareselect.model.reasons import (
    ReasonCode,
    best_values,
    distinct_patterns,
    leading_codes,
    leading_rules,
    points_added,
    reason_codes,
)
from rareselect.model.records import Frozen
from rareselect.model.scaling import Scaling
from rareselect.model.values import FeatureValues
from rareselect.model.wording import rule_wording
from rareselect.stats.arrays import Floats
from rareselect.stats.isotonic import StepFunction


def product(factors: Sequence[str], scaled: Mapping[str, Floats]) -> Floats | float:
    return reduce(mul, (scaled[name] for name in factors)) if factors else 1.0


class Predictor(Frozen, ABC):
    """A score computed from features, and a calibration that turns the score into a probability.

    The score alone ranks the rows, so the calibration can be replaced without changing the ranking.
    """

    name: ClassVar[str]  # in the `model` column of the tables
    title: ClassVar[str]  # in the report
    # The columns that it gives a scored row. The score comes first, and the probability second.
    columns: ClassVar[dict[str, pl.DataType]]
    # Rows that score above this are flagged. Without a threshold, the riskiest 5% are.
    threshold: ClassVar[float | None] = None

    calibration: StepFunction

    @property
    @abstractmethod
    def features(self) -> list[str]:
        """The names of the features that the score reads."""

    @property
    def numbers(self) -> list[str]:
        """Those of its features that it reads as numbers. It reads the levels of the others."""
        return self.features

    @property
    def is_constant(self) -> bool:
        """Whether every row gets the same score."""
        return not self.features

    @property
    def score_column(self) -> str:
        return next(iter(self.columns))

    @property
    def probability_column(self) -> str:
        return list(self.columns)[1]

    @abstractmethod
    def score(self, values: FeatureValues) -> NDArray[Any]:
        """Return each row's score, where higher is riskier."""

    def score_rows(self, calculator: Calculator) -> NDArray[Any]:
        """Compute its features for the calculator's rows, and return their scores."""
        return self.score(FeatureValues.of(calculator, self.numbers))

    def explain(
        self, values: FeatureValues, score: NDArray[Any], catalog: Catalog
    ) -> dict[str, pl.Series]:
        """Return whichever of its `columns` it has besides the score and the probability."""
        return {}

    def with_calibration(self, calibration: StepFunction) -> Self:
        return self.model_copy(update={"calibration": calibration})

    def identity(self, catalog: Catalog) -> dict[str, Any]:
        """Return all that decides its columns, as its part of the `model_id`."""
        return {self.name: plain(self)}

    def faults(self) -> Iterator[str]:
        """Describe each way in which an edit of model.json has left it inconsistent."""
        cuts, values = self.calibration.cuts, self.calibration.values
        if len(values) != len(cuts) + 1 or list(cuts) != sorted(cuts):
            yield f"the {self.name} probabilities do not match their cuts"


class Term(Frozen):
    """A product of inputs, by name, and its coefficient. The intercept has no factors."""

    factors: tuple[str, ...]
    estimate: float


class Stepwise(Predictor):
    """The regression that the stepwise search selected."""

    name, title = "stepwise", "Stepwise model"
    columns: ClassVar = {"score": pl.Float64(), "probability": pl.Float64()}

    kind: Literal["linear", "logistic"]
    inputs: tuple[Input, ...]
    terms: tuple[Term, ...]

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(each.feature for each in self.inputs))

    def score(self, values: FeatureValues) -> Floats:
        """Add the terms one by one, so that equal rows get equal scores wherever they stand."""
        scaled, total = values.scaled(self.inputs), np.zeros(values.rows)
        for term in self.terms:
            total += product(term.factors, scaled) * term.estimate
        return total

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        inputs = Counter(each.name for each in self.inputs)
        yield from (f'"{name}" is defined twice' for name, count in inputs.items() if count > 1)
        used = (name for term in self.terms for name in term.factors)
        yield from (f'"{name}" is used but not defined' for name in used if name not in inputs)
        for each in self.inputs:
            if len(each.knots) != len(each.levels) or any(a >= b for a, b in pairwise(each.knots)):
                yield f'the knots of "{each.name}" do not rise, or do not match its levels'


class RuleCount(Frozen):
    """The training rows and events on which a line holds, and its mean value over all the rows.

    Reason codes are measured from the mean. A card that was never counted on its training rows has
    no `rows` or `events`, and its `mean` is the line's value in the best attainable row.
    """

    rows: int | float | None
    events: int | float | None
    mean: float


class Scorecard(Predictor):
    """A card of whole points. Its calibration gives the probability at each total."""

    name, title, threshold = "scorecard", "Scorecard", 0.0
    columns: ClassVar = {
        "points": pl.Int64(),
        "points_probability": pl.Float64(),
        "reasons": pl.List(pl.String),
        "scaled_score": pl.Int64(),
        "reason_codes": pl.List(pl.String),
    }

    card: Card
    counts: tuple[RuleCount, ...]  # of each of the card's lines, and then of the intercept
    forced: tuple[str, ...] = ()  # the rules or the characteristics that the pipeline gave
    guided: bool = False  # whether a guide with skill chose its rules or its points
    scaling: Scaling | None = None
    reasons: dict[str, str] = Field(default_factory=dict)  # the user's wording, by name or pattern
    seal: str | None = None  # shows whether the counts and the scale still belong to the card
    # Bands without points, for characteristics.parquet: of the strongest features that are not on
    # the card, and of the features of a card of rules. Scoring never reads them.
    profiles: tuple[Characteristic, ...] = ()
    profile_catalog: Catalog = Field(default_factory=Catalog)

    @property
    def features(self) -> list[str]:
        return list(self.card.features)

    @property
    def numbers(self) -> list[str]:
        return list(self.card.numbers)

    def score(self, values: FeatureValues) -> NDArray[Any]:
        return self.card.total(values, values.rows)

    def reason_codes(self, catalog: Catalog) -> list[ReasonCode]:
        """Return the reason codes of a card of rules."""
        return reason_codes(self.card, [count.mean for count in self.counts], catalog, self.reasons)

    def band_reasons(self, catalog: Catalog) -> BandReasons:
        """Return the reason codes of a banded card."""
        return BandReasons.of(self.card, [each.mean for each in self.counts], catalog, self.reasons)

    def explain(
        self, values: FeatureValues, score: NDArray[Any], catalog: Catalog
    ) -> dict[str, pl.Series]:
        if self.card.characteristics:
            return self._explain_bands(values, score, catalog)
        added = points_added(self.card, values, values.rows)
        some, place = distinct_patterns(self.card, added)
        distinct, codes = added[:, some], self.reason_codes(catalog)
        scaled = {"scaled_score": pl.Series(self.scaling.total(added))} if self.scaling else {}
        return scaled | {
            "reasons": leading_rules(self.card, distinct).gather(place),
            "reason_codes": leading_codes(codes, distinct, score[some]).gather(place),
        }

    def _explain_bands(
        self, values: FeatureValues, score: NDArray[Any], catalog: Catalog
    ) -> dict[str, pl.Series]:
        lines = lines_held(self.card, [values.band_of(c) for c in self.card.characteristics])
        columns = {
            "reasons": leading_bands(self.card, lines),
            "reason_codes": self.band_reasons(catalog).leading(lines, score),
        }
        if self.scaling:
            points = np.array(self.scaling.points)
            columns["scaled_score"] = pl.Series(points[lines].sum(axis=0) + points[-1])
        return columns

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        for each in self.profiles:
            if each.feature not in self.profile_catalog.features:
                yield f'"{each.feature}" is used but not defined'

    def identity(self, catalog: Catalog) -> dict[str, Any]:
        card = plain(self.card)
        for each in card.get("characteristics", ()):  # these marks change no score
            each.pop("neutral", None)
            each.pop("against_trend", None)
        return {
            self.name: {"card": card, "risk": asdict(self.calibration)},
            "means": [(count.rows, count.mean) for count in self.counts],
            "scaled": self.scaling and self.scaling.points,
            "reasons": rule_wording(self.card, catalog, self.reasons),
        }

    def sealed(self, catalog: Catalog) -> Self:
        """Return the card with a digest of its lines, its features, its counts and its scale."""
        parts = {
            "catalog": plain_dataclass(catalog.only(self.features)),
            self.name: plain(self, {"card", "counts", "scaling"}),
        }
        return self.model_copy(update={"seal": digest(parts)})


PREDICTORS: dict[str, type[Predictor]] = {kind.name: kind for kind in (Stepwise, Scorecard)}
_COLUMNS = [name for kind in PREDICTORS.values() for name in kind.columns]
assert len(_COLUMNS) == len(set(_COLUMNS)), "no two kinds of predictor may share a column's name"


def uncounted(card: Card, catalog: Catalog, wording: Mapping[str, str]) -> tuple[RuleCount, ...]:
    """Return the counts of a card whose training rows are not known."""
    means = [*best_values(card, catalog, wording), 1.0]
    return tuple(RuleCount(rows=None, events=None, mean=mean) for mean in means)


@dataclass(frozen=True)
class Alternatives:
    """The predictors that fitting passed on its way: one after each step, and a card of each size.

    They are measured beside the model, but are not saved with it.
    """

    catalog: Catalog
    steps: tuple[Stepwise, ...] = ()
    cards: tuple[Card, ...] = ()
