"""The 0-1 and logistic losses of a card's totals, and the weights that they give to rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from rareselect.config.scorecard import ScorecardConfig
from rareselect.scorecard.data import CardData
from rareselect.stats.arrays import Floats, Ints

# Sums of costs that differ by less than this are equal but for rounding.
TIE = 1e-13
# How many intercepts a scan of real-valued terms tries, around the likeliest one.
_WINDOW = 64
_NEWTON_STEPS = 100
_STRETCHES = np.array([1.0, 3.0, 12.0])
_TOLERANCE = 1e-12


class Loss(Protocol):
    """The loss in a card's objective. It is infinite where a constraint on the totals fails."""

    def value(self, total: Floats) -> float:
        """Return the loss of totals that include the intercept."""

    def best_intercept(self, score: Floats) -> int:
        """Return the intercept that makes the loss of `score` least."""


@dataclass(frozen=True)
class ZeroOneLoss:
    """The cost of the mistakes, when a total above 0 predicts an event."""

    miss: Floats  # (rows,), what a row costs if it is not flagged
    alarm: Floats  # (rows,), what it costs if it is; a merged row can have both costs
    alarm_cap: float | None  # the most that false alarms may cost in all

    @cached_property
    def _net(self) -> Floats:
        return self.miss - self.alarm

    @cached_property
    def _all_alarms(self) -> float:
        return float(self.alarm.sum())

    def _losses(self, cleared: Callable[[Floats], Floats]) -> Floats:
        """Return the loss of each of several cards, or infinity where one breaks the cap.

        `cleared` must sum a cost over the rows that each card does not flag.
        """
        loss = self._all_alarms + cleared(self._net)
        if self.alarm_cap is not None:
            loss[self._all_alarms - cleared(self.alarm) > self.alarm_cap + TIE] = np.inf
        return loss

    def value(self, total: Floats) -> float:
        flagged = total > 0
        alarms = float(self.alarm @ flagged)
        if self.alarm_cap is not None and alarms > self.alarm_cap + TIE:
            return np.inf
        return alarms + float(self.miss @ ~flagged)

    def best_intercept(self, score: Floats) -> int:
        levels, level_of = _levels(score)
        loss = self._losses(partial(_sums_below, level_of))
        cleared = int(np.flatnonzero(loss <= loss.min() + TIE)[-1])
        if cleared == 0:
            return 1 - int(levels[0])
        if cleared == len(levels):
            return -int(levels[-1])
        return -int((levels[cleared - 1] + levels[cleared] - 1) // 2)

    def scan_flags(self, score: Floats, flags: Floats, points: Ints) -> Floats:
        """Return the loss of `score + p * flag` at its best intercept.

        `flags` has shape (rows, terms) and holds 0 or 1. The result has shape (points, terms).
        """
        levels, level_of = _levels(score)
        # A cut-off clears no row, or the rows up to some level with or without the points.
        cuts = np.full((len(points), 1 + 2 * len(levels)), -np.inf)
        cuts[:, 1::2], cuts[:, 2::2] = levels, levels + points[:, None]
        off = np.searchsorted(levels, cuts, side="right")
        on = np.searchsorted(levels, cuts - points[:, None], side="right")
        starts = np.arange(len(score) + 1)

        def cleared(cost: Floats) -> Floats:
            shape = (len(levels) + 1, len(score))
            inside = (sparse.csc_array((cost, level_of + 1, starts), shape) @ flags).cumsum(axis=0)
            outside = _sums_below(level_of, cost)[:, None] - inside
            return inside.take(on.T, axis=0) + outside.take(off.T, axis=0)

        return self._losses(cleared).min(axis=0)

    def scan_at(self, total: Floats, columns: Floats, points: Ints) -> Floats:
        """Return the loss of `total + p * column` as it stands, with shape (points, terms)."""
        cleared = (total + p * columns <= 0 for p in points.tolist())
        return np.array([self._losses(partial(np.matmul, rows)) for rows in cleared])

    def scan_values(self, total: Floats, values: Floats, points: Ints) -> Floats:
        """Return, for each p, about the least loss of `total + p * values` over intercepts."""
        # The best intercept keeps the boundary among the rows that are near it now.
        near = values[np.argpartition(np.abs(total), len(total) // 8)[: len(total) // 8 + 1]]
        near.sort()
        low, centre, high = near[np.array([1, 4, 7]) * len(near) // 8]
        width = np.maximum(1, np.ceil(np.abs(points) * (high - low) * 2 / _WINDOW))
        moved = points[:, None] * values + total
        moved -= np.rint(points * centre)[:, None]
        moved /= width[:, None]
        bins = np.ceil(moved, out=moved).clip(-_WINDOW // 2, _WINDOW // 2).astype(np.intp)
        bins += _WINDOW // 2

        def cleared(cost: Floats) -> Floats:
            return np.array([np.bincount(row, cost, _WINDOW + 1) for row in bins]).cumsum(axis=1)

        return self._losses(cleared).min(axis=1)


def _sums_below(level_of: Ints, cost: Floats) -> Floats:
    """Return the total cost of the rows in the lowest k levels, for each k from 0."""
    return np.bincount(level_of + 1, cost).cumsum()


def _levels(score: Floats) -> tuple[Floats, Ints]:
    """Return the distinct scores, rounded up to whole numbers, and each row's place among them."""
    ceiling = np.ceil(score)
    lowest = ceiling.min()
    if ceiling.max() - lowest > 4 * len(score):
        return np.unique(ceiling, return_inverse=True)
    offset = (ceiling - lowest).astype(np.intp)
    seen = np.bincount(offset) > 0
    return np.flatnonzero(seen) + lowest, (seen.cumsum() - 1)[offset]


class PlattFit(NamedTuple):
    """Platt scaling of the totals to the log-odds `scale * total + offset`, and its loss."""

    loss: float
    scale: float
    offset: float


class Quadratic(NamedTuple):
    """The loss near some totals, with the offset refitted.

    Adding d to the terms' log-odds changes it by about `d @ hessian @ d / 2 - slope @ d`.
    """

    scale: float
    slope: Floats
    hessian: Floats


@dataclass(frozen=True)
class LogisticLoss:
    """The negative log-likelihood, as a share of that of a card with no rules.

    The totals take their best scale and offset. The scale is never negative, so more points never
    mean less risk.
    """

    event: Floats  # (rows,), each row's weight of events
    non_event: Floats  # (rows,), and of non-events

    @cached_property
    def null(self) -> float:
        """The negative log-likelihood with no rules."""
        counts = np.array([self.event.sum(), self.non_event.sum()])
        return -float(counts @ np.log(counts / counts.sum()))

    @cached_property
    def _weight(self) -> Floats:
        return self.event + self.non_event

    def value(self, total: Floats) -> float:
        return self.calibrate(total).loss

    def best_intercept(self, score: Floats) -> int:
        """Return 0: the offset makes every intercept equally good."""
        return 0

    def calibrate(self, total: Floats) -> PlattFit:
        """Fit the scale and the offset by Newton's method, written out for two unknowns.

        A search calls this for every card that it tries, and it must stay exact without a ridge.
        """
        event, weight, lowest = self.event, self._weight, total.min()
        if total.max() - lowest < len(total) and (total == np.rint(total)).all():
            level = (total - lowest).astype(np.intp)
            event, weight = (np.bincount(level, w).astype(np.float64) for w in (event, weight))
            total = lowest + np.arange(len(weight), dtype=np.float64)
        events, rows = float(event.sum()), float(weight.sum())
        centre = float(weight @ total) / rows
        x = total - centre
        moment, square = float(event @ x), x * x
        scale, offset, loss = 0.0, math.log(events / (rows - events)), self.null
        if moment <= 1e-12 * abs(centre) * rows or not x.any():
            return PlattFit(1.0, scale, offset)
        prob = np.full(len(x), events / rows)
        for _ in range(_NEWTON_STEPS):
            expected = weight * prob
            curvature = expected * (1 - prob)
            level_slope, scale_slope = events - expected.sum(), moment - expected @ x
            a, b, c = curvature.sum() + 1e-12, curvature @ x, curvature @ square + 1e-12
            rescale = (a * scale_slope - b * level_slope) / max(a * c - b * b, 1e-14 * a * c)
            shift = (level_slope - b * rescale) / a
            while rescale * scale_slope + shift * level_slope > _TOLERANCE * self.null:
                odds = (scale + rescale) * x + (offset + shift)
                softplus = np.maximum(odds, 0) + np.log1p(np.exp(-np.minimum(np.abs(odds), 40)))
                trial = float(weight @ softplus - event @ odds)
                if trial < loss:
                    break
                rescale, shift = rescale / 2, shift / 2
            else:
                break
            scale, offset, loss = scale + rescale, offset + shift, trial
            prob = np.exp(np.maximum(odds - softplus, -40))
        return PlattFit(loss / self.null, float(scale), float(offset - scale * centre))

    def long_steps(self, columns: Floats, odds: Floats) -> tuple[Floats, Floats]:
        """Try some multiples of each column's Newton step. Return the best step and its loss.

        A few huge values in a column inflate its curvature, and make the plain step far too short.
        """
        prob = 1 / (1 + np.exp(-odds.clip(-30, 30)))
        newton = columns @ (self.event - self._weight * prob)
        newton /= columns**2 @ (self._weight * prob * (1 - prob)) + 1e-12
        steps, moves = _STRETCHES[:, None] * newton, (newton[:, None] * columns).astype(np.float32)
        weight, event, start = (v.astype(np.float32) for v in (self._weight, self.event, odds))
        losses = np.empty_like(steps)
        for row, stretch in enumerate(_STRETCHES.tolist()):
            moved = start + stretch * moves
            softplus = np.maximum(moved, 0) + np.log(1 + np.exp(-np.minimum(np.abs(moved), 30)))
            losses[row] = softplus @ weight - moved @ event
        return steps[losses.argmin(axis=0), np.arange(len(columns))], losses.min(axis=0)

    def quadratic(self, columns: Floats, total: Floats) -> Quadratic:
        """Expand the loss around `total`, in the columns of shape (terms, rows)."""
        _, scale, offset = self.calibrate(total)
        prob = 1 / (1 + np.exp(-(scale * total + offset).clip(-30, 30)))
        curvature = self._weight * prob * (1 - prob)
        centres = columns @ curvature / curvature.sum()
        centred = columns - centres[:, None]
        slope = centred @ (self.event - self._weight * prob)
        centred *= np.sqrt(curvature)
        hessian = centred @ centred.T
        # Duplicate or constant columns would make it singular.
        hessian[np.diag_indices_from(hessian)] += 1e-6 * np.diag(hessian) + 1e-9
        return Quadratic(scale, slope / self.null, hessian / self.null)


class Likelihood(NamedTuple):
    """The negative log-likelihood of rows that each hold some weight of events and of non-events.

    A real label puts all of a row's weight in one class. A soft label, such as a guide's risk,
    shares the weight between the two, and so does a row that stands for several merged rows.
    """

    event: Floats  # (rows,)
    non_event: Floats  # (rows,)

    @property
    def log_odds(self) -> float:
        """The log-odds of the event over all the rows."""
        return float(np.log(self.event.sum() / self.non_event.sum()))

    def evaluate(self, log_odds: Floats) -> tuple[float, Floats]:
        """Return the loss at these log-odds, and the risk that they give each row."""
        small = np.exp(-np.minimum(np.abs(log_odds), 30))
        softplus = np.maximum(log_odds, 0) + np.log1p(small)
        loss = (self.event + self.non_event) @ softplus - self.event @ log_odds
        return float(loss), np.where(log_odds > 0, 1, small) / (1 + small)

    def derivatives(self, risk: Floats) -> tuple[Floats, Floats]:
        """Return minus the first derivative, and the second derivative, in each row's log-odds."""
        expected = (self.event + self.non_event) * risk
        return self.event - expected, expected * (1 - risk)


def mistake_costs(config: ScorecardConfig, data: CardData) -> ZeroOneLoss:
    """Price each row's mistake, so that getting every row wrong costs 1."""
    events, others = data.weight * data.label, data.weight * ~data.label
    ratio = others.sum() / events.sum() if config.miss_cost == "balanced" else config.miss_cost
    whole = ratio * events.sum() + others.sum()
    rate = config.max_false_positive_rate
    cap = None if rate is None else float(rate * others.sum() / whole)
    return ZeroOneLoss(ratio * events / whole, others / whole, cap)


def likelihood_weights(data: CardData) -> Likelihood:
    """Return the likelihood of the real labels, scaled to the evidence that the rows hold.

    Each class is first scaled to a mean weight of 1. That only shifts the log-odds, which the
    fitted intercept absorbs. Unequal weights within a class are kept, because dropping them would
    bias the points. They carry less evidence than equal ones, so both classes are then scaled down
    until the smaller class weighs as much as the smaller of the two effective counts.
    """
    weights = [data.weight * rows / data.weight[rows].mean() for rows in (data.label, ~data.label)]
    efficiency = min(map(effective_count, weights)) / min(map(np.count_nonzero, weights))
    return Likelihood(efficiency * weights[0], efficiency * weights[1])


def cost_weights(costs: ZeroOneLoss) -> Likelihood:
    """Return the likelihood that weighs each row by the cost of its mistake.

    It is scaled so that the class with the smaller effective count weighs exactly that count.
    """
    rarer = min(costs.miss, costs.alarm, key=effective_count)
    scale = effective_count(rarer) / rarer.sum()
    return Likelihood(scale * costs.miss, scale * costs.alarm)


def effective_count(weight: Floats) -> float:
    """Return Kish's effective sample size: how many equally weighted rows would be as precise."""
    relative = weight / weight.max()
    return float(relative.sum() ** 2 / (relative @ relative))
