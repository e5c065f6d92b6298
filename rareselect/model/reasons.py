"""The rules that added the most risk to each row."""

from collections.abc import Mapping

import numpy as np
import polars as pl
import pyarrow as pa

from rareselect.model.card import Card
from rareselect.stats.arrays import Floats

_MOST_REASONS = 4


def reasons(card: Card, values: Mapping[str, Floats], rows: int) -> pl.Series:
    """List the rules that added points, largest first, and in the card's order where equal."""
    added = np.zeros((rows, len(card.rules)))
    for position, rule in enumerate(card.rules):
        added[:, position] = rule.values(values) * rule.points
    leading = np.argsort(-added, axis=1, kind="stable")[:, :_MOST_REASONS]
    counted = np.take_along_axis(added, leading, axis=1) > 0
    texts = pa.array([rule.text for rule in card.rules], pa.large_string())
    offsets = np.append(0, np.cumsum(counted.sum(axis=1)))
    return pl.Series(pa.LargeListArray.from_arrays(offsets, texts.take(leading[counted])))
