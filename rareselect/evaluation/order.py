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


class Values(NamedTuple):
    """Some values of a series, with no NaN. Without weights, each counts once."""

    values: Floats
    weight: Floats | None = None

    def sorted(self) -> "Values":
        weight = None if self.weight is None else self.weight[np.argsort(self.values)]
        return Values(np.sort(self.values), weight)


@dataclass(frozen=True)
class RankSearch:
    """Seeks the value at which the running total of a sorted series' weights passes `rank`.

    Without weights, that value has `rank` others before it. It is known to lie between `low` and
    `high`, and that range holds at most `rows` values.
    """

    series: Hashable
    rank: float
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
    """A value, the total weights of the values below it and equal to it, and how many equal it."""

    value: float
    below: float
    tied: float
    copies: int


def task_shares(locations: Sequence[str]) -> list[Sequence[str]]:
    """Deal files to a bounded number of tasks, for work whose result is large."""
    return [locations[start::_MOST_TASKS] for start in range(min(len(locations), _MOST_TASKS))]


def order_statistics(
    engine: Engine,
    read: Callable[[str], Mapping[Any, Values]],
    locations: Sequence[str],
    searches: Sequence[RankSearch],
) -> list[OrderStatistic]:
    """Answer each search. `read` returns one file's part of each series.

    Each pass narrows every range, until its values are all equal or few enough to gather.
    """
    found, unsettled = dict[int, OrderStatistic](), dict(enumerate(searches))
    while unsettled:
        looks = engine.sum(partial(_look, read, list(unsettled.values())), task_shares(locations))
        for (number, search), (counts, mass, seen) in zip(
            list(unsettled.items()), looks, strict=True
        ):
            outcome = _narrowed(search, counts, mass, Values(*np.hstack(seen)).sorted())
            if isinstance(outcome, OrderStatistic):
                found[number] = outcome
                del unsettled[number]
            else:
                unsettled[number] = outcome
    return [found[number] for number in range(len(searches))]


def _look(
    read: Callable[[str], Mapping[Any, Values]], searches: list[RankSearch], locations: list[str]
) -> tuple[tuple[Ints, Floats, list[Floats]], ...]:
    """Count and weigh the values below each point of each search's grid.

    Also return the values in its range, above their weights. If they may be too many, return only
    each file's lowest and highest.
    """
    points = [np.append(each.grid, np.nextafter(each.high, np.inf)) for each in searches]
    looks = [
        (np.zeros(len(each), np.int64), np.zeros(len(each)), list[Floats]()) for each in points
    ]
    for location in locations:
        series = {name: values.sorted() for name, values in read(location).items()}
        running = {
            name: np.append(0, np.cumsum(each.weight))
            for name, each in series.items()
            if each.weight is not None
        }
        for search, grid, (counts, mass, seen) in zip(searches, points, looks, strict=True):
            values, weight = series[search.series]
            places = np.searchsorted(values, grid)
            counts += places
            mass += places if weight is None else running[search.series][places]
            start, stop = places[0], places[-1]
            is_whole = search.rows <= _MOST_GATHERED or stop - start < 2
            kept = np.arange(start, stop) if is_whole else np.array([start, stop - 1])
            seen.append(np.array([values[kept], 1 + 0 * kept if weight is None else weight[kept]]))
    return tuple(looks)


def _narrowed(
    search: RankSearch, counts: Ints, mass: Floats, seen: Values
) -> OrderStatistic | RankSearch:
    """Return the answer if the last pass settles it, and else the search in a narrower range."""
    (values, weight), inside = seen, int(counts[-1] - counts[0])
    assert weight is not None
    if values[0] == values[-1]:
        return OrderStatistic(float(values[0]), float(mass[0]), float(mass[-1] - mass[0]), inside)
    if len(values) == inside:
        value = values[np.searchsorted(mass[0] + np.cumsum(weight[:-1]), search.rank, "right")]
        below, tied = mass[0] + weight[values < value].sum(), weight[values == value]
        return OrderStatistic(float(value), float(below), float(tied.sum()), len(tied))
    filled, grid = np.flatnonzero(np.diff(counts)), search.grid
    at = filled[np.searchsorted(mass[filled[1:]], search.rank, "right")]
    high = np.nextafter(grid[at + 1], -np.inf) if at + 1 < len(grid) else search.high
    rows = int(counts[at + 1] - counts[at])
    return replace(search, rows=rows, low=max(grid[at], values[0]), high=min(high, values[-1]))
