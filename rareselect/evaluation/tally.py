"""Count the scores between the events' scores, in a second pass over every labelled row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.model.model import Model
from rareselect.panel.blocks import PendingBlock
from rareselect.panel.calendar import Calendar
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.ranking import cell_edges, cell_of

_GROUPS = 40  # of entities, for the jackknife
_MOST_TASKS = 64  # each returns counts for every event's score
_MOST_COUNTS = 2**18  # of a split and label, by group or period; beyond, neighbouring cells merge


@dataclass(frozen=True)
class ScoreFile:
    """The file of one block's scores, and each model's distinct scores among its events."""

    location: str
    event_scores: dict[str, Floats]


@dataclass(frozen=True)
class ScoreAxis:
    """The edges between which one model's scores are counted, and their probabilities."""

    edges: Floats
    probability: StepFunction


class Tally(NamedTuple):
    """One model's rows. The first two axes of each array are the split and the label."""

    by_cell: Ints
    by_probability: Ints  # by step of the model's probability
    by_group: Ints  # by random group of entities, and then by cell
    by_period: Ints  # by period, and then by cell
    expected: Floats  # the sum of probabilities by period


def save_scores(
    pending: PendingBlock, block: Block, cell: np.ndarray, scores: pl.DataFrame
) -> ScoreFile:
    """Save the chosen rows' scores. `cell` is 2 * split + label, and -1 skips a row."""
    group = (block.chosen("key") % _GROUPS).astype(np.uint8)
    rows = scores.with_columns(cell=cell, group=group, period=block.chosen("period"))
    location = f"{pending.scratch}/scores-{pending.number}.arrow"
    exchange.save(location, rows.filter(cell >= 0))
    events = scores.filter((cell > 0) & (cell % 2 == 1))
    return ScoreFile(location, {each.name: np.unique(each.to_numpy()) * 1.0 for each in events})


def tally(
    engine: Engine, model: Model, files: Sequence[ScoreFile], calendar: Calendar
) -> dict[str, tuple[ScoreAxis, Tally]]:
    """Count each model's rows in the cells that its events' scores and its cut-offs make."""
    axes = {}
    for name, probability in model.probabilities.items():
        cutoffs = [c.cutoff for c in model.cutoffs if c.model == name and c.cutoff is not None]
        scores = np.concatenate([cutoffs, *(file.event_scores[name] for file in files)])
        axes[name] = ScoreAxis(cell_edges(scores), probability)
    locations = [file.location for file in files]
    shares = [locations[start::_MOST_TASKS] for start in range(min(len(locations), _MOST_TASKS))]
    counts = engine.sum(partial(_tally, axes, calendar), shares, "Counting")
    return dict(zip(axes, zip(axes.values(), counts, strict=True), strict=True))


def _tally(
    axes: Mapping[str, ScoreAxis], calendar: Calendar, locations: list[str]
) -> tuple[Tally, ...]:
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


def _count(
    axis: ScoreAxis, score: Floats, kind: Ints, group: Ints, period: Ints, periods: int
) -> Tally:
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
        by_group=count_within(group, _GROUPS),
        by_period=count_within(period, periods),
        expected=count(period, periods, rates[step]).astype(float),
    )
