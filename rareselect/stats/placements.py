"""Exact AUCs of many sets of rows at once, and the paired difference between two scores.

Each set of rows is a line of some table. An event's placement is the share of its line's non-events
that it outranks, and a non-event's is the share of the events that outrank it. The AUC is the mean
of either. Its variance comes from their sums by cluster, so no scores are ever merged.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rareselect.stats.arrays import Flags, Floats, Ints
from rareselect.stats.intervals import share_interval, t_quantile
from rareselect.stats.ranking import MOST_SCORES, cell_edges, cell_of, representatives, share

TOP = 0.05  # the share of a line's rows that is reviewed
GROUPS = 256  # that the clusters are dealt into
_FEWEST_QUANTILES = 1024  # of a line
_SLICE_ROWS = 2**18


class RankedRows(NamedTuple):
    """Rows of one label, each with its score, its line, its cluster's group and its weight."""

    score: Floats
    line: Ints
    group: Ints
    weight: Floats | None = None


class NonEventSums(NamedTuple):
    """The non-events' sums for the AUC and its variance. They add up over any blocks of rows."""

    by_cell: Floats
    rows: Floats  # (lines, groups)
    placements: Floats  # (lines, groups)


class AucNoise(NamedTuple):
    """How much each line's AUC depends on which clusters were seen."""

    shifts: Floats  # (lines, groups): what the AUC would lose without each group
    independent_events: Floats
    freedom: Ints

    @classmethod
    def of(cls, auc: Floats, rows: Iterable[Floats], placements: Iterable[Floats]) -> Self:
        """Take the sums by line and group, first of the non-events and then of the events."""
        others, events = rows
        shifts = [
            share(sums - auc[:, None] * n, n.sum(axis=1, keepdims=True) - n)
            for n, sums in zip((others, events), placements, strict=True)
        ]
        groups = np.minimum(np.count_nonzero(others, axis=1), np.count_nonzero(events, axis=1))
        independent = share(events.sum(axis=1) ** 2, np.square(events).sum(axis=1))
        return cls(np.sum(shifts, axis=0), independent, groups - 1)

    def interval(self, auc: Floats) -> tuple[Floats, Floats]:
        variance = np.square(self.shifts).sum(axis=1)
        return share_interval(auc, variance, self.freedom, self.independent_events)


@dataclass(frozen=True)
class LineCells:
    """The cells that each line's own events cut its scores into, one line after another."""

    edges: Floats  # of the cells of `stats.ranking`, for the events of all lines
    bounds: Floats  # between these cells, on an axis that repeats those for each line
    starts: Ints  # each line's first cell
    events: Floats

    @classmethod
    def of(cls, events: RankedRows, lines: int, edges: Floats | None = None) -> Self:
        """Cut the lines at their events, or at quantiles of them where they are very many.

        Rows in one cell of any given `edges` count as tied.
        """
        if edges is None:
            edges = cell_edges(_with_own_cells(events.score, events.line, lines))
        firsts = np.arange(lines, dtype=np.float64) * (len(edges) + 1)
        keys = firsts[events.line]
        keys += _cells_in_order(events.score, edges)
        own = _with_own_cells(keys, events.line, lines)
        bounds = np.unique(np.concatenate([firsts, own, own + 1]))[1:]
        counts = np.bincount(_cells_in_order(keys, bounds), events.weight, len(bounds) + 1)
        return cls(edges, bounds, cell_of(firsts, bounds), counts.astype(np.float64))

    def keys(self, line: Ints, cell: Ints) -> Floats:
        """Return rows' places on the axis of `bounds`, given their cells between `edges`."""
        return np.asarray(line * (len(self.edges) + 1.0) + cell)

    def find(self, rows: RankedRows) -> Ints:
        """Return each row's cell."""
        keys: Floats = np.multiply(rows.line, len(self.edges) + 1.0)
        keys += _cells_in_order(rows.score, self.edges)
        return _cells_in_order(keys, self.bounds)

    def by_line(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts)

    def spread(self, values: Floats) -> Floats:
        """Give each cell its line's value."""
        return np.repeat(values, np.diff(self.starts, append=len(self.events)))

    def below(self, counts: Floats) -> Floats:
        """Return the count in the lower cells of each cell's line."""
        before = np.cumsum(counts) - counts
        return before - self.spread(before[self.starts])

    def wins(self, others: Floats) -> Floats:
        """Return the pairs in each line whose event outranks its non-event. A tie is half."""
        return self.by_line(self.events * (self.below(others) + others / 2))

    def outranked(self, counts: Floats) -> Floats:
        """Return the share of its line's `counts` that a row in each cell outranks."""
        return share(self.below(counts) + counts / 2, self.spread(self.by_line(counts)))

    @cached_property
    def _events_above(self) -> Floats:
        return 1 - self.outranked(self.events)

    def count(self, others: RankedRows) -> NonEventSums:
        cell, lines = self.find(others), len(self.starts)
        return NonEventSums(
            np.bincount(cell, others.weight, len(self.events)).astype(np.float64),
            _by_group(others, lines, np.ones(len(cell))),
            _by_group(others, lines, self._events_above[cell]),
        )


@dataclass(frozen=True)
class LineRanking:
    """How well one score ranks each line."""

    rows: Floats
    events: Floats
    auc: Floats
    noise: AucNoise
    caught: Floats  # the events in the top of the line
    in_top: Floats  # each event's chance of being there, when a tie is broken at random

    @classmethod
    def of(cls, cells: LineCells, events: RankedRows, others: NonEventSums) -> Self:
        lines, cell = len(cells.starts), cells.find(events)
        positives, negatives = cells.by_line(cells.events), cells.by_line(others.by_cell)
        auc = share(cells.wins(others.by_cell), positives * negatives)
        group_events = _by_group(events, lines, np.ones(len(cell)))
        placements = _by_group(events, lines, cells.outranked(others.by_cell)[cell])
        noise = AucNoise.of(auc, (others.rows, group_events), (others.placements, placements))
        counts, rows = cells.events + others.by_cell, positives + negatives
        inside = cells.below(counts) + counts - cells.spread((1 - TOP) * rows)
        chance = np.clip(np.nan_to_num(share(inside, counts)), 0, 1)
        caught = cells.by_line(chance * cells.events)
        return cls(rows, positives, auc, noise, caught, chance[cell])

    def interval(self) -> tuple[Floats, Floats]:
        """Return the 95% limits of each AUC."""
        return self.noise.interval(self.auc)


def paired(ours: LineRanking, theirs: LineRanking, events: RankedRows) -> dict[str, Floats]:
    """Compare two scores of the same rows, and return the figures of comparisons.parquet by line.

    Both scores break their ties by one lottery, so a score gains nothing on itself.
    """
    difference, lines = ours.auc - theirs.auc, len(ours.auc)
    variance = np.square(ours.noise.shifts - theirs.noise.shifts).sum(axis=1)
    half = t_quantile(ours.noise.freedom) * np.sqrt(variance)
    change = ours.in_top - theirs.in_top
    return {
        "rows": ours.rows,
        "events": ours.events,
        "auc": ours.auc,
        "against_auc": theirs.auc,
        "difference": difference,
        "difference_lower": np.maximum(difference - half, -1),
        "difference_upper": np.minimum(difference + half, 1),
        "events_gained": _by_group(events, lines, np.maximum(change, 0)).sum(axis=1),
        "events_lost": _by_group(events, lines, np.maximum(-change, 0)).sum(axis=1),
    }


def compare_scores(
    label: Flags,
    score: Floats,
    against: Floats,
    cluster: NDArray[np.integer],
    weight: Floats | None = None,
) -> dict[str, float]:
    """Return one line of comparisons.parquet, for rows that are in memory and may be a sample.

    `cluster` is each row's cluster, as a number or a hash. `weight` is 1 over the row's chance of
    being in the sample. A figure that is undefined is NaN.
    """
    is_event, group = np.asarray(label, bool), (cluster % GROUPS).astype(np.int64)

    def rows(values: Floats, chosen: Flags) -> RankedRows:
        weights = None if weight is None else weight[chosen]
        return RankedRows(values[chosen] * 1.0, 0 * group[chosen], group[chosen], weights)

    def ranking(values: Floats) -> LineRanking:
        cells = LineCells.of(events := rows(values, is_event), 1)
        return LineRanking.of(cells, events, cells.count(rows(values, ~is_event)))

    figures = paired(ranking(score), ranking(against), rows(score, is_event))
    return {name: float(values[0]) for name, values in figures.items()}


def _cells_in_order(values: Floats, edges: Floats) -> Ints:
    """Return each value's cell. Each slice is sorted first, as a search in order is much faster."""
    cells = np.empty(len(values), np.int64)
    for start in range(0, len(values), _SLICE_ROWS):
        some = values[start : start + _SLICE_ROWS]
        order = np.argsort(some)
        cells[start + order] = cell_of(some[order], edges)
    return cells


def _with_own_cells(values: Floats, line: Ints, lines: int) -> Floats:
    """Return the events' values that get a cell each: all of them, or else evenly spaced ones."""
    if len(values) <= MOST_SCORES:
        return values
    most, ends = max(_FEWEST_QUANTILES, MOST_SCORES // lines), np.cumsum(np.bincount(line))
    by_line = np.split(values[np.argsort(line)], ends[:-1])
    return np.concatenate([representatives(each, most) for each in by_line])


def _by_group(rows: RankedRows, lines: int, values: Floats) -> Floats:
    weighted = values if rows.weight is None else values * rows.weight
    sums = np.bincount(rows.line * GROUPS + rows.group, weighted, lines * GROUPS)
    return sums.reshape(lines, GROUPS).astype(np.float64)
