"""Narrow the candidate terms to a pool, by stepwise logistic regression.

The 0-1 loss, given thousands of cuts and a few hundred events, picks the cuts that happen to
catch two more events. The logistic loss uses every row, so its choices carry over to new data.
A rule joins with the sign of its points fixed, and only if it neither repeats nor contradicts
another, so any card made from the pool reads well.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rareselect.scorecard.candidates import CandidateRule, ConjunctionSet, RuleSet
from rareselect.scorecard.conditions import claims_of, redundant
from rareselect.scorecard.logistic import LogisticFit, standardised
from rareselect.scorecard.loss import Likelihood, ZeroOneLoss, cost_weights
from rareselect.scorecard.problem import Deadline, Solution

# Up to this many candidates all go into the pool, unless two share a feature and could clash.
_UNSCREENED = 64
# Between scans of every rule set, only this many of the leading ones are scored.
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
    rule_sets: Sequence[RuleSet],
    weights: Likelihood,
    max_terms: int,
    deadline: Deadline,
    first: CandidateRule | None = None,
    given: Sequence[CandidateRule] = (),
) -> tuple[list[CandidateRule], bool]:
    """Return the terms that the card may use, and whether they are all the candidates.

    The pool begins with the `given` terms. A screened pool also starts from `first`, and keeps it.
    """
    if len(given) >= max_terms:
        return list(given), True
    taken = {name for term in given for name in term.rule.features}
    if sum(map(len, rule_sets)) <= _UNSCREENED:
        terms = [rule_set.build(index) for rule_set in rule_sets for index in range(len(rule_set))]
        terms = [term for term in terms if not _repeats(term, given)]
        features = [*taken, *(name for term in terms for name in term.rule.features)]
        if len(set(features)) == len(features):
            return [*given, *_distinct(terms)], True
    signed = [_with_sign(term, weights) for term in given]
    kept = list(signed)
    if first and taken.isdisjoint(first.rule.features) and not _repeats(first, given):
        kept.append(first)
    screen = _Screen(rule_sets, LogisticFit.intercept_only(weights), kept)
    while len(screen.terms) < max_terms and not deadline.out_of_time() and screen.add():
        pass
    for _ in range(len(screen.terms)):
        if deadline.out_of_time():
            break
        screen.revisit_oldest()
    spare = _SPARE_RULES if screen.are_rules else _SPARE_VALUES
    size = max_terms + max(2, int(spare * max_terms))
    while len(screen.terms) < size and not deadline.out_of_time() and screen.add():
        pass
    # If no strong term is left, a weak one joins, so that the frontier shows what it would add.
    if len(screen.terms) < max_terms and not deadline.out_of_time():
        screen.entry = 0.0
        screen.add()
    found = [term for term in screen.terms if term not in signed and not _repeats(term, given)]
    return [*given, *_distinct(found)], False


def _with_sign(term: CandidateRule, weights: Likelihood) -> CandidateRule:
    """Give a given term its likely sign, so that the screen adds no rule that contradicts it."""
    event, non_event = (term.values @ each / each.sum() for each in weights)
    return replace(term, sign=int(np.sign(term.rule.points or term.sign or event - non_event)))


def _repeats(term: CandidateRule, given: Sequence[CandidateRule]) -> bool:
    """Return whether a term would only change the points of a given one."""
    return any(
        (term.rule.value_of is not None and term.rule.value_of == other.rule.value_of)
        or np.array_equal(term.values, other.values)
        or np.array_equal(1 - term.values, other.values)
        for other in given
    )


def capped_weights(costs: ZeroOneLoss, columns: Sequence[NDArray[Any]]) -> Likelihood | None:
    """Return weights that put a logistic fit's cut-off at the cap, or None if it does not bind.

    A binding cap acts as a dearer false alarm. Its price is the fitted odds of the last
    non-event that the cap lets through.
    """
    if costs.alarm_cap is None or not columns:
        return None
    weights = cost_weights(costs)
    fit = LogisticFit.intercept_only(weights).plus(np.array([standardised(c) for c in columns]))
    log_odds = fit.coefficients @ fit.design
    order = np.argsort(-log_odds, kind="stable")
    last = np.searchsorted(costs.alarm[order].cumsum(), costs.alarm_cap, side="right")
    if last == len(order) or log_odds[order[last]] <= 0:
        return None
    price = np.exp(log_odds[order[last]])
    # Past the rows' own proportions, dearer non-events would only make the fit overconfident.
    price = min(price, max(1.0, np.count_nonzero(costs.alarm) / weights.non_event.sum()))
    return Likelihood(weights.event, price * weights.non_event)


def rule_within_cap(rule_sets: Sequence[RuleSet], costs: ZeroOneLoss) -> CandidateRule | None:
    """Return the best rule for a one-rule card, since a logistic fit's may all break the cap."""
    leaders = [
        rule_set.best_alone(costs) for rule_set in rule_sets if isinstance(rule_set, ConjunctionSet)
    ]
    saving, term = max(leaders, key=lambda leader: leader[0], default=(0.0, None))
    return term if saving > 0 else None


def refilled_pool(
    rule_sets: Sequence[RuleSet],
    terms: Sequence[CandidateRule],
    card: Solution,
    costs: ZeroOneLoss,
    size: int,
    given: Sequence[CandidateRule] = (),
) -> list[CandidateRule]:
    """Return a card's own terms, and the `size` flags that could correct most of its mistakes.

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
    gains: dict[CandidateRule, float] = {}
    for term in (rule_set.build(0) for rule_set in rule_sets):
        if ((term.values == 0) | (term.values == 1)).all():
            gain = max(
                saved @ term.values for way, saved in savings.items() if way * term.sign >= 0
            )
            if gain > 0 and not _repeats(term, given):
                gains[term] = gain
    mending = sorted(gains, key=lambda term: -gains[term])[:size]
    return [*given, *_distinct([*kept[len(given) :], *mending])]


def _distinct(terms: Sequence[CandidateRule]) -> list[CandidateRule]:
    """Drop each term that equals or negates an earlier one on the training rows."""
    kept: dict[tuple[bytes, int], CandidateRule] = {}
    for term in terms:
        negate = term.values.dtype == np.bool_ and bool(term.values[0])
        values, sign = (~term.values, -term.sign) if negate else (term.values, term.sign)
        kept.setdefault((values.tobytes(), sign), term)
    return list(kept.values())


class _Leader(NamedTuple):
    """The best rule of one set, with its gain after the charge for searching that set."""

    gain: float
    charge: float
    position: int
    rule_set: RuleSet


class _Screen:
    """A logistic model that grows one term at a time. The `kept` terms can never leave it."""

    def __init__(
        self, rule_sets: Sequence[RuleSet], fit: LogisticFit, kept: Sequence[CandidateRule]
    ) -> None:
        self.terms = list(kept)
        self.entry = _ENTRY
        self._kept = kept
        self._rule_sets = rule_sets
        self._shortlist = rule_sets
        self._fit = fit.plus(np.array([standardised(t.values) for t in kept])) if kept else fit
        self._steps = 0
        self.are_rules = any(isinstance(rule_set, ConjunctionSet) for rule_set in rule_sets)
        self._weight = np.add(*(each / each.sum() for each in fit.loss))
        self._charges: dict[CandidateRule, float] = dict.fromkeys(self.terms, 0.0)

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
        scan_all = len(self._rule_sets) <= 4 * _SHORTLIST
        rival = None if oldest in self._kept else self._best(without, others, scan_all)
        options = [oldest] if rival is None or rival.rule == oldest.rule else [oldest, rival]
        fits = [without.plus(standardised(term.values)[None]) for term in options]
        charged = [2 * f.objective + self._charges[t] for f, t in zip(fits, options, strict=True)]
        best = int(np.argmin(charged))
        self._fit, self.terms = fits[best], [*others, options[best]]

    def _best(
        self, fit: LogisticFit, taken: Sequence[CandidateRule], scan_all: bool
    ) -> CandidateRule | None:
        """Find each set's best rule alone, and then the best of those beside the fit's terms."""
        rule_sets = self._rule_sets if scan_all else self._shortlist
        claims = claims_of([(term.rule, term.sign) for term in taken])
        leaders = []
        for rule_set in rule_sets:
            gains = rule_set.gains(fit.residual, fit.curvature, claims)
            charge, top = _SEARCH_CHARGE * math.log(rule_set.possible), int(gains.argmax())
            if gains[top] > 0:
                leaders.append(_Leader(float(gains[top]) - charge, charge, top, rule_set))
        if not leaders:
            return None
        leaders.sort(key=lambda leader: -leader.gain)
        self._shortlist = [leader.rule_set for leader in leaders[:_SHORTLIST]]
        for first in range(0, len(leaders), _FINALISTS):
            if term := self._winner(fit, taken, leaders[first : first + _FINALISTS]):
                return term
            if first >= _SHORTLIST:
                break
        return None

    def _winner(
        self, fit: LogisticFit, taken: Sequence[CandidateRule], leaders: Sequence[_Leader]
    ) -> CandidateRule | None:
        finalists = [leader.rule_set.build(leader.position) for leader in leaders]
        gains = fit.entry_gains(
            np.array([standardised(term.values) for term in finalists]),
            np.array([term.sign for term in finalists]),
        )
        gains[gains < self.entry] = -np.inf
        gains -= [leader.charge for leader in leaders]
        used = [term.rule for term in taken]
        gains[[term.rule in used or _repeats(term, self._kept) for term in finalists]] = -np.inf
        for best in np.argsort(-gains, kind="stable")[: np.isfinite(gains).sum()]:
            term = finalists[best]
            if self.are_rules:
                if redundant(term.values, [other.values for other in taken], self._weight):
                    continue
                term = replace(term, sign=1 if fit.residual @ term.values > 0 else -1)
            self._charges[term] = leaders[best].charge
            return term
        return None
