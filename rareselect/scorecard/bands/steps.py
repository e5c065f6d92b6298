"""Merge a feature's ordered bins into the best few bands, by dynamic programming.

Bin b has a gradient g[b] and a curvature h[b] of the loss. A band that joins some bins is worth
G / H in log-odds and lowers the loss by about G**2 / (2 H), where G and H are its sums. The
programme finds the bands that gain most, less a price for each cut, among those in which every band
has support and the steps between bands follow a given shape.
"""

from typing import NamedTuple

import numpy as np

from rareselect.stats.arrays import Flags, Floats

RISING, FALLING, PEAK, VALLEY = (1,), (-1,), (1, -1), (-1, 1)
Shape = tuple[int, ...]


class Steps(NamedTuple):
    """Bands of ordered bins. Each cut is the number of bins below it."""

    gain: float  # over a single band, less the price of the cuts
    cuts: tuple[int, ...] = ()
    directions: tuple[int, ...] = ()  # of each cut: 1 if the band above it is riskier, else -1


def span_sums(by_bin: Floats) -> Floats:
    """Return a matrix with the sum of the bins from i up to but not including j at [i, j]."""
    below = np.concatenate([[0.0], by_bin.cumsum()])
    return below - below[:, None]


class StepSearch:
    """The bands that one feature could have, at one gradient and curvature.

    `supported[i, j]` says whether bins i to j - 1 may be a band. If the bands' event `rates` are
    given, in the same layout, a step must go the way that the rates go.
    """

    def __init__(
        self, gradient: Floats, curvature: Floats, supported: Flags, rates: Floats | None
    ) -> None:
        sums = span_sums(gradient - curvature * gradient.sum() / (curvature.sum() + 1e-12))
        self._means = sums / (np.abs(span_sums(curvature)) + 1.0)
        self._gains = np.where(supported, sums * self._means / 2, -np.inf)
        self._rates, self._allowed = rates, dict[int, Flags]()

    def best(self, shape: Shape, most_bands: int, price: float) -> Steps:
        """Return the best bands of this shape, or a single band if no others pay their price."""
        # best[k, limb][i, j] is the most that bins 0 to j - 1 gain with k cuts, of which the last
        # is at i and belongs to that limb of the shape.
        first = np.full_like(self._gains, -np.inf)
        first[0] = self._gains[0]
        best = {(0, 0): first}
        found, end = 0.0, (0, 0)
        for k in range(1, min(most_bands, len(first) - 1)):
            for limb, direction in enumerate(shape[:k]):
                before = self._before(best, k, limb)
                reached = np.where(self._steps(direction), before[:, :, None], -np.inf).max(axis=0)
                best[k, limb] = reached + self._gains - price
                if limb == len(shape) - 1 and best[k, limb][:, -1].max() > found + 1e-9:
                    found, end = float(best[k, limb][:, -1].max()), (k, limb)
        (k, limb), cuts, directions = end, list[int](), list[int]()
        low, high = int(best[end][:, -1].argmax()), len(first) - 1
        while k:
            cuts.insert(0, low)
            directions.insert(0, shape[limb])
            before = self._before(best, k, limb)[:, low]
            start = int(np.where(self._steps(shape[limb])[:, low, high], before, -np.inf).argmax())
            if (k - 1, limb) not in best or best[k - 1, limb][start, low] < before[start]:
                limb -= 1
            k, low, high = k - 1, start, low
        return Steps(found, tuple(cuts), tuple(directions))

    @staticmethod
    def _before(best: dict[tuple[int, int], Floats], k: int, limb: int) -> Floats:
        """Return the best gains that cut number k can follow, on its own limb or the one before."""
        tables = [best[key] for key in ((k - 1, limb), (k - 1, limb - 1)) if key in best]
        return tables[0] if len(tables) == 1 else np.maximum(*tables)

    def _steps(self, direction: int) -> Flags:
        """Return whether the step from band [h, i) to band [i, j) goes this way, at [h, i, j]."""
        if direction not in self._allowed:
            goes = np.less if direction > 0 else np.greater
            allowed = goes(self._means[:, :, None], self._means)
            if self._rates is not None:
                allowed &= goes(self._rates[:, :, None], self._rates)
            self._allowed[direction] = allowed
        return self._allowed[direction]
