"""How often the 95% intervals of a fixed, true model cover its coefficients under oversampling.

python benchmarks/coverage.py [--seeds 500]
"""

import numpy as np
import polars as pl
from harness import verdict
from scipy.special import expit, ndtri
from seeds import over_seeds, select

ROWS, NON_EVENT_RATE = 40_000, 0.05
TERMS = ("(intercept)", "level", "amount", "flag")
TRUTH = {"logistic": (-7.0, 2.5, 1.5, 1.0), "linear": (0.002, 0.008, 0.012, 0.015)}
DESIGNS = (("logistic", "uniform"), ("logistic", "risk"), ("linear", "uniform"))


def trial(seed, folder):
    """Return each coefficient's error, in standard errors. About 1% of the rows are events."""
    rng = np.random.default_rng(seed)
    level = rng.random(ROWS)
    x = np.array([np.ones(ROWS), level, level * rng.exponential(0.4, ROWS), rng.random(ROWS) < 0.1])
    for model, truth in TRUTH.items():
        risk = expit(truth @ x) if model == "logistic" else truth @ x
        columns = dict(zip(TERMS[1:], x[1:], strict=True)) | {"event": rng.random(ROWS) < risk}
        frame = pl.DataFrame(columns).with_row_index("id")
        frame.write_parquet(folder / f"{model}.parquet", compression="uncompressed")
    errors = []
    for model, method in DESIGNS:
        run = select(
            folder,
            seed,
            data={"path": str(folder / f"{model}.parquet"), "entity": "id", "event": "event"},
            features={"scale": "raw", "tails": False, "interactions": 1},
            split={"by": "none"},
            sample={"non_event_rate": NON_EVENT_RATE, "method": method},
            selection={"model": model, "threshold": 0.0, "backward": False},  # every term enters
        )
        fitted = {row[0]: row[1:] for row in run.terms["term", "estimate", "se"].iter_rows()}
        estimate, se = np.array([fitted[term] for term in TERMS]).T
        errors.append((estimate - TRUTH[model]) / se)
    return errors


def main():
    errors = np.array(over_seeds(trial, __doc__, 500))  # (seeds, designs, terms)
    chance = 100 * np.sqrt(0.95 * 0.05 / len(errors))
    print(f"{len(errors)} seeds: one term's coverage has a standard error of {chance:.1f} points")
    for (model, method), z in zip(DESIGNS, errors.transpose(1, 2, 0), strict=True):
        covered = 100 * (np.abs(z) < ndtri(0.975)).mean(axis=1)
        print(f"\n{model}, {method} sampling")
        for term, share, each in zip(TERMS, covered, z, strict=True):
            print(f"  {term}: {share:.1f}%, error/se mean {each.mean():+.2f}, sd {each.std():.2f}")
        verdict("coverage of all the intervals, %", covered.mean(), at_least=93)
        verdict("coverage of all the intervals, %", covered.mean(), at_most=97)


if __name__ == "__main__":
    main()
