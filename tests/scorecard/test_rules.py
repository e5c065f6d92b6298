import numpy as np
import pytest

from rareselect.scorecard.bins import COARSE, BinnedRows, roundest
from rareselect.scorecard.candidates import conjunction_sets
from rareselect.scorecard.conditions import FeatureConditions
from rareselect.scorecard.data import CardData, CardInput
from rareselect.scorecard.evidence import Evidence


def all_terms(data):
    rule_sets = conjunction_sets(Evidence(data, 10))
    return [rule_set.build(i) for rule_set in rule_sets for i in range(len(rule_set))]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (27, 33, 30),
        (0.8412, 0.8533, 0.85),
        (-3, 7, 0),
        (-1260, -1190, -1200),
        (0, 1, 1),
        (1e6 + 0.011, 1e6 + 0.024, 1000000.02),
        (0.3, 0.1 + 0.2, 0.1 + 0.2),
    ],
)
def test_cuts_are_round(low, high, expected):
    assert roundest(low, high) == expected


def conditions_of(values):
    data = CardData(
        (CardInput("x", values),), (), np.arange(len(values)) % 2 == 0, np.ones(len(values))
    )
    return FeatureConditions.of(BinnedRows.of(data, COARSE), Evidence(data, 10), 0).conditions


def test_close_cuts_print_distinctly():
    values = np.repeat([0.01, 0.01009, 0.0129, 0.01292], 5)
    conditions = conditions_of(values)
    assert len({condition.text for condition in conditions}) == 6
    assert sorted(int(c.holds(values).sum()) for c in conditions) == [5, 5, 10, 10, 15, 15]
    assert all(float(c.text.split()[-1]) == c.cut for c in conditions)


def test_a_mass_at_zero_is_cut_at_zero():
    values = np.r_[np.zeros(500), np.random.default_rng(0).exponential(size=500)]
    assert conditions_of(values)[0].text == "x > 0"


def test_support_is_counted_in_rows():
    rare = np.r_[1.0, np.zeros(99)]
    label = np.arange(100) >= 90
    data = CardData((CardInput("rare", rare),), (), label, np.where(label, 1.0, 40.0))
    assert all_terms(data) == []


def test_terms_match_their_rules_and_have_no_idle_condition():
    rng = np.random.default_rng(1)
    x = np.where(rng.random(300) < 0.2, np.nan, rng.integers(0, 4, 300))
    inputs = (
        CardInput("x", x),
        CardInput("y", rng.integers(-1, 3, 300) / 10),
        CardInput("flag", (rng.random(300) < 0.5) * 1.0, is_flag=True),
    )
    data = CardData(
        inputs, ((0, 1), (0, 0), (2, 2), (0, 1, 2)), rng.random(300) < 0.3, np.ones(300)
    )
    terms = all_terms(data)
    assert {len(term.rule.conditions) for term in terms} == {1, 2, 3}
    for term in terms:
        assert np.array_equal(term.values, term.rule.values(data.columns))
        assert 0 < term.values.sum() < 300
        held = np.array([c.holds(data.columns[c.feature]) for c in term.rule.conditions])
        for index in range(len(held)):
            assert np.delete(held, index, axis=0).all(axis=0).sum() > term.values.sum()
        if len(held) == 1:
            assert np.array_equal(~term.values, term.negation.values(data.columns))
