"""Cumulative risks by horizon: Aalen and Johansen's estimate, its smoothing, and each row's own.

A table of counts has two last axes. The first says how a row's follow-up ends: it is CENSORED, or
has the EVENT, or an EXIT. The second is the number of periods ahead at which that happens.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.intervals import clopper_pearson, t_quantile
from rareselect.stats.ranking import from_top, share

CENSORED, EVENT, EXIT = range(3)
_TINY = 1e-12
_PRIOR_EVENTS = 5  # the trend across the grades counts for as much as so many of a grade's events
_SLOPES = np.linspace(-0.5, 1.5, 41)
_SLOPE_SPREAD = 0.5  # of the prior on that trend's slope, around proportional hazards
_ROUNDS = 12
_Z = 1.96


class Incidence(NamedTuple):
    """An estimate from a table of counts. The last axis is the number of periods ahead."""

    risk: Floats  # of the event, within so many periods
    at_risk: Floats  # the rows that are still in sight then, with neither event nor exit before
    followed: Floats  # the rows that would be in sight then, had none had an event or an exit


def aalen_johansen(counts: Floats) -> Incidence:
    """Estimate the cumulative incidence of the event, where an exit competes with it.

    A row that is censored at k periods was seen to pass its k-th period with neither.
    """
    at_risk = from_top(counts.sum(axis=-2)) * 1.0
    divisor = np.where(at_risk > 0, at_risk, 1)
    events, exits = (counts[..., ending, :] / divisor for ending in (EVENT, EXIT))
    surviving = np.cumprod(np.maximum(1 - events - exits, 0), axis=-1)
    before = np.concatenate([np.ones_like(surviving[..., :1]), surviving[..., :-1]], axis=-1)
    # Once every row has ended, the estimate is final, and rests on the rows that it did then.
    followed = np.where(before > _TINY, at_risk / np.maximum(before, _TINY), np.inf)
    risk = np.minimum(np.cumsum(before * events, axis=-1), 1)
    return Incidence(risk, at_risk, np.minimum.accumulate(followed, axis=-1))


def cumulative_hazard(risk: Floats) -> Floats:
    return -np.log1p(-np.clip(risk, _TINY, 1 - _TINY))


def smoothed_risks(
    counts: Floats,
    event_weight: float,
    horizons: Sequence[int],
    probability: Floats,
    own_horizon: int,
) -> Floats:
    """Return the risk at each of the rising `horizons` (rows) in each grade (columns).

    The risk in each stretch between two horizons is drawn from the Aalen-Johansen estimate towards
    a trend across the grades, as far as the grade's events are few. An event labels up to as many
    rows as the stretch has periods, each of about `event_weight`, and counts once. The curves then
    pass through each grade's mean `probability` at `own_horizon`, which is one of the horizons.
    """
    estimate, ends = aalen_johansen(counts), np.array(horizons)
    risk, log_hazard = estimate.risk[:, [0, *ends]].T, np.log(cumulative_hazard(probability))
    lengths = np.diff(ends, prepend=0)[:, None]
    trials = estimate.followed[:, ends].T / (event_weight * lengths)
    events, exposed = trials * np.diff(risk, axis=0), trials * (1 - risk[:-1])
    trend = np.array([_trend(*each, log_hazard) for each in zip(events, exposed, strict=True)])
    steps = cumulative_hazard((events + _PRIOR_EVENTS) / (exposed + _PRIOR_EVENTS / trend))
    own = horizons.index(own_horizon) + 1
    steps[:own] *= cumulative_hazard(probability) / steps[:own].sum(axis=0)
    return -np.expm1(-np.cumsum(steps, axis=0))


def _trend(events: Floats, exposed: Floats, log_hazard: Floats) -> Floats:
    """Fit rates whose logarithms are linear in `log_hazard`, by penalised Poisson likelihood."""
    if not events.any():
        return np.full(len(events), _TINY)
    shapes = np.exp(_SLOPES[:, None] * (log_hazard - log_hazard.mean()))
    rates = shapes * events.sum() / (shapes @ exposed)[:, None]
    fit = np.log(rates) @ events - ((_SLOPES - 1) / _SLOPE_SPREAD) ** 2 / 2
    return np.asarray(np.clip(rates[np.argmax(fit)], _TINY, 0.99))


def spread_within_grades(risks: Floats, probability: Floats, rows: Floats, grade: Ints) -> Floats:
    """Turn the grades' risks at one horizon into risks for the cells of the score.

    Each cell has a `probability`, a number of training `rows`, and a `grade`, which is a position
    in `risks` or else -1. On the complementary log-log scale, the result is a broken line in the
    probability, with a knot for each grade. The knots move until each grade's rows have its risk as
    their mean. Where the line would then fall, isotonic regression pools it and keeps the mean.
    """
    from scipy.optimize import isotonic_regression  # slow to import, and scoring does not need it

    def scaled(risk: Floats) -> Floats:
        return np.log(cumulative_hazard(risk))

    def means(values: Floats) -> Floats:
        held = grade >= 0
        return np.bincount(grade[held], (rows * values)[held]) / np.bincount(
            grade[held], rows[held]
        )

    place, knots, target = scaled(probability), scaled(means(probability)), scaled(risks)
    ends = np.ones(2) if len(knots) < 2 else np.diff(target) / np.maximum(np.diff(knots), _TINY)
    low, high = np.clip(ends[[0, -1]], 0, 1)
    beyond = low * np.minimum(place - knots[0], 0) + high * np.maximum(place - knots[-1], 0)
    heights = target
    for _ in range(_ROUNDS):
        risk = -np.expm1(-np.exp(np.interp(place, knots, heights) + beyond))
        heights = heights + target - scaled(means(risk))
    return np.asarray(isotonic_regression(risk, weights=rows + _TINY * rows.sum()).x)


def without_falls(
    risks: Floats, horizons: Sequence[int], probability: Floats, own_horizon: int
) -> Floats:
    """Make each cell's risks rise with the horizon, and meet its `probability` at `own_horizon`.

    `risks` has a row for each of the rising horizons. Rows that rise along the cells still do.
    """
    ahead = np.array(horizons)[:, None]
    earlier, later = np.minimum(risks, probability), np.maximum(risks, probability)
    held = np.select([ahead < own_horizon, ahead > own_horizon], [earlier, later], probability)
    return np.maximum.accumulate(held, axis=0)


def incidence_interval(
    by_group: Floats, seen: Floats, horizons: Sequence[int]
) -> tuple[Floats, Floats]:
    """Return the 95% limits of each grade's risk (rows) at each of the `horizons` (columns).

    `by_group` has the weighted tables by random group of whole clusters and then by grade, and
    `seen` the grades' tables of plain counts. The limits are Clopper and Pearson's, for the number
    of independent rows that would have the jackknife's variance. As in `effective_counts`, that
    counts one more event than was seen, of as many rows as one labels in all the grades together.
    """
    groups = by_group[by_group.any(axis=(1, 2, 3))]
    groups, seen = (np.concatenate([t, t.sum(-3, keepdims=True)], -3) for t in (groups, seen))
    total, count = groups.sum(axis=0), max(len(groups), 2)
    risk, rows = aalen_johansen(total).risk[:, horizons], aalen_johansen(seen).followed[:, horizons]
    left_out = np.array([aalen_johansen(total - each).risk[:, horizons] for each in groups])
    between = (count - 1) * left_out.var(axis=0) * rows**2 if len(groups) > 1 else rows**2
    independent = rows * risk * (1 - risk)
    run = np.fmin(share(between[-1], independent[-1]), horizons)
    run = np.where(run > 0, run, horizons)
    effect = (between + run**2) / (independent + run) * (t_quantile(count - 1) / _Z) ** 2
    trials = np.fmax(rows / effect, 1)
    lower, upper = clopper_pearson(trials * risk, trials * (1 - risk))
    return lower[:-1], upper[:-1]
