"""Find, from histograms of the bins, the rules that would explain most of a card's residuals."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rareselect.scorecard.bins import BINS, BinnedRows, histograms
from rareselect.scorecard.conditions import CONDITIONS, IS_LOW, MASKS, holds
from rareselect.scorecard.guided.target import RIDGE, SoftLabels
from rareselect.scorecard.logistic import LogisticFit
from rareselect.stats.arrays import Flags, Floats

# A rule is the codes of its one or two conditions, in ascending order.
Codes = tuple[int, ...]

_SINGLES = 80
_PAIRS = 60
_PARTNERS = 64  # the features that may give the second condition of an "and" rule
_NEW_PARENTS = 4


class Proposer:
    """Scores every one-condition rule, and the "and" rules that extend the card's conditions."""

    def __init__(
        self,
        binned: BinnedRows,
        usable: Flags,
        target: SoftLabels,
        importance: Floats,
        *,
        pairs: bool,
    ) -> None:
        self._binned, self._usable, self._allows_pairs = binned, usable, pairs
        self._bins = np.ascontiguousarray(binned.bins[:, target.rows])
        self._partners = np.sort(np.argsort(-importance, kind="stable")[:_PARTNERS])
        count, rows = len(self._partners), len(target.rows)
        cells = self._bins[self._partners].T + BINS * np.arange(count, dtype=np.int32)
        starts = count * np.arange(rows + 1, dtype=np.int32)
        ones = np.ones(cells.size, np.float32)
        self._one_hot = sparse.csc_array((ones, cells.ravel(), starts), (count * BINS, rows))
        self._masks = MASKS.T.astype(np.float32)
        self._known: dict[int, Flags] = {}

    def columns(self, rules: Sequence[Codes]) -> Flags:
        """Return where each rule holds on the target's rows, with shape (rules, rows)."""
        columns = np.empty((len(rules), self._bins.shape[1]), np.bool_)
        for column, codes in zip(columns, rules, strict=True):
            np.logical_and(self._holds(codes[0]), self._holds(codes[-1]), out=column)
        return columns

    def propose(self, card: Sequence[Codes], fit: LogisticFit) -> list[Codes]:
        """Return the most promising new rules, and the small changes to the card's own."""
        singles = self._singles(fit)
        parents = [code for codes in card for code in codes]
        parents += [codes[0] ^ 1 for codes in card if len(codes) == 1]
        parents += [code ^ side for code in singles[:_NEW_PARENTS] for side in (0, 1)]
        parents = list(dict.fromkeys(parents))
        pairs = self._pairs(parents, fit) if parents and self._allows_pairs else ()
        return [*((code,) for code in singles), *pairs, *self._neighbours(card)]

    def _holds(self, code: int) -> Flags:
        if code not in self._known:
            if len(self._known) * self._bins.shape[1] > 2**25:
                self._known.clear()
            self._known[code] = holds(self._bins, code)
        return self._known[code]

    def _singles(self, fit: LogisticFit) -> list[int]:
        """Return the best condition of each of the best features, by its score statistic."""
        sums = histograms(self._bins, fit.residual, fit.curvature)
        gains = self._gains(sums, self._usable & (IS_LOW == 0), self._binned.signs)
        best, features = gains.argmax(axis=1), _leaders(gains.max(axis=1), _SINGLES)
        return [feature * CONDITIONS + int(best[feature]) for feature in features]

    def _pairs(self, parents: list[int], fit: LogisticFit) -> Iterator[Codes]:
        """Split each parent's rows as a tree would. Yield both sides of the best splits."""
        inside = np.array([self._holds(code) for code in parents]).T
        weights = np.array([fit.residual, fit.curvature], np.float32).T
        weighted = (weights[:, :, None] * inside[:, None]).reshape(len(inside), -1)
        sums = (self._one_hot @ weighted).T.reshape(2, len(parents), -1, BINS)
        partners = self._partners
        usable = self._usable[partners] & (IS_LOW == 0)
        gains = self._gains(sums, usable, self._binned.signs[partners])
        gains[partners == np.array(parents)[:, None] // CONDITIONS] = 0
        best = gains.argmax(axis=2)
        for place in _leaders(gains.max(axis=2).ravel(), _PAIRS):
            parent, partner = divmod(place, len(partners))
            code = int(partners[partner] * CONDITIONS + best[parent, partner])
            yield from (tuple(sorted((parents[parent], code ^ side))) for side in (0, 1))

    def _gains(self, sums: NDArray[np.floating], usable: Flags, signs: NDArray[np.int64]) -> Floats:
        """Score each condition, from the residuals and curvatures in its feature's bins."""
        residual, curvature = sums.sum(axis=-1, keepdims=True)
        slope, inside = (sums.reshape(-1, BINS) @ self._masks).reshape(*sums.shape[:-1], -1)
        share = np.minimum(inside / (curvature + 1e-9), 1)
        slope -= residual * share
        allowed = usable & (slope * signs[:, None].astype(np.float32) >= 0)
        return np.asarray(allowed * slope**2 / (inside * (1 - share) + RIDGE))

    def _neighbours(self, card: Sequence[Codes]) -> Iterator[Codes]:
        """Yield each rule with a cut moved, with its nulls moved, or with a condition less."""
        for codes in card:
            for place, code in enumerate(codes):
                yield (code & ~1,)
                for other in (code - 8, code - 4, code + 4, code + 8, code ^ 2):
                    same_feature = other // CONDITIONS == code // CONDITIONS
                    if same_feature and self._usable.flat[other]:
                        yield (*codes[:place], other, *codes[place + 1 :])


def _leaders(gains: Floats, count: int) -> list[int]:
    best = np.argsort(-gains, kind="stable")[:count]
    return best[gains[best] > 0].tolist()
