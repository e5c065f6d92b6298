"""The thresholds on |t| of Foster and Stine's summary table."""

from math import log, sqrt


def threshold(rule: str | float, *, candidates: int, rows: int, size: int) -> float:
    """Return the |t| that a term needs to be the `size`-th of a model.

    The paper's table prints the adaptive fraction upside down; its text has p / q.
    """
    match rule:
        case "aic" | "cp":
            return sqrt(2)
        case "bic" | "mdl":
            return sqrt(log(rows))
        case "ric" | "hard":
            return sqrt(2 * log(candidates))
        case "adaptive":
            return sqrt(2 * log(max(candidates / size, 1)))
    return float(rule)
