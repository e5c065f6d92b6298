"""How the models treat the groups of each protected column."""

from collections.abc import Iterator
from math import isinf

from rareselect.report.glossary import Glossary
from rareselect.report.table import OBSERVED, HtmlTable, counts, tabulate
from rareselect.report.view import Row, View, support
from rareselect.report.wording import MISSING, MODELS, between, rate, show


def is_flagged_more(row: Row) -> bool:
    """Say whether a group is flagged more often than the reference, beyond chance."""
    return row["ratio_lower"] is not None and row["ratio_lower"] > 1


def groups(view: View) -> Iterator[tuple[str, HtmlTable]]:
    """Yield the shares flagged and the rates of each model, by each protected column."""
    if (table := view.optional("fairness")) is None:
        return
    columns = {
        "Group": lambda row: str(row["value"]),
        **counts(view),
        "Flagged": lambda row: show(row["flagged"], ".1%"),
        "Ratio": lambda row: "reference" if _is_reference(row) else show(row["ratio"], ".2f"),
        "Ratio's 95% interval": _ratio_interval,
        "Predicted": lambda row: rate(row["predicted"], support(row)),
        **OBSERVED,
    }
    for (name, model), lines in table.group_by("column", "model", maintain_order=True):
        title = f"{MODELS[str(model)]}, by {view.model.labels.get(str(name), name)}"
        yield title, tabulate(lines, columns, ["Group"], is_flagged_more)


def gaps(view: View) -> HtmlTable:
    """Return each group's gap in mean points from its reference, and what gives most of it."""
    table, words = view.optional("fairness"), Glossary(view.model, view.unit)
    rows = [] if table is None else table.to_dicts()

    def worded(name: str) -> str:  # a rule's characteristic may be two features
        return words[name] if name in view.model.catalog.features else name

    def sources(row: Row) -> str:
        pairs = zip(row["characteristics"], row["characteristic_gaps"], strict=True)
        return "; ".join(f"{worded(name)} ({gap:+.2f})" for name, gap in pairs) or MISSING

    columns = {
        "Group": lambda row: (
            f"{view.model.labels.get(row['column'], row['column'])}: {row['value']}"
        ),
        "Reference": lambda row: str(row["reference"]),
        "Gap in points": lambda row: show(row["points_gap"], "+.2f"),
        "Most of it comes from": sources,
    }
    compared = (row for row in rows if row["points_gap"] is not None and not _is_reference(row))
    return tabulate(compared, columns, ["Group", "Reference", "Most of it comes from"])


def used_columns(view: View) -> list[str]:
    """Return the protected columns that the model reads, having been fitted without the key."""
    table = view.optional("fairness")
    named = [] if table is None else table["column"].unique(maintain_order=True).to_list()
    return [name for name in named if name in view.model.catalog.columns]


def _is_reference(row: Row) -> bool:
    return bool(row["value"] == row["reference"])


def _ratio_interval(row: Row) -> str:
    lower, upper = row["ratio_lower"], row["ratio_upper"]
    if _is_reference(row):
        return MISSING
    return f"at least {lower:.2f}" if upper and isinf(upper) else between(lower, upper, ".2f")
