"""The logistic card's MILP: tangents of the loss's quadratic model, at the start's scale.

With the Hessian factored as L L', the model is half a sum of squares of L' (points - ideal), and
each square lies above its tangents. The program's size does not depend on the number of rows.
"""

import cvxpy as cp
import numpy as np

from rareselect.scorecard.budget import Deadline
from rareselect.scorecard.deviance import LogisticLoss
from rareselect.scorecard.mip import add_points
from rareselect.scorecard.problem import Problem, Solution, best_of
from rareselect.scorecard.region import Box
from rareselect.scorecard.scip import MipResult, Program
from rareselect.stats.arrays import Floats

# Where the tangents touch, in standard errors.
_TOUCH = np.array([0.4, 0.8, 1.3, 2, 3, 5, 8, 14])
_NEWCOMERS = 4
_TRUST_STEPS = 2
# The node limit is this over the number of free terms.
_TANGENT_WORK = 4_000


def solve_tangents(
    problem: Problem[LogisticLoss], frontier: dict[int, Solution], deadline: Deadline
) -> MipResult:
    """Search near the best card, where the model is close to the loss. The bound is the model's."""
    best = best_of(frontier)
    # A card with no rules has no scale, so the smallest other card anchors the model.
    start = best if best.size else frontier[min(filter(None, frontier), default=0)]
    if not start.size:
        return MipResult(best, "optimal", best.objective, exact=False)
    program = Program()
    unit = problem.loss.null
    total = problem.total(start.points)
    scale, slope, hessian, *_ = problem.loss.quadratic(problem.columns, total)
    box = _trust_region(
        problem, start, np.where(slope * problem.signs < 0, 0, slope**2 / np.diag(hessian))
    )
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
    status, bound = program.solve(
        cp.sum(square) + unit * penalty, _TANGENT_WORK // len(free), deadline
    )

    found = problem.evaluate(np.rint(points.value).astype(np.int64), 0)
    floor = start.objective - problem.penalty(start.points) - at_start @ at_start / (2 * unit)
    best = found if found.beats(best) else best
    return MipResult(best, status, max(0.0, float(floor + bound / unit)), exact=False)


def _trust_region(problem: Problem[LogisticLoss], start: Solution, gains: Floats) -> Box:
    """Free the card's terms and the likeliest others, each by a few steps."""
    absent = np.flatnonzero(start.points == 0)
    steps = np.where(start.points == 0, 0, _TRUST_STEPS)
    steps[absent[np.argsort(-gains[absent], kind="stable")[:_NEWCOMERS]]] = _TRUST_STEPS
    low, high = (problem.allowed.step(start.points, way * steps) for way in (-1, 1))
    low = np.where(problem.signs > 0, np.maximum(low, 0), low)
    high = np.where(problem.signs < 0, np.minimum(high, 0), high)
    return Box(low, high, (0, 0), whole=False)
