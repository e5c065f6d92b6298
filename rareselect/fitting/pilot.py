"""Risk sampling: each non-event is kept with a chance in proportion to its pilot risk."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl

from rareselect.features.compute import Calculator
from rareselect.features.definitions import columns_of
from rareselect.model.model import Stepwise
from rareselect.panel.gather import Delivery, gather
from rareselect.panel.index import Panel
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.sample.draw import InclusionProbabilities, Request
from rareselect.sample.split import TRAIN
from rareselect.source.dataset import Partition
from rareselect.source.values import Column
from rareselect.stats.arrays import Floats, Ints

_FLOOR = 0.25  # of the uniform rate: no weight is more than four times the uniform one
# The pilot's log-odds are rounded to a grid, so that counts over the grid settle the chances.
_GRID = np.linspace(-30, 2, 257)


def risk_chances(
    engine: Engine,
    partitions: Sequence[Partition],
    panel: Panel,
    request: Request,
    pilot: Stepwise,
    columns: Mapping[str, Column],
    folder: str,
) -> InclusionProbabilities:
    """Set the chances so that as many non-events are expected as uniform sampling keeps."""
    read = columns_of(pilot.features)
    deliveries = gather(engine, partitions, panel.buckets, read, f"{folder}/scratch")
    files = tuple(f"{folder}/grades-{delivery.bucket}.arrow" for delivery in deliveries)
    work = partial(_grade, request, pilot, columns)
    counts = engine.sum(work, list(zip(deliveries, files, strict=True)), "Scoring the pilot")
    store.remove(f"{folder}/scratch")

    def chances(log_factor: float) -> Floats:
        return np.clip(np.exp(_GRID + log_factor), _FLOOR * request.rate, 1)

    low, high = -40.0, 40.0
    for _ in range(60):
        middle = (low + high) / 2
        too_few = counts @ chances(middle) < request.rate * counts.sum()
        low, high = (middle, high) if too_few else (low, middle)
    return InclusionProbabilities(files, tuple(chances(high).tolist()))


def _grade(
    request: Request, pilot: Stepwise, columns: Mapping[str, Column], order: tuple[Delivery, str]
) -> Ints:
    """Save each training row's place on the grid, and count the non-events at each place."""
    delivery, location = order
    block = delivery.load()
    rows = np.flatnonzero(request.splitter.assign(block.index) == TRAIN)
    values = Calculator(block, columns, rows).by_name(pilot.features)
    grade = np.zeros(block.index.height, np.uint16)
    grade[rows] = np.searchsorted(_GRID[:-1], pilot.score(values, len(rows)))
    exchange.save(location, pl.DataFrame({"grade": grade}))
    non_events = rows[block.index["label"].to_numpy()[rows] == 0]
    return np.bincount(grade[non_events], minlength=len(_GRID))
