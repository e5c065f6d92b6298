"""The conditions that a feature's round cuts give, and the tests of which may share a card."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rareselect.model.card import Condition, Operator, Rule
from rareselect.scorecard.data import CardInput
from rareselect.stats.arrays import Flags, Floats, Ints

_QUANTILES = np.array([0.02, *np.arange(1, 16) / 16, 0.98])
# Rounding a cut may move this share of the mass to its other side.
_SLACK = 0.015
_CAP_SHARES = np.array([[0.2, 0.4], [0.8, 1.0]])
OPPOSITE: dict[Operator, Operator] = {">=": "<", ">": "<="}
_DIRECTION = {">=": 1, ">": 1, "yes": 1, "<": -1, "<=": -1, "no": -1}
_SIGN = {"+": 1, "-": -1, None: 0}
# Two rules that correlate more than this say the same thing.
SAME = 0.8


@dataclass(frozen=True)
class Binned:
    """A feature's conditions, as sets of the bins between its cuts."""

    bins: NDArray[np.uint8]  # (rows,), each row's bin; the last bin holds the nulls
    conditions: tuple[Condition, ...]  # on the training rows, condition `i ^ 1` negates `i`
    masks: Floats  # (conditions, bins), 1 where the condition holds
    sign: int  # the sign that points for high values must have, or 0 for either

    @cached_property
    def directions(self) -> Ints:
        return np.array([direction(condition) for condition in self.conditions], np.int64)

    @cached_property
    def cuts(self) -> Floats:
        return np.array([condition.cut or 0.0 for condition in self.conditions])


def direction(condition: Condition) -> int:
    """Return 1 if high values pass the test, -1 if low ones do, and 0 if it tests for nulls."""
    return _DIRECTION.get(condition.op, 0)


def required_sign(feature: CardInput) -> int:
    """Return 1 or -1 if the points per unit of the feature must have that sign, else 0."""
    return _SIGN[feature.sign]


def roundest(low: float, high: float) -> float:
    """Return the number in (low, high] with the fewest digits, and of those the most central."""
    if low < 0 <= high:
        return 0.0
    start, end = Decimal(repr(low)), Decimal(repr(high))
    middle = (start + end) / 2
    top = max(abs(start), abs(end)).adjusted()
    for exponent in range(top, top - 17, -1):
        step = Decimal(1).scaleb(exponent)
        below = (middle / step).to_integral_value(ROUND_FLOOR) * step
        inside = [cut for cut in (below + step, below) if low < float(cut) <= high]
        if inside:
            return float(min(inside, key=lambda cut: abs(cut - middle)))
    return high


def _digits(value: float) -> int:
    return len(Decimal(repr(value)).normalize().as_tuple().digits) if value else 0


def choose_cuts(
    values: Floats,
    mass: Floats,
    alarms: Floats | None,
    quantiles: Floats = _QUANTILES,
    slack: Floats | float = _SLACK,
) -> list[tuple[Operator, float]]:
    """Return ascending cuts that split finite `values` differently, near quantiles of `mass`.

    `alarms` is the share of the false-positive cap that flagging each row would use. It adds cuts
    that leave tails of about the whole cap, and of about a third of it.
    """
    levels, level_of = np.unique(values, return_inverse=True)
    if len(levels) < 2:
        return []
    below = np.cumsum(np.bincount(level_of, mass))[:-1] / mass.sum()
    if len(below) <= len(quantiles):
        first = last = np.arange(len(below))
    else:
        after = np.searchsorted(below, quantiles).clip(1, len(below) - 1)
        nearest = after - (quantiles - below[after - 1] < below[after] - quantiles)
        first = np.searchsorted(below, below[nearest] - slack)
        last = np.searchsorted(below, below[nearest] + slack, side="right") - 1
        if alarms is not None:
            starts, ends = _tails(np.bincount(level_of, alarms).cumsum())
            first, last = np.r_[first, starts], np.r_[last, ends]
    cuts: dict[int, tuple[Operator, float]] = {}
    gaps = zip(levels[first].tolist(), levels[last + 1].tolist(), strict=True)
    for low, high in dict.fromkeys(gaps):
        cut = roundest(low, high)
        if _digits(low) < _digits(cut):
            cuts.setdefault(int(np.searchsorted(levels, low, side="right")), (">", low))
        else:
            cuts.setdefault(int(np.searchsorted(levels, cut)), (">=", cut))
    return [cuts[split] for split in sorted(cuts)]


def _tails(used: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the first and last gaps between levels that leave each tail of the cumulative cap."""
    ranges = np.vstack([_CAP_SHARES, used[-1] - _CAP_SHARES[:, ::-1]])
    first = np.searchsorted(used[:-1], ranges[:, 0])
    last = np.searchsorted(used[:-1], ranges[:, 1], side="right") - 1
    return first[first <= last], last[first <= last]


def bin_input(feature: CardInput, mass: Floats, alarms: Floats | None = None) -> Binned:
    """Cut a feature at round numbers near the quantiles of `mass`, and return its conditions."""
    test, values = partial(Condition, feature=feature.name), feature.values
    null = np.isnan(values)
    if feature.is_flag:
        conditions = [test(op="yes"), test(op="no")]
        edges = [1.0]
    else:
        finite = np.isfinite(values)
        has_nulls = bool(null.any())
        conditions, edges = [], []
        if has_nulls and feature.asks_missing:
            conditions += [test(op="missing"), test(op="present")]
        used = None if alarms is None else alarms[finite]
        for op, cut in choose_cuts(values[finite], mass[finite], used):
            edges.append(cut if op == ">=" else math.nextafter(cut, math.inf))
            for nulls_above in (False, True) if has_nulls else (False,):
                conditions += [
                    test(op=op, cut=cut, or_missing=nulls_above),
                    test(op=OPPOSITE[op], cut=cut, or_missing=has_nulls and not nulls_above),
                ]
    bins = null * np.uint8(len(edges) + 1)
    for edge in edges:
        bins += values >= edge
    examples = np.array([0.0 if feature.is_flag else -math.inf, *edges, math.nan])
    masks = np.array([condition.holds(examples) for condition in conditions], dtype=np.float64)
    masks = masks.reshape(len(conditions), len(examples))
    return Binned(bins, tuple(conditions), masks, required_sign(feature))


class Claim(NamedTuple):
    """A rule's statement that risk steps up or down at a cut of one feature."""

    trend: int  # 1 for up, -1 for down
    cut: float
    alone: bool  # whether the rule says nothing else
    adds: bool  # whether it adds points on the risky side, as an "and" rule that subtracts does not


Claims = dict[str, list[Claim]]


def claims_of(rules: Sequence[tuple[Rule, int]]) -> Claims:
    """Gather by feature the claims of rules, given the signs of their points."""
    claims: Claims = {}
    for rule, sign in rules:
        for condition in rule.conditions:
            if trend := sign * direction(condition):
                alone = len(rule.conditions) == 1
                claim = Claim(trend, condition.cut or 0.0, alone, alone or sign > 0)
                claims.setdefault(condition.feature, []).append(claim)
    return claims


def compatible(binned: Binned, sign: int, claims: Claims, *, alone: bool, stepped: bool) -> Flags:
    """Return which conditions may be in a further rule whose points have this sign.

    A feature's rules must agree in trend, or mark a low tail and a separate high tail as risky.
    Unless `stepped`, a feature has at most one cut that is a rule on its own.
    """
    trends, cuts = sign * binned.directions, binned.cuts
    allowed = np.ones(len(trends), dtype=np.bool_)
    for claim in claims.get(binned.conditions[0].feature, ()):
        agrees = trends == claim.trend
        if claim.adds and (alone or sign > 0):
            agrees |= trends * (cuts - claim.cut) > 0
        allowed &= (trends == 0) | (agrees & (stepped or not (alone and claim.alone)))
    return allowed


def redundant(rule: NDArray[Any], others: Sequence[NDArray[Any]], weight: Floats) -> bool:
    """Return whether a rule holds on nearly the same rows as another, or on nearly the rest."""
    share = weight / weight.sum()
    inside = share * rule
    p = inside.sum()
    for other in others:
        values = other.astype(np.float64)
        q = share @ values
        if (inside @ values - p * q) ** 2 > SAME**2 * p * (1 - p) * q * (1 - q):
            return True
    return False
