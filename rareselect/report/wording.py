"""How numbers and the run's codes are put in words."""

import datetime as dt
import math
from typing import Any

MISSING = "\N{EN DASH}"
MODELS = {"scorecard": "Scorecard", "stepwise": "Stepwise model"}
SPLITS = {"train": "training", "validation": "validation", "evaluation": "evaluation"}
STATUSES = {
    "optimal": "It proved that no card in its scope is better.",
    "node_limit": "It stopped at its limit of work, with the best card found so far.",
    "time_limit": "It ran out of time, so another run may find another card.",
}
SCOPES = {
    "global": "The proof covers every card that the candidate rules can make.",
    "restricted": "The proof covers only a screened pool of rules, or cards near this one.",
    "approximate": "The proof holds only up to a margin, or to the solver's tolerances.",
}


def show(value: Any, layout: str = "") -> str:
    """Like `format`, with a dash for what is undefined, and two more layouts.

    "rate" is a percentage that keeps two digits however small. "exact" loses no digit.
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return MISSING
    if isinstance(value, dt.datetime):
        return value.isoformat(" ", "minutes")
    if layout == "exact":
        return repr(value).removesuffix(".0")
    if layout == "rate":
        decimals = max(1, -1 - math.floor(math.log10(value))) if value > 0 else 0
        layout = f".{decimals}%"
    return format(value, layout)


def between(lower: float | None, upper: float | None, layout: str) -> str:
    ends = show(lower, layout), show(upper, layout)
    return MISSING if MISSING in ends else " to ".join(ends)


def percent(share: float) -> str:
    """Write a round share, such as a tick or the edge of a band."""
    return f"{round(100 * share, 10):.10f}".rstrip("0").rstrip(".") + "%"
