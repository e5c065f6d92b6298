"""Seeded training rows for the scorecard's tests."""

import numpy as np

from rareselect.config.scorecard import ScorecardConfig
from rareselect.scorecard.data import CardData, CardInput


def rules_config(**keys):
    """Return the settings of a card of rules, with SLIM's loss unless a guide needs another."""
    loss = "logistic" if "guide" in keys else "zero_one"
    return ScorecardConfig(**{"inputs": "rules", "loss": loss} | keys)


def tiny(seed, levels=2, rows=80):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, levels, (3, rows)).astype(float)
    score = np.array([2, -2, 1]) @ x
    label = score + rng.logistic(size=rows) > np.quantile(score, 0.7)
    inputs = tuple(CardInput(name, values) for name, values in zip("abc", x, strict=True))
    return CardData(inputs, (), label, np.where(label, 1.0, 3.0))


def loans(seed, rows=4000):
    """Return rows with a threshold, a null effect and an interaction, and their true risk."""
    rng = np.random.default_rng(seed)
    late, use, noise = rng.exponential(12, rows).round(), rng.random(rows), rng.normal(size=rows)
    bureau = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(680, 60, rows))
    rents = (rng.random(rows) < 0.4) * 1.0
    risk = -4.5 + 2.5 * (late >= 30) + 2 * ~(bureau >= 600) + 2.5 * (use > 0.7) * rents
    label = rng.logistic(size=rows) < risk
    inputs = (
        CardInput("late", late),
        CardInput("bureau", bureau),
        CardInput("use", use),
        CardInput("rents", rents, is_flag=True),
        CardInput("noise", noise),
    )
    return CardData(inputs, ((2, 3),), label, np.where(label, 1.0, 40.0)), risk


def totals(result, data):
    return result.card.total(data.columns, len(data.label))
