"""The names that a pipeline may give to inputs, and those that `features.exclude` rules out."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from rareselect.features.catalog import Catalog
from rareselect.features.patterns import matches
from rareselect.features.plan import Plan

_SPACING = re.compile(r"('[^']*')|\s*([^\w\s'*?])\s*|\s+")
_QUOTED_TEXT = re.compile(r"(?:[^']|'')*")


def squeezed(text: str) -> str:
    """Remove the spaces around punctuation, but none within quotes or beside a wildcard."""
    return _SPACING.sub(lambda found: found[1] or found[2] or " ", text.strip())


def unused_name(name: str, taken: Collection[str]) -> str:
    """Give a tail as many primes as keep its name apart from every feature's."""
    while name in taken:
        name += "'"
    return name


@dataclass(frozen=True)
class InputNames:
    """The names of some features, and of every input that they could give.

    `owners` maps a tail, a missing indicator, a level or a missing code to the feature or
    category that it belongs to, and any other name to itself.
    """

    owners: dict[str, str]

    @classmethod
    def of(cls, plan: Plan, catalog: Catalog, features: Iterable[str]) -> Self:
        """List these features of `catalog` and the plan's categories, with their inputs."""
        catalog = Catalog(catalog.columns, dict(catalog.features))
        owners = {
            name: catalog.features[name].source if catalog.kind(name).tests_source else name
            for name in features
        }
        numbers = [name for name, owner in owners.items() if name == owner]
        for name in (*numbers, *plan.categories):
            owners[name] = owners[catalog.add("missing", name)] = name
        for name in numbers if plan.config.tails else ():
            owners |= {unused_name(f"{e}({name})", catalog.features): name for e in ("low", "high")}
        return cls(owners)

    @classmethod
    def possible(cls, plan: Plan, texts: Iterable[str] = ()) -> Self:
        """List whatever the schema allows. Any level that `texts` spell may be any category's."""
        catalog, names = plan.growing(), list(plan.numbers)
        for number in plan.numbers:
            for has_nulls in (False, True):
                names += catalog.add_histories(number, plan.config, has_nulls=has_nulls)
        names += catalog.add_sourceless(plan.config)
        for level in dict.fromkeys(level for text in texts for level in _levels(text)):
            names += [catalog.add("level", name, text=level) for name in plan.categories]
        for column in plan.catalog.columns.values():
            names += [catalog.add("code", column.name, text=code) for code in column.codes]
        return cls.of(plan, catalog, names)

    def matching(self, pattern: str) -> list[str]:
        """Return the names that fit a pattern. One that is itself a name fits no other."""
        if pattern in self.owners:
            return [pattern]
        tight = squeezed(pattern)
        return [n for n in self.owners if matches(pattern, n) or matches(tight, squeezed(n))]

    def excluded(self, patterns: Sequence[str]) -> dict[str, str]:
        """Map each name that the patterns rule out, itself or through its owner, to its pattern."""
        named = {name: pattern for pattern in patterns for name in self.matching(pattern)}
        return {name: named[owner] for name, owner in self.owners.items() if owner in named} | named


def may_match_level(pattern: str, category: str) -> bool:
    """Return whether a pattern could fit a level of the category, which only the data can tell."""
    start, (head, *rest) = squeezed(f"{category} = '"), re.split(r"[*?]", squeezed(pattern))
    if not rest:
        return head.startswith(start) and head.endswith("'")
    return (head.startswith(start) or start.startswith(head)) and rest[-1][-1:] in ("", "'")


def _levels(text: str) -> Iterator[str]:
    """Yield whatever could be the text of a level, with or without its double quotes doubled."""
    for opening in re.finditer(r"=\s*'", text):
        rest = text[opening.end() :]
        for closing in re.finditer("'", rest):
            if _QUOTED_TEXT.fullmatch(level := rest[: closing.start()]):
                yield level.replace("''", "'")
                yield level.replace("''", "'").replace('""', '"')
