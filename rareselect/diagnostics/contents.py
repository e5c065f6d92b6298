"""Recognise what a column holds: an identifier, a sequence, or numbers that are spelt as text."""

import re

import numpy as np
import polars as pl

from rareselect.stats.arrays import Floats, Ints

ID_WORDS = frozenset({"id", "key", "uuid", "guid", "ssn", "permno", "gvkey", "cusip", "isin"})
CODE_WORDS = ID_WORDS | {"code", "type", "category", "class", "group", "segment", "region", "zip"}
_SEQUENCE_WORDS = ID_WORDS | {"seq", "seqno", "sequence", "serial", "rowid", "rownum"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IDENTIFIER_SHARE = 0.8
_FEWEST_IDENTIFIERS = 20
# Neighbours are two values that differ by 1. Measured amounts with 40 pairs of neighbours have
# about 20 ties, and the chance that they have none is below 1 in 10^8.
_FEWEST_NEIGHBOURS = 40
_MOST_TIES = 0.02  # ties per pair of neighbours in a sequence; measured amounts have about 0.5
_MOST_WORDS = 5
_FEWEST_NUMBERS = 3


def words(name: str) -> set[str]:
    """Split a name such as SepsisLabel or late_90 into lower-case words."""
    return {word.lower() for word in _WORD.findall(name)}


def _ends_with(name: str, nouns: frozenset[str]) -> bool:
    """Say whether the last word is one of these: "loan_key" is a key, and "key_rate" is not."""
    return any(word.lower() in nouns for word in _WORD.findall(name)[-1:])


def is_identifier(distinct: int, rows: int) -> bool:
    """Return whether a category has a different value in almost every row."""
    return distinct >= max(_FEWEST_IDENTIFIERS, _IDENTIFIER_SHARE * rows)


def words_among_numbers(name: str, distinct: pl.Series) -> list[str] | None:
    """If a text column mostly holds numbers, return its few other values, such as "N/A".

    Return None for any other column, and for one that looks like codes because it has a value such
    as 007 or a name such as zip_code. `distinct` holds its distinct values, trimmed.
    """
    is_word = distinct.cast(pl.Float64, strict=False).is_null()
    others, numbers = distinct.filter(is_word), distinct.filter(~is_word)
    if len(others) > _MOST_WORDS or len(numbers) < _FEWEST_NUMBERS * max(len(others), 1):
        return None
    if _ends_with(name, CODE_WORDS) or numbers.str.contains(r"^0\d+$").any():
        return None
    return others.sort().to_list()


def is_sequence(name: str, values: Floats, entity: Ints, period: Ints) -> bool:
    """Return whether a column holds serial numbers, one for each entity or row.

    Being all different is not enough, because measured amounts that lie far apart are too. But
    amounts are equal about half as often as they are one step apart, and serial numbers never are.
    So a column is a sequence if it has many neighbouring values and almost no ties. The test also
    works on a random sample of the rows, and on a sequence that starts again in each period.

    Serial numbers that lie far apart are recognised only by a name such as loan_id. The rows of
    each entity must be next to one another.
    """
    present = ~np.isnan(values)
    values = values[present]
    if len(values) < _FEWEST_NEIGHBOURS or (values != np.floor(values)).any():
        return False
    if not _FEWEST_NEIGHBOURS <= np.ptp(values) < 2**62:
        return False
    entity, period = entity[present], period[present]
    values = (values - values.min()).astype(np.int64)
    is_new = np.append(True, (values[1:] != values[:-1]) | (entity[1:] != entity[:-1]))
    own = values[is_new]
    if _ends_with(name, _SEQUENCE_WORDS) and is_identifier(len(np.unique(own)), len(own)):
        return True
    values //= np.gcd.reduce(values)
    if _has_no_ties(values[is_new], entity[is_new]):
        return True
    since, width = period - period.min(), int(values.max()) + 2
    fits = 0 < int(since.max()) * width < 2**62
    return fits and _has_no_ties(since * width + values, entity)


def _has_no_ties(values: Ints, entity: Ints) -> bool:
    """Return whether many entities have values that differ by 1, and almost none have equal ones.

    A value that many entities share, such as 0 for unknown, counts as a single tie.
    """
    gaps = np.diff(np.sort(values))
    ties = np.count_nonzero(np.diff(gaps == 0, prepend=False) & (gaps == 0))
    needed = max(_FEWEST_NEIGHBOURS, ties / _MOST_TIES)
    if np.count_nonzero(gaps == 1) < needed:
        return False
    owners = entity[np.argsort(values)]
    return bool(np.count_nonzero((gaps == 1) & (owners[1:] != owners[:-1])) >= needed)
