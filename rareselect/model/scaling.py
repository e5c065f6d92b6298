"""A card's points on a bank's scale, where higher is safer."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rareselect.model.card import Card
from rareselect.model.records import Frozen
from rareselect.stats.arrays import Ints


class Scaling(Frozen):
    """`score` stands for `odds` non-events to one event, and `pdo` more points double the odds."""

    score: float
    odds: float
    pdo: float
    points: tuple[int, ...]  # of each of the card's lines, and then of the intercept
    achieved_pdo: float | None = None  # after rounding; an empty card has none

    def total(self, added: NDArray[Any]) -> Ints:
        """Return each row's scaled score, from the points that each rule added: (rules, rows)."""
        total = np.full(added.shape[1], self.points[-1], np.int64)
        for row, points in zip(added, self.points[:-1], strict=True):
            total += (row != 0) * points
        return total


def scaled_total(card: Card, scaling: Scaling | None, totals: ArrayLike) -> Ints | None:
    """Return the scaled score at each total of points.

    It is None without a scale, and where the lines were rounded one by one, since two rows with
    the same total can then differ in their scaled score.
    """
    if scaling is None:
        return None
    *scaled, start = scaling.points
    pairs = [(line.points, each) for line, each in zip(card.lines, scaled, strict=True)]
    unit, step = next((pair for pair in pairs if pair[0]), (1, 0))
    if any(points * step != each * unit for points, each in pairs):
        return None
    return start + (np.asarray(totals, np.int64) - card.intercept) * step // unit
