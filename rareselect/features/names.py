"""Every name that a pipeline may use for a feature or an input, and what each one refers to.

`selection.force`, `features.exclude`, `scorecard.signs`, `scorecard.rules` and the keys of wordings
are all checked against `possible_features`, before any row is read.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from rareselect.features.catalog import Catalog
from rareselect.features.kinds import Traits
from rareselect.features.plan import Plan
from rareselect.features.scales import TAILS
from rareselect.features.spelling import level_prefix, matches, squeezed, tail_name
from rareselect.features.unmatched import add_row_flags

_QUOTED_TEXT = re.compile(r"(?:[^']|'')*")


def possible_features(plan: Plan, learned: Catalog | None = None) -> tuple[Catalog, list[str]]:
    """Return a new catalog of all that the plan could build on any data, and its numeric features.

    It has a flag for each missing code, but no levels, which only the data can give. Features keep
    the names that they have in `learned`.
    """
    catalog, numbers = plan.copy_catalog(), list(plan.numbers)
    numbers += add_row_flags(plan, catalog)
    catalog.features.update(learned.features if learned else {})
    for number in (name for name in plan.numbers if name not in plan.without_history):
        for has_nulls in (False, True):
            numbers += catalog.add_histories(number, plan.config, Traits(has_nulls))
    numbers += catalog.add_sourceless(plan.config)
    for column in plan.catalog.columns.values():
        for code in column.codes:
            catalog.add("code", column.name, text=code)
    return catalog, list(dict.fromkeys(numbers))


class Referent(NamedTuple):
    """What a name stands for: `low(x)` is ("low", "x"), and `x` itself is ("number", "x")."""

    role: str  # "number", "category", one of `TAILS`, or a flag's kind: "level", "code", "missing"
    owner: str  # the number or category that it belongs to


@dataclass(frozen=True)
class InputNames:
    """The names of some features, and of every input that they could give."""

    catalog: Catalog
    references: dict[str, Referent]

    @classmethod
    def of(cls, plan: Plan, catalog: Catalog, features: Iterable[str]) -> Self:
        """List these features and the plan's categories, with their missing flags and tails."""
        catalog, references = Catalog(catalog.columns, dict(catalog.features)), {}
        for name in features:
            feature = catalog.features[name]
            is_test = catalog.kind(name).tests_source
            role, owner = (feature.kind, feature.source) if is_test else ("number", name)
            references[name] = Referent(role, owner)
        numbers = [name for name, each in references.items() if each.role == "number"]
        references |= {name: Referent("category", name) for name in plan.categories}
        for name in (*numbers, *plan.categories):
            references[catalog.add("missing", name)] = Referent("missing", name)
        for name in numbers if plan.config.tails else ():
            references |= {tail_name(e, name, catalog.features): Referent(e, name) for e in TAILS}
        return cls(catalog, references)

    @classmethod
    def possible(cls, plan: Plan, texts: Iterable[str] = ()) -> Self:
        """List all that the plan could build. Each category gets every level that `texts` quote."""
        catalog, numbers = possible_features(plan)
        for level in dict.fromkeys(level for text in texts for level in _quoted_levels(text)):
            for category in plan.categories:
                catalog.add("level", category, text=level)
        flags = [name for name in catalog.features if catalog.kind(name).tests_source]
        return cls.of(plan, catalog, [*numbers, *flags])

    def with_role(self, *roles: str) -> list[str]:
        return [name for name, each in self.references.items() if each.role in roles]

    def matching(self, pattern: str) -> list[str]:
        """Return the names that fit a pattern. A pattern that is itself a name fits only that."""
        if pattern in self.references:
            return [pattern]
        tight = squeezed(pattern)
        return [n for n in self.references if matches(pattern, n) or matches(tight, squeezed(n))]

    def excluded(self, patterns: Sequence[str]) -> dict[str, str]:
        """Map each name that the patterns rule out, itself or through its owner, to its pattern."""
        named = {name: pattern for pattern in patterns for name in self.matching(pattern)}
        owned = {n: named[each.owner] for n, each in self.references.items() if each.owner in named}
        return owned | named


def may_match_level(pattern: str, category: str) -> bool:
    """Return whether a pattern could fit a level of the category, which only the data can tell."""
    start, (head, *rest) = squeezed(level_prefix(category)), re.split(r"[*?]", squeezed(pattern))
    if not rest:
        return head.startswith(start) and head.endswith("'")
    return (head.startswith(start) or start.startswith(head)) and rest[-1][-1:] in ("", "'")


def _quoted_levels(text: str) -> Iterator[str]:
    """Yield whatever could be the text of a level, with or without its double quotes doubled."""
    for opening in re.finditer(r"=\s*'", text):
        rest = text[opening.end() :]
        for closing in re.finditer("'", rest):
            if _QUOTED_TEXT.fullmatch(level := rest[: closing.start()]):
                yield level.replace("''", "'")
                yield level.replace("''", "'").replace('""', '"')
