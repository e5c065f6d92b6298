"""The rules among which one round chooses, and the tests of which may share a card."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rareselect.scorecard.bins import BinnedRows
from rareselect.scorecard.candidates import CandidateRule
from rareselect.scorecard.conditions import CONDITIONS, MAX_CORRELATION, direction, holds
from rareselect.scorecard.evidence import Evidence
from rareselect.scorecard.guided.proposals import Codes
from rareselect.stats.arrays import Flags, Floats, Ints

Words = NDArray[np.uint64]

# Simpler rules are preferred. A rule's gain is multiplied by _AND if it has two conditions, by
# _STEP for each step that derives its feature from a column, and by _NEW_FEATURE if the card does
# not yet read one of its features.
_AND, _STEP, _NEW_FEATURE = 0.8, 0.97, 0.9
# Each condition of an "and" rule must exclude this share of the rows that the other lets through.
_EXCLUDES = 0.1


class Relations(NamedTuple):
    """How one rule stands to each rule of the pool, if both add points."""

    near: Flags  # they hold on nearly the same rows, or on nearly the opposite ones
    agrees: Flags  # they make the total rise with some feature, or both make it fall
    opposes: Flags  # one makes it rise with some feature, and the other fall


class _Weighting:
    """Packs rows into bits, and weighs them twice: with equal classes, and at the true rate.

    Two rules can differ on the events and still be alike on nearly every row, or the reverse.
    """

    def __init__(self, label: Flags, weight: Floats) -> None:
        self._classes = np.flatnonzero(label), np.flatnonzero(~label)
        self._event_words = -(-len(self._classes[0]) // 64)
        rate = weight[label].sum() / weight.sum()
        counts = np.array([[len(rows)] for rows in self._classes])
        self._by_class = np.array([[0.5, rate], [0.5, 1 - rate]]) / counts

    def packed(self, flags: Flags) -> Words:
        """Return the events' flags and then the non-events', each padded to whole words."""
        parts = [
            p for rows in self._classes for p in (flags[rows], np.zeros(-len(rows) % 64, bool))
        ]
        return np.packbits(np.concatenate(parts)).view(np.uint64)

    def shares(self, bits: Words) -> Floats:
        """Return the share of the rows that each rule holds on, with shape (rules, weightings)."""
        counts = np.add.reduceat(np.bitwise_count(bits), [0, self._event_words], 1, np.int32)
        return np.asarray(counts @ self._by_class)


@dataclass(frozen=True)
class RulePool:
    """The given rules, and then the candidates. Every array has the rules as its first axis."""

    rules: list[Codes]  # a given rule's are empty
    features: Ints  # (rules, conditions); a shorter rule repeats its last
    directions: Ints  # the same shape: 1 where high values pass, -1 where low ones do
    bits: Words  # where each holds, over all the training rows
    weighting: _Weighting
    shares: Floats  # (rules, weightings), of the rows on which it holds
    signs: Ints  # the sign that scorecard.signs asks of its points, or 0
    eligible: Flags  # whether it may enter the card
    simplicity: Floats  # the share of its gain that counts

    def relations(self, rule: int) -> Relations:
        both = self.weighting.shares(self.bits & self.bits[rule])
        spread, covariance = self.shares * (1 - self.shares), both - self.shares * self.shares[rule]
        shared = self.features[:, :, None] == self.features[rule]
        trends = shared * self.directions[:, :, None] * self.directions[rule]
        return Relations(
            near=(covariance**2 > MAX_CORRELATION**2 * spread * spread[rule]).any(axis=1),
            agrees=(trends > 0).any(axis=(1, 2)),
            opposes=(trends < 0).any(axis=(1, 2)),
        )

    def preference(self, card: Sequence[int]) -> Floats:
        """Return the share of each rule's gain that counts beside the rules of `card`."""
        known = np.isin(self.features, self.features[card]).all(axis=1)
        return np.asarray(self.simplicity * np.where(known, 1, _NEW_FEATURE))


class PoolBuilder:
    """Builds each round's pool, and caches the rows on which each condition holds."""

    def __init__(
        self, binned: BinnedRows, evidence: Evidence, given: Sequence[CandidateRule]
    ) -> None:
        self._binned, self._evidence, self._given = binned, evidence, given
        self._is_supported = cache(self._pair_has_support)
        self._weighting = weighting = _Weighting(binned.data.label, binned.data.weight)
        self._bits = cache(lambda code: weighting.packed(holds(binned.bins, code)))
        self._width = max([2, *(len(term.rule.conditions) for term in given)])
        places = {name: place for place, name in enumerate(binned.data.columns)}
        self._claims = [
            [(places[each.feature], direction(each)) for each in term.rule.conditions]
            for term in given
        ]
        self._steps = np.array([feature.size - 1 for feature in binned.data.inputs], np.int64)

    def build(self, rules: Sequence[Codes]) -> RulePool:
        """Return the pool of the given rules and of `rules`, which must not be empty."""
        binned, given, weighting = self._binned, len(self._given), self._weighting
        codes = np.array([_padded(each, self._width) for each in rules])
        features, directions = codes // CONDITIONS, 1 - 2 * (codes & 1)
        first, last = (np.array([self._bits(each[end]) for each in rules]) for end in (0, -1))
        support, *alone = (np.bitwise_count(b).sum(axis=1) for b in (first & last, first, last))
        is_pair, narrower = codes[:, 0] != codes[:, 1], np.minimum(*alone).astype(np.float64)
        excludes = narrower - support >= np.maximum(binned.min_support, _EXCLUDES * narrower)
        asked = binned.signs[features] * directions
        eligible = (support >= binned.min_support) & (~is_pair | excludes)
        for pair in np.flatnonzero(eligible & is_pair).tolist():  # its conditions have support
            eligible[pair] = self._is_supported(rules[pair])
        eligible &= asked.max(axis=1) * asked.min(axis=1) >= 0
        steps = self._steps[features].max(axis=1).clip(max=4)
        claims = np.array([_padded(each, self._width) for each in self._claims], np.int64)
        claims = claims.reshape(given, self._width, 2)
        bits = np.vstack([*(weighting.packed(term.values) for term in self._given), first & last])
        return RulePool(
            rules=[*[()] * given, *rules],
            features=np.vstack([claims[:, :, 0], features]),
            directions=np.vstack([claims[:, :, 1], directions]),
            bits=bits,
            weighting=weighting,
            shares=weighting.shares(bits),
            signs=np.r_[[term.sign for term in self._given], np.sign(asked.sum(axis=1))],
            eligible=np.r_[np.zeros(given, np.bool_), eligible],
            simplicity=np.r_[np.ones(given), np.where(is_pair, _AND, 1) * _STEP**steps],
        )

    def _pair_has_support(self, codes: Codes) -> bool:
        first, second = (holds(self._binned.bins, code) for code in codes)
        return self._evidence.has_support(first & second)


def _padded(items: Sequence[object], width: int) -> list[object]:
    return [*items, *[items[-1]] * (width - len(items))]
