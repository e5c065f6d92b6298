"""Each function describes one chart of a run, or returns None if there is nothing to show."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from rareselect.report.periods import pooled_results, pools
from rareselect.report.svg import Chart, ChartAxis, Series
from rareselect.report.view import View, support
from rareselect.report.wording import MODELS, SPLITS, percent

_BLUE, _ORANGE, _GREY, _BLACK = "#1f5fa8", "#c8601a", "#7a838c", "#1c2329"
# Markers differ as well as colours, for a page printed in grey.
LOOKS: dict[str, tuple[str, str]] = dict.fromkeys(MODELS, (_GREY, "^-")) | {
    "scorecard": (_BLUE, "o-"),
    "stepwise": (_ORANGE, "s-"),
    "train": (_GREY, "o--"),
    "validation": (_BLACK, "s-"),
    "add": (_BLUE, "o"),
    "drop": (_ORANGE, "X"),
}
_FEWEST_ROWS = 200  # for a share of nulls
FEWEST_CHARTED = 5  # events, for a band of predicted risk


def gains(view: View) -> Chart | None:
    if not view.models:
        return None
    series = []
    for model in view.models:
        lift = view.rows(view.run.lift, model)
        x, y, lower, upper = _lists(
            lift, "top_fraction", "captured", "captured_lower", "captured_upper"
        )
        series.append(Series(MODELS[model], x, y, *LOOKS[model], interval=(lower, upper)))
    chance = [10 ** (k / 10) for k in range(-30, 1)]
    return Chart(
        "gains",
        "Gains",
        ChartAxis(f"Share of {SPLITS[view.split]} rows, riskiest first", percent, "log"),
        ChartAxis("Share of events caught", percent, includes=(0, 1)),
        [*series, Series("Chance", chance, chance, _GREY, ":")],
    )


def charted_bands(view: View, model: str) -> pl.DataFrame:
    """Return the bands with enough events to place, or else the three that have the most."""
    bands = view.rows(view.run.calibration, model).filter(pl.col("events") > 0)
    events = pl.Series([support(band) for band in bands.iter_rows(named=True)], dtype=pl.Int64)
    return bands.filter(events >= min([FEWEST_CHARTED, *events.top_k(3)]))


def calibration(view: View) -> Chart | None:
    series, rates = [], list[float]()
    for model in view.models:
        columns = "predicted", "observed", "observed_lower", "observed_upper"
        x, y, lower, upper = _lists(charted_bands(view, model), *columns)
        colour, style = LOOKS[model]
        series += [Series(MODELS[model], x, y, colour, style[0], (lower, upper))] * bool(x)
        # The interval of a band with one or two events is too long to set the scale.
        floors = (max(end or 0, (seen or 0) / 4) for end, seen in zip(lower, y, strict=True))
        rates += filter(None, [*x, *y, *upper, *floors])
    if not series:
        return None
    ends = min(rates) / 1.25, max(rates) * 1.25
    steps = (1, 2, 5) if ends[1] / ends[0] < 100 else (1,)
    ticks = [step * 10.0**power for power in range(-12, 1) for step in steps]
    ticks = [tick for tick in ticks if ends[0] <= tick <= ends[1]]
    series.append(Series("Equal", ends, ends, _GREY, ":"))
    across, up = (
        ChartAxis(f"{name} rate", percent, "log", ticks=ticks, limits=ends)
        for name in ("Predicted", "Observed")
    )
    return Chart("calibration", "Observed against predicted", across, up, series)


def loss(view: View) -> Chart | None:
    steps = view.run.steps
    if steps.is_empty():
        return None
    series = _by_split(steps, "step", "loss")
    linear_model = view.run.manifest["pipeline"]["selection"]["model"] == "linear"
    up = ChartAxis("Mean squared error" if linear_model else "Mean log loss")
    return Chart("loss", "Loss by step", _counting("Step", steps.height), up, series)


def entry(view: View) -> Chart | None:
    steps = view.run.steps.drop_nulls("t").with_columns(pl.col("t").abs())
    if steps.is_empty():
        return None
    x, y = _lists(steps, "step", "threshold")
    series = [Series("Threshold", x, y, _GREY, "_-")]
    for action, label in (("add", "Added"), ("drop", "Dropped")):
        x, y = _lists(steps.filter(action=action), "step", "t")
        series += [Series(label, x, y, *LOOKS[action])] if x else []
    across, up = _counting("Step", max(steps["step"])), ChartAxis("Size of t", includes=[0])
    return Chart("entry", "Each step's t against its threshold", across, up, series)


def frontier(view: View) -> Chart | None:
    cards = view.run.frontier
    if cards.height < 2:
        return None
    series = _by_split(cards, "size", "auc")
    x, y = _lists(cards.filter("chosen"), "size", f"{view.split}_auc")
    series += [Series("This card", x, y, _ORANGE, "D")] if x else []
    across = _counting(f"{view.card_unit.capitalize()}s on the card", max(cards["size"]))
    return Chart("frontier", "AUC by size of card", across, ChartAxis("AUC"), series)


def period_rates(view: View) -> Chart:
    lines = pooled_results(view, view.models[0])
    observed, lower, upper = _lists(lines, "observed", "observed_lower", "observed_upper")
    seen = Series("Observed", range(lines.height), observed, _BLACK, "D", (lower, upper))
    up = ChartAxis("Event rate", percent, includes=[0])
    return _period_chart(view, "rates", up, [*_by_period(view, "predicted"), seen])


def period_auc(view: View) -> Chart:
    """Shade only the leading model's interval, since two would hide each other."""
    lead, *others = _by_period(view, "auc")
    lower, upper = _lists(pooled_results(view, view.models[0]), "auc_lower", "auc_upper")
    series = [replace(lead, interval=(lower, upper)), *others]
    return _period_chart(view, "auc", ChartAxis("AUC", includes=(0.5, 1)), series)


def counts_first_events(view: View) -> bool:
    """Say whether only an entity's first event labels rows, so that later ones are not drawn."""
    outcome = view.model.data.outcome
    return bool(outcome.horizon) and not outcome.recurring


def data_counts(view: View) -> Chart:
    """Show the entities and the events, each as a share of its busiest period's."""
    table, series = view.run.data_periods, []
    events = ("First events", "first_events") if counts_first_events(view) else ("Events", "events")
    for label, column, look in (
        ("Entities", "entities", "validation"),
        (*events, "stepwise"),
    ):
        most = max(table[column].max(), 1)
        shares = (table[column] / most).to_list()
        series.append(
            Series(f"{label} (100% is {most:,})", range(table.height), shares, *LOOKS[look])
        )
    up = ChartAxis("Share of the busiest period", percent, includes=[0])
    across = _periods(view, table["period"].to_list())
    return Chart("data", "Entities and events by period", across, up, series)


def data_nulls(view: View) -> Chart | None:
    """Show the columns whose share of nulls varies most, if any varies."""
    table, share = view.run.data_nulls, pl.col("null_share")
    mean = pl.col("nulls").sum() / pl.col("rows").sum()
    spread = (pl.col("rows") * (share - mean) ** 2).sum() / pl.col("rows").sum()
    varying = table.group_by("column").agg(spread=spread).filter(pl.col("spread") > 1e-4)
    names = varying.sort("spread", "column", descending=[True, False])["column"][:3]
    series = []
    for name, look in zip(names, LOOKS.values(), strict=False):
        lines = table.filter(pl.col("column") == name).with_row_index("place")
        if lines["rows"].lt(_FEWEST_ROWS).any():
            pool = pl.Series(pools(lines["rows"].to_list(), _FEWEST_ROWS, most=lines.height))
            lines = lines.group_by(pool, maintain_order=True).agg(
                pl.col("place").mean(), null_share=mean
            )
        label = name if len(name) <= 16 else name[:15] + "\N{HORIZONTAL ELLIPSIS}"
        x, y = _lists(lines, "place", "null_share")
        series.append(Series(label.lstrip("_"), x, y, *look))
    across = _periods(view, view.run.data_periods["period"].to_list())
    up = ChartAxis("Null", percent, includes=[0])
    return Chart("data-nulls", "Nulls by period", across, up, series) if series else None


def _periods(view: View, times: Sequence[object], title: str = "Period") -> ChartAxis:
    return period_axis(list(map(view.time, times)), title)


def period_axis(times: Sequence[str], title: str = "Period") -> ChartAxis:
    """Place the periods at 0, 1, 2 and so on."""
    labels: dict[float, str] = dict(enumerate(times))
    room = min(8, 50 // (max(map(len, labels.values())) + 2))  # an axis fits 50 characters
    ticks = range(0, len(times), -(-len(times) // max(room, 2)))
    ends = (-0.05 * len(times), 1.05 * len(times) - 1)
    return ChartAxis(title, lambda place: labels.get(place, ""), "integer", ends, ticks)


def _period_chart(view: View, name: str, up: ChartAxis, series: list[Series]) -> Chart:
    """Draw a divider after the last training period."""
    lines = pooled_results(view, view.models[0])
    training = lines.filter(split="train").height
    divider = training - 0.5 if 0 < training < lines.height else None
    title = "First period of each pool" if (lines["periods"] > 1).any() else "Period"
    across = _periods(view, lines["period"].to_list(), title)
    return Chart(name, f"{up.title} by period", across, up, series, divider)


def _by_period(view: View, column: str) -> list[Series]:
    values = {model: pooled_results(view, model)[column].to_list() for model in view.models}
    return [Series(MODELS[m], range(len(y)), y, *LOOKS[m]) for m, y in values.items()]


def _by_split(table: pl.DataFrame, across: str, figure: str) -> list[Series]:
    lines = {split: table[f"{split}_{figure}"] for split in ("train", "validation")}
    return [
        Series(SPLITS[split].capitalize(), table[across].to_list(), y.to_list(), *LOOKS[split])
        for split, y in lines.items()
        if y.is_not_null().any()
    ]


def _lists(table: pl.DataFrame, *columns: str) -> list[list[float | None]]:
    return [table[column].to_list() for column in columns]


def _counting(title: str, last: int) -> ChartAxis:
    return ChartAxis(title, scale="integer", includes=(0.5, last + 0.5))
