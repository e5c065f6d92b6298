"""What a feature is, and what every kind of feature must provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from rareselect.config.features import FeaturesConfig
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.values import Value
from rareselect.features.kinds.protocols import Query, Rows
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.stats.arrays import Floats


@dataclass(frozen=True)
class Feature:
    """A value for each row in the data's own units, which may be null.

    `kind` is a key of `KINDS`, and `sources` names the features that this one is built from.
    A feature of an entity's whole past reads only the last `reach` periods, unless that is 0.
    """

    kind: str
    name: str
    sources: tuple[str, ...] = ()
    periods: int = 0
    text: str = ""
    reach: int = 0

    @property
    def source(self) -> str:
        return self.sources[0]


@dataclass(frozen=True)
class Traits:
    """The sorts of value that a number takes in the data. The defaults assume that it takes all.

    They decide which histories are worth building. For example, a number that is never null gets
    no `periods_since_seen`, which would always be 0.
    """

    has_nulls: bool = True
    has_positives: bool = True
    has_others: bool = True  # values of zero or less
    is_flag: bool = False  # whether every value is 0 or 1

    @staticmethod
    def count(values: Floats) -> list[int]:
        """Count the values of each sort. The counts of several blocks may be added up."""
        tests = (
            np.isnan(values),
            values > 0,
            values <= 0,
            (values < 0) | (values > 0) & (values != 1),
        )
        return [int(test.sum()) for test in tests]

    @classmethod
    def of(cls, counts: Iterable[int]) -> "Traits":
        """Return the traits that the result of `count` shows."""
        nulls, positives, others, not_flags = map(bool, counts)
        return cls(nulls, positives, others, not not_flags)


class FeatureKind(ABC):
    """Says how the features of one kind are named, put in words, and computed in NumPy and SQL."""

    sources: ClassVar[int | None] = 1  # how many sources it takes, or None for any number
    keeps_sign: ClassVar[bool] = False  # whether a sign given to the source holds for it too
    reverses_sign: ClassVar[bool] = False  # whether it has the opposite of its source's sign
    is_flag: ClassVar[bool] = False  # whether it is always 0 or 1
    tests_source: ClassVar[bool] = False  # whether it only says which value the source has
    reads_whole_past: ClassVar[bool] = False  # whether it reads as far back as its `reach`
    names_sources: ClassVar[bool] = True  # whether a reader must know its sources to follow it
    has_operator: ClassVar[bool] = False  # whether its name needs brackets in a product
    # The report's words. In `phrase`, {0} and {1} are the sources in words, {noun} is the first
    # source without "the", and {span} is a length such as "3 months". `note` is the glossary's
    # definition of the kind, which says when its value is missing.
    phrase: ClassVar[str] = "{name}"
    denial: ClassVar[str] = ""  # the opposite of `phrase`, for a kind that is a yes or a no
    note: ClassVar[str] = ""

    def name(self, feature: Feature) -> str:
        """Return the name that tables print and that a pipeline file uses."""
        return feature.name

    def words(
        self, feature: Feature, sources: Sequence[str], period: str, *, denied: bool = False
    ) -> str:
        """Say what the feature is, given its sources in words and the name of a period."""
        return (self.denial if denied else self.phrase).format(
            *sources,
            noun=sources[0].removeprefix("the ") if sources else "",
            name=feature.name,
            text=feature.text,
            period=period,
            span=f"{feature.periods:,} {period}{'s' * (feature.periods != 1)}",
        )

    def history(self, feature: Feature) -> int:
        """Return how many periods further back than its sources the feature looks."""
        if self.reads_whole_past:
            return feature.reach - 1 if feature.reach else WHOLE_HISTORY
        return 0

    def spans(self, feature: Feature) -> list[tuple[int, int]]:
        """Return the newest and the oldest of each run of earlier periods that it reads."""
        return [(0, self.history(feature))]

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        """Return each value of `periods` for which the pipeline asks for this kind."""
        return ()

    def informs(self, source: Traits) -> bool:
        """Return whether the feature could be informative for a source with these traits."""
        return True

    @abstractmethod
    def value(self, feature: Feature, rows: Rows) -> Floats:
        """Return a new array with the value at each of the calculator's rows, and NaN for null."""

    @abstractmethod
    def sql(self, feature: Feature, query: Query) -> Node | Value:
        """Return the same value in SQL. A bare node is a finite float64, or null."""


class Typed(FeatureKind):
    """A kind whose values may be text, dates or truth values as well as numbers."""

    @abstractmethod
    def series(self, feature: Feature, rows: Rows) -> pl.Series:
        """Return the value in its own type, for every row of the block."""

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return rows.everywhere(feature.name)[rows.positions]


def finite(values: Floats) -> Floats:
    """Replace the infinities with NaN, in place."""
    values[np.isinf(values)] = np.nan
    return values
