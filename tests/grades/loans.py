"""Simulated loans whose chances of default, payoff and loss from sight are known."""

import numpy as np
import polars as pl

KEYS = {"entity": "loan", "time": "month", "event": "default", "exit": "paid_off"}
LEVELS = 12


def default_chance(level, rate):
    return rate * np.exp(0.35 * (level - 6))


def payoff_chance(level):
    return 0.03 - 0.0015 * level


def true_risk(level, horizon, rate=0.003):
    """The chance of default within the horizon, which a payoff can forestall."""
    default = default_chance(level, rate)
    either = default + payoff_chance(level)
    return default / either * (1 - (1 - either) ** horizon)


def fates(count, months=48, seed=0, rate=0.003, lost=0.02):
    """A line for each loan: when it starts and ends, how it ends, and when it is last seen."""
    rng = np.random.default_rng(seed)
    level = rng.integers(0, LEVELS, count)
    start = np.maximum(rng.integers(-months, months - 1, count), 0)
    default, payoff = default_chance(level, rate), payoff_chance(level)
    end = start + rng.geometric(default + payoff)
    seen = start + rng.geometric(lost, count) - 1 if lost else end
    columns = {"loan": np.arange(count), "level": level, "start": start, "end": end}
    columns["defaults"] = rng.random(count) < default / (default + payoff)
    return pl.DataFrame(columns | {"last": np.minimum(np.minimum(end, seen), months - 1)})


def panel(loans):
    """Each loan has a row a month up to its default or payoff, unless it is lost from sight."""
    rows = loans.with_columns(month=pl.int_ranges("start", pl.col("last") + 1)).explode("month")
    ends = pl.col("month") == pl.col("end")
    return rows.select(
        "loan",
        "month",
        "level",
        default=ends & pl.col("defaults"),
        paid_off=ends & ~pl.col("defaults"),
    )


def pipeline(horizon=12, grades=7, horizons=(3, 12, 24), **sections):
    """The keys of a quick run. Those in `sections` are added, and None removes a key."""
    keys = {
        "data": KEYS | {"horizon": horizon},
        "features": {"interactions": 1},
        "scorecard": {"enabled": False},
        "calibration": {"grades": grades, "horizons": list(horizons)},
    }
    merged = {name: keys.get(name, {}) | sections.get(name, {}) for name in keys | sections}
    return {name: {k: v for k, v in own.items() if v is not None} for name, own in merged.items()}
