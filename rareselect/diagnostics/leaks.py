"""Recognise leakage: a feature that separates the events too well to be known before them."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from rareselect.errors import Finding
from rareselect.stats.arrays import Flags, Floats

_FEWEST_EVENTS = 10
_FEWEST_NON_EVENTS = 100
# A cut suggests leakage if it flags at least the first share of the events, and at most the second
# share of the non-events.
_LEAKY_CUTS = ((0.95, 0.01), (0.5, 0.001))


def leaked_share(values: Floats, label: Flags, weight: Floats) -> float:
    """Return the share of events that one cut flags with almost no false alarm, or 0 if none does.

    The values must have no nulls. The cut may flag either the high values or the low ones.
    """
    events, others, weights = np.sort(values[label]), values[~label], weight[~label]
    if len(events) < _FEWEST_EVENTS or len(others) < _FEWEST_NON_EVENTS:
        return 0.0
    for caught, false_alarms in _LEAKY_CUTS:
        missed = int((1 - caught) * len(events))
        for flagged in (others >= events[missed], others <= events[-1 - missed]):
            if weights @ flagged <= false_alarms * weights.sum():
                return caught
    return 0.0


def leakage_findings(leaks: Iterable[tuple[str, Collection[str], float]]) -> Iterator[Finding]:
    """Warn of leaking features, each given with the columns that it reads and its `leaked_share`.

    A column is reported once, with the first feature that reads it.
    """
    reported: set[str] = set()
    for feature, columns, share in leaks:
        if reported.isdisjoint(columns):
            reported.update(columns)
            listed = " or ".join(f'"{name}"' for name in columns)
            cure = f"{listed} to data.exclude" if columns else f'"{feature}" to features.exclude'
            yield Finding(
                "leakage",
                f'Likely leakage: "{feature}" alone picks out at least {share:.0%} of the events '
                f"with almost no false alarm. If it is not known before the event, add {cure}.",
            )
