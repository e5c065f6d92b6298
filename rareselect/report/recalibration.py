"""The sentences, tables and charts that show a recalibration's before and after."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from rareselect.evaluation.tables import band_of
from rareselect.report.charts import LOOKS, charted_bands
from rareselect.report.svg import Chart, ChartAxis, Series
from rareselect.report.table import OBSERVED, Cell, HtmlTable, cell, tabulate
from rareselect.report.view import Row, View
from rareselect.report.wording import MODELS, counted, percent, rate, rates

_ROWS = {"labelled": "labelled row", "at_risk": "row", "training": "training row"}


def _mean(column: str | pl.Expr) -> pl.Expr:
    return pl.col("rows").dot(column) / pl.col("rows").sum()


_MEANS = {"before": _mean("probability_before"), "after": _mean("probability")}


@dataclass(frozen=True)
class BeforeAndAfter:
    """Reads recalibration.parquet, and the manifest's account of the fit."""

    view: View

    @property
    def record(self) -> dict[str, Any]:
        return dict(self.view.run.manifest["recalibration"])

    @property
    def has_outcomes(self) -> bool:
        """Say whether the run's tables measure the new model on the rows it was refitted to."""
        return self.record["rate"] is None

    @property
    def models(self) -> list[str]:
        """The predictors that rank, with the card first, or else the one that leads."""
        return list(self.view.models) or [self.view.model.lead.name]

    def cells(self, name: str) -> pl.DataFrame:
        table: pl.DataFrame = self.view.run.recalibration
        return table.filter(pl.col("rows") > 0, model=name)

    def totals(self, name: str) -> Row:
        return self.cells(name).select(pl.col("rows", "events").sum(), **_MEANS).row(0, named=True)

    def headline(self) -> str:
        line = self.totals(self.models[0])
        return f"From {rate(line['before'], 1000)} to {rate(line['after'], 1000)}"

    def gist(self) -> str:
        line, periods = self.totals(self.models[0]), self.record["periods"]
        rows = counted(line["rows"], _ROWS[self.record["rows"]])
        rows += " at risk" * (self.record["rows"] == "at_risk")
        rows += f" in {' to '.join(dict.fromkeys(periods))}" if periods else ""
        aim = "their event rate" if self.has_outcomes else "the rate that was asked for"
        return f"That is the mean probability of {rows}, before and after. It now equals {aim}."

    def changes(self) -> Iterator[str]:
        """Say how each predictor's probabilities were changed."""
        for name in self.models:
            fit, title = self.record["fits"][name], MODELS[name].lower()
            if fit["slope"] == 1:
                text = f"The {title}'s odds are multiplied by {math.exp(fit['intercept']):.3g}."
                text += " The outcomes show no fault in its slope." * self.record["refitted"]
            else:
                text = (
                    f"The {title}'s log-odds become {fit['intercept']:.3f} + {fit['slope']:.3f} "
                    f"times the old ones, since risk rose {'more' if fit['slope'] > 1 else 'less'} "
                    "steeply with its score than it predicted."
                )
            bent = " The outcomes bend away from that line, so its steps were drawn towards them."
            yield text + bent * fit["reshaped"]

    @property
    def regraded(self) -> float:
        """The share of the rows whose grade has changed."""
        moved = _mean((pl.col("grade") != pl.col("grade_before")).cast(pl.Float64))
        return float(self.cells(self.view.model.lead.name).select(moved).item())

    def overall(self) -> HtmlTable:
        def loss(name: str, column: str) -> str:
            risk, events = pl.col(column), pl.col("events")
            total = events.dot(risk.log()) + (pl.col("rows") - events).dot((1 - risk).log())
            return f"{self.cells(name).select(-total / pl.col('rows').sum()).item():.5f}"

        columns: dict[str, Cell] = {"Model": lambda row: MODELS[row["model"]]}
        columns |= {f"Mean {n}": _rate_cell(n, 1000) for n in _MEANS}
        if self.has_outcomes:
            columns |= {
                "Observed": lambda row: rate(row["events"] / row["rows"], 1000),
                "Log loss before": lambda row: loss(row["model"], "probability_before"),
                "Log loss after": lambda row: loss(row["model"], "probability"),
            }
        return tabulate([self.totals(n) | {"model": n} for n in self.models], columns, ["Model"])

    def _bands(self, name: str) -> pl.DataFrame:
        """Group the cells as calibration.parquet does, and add its counts if it has these rows."""
        cells = self.cells(name)
        band = pl.Series("band", band_of(cells["probability"].to_numpy()))
        bands = cells.group_by(band, maintain_order=True)
        lines = bands.agg(pl.col("rows").sum(), **_MEANS).with_row_index("place", 1)
        if not self.has_outcomes:
            return lines
        measured = self.view.rows(self.view.run.calibration, name)
        return measured.hstack(lines.select("place", *_MEANS))

    def bands(self, name: str) -> HtmlTable:
        lines = self._bands(name)
        columns: dict[str, Cell] = {"Band": cell("place"), "Rows": cell("rows", "amount")}
        columns |= {"Share": lambda row: rate(row["rows"] / lines["rows"].sum())}
        columns |= {"Events": cell("events", "amount")} if self.has_outcomes else {}
        columns |= {when.capitalize(): _rate_cell(when) for when in _MEANS}
        return tabulate(lines, columns | (OBSERVED if self.has_outcomes else {}))

    def chart(self, name: str) -> Chart | None:
        """Draw both probabilities along the rows, from the safest to the riskiest band."""
        lines = self._bands(name)
        if lines.height < 2:
            return None
        x, before, after = range(1, lines.height + 1), *(lines[n].to_list() for n in _MEANS)
        series = [
            Series("Before", x, before, *LOOKS["train"]),
            Series("After", x, after, *LOOKS[name]),
        ]
        floor, top = min(*before, *after) / 1.5, max(*before, *after)
        if self.has_outcomes:
            shown = pl.col("lower").is_in(charted_bands(self.view, name)["lower"].implode())
            seen = lines.filter(shown)
            limits = seen["observed_lower"].clip(floor).to_list(), seen["observed_upper"].to_list()
            marks = seen["place"].to_list(), seen["observed"].to_list()
            series.append(Series("Observed", *marks, LOOKS["validation"][0], "D", limits))
            top = max([top, *limits[1]])
        across = ChartAxis("Band of risk", scale="integer", includes=(0.5, lines.height + 0.5))
        up = ChartAxis("Probability", percent, "log", limits=(floor, top * 1.3))
        return Chart(f"recalibration-{name}", MODELS[name], across, up, series)

    def grades(self) -> HtmlTable:
        """Show each grade's share and mean probability before and after, and its new horizons."""
        grades, lead = self.view.model.grades, self.view.model.lead
        assert grades, "the model has grades"
        cells, limits = self.cells(lead.name), grades.limits(lead.calibration)
        shares, scores = cells["rows"] / cells["rows"].sum(), cells["lower"].to_numpy()

        def mean(grade: str, values: Any) -> Cell:
            def figure(row: Row) -> str:
                rows = (cells["rows"] * (cells[grade] == row["grade"])).to_numpy()
                return rate(np.average(values, weights=rows) if rows.any() else None)

            return figure

        def held(grade: str) -> Cell:
            return lambda row: rate(float(shares.filter(cells[grade] == row["grade"]).sum()))

        columns: dict[str, Cell] = {"Grade": cell("grade")}
        if grades.scale:
            columns |= {
                "Probability": lambda row: rates(*limits[row["grade"] - 1 : row["grade"] + 1]),
                "Share before": held("grade_before"),
            }
        columns |= {
            "Share after" if grades.scale else "Share": held("grade"),
            "Risk before": mean("grade_before", cells["probability_before"].to_numpy()),
            "Risk after": mean("grade", cells["probability"].to_numpy()),
        }
        for horizon, risk in list(grades.horizons.items())[-6:]:
            columns[f"Within {counted(horizon, self.view.unit)}"] = mean("grade", risk(scores))
        return tabulate([{"grade": k + 1} for k in range(grades.count)], columns)


def _rate_cell(column: str, events: float = 100) -> Cell:
    return lambda row: rate(row[column], events)
