"""Compute a catalog's features for the rows of a block."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import TypeVar

import numpy as np
import polars as pl

from rareselect.features.catalog import Catalog
from rareselect.features.kinds import KINDS, Typed
from rareselect.panel.timeline import Block, RowWindows
from rareselect.source.values import Column, as_text, unnamed
from rareselect.stats.arrays import Flags, Floats, Ints

_CACHE_SIZE = 8  # how many histories, lags and windows a calculator keeps
_Key = TypeVar("_Key")
_Cached = TypeVar("_Cached")


class Calculator:
    """Computes features at some positions of a block, which by default are its chosen rows.

    Only those rows are computed: a lag is a look-up in the block, never a shifted table. A null is
    NaN, and no value is infinite. This is the `Rows` that feature kinds are given, and that
    protocol describes its methods.
    """

    def __init__(self, block: Block, catalog: Catalog, positions: Ints | None = None) -> None:
        self.block, self.catalog, self.timeline = block, catalog, block.timeline
        self.positions = block.rows if positions is None else positions
        self.columns: Mapping[str, Column] = catalog.columns
        self._series: dict[str, pl.Series] = {}
        self._category: dict[str, pl.Series] = {}
        self._histories: dict[str, Floats] = {}
        self._lags: dict[int, Ints] = {}
        self._windows: dict[int, RowWindows] = {}

    def values(self, name: str) -> Floats:
        with np.errstate(all="ignore"):
            return self.catalog.kind(name).value(self.catalog.features[name], self)

    def is_null(self, name: str) -> Flags:
        if isinstance(self.catalog.kind(name), Typed):
            values = self.series(name)
            absent = (
                values.is_null() | (values == "") if values.dtype == pl.String else values.is_null()
            )
            if not absent.any():
                return np.zeros(len(self.positions), bool)
            return absent.to_numpy()[self.positions]
        return np.isnan(self.values(name))

    def by_name(self, names: Iterable[str]) -> dict[str, Floats]:
        return {name: self.values(name) for name in self.catalog.by_column(names)}

    def category(self, name: str) -> pl.Series:
        """Keep the last category that was read, since its levels are computed one after another."""
        if name not in self._category:
            self._category = {name: self._read_category(name)}
        return self._category[name]

    def _read_category(self, name: str) -> pl.Series:
        if name not in self.catalog.columns:
            return as_text(self._chosen(self.series(name)), trim=False)
        raw = self._chosen(self.block.raw[name].alias("")).alias(name)
        return unnamed(self.catalog.columns[name].category(raw))

    def _chosen(self, values: pl.Series) -> pl.Series:
        return values.gather(self.positions.astype(np.uint32))

    def series(self, name: str) -> pl.Series:
        for feature in self.catalog.lineage([name], self._series):
            kind = KINDS[feature.kind]
            assert isinstance(kind, Typed), "an expression reads only columns and derived values"
            self._series[feature.name] = unnamed(kind.series(feature, self))
        return self._series[name]

    def everywhere(self, name: str) -> Floats:
        return self._padded(name)[:-1]

    def lag(self, name: str, periods: int) -> Floats:
        rows = _cached(self._lags, periods, lambda: self.timeline.back(self.positions, periods))
        return self._padded(name)[rows]

    def window(self, periods: int) -> RowWindows:
        rows, oldest = self.positions, self.timeline.oldest
        return _cached(self._windows, periods, lambda: RowWindows(oldest(rows, periods - 1), rows))

    def lifetime(self, reach: int) -> RowWindows:
        rows = self.positions
        return self.window(reach) if reach else RowWindows(self.timeline.start(rows), rows)

    def value_age(self, name: str) -> Floats:
        """Return the periods since a number last had a value, or NaN if it never had one."""
        return self.timeline.since(~np.isnan(self.everywhere(name)), self.positions)

    def on_every_row(self) -> "Calculator":
        """Return a calculator for all the block's rows, which shares what this one has computed."""
        return self.at(np.arange(len(self.timeline.first)))

    def at(self, positions: Ints) -> "Calculator":
        """Return a calculator for other rows, which shares what this one has computed."""
        other = copy(self)
        other.positions = positions
        other._category = {}  # which was read at this one's positions
        other._lags, other._windows = {}, {}
        return other

    def afresh(self) -> "Calculator":
        """Return a calculator for the same rows, whose columns are freed when it is."""
        own = copy(self)
        own._series, own._category, own._histories = {}, {}, {}
        return own

    def _padded(self, name: str) -> Floats:
        """Return the feature for every row, and then a NaN, so that "no row" (-1) reads as null."""

        def compute() -> Floats:
            if isinstance(self.catalog.kind(name), Typed):
                return np.append(self.series(name).cast(pl.Float64).to_numpy(), np.nan)
            return np.append(self.on_every_row().values(name), np.nan)

        return _cached(self._histories, name, compute)


def _cached(cache: dict[_Key, _Cached], key: _Key, compute: Callable[[], _Cached]) -> _Cached:
    """Look a result up or compute it, and evict the least recently used if the cache is full."""
    found = cache[key] = cache.pop(key) if key in cache else compute()
    if len(cache) > _CACHE_SIZE:
        del cache[next(iter(cache))]
    return found
