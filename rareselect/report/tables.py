"""The saved tables and the manifest, with headings and formatted cells."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from rareselect.panel.labels import EVENT_FATES, EXCLUSIONS
from rareselect.report.view import View
from rareselect.report.wording import MODELS, SPLITS, between, percent, show

LATEST_PERIODS = 24
LONGEST_LIST = 30
_TOPS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.2, 0.5)

Manifest = Mapping[str, Any]
Row = dict[str, Any]
Cell = Callable[[Row], str]


@dataclass(frozen=True)
class HtmlTable:
    """The columns at the places `names` hold text that may wrap, and the rest hold figures."""

    headings: list[str]
    rows: list[list[str]]
    names: tuple[int, ...] = ()


def card(view: View) -> HtmlTable:
    *rules, start = view.run.scorecard.iter_rows()
    lines = [[rule, f"{points:+d}"] for rule, points, *_ in rules]
    return HtmlTable(["Rule", "Points"], [["Start from", f"{start[1]:d}"], *lines], (0,))


def risk(view: View) -> HtmlTable:
    """Neighbouring totals with one probability share a line."""
    totals = view.run.risk
    bands = totals.group_by(pl.col("probability").rle_id().alias("band"), maintain_order=True).agg(
        pl.col("probability").first(),
        pl.col("rows", "events").sum(),
        low=pl.col("points").min(),
        high=pl.col("points").max(),
    )

    def span(row: Row) -> str:
        if totals["points"].dtype.is_float():
            return f"up to {row['high']:,.12g}"
        return " to ".join(dict.fromkeys((str(row["low"]), str(row["high"]))))

    observed = {"Observed": lambda row: show(row["events"] / row["rows"], "rate")}
    columns = {"Total": span, "Risk": _cell("probability", "rate")} | _COUNTS
    return _table(bands, columns if view.is_fitted else columns | observed)


def metrics(view: View) -> HtmlTable:
    columns = {
        "Model": lambda row: MODELS[row["model"]],
        "Split": lambda row: SPLITS[row["split"]],
        **_COUNTS,
        "AUC": _cell("auc", ".3f"),
        "95% interval": _interval("auc", ".3f"),
        "Average precision": _cell("average_precision", ".3f"),
        "Brier": _cell("brier", "#.3g"),
        "Log loss": _cell("log_loss", "#.3g"),
    }
    return _table(view.run.metrics.sort("model", maintain_order=True), columns, (0, 1))


def lift(view: View, model: str) -> HtmlTable:
    columns = {
        "Riskiest": lambda row: percent(row["top_fraction"]),
        "Rows": _cell("rows", ",.0f"),
        "Events": _cell("events", ",.1f"),
        "Event rate": _cell("precision", "rate"),
        "Events caught": _cell("captured", ".1%"),
        "Lift": _cell("lift", ".1f"),
        "95% interval": _interval("lift", ".1f"),
    }
    rows = view.rows(view.run.lift, model)
    return _table(rows.filter(pl.col("top_fraction").is_in(_TOPS)), columns)


def bands(view: View, model: str) -> HtmlTable:
    columns = {
        "Predicted risk": lambda row: f"{percent(row['lower'])} to {percent(row['upper'])}",
        **_COUNTS,
        **_RATES,
        "Rows so far": _cell("cum_rows", ","),
        "Events so far": _cell("cum_captured", ".1%"),
    }
    return _table(view.rows(view.run.calibration, model), columns)


def costs(view: View, model: str) -> HtmlTable:
    def cutoff(row: Row) -> str:
        value = row["cutoff"]
        named = {None: "flag none", float("-inf"): "flag all"}
        return named.get(value) or show(value, "exact" if model == "scorecard" else ".5g")

    rows = view.run.manifest["rows"]
    columns = {
        "Cost of a miss": _cell("miss_cost", ",.0f"),
        "Flag from": cutoff,
        "Training cost": _cell("train_cost", ",.0f"),
    }
    if held_out := next((s for s in ("Validation", "Evaluation") if rows.get(s.lower())), None):
        columns |= {
            f"{held_out} misses": _cell("validation_misses", ","),
            f"{held_out} false alarms": _cell("validation_false_alarms", ","),
            f"{held_out} cost": _cell("validation_cost", ",.0f"),
            "Without a model": _cell("validation_cost_without_model", ",.0f"),
        }
    return _table(view.run.costs.filter(model=model), columns)


def steps(view: View) -> HtmlTable:
    columns = {
        "Step": _cell("step"),
        "Action": _cell("action"),
        "Term": _cell("term"),
        "t": _cell("t", ".2f"),
        "Threshold": _cell("threshold", ".2f"),
        "Training loss": _cell("train_loss", "#.4g"),
        "Validation loss": _cell("validation_loss", "#.4g"),
    }
    return _table(view.run.steps, columns, (2,))


def terms(view: View) -> HtmlTable:
    columns = {
        "Term": _cell("term"),
        "Estimate": _cell("estimate", "#.4g"),
        "Sandwich SE": _cell("se", "#.3g"),
        "Sandwich t": _cell("t", ".1f"),
        "Homoscedastic SE": _cell("se_homoscedastic", "#.3g"),
        "Homoscedastic t": _cell("t_homoscedastic", ".1f"),
    }
    return _table(view.run.terms, columns, (0,))


def recurring(view: View, column: str, heading: str, least: int) -> HtmlTable:
    """Return the names in a list column of the terms that stand in at least `least` terms."""
    uses = Counter(name for names in view.run.terms[column] for name in dict.fromkeys(names))
    lines = [[name, str(count)] for name, count in uses.most_common() if count >= least]
    return HtmlTable([heading, "Terms"], lines, (0,))


def frontier(view: View) -> HtmlTable:
    columns = {
        "Rules": lambda row: f"{'this card: ' if row['chosen'] else ''}{row['size']}",
        "Objective": _cell("objective", ".4f"),
        "AUC": _cell(f"{view.split}_auc", ".3f"),
        "Events caught": _cell(f"{view.split}_captured", ".1%"),
        "False alarms": _cell(f"{view.split}_false_positive_rate", "rate"),
    }
    return _table(view.run.frontier, columns)


def periods(view: View, model: str) -> HtmlTable:
    columns = {
        "Period": _cell("period"),
        "Split": lambda row: SPLITS[row["split"]],
        **_COUNTS,
        **_RATES,
        "AUC": _cell("auc", ".3f"),
        **{f"Lift, top {top}%": _cell(f"lift_top_{top}", ".1f") for top in (1, 5, 10)},
    }
    return _table(view.periods(model).tail(LATEST_PERIODS), columns)


def row_counts(manifest: Manifest) -> HtmlTable:
    counts, events = manifest["rows"], manifest["events"]
    lines = [["Read", show(counts["read"], ","), ""]]
    for reason, count in (entry for entry in manifest["excluded"].items() if entry[1]):
        lines.append([f"Left out: rows that {EXCLUSIONS[reason]}", show(count, ","), ""])
    for split, count in events.items():
        lines.append([f"Left for {SPLITS[split]}", show(counts[split], ","), show(count, ",")])
    if "sample" in counts:
        lines.append(["Sampled from training, to fit", show(counts["sample"], ","), ""])
    return HtmlTable(["", "Rows", "Events"], lines, (0,))


def ignored(manifest: Manifest) -> HtmlTable:
    lines = [[name, reason] for name, reason in manifest["ignored_features"].items()]
    return HtmlTable(["Feature", "Why"], lines[:LONGEST_LIST], (0, 1))


def settings(manifest: Manifest) -> HtmlTable:
    """List the keys as `--set` spells them. A key that is not set is left out."""
    flat: dict[str, Any] = {}
    for section, keys in manifest["pipeline"].items():
        nested = isinstance(keys, dict)
        flat |= {f"{section}.{key}": keys[key] for key in keys} if nested else {section: keys}
    lines = [[k, json.dumps(v, ensure_ascii=False)] for k, v in flat.items() if v is not None]
    return HtmlTable(["Key", "Value"], lines, (0, 1))


def inputs(manifest: Manifest) -> HtmlTable:
    files = manifest["inputs"][:LONGEST_LIST]
    lines = [[file["path"], show(file["rows"], ","), show(file["size"], ",")] for file in files]
    return HtmlTable(["File", "Rows", "Bytes"], lines, (0,))


def _table(
    frame: pl.DataFrame, columns: Mapping[str, Cell], names: tuple[int, ...] = ()
) -> HtmlTable:
    rows = [[cell(row) for cell in columns.values()] for row in frame.iter_rows(named=True)]
    return HtmlTable(list(columns), rows, names)


def _cell(column: str, layout: str = "") -> Cell:
    return lambda row: show(row[column], layout)


def _interval(column: str, layout: str) -> Cell:
    return lambda row: between(row[f"{column}_lower"], row[f"{column}_upper"], layout)


_COUNTS = {"Rows": _cell("rows", ","), "Events": _cell("events", ",")}
_RATES = {"Predicted": _cell("predicted", "rate"), "Observed": _cell("observed", "rate")}


def event_fates(manifest: Manifest) -> HtmlTable:
    counts = manifest["event_rows"].items()
    lines = [
        [f"Those that {EVENT_FATES[fate]}", show(count, ",")] for fate, count in counts if count
    ]
    return HtmlTable(["Rows in which the event happens", "Rows"], lines, (0,))
