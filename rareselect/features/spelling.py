"""How the name of a flag or a tail is printed, and how a name that a user typed is looked up.

A name is only a label. To learn what a feature is built from, ask its `Feature` in the catalog, or
its `Referent` in names.py.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from fnmatch import fnmatchcase
from functools import cached_property

QUOTED_NAME = r'"((?:[^"]|"")*)"'

_IS_MISSING = " is missing"
_SPACING = re.compile(r"('[^']*')|\s*([^\w\s'*?])\s*|\s+")


def null_test(name: str) -> str:
    """Print the test that a feature is null, as in `income is missing`."""
    return name + _IS_MISSING


def level_test(category: str, level: str) -> str:
    """Print the test that a category has a level, as in `home = 'rent'`."""
    return "{} = '{}'".format(category, level.replace("'", "''"))


def level_prefix(category: str) -> str:
    """Return the text with which the name of each of a category's levels begins."""
    return level_test(category, "")[:-1]


def negated(test: str) -> str:
    """Print the opposite of a test, as in `not (home = 'rent')` or `income is not missing`."""
    subject = test.removesuffix(_IS_MISSING)
    return f"not ({test})" if subject == test else f"{subject} is not missing"


def tail_name(end: str, name: str, taken: Container[str] = ()) -> str:
    """Name a feature's "low" or "high" tail. Primes keep it apart from the `taken` names."""
    tail = f"{end}({name})"
    while tail in taken:
        tail += "'"
    return tail


def matches(pattern: str, name: str) -> bool:
    """Return whether `name` fits a pattern, in which `*` is any text and `?` is any character.

    A square bracket stands for itself, because column names may hold one.
    """
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def squeezed(text: str) -> str:
    """Remove the spaces around punctuation, but none within quotes or beside `*` and `?`."""
    return _SPACING.sub(lambda found: found[1] or found[2] or " ", text.strip())


def fully_squeezed(text: str) -> str:
    """Remove the spaces around all punctuation."""
    return re.sub(r" ?([^\w ]) ?", r"\1", " ".join(text.split()))


class NameIndex:
    """Finds the names that a piece of text may mean, whatever its spacing and its quotes.

    A term is read more strictly than a rule. In a term, `*` is an operator and a level's text is
    part of a name, so `a*b` is not the column "a * b", and 'x-y' is not the level 'x - y'.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names = dict.fromkeys(names)

    def exactly(self, text: str) -> list[str]:
        """Return the name that the text spells exactly, with or without brackets around it."""
        if text in self.names:
            return [text]
        return [text[1:-1]] if _is_bracketed(text) and text[1:-1] in self.names else []

    def in_term(self, text: str) -> list[str]:
        """Return the names that a factor of a term may mean."""
        text = text.strip()
        if text in self.names:
            return [text]
        if found := self._by_squeezed.get(squeezed(text)):
            return found
        if inside := re.fullmatch(QUOTED_NAME, text):
            return self.exactly(inside[1].replace('""', '"'))
        return self.in_term(text[1:-1]) if _is_bracketed(text) else []

    def in_rule(self, text: str) -> list[str]:
        """Return the names that the subject of a rule's condition may mean."""
        key = fully_squeezed(text)
        if key not in self._by_fully_squeezed and (inside := re.fullmatch(r'(["`])(.*)\1', key)):
            key = inside[2]
        return self._by_fully_squeezed.get(key, [])

    @cached_property
    def _by_squeezed(self) -> dict[str, list[str]]:
        return self._grouped(squeezed)

    @cached_property
    def _by_fully_squeezed(self) -> dict[str, list[str]]:
        return self._grouped(fully_squeezed)

    def _grouped(self, key: Callable[[str], str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in self.names:
            groups[key(name)].append(name)
        return groups


def _is_bracketed(text: str) -> bool:
    return text.startswith("(") and text.endswith(")")
