"""Find the value at a given rank among the rows of many files, exactly and with no global sort."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Floats, Ints

_MOST_TASKS = 64
_MOST_GATHERED = 2**16
_BINS = 1024


@dataclass(frozen=True)
class RankSearch:
    """Seeks the value that has `rank` values before it, in ascending order, in one series.

    It is known to be from `low` to `high`, where at most `rows` values are.
    """

    series: Hashable
    rank: int
    rows: int
    low: float = -np.inf
    high: float = np.inf

    @property
    def grid(self) -> Floats:
        """The ascending starts of the bins that narrow the search. The first is `low`."""
        if not np.isfinite([self.low, self.high]).all():
            return np.array([self.low])
        step = np.linspace(0, 1, _BINS)
        between = np.clip(self.low * (1 - step) + self.high * step, self.low, self.high)
        return np.unique(between)


class OrderStatistic(NamedTuple):
    """A value, and how many values are below it and equal to it."""

    value: float
    below: int
    tied: int


def task_shares(locations: Sequence[str]) -> list[Sequence[str]]:
    """Deal files to a bounded number of tasks, for work whose result is large."""
    return [locations[start::_MOST_TASKS] for start in range(min(len(locations), _MOST_TASKS))]


def order_statistics(
    engine: Engine,
    read: Callable[[str], Mapping[Any, Floats]],
    locations: Sequence[str],
    searches: Sequence[RankSearch],
) -> list[OrderStatistic]:
    """Answer each search. `read` returns one file's part of each series, with no NaN.

    Each pass narrows every range, until its values are all equal or few enough to gather.
    """
    found, unsettled = dict[int, OrderStatistic](), dict(enumerate(searches))
    while unsettled:
        looks = engine.sum(partial(_look, read, list(unsettled.values())), task_shares(locations))
        for (number, search), (below, seen) in zip(list(unsettled.items()), looks, strict=True):
            outcome = _narrowed(search, below, np.sort(np.concatenate(seen)))
            if isinstance(outcome, OrderStatistic):
                found[number] = outcome
                del unsettled[number]
            else:
                unsettled[number] = outcome
    return [found[number] for number in range(len(searches))]


def _look(
    read: Callable[[str], Mapping[Any, Floats]], searches: list[RankSearch], locations: list[str]
) -> tuple[tuple[Ints, list[Floats]], ...]:
    """Count the values below each point of a grid, and keep those in range, or else their ends."""
    points = [np.append(each.grid, np.nextafter(each.high, np.inf)) for each in searches]
    looks = [(np.zeros(len(each), np.int64), list[Floats]()) for each in points]
    for location in locations:
        series = {name: np.sort(values) for name, values in read(location).items()}
        for search, grid, (below, seen) in zip(searches, points, looks, strict=True):
            places = np.searchsorted(series[search.series], grid)
            inside = series[search.series][places[0] : places[-1]]
            below += places
            is_kept = search.rows <= _MOST_GATHERED or len(inside) < 2
            seen.append(inside.copy() if is_kept else inside[[0, -1]])
    return tuple(looks)


def _narrowed(search: RankSearch, below: Ints, seen: Floats) -> OrderStatistic | RankSearch:
    if seen[0] == seen[-1]:
        return OrderStatistic(float(seen[0]), int(below[0]), int(below[-1] - below[0]))
    if len(seen) == below[-1] - below[0]:
        value = seen[search.rank - below[0]]
        lower, tied = int(below[0] + (seen < value).sum()), int((seen == value).sum())
        return OrderStatistic(float(value), lower, tied)
    at, grid = int(np.searchsorted(below, search.rank, side="right")) - 1, search.grid
    high = np.nextafter(grid[at + 1], -np.inf) if at + 1 < len(grid) else search.high
    rows = int(below[at + 1] - below[at])
    return replace(search, rows=rows, low=max(grid[at], seen[0]), high=min(high, seen[-1]))
