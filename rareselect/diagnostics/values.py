"""Describe categories whose levels do not each become a feature, or may mean the same."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from rareselect.diagnostics.contents import is_identifier
from rareselect.errors import Finding

MOST_LEVELS = 50  # how many of a category's levels get an indicator
_SHOWN = 3


def category_findings(
    name: str, values: Counter[str], *, is_case_folded: bool
) -> Iterator[Finding]:
    """Say if a category is an identifier, has many levels, or has levels in mixed case.

    `values` counts the rows of each level. `is_case_folded` says that the pipeline already reads
    the category in a single case.
    """
    if is_identifier(len(values), values.total()):
        yield Finding(
            "identifier",
            f'Column "{name}" has a different value in almost every row, so it is left out as '
            "an identifier.",
        )
        return
    if len(values) > MOST_LEVELS:
        yield Finding(
            "many_levels",
            f'Column "{name}" has {len(values):,} values. The {MOST_LEVELS} most common get an '
            "indicator, and so does any other with clearly more than its share of the events; the "
            "rest are pooled.",
        )
    if not is_case_folded:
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
