"""Which rows get a label, and which label."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from rareselect.stats.arrays import Flags, Ints

# Rows without a label have a negative one.
CENSORED = -1
AFTER_EVENT = -2


def label_rows(
    first: Flags, period: Ints, event: Flags, *, horizon: int, recurring: bool, last_period: int
) -> tuple[NDArray[np.int8], Counter[str]]:
    """Label rows sorted by entity and period; `first` marks each entity's first row.

    A row at t is 1 if an event falls in (t, t + horizon]. Unless events recur, rows at or after
    the first event have no label. Nor have rows whose window passes the data's last period, even
    with an event in sight: keeping only those would inflate the rate.
    """
    label = event.astype(np.int8)
    if horizon == 0 or not len(event):
        return label, Counter()
    entity, events = np.cumsum(first), np.flatnonzero(event)
    seen = np.cumsum(event)
    upcoming = np.append(events, len(event) - 1)[seen]  # the first event row after each row
    in_sight = (seen < len(events)) & (entity[upcoming] == entity)
    label = (in_sight & (period[upcoming] - period <= horizon)).astype(np.int8)
    earlier: Ints = (seen - event)[first][entity - 1]  # events of other entities
    after_event = np.zeros_like(event) if recurring else seen > earlier
    censored = ~after_event & (period > last_period - horizon)
    label[censored], label[after_event] = CENSORED, AFTER_EVENT
    return label, Counter(after_event=int(after_event.sum()), censored=int(censored.sum()))
