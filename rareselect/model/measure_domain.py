"""Measure a model's domain on all its training rows, since a sample may miss a rare value."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from rareselect.features.compute import Calculator
from rareselect.features.kinds import Window
from rareselect.features.kinds.lags import Lag
from rareselect.model.domain import Domain, KnownValues, level_digest
from rareselect.model.gaps import Lookback, PeriodCounts
from rareselect.model.model import Model
from rareselect.panel.blocks import PendingBlock
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Floats, Ints

_MOST_LEVELS = 1_000
# A category is open if this many of its levels, with this share of its rows, were themselves new.
_FEWEST_NEW_LEVELS, _NEW_SHARE = 3, 0.005
_FAR = 100  # times the size of training's values
_NINES = [10**digits - 1 for digits in range(3, 11)]
_CODES = [
    *range(-9, 1),
    *(9, 97, 98, 99, -97, -98, -99, 997, 998, -997, -998, 9997, 9998, -888, -777),
    *_NINES,
    *(-code for code in _NINES),
    *(2**15 - 1, -(2**15), 2**16 - 1, 2**31 - 1, -(2**31)),
]
_RARE_AGE = 1e-4  # the share of honest rows that may be called stale, where ages were still growing


@dataclass(frozen=True)
class _Seen:
    """What one block holds, in small tables by the name of a feature or of a column of ages."""

    with_nulls: set[str]
    ranges: dict[str, pl.DataFrame]  # period, low, high
    nines: dict[str, set[float]]  # the values such as -999 that it has
    levels: dict[str, pl.DataFrame | None]  # level, period, rows, entities; None for very many
    ages: dict[str, pl.DataFrame]  # period, age, rows
    last_period: int | None


def measure_domain(
    engine: Engine, model: Model, blocks: Sequence[PendingBlock], periods: PeriodCounts
) -> Domain:
    """Return the domain of a model whose training rows are the chosen rows of these blocks."""
    seen = engine.map(partial(_look, model), blocks, "Noting the training values")
    seen = [each for each in seen if each.last_period is not None]
    last, values = max(each.last_period or 0 for each in seen), dict[str, KnownValues]()
    for name in _row_wise(model):
        known = KnownValues(has_nulls=any(name in each.with_nulls for each in seen))
        if name in seen[0].levels:
            levels = _known_levels([each.levels[name] for each in seen])
            known = known.model_copy(update={"levels": levels})
        elif name in seen[0].ranges:
            ranges = pl.concat(each.ranges[name] for each in seen)
            known = _with_bounds(known, ranges, set().union(*(each.nines[name] for each in seen)))
        if known != KnownValues():
            values[name] = known
    limits = {name: _oldest(pl.concat(each.ages[name] for each in seen)) for name in seen[0].ages}
    oldest = {name: limit for name, limit in limits.items() if limit is not None}
    return Domain(
        values=values,
        lookbacks=tuple(Lookback.measured(*span, periods, last) for span in _lookbacks(model)),
        oldest_rows={n: age for n, age in oldest.items() if n not in model.catalog.features},
        oldest_values={n: age for n, age in oldest.items() if n in model.catalog.features},
    )


def _row_wise(model: Model) -> list[str]:
    """Name the columns, derived values and ratios that the model reads, apart from its time."""
    catalog = model.catalog
    return [
        name
        for name, back in catalog.histories().items()
        if catalog.features[name].kind in ("column", "derived", "ratio")
        if not back and name != model.data.keys.time
    ]


def _lookbacks(model: Model) -> list[tuple[int, int]]:
    """Return the newest and the oldest earlier period that each lag or window reads."""
    spans = set()
    for name, feature in model.catalog.features.items():
        kind = model.catalog.kind(name)
        if isinstance(kind, Lag | Window) and (oldest := kind.history(feature)):
            spans.add((oldest if isinstance(kind, Lag) else 1, oldest))
    return sorted(spans)


def _look(model: Model, pending: PendingBlock) -> _Seen:
    block, catalog = pending.load(), model.catalog
    if not len(block.rows):
        return _Seen(set(), {}, {}, {}, {}, None)
    period, entity = block.index["period"], block.index["first"].cum_sum()
    seen = _Seen(set(), {}, {}, {}, {}, int(block.chosen("period").max()))
    spans, shared = catalog.spans(model.features), Calculator(block, catalog)
    by_period = {False: _ByPeriod(block.chosen("period")), True: _ByPeriod(period.to_numpy())}
    for name in _row_wise(model):
        # Columns are held one at a time. Derived values are kept, since they may read one another.
        calculator = shared.afresh() if name in catalog.columns else shared
        if looks_back := spans[name] != [(0, 0)]:
            calculator = calculator.on_every_row()
        rows = calculator.positions
        kind = catalog.columns[name].kind if name in catalog.columns else None
        is_text = kind == "text" or (
            kind is None and name in model.categories and calculator.series(name).dtype == pl.String
        )
        if kind in ("integer", "number") and name not in model.categories:
            numbers = calculator.values(name)
            seen.ranges[name] = by_period[looks_back].ranges(numbers)
            low = numbers[numbers <= -_NINES[0]]
            seen.nines[name] = {value for value in np.unique(low).tolist() if -value in _NINES}
            is_null = np.isnan(numbers)
        else:
            is_null = calculator.is_null(name)
        if is_null.any():
            seen.with_nulls.add(name)
        if is_text or (kind in ("integer", "number") and name in model.categories):
            texts = calculator.category(name)
            seen.levels[name] = _count_levels(texts, period[rows], entity[rows], is_text=is_text)
    for name, ages in _ages(model, shared.afresh()):
        table = pl.DataFrame({"period": block.chosen("period"), "age": ages}, nan_to_null=True)
        seen.ages[name] = table.drop_nulls().group_by("period", "age").len("rows")
    return seen


def _ages(model: Model, calculator: Calculator) -> Iterator[tuple[str, Floats]]:
    raw = calculator.block.raw
    logs = [need.join.known_column for need in model.log_needs()]
    for name in model.age_columns(set(raw).difference(logs)):
        yield name, raw[name].gather(calculator.positions).cast(pl.Float64).to_numpy()
    features = model.catalog.features.values()
    for name in dict.fromkeys(each.source for each in features if each.kind == "last"):
        yield name, calculator.value_age(name)


class _ByPeriod:
    """Sorts some rows by period once, to find the range of each of their columns."""

    def __init__(self, period: Ints) -> None:
        low, high = int(period.min()), int(period.max())
        is_short = high - low < 2**16  # which a radix sort puts in order at once
        self._order = np.argsort(
            (period - low).astype(np.uint16) if is_short else period, stable=True
        )
        ordered = period[self._order]
        self._starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        self._periods = ordered[self._starts]

    def ranges(self, numbers: Floats) -> pl.DataFrame:
        """Return the lowest and the highest number of each period that has any."""
        ordered = numbers[self._order]
        low, high = (each.reduceat(ordered, self._starts) for each in (np.fmin, np.fmax))
        has = ~np.isnan(low)
        return pl.DataFrame({"period": self._periods[has], "low": low[has], "high": high[has]})


def _count_levels(
    texts: pl.Series, period: pl.Series, entity: pl.Series, *, is_text: bool
) -> pl.DataFrame | None:
    """Count each level's rows, its rows in its first period, and its entities up to 2."""
    distinct = texts.drop_nulls().unique()
    # Databases print fractions and very long numbers in different ways.
    if len(distinct) > _MOST_LEVELS or not (
        is_text or distinct.str.contains(r"^-?\d{1,15}$").all()
    ):
        return None
    table = pl.DataFrame({"level": texts.alias("level"), "period": period, "entity": entity})
    cells = table.drop_nulls().group_by("level", "period")
    counted = cells.agg(rows=pl.len().cast(pl.Int64), least=pl.min("entity"), most=pl.max("entity"))
    return counted.group_by("level").agg(
        pl.min("period"),
        pl.sum("rows"),
        first_rows=pl.col("rows").sort_by("period").first(),
        entities=1 + (pl.min("least") < pl.max("most")).cast(pl.Int64),
    )


def _known_levels(tables: Sequence[pl.DataFrame | None]) -> tuple[int, ...] | None:
    """Return the digests of a category's levels, or None if new levels are ordinary in it.

    They are ordinary if training kept meeting them, in later periods or in other entities. The
    share of rows whose level has only one entity is Good and Turing's estimate of the latter.
    """
    counted = [table for table in tables if table is not None]
    if len(counted) < len(tables):
        return None
    is_first = pl.col("period") == pl.min("period")
    levels = (
        pl.concat(counted)
        .group_by("level")
        .agg(
            pl.min("period"),
            pl.sum("rows", "entities"),
            pl.col("first_rows").filter(is_first).sum(),
        )
    )
    for new in (levels.filter(entities=1)["rows"], levels.filter(~is_first)["first_rows"]):
        if len(new) >= _FEWEST_NEW_LEVELS and new.sum() >= _NEW_SHARE * float(levels["rows"].sum()):
            return None
    if levels.height > _MOST_LEVELS:
        return None
    return tuple(sorted(set(map(level_digest, levels["level"]))))


def _with_bounds(known: KnownValues, ranges: pl.DataFrame, nines: set[float]) -> KnownValues:
    """Add the numbers that no honest extreme would be: absurd ones, and customary missing codes."""
    if ranges.is_empty():
        return known
    by_period = ranges.group_by("period").agg(pl.min("low"), pl.max("high")).sort("period")
    lows, highs = by_period["low"].to_numpy(), by_period["high"].to_numpy()
    low, high = float(lows.min()), float(highs.max())
    size = max(high - low, abs(low), abs(high)) or 1.0
    trends = {"rises": _rises(highs), "falls": _rises(-lows)}
    # A number that was never negative may dip below zero, but not by as much as it ever rose.
    below = size if low >= 0 and not trends["falls"] else _FAR * size
    if not math.isfinite(10 * _FAR * size):
        return known
    bounds = -_rounded_up(below), _rounded_up(_FAR * size)
    codes = [
        code
        for code in _CODES
        if bounds[0] <= code <= bounds[1]
        if (-code in _NINES and code not in nines) or _stands_apart(code, low, high, trends)
    ]
    return known.model_copy(update={"bounds": bounds, "codes": tuple(sorted(codes))})


def _stands_apart(code: int, low: float, high: float, trends: Mapping[str, bool]) -> bool:
    """Say whether a code is so far from training's range that it would not be a real value.

    A count that ran from 0 to 7 may well reach 9, and months on book will pass through 99.
    """
    gap, width = max(low - code, code - high), (high - low) or 1.0
    if gap <= 0:
        return False
    if trends["rises" if code > high else "falls"]:
        return gap > 10 * width
    if code < 0 <= low or abs(code) >= 100:
        return True
    return gap > width * (1 / 3 if code == 0 else 3 if abs(code) < 10 else 1)


def _rises(extremes: Floats) -> bool:
    """Say whether a number's extreme moved steadily outwards over the periods."""
    if len(extremes) < 2 or extremes[-1] <= extremes[0]:
        return False
    steps = np.diff(extremes)
    return bool((steps < 0).sum() <= 0.25 * (steps > 0).sum())


def _rounded_up(size: float) -> float:
    """Round up to one digit, so that a bound does not give away anybody's value."""
    digit, exponent = f"{size:e}".split("e")
    return float(f"{math.ceil(float(digit))}e{exponent}")


def _oldest(ages: pl.DataFrame) -> int | None:
    """Return the greatest age that is ordinary, or None if any age is.

    That is a quarter more than training's greatest. But if the greatest age came only in the last
    period, training was too short to show how old values get. The share of that period's values
    which had lasted so long is then extrapolated, as if values were renewed at a steady rate.
    """
    if ages.is_empty():
        return None
    period, age, rows = (ages[name].to_numpy() for name in ("period", "age", "rows"))
    oldest, is_last = int(age.max()), period == period.max()
    usual = oldest + oldest // 4
    if (age[~is_last] == oldest).any():
        return usual
    lasting = rows[age == oldest].sum() / rows[is_last].sum()
    if lasting == 1:
        return None
    return max(usual, math.ceil(max(oldest, 1) * math.log(_RARE_AGE) / math.log(lasting)))
