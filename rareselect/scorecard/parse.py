"""Read a rule's text back into a `Rule`.

A card prints names without quotes, and a name may hold any character. So the text is not split
into tokens: every way to read it with the known names is found, and only one may remain.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import cast

from rareselect.errors import PipelineError
from rareselect.features.catalog import Catalog
from rareselect.features.spelling import NameIndex
from rareselect.model.card import Condition, Operator, Rule
from rareselect.model.records import number_text

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
AND = re.compile(r"(?<=[\s)'\"])and(?=[\s(])", re.IGNORECASE)
_OR = re.compile(r"(?<=[\s)])or(?=[\s(])", re.IGNORECASE)
_TYPESET = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2212": "-", "\u2013": "-"}
    | {"\u2265": ">=", "\u2264": "<="}
)
_NEGATED: dict[str, Operator] = {
    "yes": "no",
    "no": "yes",
    "missing": "present",
    "present": "missing",
}

Conjunction = tuple[Condition, ...]


def match(pattern: str, text: str) -> re.Match[str] | None:
    """Match the whole text, in any case and across lines."""
    return re.fullmatch(pattern, text, re.IGNORECASE | re.DOTALL)


class RuleParser:
    """Reads rules on some numbers and categories, and adds the flags they test to `catalog`."""

    def __init__(self, catalog: Catalog, numbers: Iterable[str], categories: Iterable[str]) -> None:
        self.catalog = catalog
        self.numbers, self.categories = dict.fromkeys(numbers), dict.fromkeys(categories)
        flags = {name for name, column in catalog.columns.items() if column.kind == "boolean"}
        self.booleans = flags & self.numbers.keys()
        self._index = NameIndex(self.numbers | self.categories)
        self._known: dict[str, list[Conjunction]] = {}

    def parse(self, text: str, *, values: bool = False) -> Rule | None:
        """Return the rule, with no points, or None if the text is not one.

        With `values`, a number's name alone is a rule, whose `fill` is left open.
        Raises `PipelineError` if the text can be read as two different rules.
        """
        rules = self._rules(text, values) or self._rules(text.translate(_TYPESET), values)
        preferences: list[Callable[[Rule], bool]] = [
            lambda rule: rule.text == text,
            lambda rule: all(name in text for name in rule.features),
        ]
        for preferred in preferences:
            rules = list(filter(preferred, rules)) or rules
        if len(rules) > 1:
            first, second = (", ".join(f'"{n}"' for n in rule.features) for rule in rules[:2])
            raise PipelineError(
                f'scorecard.rules: "{text}" can be read as a rule on {first} or as one on '
                f"{second}. Copy one of them to a plainer name in features.derived, and use that."
            )
        return rules[0] if rules else None

    def names(self, text: str) -> list[str]:
        """Return the numbers and categories that the text may name, with or without quotes."""
        return self._index.in_rule(text)

    def _numbers(self, text: str) -> list[str]:
        return [name for name in self.names(text) if name in self.numbers]

    def _rules(self, text: str, values: bool) -> list[Rule]:
        rules = [Rule(conditions=each, points=0) for each in self._whole(text)]
        found = match(rf"\s*coalesce\s*\((.*),\s*({NUMBER})\s*\)\s*", text)
        if found and math.isfinite(fill := float(found[2])):
            rules += [Rule(value_of=name, fill=fill, points=0) for name in self._numbers(found[1])]
        if values and not rules:
            rules = [Rule(value_of=name, points=0) for name in self._numbers(text)]
        return list(dict.fromkeys(rules))

    def _whole(self, text: str) -> list[Conjunction]:
        """Read a whole rule, or all that is inside brackets. Only there may an "or" appear."""
        return [*self._conjunctions(text), *self._or_missing(text)]

    def _conjunctions(self, text: str) -> list[Conjunction]:
        if text not in self._known:
            found = list(self._operands(text))
            for word in AND.finditer(text):
                for first in self._operands(text[: word.start()]):
                    found += [first + rest for rest in self._conjunctions(text[word.end() :])]
            self._known[text] = list(dict.fromkeys(found))
        return self._known[text]

    def _or_missing(self, text: str) -> Iterator[Conjunction]:
        for word in _OR.finditer(text):
            sides = [self._single(side) for side in (text[: word.start()], text[word.end() :])]
            for tests, nulls in (sides, sides[::-1]):
                for test in tests:
                    null = Condition(feature=test.feature, op="missing")
                    if test.cut is not None and null in nulls:
                        yield (test.model_copy(update={"or_missing": True}),)

    def _single(self, text: str) -> list[Condition]:
        return [each[0] for each in self._operands(text) if len(each) == 1]

    def _operands(self, text: str) -> Iterator[Conjunction]:
        """Yield the readings of what may stand between two "and"s."""
        text = text.strip()
        if found := match(r"\((.*)\)", text):
            yield from self._whole(found[1])
        if found := match(r"not\b(.*)", text):
            for test in self._single(found[1]):
                if test.op in _NEGATED:
                    yield (test.model_copy(update={"op": _NEGATED[test.op]}),)
            yield from (_equal(n, 0, True) for n in self.names(found[1]) if n in self.booleans)
        found = match(rf"(.*?)(>=|<=|>|<)\s*({NUMBER})", text)
        if found and math.isfinite(cut := float(found[3])):
            op = cast("Operator", found[2])
            yield from ((Condition(feature=n, op=op, cut=cut),) for n in self._numbers(found[1]))
        if found := match(r"(.*)\bis\s+(not\s+)?(?:missing|null)('*)", text):
            for name in self.names(found[1]):
                if name in self.numbers and not found[3]:
                    yield (Condition(feature=name, op="present" if found[2] else "missing"),)
                else:
                    yield from self._flag("missing", name, "", found[3], holds=not found[2])
        for sign in re.finditer(r"==?", text):
            for name in self.names(text[: sign.start()]):
                yield from self._equalities(name, text[sign.end() :].strip())
        for name in self._numbers(text):
            if self.catalog.kind(name).is_flag:
                yield (Condition(feature=name, op="yes"),)
            elif name in self.booleans:
                yield _equal(name, 1, True)

    def _equalities(self, name: str, literal: str) -> Iterator[Conjunction]:
        """Yield the readings of `name = literal`: a missing code, a level or a number."""
        column = self.catalog.columns.get(name)
        codes = column.codes if column else []
        plain = literal.rstrip("'")
        if match(NUMBER, plain) and math.isfinite(value := float(plain)):
            primes = literal[len(plain) :]
            if number_text(value) in codes:
                yield from self._flag("code", name, number_text(value), primes)
            elif name in self.categories and not primes:
                yield from self._flag("level", name, re.sub(r"\.0*$", "", plain))
            elif not primes and (name not in self.booleans or value in (0, 1)):
                yield _equal(name, value, name in self.booleans)
        elif match("true|false", literal):
            if name in self.categories:
                yield from self._flag("level", name, literal.lower())
            elif name in self.booleans:
                yield _equal(name, literal.lower() == "true", True)
        for text, primes in _quoted(literal):
            if text in codes and not match(NUMBER, text):
                yield from self._flag("code", name, text, primes)
            elif name in self.categories:
                yield from self._flag("level", name, text, primes)

    def _flag(
        self, kind: str, source: str, text: str, primes: str = "", *, holds: bool = True
    ) -> Iterator[Conjunction]:
        """Yield the test of a flag. If the text ends in primes, the flag's name must have them.

        A flag's name has primes where a column already had that name.
        """
        name = self.catalog.add(kind, source, text=text)
        if not primes or name == self.catalog.kind(name).name(self.catalog.features[name]) + primes:
            yield (Condition(feature=name, op="yes" if holds else "no"),)


def _quoted(literal: str) -> Iterator[tuple[str, str]]:
    """Yield each way to read a quoted text, with the primes that follow it."""
    if found := match(r'"([^"]*)"', literal):
        yield found[1], ""
    for end in range(len(literal.rstrip("'")), len(literal) + 1):
        if found := match(r"'((?:[^']|'')*)'", literal[:end]):
            yield found[1].replace("''", "'"), literal[end:]


def _equal(name: str, value: float, is_boolean: bool) -> Conjunction:
    """Write a number's equality with comparisons, which are all that a card holds."""
    if is_boolean:
        return (Condition(feature=name, op=">" if value else "<=", cut=0),)
    return Condition(feature=name, op=">=", cut=value), Condition(feature=name, op="<=", cut=value)
