"""The set of cards that the MIP searches, and the rows whose outcome varies within it."""

from dataclasses import dataclass

import numpy as np

from rareselect.scorecard.loss import ZeroOneLoss
from rareselect.scorecard.problem import Problem, Solution, merge_rows
from rareselect.stats.arrays import Floats, Ints

# The most distinct rows for a MIP over every card, and for one over a neighbourhood.
_WHOLE_ROWS = 300
_NEIGHBOURHOOD_ROWS = 120
_FREE_TERMS = 8


@dataclass(frozen=True)
class Box:
    """Bounds on each term's points and on the intercept. `whole` if they cut off no best card."""

    low: Ints
    high: Ints
    intercepts: tuple[int, int]
    whole: bool


@dataclass(frozen=True)
class OpenRows:
    """The distinct rows that some cards of a box flag and others do not.

    A row's total is `points @ columns + offset + intercept`.

    Attributes:
        columns: Shape (terms, rows), zero for the terms that the box fixes.
        offset: Shape (rows,), the points from those terms.
        least, most: Shape (rows,), bounds on the total within the box.
        miss, alarm: Shape (rows,), the costs of not flagging and of flagging.
        settled_miss, settled_alarm: The costs of all other rows.
        whole_totals: Whether totals are whole numbers, so that "above 0" is "at least 1".
    """

    columns: Floats
    offset: Floats
    least: Floats
    most: Floats
    miss: Floats
    alarm: Floats
    settled_miss: float
    settled_alarm: float
    whole_totals: bool


def _score_range(columns: Floats, low: Ints, high: Ints) -> tuple[Floats, Floats]:
    above, below = np.maximum(columns, 0), np.minimum(columns, 0)
    return above.T @ low + below.T @ high, above.T @ high + below.T @ low


def open_rows(problem: Problem[ZeroOneLoss], box: Box) -> OpenRows:
    """Set aside the rows that the box settles, and merge those that it cannot tell apart."""
    free = box.low < box.high
    offset = problem.total(np.where(free, 0, box.low))
    whole_totals = bool(problem.is_whole[free].all())
    if whole_totals:
        offset = np.ceil(offset)
    least, most = _score_range(problem.columns[free], box.low[free], box.high[free])
    least, most = least + offset + box.intercepts[0], most + offset + box.intercepts[1]
    rows = np.flatnonzero((least <= 0) & (most > 0))
    keys = [
        problem.columns[term, rows] > 0 if problem.is_flag[term] else problem.columns[term, rows]
        for term in np.flatnonzero(free)
    ]
    first, merged = merge_rows([offset[rows], *keys], len(rows))
    kept, loss = rows[first], problem.loss
    return OpenRows(
        columns=problem.columns[:, kept] * free[:, None],
        offset=offset[kept],
        least=least[kept],
        most=most[kept],
        miss=np.bincount(merged, loss.miss[rows]).astype(np.float64),
        alarm=np.bincount(merged, loss.alarm[rows]).astype(np.float64),
        settled_miss=float(loss.miss @ (most <= 0)),
        settled_alarm=float(loss.alarm @ (least > 0)),
        whole_totals=whole_totals,
    )


def choose_box(problem: Problem[ZeroOneLoss], start: Solution) -> Box:
    """Return every card if the rows are few, else a neighbourhood of `start` with few open rows.

    The neighbourhood frees terms in turn, the card's own first: fully if that opens few enough
    rows, else by one step each way.
    """
    allowed = problem.allowed
    lowest = np.where(problem.signs > 0, 0, -allowed.largest)
    highest = np.where(problem.signs < 0, 0, allowed.largest)
    if problem.columns.shape[1] <= _WHOLE_ROWS:
        least, most = _score_range(problem.columns, lowest, highest)
        intercepts = (-int(np.ceil(most.max())), 1 - int(np.floor(least.min())))
        return Box(lowest, highest, intercepts, whole=True)

    reach = min(allowed.largest, 10) if problem.is_whole.all() else 1
    intercepts = (start.intercept - reach, start.intercept + reach)
    box = Box(start.points, start.points, intercepts, whole=False)
    down = np.maximum(lowest, allowed.step(start.points, -1))
    up = np.minimum(highest, allowed.step(start.points, 1))
    for term in np.argsort(start.points == 0, kind="stable")[: 2 * _FREE_TERMS]:
        chosen = np.arange(len(lowest)) == term
        for low, high in ((lowest, highest), (down, up)):
            wider = Box(
                np.where(chosen, low, box.low), np.where(chosen, high, box.high), intercepts, False
            )
            if len(open_rows(problem, wider).offset) <= _NEIGHBOURHOOD_ROWS:
                box = wider
                break
        if (box.low < box.high).sum() == _FREE_TERMS:
            break
    return box
