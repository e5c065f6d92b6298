"""The yes/no conditions that a feature's cuts give, and the tests of which may share a card.

A condition has a code: `feature * CONDITIONS + 4 * cut + 2 * nulls_above + is_low`. So `code ^ 1`
is its negation, `code ^ 2` moves the nulls to the other side, and `code + 4` takes the next cut.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rareselect.model.card import Condition, Operator, Rule
from rareselect.scorecard.bins import BINS, MOST_CUTS, NULL_BIN, BinnedRows, Bins, histograms
from rareselect.scorecard.evidence import Evidence
from rareselect.stats.arrays import Flags, Floats, Ints

CONDITIONS = 4 * MOST_CUTS
_CUT, _NULLS_ABOVE, IS_LOW = np.unravel_index(np.arange(CONDITIONS), (MOST_CUTS, 2, 2))
# Whether each condition holds in each bin, with shape (CONDITIONS, BINS).
MASKS: Flags = np.c_[np.arange(NULL_BIN) > _CUT[:, None], _NULLS_ABOVE] != IS_LOW[:, None]
_NEGATION = np.arange(CONDITIONS) ^ 1
_CLEAR = 2.0  # the z statistic by which two sides of a cut differ
_OPPOSITE: dict[Operator, Operator] = {">=": "<", ">": "<="}
_DIRECTION = {">=": 1, ">": 1, "yes": 1, "<": -1, "<=": -1, "no": -1}
# Two rules whose correlation is above this say the same thing.
MAX_CORRELATION = 0.8


def condition_of(binned: BinnedRows, code: int) -> Condition:
    """Return the condition that a code stands for, as a card prints it."""
    place, kind = divmod(code, CONDITIONS)
    feature, is_low = binned.data.inputs[place], bool(IS_LOW[kind])
    if feature.is_flag:
        return Condition(feature=feature.name, op="no" if is_low else "yes")
    op, cut = binned.cuts[place][_CUT[kind]]
    or_missing = bool(MASKS[kind, NULL_BIN] and binned.counts[place, NULL_BIN])
    op = _OPPOSITE[op] if is_low else op
    return Condition(feature=feature.name, op=op, cut=cut, or_missing=or_missing)


def holds(bins: Bins, code: int) -> Flags:
    """Return the rows on which a condition holds, given `bins` of shape (features, rows)."""
    return MASKS[code % CONDITIONS].take(bins[code // CONDITIONS])


def _existing(binned: BinnedRows, place: int) -> Flags:
    """Return which codes a feature has. Without nulls, it needs no codes that move them."""
    has_nulls = binned.counts[place, NULL_BIN] > 0
    return np.asarray((len(binned.cuts[place]) > _CUT) & (has_nulls | (_NULLS_ABOVE == 0)))


def usable_conditions(binned: BinnedRows, evidence: Evidence) -> Flags:
    """Return which conditions a searched rule may have, with shape (features, CONDITIONS)."""
    usable = [_usable(binned, evidence, place) for place in range(len(binned.bins))]
    return np.array(usable, np.bool_).reshape(-1, CONDITIONS)


def _usable(binned: BinnedRows, evidence: Evidence, place: int) -> Flags:
    """Return which of a feature's codes have support on both sides, among the values present.

    Without that, `errors < 700` could get its points for meaning `errors is not missing`.
    """
    bins, present = binned.bins[place], MASKS & (np.arange(BINS) != NULL_BIN)
    sums = histograms(bins[None], *evidence.tallies)[:, 0] @ present.T
    sides = evidence.supported_sets(sums, lambda codes, rows: present[codes][:, bins[rows]])
    usable = _existing(binned, place) & sides & sides[_NEGATION]
    if binned.counts[place, NULL_BIN]:
        usable &= _places_nulls_fairly(binned, evidence, place, present)
    return usable


def _places_nulls_fairly(
    binned: BinnedRows, evidence: Evidence, place: int, present: Flags
) -> Flags:
    """Return which codes do not hide a test of missingness in a cut.

    If the nulls outnumber the values that they join, what the cut says of that side must clearly be
    true of those values too. If no rule may ask about the nulls, they join the larger side,
    whatever their risk.
    """
    weights = evidence.event, evidence.event + evidence.non_event, evidence.mass
    sums = histograms(binned.bins[place][None], *weights)[:, 0]
    codes = np.arange(CONDITIONS)
    joined = np.where(MASKS[:, NULL_BIN], codes, _NEGATION)
    nulls, own, other = sums[:, NULL_BIN], *(present[k] @ sums.T for k in (joined, joined ^ 1))
    if not binned.data.inputs[place].asks_missing:
        return np.asarray(own[:, 2] >= other[:, 2])
    fair = own[:, 2] >= nulls[2]
    for code in np.flatnonzero(~fair & _existing(binned, place)):
        sides = own[code], own[code] + nulls
        z, with_nulls = (evidence.contrast(*np.c_[side[:2], other[code, :2]]) for side in sides)
        fair[code] = z * np.sign(with_nulls) >= _CLEAR
    return np.asarray(fair)


@dataclass(frozen=True)
class FeatureConditions:
    """All the conditions on one feature, each as the set of bins in which it holds."""

    bins: Bins  # (rows,); the null bin directly follows the others, to keep joint histograms small
    conditions: tuple[Condition, ...]  # on the training rows, condition `i ^ 1` negates `i`
    masks: Floats  # (conditions, bins), 1 where the condition holds
    usable: Flags  # (conditions,), whether a searched rule may have it
    sign: int  # the sign that points for high values must have, or 0 for either

    @classmethod
    def of(cls, binned: BinnedRows, evidence: Evidence, place: int) -> Self:
        """List the tests of whether the input at `place` is missing, and then those of its cuts."""
        feature, last = binned.data.inputs[place], len(binned.cuts[place]) + 1
        kinds = np.flatnonzero(_existing(binned, place))
        usable = _usable(binned, evidence, place)[kinds]
        conditions = [condition_of(binned, place * CONDITIONS + kind) for kind in kinds.tolist()]
        masks = MASKS[kinds][:, [*range(last), NULL_BIN]]
        if binned.counts[place, NULL_BIN] and feature.asks_missing:
            is_null = (binned.bins[place] == NULL_BIN).astype(np.int64)
            usable = np.r_[[evidence.supported_places(is_null, 2).all()] * 2, usable]
            conditions[:0] = [
                Condition(feature=feature.name, op=op) for op in ("missing", "present")
            ]
            masks = np.vstack([np.arange(last + 1) == last, np.arange(last + 1) != last, masks])
        bins = np.minimum(binned.bins[place], last)
        return cls(bins, tuple(conditions), masks.astype(np.float64), usable, feature.required_sign)

    @cached_property
    def directions(self) -> Ints:
        """The `direction` of each condition."""
        return np.array([direction(condition) for condition in self.conditions], np.int64)

    @cached_property
    def cuts(self) -> Floats:
        """The cut of each condition, or 0 if it has none."""
        return np.array([condition.cut or 0.0 for condition in self.conditions])


def direction(condition: Condition) -> int:
    """Return 1 if high values pass the test, -1 if low ones do, and 0 if it tests for nulls."""
    return _DIRECTION.get(condition.op, 0)


class Claim(NamedTuple):
    """A rule's statement that risk steps up or down at a cut of one feature."""

    trend: int  # 1 for up, -1 for down
    cut: float
    alone: bool  # whether the rule says nothing else
    adds: bool  # false for an "and" rule that subtracts points, which marks no side as risky


Claims = dict[str, list[Claim]]


def claims_of(rules: Sequence[tuple[Rule, int]]) -> Claims:
    """Return what the rules claim about each feature. Each comes with the sign of its points."""
    claims: Claims = {}
    for rule, sign in rules:
        for condition in rule.conditions:
            if trend := sign * direction(condition):
                alone = len(rule.conditions) == 1
                claim = Claim(trend, condition.cut or 0.0, alone, alone or sign > 0)
                claims.setdefault(condition.feature, []).append(claim)
    return claims


def compatible(
    feature: FeatureConditions, sign: int, claims: Claims, *, alone: bool, stepped: bool
) -> Flags:
    """Return which conditions may be in a further rule whose points have this sign.

    A feature's rules must agree in trend, or mark a low tail and a separate high tail as risky.
    Unless `stepped`, a feature has at most one cut that is a rule on its own.
    """
    trends, cuts = sign * feature.directions, feature.cuts
    allowed = np.ones(len(trends), dtype=np.bool_)
    for claim in claims.get(feature.conditions[0].feature, ()):
        agrees = trends == claim.trend
        if claim.adds and (alone or sign > 0):
            agrees |= trends * (cuts - claim.cut) > 0
        allowed &= (trends == 0) | (agrees & (stepped or not (alone and claim.alone)))
    return allowed


def redundant(rule: NDArray[Any], others: Sequence[NDArray[Any]], weight: Floats) -> bool:
    """Return whether a rule is highly correlated, in either direction, with one of the others."""
    share = weight / weight.sum()
    inside = share * rule
    p = inside.sum()
    for other in others:
        values = other.astype(np.float64)
        q = share @ values
        if (inside @ values - p * q) ** 2 > MAX_CORRELATION**2 * p * (1 - p) * q * (1 - q):
            return True
    return False
