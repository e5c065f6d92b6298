"""Roll a log's rows up into cells, whose totals can be merged in any order with the same result.

A cell holds the rows of one key, period and level that the same panel rows can see. Its totals are
arrays, by these names, where k is the position of a value among the log's:

    rows               the number of rows
    known k            how many of them have the value
    high k, low k      the value's sum, as high * 2^32 + low units of its last decimal place
    min k, max k       its extremes, which are infinite if it has none
    when k, latest k   the latest instant at which it has one, and the greatest value then
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.errors import DataError
from rareselect.panel.joins.logs.groups import as_codes, group_rows
from rareselect.panel.joins.logs.rows import LogRows
from rareselect.panel.joins.spec import Join
from rareselect.source.sides import storable
from rareselect.stats.arrays import Floats, Ints

Totals = dict[str, NDArray[Any]]
Cuts = tuple[int, ...] | None  # the panel's distinct moments in order, unless they are too many

PLACING = ("period", "moment", "level")  # the columns of a frame of cells, besides keys and totals
NO_INSTANT = np.iinfo(np.int64).min
_LOW_BITS = 32
_MOST_UNITS = 2.0**72


def rolled_up(join: Join, rows: LogRows, cuts: Cuts) -> pl.DataFrame:
    """Return a frame of cells. Each has the moment of one of its rows, which stands for all."""
    placing = {"period": rows.period, "moment": rows.moment, "level": rows.level}
    group, cells = _grouped(join, rows.keys, placing, cuts)
    totals: Totals = {"rows": np.bincount(group)}
    for position, values in enumerate(rows.values):
        own = dict(_row_totals(join, position, values, rows.instant))
        totals |= merged(own, group, cells.height)
    return cells.hstack(_narrow(totals))


def stacked(join: Join, frames: Sequence[pl.DataFrame], cuts: Cuts) -> pl.DataFrame:
    """Merge some frames of cells into one."""
    if len(frames) == 1:
        return frames[0]
    frame = pl.concat(frames, how="vertical_relaxed")
    keys, placing = frame[:, : len(join.on)], {n: as_codes(frame[n]) for n in PLACING if n in frame}
    group, cells = _grouped(join, keys, placing, cuts)
    totals = {name: frame[name].to_numpy() for name in frame.columns[cells.width :]}
    return cells.hstack(_narrow(merged(totals, group, cells.height))).select(frame.columns)


def _grouped(
    join: Join, keys: pl.DataFrame, placing: Mapping[str, Ints], cuts: Cuts
) -> tuple[Ints, pl.DataFrame]:
    """Return the cell of each row, and the columns that place each cell."""
    placing = {name: each for name, each in placing.items() if join.by_date or name != "moment"}
    codes = dict(placing)
    if join.by_date and cuts is not None:
        codes["moment"] = np.searchsorted(cuts, placing["moment"])
    group, leaders = group_rows([*map(as_codes, keys), *codes.values()])
    return group, keys[leaders].hstack(_narrow({n: each[leaders] for n, each in placing.items()}))


def _narrow(columns: Mapping[str, NDArray[Any]]) -> list[pl.Series]:
    return [storable(pl.Series(name, column)) for name, column in columns.items()]


def _row_totals(
    join: Join, position: int, values: Floats, instants: Ints
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the totals of one value that the join's features need, with each row as a cell.

    A null value is NaN.
    """
    assert join.log
    name = join.log.values[position].name
    needed = {each.statistic for each in join.aggregates if each.value == name}
    is_null = np.isnan(values)

    def filled(array: NDArray[Any], empty: float) -> NDArray[Any]:
        return np.where(is_null, empty, array) if is_null.any() else array

    if "mean" in needed:
        yield f"known {position}", ~is_null
    if needed & {"sum", "mean"}:
        with np.errstate(over="ignore"):
            units = np.floor(filled(values, 0) * 10.0 ** join.log.decimals_of(name) + 0.5)
        if (largest := max(units.max(initial=0), -units.min(initial=0))) >= _MOST_UNITS:
            raise DataError(
                f'The log "{join.name}" has {values[np.abs(units).argmax()]:g} in "{name}", which '
                "is too large to add up exactly. If that stands for a missing value, list it in "
                "data.missing_codes. Otherwise export the column in larger units."
            )
        if largest * len(units) >= 2.0**62:  # or else `merged` can split their sums
            high = np.floor(units / 2.0**_LOW_BITS)
            units -= high * 2.0**_LOW_BITS
            yield f"high {position}", high.astype(np.int64)
        yield f"low {position}", units.astype(np.int64)
    for statistic, empty in (("min", np.inf), ("max", -np.inf), ("latest", -np.inf)):
        if statistic in needed:
            yield f"{statistic} {position}", filled(values, empty)
    if "latest" in needed:
        yield f"when {position}", filled(instants, NO_INSTANT)


def merged(totals: Mapping[str, NDArray[Any]], group: Ints, groups: int) -> Totals:
    """Merge the cells of each group."""

    def reduced(combine: np.ufunc, start: float, values: NDArray[Any], at: Ints = group) -> Any:
        result = np.full(groups, start)
        combine.at(result, at, values.astype(result.dtype, copy=False))
        return result

    found: Totals = {}
    for name, values in totals.items():
        kind, _, position = name.partition(" ")
        if kind in ("rows", "known", "high", "low"):
            found[name] = reduced(np.add, 0, values)
        elif kind == "min":
            found[name] = reduced(np.minimum, np.inf, values)
        elif kind == "max":
            found[name] = reduced(np.maximum, -np.inf, values)
        elif kind == "when":
            found[name] = reduced(np.maximum, NO_INSTANT, values)
            last = np.flatnonzero(values == found[name][group])
            latest = totals[f"latest {position}"][last]
            found[f"latest {position}"] = reduced(np.maximum, -np.inf, latest, group[last])
    for name in [name for name in found if name.startswith("low")]:
        high = name.replace("low", "high")
        found[high], found[name] = _carried(found.get(high, np.zeros(1, np.int64)), found[name])
    return dict(sorted(found.items()))


def nearest_double(high: Ints, low: Ints) -> Floats:
    """Return high * 2^32 + low. Both parts are exact as doubles, so it is rounded only once."""
    high, low = _carried(high, low)
    return high * 2.0**_LOW_BITS + low


def _carried(high: Ints, low: Ints) -> tuple[Ints, Ints]:
    return high + (low >> _LOW_BITS), low & (2**_LOW_BITS - 1)
