"""Which rules would read badly on one card: the contradictory and the redundant pairs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rareselect.model.card import Rule
from rareselect.scorecard.cuts import Binned, direction
from rareselect.stats.arrays import Flags, Floats

# Two rules that correlate more than this say the same thing.
_SAME = 0.8


class Claim(NamedTuple):
    """What a rule says of one feature: that risk steps up (1) or down (-1) at a cut.

    `alone` if that is all the rule says. `adds` if it can be read as adding points on the risky
    side, which an "and" rule that subtracts cannot.
    """

    trend: int
    cut: float
    alone: bool
    adds: bool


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
        if (inside @ values - p * q) ** 2 > _SAME**2 * p * (1 - p) * q * (1 - q):
            return True
    return False
