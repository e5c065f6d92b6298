"""What a model keeps of its training rows, so that new rows can be compared with them."""

import zlib
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.features.compute import Calculator
from rareselect.model.card import Rule
from rareselect.model.records import Frozen
from rareselect.stats.arrays import Floats, Ints

Reads = Literal["score", "number", "category", "nulls", "step", "band"]

_DIGESTS = 2**20


def digests(texts: pl.Series) -> Floats:
    """Return a checksum of 20 bits for each text, and NaN for a null.

    It tells a category's values apart, and is too short to give any of them back.
    """
    distinct = texts.drop_nulls().unique()
    sums = pl.Series([zlib.crc32(text.encode()) % _DIGESTS for text in distinct], dtype=pl.Float64)
    found = texts.replace_strict(distinct, sums, default=None, return_dtype=pl.Float64)
    return found.cast(pl.Float64).to_numpy()


class Variable(Frozen):
    """A model's score, or a feature read in one of several ways."""

    reads: Reads
    name: str


class Stratum(Frozen):
    """The shares of some training rows, and how many independent rows they are worth."""

    shares: tuple[float, ...]
    rows: float


class Strata(Frozen):
    """Groups the rows by their period's place in a cycle, and by how much history they have."""

    cycle: int = 1
    lags: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return self.cycle * (len(self.lags) + 1)

    def of(self, period: Ints, has_lag: Mapping[int, NDArray[np.bool_]]) -> Ints:
        known = sum((has_lag[lag].astype(np.int64) for lag in self.lags), np.int64(0))
        return period % self.cycle + self.cycle * known


class Reference(Frozen):
    """One line of stability.parquet: a way to put rows in bins, and training's share of each.

    A number's bins reach up to each of `edges`, and a category's are the digests in `edges`. Then
    come one bin for all other values and one for nulls. A rate has two bins: the rows where its
    `rule` holds, or else whose value is above its one edge or is `counted`, are in the second.
    Rows whose value is in `without` are left out. None stands for null.
    """

    # A predictor's name, or else characteristic, input, column, values, step, share, nulls or rule.
    kind: str
    name: str
    variable: Variable | Rule
    edges: tuple[float, ...] = ()
    counted: float | None = None
    without: tuple[float | None, ...] = ()
    shares: tuple[float, ...] = ()
    strata: Strata = Strata()
    by_stratum: tuple[Stratum, ...] = ()
    usual: tuple[float, float] | None = None  # the range of a rate over training's periods
    follows_time: bool = False  # whether it grows, or comes and goes, with the calendar

    @property
    def is_rate(self) -> bool:
        return self.kind in ("share", "nulls", "rule")

    @property
    def bins(self) -> int:
        return 2 if self.is_rate else len(self.edges) + 2

    @property
    def features(self) -> tuple[str, ...]:
        """The features that it reads. A score reads none of its own."""
        if isinstance(self.variable, Rule):
            return self.variable.features
        return () if self.variable.reads == "score" else (self.variable.name,)

    def bin_of(self, values: NDArray[Any]) -> Ints:
        """Return each value's bin, or -1 for one that is left out."""
        if self.is_rate and self.edges:
            bins = (values > self.edges[0]).astype(np.int64)
        elif self.is_rate:
            bins = is_value(values, 1 if self.kind == "rule" else self.counted).astype(np.int64)
        else:
            edges = np.array([*self.edges, np.inf, np.nan])
            bins = np.searchsorted(edges[:-1], values)  # NaN sorts last
            if isinstance(self.variable, Variable) and self.variable.reads == "category":
                bins[edges[bins] > values] = len(self.edges)
        for value in self.without:
            bins[is_value(values, value)] = -1
        return bins


def is_value(values: NDArray[Any], value: float | None) -> NDArray[np.bool_]:
    return np.isnan(values) if value is None else np.equal(values, value)


def read_variable(
    variable: Variable | Rule,
    calculator: Calculator,
    values: Mapping[str, Floats],
    scores: Mapping[str, NDArray[Any]],
    bands: Mapping[str, Ints],
) -> NDArray[Any]:
    """Return a variable for the calculator's rows, given their features, scores and bands."""

    def number(name: str) -> Floats:
        return values[name] if name in values else calculator.values(name)

    if isinstance(variable, Rule):
        return variable.values({name: number(name) for name in variable.features}) * 1.0
    name = variable.name
    match variable.reads:
        case "score":
            return scores[name] * 1.0
        case "band":
            return bands[name] * 1.0
        case "category":
            return digests(calculator.category(name))
        case "nulls":
            absent = calculator.series(name).is_null().to_numpy()[calculator.positions]
            return np.where(absent, np.nan, 0.0)
        case "step":  # in single precision, so that equal steps stay equal after a subtraction
            with np.errstate(all="ignore"):
                return (number(name) - calculator.lag(name, 1)).astype(np.float32).astype(float)
    return number(name)
