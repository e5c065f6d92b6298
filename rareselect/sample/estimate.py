"""Estimate a plan's inputs from a bounded look at the data."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from rareselect.diagnostics.contents import is_identifier
from rareselect.diagnostics.values import MOST_LEVELS
from rareselect.features.compute import Calculator
from rareselect.features.kinds import Traits
from rareselect.features.names import InputNames, Referent
from rareselect.features.plan import Plan
from rareselect.features.scales import FEWEST_KNOTS_FOR_TAILS, TAILS, rank_input
from rareselect.panel.keys import Keys
from rareselect.panel.preview import Preview
from rareselect.sample.inputs import count_codes, distinct_codes
from rareselect.source.dataset import Source
from rareselect.stats.arrays import Floats

_ROWS = 10_000  # rows read to count the inputs
_MOST_NUMBERS = 300  # with more numbers, a random few are counted and the result is scaled up


class PlanSize(NamedTuple):
    """The numeric features that a plan builds, and the inputs that all its features give."""

    numbers: int
    inputs: int


def estimate_size(source: Source, keys: Keys, plan: Plan) -> PlanSize:
    """Estimate how many features and inputs `learn_inputs` would give, from a preview of the rows.

    Constants and copies are left out, as they are there. The preview is not the run's sample, so a
    very rare flag may be missed.
    """
    order = np.random.default_rng(0).permutation(len(plan.numbers))[:_MOST_NUMBERS]
    numbers = [plan.numbers[position] for position in order]
    catalog, keys = plan.catalog.only([*numbers, *plan.categories]), keys.among(source.columns)
    keys = keys if plan.history and keys.is_panel else Keys()
    block = Preview.of(source).block(keys, sorted(catalog.columns), _ROWS)
    calculator, continues = Calculator(block, catalog), ~block.index["first"].to_numpy()[1:]
    seen: set[int] = set()
    count, inputs_of = 0, partial(_count_inputs, plan, calculator, _excluded(plan), seen)
    built = 0
    for number in numbers:
        values, names = calculator.values(number), [number]
        absent = np.isnan(values)
        if (continues & (values[1:] != values[:-1]) & ~(absent[1:] & absent[:-1])).any():
            names += catalog.add_histories(number, plan.config, Traits.of(Traits.count(values)))
        built, count = built + len(names), count + sum(map(inputs_of, names))
    built, count = (each * len(plan.numbers) // max(len(numbers), 1) for each in (built, count))
    count += sum(map(inputs_of, catalog.add_sourceless(plan.config)))
    flags = []
    for category in plan.categories:
        text = calculator.category(category)
        levels = text.drop_nulls().n_unique()
        if levels + text.has_nulls() > 1 and not is_identifier(levels, text.count()):
            common = Counter(text.drop_nulls().to_list()).most_common(MOST_LEVELS)
            flags += [catalog.add("level", category, text=level) for level, _ in common]
            flags += [catalog.add("missing", category)] * text.has_nulls()
    codes = count_codes(calculator)
    for name, column in catalog.columns.items():
        flags += [catalog.add("code", name, text=code) for code in distinct_codes(column, codes)]
    excluded = InputNames.of(plan, catalog, [*numbers, *flags]).excluded(plan.config.exclude)
    return PlanSize(built, count + sum(flag not in excluded for flag in flags))


def _excluded(plan: Plan) -> set[Referent]:
    """Return all that `features.exclude` rules out among the possible inputs."""
    if not plan.config.exclude:
        return set()
    names = InputNames.possible(plan)
    return {names.references[name] for name in names.excluded(plan.config.exclude)}


def _count_inputs(
    plan: Plan, calculator: Calculator, excluded: set[Referent], seen: set[int], name: str
) -> int:
    """Count the inputs that a feature adds to those `seen`: itself, its tails and its indicator."""
    if ("number", name) in excluded:
        return 0
    values = calculator.values(name)
    absent = np.isnan(values)
    if absent.all():
        return 0
    count = int(absent.any() and ("missing", name) not in excluded and _is_new(absent * 1.0, seen))
    if np.nanmin(values) < np.nanmax(values) and _is_new(values, seen):
        count += 1
        if plan.config.tails:
            knots = rank_input("", values, np.ones(len(values))).knots
            tails = sum((end, name) not in excluded for end in TAILS)
            count += tails * (len(knots) >= FEWEST_KNOTS_FOR_TAILS)
    return count


def _is_new(values: Floats, seen: set[int]) -> bool:
    before = len(seen)
    seen.add(hash(values.tobytes()))
    return len(seen) > before
