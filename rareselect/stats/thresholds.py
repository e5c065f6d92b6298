"""The thresholds on |t| of Foster and Stine's summary table."""

from collections.abc import Iterable, Sequence
from math import log, sqrt
from statistics import NormalDist


def threshold(
    rule: str | float, *, candidates: int, rows: int, size: int, level: float = 0.05
) -> float:
    """Return the |t| that a term needs to be the `size`-th of a model.

    The paper's table prints the adaptive fraction upside down; its text has p / q. The rules
    that count candidates stop at AIC's bar, below which a term raises the prediction error.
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


def step_up(statistics: Iterable[float], bars: Sequence[float]) -> float:
    """Return the last of the falling `bars` that the statistic of the same rank clears, or else
    the first. This is Simes' rule, as Benjamini and Hochberg use it."""
    ranked = sorted(map(abs, statistics), reverse=True)
    return min((bar for t, bar in zip(ranked, bars, strict=False) if t > bar), default=bars[0])
