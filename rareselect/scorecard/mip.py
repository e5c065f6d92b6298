"""SLIM's mixed-integer program, stated in cvxpy and solved by SCIP from a checked start.

It follows Ustun, Traca and Rudin, "Supersparse Linear Integer Models for Predictive Scoring
Systems", with one indicator per distinct row and a big-M for each row.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from rareselect.scorecard.budget import Deadline
from rareselect.scorecard.loss import ZeroOneLoss
from rareselect.scorecard.problem import Problem, Solution
from rareselect.scorecard.region import Box, OpenRows, open_rows
from rareselect.scorecard.scip import MipResult, Program

# The node limit is one of these over the number of open rows.
_WHOLE_WORK = 200_000
_NEIGHBOURHOOD_WORK = 15_000
# With fractional totals, the MIP reads "above 0" as "at least this".
_MARGIN = 0.01
# SCIP's tolerances are absolute, so the objective is scaled up to keep c1 above them.
_SCALE = 1e6


def solve_mip(
    problem: Problem[ZeroOneLoss], box: Box, start: Solution, deadline: Deadline
) -> MipResult:
    """Search the box for a card better than `start`, which must lie in it."""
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
    """Add the points, their allowed set and the limit on terms. Return them and their price."""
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
        terms, sizes = cp.sum(used), cp.sum(size)
    else:
        term, index = np.nonzero((box.low[:, None] <= listed) & (listed <= box.high[:, None]))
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

    A row needs only the side of its if-then that the objective or the cap would cheat on.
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
