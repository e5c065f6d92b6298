"""Find the text that a condition reads differently only because of its case."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import polars as pl
from sqlglot import exp

from rareselect.errors import Finding, PipelineError
from rareselect.expressions.literals import respelt
from rareselect.expressions.parse import Expression, parse_expression, syntax_tree
from rareselect.expressions.to_polars import evaluate
from rareselect.panel.labels import Happening
from rareselect.source.values import examples, trimmed, unnamed


class Miscased(NamedTuple):
    """A column's value that the condition spells in another case."""

    column: str
    value: str
    spelling: str


def count_miscased(outcome: Happening, raw: Callable[[str], pl.Series]) -> Counter[Any]:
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
    """Refuse each column among the `Miscased` keys of `counts`."""
    found, findings = [key for key in counts if isinstance(key, Miscased)], []
    for name in sorted({key.column for key in found}):
        own = [key for key in found if key.column == name]
        _, values, spellings = (examples(pl.Series(each)) for each in zip(*own, strict=True))
        effect = f", which decides the event of {sum(counts[key] for key in own):,} rows"
        findings.append(_refusal("data.event", name, values, spellings, effect))
    return tuple(findings)


def miscased_comparisons(expression: Expression, name: str, levels: pl.Series) -> Iterator[Finding]:
    """Refuse each test of a column alone that would change if its `levels` had the test's case."""
    for node in syntax_tree(expression.text, expression.key).find_all(exp.Predicate, exp.Case):
        if {column.name for column in node.find_all(exp.Column)} != {name}:
            continue
        try:
            test = parse_expression(node.sql("duckdb"), expression.key)
            named = respelt(expression, levels) == levels  # perhaps in another of its tests
            spellings = levels.zip_with(named, respelt(test, levels))
            changed = evaluate(test, {name: levels}).ne_missing(evaluate(test, {name: spellings}))
        except PipelineError:  # The roles and the plan refuse the expression itself.
            return
        if changed.any():
            values, meant = (examples(each.filter(changed)) for each in (levels, spellings))
            yield _refusal(expression.key, name, values, meant)
            return


def _refusal(key: str, name: str, values: str, spellings: str, effect: str = "") -> Finding:
    message = (
        f'{key} tells {spellings} from {values} in column "{name}"{effect}. If they mean the '
        f'same, compare upper("{name}") with text in capitals. If they do not, name both, as in '
        "x = 'CO' AND x <> 'co'."
    )
    return Finding("miscased_literal", message)
