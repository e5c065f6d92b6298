"""The tables and charts of a model's grades and of their term structure.

They take one split's lines of grades.parquet and term_structure.parquet, and nothing of a run.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rareselect.report.svg import Chart, ChartAxis, Series
from rareselect.report.table import OBSERVED, Cell, HtmlTable, cell, tabulate
from rareselect.report.view import Row, support
from rareselect.report.wording import MISSING, percent, rate, rates

LEVEL = 0.05
_MOST_CURVES, _MOST_TABLES = 6, 6
_SHADES = ("#7fb2de", "#3f86c4", "#1f5fa8", "#7a4f9c", "#c8601a", "#9c1f1f")
_MARKS = "osD^vP"


def understated(grades: pl.DataFrame) -> list[int]:
    """Return the grades whose risk is understated, allowing for the number that were tested."""
    tested = grades.drop_nulls("p_value")
    return tested.filter(pl.col("p_value") * tested.height < LEVEL)["grade"].to_list()


def back_test(grades: pl.DataFrame, *, is_scale: bool) -> HtmlTable:
    total, failed = grades["rows"].sum(), understated(grades)
    edge = percent if is_scale else lambda limit: percent(limit) if limit == 1 else rate(limit)

    def note(row: Row) -> str:
        if row["grade"] in failed:
            return "risk understated"
        return "may be understated" if row["rows"] and row["p_value"] < LEVEL else ""

    def p_value(row: Row) -> str:
        value = row["p_value"]
        return MISSING if value is None else "below 0.001" if value < 0.001 else f"{value:.3f}"

    columns: dict[str, Cell] = {
        "Grade": cell("grade"),
        "Probability": lambda row: f"{edge(row['lower'])} to {edge(row['upper'])}",
        "Rows": cell("rows", "amount"),
        "Share": lambda row: rate(row["rows"] / total),
        "Events": cell("events", "amount"),
    }
    if not (grades["events"] == grades["event_entities"]).all():
        columns["Event entities"] = cell("event_entities", ",")
    columns |= {"Predicted": lambda row: rate(row["predicted"], support(row)), **OBSERVED}
    return tabulate(grades, columns | {"p-value": p_value, "Note": note}, ["Note"], note)


def grade_rates(grades: pl.DataFrame) -> Chart | None:
    """Show each grade's rates on a log scale. One with no event has only its interval."""
    held = grades.filter(pl.col("rows") > 0)
    if held.is_empty():
        return None
    grade, predicted, observed, lower, upper = (
        held[name].to_numpy()
        for name in ("grade", "predicted", "observed", "observed_lower", "observed_upper")
    )
    floor, top = min(predicted.min(), observed[observed > 0].min(initial=1)) / 3, upper.max() * 1.3
    limits = np.maximum(lower, floor).tolist(), upper.tolist()
    series = [
        Series("Predicted", grade.tolist(), predicted.tolist(), "#1f5fa8", "o-"),
        Series("Observed", grade.tolist(), observed.tolist(), "#1c2329", "D", limits),
    ]
    across = ChartAxis("Grade", scale="integer", includes=(0.5, grades.height + 0.5))
    up = ChartAxis("Event rate", percent, "log", limits=(floor, max(top, predicted.max() * 1.3)))
    return Chart("grades", "Event rate by grade", across, up, series)


def curves(term_structure: pl.DataFrame, unit: str) -> Chart | None:
    """Draw the predicted curves of a few grades, from the safest to the riskiest."""
    lines = term_structure.drop_nulls("predicted").partition_by("grade")
    if not lines:
        return None
    shown = np.unique(np.linspace(0, len(lines) - 1, _MOST_CURVES).round().astype(int))
    looks = np.linspace(0, _MOST_CURVES - 1, len(shown)).round().astype(int)
    floor, series = float(term_structure["predicted"].drop_nulls().to_numpy().min()) / 3, []
    for line, look in zip((lines[k] for k in shown), looks, strict=True):
        x, colour = line["horizon"].to_list(), _SHADES[look]
        limits = line["observed_lower"].clip(floor).to_list(), line["observed_upper"].to_list()
        predicted, grade = line["predicted"].to_list(), str(line["grade"][0])
        series.append(Series(grade, x, predicted, colour, "-" if len(x) > 1 else "_"))
        series.append(Series("", x, line["observed"].to_list(), colour, _MARKS[look], limits))
    highest = term_structure.select(pl.max_horizontal("predicted", "observed_upper").max()).item()
    horizons = term_structure["horizon"].unique().sort().to_list()
    across = ChartAxis(
        f"{unit.capitalize()}s ahead",
        scale="integer",
        includes=(0, horizons[-1] * 1.05 + 0.2),
        ticks=horizons if len(horizons) <= _MOST_TABLES else (),
    )
    up = ChartAxis("Cumulative risk", percent, "log", limits=(floor, highest * 1.3))
    return Chart("term-structure", "Cumulative risk by grade", across, up, series)


def horizons(term_structure: pl.DataFrame) -> Iterator[tuple[int, HtmlTable]]:
    """Yield a table for each horizon, or for a few of very many."""
    columns: dict[str, Cell] = {
        "Grade": cell("grade"),
        "Still at risk": cell("at_risk", "amount"),
        "Events so far": cell("events", "amount"),
        "Exits so far": cell("exits", "amount"),
        "Predicted": lambda row: rate(row["predicted"]),
        "Observed": lambda row: rate(row["observed"]),
        "95% interval": lambda row: rates(row["observed_lower"], row["observed_upper"]),
        "Note": _miss,
    }
    lines = term_structure.drop_nulls("predicted").sort("horizon", "grade").partition_by("horizon")
    for k in np.unique(np.linspace(0, len(lines) - 1, min(len(lines), _MOST_TABLES)).round()):
        yield lines[int(k)]["horizon"][0], tabulate(lines[int(k)], columns, ["Note"], _miss)


def _miss(row: Row) -> str:
    if row["observed"] is None:
        return ""
    if row["predicted"] < row["observed_lower"]:
        return "predicted too low"
    return "predicted too high" if row["predicted"] > row["observed_upper"] else ""
