"""Table 1 of the SLIM paper: mean 5-fold test error and median size, over three shuffles.

python benchmarks/slim_table.py DATA_FOLDER [--tune] [NAME ...]

Every set has C0 = 1.5 mistakes and the paper's default bound of 100 on points. With --tune, below
1,000 training rows the bound is chosen by 3-fold cross-validation inside each training fold. The
paper chose its settings by the test error itself.
"""

import sys

import numpy as np
from card_sets import TABLE_1, rows_of, slim_config, slim_set, timed_fit
from harness import verdict

SHUFFLES, FOLDS, INNER_FOLDS = 3, 5, 3
BOUNDS = (1, 10, 100)
FEW_ROWS = 1000


def folds(data, count, seed):
    fold = np.random.default_rng(seed).permutation(len(data.label)) % count
    return [(rows_of(data, fold != k), rows_of(data, fold == k)) for k in range(count)]


def tested(name, train, test, points):
    """Return the test error in per cent, the size and the CPU seconds."""
    fitted, seconds = timed_fit(slim_config(name, len(train.label), points), train)
    flagged = fitted.card.total(test.columns, len(test.label)) > 0
    return np.array([100 * np.mean(flagged != test.label), len(fitted.card.rules), seconds])


def tuned(name, train, test):
    """Return those figures at the bound with the least inner error. The time includes choosing."""
    inner = folds(train, INNER_FOLDS, 0)
    errors, _, seconds = np.transpose(
        [sum(tested(name, *split, points) for split in inner) for points in BOUNDS]
    )
    return tested(name, train, test, BOUNDS[errors.argmin()]) + np.array([0, 0, seconds.sum()])


folder, *names = (argument for argument in sys.argv[1:] if argument != "--tune")
for name in names or TABLE_1:
    data, paper = slim_set(folder, name), TABLE_1[name]
    results = [
        tuned(name, train, test)
        if "--tune" in sys.argv and len(train.label) < FEW_ROWS
        else tested(name, train, test, BOUNDS[-1])
        for seed in range(SHUFFLES)
        for train, test in folds(data, FOLDS, seed)
    ]
    errors, sizes, seconds = np.transpose(results)
    by_shuffle = ", ".join(f"{error:.2f}" for error in errors.reshape(SHUFFLES, -1).mean(axis=1))
    print(
        f"{name}: paper {paper.error}% with {paper.size} terms; "
        f"ours {errors.mean():.2f}% with {np.median(sizes):g} (by shuffle {by_shuffle})"
    )
    verdict("  Error, %", errors.mean(), at_most=paper.target)
    verdict("  Median size", np.median(sizes), at_most=paper.size)
    verdict("  Slowest fit, CPU s", seconds.max(), at_most=paper.seconds)
