"""Simulated loans whose chances of default, payoff and loss from sight are known."""

import numpy as np
import polars as pl

PIPELINE = {
    "data": {"entity": "loan", "time": "month", "event": "default", "exit": "paid_off"},
    "features": {"interactions": 1},
    "scorecard": {"guide": "none"},
}
LEVELS = 12


def default_chance(level, rate):
    return rate * np.exp(0.35 * (level - 6))


def payoff_chance(level):
    return 0.03 - 0.0015 * level


def true_risk(level, horizon, rate=0.003):
    """The chance of default within the horizon, which a payoff can forestall."""
    default, either = (
        default_chance(level, rate),
        default_chance(level, rate) + payoff_chance(level),
    )
    return default / either * (1 - (1 - either) ** horizon)


def loans(count, months=48, seed=0, rate=0.003, lost=0.02, late_starts=True):
    """Each loan has a row a month up to its default or payoff, unless it is lost from sight."""
    rng = np.random.default_rng(seed)
    level = rng.integers(0, LEVELS, count)
    start = np.maximum(rng.integers(-months, months - 1, count), 0) * late_starts
    default, payoff = default_chance(level, rate), payoff_chance(level)
    ends = rng.geometric(default + payoff)
    is_default = rng.random(count) < default / (default + payoff)
    seen = rng.geometric(lost, count) - 1 if lost else np.full(count, months)
    rows = np.minimum(np.minimum(ends, seen), months - 1 - start) + 1
    loan = np.repeat(np.arange(count), rows)
    age = np.arange(len(loan)) - np.repeat(np.cumsum(rows) - rows, rows)
    return pl.DataFrame(
        {
            "loan": loan,
            "month": start[loan] + age,
            "level": level[loan],
            "noise": rng.normal(size=len(loan)).round(2),
            "default": (age == ends[loan]) & is_default[loan],
            "paid_off": (age == ends[loan]) & ~is_default[loan],
        }
    )
