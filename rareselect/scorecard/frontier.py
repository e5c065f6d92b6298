"""Find whole points for a pool's terms under the logistic loss, at each size of card."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rareselect.scorecard.loss import LogisticLoss
from rareselect.scorecard.problem import Deadline, Problem, Solution, logistic_paths
from rareselect.scorecard.rounding import whole_points
from rareselect.stats.arrays import Floats, Ints

_LEADERS = 3  # the values that are tried as a card's next term
# Real coefficients are rounded with the largest at these multiples of the most points allowed.
_STRETCHES = np.geomspace(0.5, 2.5, 6)


def logistic_frontier(problem: Problem[LogisticLoss], deadline: Deadline) -> dict[int, Solution]:
    """Return the best card found at each size, from the given terms up.

    Forward selection and backward elimination choose the terms, whose coefficients are then rounded
    as a guided card's are. The result is empty if no card met the constraints.
    """
    frontier: dict[int, Solution] = {}

    def offer(points: Ints) -> None:
        card = problem.complete(_in_lowest_terms(problem, problem.with_given(points)))
        rival = frontier.get(card.size)
        if np.isfinite(card.objective) and (rival is None or card.beats(rival)):
            frontier[card.size] = card

    for points in problem.first_cards():
        offer(points)
    for real in logistic_paths(problem) if len(problem.columns) else ():
        for points in _roundings(problem, real):
            offer(points)
        if deadline.out_of_time():
            break
    for size in range(0 if problem.is_flag.all() else problem.max_terms):
        if size in frontier and not deadline.out_of_time():
            for real in _with_one_more_value(problem, frontier[size].points):
                for points in _roundings(problem, real):
                    offer(points)
    return frontier


def _in_lowest_terms(problem: Problem[LogisticLoss], points: Ints) -> Ints:
    """Divide out the points' common factor, where no constraint depends on their scale."""
    if not points.any() or problem.fixed.any() or problem.cap is not None:
        return points
    lowest = points // np.gcd.reduce(points)
    return lowest if (problem.allowed.nearest(lowest) == lowest).all() else points


def _roundings(problem: Problem[LogisticLoss], real: Floats) -> Iterator[Ints]:
    """Yield the best whole points near real coefficients, and some in which no term is lost.

    Beside a dominant term, a small one would round to 0. It is given the least points instead.
    """
    used = np.flatnonzero((real != 0) | problem.required)
    part = replace(problem, columns=problem.columns[used], signs=problem.signs[used])
    hessian = part.loss.quadratic(part.columns, real[used] @ part.columns).hessian
    if found := whole_points(part, real[used], hessian * part.loss.null):
        points = np.zeros(len(real), np.int64)
        points[used] = found.points
        yield points
    allowed = problem.allowed
    scales = _STRETCHES * allowed.largest / (np.abs(real).max() or 1.0)
    options = allowed.nearest(scales[:, None] * real)
    least = allowed.step(np.zeros(len(real), np.int64), np.sign(real).astype(np.int64))
    for points in np.unique(np.where(options == 0, least, options).clip(*problem.limits), axis=0):
        yield problem.toward_cap(problem.with_given(points))[-1]


def _with_one_more_value(problem: Problem[LogisticLoss], points: Ints) -> Iterator[Floats]:
    """Yield a card's coefficients with each of the real-valued terms that would help it most.

    Stepwise selection passes over a heavy-tailed value, whose few huge rows inflate its curvature.
    """
    terms = np.flatnonzero(~problem.is_flag)
    values, total = problem.columns[terms], problem.total(points)
    _, scale, offset = problem.loss.calibrate(total)
    centred = values - np.median(values, axis=1, keepdims=True)
    steps, losses = problem.loss.long_steps(centred, scale * total + offset)
    usable = np.flatnonzero((points[terms] == 0) & (steps * problem.signs[terms] >= 0))
    for place in usable[np.argsort(losses[usable], kind="stable")[:_LEADERS]]:
        real = scale * points.astype(np.float64)
        real[terms[place]] = steps[place]
        yield real
