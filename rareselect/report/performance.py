"""The tables of how well each model ranks, how well it is calibrated, and what it costs."""

import math
from statistics import NormalDist

import polars as pl

from rareselect.report.periods import pooled_results
from rareselect.report.table import OBSERVED, Cell, HtmlTable, cell, counts, interval, tabulate
from rareselect.report.view import HEADLINE_TOP, Row, View, support
from rareselect.report.wording import MISSING, MODELS, SPLITS, between, percent, rate, show

_TOPS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.2, 0.5)
_Z = NormalDist().inv_cdf(0.975)


def ranking(view: View) -> HtmlTable:
    columns = {
        **_WHOSE,
        **counts(view),
        "AUC": cell("auc", ".3f"),
        "95% interval": interval("auc", ".3f"),
        "Gini": cell("gini", ".3f"),
        "KS": cell("ks", ".3f"),
    }
    if view.model.data.keys.time:
        columns["AUC within periods"] = cell("auc_within_periods", ".3f")
    return _by_model(view, columns)


def losses(view: View) -> HtmlTable:
    columns = {
        **_WHOSE,
        "Average precision": cell("average_precision", ".3f"),
        "Brier score": cell("brier", "#.3g"),
        "Log loss": cell("log_loss", "#.3g"),
    }
    return _by_model(view, columns)


def _by_model(view: View, columns: dict[str, Cell]) -> HtmlTable:
    lines = view.run.metrics.sort("model", maintain_order=True)
    return tabulate(lines, columns, _WHOSE, lambda row: row["split"] == view.split)


_WHOSE: dict[str, Cell] = {
    "Model": lambda row: MODELS[row["model"]],
    "Split": lambda row: SPLITS[row["split"]],
}


def lift(view: View, model: str) -> HtmlTable:
    columns = {
        "Riskiest": lambda row: percent(row["top_fraction"]),
        "Review from": lambda row: review_from(view, row),
        "Rows": cell("rows", view.amount),
        "Events caught": cell("events", view.amount),
        "95% range": interval("events", view.amount),
        "Share of all events": lambda row: rate(row["captured"], support(row)),
        "Event rate": lambda row: rate(row["precision"], support(row)),
        "Lift": cell("lift", ".1f"),
        "95% interval": interval("lift", ".1f"),
        "Rows tied at the cut": lambda row: (
            show(row["tied_rows"], "amount") if row["tied_rows"] else ""
        ),
    }
    rows = view.rows(view.run.lift, model).filter(pl.col("top_fraction").is_in(_TOPS))
    return tabulate(rows, columns, mark=lambda row: row["top_fraction"] == HEADLINE_TOP)


def review_from(view: View, top: Row) -> str:
    """Write the total or score at which a top fraction ends. Older folders did not keep it."""
    if top["cutoff"] is None:
        return ""
    is_whole = view.model.scorecard and view.model.scorecard.card.is_whole
    return show(top["cutoff"], ".0f" if top["model"] == "scorecard" and is_whole else ".5g")


def band_fault(row: Row, margin: float = 1) -> str:
    """Say how a band's exact predicted rate misses its interval, if by over a factor `margin`."""
    if row["observed_lower"] is None or row["observed_upper"] is None:
        return ""
    if row["predicted"] * margin < row["observed_lower"]:
        return "understates risk"
    return "overstates risk" if row["predicted"] > margin * row["observed_upper"] else ""


def calibration(view: View, model: str) -> HtmlTable:
    columns = {
        "Predicted risk": lambda row: f"{percent(row['lower'])} to {percent(row['upper'])}",
        **counts(view),
        "Predicted": lambda row: rate(row["predicted"], support(row)),
        **OBSERVED,
        "Rows so far": cell("cum_rows", "amount"),
        "Events so far": cell("cum_captured", ".1%"),
        "Note": band_fault,
    }
    return tabulate(view.rows(view.run.calibration, model), columns, ["Note"], band_fault)


def costs(view: View, model: str) -> HtmlTable:
    def cutoff(row: Row) -> str:
        value = row["cutoff"]
        named = {None: "flag none", float("-inf"): "flag all"}
        return named.get(value) or show(value, "exact" if model == "scorecard" else ".5g")

    def is_dearer(row: Row) -> bool:
        return bool((row["validation_cost"] or 0) > (row["validation_cost_without_model"] or 0))

    columns = {
        "Cost of a miss": cell("miss_cost", ",.0f"),
        "Flag from": cutoff,
        "Training cost": cell("train_cost", view.amount),
    }
    if view.split != "train":
        columns |= {
            "Misses": cell("validation_misses", "amount"),
            "False alarms": cell("validation_false_alarms", "amount"),
            "Cost": cell("validation_cost", view.amount),
            "95% interval": lambda row: _cost_interval(view, row),
            "Without a model": cell("validation_cost_without_model", view.amount),
            "Note": lambda row: "costs more than no model" * is_dearer(row),
        }
    return tabulate(view.run.costs.filter(model=model), columns, ["Note"], is_dearer)


def _cost_interval(view: View, row: Row) -> str:
    """Combine Wilson's limits for the misses and the false alarms, as Zou and Donner's MOVER does.

    An entity counts as one trial, as if all its rows fared alike, so the interval errs wide.
    """
    if row["cutoff"] in (None, -math.inf):  # the model plays no part
        return MISSING
    split, typical = view.counts[view.split], view.typical_weights(view.split)
    others = split["rows"] - split["events"]
    effective = others / typical.non_event
    parts = (
        (row["miss_cost"], row["validation_misses"], split["events"], support(split)),
        (1, row["validation_false_alarms"], others, min(split["entities"] or effective, effective)),
    )
    below = above = 0.0
    for price, count, total, trials in parts:
        if trials:
            share, shrink = min(count / total, 1), _Z**2 / trials
            centre = (share + shrink / 2) / (1 + shrink)
            half = math.sqrt(shrink * share * (1 - share) + shrink**2 / 4) / (1 + shrink)
            below = math.hypot(below, price * total * (share - centre + half))
            above = math.hypot(above, price * total * (centre + half - share))
    digits = math.floor(math.log10(below + above)) - 1
    unit = 10 ** (digits if view.is_weighted else max(digits, 0))
    lower, upper = max(row["validation_cost"] - below, 0), row["validation_cost"] + above
    return between(math.floor(lower / unit) * unit, math.ceil(upper / unit) * unit, "amount")


def periods(view: View, model: str) -> HtmlTable:
    def span(row: Row) -> str:
        return " to ".join(dict.fromkeys(view.time(row[end]) for end in ("period", "last")))

    lines = pooled_results(view, model)
    has_limits = lines["observed_upper"].is_not_null().any()  # older folders have none
    columns: dict[str, Cell] = {
        "Period": span,
        "Split": lambda row: SPLITS[row["split"]] * view.spans_splits,
        "Rows": cell("rows", "amount"),
        "Events": cell("events", "amount"),
        "Predicted": lambda row: rate(row["predicted"], support(row)),
        "Observed": OBSERVED["Observed"],
        "95% interval": lambda row: OBSERVED["95% interval"](row) if has_limits else "",
        "AUC": cell("auc", ".3f"),
        "AUC's 95% interval": lambda row: interval("auc", ".3f")(row) if has_limits else "",
        **{f"Lift, top {top}%": cell(f"lift_top_{top}", ".1f") for top in (1, 5, 10)},
    }
    return tabulate(lines, columns)


def auc_noise(view: View) -> float | None:
    """Return the median half-width of the intervals of the leading model's AUC by period."""
    lines = pooled_results(view, view.models[0])
    half: float | None = lines.select(
        (pl.col("auc_upper") - pl.col("auc_lower")).median() / 2
    ).item()
    return half
