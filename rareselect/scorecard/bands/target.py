"""What a banded card is fitted to, and the test of a characteristic on the real labels."""

from collections.abc import Sequence

import numpy as np

from rareselect.scorecard.bands.candidates import Candidate
from rareselect.scorecard.evidence import Evidence
from rareselect.scorecard.guided.target import SoftLabels
from rareselect.scorecard.logistic import LogisticFit
from rareselect.scorecard.loss import Likelihood
from rareselect.stats.arrays import Floats

# The real labels' share of a guided target. They restore what the guide smooths away.
_LABEL_SHARE = 0.2
# What a cut must gain in log-likelihood: with a guide, which has little noise, and without one.
_GUIDED_PRICE, _PLAIN_PRICE = 0.07, 2.0


class LabelledSample:
    """A sample of the training rows, labelled with the guide's risks or with their own events.

    Attributes:
        rows: Their positions among the training rows.
        loss: The likelihood that the points are fitted to, with the events weighted up.
        mass: Each row's weight in that likelihood.
        null_loss: The loss of a card with no characteristics.
        price: What each cut must gain.
    """

    def __init__(
        self, evidence: Evidence, candidates: Sequence[Candidate], log_odds: Floats | None
    ) -> None:
        self.is_guided = log_odds is not None
        if log_odds is None:
            log_odds = np.zeros(len(evidence.mass))
            log_odds += Likelihood(evidence.event, evidence.non_event).log_odds
        for each in candidates if self.is_guided else ():
            # The guide sees only the commonest levels, and may pass over a given feature.
            if each.is_category or each.given:
                places = each.bins.astype(np.int64)
                log_odds = log_odds + evidence.level_effects(places, each.width, log_odds)[places]
        self._soft = soft = SoftLabels.of(evidence.data, log_odds)
        real = soft.observed, soft.observed_weight - soft.observed
        share = _LABEL_SHARE if self.is_guided else 1.0
        self.rows = soft.rows
        self.loss = Likelihood(*((1 - share) * np.array(soft.loss) + share * np.array(real)))
        self.mass = self.loss.event + self.loss.non_event
        noise = evidence.inflation * (soft.tilt + 1 / soft.tilt) / 2
        self.price = _GUIDED_PRICE if self.is_guided else _PLAIN_PRICE * noise
        self.null_loss = self.loss.evaluate(np.full(len(self.rows), self.loss.log_odds))[0]
        self._evidence = evidence

    @property
    def screening_weights(self) -> Floats:
        """Each row's real events, its weight, and a generous measure of the support that it gives.

        Rows whose support sums to less than 1 cannot be a band. The shape is (rows, 3).
        """
        soft, evidence = self._soft, self._evidence
        others = soft.observed_weight - soft.observed
        support = soft.observed / soft.observed.sum() * evidence.inflation + others / others.sum()
        support *= evidence.entities / evidence.min_events
        return np.c_[soft.observed, soft.observed_weight, support]

    def z_statistic(self, fit: LogisticFit, direction: Floats) -> float:
        """Return the score statistic, on the real labels, for moving the log-odds this way.

        Its variance is the larger of the model's and the entities' own. The model's is too small if
        an entity's rows move together, and the entities' is too small for a band with no events.
        """
        soft = self._soft
        scores = direction * (soft.observed - soft.observed_weight * fit.risk)
        by_entity = np.bincount(soft.cluster, scores)
        noise = fit.curvature * (soft.tilt * (1 - fit.risk) + fit.risk / soft.tilt)
        variance = max(by_entity @ by_entity, noise @ direction**2)
        return float(scores.sum() / np.sqrt(variance + 1e-12))
