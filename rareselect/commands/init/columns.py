"""Recognise identifiers, category codes, missing codes and protected columns."""

from itertools import product

import numpy as np
import polars as pl

from rareselect.diagnostics.contents import (
    CODE_WORDS,
    ID_WORDS,
    is_identifier,
    words,
)
from rareselect.diagnostics.serials import is_sequence
from rareselect.source.values import as_number
from rareselect.stats.arrays import Flags, Floats, Ints

_SENTINELS = {sign * (10**n - k) for sign in (1, -1) for n in range(2, 10) for k in (1, 2, 3)}
_SENTINELS |= {-1, -7, -8, -9, -888, -8888}
_CODE_WORDS = CODE_WORDS | {"education", "marriage", "marital", "race", "state", "sector"}
_CODE_WORDS |= {"industry"}
_MOST_CODES = 12
_MOST_NAMED_CODES = 50
_COMMON_SHARE, _FEWEST_COMMON = 0.01, 10  # of the rows, for any value to be taken for a code
_MOST_CODES_AT_AN_END = 3
_PROTECTED = {"sex", "gender", "male", "female", "race", "racial", "ethnic", "ethnicity"}
_PROTECTED |= {"hispanic", "religion", "marital", "marriage", "married", "divorced", "widowed"}
_PROTECTED |= {"nationality", "citizen", "citizenship", "disability", "pregnant", "pregnancy"}
_PROTECTED |= {"sexual", "veteran", "birth", "birthdate", "birthday", "dob", "maritalstatus"}
_NOT_PEOPLE = {"account", "acct", "loan", "file", "credit", "trade", "card", "firm", "company"}
_NOT_PEOPLE |= {"business", "car", "vehicle", "building", "property", "policy", "debt", "oldest"}


def is_whole(values: pl.Series) -> bool:
    if values.dtype.is_float():
        known = values.drop_nulls().drop_nans()
        return bool(((known == known.floor()) & (known.abs() < 2**24)).all())
    return values.dtype.is_integer()


def is_protected(name: str) -> bool:
    """Say whether a name suggests an attribute that the law may keep out of a decision."""
    named = words(name)
    return bool(named & _PROTECTED) or ("age" in named and not named & _NOT_PEOPLE)


def is_identifying(
    name: str, values: pl.Series, first: Flags | None, entity: Ints, period: Ints
) -> bool:
    """Say whether nearly every row, or every entity, has a value of its own.

    `entity` and `period` number those of each row.
    """
    known = values.drop_nulls()
    distinct = known.n_unique()
    if values.dtype == pl.String:
        if first is not None and _is_fixed(values, first):
            return is_identifier(distinct, int(first.sum()))
        return is_identifier(distinct, len(known))
    if not values.dtype.is_numeric() or distinct <= _MOST_NAMED_CODES:
        return False
    if (is_whole(values) and words(name) & ID_WORDS) or name == "__index_level_0__":
        return True
    order = np.argsort(entity, kind="stable")
    return is_sequence(name, as_number(values).to_numpy()[order], entity[order], period[order])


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
    """Return values that recur far from all the others: -999, or any that is common."""
    if not values.dtype.is_numeric():
        return []
    distinct, counts = np.unique(as_number(values).drop_nulls().to_numpy(), return_counts=True)
    suspect = np.isin(distinct, list(_SENTINELS)) & (counts > 1)
    common = (counts >= max(_FEWEST_COMMON, _COMMON_SHARE * counts.sum())) & (distinct % 1 == 0)
    outlying = _outlying(distinct, common | suspect)
    rest = distinct[~suspect & ~outlying]
    if len(rest) < 2:
        return []
    low, high = rest[0], rest[-1]
    apart = (distinct < low - (high - low) / 2) | (distinct > high + (high - low) / 2)
    negative = (distinct < 0) & (low >= 0) & (len(rest) > _MOST_CODES)
    return [int(code) for code in distinct[outlying | (suspect & (apart | negative))]]


def _outlying(distinct: Floats, eligible: Flags) -> Flags:
    """Mark the eligible values at either end that lie further from the rest than those spread."""
    marked = np.zeros(len(distinct), bool)
    for low, high in product(range(_MOST_CODES_AT_AN_END + 1), repeat=2):
        stop = len(distinct) - high
        if stop - low <= _MOST_CODES or not (eligible[:low].all() and eligible[stop:].all()):
            continue
        spread = distinct[stop - 1] - distinct[low]
        if low and distinct[low] - distinct[low - 1] > spread:
            marked[:low] = True
        if high and distinct[stop] - distinct[stop - 1] > spread:
            marked[stop:] = True
    return marked


def _is_fixed(values: pl.Series, first: Flags) -> bool:
    return not (values.ne_missing(values.shift()).to_numpy() & ~first).any()
