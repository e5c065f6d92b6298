"""Recognise serial numbers, which record the order in which a file was made and measure nothing.

If the failed accounts were appended last, such a number predicts in training and nowhere else.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from rareselect.diagnostics.contents import ID_WORDS, ends_with, is_identifier
from rareselect.errors import Finding
from rareselect.stats.arrays import Floats, Ints

_FEWEST_SHARED = 100  # distinct values of a number that entities share
_MOST_SHARING = 25  # entities with one value, on average
_FEWEST_PERIODS = 6
_LONGEST_CYCLE = 53  # weeks
_SEQUENCE_WORDS = ID_WORDS | {"seq", "seqno", "sequence", "serial", "rowid", "rownum"}
# Neighbours are two values that differ by 1. Measured amounts with 40 pairs of neighbours have
# about 20 ties, and the chance that they have none is below 1 in 10^8.
_FEWEST_NEIGHBOURS = 40


_MOST_TIES = 0.02  # ties per pair of neighbours in a sequence; measured amounts have about 0.5


def serial_findings(
    columns: Mapping[str, Floats], entity: Ints, period: Ints, order: Ints, has_late_entries: bool
) -> Iterator[tuple[str, Finding]]:
    """Yield each column that numbers the rows, the entities or the periods, with its finding.

    `order` ranks the rows by their entity's number, or else by their place in the files. Unless
    the data `has_late_entries`, a number of the periods may be the entities' age, which is a risk.
    """
    for name, values in columns.items():
        if is_sequence(name, values, entity, period):
            what = "gives each entity or row a number of its own"
        elif is_shared_sequence(name, values, entity, order):
            what = "gives each few entities or rows a number of their own"
        elif has_late_entries and _numbers_periods(values, period):
            what = "gives each period a number of its own"
        else:
            continue
        message = (
            f'Column "{name}" {what}, as a serial number does, so it is left out with every '
            "feature that is built from it. If it is a measurement, list it in data.trust."
        )
        yield name, Finding("sequence", message)


def is_shared_sequence(name: str, values: Floats, entity: Ints, order: Ints) -> bool:
    """Return whether a column holds serial numbers that a few entities share, such as a customer's.

    Such numbers are spread evenly over their range, as few measurements are. One more sign is
    needed: a name such as customer_id, a rise in step with `order`, or values that are shared more
    equally than chance would have it. The rows of each entity must be next to one another.
    """
    present = ~np.isnan(values)
    values, entity, order = values[present], entity[present], order[present]
    if len(values) < _FEWEST_SHARED or (values != np.floor(values)).any():
        return False
    first = np.append(True, entity[1:] != entity[:-1])
    if np.count_nonzero(np.diff(values)[~first[1:]]) > 0.01 * first.sum():
        return False
    values, order = values[first], order[first]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < max(_FEWEST_SHARED, len(values) / _MOST_SHARING):
        return False
    if ends_with(name, _SEQUENCE_WORDS):
        return True
    # Most values must be as dense as the middle ones. A few blocks of numbers far apart are too.
    widths = np.diff(np.quantile(distinct, np.linspace(0, 1, 11)))
    crowds = np.array([each.mean() for each in np.array_split(counts, 10)])
    if np.sort(widths)[-3] > 1.6 * widths.min() or np.sort(crowds)[-3] > 1.6 * np.sort(crowds)[1]:
        return False
    ranks = np.array([pl.Series(each).rank().to_numpy() for each in (values, order)])
    if np.ptp(order) and abs(np.corrcoef(ranks)[0, 1]) > 0.999:
        return True
    # By chance, there are half as many pairs with one value as pairs that are one step apart. If
    # each value is given to k entities, there are (k - 1) / k of that, in any random sample too.
    gaps = np.diff(distinct)
    spanned = np.zeros(len(gaps) + 1)
    spanned[1:] += counts[:-1] * (gaps == gaps.min())
    spanned[:-1] += counts[1:] * (gaps == gaps.min())
    ties, expected = counts @ (counts - 1) / 2, counts @ spanned / 4
    return bool(expected - ties > 5 * np.sqrt(1.5 * expected))


def _numbers_periods(values: Floats, period: Ints) -> bool:
    """Return whether a column is a whole number that rises by equal steps from period to period."""
    periods, first, place = np.unique(period, return_index=True, return_inverse=True)
    own = values[first]
    if len(periods) < _FEWEST_PERIODS or (own[place] != values).any() or (own % 1).any():
        return False
    steps = np.diff(own) / np.diff(periods)
    if steps[0] == 1 and own[0] >= 0 and own[-1] <= _LONGEST_CYCLE:
        return False  # it may be the month of the year, or the like, in data of a single year
    # A copy of the time column is there on purpose, as when time is the entity's age.
    return bool(steps[0] > 0 and (steps == steps[0]).all() and (own != periods).any())


def is_sequence(name: str, values: Floats, entity: Ints, period: Ints) -> bool:
    """Return whether a column holds serial numbers, one for each entity or row.

    Being all different is not enough, because measured amounts that lie far apart are too. But
    amounts are equal about half as often as they are one step apart, and serial numbers never are.
    So a column is a sequence if it has many neighbouring values and almost no ties. The test also
    works on a random sample of the rows, and on a sequence that starts again in each period.

    Serial numbers that lie far apart are recognised only by a name such as loan_id. The rows of
    each entity must be next to one another.
    """
    present = ~np.isnan(values)
    values = values[present]
    if len(values) < _FEWEST_NEIGHBOURS or (values != np.floor(values)).any():
        return False
    if not _FEWEST_NEIGHBOURS <= np.ptp(values) < 2**62:
        return False
    entity, period = entity[present], period[present]
    values = (values - values.min()).astype(np.int64)
    is_new = np.append(True, (values[1:] != values[:-1]) | (entity[1:] != entity[:-1]))
    own = values[is_new]
    if ends_with(name, _SEQUENCE_WORDS) and is_identifier(len(np.unique(own)), len(own)):
        return True
    values //= np.gcd.reduce(values)
    if _has_no_ties(values[is_new], entity[is_new]):
        return True
    since, width = period - period.min(), int(values.max()) + 2
    fits = 0 < int(since.max()) * width < 2**62
    return fits and _has_no_ties(since * width + values, entity)


def _has_no_ties(values: Ints, entity: Ints) -> bool:
    """Return whether many entities have values that differ by 1, and almost none have equal ones.

    A value that many entities share, such as 0 for unknown, counts as a single tie.
    """
    gaps = np.diff(np.sort(values))
    ties = np.count_nonzero(np.diff(gaps == 0, prepend=False) & (gaps == 0))
    needed = max(_FEWEST_NEIGHBOURS, ties / _MOST_TIES)
    if np.count_nonzero(gaps == 1) < needed:
        return False
    owners = entity[np.argsort(values)]
    return bool(np.count_nonzero((gaps == 1) & (owners[1:] != owners[:-1])) >= needed)
