"""Recognise identifiers and codes, by their names or by their distinct values."""

import re

ID_WORDS = frozenset({"id", "key", "uuid", "guid", "ssn", "permno", "gvkey", "cusip", "isin"})
CODE_WORDS = ID_WORDS | {"code", "type", "category", "class", "group", "segment", "region", "zip"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IDENTIFIER_SHARE = 0.8
_FEWEST_IDENTIFIERS = 20


def words(name: str) -> set[str]:
    """Split a name such as SepsisLabel or late_90 into lower-case words."""
    return {word.lower() for word in _WORD.findall(name)}


def ends_with(name: str, nouns: frozenset[str]) -> bool:
    """Say whether the last word is one of these: "loan_key" is a key, and "key_rate" is not."""
    return any(word.lower() in nouns for word in _WORD.findall(name)[-1:])


def is_identifier(distinct: int, rows: int) -> bool:
    """Return whether a category has a different value in almost every row."""
    return distinct >= max(_FEWEST_IDENTIFIERS, _IDENTIFIER_SHARE * rows)
