"""Recognise what a column holds: an identifier, or numbers that are spelt as text."""

import re

import polars as pl

ID_WORDS = frozenset({"id", "key", "uuid", "guid", "ssn", "permno", "gvkey", "cusip", "isin"})
CODE_WORDS = ID_WORDS | {"code", "type", "category", "class", "group", "segment", "region", "zip"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IDENTIFIER_SHARE = 0.8
_FEWEST_IDENTIFIERS = 20
_MOST_WORDS = 5
_FEWEST_NUMBERS = 3


def words(name: str) -> set[str]:
    """Split a name such as SepsisLabel or late_90 into lower-case words."""
    return {word.lower() for word in _WORD.findall(name)}


def ends_with(name: str, nouns: frozenset[str]) -> bool:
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
    if ends_with(name, CODE_WORDS) or numbers.str.contains(r"^0\d+$").any():
        return None
    return others.sort().to_list()
