"""Time a warm `ScorecardClassifier().fit` beside optbinning's scorecard, on simulated rows.

    python benchmarks/estimator.py [REPEATS]

Both fit the same 10,000 rows of 20 columns with their defaults, in turns, after one fit each to
warm up. The AUCs are measured on other rows from the same process.
"""

import sys
import time

import numpy as np
import pandas as pd
from harness import verdict
from optbinning import BinningProcess, Scorecard
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from rareselect.estimators import ScorecardClassifier

ROWS, COLUMNS = 10_000, 20


def simulate(seed, rows):
    """Six of the columns matter, some are skewed or have nulls, and about 5% of rows are events."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, COLUMNS)) + 0.4 * random.normal(size=(rows, 1))
    log_odds = -4 + 0.9 * x[:, 0] - 0.7 * x[:, 1] + 0.5 * x[:, 2] + 1.2 * (x[:, 3] > 1)
    log_odds += 0.6 * np.maximum(x[:, 4], 0) - 0.3 * x[:, 5]
    x[:, ::4] = np.exp(x[:, ::4])
    x[:, 2::5] = np.where(random.random((rows, COLUMNS // 5)) < 0.1, np.nan, x[:, 2::5])
    frame = pd.DataFrame(x, columns=[f"x{k}" for k in range(COLUMNS)])
    return frame, (random.random(rows) < expit(log_odds)).astype(int)


def main(repeats):
    (X, y), (new_X, new_y) = simulate(0, ROWS), simulate(1, 10 * ROWS)
    makers = {
        "rareselect": ScorecardClassifier,
        "optbinning": lambda: Scorecard(BinningProcess(list(X)), LogisticRegression()),
    }
    aucs = {
        name: roc_auc_score(new_y, make().fit(X, y).predict_proba(new_X)[:, 1])
        for name, make in makers.items()
    }
    times = {name: [] for name in makers}
    for _ in range(repeats):
        for name, make in makers.items():
            wall, cpu = time.perf_counter(), time.process_time()
            make().fit(X, y)
            times[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    medians = {name: np.median(each, axis=0) for name, each in times.items()}
    for name, (wall, cpu) in medians.items():
        print(f"{name}: {wall:.2f} s, {cpu:.2f} s of CPU, AUC {aucs[name]:.3f}")
    verdict(
        "Time over optbinning's", medians["rareselect"][0] / medians["optbinning"][0], at_most=1
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
