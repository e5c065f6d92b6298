"""A first look at the sampled rows, which settles the list of features."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rareselect.features.compute import Calculator
from rareselect.features.definitions import Feature, level, missing
from rareselect.features.plan import Plan
from rareselect.runtime.engine import Engine
from rareselect.sample.parts import Group
from rareselect.sample.thinning import Thinning
from rareselect.stats.arrays import Ints

_MOST_LEVELS = 50
_IDENTIFIER_SHARE = 0.8
_FEWEST_IDENTIFIERS = 20


@dataclass(frozen=True)
class Survey:
    features: tuple[Feature, ...]
    levels: dict[str, tuple[str, ...]]  # every value seen, for each category
    ignored: dict[str, str]
    warnings: tuple[str, ...]


def survey(engine: Engine, plan: Plan, groups: list[Group], thinning: Thinning) -> Survey:
    counts, *seen = engine.sum(partial(_look, plan, thinning), groups)
    features: list[Feature] = []
    for number, (moves, nulls) in zip(plan.numbers, counts, strict=True):
        features += [number, *(plan.histories(number, has_nulls=nulls > 0) if moves else [])]
    levels, ignored, warnings = {}, {}, []
    for category, values in zip(plan.categories, seen, strict=True):
        name, nulls = category.name, values.pop("", 0)
        if not values:
            ignored[name] = "all null"
        elif is_identifier(len(values), values.total()):
            ignored[name] = "an identifier"
            warnings.append(
                f'Column "{name}" has a different value in almost every row, so it is left out as '
                "an identifier. If it holds numbers as text, cast it in features.derived."
            )
        else:
            common = sorted(values, key=lambda value: (-values[value], value))[:_MOST_LEVELS]
            features += [level(category, value) for value in sorted(common)]
            features += [missing(category)] if nulls else []
            levels[name] = tuple(sorted(values))
            if len(values) > _MOST_LEVELS:
                warnings.append(
                    f'Column "{name}" has {len(values):,} values; only the {_MOST_LEVELS} most '
                    "common get an indicator."
                )
    return Survey(tuple(features), levels, ignored, tuple(warnings))


def is_identifier(distinct: int, rows: int) -> bool:
    """Whether a category has a different value in almost every row."""
    return distinct >= max(_FEWEST_IDENTIFIERS, _IDENTIFIER_SHARE * rows)


def level_count(distinct: int) -> int:
    """How many of a category's values get an indicator."""
    return min(distinct, _MOST_LEVELS)


def renamed(feature: Feature, taken: set[str]) -> Feature:
    """Keep a built feature's name apart from a column that happens to be called the same."""
    name = feature.name if feature.kind in ("column", "derived") else apart(feature.name, taken)
    taken.add(name)
    return replace(feature, name=name)


def apart(name: str, taken: set[str]) -> str:
    """The name with as many primes as make it new."""
    while name in taken:
        name += "'"
    return name


def _look(plan: Plan, thinning: Thinning, group: Group) -> tuple[Ints, *tuple[Counter[str], ...]]:
    """Count each number's moves within an entity and its nulls, and each category's values.

    A category is never blank, so "" stands for its nulls.
    """
    block = group.load()
    calculator = Calculator(block, plan.columns, np.flatnonzero(thinning.weights(block.index)))
    entity = np.cumsum(block.index["first"].to_numpy())
    counts = np.zeros((len(plan.numbers), 2), np.int64)
    for position, number in enumerate(plan.numbers if plan.history else ()):
        values = calculator.history(number)[:-1]
        present = ~np.isnan(values)
        same_entity = np.diff(entity[present]) == 0
        moves = (np.diff(values[present]) != 0) & same_entity
        # A value that comes and goes varies too, even if it is the same whenever it is there.
        gaps = (present[1:] != present[:-1]) & (entity[1:] == entity[:-1])
        counts[position] = moves.sum() + gaps.sum(), len(values) - present.sum()
    seen = (calculator.text(category).fill_null("").value_counts() for category in plan.categories)
    return counts, *(Counter(dict(values.iter_rows())) for values in seen)
