"""The share of the rows at risk that are inside the population, in training and in new data."""

from typing import Self

import numpy as np
import polars as pl

from rareselect.errors import Finding
from rareselect.model.records import Frozen
from rareselect.panel.labels import Population
from rareselect.panel.periods import toml_time
from rareselect.panel.summary import WEIGHTED, DataSummary
from rareselect.stats.arrays import Floats
from rareselect.stats.stability import homogeneity_p, rate_change, stability_index, usual_range

_FAR, _FALSE_ALARMS = 0.25, 0.01


class PopulationShare(Frozen):
    """The share of the training rows at risk that were inside, and its range over the periods.

    Data without the event's columns cannot say who is at risk, so its share is of all its rows.
    It is compared with `usual_unlabelled`, a range that also covers training's share of all rows.
    """

    share: float
    rows: float  # of the largest period, since the periods repeat their entities
    usual: tuple[float, float]
    usual_unlabelled: tuple[float, float]

    @classmethod
    def of(cls, summary: DataSummary) -> Self:
        lines = _lines(summary)
        rows, inside = lines["at_risk"].to_numpy(), lines["at_risk_inside"].to_numpy()
        every, typical = lines["entities"].to_numpy(), lines["typical"].to_numpy()
        usual = usual_range(inside / rows, rows / typical)
        ends = *usual, *usual_range(lines["inside"].to_numpy() / every, every / typical)
        return cls(
            share=inside.sum() / rows.sum(),
            rows=float(lines["largest"].to_numpy().max()),
            usual=usual,
            usual_unlabelled=(min(ends), max(ends)),
        )

    def compare(self, summary: DataSummary, has_event: bool) -> pl.DataFrame:
        """Return the figures of stability.parquet for each period to use that has a row at risk."""
        lines = _lines(summary)
        share = (lines["at_risk_inside"] / lines["at_risk"]).to_numpy()
        expected = np.clip(share, *(self.usual if has_event else self.usual_unlabelled))
        now, then, usual = _bins(share), _bins(np.array([self.share])), _bins(expected)
        size = lines["largest"].to_numpy()[:, None]
        return lines.select(
            "period",
            rows="at_risk",
            psi=stability_index(now, then),
            empty_bin=((now == 0) != (then == 0)).any(axis=1),
            share=share,
            expected_share=expected,
            change=rate_change(now, usual),
            p_value=homogeneity_p(now * size, usual * self.rows),
        )

    def findings(
        self, population: Population, summary: DataSummary, has_event: bool
    ) -> list[Finding]:
        """Warn if no row is inside, or else name the period that is furthest from training."""
        lines = self.compare(summary, has_event)
        far = lines.filter(pl.col("change") > _FAR, pl.col("p_value") * pl.len() < _FALSE_ALARMS)
        inside = f"inside the population, {population.condition}"
        if lines.height and not lines["share"].sum():
            what = f"No row at risk is {inside}"
        elif far.height:
            worst = far.sort("change", maintain_order=True).row(-1, named=True)
            when = "" if worst["period"] is None else f" in {toml_time(worst['period'])}"
            many = "weighted" if summary.is_weighted else f"{worst['rows']:,}"
            what = f"{worst['share']:.1%} of the {many} rows at risk{when} are {inside}"
        else:
            return []
        names = ", ".join(f'"{name}"' for name in population.names)
        message = (
            f"{what}. In training, {self.share:.1%} were. Check the values of {names}: a row in "
            "which the condition is null counts as outside."
        )
        return [Finding("population_share", message)]


def _bins(share: Floats) -> Floats:
    return np.column_stack([1 - share, share])


def _lines(summary: DataSummary) -> pl.DataFrame:
    """Add up the periods to use that have rows at risk, by the lines of the calendar.

    The sums are weighted if the data is. `typical` is the typical weight of a row at risk, and
    `largest` is the effective number of such rows in the line's largest period.
    """
    calendar, periods = summary.calendar, summary.periods
    if summary.is_weighted:
        periods = periods.with_columns(**{name: f"weighted_{name}" for name in WEIGHTED})
    else:
        periods = periods.with_columns(pl.col(WEIGHTED).cast(pl.Int64), squared_weights="at_risk")
    at_risk, squares = pl.col("at_risk"), pl.col("squared_weights")
    used = periods.filter(pl.col("period").is_between(*summary.wanted), at_risk > 0)
    lines = used.group_by(line=pl.Series(calendar.place(used["period"].to_numpy())))
    summed = lines.agg(
        pl.col(WEIGHTED).sum(),
        typical=squares.sum() / at_risk.sum(),
        largest=(at_risk / squares * at_risk).max(),
    ).sort("line")
    return summed.with_columns(calendar.times.gather(summed["line"]))
