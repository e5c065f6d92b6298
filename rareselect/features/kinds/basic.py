"""What a feature and its kind are, and the kinds that read one row: their own, or an earlier."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import polars as pl
from sqlglot import exp

from rareselect.config.features import FeaturesConfig
from rareselect.expressions.parse import Expression, parse_expression
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.values import Value, moment
from rareselect.expressions.to_polars import evaluate
from rareselect.expressions.to_sql import translate
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.source.values import code_number
from rareselect.sql.raw_columns import clean, has_code, stored
from rareselect.stats.arrays import Floats

if TYPE_CHECKING:
    from rareselect.features.compute import Calculator, SqlCalculator


@dataclass(frozen=True)
class Feature:
    """A value for each row in the data's own units, which may be null.

    `kind` is a key of `KINDS`, and `sources` names the features that this one is built from.
    """

    kind: str
    name: str
    sources: tuple[str, ...] = ()
    periods: int = 0
    text: str = ""

    @property
    def source(self) -> str:
        return self.sources[0]


@dataclass(frozen=True)
class Traits:
    """What the rows show of a number. By default, it has every sort of value."""

    has_nulls: bool = True
    has_positives: bool = True
    has_others: bool = True  # values of zero or less
    is_flag: bool = False  # whether every value is 0 or 1

    @staticmethod
    def count(values: Floats) -> list[int]:
        """Return the counts that `of` reads. They may be added up over blocks."""
        tests = (
            np.isnan(values),
            values > 0,
            values <= 0,
            (values < 0) | (values > 0) & (values != 1),
        )
        return [int(test.sum()) for test in tests]

    @classmethod
    def of(cls, counts: Iterable[int]) -> "Traits":
        nulls, positives, others, not_flags = map(bool, counts)
        return cls(nulls, positives, others, not not_flags)


class FeatureKind(ABC):
    """Says how the features of one kind are named and computed."""

    sources: ClassVar[int | None] = 1  # how many; None for any number
    keeps_sign: ClassVar[bool] = False  # whether a sign given to the source holds for it too
    reverses_sign: ClassVar[bool] = False  # whether the opposite sign does
    is_flag: ClassVar[bool] = False  # whether it is always 0 or 1
    tests_source: ClassVar[bool] = False  # whether it only says which value the source has
    has_operator: ClassVar[bool] = False  # whether its name needs brackets in a product
    # What a reader is told. In `phrase`, {0} and {1} are the sources in words, {noun} is the first
    # without its article, and {span} is the number of periods. `note` completes the definition.
    phrase: ClassVar[str] = "{name}"
    denial: ClassVar[str] = ""  # the opposite of `phrase`, for a kind that tests its source
    note: ClassVar[str] = ""

    def name(self, feature: Feature) -> str:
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
        return 0

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        """Return the `periods` with which it is built from each number that varies over time."""
        return ()

    def informs(self, source: Traits) -> bool:
        """Return whether it can say anything of such a source. If not, it is not offered."""
        return True

    @abstractmethod
    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        """Return a new array with the value at each of the calculator's rows, and NaN for null."""

    @abstractmethod
    def sql(self, feature: Feature, query: "SqlCalculator") -> Node | Value:
        """Return the same value in SQL. A bare node is a finite float64, or null."""


class Typed(FeatureKind):
    """A kind whose values may be text, dates or truth values as well as numbers."""

    @abstractmethod
    def series(self, feature: Feature, rows: "Calculator") -> pl.Series:
        """Return the value in its own type, for every row of the block."""

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        return rows.everywhere(feature.name)[rows.positions]


class Raw(Typed):
    """A column of the data, with null for whatever means missing."""

    sources = 0

    def series(self, feature: Feature, rows: "Calculator") -> pl.Series:
        raw = rows.block.raw[feature.name].alias(feature.name)
        return rows.catalog.columns[feature.name].clean(raw)

    def sql(self, feature: Feature, query: "SqlCalculator") -> Value:
        return clean(query.steps, query.catalog.columns[feature.name])


class Derived(Typed):
    """The row-wise SQL in `text`, over the sources."""

    sources = None
    note = (
        "In a derived value, arithmetic or a comparison with a missing value is missing, and so is "
        "a division by zero. True counts as 1, and false as 0."
    )

    def expression(self, feature: Feature) -> Expression:
        return parse_expression(feature.text, f"features.derived.{feature.name}")

    def series(self, feature: Feature, rows: "Calculator") -> pl.Series:
        sources = {name: rows.series(name) for name in feature.sources}
        return evaluate(self.expression(feature), sources)

    def sql(self, feature: Feature, query: "SqlCalculator") -> Value:
        sources = {name: query.typed(name) for name in feature.sources}
        return translate(self.expression(feature), query.steps, sources)


class Ratio(FeatureKind):
    """The first source over the second."""

    sources, has_operator = 2, True
    phrase = "the ratio of {0} to {1}"
    note = (
        "A ratio is the first value divided by the second. It is missing if either is missing, "
        "or if the second is zero."
    )

    def name(self, feature: Feature) -> str:
        return " / ".join(feature.sources)

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        return finite(np.divide(*map(rows.values, feature.sources)))

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        return query.target.ratio(*map(query.number, feature.sources))


class Level(FeatureKind):
    """1 where the source, as a category, is `text`, and otherwise 0."""

    is_flag = has_operator = tests_source = True
    phrase, denial = '{0} is "{text}"', '{0} is missing or anything but "{text}"'

    def name(self, feature: Feature) -> str:
        return "{} = '{}'".format(feature.source, feature.text.replace("'", "''"))

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        return (rows.category(feature.source) == feature.text).fill_null(False).to_numpy() * 1.0

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        return query.flag(self._test(feature.source, feature.text, query))

    def _test(self, source: str, level: str, query: "SqlCalculator") -> Node:
        """Read the level in the source's type, since each database prints values its own way."""
        number, value = query.target.number, query.typed(source)
        match value.kind:
            case "text":
                return n.equal(value.node, n.text(level))
            case "boolean":
                return value.node if level == "true" else n.negated(value.node)
            case "date" | "timestamp":
                return n.equal(value.node, number(moment(dt.datetime.fromisoformat(level))))
        column, code = query.catalog.columns[source], float(level)
        if column.kind == "integer" and abs(code) >= 2**53:
            return n.equal(stored(query.steps, source, "text"), n.text(level))
        codes = dict.fromkeys([code, float(np.float32(code))] if column.float32 else [code])
        return n.among(value.node, map(number, codes))


class Missing(FeatureKind):
    """1 where the source is null, and otherwise 0."""

    is_flag = has_operator = tests_source = True
    phrase, denial = "{0} is missing", "{0} is not missing"

    def name(self, feature: Feature) -> str:
        return f"{feature.source} is missing"

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        if isinstance(rows.catalog.kind(feature.source), Typed):
            return rows.series(feature.source).is_null().to_numpy()[rows.positions] * 1.0
        return np.isnan(rows.values(feature.source)) * 1.0

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        return query.flag(n.is_null(query.typed(feature.source).node))


class Code(Level):
    """1 where the source, a column, holds the missing code `text`, and otherwise 0."""

    phrase, denial = "{0} holds the code {text}", "{0} does not hold the code {text}"

    def name(self, feature: Feature) -> str:
        is_word = code_number(feature.text) is None
        return super().name(feature) if is_word else f"{feature.source} = {feature.text}"

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        raw = rows.block.raw[feature.source].gather(rows.positions).alias(feature.source)
        return rows.catalog.columns[feature.source].has_code(raw, feature.text).to_numpy() * 1.0

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        column = query.catalog.columns[feature.source]
        return query.flag(has_code(query.steps, column, feature.text))


class Last(FeatureKind):
    """The source's latest value, in the row's own period or before it."""

    keeps_sign = True
    phrase = "the latest known {noun}"
    note = (
        "The latest known value is this {period}'s, or else the most recent one before it. "
        "It is missing if there has been none."
    )

    def name(self, feature: Feature) -> str:
        return f"last({feature.source})"

    def history(self, feature: Feature) -> int:
        return WHOLE_HISTORY

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        values = rows.everywhere(feature.source)
        stops = ~np.isnan(values) | rows.timeline.first
        return values[np.maximum.accumulate(np.arange(len(values)) * stops)[rows.positions]]

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        return query.history.last(query.number(feature.source))


class Lag(FeatureKind):
    """The source `periods` calendar periods before the row."""

    keeps_sign = True
    phrase = "the value of {0} {span} ago"
    note = (
        "An earlier value goes by the calendar, not by rows. It is missing if the entity has no "
        "row in that {period}, as before its first one, or if the value was missing then."
    )

    def name(self, feature: Feature) -> str:
        return f"{feature.kind}({feature.source}, {feature.periods})"

    def history(self, feature: Feature) -> int:
        return feature.periods

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        return config.lags

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        return rows.lag(feature.source, feature.periods)

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        return query.history.lag(query.number(feature.source), feature.periods, feature.source)


class Change(Lag):
    """The source less its lag."""

    phrase = "the change in {0} since {span} ago"
    note = (
        "A change is this {period}'s value minus the earlier one, so a fall is negative. It is "
        "missing if either is missing, or if the entity has no row in the earlier {period}."
    )

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        return config.changes

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        return finite(
            rows.everywhere(feature.source)[rows.positions] - super().value(feature, rows)
        )

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        now, before = query.number(feature.source), super().sql(feature, query)
        return query.target.arithmetic(exp.Sub, now, before)


def finite(values: Floats) -> Floats:
    """Replace the infinities with NaN, in place."""
    values[np.isinf(values)] = np.nan
    return values
