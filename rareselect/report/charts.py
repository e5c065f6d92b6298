"""Each function describes one chart of a run, or returns None if there is nothing to show."""

import math

import polars as pl

from rareselect.report.svg import Chart, ChartAxis, Series
from rareselect.report.view import View
from rareselect.report.wording import MODELS, SPLITS, percent, show

_BLUE, _ORANGE, _GREY, _BLACK = "#1f5fa8", "#c8601a", "#7a838c", "#1c2329"
# Markers differ as well as colours, for a page printed in grey.
_LOOKS = {
    "scorecard": (_BLUE, "o-"),
    "stepwise": (_ORANGE, "s-"),
    "train": (_GREY, "o--"),
    "validation": (_BLACK, "s-"),
    "add": (_BLUE, "o"),
    "drop": (_ORANGE, "X"),
}


def gains(view: View) -> Chart | None:
    if not view.models:
        return None
    series = []
    for model in view.models:
        lift = view.rows(view.run.lift, model)
        x, y, lower, upper = _lists(
            lift, "top_fraction", "captured", "captured_lower", "captured_upper"
        )
        series.append(Series(MODELS[model], x, y, *_LOOKS[model], interval=(lower, upper)))
    chance = [10 ** (k / 10) for k in range(-30, 1)]
    return Chart(
        "gains",
        "Gains",
        ChartAxis(f"Share of {SPLITS[view.split]} rows, riskiest first", percent, "log"),
        ChartAxis("Share of events caught", percent, includes=(0, 1)),
        [*series, Series("Chance", chance, chance, _GREY, ":")],
    )


def calibration(view: View) -> Chart | None:
    series = []
    for model in view.models:
        bins = view.rows(view.run.calibration, model).filter(pl.col("events") > 0)
        x, y = _lists(bins, "predicted", "observed")
        series.append(Series(MODELS[model], x, y, _LOOKS[model][0], _LOOKS[model][1][0]))
    if not series:
        return None
    # The diagonal spans whole decades, so each axis has at least two ticks.
    powers = [math.log10(rate) for line in series for rate in (*line.x, *line.y) if rate] or [0]
    last = math.ceil(max(powers))
    ends = [10.0 ** min(math.floor(min(powers)), last - 1), 10.0**last]
    series.append(Series("Equal", ends, ends, _GREY, ":"))
    across, up = (ChartAxis(f"{name} rate", percent, "log") for name in ("Predicted", "Observed"))
    return Chart("calibration", "Calibration", across, up, series)


def loss(view: View) -> Chart | None:
    steps = view.run.steps
    if steps.is_empty():
        return None
    series = _by_split(steps, "step", "loss")
    linear_model = view.run.manifest["pipeline"]["selection"]["model"] == "linear"
    up = ChartAxis("Mean squared error" if linear_model else "Mean log loss")
    return Chart("loss", "Loss by step", _counting("Step", steps.height), up, series)


def entry(view: View) -> Chart | None:
    steps = view.run.steps.with_columns(pl.col("t").abs())
    if steps.is_empty():
        return None
    x, y = _lists(steps, "step", "threshold")
    series = [Series("Threshold", x, y, _GREY, "_-")]
    for action, label in (("add", "Added"), ("drop", "Dropped")):
        x, y = _lists(steps.filter(action=action), "step", "t")
        series += [Series(label, x, y, *_LOOKS[action])] if x else []
    across, up = _counting("Step", steps.height), ChartAxis("Size of t", includes=[0])
    return Chart("entry", "Each step's t against its threshold", across, up, series)


def frontier(view: View) -> Chart | None:
    cards = view.run.frontier
    if cards.is_empty():
        return None
    series = _by_split(cards, "size", "auc")
    x, y = _lists(cards.filter("chosen"), "size", f"{view.split}_auc")
    series += [Series("This card", x, y, _ORANGE, "D")] if x else []
    across = _counting("Rules on the card", max(cards["size"]))
    return Chart("frontier", "AUC by size of card", across, ChartAxis("AUC"), series)


def period_rates(view: View) -> Chart | None:
    series = _by_period(view, "predicted")
    if not series:
        return None
    observed = view.periods(view.models[0])["observed"].to_list()
    series.append(Series("Observed", series[0].x, observed, _BLACK, "^-"))
    return _period_chart(view, "rates", ChartAxis("Event rate", percent, includes=[0]), series)


def period_auc(view: View) -> Chart | None:
    series, up = _by_period(view, "auc"), ChartAxis("AUC", includes=(0.5, 1))
    return _period_chart(view, "auc", up, series) if series else None


def data_counts(view: View) -> Chart:
    """Show the entities and the first events, each as a share of its busiest period's."""
    table, series = view.run.data_periods, []
    for label, column, look in (
        ("Entities", "entities", "validation"),
        ("Events", "first_events", "stepwise"),
    ):
        most = max(table[column].max(), 1)
        shares = (table[column] / most).to_list()
        series.append(
            Series(f"{label} (100% is {most:,})", range(table.height), shares, *_LOOKS[look])
        )
    up = ChartAxis("Share of the busiest period", percent, includes=[0])
    return Chart("data", "Entities and events by period", _periods(table["period"]), up, series)


def data_nulls(view: View) -> Chart | None:
    """Show the columns whose share of nulls varies most, if any varies."""
    table, share = view.run.data_nulls, pl.col("null_share")
    mean = pl.col("nulls").sum() / pl.col("rows").sum()
    spread = (pl.col("rows") * (share - mean) ** 2).sum() / pl.col("rows").sum()
    varying = table.group_by("column").agg(spread=spread).filter(pl.col("spread") > 1e-4)
    names = varying.sort("spread", "column", descending=[True, False])["column"][:3]
    series = [
        Series(name[:18].lstrip("_"), range(len(y)), y, *look)
        for name, look in zip(names, _LOOKS.values(), strict=False)
        for y in [table.filter(pl.col("column") == name)["null_share"].to_list()]
    ]
    up, across = ChartAxis("Null", percent, includes=[0]), _periods(view.run.data_periods["period"])
    return Chart("data-nulls", "Nulls by period", across, up, series) if series else None


def _periods(times: pl.Series) -> ChartAxis:
    """Place the periods at 0, 1, 2 and so on."""
    labels: dict[float, str] = dict(enumerate(map(show, times)))
    ticks = min(6, 44 // (max(map(len, labels.values())) + 2))  # an axis fits 44 characters
    ends = (-0.05 * len(times), 1.05 * len(times) - 1)
    return ChartAxis("Period", lambda place: labels.get(place, ""), "integer", ends, ticks)


def _period_chart(view: View, name: str, up: ChartAxis, series: list[Series]) -> Chart:
    """Draw a divider after the last training period."""
    periods = view.periods(view.models[0])
    training = periods.filter(split="train").height
    divider = training - 0.5 if 0 < training < periods.height else None
    return Chart(name, f"{up.title} by period", _periods(periods["period"]), up, series, divider)


def _by_period(view: View, column: str) -> list[Series]:
    lines = {model: view.periods(model) for model in view.models}
    return [
        Series(MODELS[model], range(rows.height), rows[column].to_list(), *_LOOKS[model])
        for model, rows in lines.items()
        if rows.height
    ]


def _by_split(table: pl.DataFrame, across: str, figure: str) -> list[Series]:
    lines = {split: table[f"{split}_{figure}"] for split in ("train", "validation")}
    return [
        Series(SPLITS[split].capitalize(), table[across].to_list(), y.to_list(), *_LOOKS[split])
        for split, y in lines.items()
        if y.is_not_null().any()
    ]


def _lists(table: pl.DataFrame, *columns: str) -> list[list[float | None]]:
    return [table[column].to_list() for column in columns]


def _counting(title: str, last: int) -> ChartAxis:
    return ChartAxis(title, scale="integer", includes=(0.5, last + 0.5))
