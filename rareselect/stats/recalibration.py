"""Move the probabilities of a score's steps to a given mean, or refit them to new outcomes.

The arrays have an entry for each step, in rising order of the score.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, isotonic_regression
from scipy.special import chdtrc, expit, logit

from rareselect.stats.arrays import Floats
from rareselect.stats.log_odds import fit_log_odds

_SLOPE_LEVEL, _SHAPE_LEVEL = 0.05, 0.01
_GROUP_EVENTS = 10  # independent ones, in each group of steps of the test of shape
_NEAREST = 1e-12  # to 0 or 1 that a probability may come


class Refit(NamedTuple):
    """New probabilities, whose log-odds are `intercept + slope * old log-odds`.

    If `reshaped`, they were then drawn from that line towards the observed rates.
    """

    probabilities: Floats
    intercept: float
    slope: float = 1.0
    reshaped: bool = False


def shifted(probabilities: Floats, rows: Floats, mean: float) -> Refit:
    """Multiply all the odds by the one factor that gives the rows this mean probability."""
    odds, target = _log_odds(probabilities), float(logit(mean))
    shift = brentq(
        lambda each: np.average(expit(odds + each), weights=rows) / mean - 1,
        target - odds.max() - 1,
        target - odds.min() + 1,
        xtol=1e-13,
    )
    return Refit(_inside(expit(odds + shift)), shift)


def refitted(
    probabilities: Floats, rows: Floats, events: Floats, units: tuple[float, float] = (1, 1)
) -> Refit:
    """Fit the level, and then the slope and the shape only if each is wrong beyond chance.

    A few events can fix a level but not a slope, so the old slope stays unless a score test
    rejects it. The line is then that of a logistic regression on the old log-odds. A slope that is
    not positive is returned as it is, for the caller to refuse.

    `units` are the non-events and the events that are worth one independent row of their kind.
    """
    mean, odds = events.sum() / rows.sum(), _log_odds(probabilities)
    fit, held = shifted(probabilities, rows, mean), rows > 0
    if not np.ptp(odds[held]):
        return fit
    risk = fit.probabilities
    centred = odds - np.average(odds, weights=rows * risk * (1 - risk))
    statistic = (centred @ (events - rows * risk)) ** 2 / (
        centred**2 @ _variance(risk, rows, units)
    )
    if chdtrc(1, statistic) < _SLOPE_LEVEL:
        intercept, slope = fit_log_odds(odds[held], rows[held] / units[1], events[held] / units[1])
        fit = shifted(expit(intercept + slope * odds), rows, mean)  # Firth's fit misses the mean
        fit = fit._replace(intercept=intercept + fit.intercept, slope=slope)
    if fit.slope > 0 and (curve := _reshaped(fit.probabilities, rows, events, units)) is not None:
        return fit._replace(probabilities=shifted(curve, rows, mean).probabilities, reshaped=True)
    return fit


def _reshaped(
    risk: Floats, rows: Floats, events: Floats, units: tuple[float, float]
) -> Floats | None:
    """Return None if Pearson's test accepts these risks in groups of neighbouring steps.

    Otherwise, move each group towards its observed rate by its Bühlmann credibility, and pool any
    steps that would then fall.
    """
    evidence = np.maximum(events, rows * risk) / units[1]
    starts, gathered = [0], 0.0
    for step, each in enumerate(evidence):
        if gathered >= _GROUP_EVENTS and evidence[step:].sum() >= _GROUP_EVENTS:
            starts, gathered = [*starts, step], 0.0
        gathered += each
    size, seen, expected, variance = (
        np.add.reduceat(each, starts)
        for each in (rows, events, rows * risk, _variance(risk, rows, units))
    )
    pearson, freedom = np.sum((seen - expected) ** 2 / variance), len(starts) - 2
    if freedom < 1 or chdtrc(freedom, pearson) >= _SHAPE_LEVEL:
        return None
    # The variance of the groups' true errors, and that of each group's noise, in log-odds.
    noise = variance / (expected * (1 - expected / size)) ** 2
    spread = (pearson - freedom) / np.sum(1 / noise)
    targets = _inside((expected + (seen - expected) * spread / (spread + noise)) / size)
    groups = zip(np.split(risk, starts[1:]), np.split(rows, starts[1:]), targets, strict=True)
    moved = np.concatenate([shifted(*group).probabilities for group in groups])
    return np.asarray(isotonic_regression(moved, weights=np.maximum(rows, 1e-9 * rows.max())).x)


def _variance(risk: Floats, rows: Floats, units: tuple[float, float]) -> Floats:
    """Return the variance of the gap between each step's observed and predicted events."""
    return np.asarray(rows * risk * (1 - risk) * (units[0] * risk + units[1] * (1 - risk)))


def carried(probabilities: Floats, old: Floats, new: Floats) -> Floats:
    """Move any probabilities as the steps were moved, by interpolating the change in log-odds."""
    odds, before = logit(probabilities), _log_odds(old)
    return np.asarray(expit(odds + np.interp(odds, before, _log_odds(new) - before)))


def spread_over_steps(probabilities: Floats, mean: float) -> Floats:
    """Return the most even shares of some steps that give this mean probability.

    That is the distribution of maximum entropy. For one or two steps it is the only one.
    """
    if not (width := np.ptp(probabilities)):
        return np.full(len(probabilities), 1 / len(probabilities))
    gaps = (probabilities - np.clip(mean, probabilities.min(), probabilities.max())) / width

    def shares(tilt: float) -> Floats:
        weight = np.exp(tilt * gaps - (tilt * gaps).max())
        return np.asarray(weight / weight.sum())

    return shares(np.sinh(brentq(lambda tilt: shares(np.sinh(tilt)) @ gaps, -40, 40, xtol=1e-13)))


def _log_odds(probabilities: Floats) -> Floats:
    return np.asarray(logit(_inside(probabilities)))


def _inside(probabilities: Floats) -> Floats:
    return np.clip(probabilities, _NEAREST, 1 - _NEAREST)
