"""The lift, calibration and metrics tables of one model on one split."""

import numpy as np
import polars as pl

from rareselect.evaluation import ranking
from rareselect.stats.arrays import Floats, Ints

TOP_FRACTIONS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *(np.arange(1, 11) / 10)])

# The paper's bands, with finer ones below 5%, where most of a rare event's rows lie.
_BANDS = np.array(
    [
        *(0, 0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02),
        *(0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7, 0.8, 1),
    ]
)


def lift(by_cell: Ints) -> pl.DataFrame:
    others, events = by_cell
    rows, caught = (
        TOP_FRACTIONS * by_cell.sum(),
        ranking.events_in_top(others, events, TOP_FRACTIONS),
    )
    captured = ranking.share(caught, events.sum())
    return pl.DataFrame(
        {
            "top_fraction": TOP_FRACTIONS,
            "rows": rows,
            "events": caught,
            "captured": captured,
            "precision": caught / rows,
            "lift": captured / TOP_FRACTIONS,
        }
    )


def calibration(by_probability: Ints, probability: Floats) -> pl.DataFrame:
    """As in the paper, the cumulative columns run from the safest band up."""
    band = np.minimum(np.searchsorted(_BANDS, probability, side="right"), len(_BANDS) - 1) - 1
    count = by_probability.sum(axis=0)
    rows, events, expected = (
        np.bincount(band, weights, len(_BANDS) - 1)
        for weights in (count, by_probability[1], count * probability)
    )
    table = pl.DataFrame(
        {
            "lower": _BANDS[:-1],
            "upper": _BANDS[1:],
            "rows": rows.astype(np.int64),
            "events": events.astype(np.int64),
            "predicted": ranking.share(expected, rows),
            "observed": ranking.share(events, rows),
            "cum_rows": np.cumsum(rows).astype(np.int64),
            "cum_captured": ranking.share(np.cumsum(events), events.sum()),
        }
    )
    return table.filter(rows > 0)


def metrics(by_cell: Ints, by_probability: Ints, probability: Floats) -> pl.DataFrame:
    others, events = by_probability
    rows = int(by_cell.sum())
    return pl.DataFrame(
        {
            "rows": rows,
            "events": int(events.sum()),
            "auc": float(ranking.auc(*by_cell)),
            "average_precision": float(ranking.average_precision(*by_cell)),
            "brier": (others @ probability**2 + events @ (1 - probability) ** 2) / rows,
            "log_loss": -(others @ np.log1p(-probability) + events @ np.log(probability)) / rows,
        }
    )
