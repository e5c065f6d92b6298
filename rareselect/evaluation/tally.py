"""The second pass over every labelled row: count its scores between the events' scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rareselect.runtime import exchange
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.cells import cell_of
from rareselect.stats.isotonic import StepFunction


@dataclass(frozen=True)
class Axis:
    """How one model's scores are counted."""

    edges: Floats
    probability: StepFunction


class Tally(NamedTuple):
    """One model's rows. Each array has the shape (splits, labels, ...)."""

    by_cell: Ints
    by_probability: Ints  # by step of the model's probability


def tally(axes: Mapping[str, Axis], location: str) -> tuple[Tally, ...]:
    scores = exchange.load(location)
    cell = scores["cell"].to_numpy().astype(np.int64)
    tallies = []
    for name, axis in axes.items():
        score = scores[name].to_numpy()
        steps = np.array(axis.probability.cuts)
        tallies.append(
            Tally(*(_count(cell, cell_of(score, e), len(e) + 1) for e in (axis.edges, steps)))
        )
    return tuple(tallies)


def _count(cell: Ints, place: Ints, places: int) -> Ints:
    return np.bincount(cell * places + place, minlength=4 * places).reshape(2, 2, places)
