"""What each chart shows. A chart with nothing to show is None."""

from collections.abc import Sequence

import polars as pl

from rareselect.report.axes import Chart, Series, counting, labelled, linear, log_shares
from rareselect.report.view import View
from rareselect.report.wording import MODELS, SPLITS, percent, show

_BLUE, _ORANGE, _GREY, _BLACK = "#1f5fa8", "#c8601a", "#7a838c", "#1c2329"
# Markers differ as well as colours, for a page printed in grey.
_LOOKS = {
    "scorecard": (_BLUE, "o-"),
    "stepwise": (_ORANGE, "s-"),
    "train": (_GREY, "o--"),
    "validation": (_BLACK, "s-"),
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
        series.append(Series(MODELS[model], x, y, *_LOOKS[model], band=(lower, upper)))
    chance = [10 ** (k / 10) for k in range(-30, 1)]
    return Chart(
        "gains",
        "Gains",
        log_shares(f"Share of {SPLITS[view.split]} rows, riskiest first", chance),
        linear("Share of events caught", [0, 1], percent),
        [*series, Series("Chance", chance, chance, _GREY, ":")],
    )


def calibration(view: View) -> Chart | None:
    series = []
    for model in view.models:
        bands = view.rows(view.run.calibration, model).filter(pl.col("events") > 0)
        x, y = _lists(bands, "predicted", "observed")
        series.append(Series(MODELS[model], x, y, _LOOKS[model][0], _LOOKS[model][1][0]))
    if not series:
        return None
    rates = [rate for line in series for rate in (*line.x, *line.y)]
    across = log_shares("Predicted rate", rates)
    series.append(Series("Equal", across.limits, across.limits, _GREY, ":"))
    return Chart("calibration", "Calibration", across, log_shares("Observed rate", rates), series)


def loss(view: View) -> Chart | None:
    steps = view.run.steps
    if steps.is_empty():
        return None
    series = _by_split(steps, "step", "loss")
    linear_model = view.run.manifest["pipeline"]["selection"]["model"] == "linear"
    up = linear("Mean squared error" if linear_model else "Mean log loss", _heights(series))
    return Chart("loss", "Loss by step", counting("Step", steps.height), up, series)


def entry(view: View) -> Chart | None:
    steps = view.run.steps.with_columns(pl.col("t").abs())
    if steps.is_empty():
        return None
    series = [
        Series("Threshold", steps["step"].to_list(), steps["threshold"].to_list(), _GREY, "_-")
    ]
    for action, label, look in (
        ("add", "Added", (_BLUE, "o")),
        ("drop", "Dropped", (_ORANGE, "X")),
    ):
        x, y = _lists(steps.filter(action=action), "step", "t")
        series += [Series(label, x, y, *look)] if x else []
    across, up = counting("Step", steps.height), linear("Size of t", [0, *_heights(series)])
    return Chart("entry", "Each step's t against its threshold", across, up, series)


def frontier(view: View) -> Chart | None:
    cards = view.run.frontier
    if cards.is_empty():
        return None
    series = _by_split(cards, "size", "auc")
    x, y = _lists(cards.filter("chosen"), "size", f"{view.split}_auc")
    series += [Series("This card", x, y, _ORANGE, "D")] if x else []
    across = counting("Rules on the card", max(cards["size"]))
    return Chart("frontier", "AUC by size of card", across, linear("AUC", _heights(series)), series)


def period_rates(view: View) -> Chart | None:
    series = _by_period(view, "predicted")
    if not series:
        return None
    observed = view.periods(view.models[0])["observed"].to_list()
    series.append(Series("Observed", series[0].x, observed, _BLACK, "^-"))
    return _period_chart(view, "rates", "Event rate", series, shares=True)


def period_auc(view: View) -> Chart | None:
    series = _by_period(view, "auc")
    return _period_chart(view, "auc", "AUC", series, shares=False) if series else None


def _period_chart(view: View, name: str, what: str, series: list[Series], *, shares: bool) -> Chart:
    periods, heights = view.periods(view.models[0]), _heights(series)
    up = linear(what, [0, *heights], percent) if shares else linear(what, [0.5, 1, *heights])
    if 0 < (training := periods.filter(split="train").height) < periods.height:
        series = [*series, Series("", [training - 0.5] * 2, up.limits, _BLACK, ":")]
    across = labelled("Period", [show(period) for period in periods["period"]])
    return Chart(name, f"{what} by period", across, up, series)


def _by_period(view: View, column: str) -> list[Series]:
    lines = {model: view.periods(model) for model in view.models}
    return [
        Series(MODELS[model], range(rows.height), rows[column].to_list(), *_LOOKS[model])
        for model, rows in lines.items()
        if rows.height
    ]


def _by_split(table: pl.DataFrame, across: str, figure: str) -> list[Series]:
    lines = {split: table[f"{split}_{figure}"] for split in SPLITS}
    return [
        Series(SPLITS[split].capitalize(), table[across].to_list(), y.to_list(), *_LOOKS[split])
        for split, y in lines.items()
        if y.is_not_null().any()
    ]


def _lists(table: pl.DataFrame, *columns: str) -> list[list[float | None]]:
    return [table[column].to_list() for column in columns]


def _heights(series: Sequence[Series]) -> list[float | None]:
    return [y for line in series for y in line.y]
