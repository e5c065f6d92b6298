"""Add, swap and drop a pool's rules under a quadratic model of the loss around the current card.

With the pool's Gram matrix in hand, the gain of every addition and of every swap, with all the
other points refitted, takes a few small matrix products and no pass over the rows.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from rareselect.scorecard.guided.pool import RulePool
from rareselect.scorecard.guided.target import RIDGE, SoftLabels
from rareselect.scorecard.logistic import LogisticFit
from rareselect.stats.arrays import Flags, Floats, Ints

# A rule may reverse a feature's trend if the real labels support it by _CLEAR standard errors. Both
# directions then stay on the card as long as each has _STILL_CLEAR.
_CLEAR, _STILL_CLEAR = 3.5, 3.0
_BETTER = 1.03  # a swap must gain this multiple of what it gives up
_MOVES_A_RULE = 4
# The other rules must leave this share of a rule's variance unexplained. Without that test, the
# ridge would reward spreading one effect over rules that add up to one another.
_TOLERANCE = 0.1
_JITTER = 1e-5  # of the Gram matrix's diagonal, to outweigh the rounding of single precision


class SwapSearch:
    """The card, as positions in the pool, while it is improved. The given rules stay first."""

    def __init__(
        self, pool: RulePool, columns: Flags, target: SoftLabels, fit: LogisticFit, price: float
    ) -> None:
        """Start from the pool's first rules, which `fit` has. A rule must gain `price`."""
        self._pool, self._target, self._fit, self._price = pool, target, fit, price
        self.card = list(range(len(fit.coefficients) - 1))
        self._given = pool.rules.count(())
        self._root = np.sqrt(fit.curvature).astype(np.float32)
        scaled = columns * self._root
        self._centres = (scaled @ self._root) / fit.curvature.sum()
        scaled -= self._centres[:, None].astype(np.float32) * self._root
        self._scaled, self._gram = scaled, (scaled @ scaled.T).astype(np.float64)
        slope = scaled @ (fit.residual / self._root).astype(np.float32)
        self._moment = slope + self._gram[:, self.card] @ fit.coefficients[1:]
        self._gram[np.diag_indices(len(columns))] += RIDGE + _JITTER * (np.diag(self._gram) + 1)
        self._relations = cache(pool.relations)
        self._signs = np.zeros(len(columns))
        self._signs[self.card] = np.sign(fit.coefficients[1:])
        self._signs = np.where(pool.signs != 0, pool.signs, self._signs)
        self._open = pool.eligible.copy()
        self._unproven = np.zeros(len(columns), np.bool_)
        self._refit()

    def improve(self, size: int) -> None:
        """Grow the card to at most `size` rules, and swap rules while that helps."""
        for _ in range(_MOVES_A_RULE * size + 20):
            if not (self._drop() or (len(self.card) < size and self._add()) or self._swap()):
                return
        while self._drop():
            pass

    def start(self) -> Floats:
        """Return the intercept and the coefficients at which the quadratic model is least."""
        old = self._fit.coefficients
        level = old[0] + old[1:] @ self._centres[: len(old) - 1]
        return np.r_[level - self._beta @ self._centres[self.card], self._beta]

    def signs(self) -> Ints:
        """Return the sign with which each rule of the card was let in."""
        return self._signs[self.card].astype(np.int64)

    def runners_up(self, count: int) -> list[int]:
        """Return the rules off the card that would gain most."""
        gains = self._slope**2 / self._variance * self._open
        gains[self.card] = 0
        return [int(rule) for rule in np.argsort(-gains, kind="stable")[:count] if gains[rule]]

    def _refit(self) -> None:
        """Fit the card, and project it out of every rule of the pool."""
        card, rows = self.card, self._gram[self.card]
        inverse = np.linalg.inv(rows[:, card])
        self._beta, self._spread = inverse @ self._moment[card], np.diag(inverse)
        self._explained = inverse @ rows
        self._slope = self._moment - self._beta @ rows
        variance = np.diag(self._gram) - np.einsum("ij,ij->j", self._explained, rows)
        self._variance = np.maximum(variance, RIDGE / 2)
        self._worth = self._beta**2 / self._spread / 2
        self._preference = self._pool.preference(card)
        relations = np.array([self._relations(rule) for rule in card], np.bool_)
        self._near, agrees, opposes = relations.reshape(len(card), 3, len(variance)).swapaxes(0, 1)
        adds = self._signs[card, None] > 0
        # Whether each pool rule would reverse a card rule's trend, if it added or took off points.
        self._turns_up = np.where(adds, opposes, agrees)
        self._turns_down = np.where(adds, agrees, opposes)

    def _allowed(self, slope: Floats) -> Flags:
        allowed = self._open & (slope * self._pool.signs >= 0)
        allowed[..., self.card] = False
        return allowed

    def _add(self) -> bool:
        slope = self._slope
        turns = np.where(slope > 0, self._turns_up.any(axis=0), self._turns_down.any(axis=0))
        gains = slope**2 / self._variance / 2
        allowed = self._allowed(slope) & ~self._near.any(axis=0) & (gains > self._price)
        merit = gains * self._preference * (allowed & ~(turns & self._unproven))
        while merit[best := int(merit.argmax())] > 0:
            if self._is_spanned(best, self.card):
                merit[best] = 0
            elif not turns[best] or self._evidence([best], slope[[best]]) > _CLEAR:
                self._signs[best] = np.sign(slope[best])
                self.card.append(best)
                self._refit()
                return True
            else:
                self._unproven[best], merit[best] = True, 0
        return False

    def _swap(self) -> bool:
        if len(self.card) == self._given:
            return False
        slope = self._slope + self._explained * (self._beta / self._spread)[:, None]
        variance = self._variance + self._explained**2 / self._spread[:, None]
        near, up, down = (_by_others(r) for r in (self._near, self._turns_up, self._turns_down))
        allowed = self._allowed(slope) & ~near & ~np.where(slope > 0, up, down)
        merit = slope**2 / variance / 2 * self._preference * allowed
        merit -= _BETTER * (self._worth * self._pool.simplicity[self.card])[:, None]
        merit[: self._given] = 0
        while merit.flat[leader := int(merit.argmax())] > 0:
            place, best = divmod(leader, merit.shape[1])
            others = [*self.card[:place], *self.card[place + 1 :]]
            if not self._is_spanned(best, others):
                self._signs[best], self.card = np.sign(slope[place, best]), [*others, best]
                self._refit()
                return True
            merit[place, best] = 0
        return False

    def _is_spanned(self, rule: int, others: list[int]) -> bool:
        """Return whether a sum of the other rules nearly equals this one."""
        plain = self._gram[np.ix_([*others, rule], [*others, rule])]
        plain[np.diag_indices_from(plain)] -= RIDGE
        explained = plain[-1, :-1] @ np.linalg.solve(plain[:-1, :-1], plain[-1, :-1])
        return bool(explained > (1 - _TOLERANCE) * plain[-1, -1])

    def _drop(self) -> bool:
        """Drop one rule that changed sign, gains too little, or reverses a trend on weak proof."""
        worth = self._worth * np.sign(self._beta) * self._signs[self.card]
        worth[: self._given] = np.inf
        places = [int(worth.argmin())] if (worth < self._price).any() else self._unclear()
        if not places:
            return False
        self._open[self.card.pop(min(places, key=lambda place: worth[place]))] = False
        self._refit()
        return True

    def _unclear(self) -> list[int]:
        """Return the rules on the weaker side of a reversed trend that has lost its support."""
        card = np.array(self.card, np.intp)
        features = self._pool.features[card]
        trends = self._pool.directions[card] * self._signs[card, None]
        for feature in np.intersect1d(features[trends > 0], features[trends < 0]):
            sides = []
            for way in (1, -1):
                places = np.flatnonzero(((features == feature) & (trends == way)).any(axis=1))
                if places.min() >= self._given:
                    evidence = self._evidence(card[places].tolist(), self._beta[places])
                    sides.append((evidence, places.tolist()))
            if sides and min(sides)[0] < _STILL_CLEAR:
                return min(sides)[1]
        return []

    def _evidence(self, rules: Sequence[int], points: Floats) -> float:
        """Return the real labels' score statistic for these rules, beside the card's others.

        Its variance is cluster-robust, because one entity can give several rows.
        """
        others, fit, target = [r for r in self.card if r not in rules], self._fit, self._target
        cross = self._gram[np.ix_(others, rules)] @ points
        explained = np.linalg.solve(self._gram[np.ix_(others, others)], cross)
        column = np.r_[points, -explained].astype(np.float32) @ self._scaled[[*rules, *others]]
        # The residuals are those of `fit`, so what it gave these rules is added back.
        held = np.zeros(len(self._gram))
        held[: len(fit.coefficients) - 1] = fit.coefficients[1:]
        held[others] = 0
        restored = held @ (self._gram[:, rules] @ points - self._gram[:, others] @ explained)
        scores = column / self._root * (target.observed - target.observed_weight * fit.risk)
        sums = np.bincount(target.cluster, scores)
        return float((sums.sum() + restored) / np.sqrt(sums @ sums + 1e-12))


def _by_others(flags: Flags) -> Flags:
    """Return whether any other row than its own has a flag in the same column."""
    return np.asarray(flags.sum(axis=0) > flags)
