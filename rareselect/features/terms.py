"""Print a term as text, and read that text back.

A name may hold any character, so a text is not parsed by a grammar. It is cut at its asterisks in
every possible way, and the pieces are looked up among the names of the inputs.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import combinations, pairwise, product

from rareselect.features.spelling import QUOTED_NAME, NameIndex

FactorNames = tuple[str, ...]  # in alphabetical order; () is the intercept

MOST_FACTORS = 3
_INTERCEPT = "(intercept)"


def quoted(factors: Iterable[str]) -> str:
    """Return the spelling of a term that can mean nothing else, with each name in double quotes."""
    return " * ".join('"{}"'.format(name.replace('"', '""')) for name in factors)


class TermNotation(NameIndex):
    """Prints and reads the terms that can be made from inputs with these names."""

    def text(self, factors: Sequence[str], bracketed: Collection[str] = ()) -> str:
        """Print a term. Its names are quoted only if it would otherwise read as another term."""
        pieces = (f"({n})" if len(factors) > 1 and n in bracketed else n for n in factors)
        plain = " * ".join(pieces) if factors else _INTERCEPT
        return plain if self.readings(plain) == [tuple(sorted(factors))] else quoted(factors)

    def readings(self, text: str) -> list[FactorNames]:
        """Return the terms that a text may mean: one, unless it is mistyped or ambiguous.

        An exact spelling wins over one with other spacing, and fewer factors win over more.
        """
        if text == _INTERCEPT:
            return [()]
        if re.fullmatch(rf"{QUOTED_NAME}( \* {QUOTED_NAME}){{,{MOST_FACTORS - 1}}}", text):
            names = [name.replace('""', '"') for name in re.findall(QUOTED_NAME, text)]
            if all(name in self.names for name in names):
                return [tuple(sorted(names))]
        return _cut(text, " * ", self.exactly) or _cut(text, "*", self.in_term)


def _cut(text: str, sign: str, look_up: Callable[[str], list[str]]) -> list[FactorNames]:
    """Return the readings with the fewest factors, among the ways to cut `text` at `sign`."""
    places = [at for at in range(len(text)) if text.startswith(sign, at)]
    for count in range(MOST_FACTORS):
        found: set[FactorNames] = set()
        for cuts in combinations(places, count):
            ends = pairwise([-len(sign), *cuts, len(text)])
            pieces = [look_up(text[start + len(sign) : stop]) for start, stop in ends]
            found.update(tuple(sorted(names)) for names in product(*pieces))
        if found:
            return sorted(found)
    return []
