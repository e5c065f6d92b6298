"""The values of features for chosen rows of a block.

Only those rows are computed: a lag is a look-up in the block's history, never a shifted table.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np
import polars as pl

from rareselect.expressions.parse import parse_expression
from rareselect.expressions.to_polars import evaluate
from rareselect.features.definitions import Feature
from rareselect.panel.timeline import Block
from rareselect.source.values import Column, as_text, unnamed
from rareselect.stats.arrays import Floats, Ints

_parse = lru_cache(maxsize=1024)(parse_expression)
_KEPT_HISTORIES = 8


class Calculator:
    """Computes features at `rows` of a block. A null is NaN, and no value is infinite."""

    def __init__(self, block: Block, columns: Mapping[str, Column], rows: Ints) -> None:
        self.rows = rows
        self._raw, self._columns = block.raw, columns
        self._timeline = block.timeline
        self._series: dict[Feature, pl.Series] = {}
        self._histories: dict[Feature, Floats] = {}
        self._back: dict[int, Ints] = {0: rows}

    def values(self, feature: Feature) -> Floats:
        with np.errstate(all="ignore"):
            return self._values(feature)

    def by_name(self, features: Iterable[Feature]) -> dict[str, Floats]:
        return {feature.name: self.values(feature) for feature in features}

    def text(self, feature: Feature) -> pl.Series:
        """A column or a derived value as categories."""
        if feature.kind == "column":
            raw = unnamed(self._raw[feature.name]).gather(self.rows).alias(feature.name)
            column = self._columns[feature.name]
            if column.kind == "boolean":
                raw = column.clean(raw)
            return unnamed(as_text(raw, column.missing_codes))
        return as_text(self._typed(feature).gather(self.rows))

    def history(self, feature: Feature) -> Floats:
        """A row-wise or carried feature for all the block's rows, and then a NaN for row -1."""
        known = self._histories.pop(feature, None)
        if known is None:
            with np.errstate(all="ignore"):
                known = np.append(self._everywhere(feature), np.nan)
        self._histories[feature] = known
        if len(self._histories) > _KEPT_HISTORIES:
            del self._histories[next(iter(self._histories))]
        return known

    def _values(self, feature: Feature) -> Floats:
        match feature.kind, feature.sources:
            case "level", (source,):
                return (self.text(source) == feature.text).fill_null(False).to_numpy() * 1.0
            case "missing", (source,) if source.kind in ("column", "derived"):
                return self._typed(source).is_null().to_numpy()[self.rows] * 1.0
            case "missing", (source,):
                return np.isnan(self._values(source)) * 1.0
            case "lag", (source,):
                return self._lag(source, feature.periods)
            case "change", (source,):
                return _finite(self._lag(source, 0) - self._lag(source, feature.periods))
            case "mean", (source,):
                return self._mean(source, feature.periods)
            case "max", (source,):
                largest = self._lag(source, 0)
                for periods in range(1, feature.periods):
                    np.fmax(largest, self._lag(source, periods), out=largest)
                return largest
        return self._lag(feature, 0)

    def _lag(self, source: Feature, periods: int) -> Floats:
        if periods not in self._back:
            self._back[periods] = self._timeline.back(self.rows, periods)
        return self.history(source)[self._back[periods]]

    def _mean(self, source: Feature, window: int) -> Floats:
        """Add each window afresh, newest first: a running sum would leave residue after zeros."""
        total, count = np.zeros(len(self.rows)), np.zeros(len(self.rows), np.int32)
        for periods in range(window):
            values = self._lag(source, periods)
            absent = np.isnan(values)
            values[absent] = 0
            total += values
            count += ~absent
        return _finite(total / count)

    def _everywhere(self, feature: Feature) -> Floats:
        if feature.kind == "ratio":
            top, bottom = (self.history(source)[:-1] for source in feature.sources)
            return _finite(top / bottom)
        if feature.kind == "last":
            values = self.history(feature.sources[0])[:-1]
            stops = ~np.isnan(values) | self._timeline.first
            return values[np.maximum.accumulate(np.arange(len(values)) * stops)]
        return self._typed(feature).cast(pl.Float64).to_numpy()

    def _typed(self, feature: Feature) -> pl.Series:
        """A column or a derived value for all the block's rows, in its own type."""
        if feature not in self._series:
            if feature.kind == "column":
                raw = self._raw[feature.name].alias(feature.name)
                series = self._columns[feature.name].clean(raw)
            else:
                expression = _parse(feature.text, f"features.derived.{feature.name}")
                series = evaluate(expression, {s.name: self._typed(s) for s in feature.sources})
            self._series[feature] = unnamed(series)
        return self._series[feature]


def _finite(values: Floats) -> Floats:
    values[np.isinf(values)] = np.nan
    return values
