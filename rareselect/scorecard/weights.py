"""What each training row counts for: in the 0-1 loss, in the likelihood, and in the weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rareselect.config.sections import ScorecardConfig
from rareselect.scorecard.data import CardData
from rareselect.scorecard.logistic import LogisticFit, standardised
from rareselect.scorecard.loss import ZeroOneLoss
from rareselect.stats.arrays import Floats


class ClassWeights(NamedTuple):
    """Shape (rows,): each row's weight of events, and of non-events."""

    event: Floats
    non_event: Floats


def mistake_costs(config: ScorecardConfig, data: CardData) -> ZeroOneLoss:
    """Price each row's mistake, so that getting every row wrong costs 1."""
    events, others = data.weight * data.label, data.weight * ~data.label
    ratio = others.sum() / events.sum() if config.miss_cost == "balanced" else config.miss_cost
    whole = ratio * events.sum() + others.sum()
    rate = config.max_false_positive_rate
    cap = None if rate is None else float(rate * others.sum() / whole)
    return ZeroOneLoss(ratio * events / whole, others / whole, cap)


def likelihood_weights(data: CardData) -> ClassWeights:
    """Scale the sampling weights to a mean of 1 within each class.

    A factor common to a class only shifts the log-odds, which the fitted offset absorbs. Unequal
    weights within a class, as from risk sampling, would bias the points if they were dropped.
    """
    events, others = (
        data.weight * rows / data.weight[rows].mean() for rows in (data.label, ~data.label)
    )
    return ClassWeights(events, others)


def cost_weights(costs: ZeroOneLoss) -> ClassWeights:
    """Scale the costs so that the class with fewer rows has a mean weight of 1."""
    rarer = min(costs.miss, costs.alarm, key=np.count_nonzero)
    scale = np.count_nonzero(rarer) / rarer.sum()
    return ClassWeights(scale * costs.miss, scale * costs.alarm)


def capped_weights(costs: ZeroOneLoss, columns: Sequence[NDArray[Any]]) -> ClassWeights | None:
    """Return weights that put a logistic fit's even odds at the cap, or None if it is slack.

    A binding cap acts as a dearer false alarm. Its price is the fitted odds of the last
    non-event that the cap lets through.
    """
    if costs.alarm_cap is None or not columns:
        return None
    weights = cost_weights(costs)
    fit = LogisticFit.intercept_only(*weights).plus(np.array([standardised(c) for c in columns]))
    log_odds = fit.coefficients @ fit.design
    order = np.argsort(-log_odds, kind="stable")
    last = np.searchsorted(costs.alarm[order].cumsum(), costs.alarm_cap, side="right")
    if last == len(order) or log_odds[order[last]] <= 0:
        return None
    price = np.exp(log_odds[order[last]])
    # Past the rows' own proportions, dearer non-events would only make the fit overconfident.
    price = min(price, max(1.0, np.count_nonzero(costs.alarm) / weights.non_event.sum()))
    return ClassWeights(weights.event, price * weights.non_event)
