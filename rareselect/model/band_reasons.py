"""Rank the reasons for a row's points on a banded card, by the methods that reasons.py describes.

A characteristic counts towards the reason code of the band that the row is in, so a missing value
can give another reason than a low one. Characteristics that share a wording are added together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rareselect.features.catalog import Catalog
from rareselect.model.card import Card
from rareselect.model.reasons import BASE_REASON, average_points, leading_texts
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
    """

    texts: list[str]
    code: Ints
    above_average: Floats
    above_best: Floats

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
        return cls(texts, code, np.array(above_average), np.array(above_best))

    def leading(self, lines: Ints, total: Ints) -> pl.Series:
        """List each row's reason codes. `lines` is as `lines_held` returns it."""
        distances = self._by_code(self.above_average, lines)
        bare = np.flatnonzero((total > 0) & (distances.max(axis=0) <= 0))
        distances[:, bare] = self._by_code(self.above_best, lines[:, bare])
        distances[-1, bare] = distances[:, bare].max(axis=0) <= 0
        return leading_texts(distances, [*self.texts, BASE_REASON])

    def _by_code(self, amounts: Floats, lines: Ints) -> Floats:
        """Add up each row's amounts by code. One more row of the result is left at 0."""
        sums = np.zeros((len(self.texts) + 1, lines.shape[1]))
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
    return leading_texts(points[lines], [band.text for band in bands], lines)
