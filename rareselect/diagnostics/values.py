"""Warn of columns whose values suggest that they are misread, or are not measurements."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

import polars as pl

from rareselect.diagnostics.contents import is_identifier, words_among_numbers
from rareselect.errors import Finding
from rareselect.source.values import examples

MOST_LEVELS = 50  # how many of a category's levels get an indicator
_SHOWN = 3


def category_findings(
    name: str, values: Counter[str], *, is_declared: bool, is_case_folded: bool
) -> Iterator[Finding]:
    """Warn of a category that holds numbers, has too many levels, or has levels in mixed case.

    `values` counts the rows of each level. `is_declared` says that the user made it a category on
    purpose, and `is_case_folded` that the pipeline already reads it in a single case.
    """
    is_left_out = is_identifier(len(values), values.total())
    distinct = pl.Series(list(values), dtype=pl.String)
    others = None if is_declared else words_among_numbers(name, distinct)
    if others is not None:
        fate = "left out as an identifier" if is_left_out else "read as a category, with no order"
        codes = f", with {examples(pl.Series(others))} in data.missing_codes" if others else ""
        common = next(value for value, _ in values.most_common() if value not in others)
        yield Finding(
            "numbers_as_text",
            f'Column "{name}" is text that spells numbers, such as "{common}", and is {fate}. List '
            f"it in data.numeric{codes}. If its values are codes, list it in "
            f"data.{'exclude' if is_left_out else 'categorical'}.",
            ("data.numeric", json.dumps([name])),
        )
    elif is_left_out:
        yield Finding(
            "identifier",
            f'Column "{name}" has a different value in almost every row, so it is left out as '
            "an identifier. List it in data.exclude.",
        )
    elif len(values) > MOST_LEVELS:
        yield Finding(
            "many_levels",
            f'Column "{name}" has {len(values):,} values; only the {MOST_LEVELS} most common get '
            "an indicator.",
        )
    if not is_left_out and not is_case_folded:
        yield from _split_by_case(name, values)


def _split_by_case(name: str, values: Counter[str]) -> Iterator[Finding]:
    spellings = defaultdict(list)
    for value in sorted(values, key=lambda value: (-values[value], value)):
        spellings[value.casefold()].append(f'"{value}"')
    if split := [" and ".join(each) for each in spellings.values() if len(each) > 1]:
        yield Finding(
            "mixed_case",
            f'Column "{name}" has levels that differ only by case: {"; ".join(split[:_SHOWN])}. '
            f'If they mean the same, correct them, or add upper("{name}") to features.derived.',
        )
