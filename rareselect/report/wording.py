"""How numbers and the run's codes are put in words."""

import datetime as dt
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from rareselect.model.predictors import PREDICTORS

MISSING = "\N{EN DASH}"
MODELS = {name: kind.title for name, kind in reversed(PREDICTORS.items())}
SPLITS = {"train": "training", "validation": "validation", "evaluation": "evaluation"}
_LONGEST_NUMBER = 16
_PERIOD_LAYOUTS = {"day": "%Y-%m-%d", "business_day": "%Y-%m-%d", "month": "%Y-%m", "year": "%Y"}


def show(value: Any, layout: str = "") -> str:
    """Like `format`, with a dash for what is undefined, and two more layouts.

    "exact" loses no digit, and has no exponent unless the number would be very long. "amount"
    suits a count or a sum of weights at any scale: it is whole, unless that would hide a small one.
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return MISSING
    if isinstance(value, dt.datetime):
        return value.isoformat(" ", "minutes")
    if layout == "amount":
        return format(value, ",.0f" if abs(value) >= 9.95 else ".2g")
    if layout == "exact":
        plain = np.format_float_positional(value + 0.0, trim="-")
        return plain if len(plain) <= _LONGEST_NUMBER else repr(value).removesuffix(".0")
    return format(value, layout)


def period_text(value: Any, period: str | None) -> str:
    """Write a period as briefly as its length allows, such as 2024-03 for a month."""
    layout = _PERIOD_LAYOUTS.get(period or "")
    is_plain = isinstance(value, dt.date) and not getattr(value, "hour", 0)
    return show(value) if not (layout and is_plain) else str(value.strftime(layout))


def between(lower: float | None, upper: float | None, layout: str) -> str:
    ends = show(lower, layout), show(upper, layout)
    return MISSING if MISSING in ends else " to ".join(ends)


def percent(share: float) -> str:
    """Write a round share, such as a tick or the edge of a band."""
    return f"{round(100 * share, 10):.10f}".rstrip("0").rstrip(".") + "%"


def rate(share: float | None, events: float = 100) -> str:
    """Write a rate as a percentage, with two digits, or three if it rests on enough events.

    The relative error of a rate is about 1 / sqrt(events), so it takes a thousand to support a
    third digit. A rate short of certainty is never rounded up to 100%.
    """
    if share is None or math.isnan(share):
        return MISSING
    digits = 2 if events < 1000 else 3
    if not share:
        return "0%"
    rounded = float(f"{100 * share:.{digits}g}")
    if rounded >= 100 and share < 1:
        return f"over {100 - 10.0 ** (2 - digits):g}%"
    decimals = digits - 1 - math.floor(math.log10(rounded))
    return f"{rounded:.{max(decimals, 0)}f}%"


def rates(lower: float | None, upper: float | None, events: float = 100) -> str:
    """Write the interval of a rate."""
    if lower and upper and lower < upper / 10_000:  # a limit that rests on a fraction of an event
        lower = 0
    ends = rate(lower, events), rate(upper, events)
    return MISSING if MISSING in ends else " to ".join(ends)


def counted(number: float, noun: str, plural: str = "") -> str:
    amount = show(number, "amount")
    return f"{amount} {noun if amount == '1' else plural or noun + 's'}"


def listed(items: Iterable[str], most: int = 5, joint: str = "and") -> str:
    """Join the first few items as a sentence does, and count the rest."""
    names = list(items)
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return f" {joint} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def opening(phrase: str) -> str:
    """Start a heading or a sentence. A column's name keeps its case."""
    return phrase[0].upper() + phrase[1:] if phrase.startswith(("the ", "no row in ")) else phrase
