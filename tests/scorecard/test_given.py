import itertools
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from rareselect.errors import PipelineError
from rareselect.model.card import Condition, Rule
from rareselect.scorecard import fit
from rareselect.scorecard.fit import fit_card
from tests.scorecard.samples import loans, rules_config, tiny, totals


def cut(name, op, at, points=0):
    return Rule(conditions=(Condition(feature=name, op=op, cut=at),), points=points)


def giving(data, points, inputs="rules", intercept=None):
    """Give a rule on each feature of `points`, where 0 leaves the points to be fitted."""
    rules = (
        cut(name, ">", 0, p) if inputs == "rules" else Rule(value_of=name, fill=0, points=p)
        for name, p in points.items()
    )
    return replace(data, given=tuple(rules), intercept=intercept)


def allowed_cards(config, points, sizes):
    free = [*sizes, *(-size for size in sizes)]
    others = [0, *free] if config.search else [0]
    choices = [([points[n]] if points[n] else free) if n in points else others for n in "abc"]
    cards = map(np.array, itertools.product(*choices))
    return [card for card in cards if np.count_nonzero(card) <= config.max_terms]


def least_zero_one(config, data, cards, c1):
    x, events = np.array([each.values for each in data.inputs]), data.weight * data.label
    others, cap = data.weight * ~data.label, config.max_false_positive_rate or 1
    intercepts = np.arange(-40, 41) if data.intercept is None else np.array([data.intercept])
    best = np.inf
    for card in cards:
        flagged = card @ x + intercepts[:, None] > 0
        flagged = flagged[flagged @ others <= cap * others.sum()]
        loss = (~flagged @ events / events.sum() + flagged @ others / others.sum()) / 2
        price = config.c0 * np.count_nonzero(card) + c1 * np.abs(card).sum()
        best = min(best, loss.min(initial=np.inf) + price)
    return best


@pytest.mark.parametrize("searched", [True, False])
@pytest.mark.parametrize(
    ("inputs", "keys", "sizes", "points", "intercept"),
    [
        ("rules", {"points": 3, "c0": 0.05}, [1, 2, 3], {"c": 0}, None),
        ("rules", {"points": (2, 5), "max_terms": 2}, [2, 5], {"c": 0, "a": -2}, None),
        ("rules", {"points": 3, "max_false_positive_rate": 0.1}, [1, 2, 3], {"a": 3}, -2),
        ("values", {"points": 3, "max_terms": 2}, [1, 2, 3], {"b": 1}, None),
        ("values", {"points": 3, "search": False}, [1, 2, 3], {"a": 0, "c": 0}, -4),
    ],
)
def test_a_zero_one_card_equals_enumeration(
    monkeypatch, searched, inputs, keys, sizes, points, intercept
):
    if not searched:  # which leaves the work to the MIP
        monkeypatch.setattr(fit, "best_of", lambda frontier: frontier[min(frontier)])
    data = giving(tiny(3, 2 if inputs == "rules" else 3), points, inputs, intercept)
    config = rules_config(inputs=inputs, **keys)
    result = fit_card(config, data, 0)
    best = least_zero_one(config, data, allowed_cards(config, points, sizes), result.c1)
    assert result.objective == pytest.approx(best, abs=1e-10)
    assert (result.solver.status, result.solver.scope, result.bound) == ("optimal", "global", None)
    assert intercept in (None, result.card.intercept)


@pytest.mark.parametrize(
    ("points", "intercept", "cap"),
    [({"c": 0, "b": -1}, None, None), ({"b": 1}, None, None), ({"a": 0, "c": 0}, -1, 0.1)],
)
def test_a_logistic_card_equals_enumeration(points, intercept, cap):
    data = giving(tiny(1, rows=300), points, intercept=intercept)
    config = rules_config(loss="logistic", points=2, max_false_positive_rate=cap)
    result, best = fit_card(config, data, 0), np.inf
    x, y = np.array([each.values for each in data.inputs]), data.label * 1.0
    null = sm.Logit(y, np.ones(len(y))).fit(disp=0).llf
    for card in allowed_cards(config, points, [1, 2]):
        if cap is None or (card @ x + intercept > 0)[~data.label].mean() <= cap:
            found = sm.Logit(y, sm.add_constant(card @ x)).fit(disp=0)
            loss = found.llf / null if found.params[1] > 0 else 1.0
            price = config.c0 * np.count_nonzero(card) + result.c1 * np.abs(card).sum()
            best = min(best, loss + price)
    assert result.objective == pytest.approx(best, abs=1e-8)


@pytest.mark.parametrize("loss", ["zero_one", "logistic"])
def test_given_rules_stay_as_written_on_every_card_of_a_screened_frontier(loss):
    # The first would be turned into its negation, and the second is worth nothing.
    rules = cut("late", "<", 33), cut("noise", ">", 0.1), cut("use", ">", 0.9, 2)
    data = replace(loans(0, 2000)[0], given=rules)
    result = fit_card(rules_config(loss=loss, max_terms=5), data, 0)
    assert result.forced == ("late < 33", "noise > 0.1", "use > 0.9")
    assert [len(each.card.rules) for each in result.frontier] == [3, 4, 5]
    assert result.stopped == "max_terms"
    for each in result.frontier:
        points = {rule.text: rule.points for rule in each.card.rules}
        assert points["late < 33"] < 0 != points["noise > 0.1"]
        assert points["use > 0.9"] == 2
    assert "bureau" in result.card.features
    (warning,) = result.warnings
    assert (warning.kind, '"noise > 0.1"' in warning.message) == ("given_rule_unsupported", True)


def test_a_whole_card_gets_the_best_intercept():
    config, data = rules_config(search=False), giving(tiny(0), {"a": 3, "b": -2})
    result = fit_card(config, data, 0)
    assert result.loss + 2 * config.c0 == pytest.approx(
        least_zero_one(config, data, [np.array([3, -2, 0])], 0)
    )
    assert (result.solver, result.bound, result.stopped) == (None, None, "given")
    assert 0 < (totals(result, data) > 0).mean() < 1


@pytest.mark.parametrize("loss", ["zero_one", "logistic"])
@pytest.mark.parametrize("search", [True, False])
def test_a_cap_that_a_given_intercept_breaks_is_refused(loss, search):
    config = rules_config(loss=loss, search=search, points=2, max_false_positive_rate=0.01)
    with pytest.raises(PipelineError, match=r"max_false_positive_rate = 0\.01 is not met"):
        fit_card(config, giving(tiny(0), {"a": 1}, intercept=9), 0)
