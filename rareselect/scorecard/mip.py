"""The mixed-integer programs that improve and bound a card, one for each loss."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from rareselect.scorecard.loss import LogisticLoss, ZeroOneLoss
from rareselect.scorecard.problem import Deadline, Problem, Solution, best_of, merge_rows
from rareselect.scorecard.scip import MipResult, Program
from rareselect.stats.arrays import Floats, Ints

# The most distinct rows for a MIP over every card, and for one over a neighbourhood.
_WHOLE_ROWS = 300
_NEIGHBOURHOOD_ROWS = 120
_FREE_TERMS = 8
# The node limit is one of these divided by the number of open rows.
_WHOLE_WORK = 200_000
_NEIGHBOURHOOD_WORK = 15_000
# With fractional totals, the MIP reads "above 0" as "at least this".
_MARGIN = 0.01
# SCIP's tolerances are absolute, so the objective is scaled up to keep c1 above them.
_SCALE = 1e6
# Where the tangents touch, in standard errors.
_TOUCH = np.array([0.4, 0.8, 1.3, 2, 3, 5, 8, 14])
_NEWCOMERS = 4
_TRUST_STEPS = 2
# The node limit is this divided by the number of free terms.
_TANGENT_WORK = 4_000


@dataclass(frozen=True)
class Box:
    """Bounds on the points and the intercept. They are `whole` if they exclude no best card."""

    low: Ints
    high: Ints
    intercepts: tuple[int, int]
    whole: bool


@dataclass(frozen=True)
class OpenRows:
    """The distinct rows that some cards of a box flag and others do not.

    A row's total is `points @ columns + offset + intercept`.
    """

    columns: Floats  # (terms, rows), zero for the terms that the box fixes
    offset: Floats  # (rows,), the points from those terms
    least: Floats  # (rows,), the lowest total within the box
    most: Floats  # (rows,), the highest
    miss: Floats  # (rows,), the cost of not flagging
    alarm: Floats  # (rows,), the cost of flagging
    settled_miss: float  # the cost of the rows that no card flags
    settled_alarm: float  # the cost of those that every card flags
    whole_totals: bool  # whether totals are whole numbers, so that "above 0" is "at least 1"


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
    lowest, highest = problem.limits
    given = None if problem.intercept is None else (problem.intercept, problem.intercept)
    if problem.columns.shape[1] <= _WHOLE_ROWS:
        least, most = _score_range(problem.columns, lowest, highest)
        intercepts = (-int(np.ceil(most.max())), 1 - int(np.floor(least.min())))
        return Box(lowest, highest, given or intercepts, whole=True)

    reach = min(allowed.largest, 10) if problem.is_whole.all() else 1
    intercepts = given or (start.intercept - reach, start.intercept + reach)
    box = Box(start.points, start.points, intercepts, whole=False)
    down = np.maximum(lowest, allowed.step(start.points, -1))
    up = np.minimum(highest, allowed.step(start.points, 1))
    order = np.argsort(start.points == 0, kind="stable")
    for term in order[problem.fixed[order] == 0][: 2 * _FREE_TERMS]:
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


def solve_mip(
    problem: Problem[ZeroOneLoss], box: Box, start: Solution, deadline: Deadline
) -> MipResult:
    """Minimise the 0-1 objective over the cards in `box`, from `start`, which must lie in it.

    This is the program of Ustun, Tracà and Rudin, with an indicator and a big-M for each open row.
    SCIP's card replaces `start` only if it is better once rounded and evaluated again.
    """
    rows = open_rows(problem, box)
    program = Program()
    intercept = program.variable([start.intercept], integer=True)
    program.constraints += [intercept >= box.intercepts[0], intercept <= box.intercepts[1]]
    objective = 0 * cp.sum(intercept)
    points = None
    if len(start.points):
        points, penalty = add_points(program, problem, box, start)
        objective += penalty
    if len(rows.offset):
        total = rows.offset + intercept[0] + (0 if points is None else rows.columns.T @ points)
        objective += _add_mistakes(program, problem.loss, rows, total, start)
    constant = rows.settled_miss + rows.settled_alarm + float(rows.miss.sum())

    work = _WHOLE_WORK if box.whole else _NEIGHBOURHOOD_WORK
    nodes = work // max(len(rows.offset), 20)
    status, bound = program.solve(_SCALE * objective, nodes, deadline)

    found = problem.evaluate(
        start.points if points is None else np.rint(points.value).astype(np.int64),
        int(np.rint(intercept.value[0])),
    )
    confirmed = abs(found.objective - (objective.value + constant)) < 1e-7
    return MipResult(
        solution=found if found.beats(start) else start,
        status=status,
        bound=max(0.0, bound / _SCALE + constant),
        exact=rows.whole_totals and bool(confirmed),
    )


def add_points(
    program: Program, problem: Problem[Any], box: Box, start: Solution
) -> tuple[Any, Any]:
    """Add the points, with their allowed set and the terms' limits. Return them and their price."""
    points = program.variable(start.points, integer=True)
    listed = problem.allowed.listed
    if listed is None:
        used = program.variable(start.points != 0, boolean=True)
        size = program.variable(np.abs(start.points))
        program.constraints += [
            points >= cp.multiply(box.low, used),
            points <= cp.multiply(box.high, used),
            size >= points,
            size >= -points,
        ]
        if given := len(problem.given):  # whose points are at least 1, or else at most -1
            adds = program.variable(start.points[:given] > 0, boolean=True)
            program.constraints += [
                points[:given] >= adds + cp.multiply(box.low[:given], 1 - adds),
                points[:given] <= cp.multiply(box.high[:given], adds) - (1 - adds),
            ]
        terms, sizes = cp.sum(used), cp.sum(size)
    else:
        inside = (box.low[:, None] <= listed) & (listed <= box.high[:, None])
        term, index = np.nonzero(inside & ~(problem.required[:, None] & (listed == 0)))
        value = listed[index]
        picked = program.variable(value == start.points[term], boolean=True)
        owner = sparse.csr_array((np.ones(len(term)), (term, np.arange(len(term)))))
        program.constraints += [owner @ picked == 1, points == owner @ cp.multiply(value, picked)]
        terms, sizes = (value != 0).astype(np.float64) @ picked, np.abs(value) @ picked
    program.constraints += [points >= box.low, points <= box.high, terms <= problem.max_terms]
    return points, problem.c0 * terms + problem.c1 * sizes


def _add_mistakes(
    program: Program, loss: ZeroOneLoss, rows: OpenRows, total: Any, start: Solution
) -> Any:
    """Add whether each row is flagged. Return the loss, less that of flagging no open row.

    A row's indicator is tied to its total only in the direction in which the solver could gain by
    setting it wrongly.
    """
    at_start = start.points @ rows.columns + rows.offset + start.intercept
    above = at_start > 1e-9
    margin = 1.0 if rows.whole_totals else at_start[above].min(initial=_MARGIN)
    flagged = program.variable(above, boolean=True)
    wanted = rows.miss > rows.alarm
    unwanted = ~wanted if loss.alarm_cap is None else rows.alarm > 0
    if wanted.any():
        slack = cp.multiply(margin - rows.least[wanted], 1 - flagged[wanted])
        program.constraints.append(total[wanted] >= margin - slack)
    if unwanted.any():
        ceiling = cp.multiply(rows.most[unwanted], flagged[unwanted])
        program.constraints.append(total[unwanted] <= ceiling)
    if loss.alarm_cap is not None:
        room = max(0.0, loss.alarm_cap - rows.settled_alarm)
        program.constraints.append(_SCALE * rows.alarm @ flagged <= _SCALE * room)
    return (rows.alarm - rows.miss) @ flagged


def solve_tangents(
    problem: Problem[LogisticLoss], frontier: dict[int, Solution], deadline: Deadline
) -> MipResult:
    """Minimise the logistic loss's quadratic model, plus the penalty, near the best card.

    With the Hessian factored as L L', the model is half a sum of squares of L' (points - ideal).
    Each square lies above its tangents, which gives a linear program with integer points whose size
    does not depend on the rows. The bound is the model's, so it is never exact.
    """
    best = best_of(frontier)
    # A card with no rules has no scale, so the smallest other card anchors the model.
    start = best if best.size else frontier[min(filter(None, frontier), default=0)]
    if not start.size or problem.fixed.all():
        return MipResult(best, "optimal", best.objective, exact=False)
    program = Program()
    unit = problem.loss.null
    total = problem.total(start.points)
    scale, slope, hessian = problem.loss.quadratic(problem.columns, total)
    gains = np.where(slope * problem.signs < 0, 0, slope**2 / np.diag(hessian))
    box = _trust_region(problem, start, gains)
    free = np.flatnonzero(box.low < box.high)
    factor = np.linalg.cholesky(unit * hessian[free][:, free])
    at_start = -np.linalg.solve(factor, unit * slope[free])

    points, penalty = add_points(program, problem, box, start)
    error = program.variable(at_start)
    square = program.variable(at_start**2 / 2)
    program.constraints += [
        error == at_start + scale * factor.T @ (points[free] - start.points[free]),
        square >= 0,
        square >= cp.multiply(at_start, error) - at_start**2 / 2,
    ]
    touch = np.r_[-_TOUCH, _TOUCH]
    owner, touch = np.repeat(np.arange(len(free)), len(touch)), np.tile(touch, len(free))
    program.constraints.append(square[owner] >= cp.multiply(touch, error[owner]) - touch**2 / 2)
    nodes = _TANGENT_WORK // len(free)
    status, bound = program.solve(cp.sum(square) + unit * penalty, nodes, deadline)

    found = problem.complete(np.rint(points.value).astype(np.int64))
    floor = start.objective - problem.penalty(start.points) - at_start @ at_start / (2 * unit)
    best = found if found.beats(best) else best
    return MipResult(best, status, max(0.0, float(floor + bound / unit)), exact=False)


def _trust_region(problem: Problem[LogisticLoss], start: Solution, gains: Floats) -> Box:
    """Free the card's terms and the likeliest others, each by a few steps."""
    absent = np.flatnonzero(start.points == 0)
    steps = np.where(start.points == 0, 0, _TRUST_STEPS)
    steps[absent[np.argsort(-gains[absent], kind="stable")[:_NEWCOMERS]]] = _TRUST_STEPS
    low, high = (problem.allowed.step(start.points, way * steps) for way in (-1, 1))
    lowest, highest = problem.limits
    return Box(np.maximum(low, lowest), np.minimum(high, highest), (0, 0), whole=False)
