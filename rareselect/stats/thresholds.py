"""The thresholds on |t| of Foster and Stine's summary table."""

from math import log, sqrt


def threshold(rule: str | float, *, candidates: int, rows: int, size: int) -> float:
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
    return float(rule)
