"""A simulated book of loans whose true risk is known, and a model that gives exactly that risk."""

from dataclasses import replace

import numpy as np
import polars as pl

import rareselect
from rareselect.evaluation.results import model_of
from rareselect.stats.isotonic import StepFunction

HORIZON = 12
HAZARDS = np.array([0.0005, 0.001, 0.0025, 0.006, 0.015])  # a month, at each level
RISKS = 1 - (1 - HAZARDS) ** HORIZON
PIPELINE = {
    "data": {"entity": "loan", "time": "month", "event": "default", "horizon": HORIZON},
    "features": {"interactions": 1},
    "selection": {"model": "none"},
    "scorecard": {
        "guide": "none",
        "search": False,
        "bands": {"level": {"cuts": [1, 2, 3, 4], "points": [0, 1, 2, 3, 4]}},
    },
}


def book(seed, loans=2000, months=36, factor=1.0, blind=0.0, since=0):
    """Each loan that defaults is replaced by one of its level, so the book's mix never changes.

    From month `since`, the hazards are multiplied by `factor`, and a `blind` share of the loans
    have those of a random level.
    """
    rng = np.random.default_rng(seed)
    level, other = rng.integers(0, len(HAZARDS), (2, loans, 1))
    later = HAZARDS[np.where(rng.random((loans, 1)) < blind, other, level)] * factor
    month = np.tile(np.arange(months), (loans, 1))
    default = rng.random(month.shape) < np.where(month < since, HAZARDS[level], later)
    starts = np.roll(default, 1, axis=1) | (month == 0)
    columns = {
        "loan": seed * 10**7 + np.cumsum(starts),
        "month": month.ravel(),
        "level": np.repeat(level, months),
        "default": default.ravel(),
    }
    return pl.DataFrame(columns)


def matured(frame):
    """Return the rows at risk whose whole horizon has passed, with their labels."""
    ahead = pl.col("month").filter("default").min().over("loan") - pl.col("month")
    rows = frame.with_columns(label=(ahead <= HORIZON).fill_null(False).cast(int))
    return rows.filter(~pl.col("default"), pl.col("month") + HORIZON <= pl.col("month").max())


def true_auc():
    at_risk = 1 - HAZARDS
    events, others = at_risk * RISKS, at_risk * (1 - RISKS)
    return float(events @ (np.cumsum(others) - others / 2) / (events.sum() * others.sum()))


def true_run():
    """Return a run whose card has a band for each level, and the true risk of each."""
    run = rareselect.run(PIPELINE, data=book(0))
    model = model_of(run)
    cuts = model.lead.card.intercept + np.arange(4) + 0.5
    truth = StepFunction(tuple(cuts.tolist()), tuple(RISKS.tolist()))
    return replace(run, _model=model.with_predictors(model.lead.with_calibration(truth)))
