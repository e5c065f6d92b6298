"""Merge a feature's ordered bins into the best few bands, by dynamic programming.

Bin b has a gradient g[b] and a curvature h[b] of the loss. A band that joins some bins is worth
G / H in log-odds and lowers the loss by about G**2 / (2 H), where G and H are its sums. The
programme finds the bands that gain most, less a price for each cut, among those in which every band
has support and the steps between bands follow a given shape.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rareselect.stats.arrays import Flags, Floats, Singles

RISING, FALLING, PEAK, VALLEY = (1,), (-1,), (1, -1), (-1, 1)
Shape = tuple[int, ...]


class OrderedBands(NamedTuple):
    """Bands of ordered bins. Each cut is the number of bins below it."""

    gain: float  # over a single band, less the price of the cuts
    cuts: tuple[int, ...] = ()
    directions: tuple[int, ...] = ()  # of each cut: 1 if the band above it is riskier, else -1


def span_sums(by_bin: Floats) -> Floats:
    """Return a matrix with the sum of the bins from i up to but not including j at [i, j]."""
    below = np.concatenate([[0.0], by_bin.cumsum()])
    return below - below[:, None]


def goes(values: Floats, direction: int) -> Flags:
    """Return whether values go this way from the span [h, i) to the span [i, j), at [h, i, j]."""
    signed = (direction * values).astype(np.float32)
    return signed[:, :, None] < signed


class StepSearch:
    """The bands that one feature could have, at one gradient and curvature.

    `supported[i, j]` says whether bins i to j - 1 may be a band. `trends` has `goes` of the event
    rates for each direction. If it is given, a step must go the way that those rates go.
    """

    def __init__(
        self,
        gradient: Floats,
        curvature: Floats,
        supported: Flags,
        trends: Mapping[int, Flags] | None,
    ) -> None:
        sums = span_sums(gradient - curvature * gradient.sum() / (curvature.sum() + 1e-12))
        self._means = sums / (np.abs(span_sums(curvature)) + 1.0)
        self._gains = np.where(supported, sums * self._means / 2, -np.inf).astype(np.float32)
        self._trends, self._known = trends, dict[int, Singles]()

    def best(self, shape: Shape, most_bands: int, price: float) -> OrderedBands:
        """Return the best bands of this shape, or a single band if no others pay their price."""
        # best[k, limb][i, j] is the most that bins 0 to j - 1 gain with k cuts, of which the last
        # is at i and belongs to that limb of the shape.
        first = np.full_like(self._gains, -np.inf)
        first[0] = self._gains[0]
        best = {(0, 0): first}
        found, end = 0.0, (0, 0)
        most_cuts = min(most_bands, len(first) - 1) - 1
        for k in range(1, most_cuts + 1):
            # The first band starts at bin 0 and the last ends at the last bin, which saves work.
            starts = slice(1 if k == 1 else None)
            ends = slice(-1 if k == most_cuts else None, None)
            for limb, direction in enumerate(shape[:k]):
                before = self._before(best, k, limb)[starts, :, None]
                reached = (self._barriers(direction)[starts, :, ends] + before).max(axis=0)
                best[k, limb] = np.full_like(first, -np.inf)
                best[k, limb][:, ends] = reached + self._gains[:, ends] - np.float32(price)
                if limb == len(shape) - 1 and best[k, limb][:, -1].max() > found + 1e-9:
                    found, end = float(best[k, limb][:, -1].max()), (k, limb)
        (k, limb), cuts, directions = end, list[int](), list[int]()
        low, high = int(best[end][:, -1].argmax()), len(first) - 1
        while k:
            cuts.insert(0, low)
            directions.insert(0, shape[limb])
            before = self._before(best, k, limb)[:, low]
            start = int((self._barriers(shape[limb])[:, low, high] + before).argmax())
            if (k - 1, limb) not in best or best[k - 1, limb][start, low] < before[start]:
                limb -= 1
            k, low, high = k - 1, start, low
        return OrderedBands(found, tuple(cuts), tuple(directions))

    @staticmethod
    def _before(best: dict[tuple[int, int], Singles], k: int, limb: int) -> Singles:
        """Return the best gains that cut number k can follow, on its own limb or the one before."""
        tables = [best[key] for key in ((k - 1, limb), (k - 1, limb - 1)) if key in best]
        return tables[0] if len(tables) == 1 else np.maximum(*tables)

    def _barriers(self, direction: int) -> Singles:
        """Return 0 where a step may go this way, and minus infinity where it may not."""
        if direction not in self._known:
            allowed = goes(self._means, direction)
            if self._trends is not None:
                allowed &= self._trends[direction]
            with np.errstate(divide="ignore"):  # 1 - 1 / 0 is far quicker than np.where
                self._known[direction] = np.asarray(1 - 1 / allowed.astype(np.float32), np.float32)
        return self._known[direction]
