"""Table 1 of the SLIM paper: mean 5-fold test error and median size, over three shuffles.

python benchmarks/slim_table.py DATA_FOLDER [NAME ...]

C0 is 1.5 mistakes on every set. Large points overfit few rows, so below 1,000 training rows their
bound is chosen by 3-fold cross-validation inside each training fold. The paper chose its settings
by the test error itself.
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
    """Return those figures, with the choice of a bound in the time, then the error at 100."""
    fixed = tested(name, train, test, BOUNDS[-1])
    if len(train.label) >= FEW_ROWS:
        return [*fixed, fixed[0]]
    inner = folds(train, INNER_FOLDS, 0)
    errors, _, seconds = np.transpose(
        [sum(tested(name, *split, points) for split in inner) for points in BOUNDS]
    )
    points = BOUNDS[errors.argmin()]
    error, size, last = fixed if points == BOUNDS[-1] else tested(name, train, test, points)
    return [error, size, last + seconds.sum(), fixed[0]]


for name in sys.argv[2:] or TABLE_1:
    data, paper = slim_set(sys.argv[1], name), TABLE_1[name]
    splits = (split for seed in range(SHUFFLES) for split in folds(data, FOLDS, seed))
    errors, sizes, seconds, fixed = np.transpose([tuned(name, *split) for split in splits])
    by_shuffle = ", ".join(f"{error:.2f}" for error in errors.reshape(SHUFFLES, -1).mean(axis=1))
    print(
        f"{name}: paper {paper.error}% with {paper.size} terms; ours {errors.mean():.2f}% with "
        f"{np.median(sizes):g} (by shuffle {by_shuffle}; {fixed.mean():.2f}% with points = 100)"
    )
    verdict("  Error, %", errors.mean(), at_most=paper.target)
    verdict("  Median size", np.median(sizes), at_most=paper.size)
    verdict("  Slowest fit with its tuning, CPU s", seconds.max(), at_most=paper.seconds)
