"""How the scores and inputs were distributed in training, for measuring drift."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareselect.model.model import Model, Reference
from rareselect.model.scoring import MODEL_COLUMNS
from rareselect.runtime.engine import Engine
from rareselect.sample.features import tabulate
from rareselect.sample.parts import Sample
from rareselect.stats.arrays import Floats

_DECILES = np.arange(1, 10) / 10
_MOST_ROWS = 100_000


def with_references(
    engine: Engine, model: Model, sample: Sample, first_period: int, seed: int
) -> Model:
    """Add the distribution on the sample of each score and each feature.

    In the data's first periods every lag is null. Those rows are left out if there are others,
    since no later period will look like them.
    """
    table = tabulate(engine, model.columns, model.features, sample, _MOST_ROWS, seed)
    settled = table.period >= first_period + model.warm_up
    rows = np.flatnonzero(settled) if settled.any() else np.arange(len(settled))
    values = {f.name: column[rows] for f, column in zip(model.features, table.values, strict=True)}
    scores, weight = model.scores(values, len(rows)), table.weight[rows]
    references = (
        *(_reference(kind, MODEL_COLUMNS[kind][0], each, weight) for kind, each in scores.items()),
        *(_reference("input", name, each, weight) for name, each in values.items()),
    )
    return model.model_copy(update={"references": references})


def _reference(kind: Any, name: str, values: NDArray[Any], weight: Floats) -> Reference:
    present = ~np.isnan(values)
    distinct, place = np.unique(values[present], return_inverse=True)
    upper = np.arange(len(distinct))
    if len(distinct) > len(_DECILES) + 1:
        below = np.cumsum(np.bincount(place, weight[present]))
        upper = np.searchsorted(below, _DECILES * below[-1] * (1 - 1e-12))
    # The last bin is open above, and must hold something.
    edges = distinct[np.unique(np.minimum(upper, len(distinct) - 2))] if len(distinct) > 1 else []
    bins = Reference(kind=kind, name=name, edges=tuple(map(float, edges)), shares=())
    shares = np.bincount(bins.bin_of(values), weight, bins.bins) / weight.sum()
    return bins.model_copy(update={"shares": tuple(shares.tolist())})
