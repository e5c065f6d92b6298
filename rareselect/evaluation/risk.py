"""The card's risk table: the event rate at each total, over every training row."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.stats.isotonic import StepFunction, isotonic


def count_totals(totals: NDArray[Any], cell: NDArray[np.int8]) -> pl.DataFrame:
    """Count rows by total and by `cell`, which is 2 * split + label."""
    if totals.dtype.kind == "i" and len(totals) and np.ptp(totals) < len(totals):
        low = totals.min()
        distinct, place = np.arange(low, totals.max() + 1), totals - low
    else:
        distinct, place = np.unique(_banded(totals), return_inverse=True)
    counts = np.bincount(4 * place + cell, minlength=4 * len(distinct)).reshape(-1, 4)
    table = pl.DataFrame({"points": distinct} | {str(k): counts[:, k] for k in range(4)})
    return table.filter(counts.sum(axis=1) > 0)


def add_counts(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts).group_by("points").sum().sort("points")


def risk_table(counts: pl.DataFrame) -> tuple[pl.DataFrame, StepFunction]:
    """Smooth the training rates so that more points never mean less risk."""
    table = counts.select("points", rows=pl.col("0") + pl.col("1"), events="1")
    table = table.filter(pl.col("rows") > 0)
    points, rows, events = (column.to_numpy().astype(float) for column in table)
    # A total that training never saw takes the risk of the next higher one that it did.
    risk = isotonic(np.nextafter(points[:-1], np.inf), events, rows, certain=False)
    table = table.with_columns(probability=risk(points))
    return table.select("points", "probability", "rows", "events"), risk


def _banded(totals: NDArray[Any]) -> NDArray[Any]:
    """Round totals that need not be whole up to three significant digits, or to hundredths."""
    if totals.dtype.kind == "i":
        return totals
    unit = 10.0 ** np.floor(np.log10(np.maximum(np.abs(totals), 1)))
    return np.ceil(totals * 100 / unit) * unit / 100 + 0.0
