"""A straight line through the log-odds of the event, from counts at each total or score."""

import math

import numpy as np

from rareselect.stats.arrays import Floats


def is_separated(totals: Floats, rows: Floats, events: Floats) -> bool:
    """Return whether a cut has all events on one side and all others on the other, ties aside."""
    ones, zeros = totals[events > 0], totals[events < rows]
    return bool(ones.min() >= zeros.max() or ones.max() <= zeros.min())


def fit_log_odds(totals: Floats, rows: Floats, events: Floats) -> tuple[float, float]:
    """Return the intercept and slope of a logistic regression of the event on the total.

    Under separation the likelihood has no maximum, and Firth's (1993) penalty is added.
    """
    from scipy.optimize import minimize  # slow to import, and most runs have no scale

    penalty, rate = float(is_separated(totals, rows, events)), events.sum() / rows.sum()
    centre, width = np.average(totals, weights=events), np.ptp(totals)
    design = np.column_stack([np.ones(len(totals)), (totals - centre) / width])

    def information(line: Floats) -> tuple[Floats, Floats]:
        weight = rows * expit(design @ line) * expit(-design @ line)
        return weight, design.T * weight @ design + 1e-12 * np.eye(2)

    def loss(line: Floats) -> tuple[float, Floats]:
        log_odds, (weight, fisher) = design @ line, information(line)
        leverage = weight * (design @ np.linalg.pinv(fisher) * design).sum(axis=1)
        risk = expit(log_odds)
        value = events @ np.logaddexp(0, -log_odds) + (rows - events) @ np.logaddexp(0, log_odds)
        residual = events - rows * risk + penalty * leverage * (0.5 - risk)
        return value - penalty * np.linalg.slogdet(fisher)[1] / 2, -residual @ design

    first = np.array([math.log(rate / (1 - rate)), 0.0])
    height, slope = minimize(
        loss,
        first,
        jac=True,
        hess=lambda line: information(line)[1],
        method="trust-exact",
        tol=1e-9,
    ).x
    return float(height - slope * centre / width), float(slope / width)


def expit(log_odds: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -log_odds))
