"""The values of a catalog's features: for the rows of a block, and as the columns of a query."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from typing import TypeVar

import numpy as np
import polars as pl

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import Value, as_number
from rareselect.features.catalog import Catalog
from rareselect.features.kinds import KINDS, Typed
from rareselect.panel.keys import Keys
from rareselect.panel.timeline import Block
from rareselect.source.values import as_text, unnamed
from rareselect.sql.history import History
from rareselect.stats.arrays import Floats, Ints

_KEPT = 8  # arrays of each sort
_Key = TypeVar("_Key")
_Cached = TypeVar("_Cached")


class Calculator:
    """Computes features at some positions of a block, which by default are its chosen rows.

    Only those rows are computed: a lag is a look-up in the block, never a shifted table. A null is
    NaN, and no value is infinite.
    """

    def __init__(self, block: Block, catalog: Catalog, positions: Ints | None = None) -> None:
        self.block, self.catalog, self.timeline = block, catalog, block.timeline
        self.positions = block.rows if positions is None else positions
        self._series: dict[str, pl.Series] = {}
        self._histories: dict[str, Floats] = {}
        self._lags: dict[int, Ints] = {}
        self._windows: dict[int, Ints] = {}

    def values(self, name: str) -> Floats:
        with np.errstate(all="ignore"):
            return self.catalog.kind(name).value(self.catalog.features[name], self)

    def by_name(self, names: Iterable[str]) -> dict[str, Floats]:
        return {name: self.values(name) for name in self.catalog.by_column(names)}

    def category(self, name: str) -> pl.Series:
        """Return a column or a derived value as the text of levels."""
        if name not in self.catalog.columns:
            return as_text(self.series(name).gather(self.positions), trim=False)
        raw = unnamed(self.block.raw[name]).gather(self.positions).alias(name)
        return unnamed(self.catalog.columns[name].category(raw))

    def series(self, name: str) -> pl.Series:
        """Return a column or a derived value in its own type, for every row of the block."""
        for feature in self.catalog.lineage([name], self._series):
            kind = KINDS[feature.kind]
            assert isinstance(kind, Typed), "an expression reads only columns and derived values"
            self._series[feature.name] = unnamed(kind.series(feature, self))
        return self._series[name]

    def everywhere(self, name: str) -> Floats:
        """Return a feature for every row of the block. The array is shared, and must not change."""
        return self._padded(name)[:-1]

    def lag(self, name: str, periods: int) -> Floats:
        rows = _recall(self._lags, periods, lambda: self.timeline.back(self.positions, periods))
        return self._padded(name)[rows]

    def window(self, periods: int) -> tuple[Ints, Ints]:
        """Return the oldest and the newest row in each position's window of so many periods."""
        rows = self.positions
        oldest = _recall(self._windows, periods, lambda: self.timeline.oldest(rows, periods - 1))
        return oldest, rows

    def lifetime(self) -> tuple[Ints, Ints]:
        """Return the oldest and the newest row in each position's whole past."""
        return self.timeline.start(self.positions), self.positions

    def _padded(self, name: str) -> Floats:
        """Return the feature for every row, with a NaN at its end, where row -1 finds it."""

        def compute() -> Floats:
            if isinstance(self.catalog.kind(name), Typed):
                return np.append(self.series(name).cast(pl.Float64).to_numpy(), np.nan)
            whole = copy(self)
            whole.positions = np.arange(len(self.timeline.first))
            whole._lags, whole._windows = {}, {}
            return np.append(whole.values(name), np.nan)

        return _recall(self._histories, name, compute)


def _recall(cache: dict[_Key, _Cached], key: _Key, compute: Callable[[], _Cached]) -> _Cached:
    """Keep the few results that were used last, so that memory does not grow with their number."""
    found = cache[key] = cache.pop(key) if key in cache else compute()
    if len(cache) > _KEPT:
        del cache[next(iter(cache))]
    return found


class SqlCalculator:
    """Adds each feature to the steps of a query, once, when it is first asked for."""

    def __init__(self, steps: Steps, catalog: Catalog, keys: Keys) -> None:
        self.steps, self.target, self.catalog, self._keys = steps, steps.target, catalog, keys
        self._known: dict[str, Value] = {}

    @cached_property
    def history(self) -> History:
        return History(self.steps, self._keys)

    def typed(self, name: str) -> Value:
        """Return the feature in its own type."""
        for feature in self.catalog.lineage([name], self._known):
            made = KINDS[feature.kind].sql(feature, self)
            value = made if isinstance(made, Value) else Value(made, "number")
            node = self.steps.named(value.node, feature.name)
            self._known[feature.name] = Value(node, value.kind)
        return self._known[name]

    def number(self, name: str) -> Node:
        """Return the feature as a finite float64, or null."""
        return self.steps.named(as_number(self.typed(name)), name)

    def flag(self, condition: Node) -> Node:
        return n.case((condition, self.target.number(1)), default=self.target.number(0))
