"""costs.parquet: the cheapest cut-off on the training rows, and what it costs in validation."""

import numpy as np
import polars as pl

from rareselect.evaluation.ranking import from_top
from rareselect.stats.arrays import Floats, Ints

_MISS_COSTS = np.array([1.0, 2, 5, 10, 20, 50, 100, 200, 500, 1000])


def costs(by_cell: Ints, edges: Floats) -> pl.DataFrame:
    """A row is flagged if its score is at least the cut-off. Costs count in false alarms."""
    # Choice k flags cell k and all above it; the last choice flags nothing.
    flagged = np.pad(from_top(by_cell), ((0, 0), (0, 0), (0, 1)))
    alarms, misses = flagged[:, 0], flagged[:, 1, :1] - flagged[:, 1]
    cost = alarms[0] + _MISS_COSTS[:, None] * misses[0]
    # Of equal choices the highest is taken, and that is always at a training event's score.
    chosen = cost.shape[1] - 1 - np.argmin(cost[:, ::-1], axis=1)
    validation = {
        "validation_cost": alarms[1, chosen] + _MISS_COSTS * misses[1, chosen],
        "validation_misses": misses[1, chosen],
        "validation_false_alarms": alarms[1, chosen],
        "validation_cost_without_model": np.minimum(alarms[1, 0], _MISS_COSTS * misses[1, -1]),
    }
    table = pl.DataFrame(
        {
            "miss_cost": _MISS_COSTS,
            "cutoff": np.concatenate([[-np.inf], edges, [np.nan]])[chosen],
            "train_cost": cost.min(axis=1),
        }
        | validation
    )
    return table.with_columns(pl.when(bool(by_cell[1].any())).then(pl.col(*validation)))
