"""The guide's risks as soft labels, and the ridge logistic fit of rules to them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rareselect.scorecard.data import CardData
from rareselect.scorecard.loss import likelihood_weights
from rareselect.stats.arrays import Floats, Ints

# The penalty on a squared coefficient.
RIDGE = 0.7
# Events weigh this power of the non-events per event: 0 is the likelihood, and 1 suits the AUC.
_TILT = 0.8
_MOST_ROWS = 6_000
_NEWTON_STEPS = 20
_HALVINGS = 12
_TOLERANCE = 0.05


@dataclass(frozen=True)
class Guidance:
    """All that the card's fit takes from a guide."""

    log_odds: Floats  # (rows,), with the weights of `likelihood_weights`
    importance: Floats  # (features,), what the guide gained from each
    least_gain: float  # in log-likelihood; a rule that gains less is taken for noise


@dataclass(frozen=True)
class SoftLabels:
    """Some of the training rows, each as a weight of events and a weight of non-events."""

    rows: Ints  # their positions among the training rows
    event: Floats
    non_event: Floats
    observed: Floats  # the same weight of events, by the real label
    observed_weight: Floats
    cluster: Ints  # numbered from 0

    @classmethod
    def of(cls, data: CardData, log_odds: Floats, *, thin: bool = True) -> Self:
        """Weigh the rows by the guide's risks, and thin those that it finds safe.

        Most rows of a rare event say little, and the same thing. A systematic sample keeps each
        with a chance in proportion to the root of its risk.
        """
        events, non_events = likelihood_weights(data)
        weight, risk = events + non_events, sigmoid(log_odds)
        tilt = float(non_events.sum() / events.sum()) ** (_TILT / 2)
        size = weight * np.sqrt(np.where(data.label, 1, np.maximum(risk, 1e-9)))
        chance = np.ones(len(risk))
        wanted = max(_MOST_ROWS, min(4 * int(min(events.sum(), non_events.sum())), 3 * _MOST_ROWS))
        if thin and len(risk) > wanted:
            chance = size * wanted / size.sum()
            for _ in range(8):
                chance = np.minimum(1, chance * wanted / np.minimum(1, chance).sum())
        order = np.argsort(log_odds, kind="stable")
        rows = np.sort(order[np.diff(np.floor(np.cumsum(chance[order]) + 0.5), prepend=0) > 0])
        weight, risk, label = (weight / chance)[rows], risk[rows], data.label[rows]
        return cls(
            rows=rows,
            event=weight * risk * tilt,
            non_event=weight * (1 - risk) / tilt,
            observed=weight * label * tilt,
            observed_weight=weight * np.where(label, tilt, 1 / tilt),
            cluster=np.unique(data.clusters[rows], return_inverse=True)[1],
        )


@dataclass(frozen=True)
class SoftFit:
    """The real coefficients of some rules. It is the `LogisticFit` of a long card, made lighter."""

    coefficients: Floats  # (1 + rules,), the intercept first
    loss: float  # the penalised negative log-likelihood
    risk: Floats  # (rows,)
    residual: Floats  # (rows,), minus the loss's first derivative in a row's score
    curvature: Floats  # (rows,), its second derivative
    hessian: Floats  # (rules, rules), with the intercept refitted

    @classmethod
    def solve(cls, target: SoftLabels, columns: NDArray[np.bool_], start: Floats) -> Self:
        """Minimise the loss by Newton's method with step halving."""
        design = np.vstack([np.ones(len(target.rows)), columns])
        weight = target.event + target.non_event
        ridge = np.r_[1e-9, np.full(len(columns), RIDGE)]

        def measure(coefficients: Floats) -> tuple[float, Floats]:
            score = coefficients @ design
            softplus = np.maximum(score, 0) + np.log1p(np.exp(-np.abs(score)))
            loss = weight @ softplus - target.event @ score + ridge @ coefficients**2 / 2
            return float(loss), sigmoid(score)

        coefficients, (loss, risk) = start, measure(start)
        for remaining in reversed(range(_NEWTON_STEPS)):
            residual, curvature = target.event - weight * risk, weight * risk * (1 - risk)
            scaled = design * np.sqrt(curvature)
            hessian = scaled @ scaled.T + np.diag(ridge)
            slope = design @ residual - ridge * coefficients
            step = np.linalg.solve(hessian, slope)
            if slope @ step < _TOLERANCE or not remaining:
                break
            for _ in range(_HALVINGS):
                if (trial := measure(coefficients + step))[0] <= loss:
                    coefficients, (loss, risk) = coefficients + step, trial
                    break
                step /= 2
        centred = hessian[1:, 1:] - np.outer(hessian[0, 1:], hessian[0, 1:]) / hessian[0, 0]
        return cls(coefficients, loss, risk, residual, curvature, centred)

    def turned(self, turns: Floats) -> Self:
        """Return the same fit for the negations of the rules whose `turns` are -1."""
        intercept, effects = self.coefficients[0], self.coefficients[1:]
        coefficients = np.r_[intercept + effects[turns < 0].sum(), effects * turns]
        hessian = self.hessian * np.outer(turns, turns)
        return replace(self, coefficients=coefficients, hessian=hessian)


def sigmoid(log_odds: Floats) -> Floats:
    """Return probabilities that are never quite 0 or 1."""
    return np.asarray(1 / (1 + np.exp(-log_odds.clip(-25, 25))))
