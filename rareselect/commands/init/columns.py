"""Recognise the columns that hold identifiers, category codes or codes for missing values."""

import re

import numpy as np
import polars as pl

from rareselect.fitting.inputs import is_identifier
from rareselect.source.values import as_number
from rareselect.stats.arrays import Flags

ID_WORDS = frozenset({"id", "key", "uuid", "guid", "ssn", "permno", "gvkey", "cusip", "isin"})
_SENTINELS = {sign * (10**n - k) for sign in (1, -1) for n in range(2, 10) for k in (1, 2, 3)}
_SENTINELS |= {-1, -7, -8, -9, -888, -8888}
_CODE_WORDS = ID_WORDS | {"code", "type", "category", "class", "group", "segment", "region"}
_CODE_WORDS |= {"education", "marriage", "marital", "race", "state", "zip", "sector", "industry"}
_MOST_CODES = 12
_MOST_NAMED_CODES = 50


def words(name: str) -> set[str]:
    """Split a name such as SepsisLabel or late_90 into lower-case words."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}


def is_whole(values: pl.Series) -> bool:
    if values.dtype.is_float():
        known = values.drop_nulls().drop_nans()
        return bool(((known == known.floor()) & (known.abs() < 2**24)).all())
    return values.dtype.is_integer()


def is_identifying(name: str, values: pl.Series, first: Flags | None) -> bool:
    """Say whether nearly every row, or every entity, has a value of its own."""
    known = values.drop_nulls()
    distinct = known.n_unique()
    if values.dtype == pl.String:
        if first is not None and _is_fixed(values, first):
            return is_identifier(distinct, int(first.sum()))
        return is_identifier(distinct, len(known))
    if not is_whole(values) or distinct <= _MOST_NAMED_CODES:
        return False
    numbers = known.cast(pl.Float64).to_numpy()
    counts_rows = distinct == len(known) and np.ptp(numbers) < 2 * distinct
    return bool(counts_rows or words(name) & ID_WORDS or name == "__index_level_0__")


def is_coded(name: str, values: pl.Series, first: Flags | None) -> bool:
    """Say whether a few whole numbers may stand for categories."""
    distinct = values.drop_nulls().n_unique()
    if not is_whole(values) or distinct < 3:
        return False
    if words(name) & _CODE_WORDS:
        return distinct <= _MOST_NAMED_CODES
    is_fixed = first is None or _is_fixed(values, first)
    # Counts start at 0 and codes mostly at 1.
    return distinct <= _MOST_CODES and is_fixed and (values.min(), values.max()) == (1, distinct)


def sentinels(values: pl.Series) -> list[int]:
    """Return values such as -999 that recur far from all the others."""
    if not values.dtype.is_numeric():
        return []
    distinct, counts = np.unique(as_number(values).drop_nulls().to_numpy(), return_counts=True)
    suspect = np.isin(distinct, list(_SENTINELS)) & (counts > 1)
    rest = distinct[~suspect]
    if len(rest) < 2:
        return []
    low, high = rest[0], rest[-1]
    apart = (distinct < low - (high - low) / 2) | (distinct > high + (high - low) / 2)
    negative = (distinct < 0) & (low >= 0) & (len(rest) > _MOST_CODES)
    return [int(code) for code in distinct[suspect & (apart | negative)]]


def _is_fixed(values: pl.Series, first: Flags) -> bool:
    return not (values.ne_missing(values.shift()).to_numpy() & ~first).any()
