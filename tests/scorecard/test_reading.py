"""What a reader sees: rules that do not clash, the tree, and the bound."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from rareselect.model.card import Card, Condition, Rule
from rareselect.model.tree import decision_tree
from rareselect.scorecard.data import CardData, CardInput
from rareselect.scorecard.fit import fit_card
from tests.scorecard.samples import loans, rules_config, tiny


def at_least(feature, cut, points):
    condition = Condition(feature=feature, op=">=", cut=cut)
    return Rule(conditions=(condition,), points=points)


@pytest.mark.parametrize("loss", ["zero_one", "logistic"])
def test_no_card_has_a_redundant_or_contradictory_pair(loss):
    rng = np.random.default_rng(0)
    slope, hump, dip = rng.normal(size=(3, 5000))
    label = rng.logistic(size=5000) < 1.5 * slope - hump**2 + 0.7 * dip**2 - 1
    columns = {"slope": slope, "twin": slope + rng.normal(0, 0.02, 5000), "hump": hump, "dip": dip}
    data = CardData(tuple(CardInput(*item) for item in columns.items()), (), label, np.ones(5000))
    result = fit_card(rules_config(loss=loss, c0=0.0), data, 0)
    assert len(result.card.rules) >= 3
    repeats = len(result.card.features) < len(result.card.rules)
    assert repeats == (loss == "logistic")
    for found in result.frontier:
        for a, b in itertools.combinations(found.card.rules, 2):
            first, second = a.values(columns), b.values(columns)
            assert abs(np.corrcoef(first, second)[0, 1]) < 0.85
            if a.features == b.features:
                assert loss == "logistic"
                risky = [held == (rule.points > 0) for held, rule in ((first, a), (second, b))]
                both = (risky[0] & risky[1]).sum()
                assert both in (0, min(side.sum() for side in risky))
        assert all(rule.values(columns).mean() <= 0.8 for rule in found.card.rules)


def test_the_tree_stops_where_the_outcome_is_settled():
    rules = (at_least("b", 1, 2), at_least("a", 1, 5), at_least("c", 1, 2), at_least("d", 1, -1))
    assert decision_tree(Card(intercept=-2, rules=rules)).splitlines() == [
        "a >= 1?",
        "  yes: event",
        "  no: b >= 1?",
        "    yes: c >= 1?",
        "      yes: event",
        "      no: no event",
        "    no: no event",
    ]


def test_the_tree_asks_nothing_that_an_earlier_answer_implies():
    card = Card(intercept=-4, rules=(at_least("late", 60, 3), at_least("late", 30, 2)))
    assert decision_tree(card) == "late >= 60?\n  yes: event\n  no: no event"


def test_only_small_cards_of_rules_have_a_tree():
    assert decision_tree(Card(intercept=0)) == "no event"
    assert decision_tree(Card(intercept=0, rules=(Rule(value_of="x", points=1),))) is None
    rules = tuple(at_least(f"x{k}", 1, 1) for k in range(7))
    assert decision_tree(Card(intercept=0, rules=rules[:6])).count("?") == 6
    assert decision_tree(Card(intercept=0, rules=rules)) is None  # few leaves, but too many rules
    assert decision_tree(Card(intercept=-3, rules=rules[:6])) is None  # too many leaves


def test_the_bound_is_the_papers_on_plain_rows():
    data = replace(tiny(0, levels=3), weight=np.ones(80))
    result = fit_card(rules_config(inputs="values", miss_cost=1.0, points=5), data, 0)
    hypotheses = 11**3 * 33
    slack = math.sqrt((math.log(hypotheses) - math.log(0.05)) / (2 * 80))
    assert result.bound.value == pytest.approx(result.loss + slack)
    assert result.bound.holds


def test_the_bound_names_each_broken_condition():
    data = replace(loans(0, 500)[0], repeated_entities=True, preselected=True)
    bound = fit_card(rules_config(max_terms=2), data, 0).bound
    assert not bound.holds
    assert bound.rows < 500
    for reason in ("weights the rows", "several rows", "inputs were selected", "cuts were chosen"):
        assert reason in bound.conditions
