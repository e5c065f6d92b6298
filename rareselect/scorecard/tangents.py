"""The logistic card's MILP: tangents of the loss's quadratic model, at the start's scale.

With the Hessian factored as L L', the model is half a sum of squares of L' (points - ideal), and
each square lies above its tangents. The program's size does not depend on the number of rows.
"""

import cvxpy as cp
import numpy as np

from rareselect.scorecard.budget import Budget
from rareselect.scorecard.deviance import LogisticLoss
from rareselect.scorecard.logistic import Floats
from rareselect.scorecard.mip import add_points
from rareselect.scorecard.problem import Problem, Solution
from rareselect.scorecard.region import Box
from rareselect.scorecard.scip import MipResult, Model

# Where the tangents touch, in standard errors.
_TOUCH = np.array([0.4, 0.8, 1.3, 2, 3, 5, 8, 14])
_NEWCOMERS = 4
_STEPS = 2
# The node limit is this over the number of free terms.
_WORK = 4_000


def solve_tangents(problem: Problem[LogisticLoss], start: Solution, budget: Budget) -> MipResult:
    """Search near `start`, where the model is close to the loss. The bound is the model's."""
    model = Model()
    if not start.size:
        # With no scale, the model is flat: only the empty card is in reach.
        nothing = model.variable([0], integer=True)
        model.constraints.append(nothing == 0)
        return MipResult(start, model.solve(cp.sum(nothing), 1, budget)[0], start.objective, False)
    unit = problem.loss.null
    scale, slope, hessian = problem.loss.quadratic(problem.columns, problem.total(start.points))
    box = _trusted(
        problem, start, np.where(slope * problem.signs < 0, 0, slope**2 / np.diag(hessian))
    )
    free = np.flatnonzero(box.low < box.high)
    factor = np.linalg.cholesky(unit * hessian[free][:, free])
    at_start = -np.linalg.solve(factor, unit * slope[free])

    points, penalty = add_points(model, problem, box, start)
    error = model.variable(at_start)
    square = model.variable(at_start**2 / 2)
    model.constraints += [
        error == at_start + scale * factor.T @ (points[free] - start.points[free]),
        square >= 0,
        square >= cp.multiply(at_start, error) - at_start**2 / 2,
    ]
    touch = np.r_[-_TOUCH, _TOUCH]
    owner, touch = np.repeat(np.arange(len(free)), len(touch)), np.tile(touch, len(free))
    model.constraints.append(square[owner] >= cp.multiply(touch, error[owner]) - touch**2 / 2)
    status, bound = model.solve(cp.sum(square) + unit * penalty, _WORK // len(free), budget)

    found = problem.evaluate(np.rint(points.value).astype(np.int64), 0)
    floor = start.objective - problem.penalty(start.points) - at_start @ at_start / (2 * unit)
    best = found if found.beats(start) else start
    return MipResult(best, status, max(0.0, float(floor + bound / unit)), exact=False)


def _trusted(problem: Problem[LogisticLoss], start: Solution, gains: Floats) -> Box:
    """Free the card's terms and the likeliest others, each by a few steps."""
    absent = np.flatnonzero(start.points == 0)
    steps = np.where(start.points == 0, 0, _STEPS)
    steps[absent[np.argsort(-gains[absent], kind="stable")[:_NEWCOMERS]]] = _STEPS
    low, high = (problem.allowed.step(start.points, way * steps) for way in (-1, 1))
    low = np.where(problem.signs > 0, np.maximum(low, 0), low)
    high = np.where(problem.signs < 0, np.minimum(high, 0), high)
    return Box(low, high, (0, 0), whole=False)
