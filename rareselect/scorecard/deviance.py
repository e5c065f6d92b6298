"""The logistic loss of a card's totals, at the real scale and offset that suit them best."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rareselect.stats.arrays import Floats

_NEWTON_STEPS = 100
_STRETCHES = np.array([3.0, 12.0])
_TOLERANCE = 1e-12


class PlattFit(NamedTuple):
    """The log-odds `scale * total + offset`, and their loss."""

    loss: float
    scale: float
    offset: float


class Quadratic(NamedTuple):
    """The loss near some totals, with the offset refitted.

    Adding d to the terms' log-odds changes it by about `d @ hessian @ d / 2 - slope @ d`.
    The refitted offset keeps the log-odds at `centre_odds` where the terms are at `centres`.
    """

    scale: float
    slope: Floats
    hessian: Floats
    centres: Floats
    centre_odds: float


@dataclass(frozen=True)
class LogisticLoss:
    """The negative log-likelihood, as a share of that of a card with no rules.

    The scale is never negative, so more points never mean less risk.

    Attributes:
        event, non_event: Shape (rows,), each row's weight of events and of non-events.
    """

    event: Floats
    non_event: Floats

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
        """Fit the scale and the offset by Newton's method with step halving."""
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

    def optimistic(self, odds: Floats) -> float:
        """Return the loss of log-odds, less twice what a Newton step on scale and offset saves."""
        small = np.exp(-np.minimum(np.abs(odds), 40))
        loss = self._weight @ (np.maximum(odds, 0) + np.log1p(small)) - self.event @ odds
        large = 1 / (1 + small)
        curvature = self._weight * small * large * large
        residual = self.event - self._weight * np.where(odds > 0, large, 1 - large)
        x = odds - curvature @ odds / curvature.sum()
        saved = residual.sum() ** 2 / curvature.sum()
        saved += (residual @ x) ** 2 / (curvature @ (x * x) + 1e-12)
        return float(loss - saved) / self.null

    def long_steps(self, columns: Floats, odds: Floats) -> tuple[Floats, Floats]:
        """Return for each column the best of some multiples of its Newton step, and that loss.

        A few huge values on rows that the step would settle make Newton's own step far too short.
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
        centre_odds = scale * float(total @ curvature / curvature.sum()) + offset
        centred = columns - centres[:, None]
        slope = centred @ (self.event - self._weight * prob)
        centred *= np.sqrt(curvature)
        hessian = centred @ centred.T
        # Duplicate or constant columns would make it singular.
        hessian[np.diag_indices_from(hessian)] += 1e-6 * np.diag(hessian) + 1e-9
        return Quadratic(scale, slope / self.null, hessian / self.null, centres, centre_odds)
