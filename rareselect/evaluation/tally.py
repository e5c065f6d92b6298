"""Count the scores between the events' scores, in a second pass over every labelled row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.errors import PipelineError
from rareselect.evaluation.order import OrderStatistic, RankSearch, order_statistics, task_shares
from rareselect.model.model import Model
from rareselect.panel.blocks import PendingBlock
from rareselect.panel.calendar import Calendar
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange
from rareselect.runtime.budget import MemoryBudget
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.placements import LineCells, RankedRows
from rareselect.stats.ranking import MOST_SCORES, cell_edges, cell_of, representatives, share

_GROUPS = 40  # of entities, for the jackknife
_MOST_COUNTS = 2**18  # of a split and label, by group or period; beyond, neighbouring cells merge
_BYTES_PER_EVENT = 250
_ALWAYS_ROOM = 10**6  # events, under any limit


@dataclass(frozen=True)
class ScoreFile:
    """The file of one block's scores, and its rows that are events."""

    location: str
    events: pl.DataFrame


@dataclass(frozen=True)
class ScoreAxis:
    """The edges between which one model's scores are counted, and their probabilities.

    `within` ranks each period of each split apart. Its last line is for the periods with no event.
    """

    edges: Floats
    probability: StepFunction
    event_periods: Floats  # the distinct values of 2 * period + split among the events
    within: LineCells

    def auc_within_periods(self, counted: "Tally", split: int) -> float:
        """Return the share of its own period's non-events that an event outranks, on average.

        Weighing periods by their pairs would hide the thin ones, which may hold many of the events.
        """
        cells, others = self.within, counted.within.astype(np.float64)
        events, non_events = cells.by_line(cells.events), cells.by_line(others)
        lines = np.flatnonzero((self.event_periods % 2 == split) & (non_events[:-1] > 0))
        placements = cells.wins(others)[lines] / non_events[lines]
        return float(share(placements.sum(), events[lines].sum()))


class Tally(NamedTuple):
    """One model's rows. The first two axes, but of `within`, are the split and the label."""

    by_cell: Ints
    by_probability: Ints  # by step of the model's probability
    by_group: Ints  # by random group of entities, and then by cell
    by_period: Ints  # by period, and then by cell
    expected: Floats  # the sum of probabilities by period
    within: Ints  # the non-events, by cell of `ScoreAxis.within`


def require_event_room(events: int, budget: MemoryBudget) -> None:
    """Raise `PipelineError` if the scores of so many event rows cannot be gathered in one place."""
    if events > (most := max(_ALWAYS_ROOM, budget.usable // _BYTES_PER_EVENT)):
        raise PipelineError(
            f"At least {events:,} rows are labelled as events, and compute.memory_limit has room "
            f"for {most:,}. Use fewer periods, or {budget.advice(events * _BYTES_PER_EVENT)}."
        )


def save_scores(
    pending: PendingBlock, block: Block, cell: np.ndarray, scores: pl.DataFrame
) -> ScoreFile:
    """Save the chosen rows' scores. `cell` is 2 * split + label, and -1 skips a row."""
    group = (block.chosen("key") % _GROUPS).astype(np.uint8)
    rows = scores.with_columns(cell=cell, group=group, period=block.chosen("period"))
    location = f"{pending.scratch}/scores-{pending.number}.arrow"
    exchange.save(location, rows.filter(cell >= 0))
    return ScoreFile(location, rows.filter((cell > 0) & (cell % 2 == 1)))


def tally(
    engine: Engine, model: Model, files: Sequence[ScoreFile], calendar: Calendar
) -> dict[str, tuple[ScoreAxis, Tally]]:
    """Count each model's rows in the cells that its events' scores and its cut-offs make."""
    axes = _axes(model, pl.concat([file.events for file in files], rechunk=False))
    shares = task_shares([file.location for file in files])
    counts = engine.sum(partial(_tally, axes, calendar), shares, "Counting")
    return dict(zip(axes, zip(axes.values(), counts, strict=True), strict=True))


def top_cuts(
    engine: Engine,
    tallies: Mapping[str, tuple[ScoreAxis, Tally]],
    files: Sequence[ScoreFile],
    fractions: Floats,
) -> dict[tuple[str, int], list[OrderStatistic]]:
    """Return the score of the last row in each top fraction, by model and split."""
    searches, found = dict[tuple[str, int, int], RankSearch](), {}
    for name, (axis, counted) in tallies.items():
        lows = np.append(-np.inf, axis.edges)
        highs = np.append(np.nextafter(axis.edges, -np.inf), np.inf)
        for split, rows in enumerate(counted.by_cell.sum(axis=1)):
            reached = np.cumsum(rows)
            ranks = reached[-1] - np.ceil(top_rows(fractions, reached[-1])).astype(np.int64)
            for k, rank in enumerate(ranks.tolist() if reached[-1] else ()):
                cell = np.searchsorted(reached, rank, side="right")
                count, low, high = int(rows[cell]), float(lows[cell]), float(highs[cell])
                if low == high:  # an event's score
                    found[name, split, k] = OrderStatistic(low, int(reached[cell]) - count, count)
                else:
                    searches[name, split, k] = RankSearch((name, split), rank, count, low, high)
    read = partial(_by_split, {name for name, _, _ in searches})
    locations = [file.location for file in files]
    answers = order_statistics(engine, read, locations, list(searches.values()))
    cuts = dict[tuple[str, int], list[OrderStatistic]]()
    for (name, split, _), cut in sorted(
        (found | dict(zip(searches, answers, strict=True))).items()
    ):
        cuts.setdefault((name, split), []).append(cut)
    return cuts


def top_rows(fractions: Floats, rows: int) -> Floats:
    """Return the rows in each top fraction, without the error that makes 0.07 * 100 exceed 7."""
    return np.round(fractions * rows, 4)


def _axes(model: Model, events: pl.DataFrame) -> dict[str, ScoreAxis]:
    periods = np.unique(_split_periods(events))
    axes, line = {}, np.searchsorted(periods, _split_periods(events))
    for name, probability in model.calibrations.items():
        cutoffs = [
            c.cutoff for c in model.baseline.cutoffs if c.model == name and c.cutoff is not None
        ]
        scores = events[name].cast(pl.Float64).to_numpy()
        edges = cell_edges(np.concatenate([cutoffs, representatives(scores, MOST_SCORES)]))
        within = LineCells.of(RankedRows(scores, line, line), len(periods) + 1, edges)
        axes[name] = ScoreAxis(edges, probability, periods, within)
    return axes


def _by_split(names: set[str], location: str) -> dict[tuple[str, int], Floats]:
    rows = exchange.load(location)
    split = rows["cell"].to_numpy() // 2
    return {(name, k): rows[name].to_numpy()[split == k] * 1.0 for name in names for k in (0, 1)}


def _split_periods(rows: pl.DataFrame) -> Floats:
    return np.asarray(2.0 * rows["period"].to_numpy() + rows["cell"].to_numpy() // 2)


def _tally(
    axes: Mapping[str, ScoreAxis], calendar: Calendar, locations: list[str]
) -> tuple[Tally, ...]:
    totals: dict[str, Tally] = {}
    for location in locations:
        scores = exchange.load(location)
        kind, group = (scores[name].to_numpy().astype(np.int64) for name in ("cell", "group"))
        period = calendar.place(scores["period"].to_numpy())
        known = next(iter(axes.values())).event_periods
        place = cell_of(_split_periods(scores), cell_edges(known))
        line = np.where(place & 1, place >> 1, len(known))
        for name, axis in axes.items():
            score = scores[name].to_numpy()
            counts = _count(axis, score, kind, group, period, len(calendar), line)
            before = totals.get(name)
            totals[name] = Tally(*map(np.add, before, counts)) if before else counts
    return tuple(totals.values())


def _count(
    axis: ScoreAxis, score: Floats, kind: Ints, group: Ints, period: Ints, periods: int, line: Ints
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
    is_other = kind & 1 == 0
    return Tally(
        by_cell=count(cell, cells),
        by_probability=count(step, len(rates)),
        by_group=count_within(group, _GROUPS),
        by_period=count_within(period, periods),
        expected=count(period, periods, rates[step]).astype(float),
        within=axis.within.histogram(line[is_other], cell[is_other]),
    )
