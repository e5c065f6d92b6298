"""Number the groups of equal rows in arrays, in the order of their values."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from rareselect.stats.arrays import Ints

_SPARSEST_TABLE = 4  # slots for each row, in a table that has a slot for every possible code


def as_codes(values: pl.Series) -> Ints:
    """Return integers that are equal where the values are. The values have no nulls."""
    if values.dtype == pl.String:
        return np.asarray(values.to_arrow().dictionary_encode().indices.to_numpy(), np.int64)
    return np.asarray(values.to_physical().to_numpy(), np.int64)


def group_rows(columns: Iterable[Ints]) -> tuple[Ints, Ints]:
    """Return each row's group and one row of each group, as if the rows were sorted."""
    code, size = np.zeros(1, np.int64), 1
    for column in columns:
        if not len(column):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        low = int(column.min())
        span = int(column.max()) - low + 1
        if span > 2**31:
            distinct, column = np.unique(column, return_inverse=True)
            low, span = 0, len(distinct)
        if size * span > 2**62:
            code, size = _ranks(code, size)
        if size == 1:
            code = column - np.int64(low)
        elif span > 1:
            code *= span
            code += column
            code -= low
        size *= span
    group, count = _ranks(code, size)
    leaders = np.empty(count, np.int64)
    leaders[group] = np.arange(len(group))
    return group, leaders


def _ranks(code: Ints, size: int) -> tuple[Ints, int]:
    """Renumber codes below `size` without gaps. Also return how many are distinct."""
    rows, bits = len(code), len(code).bit_length()
    if size <= _SPARSEST_TABLE * rows:
        is_used = np.zeros(size, bool)
        is_used[code] = True
        used, numbers = np.flatnonzero(is_used), np.empty(size, np.int64)
        numbers[used] = np.arange(len(used))
        return numbers[code], len(used)
    if size.bit_length() + bits < 63:  # NumPy sorts values several times faster than positions
        packed = np.sort(code << bits | np.arange(rows))
        order, ordered = packed & (2**bits - 1), packed >> bits
    else:
        order = np.argsort(code)
        ordered = code[order]
    ranks = np.empty(rows, np.int64)
    ranks[order] = np.cumsum(np.diff(ordered, prepend=ordered[0]) > 0)
    return ranks, int(ranks[order[-1]]) + 1
