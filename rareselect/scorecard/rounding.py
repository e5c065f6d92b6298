"""Turn real coefficients into whole points that lose as little as they can."""

import numpy as np

from rareselect.scorecard.loss import LogisticLoss
from rareselect.scorecard.problem import Problem, Solution
from rareselect.stats.arrays import Floats, Ints

# The largest coefficient is scaled to these multiples of the largest points allowed.
_STRETCHES = np.geomspace(0.6, 3, 16)
_JUDGED = 3  # of the roundings, by the exact loss
_WAYS = np.array([1, -1])[:, None, None]


def whole_points(problem: Problem[LogisticLoss], real: Floats, hessian: Floats) -> Solution | None:
    """Return the best card near the `real` coefficients, or None if none meets the cap.

    The coefficients are rounded at many scales. From each rounding, single steps descend the loss's
    quadratic model, whose Hessian is `hessian`. The exact loss then chooses among the best few.
    """
    options = problem.first_cards()
    if len(real):
        scales = _STRETCHES * problem.allowed.largest / (np.abs(real).max() or 1.0)
        if suited := problem.given_scale(real):
            scales = np.r_[scales, suited * _STRETCHES]
        starts = _rounded(problem, scales[:, None] * real)
        options = [*_descend(problem, real, hessian / problem.loss.null, starts), *options]
        if problem.cap is not None:  # only fewer points can meet it under a given intercept
            shrunk = np.geomspace(scales[0], scales[0] / problem.allowed.largest / 2, 16)
            options += [*_rounded(problem, shrunk[:, None] * real)]
    judged = options[:_JUDGED] if problem.cap is None else options
    best = min(map(problem.complete, judged), key=lambda card: card.objective)
    return best if np.isfinite(best.objective) else None


def _rounded(problem: Problem[LogisticLoss], real: Floats) -> Ints:
    return problem.with_given(problem.allowed.nearest(real).clip(*problem.limits))


def _descend(problem: Problem[LogisticLoss], real: Floats, hessian: Floats, cards: Ints) -> Ints:
    """Improve cards of shape (cards, terms) step by step, and return them with the best first.

    At their best scale, points q lower the model by (q @ gradient)^2 / (2 * q @ hessian @ q).
    """
    gradient, (lowest, highest) = hessian @ real, problem.limits
    each = np.arange(len(cards))

    def saving(agreement: Floats, variance: Floats) -> Floats:
        return np.asarray(np.maximum(agreement, 0) ** 2 / np.maximum(2 * variance, 1e-300))

    def price(points: Ints) -> Floats:
        return np.asarray(problem.c0 * (points != 0) + problem.c1 * np.abs(points))

    for _ in range(10 * cards.shape[1] + 1):
        cross = cards @ hessian
        agreement, variance = (cards @ gradient)[:, None], (cross * cards).sum(1, keepdims=True)
        moved = problem.allowed.step(cards, _WAYS).clip(lowest, highest)
        moved = np.where(problem.required & (moved == 0), cards, moved)
        change = moved - cards
        widened = variance + 2 * change * cross + change**2 * np.diag(hessian)
        gains = saving(agreement + change * gradient, widened) - saving(agreement, variance)
        gains -= price(moved) - price(cards)
        way, term = np.divmod(np.hstack([*gains]).argmax(axis=1), cards.shape[1])
        better = gains[way, each, term] > 1e-12
        if not better.any():
            break
        cards[each[better], term[better]] = moved[way, each, term][better]
    merit = saving(agreement, variance)[:, 0] - price(cards).sum(axis=1)
    return cards[np.unique(-merit, return_index=True)[1]]
