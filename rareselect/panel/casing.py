"""Find the text that the event's condition reads differently only because of its case."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from rareselect.errors import Finding
from rareselect.expressions.literals import respelt
from rareselect.expressions.parse import parse_expression
from rareselect.panel.labels import Outcome
from rareselect.source.values import examples, trimmed, unnamed


class Miscased(NamedTuple):
    """A column's value that the condition spells in another case."""

    column: str
    value: str
    spelling: str


def count_miscased(outcome: Outcome, raw: Callable[[str], pl.Series]) -> Counter[Any]:
    """Count the rows whose event would change if their text had the condition's case."""
    counts = Counter[Any]()
    for column in outcome.columns if outcome.names != [outcome.event] else ():
        values = unnamed(raw(column.name))
        if column.kind != "text" or values.dtype != pl.String:
            continue
        distinct = values.unique().drop_nulls()
        spellings = respelt(parse_expression(outcome.event, "data.event"), trimmed(distinct))
        if not (differs := spellings != trimmed(distinct)).any():
            continue
        mended = values.replace(distinct.filter(differs), spellings.filter(differs))
        others = {name: raw(name) for name in outcome.names} | {column.name: mended}
        changed = outcome.events(others.__getitem__).ne_missing(outcome.events(raw))
        pairs = pl.DataFrame({"value": trimmed(values), "spelling": mended}).filter(changed)
        for value, spelling, rows in pairs.group_by("value", "spelling").len().iter_rows():
            counts[Miscased(column.name, value, spelling)] = rows
    return counts


def miscased_findings(counts: Counter[Any]) -> tuple[Finding, ...]:
    """Warn once for each column among the `Miscased` keys of `counts`."""
    found, findings = [key for key in counts if isinstance(key, Miscased)], []
    for name in sorted({key.column for key in found}):
        own = [key for key in found if key.column == name]
        _, values, spellings = (examples(pl.Series(each)) for each in zip(*own, strict=True))
        message = (
            f'data.event tells {spellings} from {values} in column "{name}", which decides the '
            f"event of {sum(counts[key] for key in own):,} rows. If they mean the same, compare "
            f'upper("{name}") with text in capitals.'
        )
        findings.append(Finding("mixed_case", message))
    return tuple(findings)
