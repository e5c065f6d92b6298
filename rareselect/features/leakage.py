"""Features that predict too well to be known before the event."""

from collections.abc import Sequence

import numpy as np

from rareselect.features.definitions import Feature, columns_of
from rareselect.stats.arrays import Flags, Floats

_FEWEST_EVENTS = 10
_FEWEST_NON_EVENTS = 100
# Suspect: a cut with this share of the events and at most that share of the non-events.
_TELLTALE = ((0.5, 0.001), (0.95, 0.01))


def giveaway(values: Floats, label: Flags, weight: Floats) -> float:
    """The share of events that a suspiciously clean cut of the values catches, or 0."""
    events, others, share = np.sort(values[label]), values[~label], weight[~label]
    if len(events) < _FEWEST_EVENTS or len(others) < _FEWEST_NON_EVENTS:
        return 0.0
    for caught, false_alarms in reversed(_TELLTALE):
        spared = int((1 - caught) * len(events))
        for flagged in (others >= events[spared], others <= events[-1 - spared]):
            if share @ flagged <= false_alarms * share.sum():
                return caught
    return 0.0


def leakage_warnings(suspects: Sequence[tuple[Feature, float]]) -> list[str]:
    """Name each column once, by its plainest feature. `suspects` come plainest first."""
    named: set[str] = set()
    warnings = []
    for feature, caught in suspects:
        columns = columns_of([feature])
        if named.isdisjoint(columns):
            named.update(columns)
            listed = " or ".join(f'"{name}"' for name in columns)
            warnings.append(
                f'Likely leakage: "{feature.name}" alone picks out at least {caught:.0%} of the '
                "events with almost no false alarm. If it is not known before the event, add "
                f"{listed} to data.exclude."
            )
    return warnings
