"""How often the 95% intervals hold the truth when the data is a weighted sample. All is simulated.

    python benchmarks/weights.py [REPEATS] [FITS]

Each repeat draws a new population and samples it. The truth of a table's figure is its value on
four million unsampled rows, and that of a coefficient is the one that made the data.
"""

import sys

import numpy as np
import polars as pl
from scipy.special import expit

import rareselect
from rareselect.evaluation import tables
from rareselect.stats.intervals import ClusterSums, cluster_sums, rate_interval
from rareselect.stats.ranking import cell_edges, cell_of

ROWS, GROUPS, NOISE = 60_000, 40, 30
COEFFICIENTS = {"a": 1.0, "b": -0.8}
BANDS = np.array([-6.0, -4, -2.5])
TOPS = [0.01, 0.05, 0.2]
# A row's chance of being in the sample, from its label, its feature `a` and a random number.
DESIGNS = {
    "plain, 1 in 2": lambda y, a, u: np.full(len(y), 0.5),
    "case-control, 1 in 20": lambda y, a, u: np.where(y, 1, 0.05),
    "case-control, 1 in 100": lambda y, a, u: np.where(y, 1, 0.01),
    "by a feature": lambda y, a, u: np.where(a > 1, 1, 0.1),
    "non-events by a feature": lambda y, a, u: np.where(y, 1, np.where(a > 1, 0.3, 0.02)),
    "by label, uneven at random": lambda y, a, u: np.where(y, 1, 0.1) * 0.05**u,
}
PIPELINE = {
    "data": {"event": "y", "weight": "w"},
    "features": {"scale": "raw", "tails": False, "interactions": 1},
    "split": {"by": "none"},
    "selection": {"force": list(COEFFICIENTS)},
    "scorecard": {"enabled": False},
    "compute": {"workers": 1},
}


def draw(rng, rows, design):
    a, b, u = rng.normal(size=rows), rng.normal(size=rows), rng.random(rows)
    score = -5.3 + COEFFICIENTS["a"] * a + COEFFICIENTS["b"] * b
    y = rng.random(rows) < expit(score)
    chance = design(y, a, u)
    frame = pl.DataFrame({"y": y, "a": a, "b": b, "w": 1 / chance, "score": score})
    return frame.filter(rng.random(rows) < chance)


def figures(frame):
    """Return the AUC, the lifts and the bands' rates, above their lower and upper limits."""
    label, score, weight = (frame[name].to_numpy() for name in ("y", "score", "w"))
    label, row, edges = label * 1, np.arange(len(label)), cell_edges(score[label], most=2000)
    place = (label * GROUPS + row % GROUPS) * (len(edges) + 1) + cell_of(score, edges)
    by_group = np.bincount(place, weight, 2 * GROUPS * (len(edges) + 1)).reshape(2, GROUPS, -1)
    by_cell = by_group.sum(axis=1)
    whole = ClusterSums(*cluster_sums(0 * row, 1, label, row, row, weight))
    typical = whole.typical_weights(0)
    totals = by_cell.sum(axis=1, keepdims=True)
    auc = tables.metrics(by_cell, by_group, totals, np.array([0.1]), 1, typical)
    lift = tables.lift(by_cell, by_group, 1, typical).filter(pl.col("top_fraction").is_in(TOPS))
    band = np.searchsorted(BANDS, score)
    sums = ClusterSums(*cluster_sums(band, len(BANDS) + 1, label, row, row, weight))
    return np.hstack(
        [
            auc.select("auc", "auc_lower", "auc_upper").to_numpy().T,
            lift.select("lift", "lift_lower", "lift_upper").to_numpy().T,
            [sums.events / sums.rows, *rate_interval(sums, 1, whole.unseen_weights(0))],
        ]
    )


def fitted(rng, design):
    """Return the share of the coefficients whose interval holds, and the noise terms chosen."""
    frame = draw(rng, ROWS, design).drop("score")
    noise = {f"n{k}": rng.normal(size=frame.height) for k in range(NOISE // 2)}
    noise |= {f"f{k}": rng.random(frame.height) < 0.01 for k in range(NOISE // 2)}
    terms = rareselect.run(PIPELINE, data=frame.with_columns(**noise)).terms
    real = terms.filter("forced")
    misses = (real["estimate"] - real["term"].replace_strict(COEFFICIENTS)).abs() / real["se"]
    return (misses < 1.96).mean(), terms.height - real.height - 1


def main(repeats=400, fits=40):
    rng = np.random.default_rng(0)
    truth = figures(draw(rng, 4_000_000, lambda y, a, u: np.ones(len(y))))[0]
    names = ["AUC", *(f"lift {top:.0%}" for top in TOPS), *(f"band {k}" for k in (1, 2, 3, 4))]
    print("| Sample |", " | ".join(names), "| coefficients | noise terms a fit |")
    for name, design in DESIGNS.items():
        found = np.array([figures(draw(rng, ROWS, design)) for _ in range(repeats)])
        held = ((found[:, 1] <= truth) & (truth <= found[:, 2])).mean(axis=0)
        covered, noise = np.mean([fitted(rng, design) for _ in range(fits)], axis=0)
        shares = " | ".join(f"{share:.1%}" for share in (*held, covered))
        print(f"| {name} | {shares} | {noise:.2f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
