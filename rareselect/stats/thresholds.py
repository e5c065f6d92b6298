"""The thresholds on |t| of Stine and Foster's summary table."""

from collections.abc import Iterable, Sequence
from math import log, sqrt
from statistics import NormalDist


def threshold(
    rule: str | float, *, candidates: int, rows: int, size: int, level: float = 0.05
) -> float:
    """Return the |t| that a term needs to be the `size`-th of a model.

    The paper's table prints the adaptive fraction upside down; its text has p / q. The rules
    that count candidates stop at AIC's value, below which a term raises the prediction error.
    """
    match rule:
        case "aic" | "cp":
            return sqrt(2)
        case "bic" | "mdl":
            return sqrt(log(rows))
        case "ric" | "hard":
            return sqrt(2 * max(log(candidates), 1))
        case "adaptive":
            return sqrt(2 * max(log(candidates / size), 1))
        case "fdr":
            return -NormalDist().inv_cdf(level * min(size / candidates, 1) / 2)
    return float(rule)


def bonferroni(level: float, tests: float) -> float:
    """Return the |t| that any of so many tests of noise passes with a chance of at most `level`."""
    return -NormalDist().inv_cdf(level / max(tests, 1) / 2)


def step_up(statistics: Iterable[float], thresholds: Sequence[float]) -> float:
    """Return the last of the falling `thresholds` that the statistic of the same rank clears,
    or else the first. This is Simes' rule, as Benjamini and Hochberg use it."""
    ranked = sorted(map(abs, statistics), reverse=True)
    pairs = zip(ranked, thresholds, strict=False)
    return min((needed for t, needed in pairs if t > needed), default=thresholds[0])
