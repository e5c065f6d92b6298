"""The tables of the stepwise search, of the card's frontier, and of the searches on folds."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

from rareselect.report.glossary import Glossary
from rareselect.report.table import Cell, HtmlTable, cell, tabulate
from rareselect.report.view import Row, View
from rareselect.report.wording import listed, opening, show

_KINDS = {
    "characteristic": "Characteristics",
    "rule": "Rules",
    "term": "Terms",
    "feature": "Features",
}
_MOST_LEFT_OUT = 10


def steps(view: View) -> HtmlTable:
    columns = {
        "Step": cell("step"),
        "Action": cell("action"),
        "Term": cell("term"),
        "t": cell("t", ".2f"),
        "Threshold": cell("threshold", ".2f"),
        "Training loss": cell("train_loss", "#.4g"),
    }
    if "validation" in view.counts:
        columns["Validation loss"] = cell("validation_loss", "#.4g")
    return tabulate(view.run.steps, columns, ["Action", "Term"])


def terms(view: View) -> HtmlTable:
    columns = {
        "Term": cell("term"),
        "Estimate": cell("estimate", "#.4g"),
        "Sandwich SE": cell("se", "#.3g"),
        "Sandwich t": cell("t", ".1f"),
        "Homoscedastic SE": cell("se_homoscedastic", "#.3g"),
        "Homoscedastic t": cell("t_homoscedastic", ".1f"),
        "Note": lambda row: "forced; not tested" if row["forced"] else "",
    }
    return tabulate(view.run.terms, columns, ["Term", "Note"])


def features(view: View) -> HtmlTable:
    """Put the features of the stepwise model in words, and count the terms that each stands in."""
    words, stepwise = Glossary(view.model, view.unit), view.model.stepwise
    feature = {each.name: each.feature for each in stepwise.inputs} if stepwise else {}
    lines = [
        {"name": name, "words": opening(words[name]) * (words[name] != name), "terms": count}
        for name, count in _uses(map(feature.get, each) for each in view.run.terms["factors"])
    ]
    columns = {"Feature": cell("name"), "In words": cell("words"), "Terms": cell("terms")}
    return tabulate(lines, columns, ["Feature", "In words"])


def source_columns(view: View) -> HtmlTable:
    lines = [{"name": name, "terms": count} for name, count in _uses(view.run.terms["columns"])]
    return tabulate(lines, {"Column": cell("name"), "Terms": cell("terms")}, ["Column"])


def _uses(terms: Iterable[Iterable[str | None]]) -> list[tuple[str, int]]:
    return Counter(name for names in terms for name in dict.fromkeys(names) if name).most_common()


def frontier(view: View) -> HtmlTable:
    """The best card of one size need not hold the one before it, so a size may drop some too."""
    lines, before = list(view.run.frontier.iter_rows(named=True)), list[str]()
    for line in lines:
        held = line["characteristics" if view.is_banded else "rules"]
        added = [name for name in held if name not in before]
        dropped = [name for name in before if name not in held]
        gone = listed(dropped) if len(dropped) < 2 else f"{len(dropped)} others"
        line["adds"] = "; ".join(added) + (f", in place of {gone}" if dropped else "")
        before = held
    split = view.split

    def caught(top: int) -> Cell:
        name = f"{split}_captured_top_{top}"  # older folders did not keep it
        return lambda row: "" if row.get(name) is None else show(row[name], ".1%")

    columns = {
        "Size": lambda row: f"{'this card: ' if row['chosen'] else ''}{row['size']}",
        "What this size adds": cell("adds"),
        "Objective": cell("objective", ".4f"),
        "AUC": cell(f"{split}_auc", ".3f"),
        **{f"Events in top {top}%": caught(top) for top in (1, 5, 10)},
    }
    return tabulate(lines, columns, ["What this size adds"], lambda row: row["chosen"])


def next_card(view: View) -> tuple[Row, Row] | None:
    """Return the frontier's lines for this card and for the next longer one, if it has both."""
    lines = view.run.frontier.sort("size").iter_rows(named=True)
    return next((pair for pair in pairwise(lines) if pair[0]["chosen"]), None)


def skipped_sizes(view: View) -> list[str]:
    sizes = view.run.frontier["size"].to_list()
    return [str(size) for size in range(min(sizes), max(sizes)) if size not in sizes]


def folds(view: View) -> Iterator[tuple[str, HtmlTable]]:
    """List all that is in the model, and what the folds most often chose in its place."""
    total = view.run.manifest["pipeline"]["selection"]["folds"]

    def status(row: Row) -> str:
        return "forced; not tested" if row["forced"] else "yes" if row["in_model"] else "no"

    columns = {
        "Name": cell("name"),
        "In the model": status,
        "Folds that chose it": lambda row: f"{row['folds']} of {total}",
        "With the same sign": lambda row: show(row["same_sign"]),
    }
    for kind, heading in _KINDS.items():
        lines = view.run.folds.filter(kind=kind).sort("folds", descending=True, maintain_order=True)
        inside, outside = (lines.filter(in_model=flag) for flag in (True, False))
        cut = f", with the {_MOST_LEFT_OUT} most chosen of the {outside.height} not in the model"
        shown = inside.vstack(outside.head(_MOST_LEFT_OUT))
        title = heading + cut * (outside.height > _MOST_LEFT_OUT)
        yield title, tabulate(shown, columns, ["Name", "In the model"])
