"""The support that a searched rule needs, in every search. The data is simulated."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from rareselect.scorecard.bins import BinnedRows
from rareselect.scorecard.candidates import conjunction_sets
from rareselect.scorecard.data import CardData, CardInput
from rareselect.scorecard.evidence import Evidence
from rareselect.scorecard.fit import fit_card
from rareselect.scorecard.guided.fit import fit_guided_card
from rareselect.scorecard.guided.target import Guidance
from tests.scorecard.samples import loans, rules_config

ROWS = 3000
searches = pytest.mark.parametrize("search", ["zero_one", "logistic", "guided"])


def card_of(search, data, risk, **keys):
    """Fit a card. The guided search is given `risk`, in log-odds, as its guide."""
    if search != "guided":
        return fit_card(rules_config(loss=search, max_terms=4, **keys), data, 0).card
    guidance = Guidance(risk, np.ones(len(data.inputs)), 2.0)
    config = rules_config(guide="boosted", max_terms=4, **keys)
    return fit_guided_card(config, BinnedRows.of(data), guidance).card


@searches
def test_pairs_can_be_kept_off_the_card(search):
    data, risk = loans(0, 2000)
    for pairs in (True, False):
        card = card_of(search, data, risk, pairs=pairs)
        assert max(len(rule.conditions) for rule in card.rules) == 1 + pairs


@pytest.mark.parametrize("search", ["zero_one", "logistic", "guided", "values"])
@pytest.mark.parametrize("accounts", [1, 16])
def test_support_counts_entities_and_not_rows(search, accounts):
    rng = np.random.default_rng(0)
    late, pilot = rng.random(ROWS) < 0.2, np.arange(ROWS) < 16
    risk = -4.5 + 2.0 * late + 9 * pilot
    inputs = (CardInput("late", late * 1.0, True), CardInput("pilot", pilot * 1.0, True))
    clusters = np.where(pilot, np.arange(ROWS) % accounts, np.arange(ROWS))
    data = CardData(inputs, (), rng.logistic(size=ROWS) < risk, np.ones(ROWS), clusters=clusters)
    keys = {"inputs": "values"} if search == "values" else {}
    card = card_of("logistic" if keys else search, data, risk, **keys)
    assert set(card.features) == ({"late"} if accounts == 1 else {"late", "pilot"})


@pytest.mark.parametrize("weighted", [False, True])
def test_the_pairs_with_support_are_those_of_a_direct_count(weighted):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 7, (2, 900)) * 1.0
    label, clusters = rng.logistic(size=900) < 0.5 * (x + y) - 5, rng.integers(0, 60, 900)
    weight = rng.choice([1.0, 9.0], 900) if weighted else np.ones(900)
    data = CardData((CardInput("x", x), CardInput("y", y)), ((0, 1),), label, weight)
    data = replace(data, clusters=clusters)

    def has_support(rows):
        share = weight[rows] / weight.sum()
        least = share.sum() - 2 * np.sqrt(share @ share) * weighted
        return max(len(set(clusters[rows & label])), least * len(set(clusters[label]))) >= 10

    def rules(min_events):
        pairs = conjunction_sets(Evidence(data, min_events))[-1]
        return {pairs.build(k).rule for k in range(len(pairs))}

    def is_expected(rule):
        held = [each.holds(data.columns[each.feature]) for each in rule.conditions]
        return all(map(has_support, [*held, ~held[0], ~held[1], held[0] & held[1]]))

    assert rules(1) > rules(10) == set(filter(is_expected, rules(1))) != set()


@searches
@pytest.mark.parametrize("high", [7, 25])
def test_a_test_of_missingness_is_written_as_one(search, high):
    """Nulls are safe, and the few highest counts are the riskiest: no rule may join the two."""
    rng = np.random.default_rng(0)
    errors = np.where(rng.random(ROWS) < 0.6, np.nan, rng.integers(0, 500, ROWS))
    errors[:high] = 800
    risk = np.where(np.isnan(errors), -5, np.where(errors > 700, 2, -2.0))
    flag = CardInput("errors is missing", np.isnan(errors) * 1.0, True)
    data = CardData(
        (CardInput("errors", errors), flag), (), rng.logistic(size=ROWS) < risk, np.ones(ROWS)
    )
    card = card_of(search, data, risk)
    assert any(rule.text in ("errors is missing", "errors is not missing") for rule in card.rules)
    values = np.array([np.nan, 250, 800])
    null, usual, top = card.total({"errors": values, flag.name: np.isnan(values) * 1.0}, 3)
    assert null < usual <= top


@pytest.mark.parametrize("card", [{}, {"inputs": "rules"}, {"loss": "zero_one"}])
@pytest.mark.parametrize("events", [12, 40])
def test_a_small_portfolio_gets_a_card(fit, card, events):
    rng = np.random.default_rng(0)
    use = rng.random(300)
    event = np.argsort(np.argsort(-5 * use + rng.logistic(0, 0.4, 300))) < events
    run = fit(
        pl.DataFrame({"id": np.arange(300), "t": 1, "use": use, "event": event}),
        data={"horizon": 0, "trust": ["use"]},
        scorecard={"enabled": True} | card,
    )
    assert any("use" in text for text in run.scorecard["rule"])
    assert ("the support of 6 instead" in str(run.manifest["adjustments"])) == (events == 12)
