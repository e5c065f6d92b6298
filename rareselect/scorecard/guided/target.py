"""The guide's risks as soft labels, and the ridge logistic fit of rules to them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rareselect.scorecard.data import CardData
from rareselect.scorecard.logistic import LogisticFit, Ridge, newton
from rareselect.scorecard.loss import Likelihood, likelihood_weights
from rareselect.stats.arrays import Flags, Floats, Ints

# The penalty on a squared coefficient.
RIDGE = 0.7
# Events are weighted up by (non-events / events) ** _TILT. 0 is the likelihood; 1 suits the AUC.
_TILT = 0.8
_MOST_ROWS = 6_000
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
    loss: Likelihood  # with the guide's risks as the labels
    observed: Floats  # each row's weight of events by its real label, for tests of evidence
    observed_weight: Floats
    cluster: Ints  # numbered from 0
    tilt: float  # what the events' weights were multiplied by, and the others' divided by

    @classmethod
    def of(cls, data: CardData, log_odds: Floats, *, thin: bool = True) -> Self:
        """Label the rows with the guide's risks, and keep only a sample of the safe ones.

        When the event is rare, most rows have a low risk and add little. A systematic sample keeps
        each row with a chance in proportion to the square root of its risk, and reweights it.
        """
        events, non_events = likelihood_weights(data)
        weight, risk = events + non_events, 1 / (1 + np.exp(-log_odds.clip(-25, 25)))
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
            loss=Likelihood(weight * risk * tilt, weight * (1 - risk) / tilt),
            observed=weight * label * tilt,
            observed_weight=weight * np.where(label, tilt, 1 / tilt),
            cluster=np.unique(data.clusters[rows], return_inverse=True)[1],
            tilt=tilt,
        )

    def fit(self, columns: Flags, start: Floats) -> LogisticFit:
        """Fit real coefficients to rules, given where they hold, with shape (rules, rows)."""
        design = np.vstack([np.ones(len(self.rows)), columns])
        return newton(self.loss, Ridge(RIDGE), design, start, _TOLERANCE)
