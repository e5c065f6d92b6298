"""What `run`, `evaluate`, `monitor` and `recalibrate` print at the end."""

import sys
from collections.abc import Mapping, Sequence

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rareselect.evaluation.results import EvaluationResults, RunResults, model_of
from rareselect.model.card import Card
from rareselect.model.editing import bands_toml
from rareselect.model.logs import log_labels
from rareselect.model.totals import INTERCEPT
from rareselect.model.tree import decision_tree
from rareselect.report.advice import HEADLINES
from rareselect.report.monitoring import judged_lines, worst_lines
from rareselect.report.recalibration import BeforeAndAfter
from rareselect.report.view import View
from rareselect.report.wording import show
from rareselect.runs.monitor import Monitoring

_LOG_WIDTH = 200
_SCOPES = {
    "global": "That covers every card that the candidate rules can make.",
    "restricted": "That covers only a screened set of cards.",
    "approximate": "That is no proof that this card is the best.",
}


def print_summary(run: RunResults) -> None:
    """Print the terms, the card and the top of the lift table."""
    console = _console()
    if not run.terms.is_empty():
        title = f"{run.terms.height - 1} terms of {run.manifest['candidates']:,} candidates"
        formats = {"estimate": ".4g", "se": ".3g", "t": ".1f", "t_homoscedastic": ".1f"}
        _print(console, title, *_marked(run.terms, {"term": ""} | formats))
    if not run.scorecard.is_empty():
        title = "Scorecard: add the points of the rules that hold; above 0 predicts an event"
        formats = {
            "rule": "",
            "points": "+d",
            "scaled_points": "+d",
            "rows": "amount",
            "events": "amount",
        }
        if run.scorecard["scaled_points"].has_nulls():
            del formats["scaled_points"]
        if (scorecard := model_of(run).scorecard) and scorecard.card.characteristics:
            labels = log_labels(model_of(run).data)
            _print_bands(console, scorecard.card, *_marked(run.scorecard, formats), labels)
        else:
            _print(console, title, *_marked(run.scorecard, formats))
        if scorecard and (tree := decision_tree(scorecard.card)):
            console.print(Text("The same card as a tree", "bold"), Text(tree), "", sep="\n")
        if solver := run.manifest["solver"]:
            end = f"{solver['status']}, with a gap of {solver['gap']:.1%}; scope: {solver['scope']}"
            if scorecard and scorecard.guided and not scorecard.card.rules:
                tested = "Each characteristic that the search added was tested on the real events."
                console.print(Text(f"The points follow a boosted guide. {tested}"))
            elif scorecard and scorecard.guided:
                console.print(
                    Text("Fitted to a boosted guide: no line passed a significance test.")
                )
            console.print(Text(f"{solver['name']}: {end}. {_SCOPES[solver['scope']]}\n"))
        elif run.manifest["scorecard"]["stopped"] == "given":
            console.print(Text("The card was given whole, so no solver ran.\n"))
    print_performance(run, "Run folder")


def _print_bands(
    console: Console,
    card: Card,
    lines: pl.DataFrame,
    formats: dict[str, str],
    labels: dict[str, str],
) -> None:
    """Print a box for each characteristic, and then the card as a pipeline file gives it."""
    figures = {name: layout for name, layout in formats.items() if name != "rule"}
    table = _table({"characteristic": "", "band": ""} | figures, box.HORIZONTALS)
    cells = [_cells(row, figures) for row in lines.select(*figures).iter_rows()]
    for each, span in zip(card.characteristics, card.spans, strict=True):
        marks = ["(turns once)"] * each.turns + ["(against its own trend)"] * each.against_trend
        for k, (band, numbers) in enumerate(zip(each.bands, cells[span], strict=True)):
            name = " ".join([labels.get(each.feature, each.feature), *marks]) if k == 0 else ""
            table.add_row(Text(name), Text(band.label + " (neutral)" * band.is_neutral), *numbers)
        table.add_section()
    table.add_row(Text(INTERCEPT), Text("every row"), *cells[-1])
    title = "Scorecard: add the points of one band from each box; above 0 predicts an event"
    console.print(Text(title, "bold"), table, "", sep="\n")
    console.print(Text("To edit the card, paste this into the pipeline file", "bold"))
    console.print(Text(f"{bands_toml(card)}\n"), soft_wrap=True)


def print_performance(run: EvaluationResults, folder: str) -> None:
    console, view = _console(), View.of(run)
    split = view.split
    rows, events = run.manifest["rows"], run.manifest["events"]
    top = run.lift.filter(pl.col("top_fraction").is_in([0.001, 0.01, 0.05, 0.1]), split=split)
    formats = {"top_fraction": ".1%", "events": ",.1f", "captured": ".1%", "precision": ".2%"}
    title = f"Lift on {rows[split]:,} {split} rows with {events[split]:,} events"
    if (entities := run.metrics.filter(split=split)["event_entities"][0]) < events[split]:
        title += f", from {entities:,} entities"
    if view.is_weighted:
        title += ". Below, rows and events are sums of the data's weights"
        formats["events"] = "amount"
    _print(console, title, top, {"model": ""} | formats | {"lift": ".1f"})
    formats = {"model": "", "split": "", "auc": ".3f", "auc_lower": ".3f", "auc_upper": ".3f"}
    formats |= dict.fromkeys(("average_precision", "gini", "ks"), ".3f")
    _print(console, "Ranking", run.metrics, formats)
    if run.grades is not None:
        formats = {"grade": "d", "rows": "amount", "events": "amount", "predicted": ".3%"}
        formats |= {"observed": ".3%", "p_value": ".3f"}
        title = f"Grades of the {split} rows. A small p-value says that the risk is understated"
        _print(console, title, run.grades.filter(split=split), formats)
    if run.comparisons is not None:
        formats = {"model": "", "against": "", "rows": "amount", "auc": ".3f", "against_auc": ".3f"}
        formats |= dict.fromkeys(("difference", "difference_lower", "difference_upper"), "+.3f")
        _print(console, "Against other scores", run.comparisons.filter(split=split), formats)
    console.print(Text(f"Model: {run.manifest['model_id']}"))
    console.print(Text(f"{folder}: {run._location}"), soft_wrap=True)


def print_monitoring(found: Monitoring, limit: float) -> None:
    console, stability = _console(), found.stability
    judged, worst = judged_lines(stability), worst_lines(stability).head(10)
    title = (
        f"{stability['drifted'].sum():,} of {judged.height:,} lines have drifted: their change is "
        f"above {limit}, and beyond chance. The worst period of the worst variables:"
    )
    formats = {
        "period": "",
        "kind": "",
        "variable": "",
        "rows": "amount",
        "psi": ".3f",
        "share": ".2%",
    }
    formats |= {"expected_share": ".2%", "change": ".3f", "p_value": ".1g", "drifted": ""}
    _print(console, title, worst, formats)
    if not found.outcomes.is_empty():
        periods = found.outcomes.filter(periods=1).rename({"first": "period"})
        latest = periods.group_by("model", maintain_order=True).tail(6)
        formats = {
            "model": "",
            "period": "",
            "rows": "amount",
            "events": "amount",
            "predicted": ".2%",
        }
        formats |= {"observed": ".2%", "auc": ".3f", "auc_lower": ".3f", "auc_upper": ".3f"}
        _print(console, "The latest periods whose outcomes have matured", latest, formats)
    console.print(Text(HEADLINES[found.advice], "bold"))
    console.print(Text("\n".join(found.reasons)), soft_wrap=True)
    console.print(Text(f"Report: {found.path}/report.html"), soft_wrap=True)


def print_recalibration(run: RunResults) -> None:
    console, change = _console(), BeforeAndAfter(View.of(run))
    console.print(Text(change.headline(), "bold"))
    lines = [change.gist(), *change.changes()]
    lines += [f"Model: {run.manifest['model_id']}, from {run.manifest['parent']}"]
    console.print(Text("\n".join([*lines, f"Run folder: {run._location}"])), soft_wrap=True)


def _marked(frame: pl.DataFrame, formats: dict[str, str]) -> tuple[pl.DataFrame, dict[str, str]]:
    """Add a column that says which lines were forced, if any was."""
    mark = pl.when("forced").then(pl.lit("yes")).alias("forced")
    return frame.with_columns(mark), formats | ({"forced": ""} if frame["forced"].any() else {})


def _cell(value: object, layout: str) -> str:
    return "" if value is None else show(value, layout) if layout else str(value)


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _LOG_WIDTH, highlight=False)


def _table(formats: Mapping[str, str], lines: box.Box) -> Table:
    table = Table(box=lines, show_edge=False)
    for name, layout in formats.items():
        table.add_column(name, justify="right" if layout else "left", overflow="fold")
    return table


def _cells(row: Sequence[object], formats: Mapping[str, str]) -> list[Text]:
    return [Text(_cell(*each)) for each in zip(row, formats.values(), strict=True)]


def _print(console: Console, title: str, frame: pl.DataFrame, formats: Mapping[str, str]) -> None:
    table = _table(formats, box.SIMPLE_HEAD)
    for row in frame.select(*formats).iter_rows():
        table.add_row(*_cells(row, formats))
    console.print(Text(title, "bold"), table, "", sep="\n")
