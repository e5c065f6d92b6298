"""Count the labelled rows in the cells between the events' scores, which ranks them exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import polars.selectors as cs

from rareselect.errors import PipelineError
from rareselect.evaluation.clusters import BlockClusters
from rareselect.evaluation.order import (
    OrderStatistic,
    RankSearch,
    Values,
    order_statistics,
    task_shares,
)
from rareselect.evaluation.tables import PeriodSums
from rareselect.model.model import Model
from rareselect.panel.blocks import PendingBlock
from rareselect.panel.calendar import Calendar
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange
from rareselect.runtime.budget import MemoryBudget
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.intervals import ClusterSums, cluster_sums
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.placements import LineCells, RankedRows
from rareselect.stats.ranking import (
    MOST_SCORES,
    CellFinder,
    cell_edges,
    cell_of,
    from_top,
    representatives,
    share,
)
from rareselect.stats.weights import add_counts_to, weighted_counts

GROUPS = 40  # of entities, for the jackknife
_MOST_COUNTS = 2**18  # of a split and label, by group or period; beyond, neighbouring cells merge
_BYTES_PER_EVENT = 250
_ROUNDING = 1e-4  # of a row: the error that makes 0.07 * 100 exceed 7 is far less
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
    events_above: Floats  # (splits, periods, cells): the share of its events that outrank a cell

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
    """One model's rows, as counts or else as sums of the data's weights.

    The first two axes of each array except `within` and `clusters` are the split and the label.
    """

    by_cell: Floats
    by_probability: Floats  # by step of the model's probability
    by_group: Floats  # by random group of entities, and then by cell
    by_period: Floats  # by period, and then by cell
    expected: Floats  # the sum of probabilities by period
    within: Floats  # the non-events, by cell of `ScoreAxis.within`
    seen: Floats  # the count by cell, whatever the weights
    by_period_group: Floats  # by period, and then by group
    placements: Floats  # the same shape: the sums of the rows' placements within their periods
    clusters: Floats  # (fields, splits, periods): the `ClusterSums` of each period

    def periods(self, split: int) -> PeriodSums:
        sums = self.by_period, self.expected, self.by_period_group, self.placements
        by_cell, expected, by_group, placements = (each[split] for each in sums)
        clusters = ClusterSums(*self.clusters[:, split])
        return PeriodSums(by_cell, expected, by_group, placements, clusters)

    def top_starts(self, split: int, fractions: Floats) -> tuple[Floats, float]:
        """Return the rows that lie below each top fraction, and a bound on their rounding error."""
        rows = self.by_cell[split].sum()
        return rows - fractions * rows, float(_ROUNDING * rows / self.seen[split].sum())


def require_event_room(events: int, budget: MemoryBudget) -> None:
    """Raise `PipelineError` if the scores of so many event rows cannot be gathered in one place."""
    if events > (most := max(_ALWAYS_ROOM, budget.usable // _BYTES_PER_EVENT)):
        raise PipelineError(
            f"At least {events:,} rows are labelled as events, and compute.memory_limit has room "
            f"for {most:,}. Use fewer periods, or {budget.advice(events * _BYTES_PER_EVENT)}."
        )


def with_weights(scores: pl.DataFrame, block: Block) -> pl.DataFrame:
    """Put the data's weights, if it has any, beside the scores of a block's chosen rows."""
    weight = block.data_weights
    return scores if weight is None else scores.with_columns(weight=weight)


def weights_of(scores: pl.DataFrame) -> Floats | None:
    """Return the weights that `with_weights` added, or None."""
    return scores["weight"].to_numpy() if "weight" in scores else None


def save_scores(
    pending: PendingBlock,
    block: Block,
    cell: np.ndarray,
    scores: pl.DataFrame,
    stem: str = "scores",
) -> ScoreFile:
    """Save the chosen rows' scores. `cell` is 2 * split + label, and -1 skips a row."""
    group = (block.chosen("key") % GROUPS).astype(np.uint8)
    rows = scores.with_columns(cell=cell, group=group, period=block.chosen("period"))
    cluster = BlockClusters.of(block).cluster.astype(np.uint32)
    rows = with_weights(rows.with_columns(cluster=cluster), block)
    location = f"{pending.scratch}/{stem}-{pending.number}.arrow"
    narrow = [c.shrink_dtype() if c.dtype == pl.Int64 else c for c in rows.filter(cell >= 0)]
    exchange.save(location, pl.DataFrame(narrow))
    return ScoreFile(location, rows.filter((cell > 0) & (cell % 2 == 1)))


def load_scores(location: str) -> pl.DataFrame:
    """Return what `save_scores` saved, with its whole numbers as wide as they were."""
    return exchange.load(location).with_columns(
        (cs.signed_integer() - cs.by_name("cell")).cast(pl.Int64)
    )


def tally(
    engine: Engine, model: Model, files: Sequence[ScoreFile], calendar: Calendar
) -> dict[str, tuple[ScoreAxis, Tally]]:
    """Count each model's rows in the cells that its events' scores and its cut-offs make."""
    events = pl.concat([file.events for file in files], rechunk=False)
    axes = _axes(model, events, calendar)
    shares = task_shares([file.location for file in files])
    counts = engine.sum(partial(_tally, axes, calendar), shares, "Counting")
    return {
        name: (axis, _with_event_placements(counted, axis, events, name, calendar))
        for (name, axis), counted in zip(axes.items(), counts, strict=True)
    }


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
        for split in np.flatnonzero(counted.seen.any(axis=(1, 2))).tolist():
            rows, seen = counted.by_cell[split].sum(axis=0), counted.seen[split].sum(axis=0)
            reached, (starts, error) = np.cumsum(rows), counted.top_starts(split, fractions)
            for k, rank in enumerate((starts + error).tolist()):
                cell = np.searchsorted(reached, rank, side="right")
                count, low, high = int(seen[cell]), float(lows[cell]), float(highs[cell])
                if low == high:  # an event's score
                    below, tied = float(reached[cell] - rows[cell]), float(rows[cell])
                    found[name, split, k] = OrderStatistic(low, below, tied, count)
                else:
                    searches[name, split, k] = RankSearch((name, split), rank, count, low, high)
    read = partial(_by_split, {name for name, _, _ in searches})
    locations = [file.location for file in files]
    answers = order_statistics(engine, read, locations, list(searches.values()))
    found |= zip(searches, answers, strict=True)
    cuts = dict[tuple[str, int], list[OrderStatistic]]()
    for (name, split, _), cut in sorted(found.items()):
        cuts.setdefault((name, split), []).append(cut)
    return cuts


def _by_split(names: set[str], location: str) -> dict[tuple[str, int], Values]:
    rows, series = load_scores(location), dict[tuple[str, int], Values]()
    weight, splits = weights_of(rows), rows["cell"].to_numpy() // 2
    for split in (0, 1):
        inside = splits == split
        mass = None if weight is None else weight[inside]
        series |= {(n, split): Values(rows[n].to_numpy()[inside] * 1.0, mass) for n in names}
    return series


def _axes(model: Model, events: pl.DataFrame, calendar: Calendar) -> dict[str, ScoreAxis]:
    periods = np.unique(_split_periods(events))
    axes, line = {}, np.searchsorted(periods, _split_periods(events))
    for name, probability in model.calibrations.items():
        cutoffs = [
            c.cutoff for c in model.baseline.cutoffs if c.model == name and c.cutoff is not None
        ]
        scores = events[name].cast(pl.Float64).to_numpy()
        edges = cell_edges(np.concatenate([cutoffs, representatives(scores, MOST_SCORES)]))
        within = LineCells.of(
            RankedRows(scores, line, line, weights_of(events)), len(periods) + 1, edges
        )
        place, cell, width = _period_cells(events, name, edges, calendar)
        counts = weighted_counts(
            place * width + cell, weights_of(events), 2 * len(calendar) * width
        )
        counts = counts.reshape(2, len(calendar), width)
        above = share(from_top(counts) - counts / 2, counts.sum(axis=2, keepdims=True))
        axes[name] = ScoreAxis(edges, probability, periods, within, above)
    return axes


def _merged(cell: Ints, cells: int, lines: int) -> tuple[Ints, int]:
    """Merge neighbouring cells until so many lines of them fit. Also return how many are left."""
    merged = -(-cells * lines // _MOST_COUNTS)
    return cell if merged == 1 else cell // merged, -(-cells // merged)


def _period_cells(
    events: pl.DataFrame, name: str, edges: Floats, calendar: Calendar
) -> tuple[Ints, Ints, int]:
    """Return each event's line (by split, then period), its cell, and the cells of a line."""
    split = events["cell"].to_numpy().astype(np.int64) // 2
    line = split * len(calendar) + calendar.place(events["period"].to_numpy())
    return line, *_merged(cell_of(events[name].to_numpy(), edges), len(edges) + 1, len(calendar))


def _with_event_placements(
    counted: Tally, axis: ScoreAxis, events: pl.DataFrame, name: str, calendar: Calendar
) -> Tally:
    """Add the events' placements, which are known only once every non-event has been counted."""
    line, cell, width = _period_cells(events, name, axis.edges, calendar)
    others, weight = counted.by_period[:, 0].reshape(-1, width), weights_of(events)
    outranked = share(others.cumsum(axis=1) - others / 2, others.sum(axis=1, keepdims=True))
    values = outranked[line, cell] * (1 if weight is None else weight)
    sums = np.bincount(line * GROUPS + events["group"].to_numpy(), values, len(others) * GROUPS)
    placements = counted.placements.copy()
    placements[:, 1] = sums.reshape(2, -1, GROUPS)
    return counted._replace(placements=placements)


def _split_periods(rows: pl.DataFrame) -> Floats:
    return np.asarray(2.0 * rows["period"].to_numpy() + rows["cell"].to_numpy() // 2)


def _tally(
    axes: Mapping[str, ScoreAxis], calendar: Calendar, locations: list[str]
) -> tuple[Tally, ...]:
    counters: dict[str, _Counter] = {}
    known = cell_edges(next(iter(axes.values())).event_periods)
    for location in locations:
        scores = load_scores(location)
        rows = _Rows.of(scores, calendar, known)
        for name, axis in axes.items():
            if name not in counters:
                counters[name] = _Counter(axis, rows, scores.height * len(locations))
            counters[name].add(scores[name].to_numpy(), rows)
    return tuple(counter.tally() for counter in counters.values())


class _Rows(NamedTuple):
    """Where each row of a file is counted, whichever model scores it."""

    kind: Ints  # 2 * split + label
    group: Ints  # by kind, and then by group
    period: Ints  # by kind, and then by line of the calendar
    period_group: Ints  # by kind, line of the calendar and group
    split_period: Ints  # by split, and then by line of the calendar
    others: Ints  # the positions of the non-events
    line: Ints  # each non-event's line of `ScoreAxis.within`
    weight: Floats | None
    by_period_group: Floats  # of `Tally`
    clusters: Floats  # of `Tally`

    @classmethod
    def of(cls, scores: pl.DataFrame, calendar: Calendar, known: Floats) -> Self:
        """`known` are the `cell_edges` of `ScoreAxis.event_periods`."""
        names, periods = ("cell", "group", "cluster"), len(calendar)
        kind, group, cluster = (scores[name].to_numpy().astype(np.int64) for name in names)
        when, weight = calendar.place(scores["period"].to_numpy()), weights_of(scores)
        period, split_period = kind * periods + when, (kind >> 1) * periods + when
        period_group, others = period * GROUPS + group, np.flatnonzero(kind & 1 == 0)
        place = cell_of(_split_periods(scores).take(others), known)
        counts = weighted_counts(period_group, weight, 4 * periods * GROUPS)
        sums = cluster_sums(split_period, 2 * periods, kind & 1, cluster, cluster, weight)
        return cls(
            kind=kind,
            group=kind * GROUPS + group,
            period=period,
            period_group=period_group,
            split_period=split_period,
            others=others,
            line=np.where(place & 1, place >> 1, len(known) // 2),
            weight=weight,
            by_period_group=counts.reshape(2, 2, periods, GROUPS),
            clusters=sums.reshape(-1, 2, periods),
        )


class _Counter:
    """Adds up one model's `Tally` in place, so that a file's cost does not grow with the events."""

    def __init__(self, axis: ScoreAxis, first: _Rows, rows: int) -> None:
        """`first` are the rows of the first file, and `rows` is about how many will come."""
        self._axis, self._rates = axis, np.array(axis.probability.values)
        self._cell, self._step, self._within = (
            CellFinder(np.asarray(edges), rows)
            for edges in (axis.edges, axis.probability.cuts, axis.within.bounds)
        )
        cells, periods = len(axis.edges) + 1, first.clusters.shape[-1]
        counts = partial(np.zeros, dtype=first.by_period_group.dtype)
        by_cell = counts((2, 2, cells))
        self._sums = Tally(
            by_cell=by_cell,
            by_probability=counts((2, 2, len(self._rates))),
            by_group=counts((2, 2, GROUPS, _merged(np.zeros(0, int), cells, GROUPS)[1])),
            by_period=counts((2, 2, periods, axis.events_above.shape[-1])),
            expected=np.zeros((2, 2, periods)),
            within=counts(len(axis.within.events)),
            seen=by_cell if first.weight is None else np.zeros(by_cell.shape, np.int64),
            by_period_group=np.zeros_like(first.by_period_group),
            placements=np.zeros(first.by_period_group.shape),
            clusters=np.zeros_like(first.clusters),
        )

    def add(self, score: Floats, rows: _Rows) -> None:
        axis, sums, weight = self._axis, self._sums, rows.weight
        cell, step, cells = self._cell(score), self._step(score), len(axis.edges) + 1

        def weighted(values: Floats) -> Floats:
            return values if weight is None else values * weight

        add_counts_to(sums.by_cell, place := rows.kind * cells + cell, weight)
        if weight is not None:
            add_counts_to(sums.seen, place, None)
        add_counts_to(sums.by_probability, rows.kind * len(self._rates) + step, weight)
        add_counts_to(sums.expected, rows.period, weighted(self._rates.take(step)))
        merged, width = _merged(cell, cells, GROUPS)
        add_counts_to(sums.by_group, rows.group * width + merged, weight)
        merged, width = _merged(cell, cells, sums.expected.shape[-1])
        add_counts_to(sums.by_period, rows.period * width + merged, weight)
        above = axis.events_above.take(rows.split_period * width + merged)
        add_counts_to(sums.placements, rows.period_group, weighted(above))
        within = self._within(axis.within.keys(rows.line, cell.take(rows.others)))
        add_counts_to(sums.within, within, None if weight is None else weight.take(rows.others))
        sums.by_period_group[...] += rows.by_period_group
        sums.clusters[...] += rows.clusters

    def tally(self) -> Tally:
        return self._sums
