"""Group the lines of a card by characteristic, which is what a line asks about an entity."""

import numpy as np

from rareselect.features.catalog import Catalog
from rareselect.model.bands import Band
from rareselect.model.card import Card, Line
from rareselect.model.values import FeatureValues
from rareselect.stats.arrays import Floats


def subjects(line: Line, catalog: Catalog) -> tuple[str, ...]:
    """Return the features that a band or a rule asks about, in alphabetical order.

    A rule that tests for a level, a missing code or a null asks about the feature that it tests.
    """
    if isinstance(line, Band):
        return line.features
    return tuple(sorted({catalog.subject(name) for name in line.features}))


def characteristic(line: Line, catalog: Catalog) -> str:
    """Return the name of a line's characteristic. Two features make one, as in "age and pay"."""
    return " and ".join(subjects(line, catalog))


def characteristic_names(card: Card, catalog: Catalog) -> list[str]:
    """Return the names of a card's characteristics, in order of first use."""
    return list(dict.fromkeys(characteristic(line, catalog) for line in card.lines))


def characteristic_points(card: Card, catalog: Catalog, values: FeatureValues) -> dict[str, Floats]:
    """Return the points that each characteristic gives each row, in order of first use."""
    points = {name: np.zeros(values.rows) for name in characteristic_names(card, catalog)}
    for each in card.characteristics:
        points[each.feature] += np.take(each.points, values.band_of(each))
    for rule in card.rules:
        points[characteristic(rule, catalog)] += rule.values(values) * float(rule.points)
    return points
