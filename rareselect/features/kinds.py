"""Every kind of feature, each as one object that has its name, history, sign, value and SQL.

To add a kind, write a subclass here and list it in `KINDS`. Fitting, scoring, monitoring and the
exported SQL then all have it.
"""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import polars as pl
from sqlglot import exp

from rareselect.config.sections import FeaturesConfig
from rareselect.expressions.parse import Expression, parse_expression
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.values import Value, moment
from rareselect.expressions.to_polars import evaluate
from rareselect.expressions.to_sql import translate
from rareselect.panel.sql_columns import clean, has_code, stored
from rareselect.panel.timeline import WHOLE_HISTORY, reduce_windows
from rareselect.source.values import code_number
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


class FeatureKind(ABC):
    """Says how the features of one kind are named and computed."""

    sources: ClassVar[int | None] = 1  # how many; None for any number
    keeps_sign: ClassVar[bool] = False  # whether a sign given to the source holds for it too
    is_flag: ClassVar[bool] = False  # whether it is always 0 or 1
    has_operator: ClassVar[bool] = False  # whether its name needs brackets in a product

    def name(self, feature: Feature) -> str:
        return feature.name

    def history(self, feature: Feature) -> int:
        """Return how many periods further back than its sources the feature looks."""
        return 0

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        """Return the `periods` with which it is built from each number that varies over time."""
        return ()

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

    def name(self, feature: Feature) -> str:
        return " / ".join(feature.sources)

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        return _finite(np.divide(*map(rows.values, feature.sources)))

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        return query.target.ratio(*map(query.number, feature.sources))


class Level(FeatureKind):
    """1 where the source, as a category, is `text`, and otherwise 0."""

    is_flag = has_operator = True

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

    is_flag = has_operator = True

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

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        return config.changes

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        return _finite(
            rows.everywhere(feature.source)[rows.positions] - super().value(feature, rows)
        )

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        now, before = query.number(feature.source), super().sql(feature, query)
        return query.target.arithmetic(exp.Sub, now, before)


class Window(FeatureKind):
    """A summary of the source's values in the `periods` periods that end with the row's own."""

    keeps_sign = True

    def name(self, feature: Feature) -> str:
        return f"{feature.kind}({feature.source}, {feature.periods})"

    def history(self, feature: Feature) -> int:
        return feature.periods - 1

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        return set(config.windows) - {1}


class Max(Window):
    """The highest value in the window."""

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        return reduce_windows(
            np.fmax, rows.everywhere(feature.source), *rows.window(feature.periods)
        )

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        value = query.number(feature.source)
        return query.history.window(exp.Max, value, feature.periods, value)


class Mean(Window):
    """The mean of the values that the window has.

    A database adds in an order of its own, and a last digit decides a rule such as `mean >= 0.3`.
    So each value is split into whole millionths and a small rest, whose sums are exact in any
    order. The mean of 0.1, 0.2 and 0.6 is then 0.3, as it is by hand, and that of zeros is 0.
    """

    _UNITS = 1e6

    def _largest(self, feature: Feature) -> float:
        """Return the size from which a window's millionths might not add up exactly."""
        return 2.0**52 / self._UNITS / feature.periods

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        values, (oldest, newest) = rows.everywhere(feature.source), rows.window(feature.periods)

        def total(whole: np.ndarray) -> Floats:  # exact even if the running sum wraps around
            running = np.append(0, np.cumsum(whole, dtype=np.int64))
            return (running[newest + 1] - running[oldest]).astype(float)

        present, is_small = ~np.isnan(values), np.abs(values) < self._largest(feature)
        units = np.where(is_small, np.floor(values * self._UNITS + 0.5), 0)
        rest, count = np.where(present, values - units / self._UNITS, 0), total(present)
        mean = total(units.astype(np.int64)) / (count * self._UNITS)
        if rest.any():
            mean += reduce_windows(np.add, rest, oldest, newest) / count
        return _finite(mean)

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        target, named, value = query.target, query.steps.named, query.number(feature.source)
        per_unit = target.number(self._UNITS)

        def total(term: Node, hint: str) -> Node:
            once = query.history.once(term := named(term, hint))
            return named(query.history.window(exp.Sum, once, feature.periods, term), f"sum {hint}")

        is_small = n.below(n.absolute(value), target.number(self._largest(feature)))
        nearest = target.floor(n.add(n.multiply(value, per_unit), target.number(0.5)))
        units = named(n.case((is_small, nearest), default=target.number(0)), "millionths")
        count = total(n.case((n.negated(n.is_null(value)), target.number(1))), "values")
        rest = total(n.subtract(value, target.divide(units, per_unit)), "rest")
        whole = target.divide(total(units, "millionths"), n.multiply(count, per_unit))
        return n.add(whole, target.ratio(rest, count))


class SequentialMean(Window):
    """The mean as a model of format 1 takes it: added newest first, one period at a time.

    It is never offered. It keeps such a model's scores to the last digit.
    """

    def name(self, feature: Feature) -> str:
        return f"mean({feature.source}, {feature.periods})"

    def offered(self, config: FeaturesConfig) -> Iterable[int]:
        return ()

    def value(self, feature: Feature, rows: "Calculator") -> Floats:
        total, count = np.zeros((2, len(rows.positions)))
        for periods in range(feature.periods):
            values = rows.lag(feature.source, periods)
            total += np.nan_to_num(values)
            count += ~np.isnan(values)
        return _finite(total / count)

    def sql(self, feature: Feature, query: "SqlCalculator") -> Node:
        value, zero, named = query.number(feature.source), n.whole(0), query.steps.named
        values = [query.history.lag(value, k, feature.source) for k in range(feature.periods)]
        total = n.add(*(n.coalesce(each, zero) for each in values))
        count = n.add(*(n.case((n.is_null(each), zero), default=n.whole(1)) for each in values))
        return query.target.ratio(named(total, "total"), named(count, "count"))


KINDS: dict[str, FeatureKind] = {
    "column": Raw(),
    "derived": Derived(),
    "ratio": Ratio(),
    "level": Level(),
    "missing": Missing(),
    "code": Code(),
    "last": Last(),
    "lag": Lag(),
    "change": Change(),
    "mean": Mean(),
    "max": Max(),
    "sequential_mean": SequentialMean(),
}


def _finite(values: Floats) -> Floats:
    values[np.isinf(values)] = np.nan
    return values
