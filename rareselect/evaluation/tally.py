"""The second pass over every labelled row: count its scores between the events' scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rareselect.evaluation.stream import GROUPS, Streamed
from rareselect.panel.calendar import Calendar
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.cells import cell_edges, cell_of
from rareselect.stats.isotonic import StepFunction

_MOST_TASKS = 64  # each returns counts for every event's score
_MOST_COUNTS = 2**18  # of a split and label, by group or period; beyond, neighbouring cells merge


@dataclass(frozen=True)
class Axis:
    """How one model's scores are counted."""

    edges: Floats
    probability: StepFunction


class Tally(NamedTuple):
    """One model's rows. The first two axes of each array are the split and the label."""

    by_cell: Ints
    by_probability: Ints  # by step of the model's probability
    by_group: Ints  # by random group of entities, and then by cell
    by_period: Ints  # by period, and then by cell
    expected: Floats  # the sum of probabilities by period


def tally(
    engine: Engine,
    streamed: Sequence[Streamed],
    probabilities: Mapping[str, StepFunction],
    calendar: Calendar,
) -> dict[str, tuple[Axis, Tally]]:
    """Count the rows of each model that `probabilities` names."""
    axes = {
        name: Axis(cell_edges(np.concatenate([part.event_scores[name] for part in streamed])), rate)
        for name, rate in probabilities.items()
    }
    locations = [part.location for part in streamed]
    shares = [locations[start::_MOST_TASKS] for start in range(min(len(locations), _MOST_TASKS))]
    counts = engine.sum(partial(_tally, axes, calendar), shares, "Counting")
    return dict(zip(axes, zip(axes.values(), counts, strict=True), strict=True))


def _tally(axes: Mapping[str, Axis], calendar: Calendar, locations: list[str]) -> tuple[Tally, ...]:
    totals: dict[str, Tally] = {}
    for location in locations:
        scores = exchange.load(location)
        kind, group = (scores[name].to_numpy().astype(np.int64) for name in ("cell", "group"))
        period = calendar.place(scores["period"].to_numpy())
        for name, axis in axes.items():
            counts = _count(axis, scores[name].to_numpy(), kind, group, period, len(calendar))
            before = totals.get(name)
            totals[name] = Tally(*map(np.add, before, counts)) if before else counts
    return tuple(totals.values())


def _count(axis: Axis, score: Floats, kind: Ints, group: Ints, period: Ints, periods: int) -> Tally:
    def count(place: Ints, places: int, weights: Floats | None = None) -> Ints:
        return np.bincount(kind * places + place, weights, 4 * places).reshape(2, 2, places)

    def count_within(line: Ints, lines: int) -> Ints:
        merged = -(-cells * lines // _MOST_COUNTS)
        width = -(-cells // merged)
        place = line * width + (cell if merged == 1 else cell // merged)
        return count(place, lines * width).reshape(2, 2, lines, width)

    cell, cells = cell_of(score, axis.edges), len(axis.edges) + 1
    step, rates = cell_of(score, np.array(axis.probability.cuts)), np.array(axis.probability.values)
    return Tally(
        by_cell=count(cell, cells),
        by_probability=count(step, len(rates)),
        by_group=count_within(group, GROUPS),
        by_period=count_within(period, periods),
        expected=count(period, periods, rates[step]).astype(float),
    )
