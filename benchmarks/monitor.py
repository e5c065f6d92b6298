"""Count `monitor`'s false alarms, and the changes that it finds, on simulated accounts.

    python benchmarks/monitor.py [REPEATS]

Each repeat fits a model to one book and monitors another from the same process, first as it is and
then with one change in its last period.
"""

import sys
from collections import Counter

import numpy as np
import polars as pl

import rareselect

PERIODS = 12
SIZES = [(300, 4000), (4000, 150), (4000, 4000)]  # accounts in training, and in monitoring
CHANGES = {
    "cash": pl.col("cash") * 100,
    "fee": pl.col("fee") * 100,
    "sparse": pl.col("sparse") * 100,
    "doubles": pl.col("doubles") | (pl.col("id") % 50 == 0),
    "vanishes": pl.lit(False),
}


def book(rng: np.random.Generator, accounts: int) -> pl.DataFrame:
    rows = accounts * PERIODS

    def sometimes(share: float, otherwise: float) -> np.ndarray:
        return np.where(rng.random(rows) < share, rng.lognormal(4, 1, rows), otherwise)

    x = rng.normal(size=rows) + np.repeat(rng.normal(size=accounts), PERIODS)
    columns = {
        "id": np.arange(rows) // PERIODS,
        "t": np.arange(rows) % PERIODS,
        "event": rng.logistic(size=rows) < x - 4,
        "x": x,
        "limit": np.repeat(rng.lognormal(8, 0.5, accounts), PERIODS),
        "kind": np.repeat(rng.choice(["a", "b", "c"], accounts, p=[0.9, 0.07, 0.03]), PERIODS),
        "cash": sometimes(0.08, 0),
        "fee": sometimes(0.01, 0),
        "sparse": sometimes(0.02, np.nan),
        "doubles": rng.random(rows) < 0.02,
        "vanishes": rng.random(rows) < 0.02,
    }
    return pl.DataFrame(columns)


def repeat(seed: int, training: int, monitored: int) -> list[str]:
    """Return the changes that were found, and "false alarm" if unchanged data drifted."""
    rng = np.random.default_rng([seed, training, monitored])
    pipeline = {
        "data": {"entity": "id", "time": "t", "event": "event", "horizon": 0},
        "features": {"interactions": 1, "scale": "raw", "tails": False},
        "split": {"by": "none"},
        "sample": {"non_event_rate": 0.3},
        "selection": {"model": "linear", "threshold": 0.0, "backward": False},
        "scorecard": {"enabled": False},
    }
    run = rareselect.run(pipeline, data=book(rng, training))
    later, is_last = book(rng, monitored), pl.col("t") == PERIODS - 1
    changes = (pl.when(is_last).then(new).otherwise(n).alias(n) for n, new in CHANGES.items())
    seen = run.monitor(later.with_columns(changes)).stability.filter("drifted")["variable"]
    found = [name for name in CHANGES if seen.str.contains(name).any()]
    return found + ["false alarm"] * run.monitor(later).drifted


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    for sizes in SIZES:
        found = Counter(name for seed in range(repeats) for name in repeat(seed, *sizes))
        print(sizes, f"of {repeats}:", {n: found[n] for n in ["false alarm", *CHANGES]}, flush=True)
