"""The models against other scores, and in each segment."""

from collections.abc import Iterator

import polars as pl

from rareselect.report.table import (
    OBSERVED,
    Cell,
    HtmlTable,
    bars,
    cell,
    counts,
    interval,
    tabulate,
)
from rareselect.report.view import Row, View, support
from rareselect.report.wording import MODELS, rate, show

# Among many segments, some fall outside a 95% interval by chance. So a segment is only marked if
# its whole interval is beyond a margin that would matter, and if it has events enough to tell.
RANKS_WEAKLY = "ranks weakly"
_AUC_MARGIN = 0.05
_PAIRED_MARGIN = 0.02
_RATE_MARGIN = 1.25
_FEWEST_EVENTS = 10
_DIFFERENCE = "+.3f"


def rival(view: View, row: Row) -> str:
    """Name the score that a model is compared with."""
    against = str(row["against"])
    if against == "guide" and view.run.manifest.get("guide"):
        return "the boosted guide"
    kind, of, run = against.partition(" of ")
    if run and kind in MODELS:
        return f"the {MODELS[kind].lower()}{of}{run}"
    return view.model.labels.get(against, against)


def verdict(row: Row) -> str:
    """Say how the model ranks beside its rival, going by the paired interval."""
    if row["difference_lower"] is None or row["difference_upper"] is None:
        return "cannot tell"
    if row["difference_lower"] > 0:
        return "better"
    return "worse" if row["difference_upper"] < 0 else "no clear difference"


def _paired(table: pl.DataFrame) -> dict[str, Cell]:
    return {
        "Rows": cell("rows", "amount"),
        "Events": cell("events", "amount"),
        "AUC": cell("auc", ".3f"),
        "Its AUC": cell("against_auc", ".3f"),
        "Difference": cell("difference", _DIFFERENCE),
        "95% interval": interval("difference", _DIFFERENCE),
        "Beside zero": bars(table, "difference", 0),
        "Verdict": verdict,
    }


def comparisons(view: View) -> Iterator[tuple[str, HtmlTable]]:
    if (table := view.optional("comparisons")) is None:
        return
    columns = {
        "Against": lambda row: rival(view, row),
        **_paired(table),
        "Events gained": cell("events_gained", view.amount),
        "Events lost": cell("events_lost", view.amount),
    }
    for (model,), lines in table.group_by("model", maintain_order=True):
        yield MODELS[str(model)], tabulate(lines, columns, ["Against", "Verdict"])


def segment_name(row: Row) -> str:
    return "(missing)" if row["value"] is None else str(row["value"])


def segment_faults(view: View, row: Row) -> list[str]:
    """Say what is clearly wrong with a model in one segment."""
    overall, faults = view.metrics(row["model"])["auc"], []
    upper, has_events = row["auc_upper"], support(row) >= _FEWEST_EVENTS
    if has_events and None not in (upper, overall) and upper < overall - _AUC_MARGIN:
        faults.append(RANKS_WEAKLY)
    if row["observed_lower"] is not None and row["observed_upper"] is not None:
        if has_events and row["predicted"] * _RATE_MARGIN < row["observed_lower"]:
            faults.append("understates risk")
        if row["predicted"] > _RATE_MARGIN * row["observed_upper"]:
            faults.append("overstates risk")
    return faults


def is_beaten(row: Row) -> bool:
    """Say whether the rival is clearly the better of the two in one segment."""
    upper = row["difference_upper"]
    return upper is not None and upper < -_PAIRED_MARGIN and support(row) >= _FEWEST_EVENTS


def segments(view: View) -> Iterator[tuple[str, HtmlTable]]:
    if (table := view.optional("segments")) is None:
        return
    for (name, model), lines in table.group_by("column", "model", maintain_order=True):
        title = view.model.labels.get(str(name), name)
        columns = {
            "Segment": segment_name,
            **counts(view),
            "Predicted": lambda row: rate(row["predicted"], support(row)),
            **OBSERVED,
            "AUC": cell("auc", ".3f"),
            "AUC's 95% interval": interval("auc", ".3f"),
            "Beside the overall AUC": bars(lines, "auc", view.metrics(str(model))["auc"] or 0.5),
            "Lift": cell("lift", ".1f"),
            "Flagged": lambda row: show(row["flagged"], ".1%"),
            "Note": lambda row: "; ".join(segment_faults(view, row)),
        }
        made = tabulate(lines, columns, ["Segment", "Note"], lambda row: segment_faults(view, row))
        yield f"{MODELS[str(model)]}, by {title}", made


def segment_comparisons(view: View) -> Iterator[tuple[str, HtmlTable]]:
    if (table := view.optional("segment_comparisons")) is None:
        return
    for _, lines in table.group_by("model", "against", "column", maintain_order=True):
        first = lines.row(0, named=True)
        name = view.model.labels.get(first["column"], first["column"])
        columns = {"Segment": segment_name, **_paired(lines)}
        title = f"{MODELS[first['model']]} against {rival(view, first)}, by {name}"
        yield title, tabulate(lines, columns, ["Segment", "Verdict"], is_beaten)
