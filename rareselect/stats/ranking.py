"""AUC, average precision and lift from counts by score cell (see stats/cells.py).

Each function takes `others` and `events` with the cells on the last axis, lowest score first.
Rows in one cell are tied, or else all non-events, so the results are exact.
"""

import numpy as np

from rareselect.stats.arrays import Floats, Ints


def auc(others: Ints, events: Ints) -> Floats:
    """The chance that an event outranks a non-event, a tie counting as half."""
    beaten = np.cumsum(others, axis=-1) - others / 2
    return share((events * beaten).sum(axis=-1), events.sum(axis=-1) * 1.0 * others.sum(axis=-1))


def average_precision(others: Ints, events: Ints) -> Floats:
    """The mean over events of the precision among the rows that score at least as high."""
    caught, flagged = from_top(events), from_top(events + others)
    return share((events * caught / np.maximum(flagged, 1)).sum(axis=-1), events.sum(axis=-1))


def events_in_top(others: Ints, events: Ints, fractions: Floats) -> Floats:
    """The events in each top fraction of one set of rows. Tied rows count pro rata."""
    filled = (others + events) > 0
    flagged = np.append(0, from_top(events + others)[filled][::-1])
    caught = np.append(0, from_top(events)[filled][::-1])
    return np.interp(fractions * flagged[-1], flagged, caught)


def from_top(counts: Ints) -> Ints:
    """The count in each cell and all higher ones."""
    return np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1]


def share(part: Floats | Ints, whole: Floats | Ints) -> Floats:
    """The quotient, or NaN where there is nothing to divide by."""
    return part / np.where(whole > 0, whole, np.nan)
