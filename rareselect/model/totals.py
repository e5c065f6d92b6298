"""A card as a table, and the rows and events at each of its totals."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.model.card import Card
from rareselect.model.characteristics import characteristic
from rareselect.model.model import Model
from rareselect.stats.arrays import Floats
from rareselect.stats.weights import weighted_counts

INTERCEPT = "(intercept)"
_SCORECARD = {
    "rule": pl.String,
    "points": pl.Int64,
    "characteristic": pl.String,
    "rows": pl.Int64,
    "events": pl.Int64,
    "scaled_points": pl.Int64,
    "forced": pl.Boolean,
}


def card_table(card: Card | None) -> pl.DataFrame:
    lines = [(line.text, line.points) for line in card.lines] if card else []
    lines += [(INTERCEPT, card.intercept)] if card else []
    return pl.DataFrame(lines, {"rule": pl.String, "points": pl.Int64}, orient="row")


def scorecard_table(model: Model) -> pl.DataFrame:
    """Return scorecard.parquet. What a card does not have, such as a scale, is null."""
    if not (scorecard := model.scorecard):
        return pl.DataFrame(schema=_SCORECARD)
    table, lines = card_table(scorecard.card), scorecard.card.lines
    names = [characteristic(line, model.catalog) for line in lines]
    given = {each.feature for each in scorecard.card.characteristics} & {*scorecard.forced}
    unknown = [None] * table.height
    columns = {
        "characteristic": [*names, None],
        "rows": [count.rows for count in scorecard.counts],
        "events": [count.events for count in scorecard.counts],
        "scaled_points": scorecard.scaling.points if scorecard.scaling else unknown,
        "forced": [
            text in scorecard.forced or name in given
            for text, name in zip(table["rule"], [*names, None], strict=True)
        ],
    }
    is_weighted = model.data.weight or any((count.rows or 0) % 1 for count in scorecard.counts)
    sums = dict.fromkeys(("rows", "events"), pl.Float64) if is_weighted else {}
    return pl.DataFrame(table.to_dict(as_series=False) | columns, _SCORECARD | sums)


def count_totals(
    totals: NDArray[Any], cell: NDArray[np.int8], weight: Floats | None = None
) -> pl.DataFrame:
    """Count the rows, or sum their weights, by total and by `cell`, which is 2 * split + label."""
    if totals.dtype.kind == "i" and len(totals) and np.ptp(totals) < len(totals):
        low = totals.min()
        distinct, place = np.arange(low, totals.max() + 1), totals - low
    else:
        distinct, place = np.unique(_rounded_up(totals), return_inverse=True)
    counts = weighted_counts(4 * place + cell, weight, 4 * len(distinct)).reshape(-1, 4)
    table = pl.DataFrame({"points": distinct} | {str(k): counts[:, k] for k in range(4)})
    return table.filter(counts.sum(axis=1) > 0)


def add_counts(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts).group_by("points").sum().sort("points")


def first_split(counts: pl.DataFrame) -> pl.DataFrame:
    """Return the rows and events at each total that the first split has."""
    table = counts.select("points", rows=pl.col("0") + pl.col("1"), events="1")
    return table.filter(pl.col("rows") > 0)


def _rounded_up(totals: NDArray[Any]) -> NDArray[Any]:
    """Round totals that need not be whole up to three significant digits, or to hundredths."""
    if totals.dtype.kind == "i":
        return totals
    unit = 10.0 ** np.floor(np.log10(np.maximum(np.abs(totals), 1)))
    return np.ceil(totals * 100 / unit) * unit / 100 + 0.0
