"""Offer one flag for "no row in a joined table", in place of its columns' own missing flags.

Where a join finds no row, all the table's columns are null together. A model that gave points to
`work_phone is missing` would then name the wrong cause.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rareselect.features.catalog import Catalog
from rareselect.features.plan import Plan
from rareselect.features.spelling import matches, null_test, squeezed
from rareselect.stats.arrays import Flags, Floats

_MOST_SOURCES = 3  # a flag reads only so many of its table's columns, if those tell the same
# A feature's nulls stand for the missing row if the two have this share of their rows in common.
_SAME_ROWS = 0.9


def add_row_flags(plan: Plan, catalog: Catalog) -> list[str]:
    """Add the flag of each table that has two or more features whose nulls a model may ask about.

    With only one, a missing row cannot be told from a missing value.
    """
    patterns, flags = [squeezed(each) for each in plan.config.exclude], []
    planned = {*plan.numbers, *plan.categories}
    for table, columns in plan.tables.items():
        sources = [
            name
            for name in columns
            if name in planned
            and not any(matches(p, squeezed(k)) for p in patterns for k in (name, null_test(name)))
        ]
        if len(sources) > 1:
            flags.append(catalog.add("unmatched", *sources, text=table))
    return flags


def settle_row_flags(catalog: Catalog, values: Mapping[str, Floats]) -> tuple[set[str], list[str]]:
    """Narrow each flag in the catalog to a few columns, given the features' values in the sample.

    Returns the inputs that are not to be offered, and the features whose nulls only repeat a flag.
    """
    flags = [each for each in catalog.features.values() if each.kind == "unmatched"]
    if not flags:
        return set(), []
    nulls: dict[str, Flags] = {}
    for name, column in values.items():
        is_category_flag = catalog.features[name].kind == "missing"
        absent = column > 0 if is_category_flag else np.isnan(column)
        if absent.any():
            nulls[catalog.subject(name)] = absent
    idle, repeating = set[str](), list[str]()
    for flag in flags:
        known = sorted((n for n in flag.sources if n in nulls), key=lambda n: nulls[n].sum())
        unmatched = np.all([nulls[name] for name in known], axis=0)
        if flag.name in values:
            unmatched = values[flag.name] > 0
        elif len(known) < len(flag.sources):  # the flag is excluded, and some column is never null
            continue
        if unmatched.all() or not unmatched.any():
            idle.add(flag.name)
            continue
        few = tuple(known[:_MOST_SOURCES])
        if np.array_equal(np.all([nulls[name] for name in few], axis=0), unmatched):
            catalog.features[flag.name] = replace(flag, sources=few)
        repeating += [
            name
            for name, absent in nulls.items()
            if (absent & unmatched).sum() >= _SAME_ROWS * (absent | unmatched).sum()
        ]
    return idle | {catalog.add("missing", name) for name in repeating}, repeating
