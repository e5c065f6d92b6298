"""Narrow the candidate terms to a pool, by stepwise logistic regression.

The 0-1 loss, given thousands of cuts and a few hundred events, picks the cuts that happen to
catch two more events. The logistic loss uses every row, so its choices carry over to new data.
A rule joins with the sign of its points fixed, and only if it clashes with no other, so any card
made from the pool reads well.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rareselect.scorecard.budget import Budget
from rareselect.scorecard.clashes import claims_of, redundant
from rareselect.scorecard.logistic import LogisticFit, standardised
from rareselect.scorecard.loss import ZeroOneLoss
from rareselect.scorecard.problem import Solution
from rareselect.scorecard.terms import Family, RuleFamily, Term
from rareselect.scorecard.weights import Weights

# Up to this many candidates all go into the pool, unless two share a feature and could clash.
_UNSCREENED = 64
# Between scans of every family, only this many of the leading ones are scored.
_SHORTLIST = 24
_STEPS_PER_SCAN = 4
_FINALISTS = 8
# The pool's spare terms, as a share of max_terms. Values have no cuts for a search to overfit.
_SPARE_RULES = 0.25
_SPARE_VALUES = 2.0
# The score statistic that a term needs.
_ENTRY = 3.0
# The best of n rules looks better than it is, so it is charged this times ln(n). An "and" rule
# must then clearly beat either of its conditions alone.
_SEARCH_CHARGE = 1.0


def choose_pool(
    families: Sequence[Family],
    guide: Weights,
    max_terms: int,
    budget: Budget,
    first: Term | None = None,
) -> tuple[list[Term], bool]:
    """Return the terms that the card may use, and whether they are all the candidates.

    A screened pool starts from `first`, and keeps it.
    """
    if sum(map(len, families)) <= _UNSCREENED:
        terms = [family.term(index) for family in families for index in range(len(family))]
        features = [name for term in terms for name in term.rule.features]
        if len(set(features)) == len(features):
            return _distinct(terms), True
    stepwise = _Stepwise(families, LogisticFit.intercept_only(*guide), first)
    while len(stepwise.terms) < max_terms and not budget.out_of_time() and stepwise.add():
        pass
    for _ in range(len(stepwise.terms)):
        if budget.out_of_time():
            break
        stepwise.revisit_oldest()
    spare = _SPARE_RULES if stepwise.are_rules else _SPARE_VALUES
    size = max_terms + max(2, int(spare * max_terms))
    while len(stepwise.terms) < size and not budget.out_of_time() and stepwise.add():
        pass
    # A pool that ran dry takes a weak term too, so that the frontier shows what one more buys.
    if len(stepwise.terms) < max_terms and not budget.out_of_time():
        stepwise.entry = 0.0
        stepwise.add()
    return _distinct(stepwise.terms), False


def rule_within_cap(families: Sequence[Family], costs: ZeroOneLoss) -> Term | None:
    """Return the best one-rule card's term. A smooth fit may choose only rules too broad to use."""
    leaders = [family.best_alone(costs) for family in families if isinstance(family, RuleFamily)]
    saving, term = max(leaders, key=lambda leader: leader[0], default=(0.0, None))
    return term if saving > 0 else None


def refilled_pool(
    families: Sequence[Family], terms: Sequence[Term], card: Solution, costs: ZeroOneLoss, size: int
) -> list[Term]:
    """Return a card's values, and the `size` 0/1 values that could mend most of its mistakes.

    A rare flag that is nearly always right saves more 0-1 loss than logistic loss.
    """
    kept = [terms[place] for place in np.flatnonzero(card.points).tolist()]
    total = np.full(len(costs.miss), float(card.intercept))
    for term, points in zip(kept, card.points[card.points != 0], strict=True):
        total += points * term.values
    savings = {
        1: (total <= 0) * (costs.miss - costs.alarm),
        -1: (total > 0) * (costs.alarm - costs.miss),
    }
    gains: dict[Term, float] = {}
    for term in (family.term(0) for family in families):
        if ((term.values == 0) | (term.values == 1)).all():
            gain = max(
                saved @ term.values for way, saved in savings.items() if way * term.sign >= 0
            )
            if gain > 0:
                gains[term] = gain
    return _distinct([*kept, *sorted(gains, key=lambda term: -gains[term])[:size]])


def _distinct(terms: Sequence[Term]) -> list[Term]:
    """Keep the first of the terms that say the same about the training rows."""
    kept: dict[tuple[bytes, int], Term] = {}
    for term in terms:
        negate = term.values.dtype == np.bool_ and bool(term.values[0])
        values, sign = (~term.values, -term.sign) if negate else (term.values, term.sign)
        kept.setdefault((values.tobytes(), sign), term)
    return list(kept.values())


class _Leader(NamedTuple):
    """A family's best term."""

    gain: float
    charge: float
    position: int
    family: Family


class _Stepwise:
    """A logistic model that grows one term at a time."""

    def __init__(self, families: Sequence[Family], fit: LogisticFit, first: Term | None) -> None:
        self.terms = [] if first is None else [first]
        self.entry = _ENTRY
        self._first = first
        self._families = families
        self._shortlist = families
        self._fit = fit if first is None else fit.plus(standardised(first.values)[None])
        self._steps = 0
        self.are_rules = any(isinstance(family, RuleFamily) for family in families)
        self._weight = fit.event / fit.event.sum() + fit.non_event / fit.non_event.sum()
        self._charges: dict[Term, float] = dict.fromkeys(self.terms, 0.0)

    def add(self) -> bool:
        """Add the best term, and return whether there was one."""
        term = self._best(self._fit, self.terms, self._steps % _STEPS_PER_SCAN == 0)
        if term is None and self._steps % _STEPS_PER_SCAN:
            term = self._best(self._fit, self.terms, True)
        if term is None:
            return False
        self._steps += 1
        self._fit = self._fit.plus(standardised(term.values)[None])
        self.terms.append(term)
        return True

    def revisit_oldest(self) -> None:
        """Move the oldest term to the end, or replace it if the later ones favour another."""
        oldest, *others = self.terms
        without = self._fit.minus(0)
        scan_all = len(self._families) <= 4 * _SHORTLIST
        rival = None if oldest is self._first else self._best(without, others, scan_all)
        options = [oldest] if rival is None or rival.rule == oldest.rule else [oldest, rival]
        fits = [without.plus(standardised(term.values)[None]) for term in options]
        best = int(
            np.argmin([2 * f.loss + self._charges[t] for f, t in zip(fits, options, strict=True)])
        )
        self._fit, self.terms = fits[best], [*others, options[best]]

    def _best(self, fit: LogisticFit, taken: Sequence[Term], scan_all: bool) -> Term | None:
        """Score each family's terms alone, then the leaders given the model's terms."""
        families = self._families if scan_all else self._shortlist
        claims = claims_of([(term.rule, term.sign) for term in taken])
        leaders = []
        for family in families:
            gains = family.gains(fit.residual, fit.curvature, claims)
            charge, top = _SEARCH_CHARGE * math.log(len(family)), int(gains.argmax())
            if gains[top] > 0:
                leaders.append(_Leader(float(gains[top]) - charge, charge, top, family))
        if not leaders:
            return None
        leaders.sort(key=lambda leader: -leader.gain)
        self._shortlist = [leader.family for leader in leaders[:_SHORTLIST]]
        for first in range(0, len(leaders), _FINALISTS):
            if term := self._winner(fit, taken, leaders[first : first + _FINALISTS]):
                return term
            if first >= _SHORTLIST:
                break
        return None

    def _winner(
        self, fit: LogisticFit, taken: Sequence[Term], leaders: Sequence[_Leader]
    ) -> Term | None:
        finalists = [leader.family.term(leader.position) for leader in leaders]
        gains = fit.entry_gains(
            np.array([standardised(term.values) for term in finalists]),
            np.array([term.sign for term in finalists]),
        )
        gains[gains < self.entry] = -np.inf
        gains -= [leader.charge for leader in leaders]
        used = [term.rule for term in taken]
        gains[[term.rule in used for term in finalists]] = -np.inf
        for best in np.argsort(-gains, kind="stable")[: np.isfinite(gains).sum()]:
            term = finalists[best]
            if self.are_rules:
                if redundant(term.values, [other.values for other in taken], self._weight):
                    continue
                term = replace(term, sign=1 if fit.residual @ term.values > 0 else -1)
            self._charges[term] = leaders[best].charge
            return term
        return None
