"""The rules that a card could hold, in sets that are each scored from one histogram."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rareselect.errors import PipelineError
from rareselect.model.card import Condition, Rule
from rareselect.scorecard.bins import COARSE, BinnedRows
from rareselect.scorecard.conditions import Claims, FeatureConditions, compatible
from rareselect.scorecard.data import CardInput
from rareselect.scorecard.evidence import Evidence
from rareselect.scorecard.logistic import RIDGE, spread
from rareselect.scorecard.loss import ZeroOneLoss
from rareselect.stats.arrays import Flags, Floats, Ints

# Beyond this, float64 totals lose their units digit.
_LARGEST_TOTAL = 1e13


@dataclass(frozen=True, eq=False)
class CandidateRule:
    """One term of a card's total. Its rule has 0 points, unless the pipeline gave them."""

    rule: Rule
    values: NDArray[Any]  # (rows,), what its points multiply
    sign: int  # the sign that its points must have, or 0 for either
    negation: Rule | None = None  # the rule that holds on just the other rows, if there is one


class RuleSet(Protocol):
    """The candidate rules on one input, or on one product of inputs."""

    possible: int  # how many rules it had before the labels were asked for their support

    def __len__(self) -> int: ...

    def build(self, index: int) -> CandidateRule:
        """Build one of the rules, with its values on the rows."""

    def gains(self, residual: Floats, curvature: Floats, claims: Claims) -> Floats:
        """Return each rule's score statistic, or 0 if the sign that would help is not allowed."""


class ConjunctionSet:
    """The "and" rules that take one condition from each of some inputs.

    A rule is left out if it lacks support, if one of its conditions excludes too few
    rows that the others let through, or if its conditions ask for points of opposite signs.
    Only if `stepped` may a feature have several one-condition rules on a card.
    """

    def __init__(
        self,
        inputs: Sequence[FeatureConditions],
        evidence: Evidence,
        fewest_rows: int,
        stepped: bool,
    ) -> None:
        self._stepped = stepped
        self._inputs = inputs
        self._shape = tuple(feature.masks.shape[1] for feature in inputs)
        self._cells = (
            np.ravel_multi_index([feature.bins for feature in inputs], self._shape)
            if len(inputs) > 1
            else inputs[0].bins
        )
        counts = self._histogram(None)
        masks = [feature.masks for feature in inputs]
        support = _masked_sums(masks, counts)
        valid = support >= fewest_rows
        for axis, mask in enumerate(masks):
            without = [*masks[:axis], np.ones((1, mask.shape[1])), *masks[axis + 1 :]]
            valid &= _masked_sums(without, counts) - support >= fewest_rows
        signs = np.ix_(*(feature.sign * feature.directions for feature in inputs))
        up = reduce(np.logical_or, (sign > 0 for sign in signs))
        down = reduce(np.logical_or, (sign < 0 for sign in signs))
        valid &= ~(up & down)
        if len(inputs) == 1:
            valid[1::2] = False  # a negated rule only repeats the rule with opposite points
        self.possible = int(valid.sum())
        valid &= reduce(np.logical_and.outer, (feature.usable for feature in inputs))
        self._rules = np.flatnonzero(valid)
        if len(inputs) > 1:  # each condition has support on both sides already
            sums = np.array([self._by_rule(self._histogram(each)) for each in evidence.tallies])
            self._rules = self._rules[evidence.supported_sets(sums, self._holds)]
        self._signs = (up.astype(np.int8) - down).ravel()[self._rules]

    def __len__(self) -> int:
        return len(self._rules)

    def _histogram(self, weights: Floats | None) -> NDArray[Any]:
        return np.bincount(self._cells, weights, int(np.prod(self._shape))).reshape(self._shape)

    def _by_rule(self, histogram: NDArray[Any]) -> Floats:
        return _masked_sums([feature.masks for feature in self._inputs], histogram).ravel()[
            self._rules
        ]

    def _holds(self, indices: Ints, rows: Ints) -> Flags:
        """Return whether each of some rules holds on each of some rows."""
        picks = np.unravel_index(self._rules[indices], [len(p.conditions) for p in self._inputs])
        chosen = zip(self._inputs, picks, strict=True)
        return reduce(np.logical_and, ((p.masks > 0)[pick][:, p.bins[rows]] for p, pick in chosen))

    def build(self, index: int) -> CandidateRule:
        picks = np.unravel_index(self._rules[index], [len(p.conditions) for p in self._inputs])
        chosen = list(zip(self._inputs, map(int, picks), strict=True))
        rule = Rule(
            conditions=tuple(feature.conditions[pick] for feature, pick in chosen), points=0
        )
        values = reduce(np.logical_and, ((p.masks[pick] > 0).take(p.bins) for p, pick in chosen))
        negation = None
        if len(chosen) == 1:
            feature, pick = chosen[0]
            negation = Rule(conditions=(feature.conditions[pick ^ 1],), points=0)
        return CandidateRule(rule, values, int(self._signs[index]), negation)

    def gains(self, residual: Floats, curvature: Floats, claims: Claims) -> Floats:
        by_cell = self._histogram(curvature)
        slope, inside = self._by_rule(self._histogram(residual)), self._by_rule(by_cell)
        gain = slope**2 / (inside * (1 - inside / by_cell.sum()) + RIDGE)
        if any(feature.conditions[0].feature in claims for feature in self._inputs):
            gain *= np.where(slope > 0, self._compatible(1, claims), self._compatible(-1, claims))
        return np.where(slope * self._signs < 0, 0.0, gain)

    def best_alone(self, costs: ZeroOneLoss) -> tuple[float, CandidateRule]:
        """Return the cost saved by the best one-rule card that meets the cap, and that rule."""
        caught, alarms = (self._by_rule(self._histogram(c)) for c in (costs.miss, costs.alarm))
        # With positive points a rule flags its own rows; with negative points, the others.
        caught = np.array([caught, costs.miss.sum() - caught])
        alarms = np.array([alarms, costs.alarm.sum() - alarms])
        usable = np.array([self._signs >= 0, self._signs <= 0])
        usable &= alarms <= (np.inf if costs.alarm_cap is None else costs.alarm_cap)
        savings = np.where(usable, caught - alarms, 0.0)
        side, index = divmod(int(savings.argmax()), len(self))
        return float(savings[side, index]), replace(self.build(index), sign=1 - 2 * side)

    def _compatible(self, sign: int, claims: Claims) -> Flags:
        alone, stepped = len(self._inputs) == 1, self._stepped
        allowed = [compatible(p, sign, claims, alone=alone, stepped=stepped) for p in self._inputs]
        return reduce(np.logical_and.outer, allowed).ravel()[self._rules]


def _masked_sums(masks: Sequence[Floats], histogram: NDArray[Any]) -> Floats:
    """Sum a joint histogram under every combination of one mask per axis."""
    for mask in masks:
        rest = histogram.shape[1:]
        histogram = (histogram.reshape(len(histogram), -1).T @ mask.T).reshape(*rest, len(mask))
    return histogram


class ValueSet:
    """Holds the one rule that gives points per unit of an input. Nulls take its weighted median."""

    possible = 1

    def __init__(self, feature: CardInput, weight: Floats) -> None:
        self._feature = feature
        if feature.is_flag:
            self._rule = Rule(conditions=(Condition(feature=feature.name, op="yes"),), points=0)
        else:
            fill = median_fill(feature.values, weight)
            self._rule = Rule(value_of=feature.name, fill=fill, points=0)
        self._ridge = RIDGE * spread(self.build(0).values) ** 2

    def __len__(self) -> int:
        return 1

    def build(self, index: int) -> CandidateRule:
        values = self._rule.values({self._feature.name: self._feature.values})
        return CandidateRule(self._rule, values, self._feature.required_sign)

    def gains(self, residual: Floats, curvature: Floats, claims: Claims) -> Floats:
        term = self.build(0)
        centred = term.values - term.values @ curvature / curvature.sum()
        slope = centred @ residual
        gain = slope**2 / (centred**2 @ curvature + self._ridge)
        return np.array([0.0 if slope * term.sign < 0 else gain])


def conjunction_sets(
    evidence: Evidence, cap: float | None = None, *, stepped: bool = False, pairs: bool = True
) -> list[RuleSet]:
    """Return the yes/no rules of each input and, with `pairs`, of each product.

    Cuts lie at quantiles that weigh events and non-events equally. A feature's product with
    itself gives intervals. A `cap` on the false-positive rate adds cuts in the tails.
    """
    data = evidence.data
    rows = BinnedRows.of(data, COARSE, cap)
    features = [FeatureConditions.of(rows, evidence, place) for place in range(len(data.inputs))]
    products = dict.fromkeys(tuple(sorted(product)) for product in data.products)
    choices = [[each] for each in features] + [
        [_thinned(features[i], product.count(i) > 1, len(product) > 2) for i in product]
        for product in products
        if pairs and len(product) > 1
    ]
    rule_sets = (
        ConjunctionSet(inputs, evidence, rows.min_support, stepped)
        for inputs in choices
        if all(each.conditions for each in inputs)
    )
    return [rule_set for rule_set in rule_sets if len(rule_set)]


def _thinned(feature: FeatureConditions, repeated: bool, coarse: bool) -> FeatureConditions:
    """Drop the nulls of a feature that a product repeats, and half the cuts if it is coarse."""
    cuts = sorted({c.cut for c in feature.conditions if c.cut is not None})
    skipped = set(cuts[::2]) if coarse and len(cuts) > 8 else set()
    keep = [
        index
        for index, condition in enumerate(feature.conditions)
        if condition.cut not in skipped and not (repeated and condition.or_missing)
    ]
    conditions = tuple(feature.conditions[index] for index in keep)
    return FeatureConditions(
        feature.bins, conditions, feature.masks[keep], feature.usable[keep], feature.sign
    )


def value_sets(evidence: Evidence, largest_points: int) -> list[RuleSet]:
    """Return a set of one rule for each input that varies. A flag needs support on each side."""
    data = evidence.data
    rule_sets: list[RuleSet] = []
    for feature in data.inputs:
        known = feature.values[~np.isnan(feature.values)]
        if not len(known) or known.min() == known.max():
            continue
        if feature.is_flag and not evidence.supported_places(known.astype(np.int64), 2).all():
            continue
        require_small(feature.name, known, largest_points)
        rule_sets.append(ValueSet(feature, data.weight))
    return rule_sets


def median_fill(values: Floats, weight: Floats) -> float:
    """Return the weighted median of the known values, to four digits."""
    known = ~np.isnan(values)
    median = np.quantile(values[known], 0.5, weights=weight[known], method="inverted_cdf")
    return float(f"{median:.4g}")


def require_small(name: str, values: Floats, largest_points: int) -> None:
    """Refuse a feature so large that points per unit of it would not add up exactly."""
    if (size := np.abs(np.nan_to_num(values)).max()) * largest_points > _LARGEST_TOTAL:
        raise PipelineError(
            f'scorecard.inputs = "values" cannot give whole points to "{name}", which '
            f'reaches {size:.3g}. Rescale or exclude it, or use inputs = "rules".'
        )
