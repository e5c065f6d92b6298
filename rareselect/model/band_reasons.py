"""Rank the reasons for a row's points on a banded card, by the methods that reasons.py describes.

A characteristic counts towards the reason code of the band that the row is in, so a missing value
can give another reason than a low one. Characteristics that share a wording are added together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.features.catalog import Catalog
from rareselect.model.card import Card
from rareselect.model.reasons import (
    BASE_REASON,
    MOST_REASONS,
    average_points,
    largest_places,
    listed,
)
from rareselect.model.wording import rule_wording
from rareselect.stats.arrays import Floats, Ints


@dataclass(frozen=True)
class BandReasons:
    """The reason codes of a banded card, in the order of their first bands, which settles ties.

    Attributes:
        texts: The wording of each code.
        code: The position in `texts` of each line's code.
        above_average: How far each line's points lie above its characteristic's training average.
        above_best: How far they lie above its characteristic's fewest points.
        is_shared: Whether some code belongs to several characteristics.
    """

    texts: list[str]
    code: Ints
    above_average: Floats
    above_best: Floats
    is_shared: bool

    @classmethod
    def of(
        cls, card: Card, means: Sequence[float], catalog: Catalog, given: Mapping[str, str]
    ) -> Self:
        """`means` has each line's share of the training rows, and `given` the user's wording."""
        words, above_average, above_best = rule_wording(card, catalog, given), [], []
        for span, each in zip(card.spans, card.characteristics, strict=True):
            average = average_points(zip(means[span], each.points, strict=True))
            above_average += [points - average for points in each.points]
            above_best += [float(points - min(each.points)) for points in each.points]
        texts = list(dict.fromkeys(words))
        code = np.array([texts.index(word) for word in words])
        is_shared = sum(len(set(words[span])) for span in card.spans) > len(texts)
        return cls(texts, code, np.array(above_average), np.array(above_best), is_shared)

    def leading(self, lines: Ints, total: Ints) -> pl.Series:
        """List each row's reason codes. `lines` is as `lines_held` returns it."""
        places = self._largest(self.above_average, lines)
        bare = np.flatnonzero((total > 0) & (places[:, 0] < 0))
        places[bare] = self._largest(self.above_best, lines[:, bare])
        places[bare[places[bare, 0] < 0], 0] = len(self.texts)
        return listed(places, [*self.texts, BASE_REASON])

    def _largest(self, amounts: Floats, lines: Ints) -> NDArray[np.signedinteger]:
        if self.is_shared:
            return largest_places(self._by_code(amounts, lines))
        return _leading_lines(amounts, self.code, lines)

    def _by_code(self, amounts: Floats, lines: Ints) -> Floats:
        """Add up each row's amounts by code."""
        sums = np.zeros((len(self.texts), lines.shape[1]))
        for held in lines if lines.size else ():
            for code in np.unique(self.code[held.min() : held.max() + 1]):
                sums[code] += np.where(self.code == code, amounts, 0)[held]
        return sums


def lines_held(card: Card, bands: Sequence[Ints]) -> Ints:
    """Turn the rows' bands into positions in the card's lines: (characteristics, rows)."""
    return np.array(bands) + np.array([[span.start] for span in card.spans])


def leading_bands(card: Card, lines: Ints) -> pl.Series:
    """List the bands that added points, largest first, and in the card's order where equal."""
    bands = card.lines
    points = np.array([band.points for band in bands], float)
    places = _leading_lines(points, np.arange(len(bands)), lines)
    return listed(places, [band.text for band in bands])


def _leading_lines(amounts: Floats, places: Ints, lines: Ints) -> NDArray[np.signedinteger]:
    """Return the `places` of each row's lines with the largest `amounts` above 0, and then -1.

    A line's amount is the same in every row. So the lines are ranked once, with equals in order of
    place, and each row only keeps the lowest few of its ranks, by insertion.
    """
    order = np.lexsort((places, -amounts))
    rank = np.argsort(order).astype(np.int16)
    lowest = np.full((MOST_REASONS, lines.shape[1]), len(order), np.int16)
    for held in lines:
        moving = rank.take(held)
        for kept in lowest:
            higher = np.maximum(kept, moving)
            np.minimum(kept, moving, out=kept)
            moving = higher
    by_rank = np.append(np.where(amounts > 0, places, -1)[order], -1).astype(np.int16)
    return by_rank.take(lowest.T)
