"""Risk sampling, in which a non-event's chance of being kept follows its risk in a pilot model."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.sample.draw import InclusionProbabilities, SamplingPlan, grades_file
from rareselect.sample.split import TRAIN
from rareselect.stats.arrays import Floats, Ints

_FLOOR = 0.25  # of the uniform rate: no weight is more than four times the uniform one
# The pilot's log-odds are rounded to a grid, so that counts over the grid settle the chances.
_GRID = np.linspace(-30, 2, 257)


LogOdds = Callable[[Calculator], Floats]


def inclusion_probabilities(
    engine: Engine, panel: Panel, plan: SamplingPlan, pilot: LogOdds, catalog: Catalog, folder: str
) -> InclusionProbabilities:
    """Make the chances proportional to the pilot's odds, for a sample of the uniform one's size."""
    from scipy.optimize import brentq  # slow to import

    blocks = read_blocks(engine, panel, list(catalog.columns), f"{folder}/scratch")
    files = tuple(grades_file(folder, block.number) for block in blocks)
    work = partial(_grade, plan, pilot, catalog)
    counts = engine.sum(work, list(zip(blocks, files, strict=True)), "Scoring the pilot")
    store.remove(f"{folder}/scratch")

    def chances(log_factor: float) -> Floats:
        return np.clip(np.exp(_GRID + log_factor), _FLOOR * plan.rate, 1)

    # At -40 every chance is at the floor and at 40 every one is 1, so the root lies between.
    root = brentq(lambda x: counts @ chances(x) - plan.rate * counts.sum(), -40, 40, xtol=1e-14)
    return InclusionProbabilities(folder, tuple(chances(root).tolist()))


def _grade(
    plan: SamplingPlan, pilot: LogOdds, catalog: Catalog, order: tuple[PendingBlock, str]
) -> Ints:
    """Save each training row's place on the grid, and count the non-events at each place."""
    pending, location = order
    block = pending.load()
    rows = np.flatnonzero(plan.splitter.assign(block.index) == TRAIN)
    grade = np.zeros(block.index.height, np.uint16)
    grade[rows] = np.searchsorted(_GRID[:-1], pilot(Calculator(block, catalog, rows)))
    exchange.save(location, pl.DataFrame({"grade": grade}))
    non_events = rows[block.index["label"].to_numpy()[rows] == 0]
    return np.bincount(grade[non_events], minlength=len(_GRID))
