import itertools
import os
import signal
import threading
from dataclasses import replace

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from rareselect.errors import DataError, PipelineError
from rareselect.scorecard import fit, mip, scip
from rareselect.scorecard.data import CardData, CardInput
from rareselect.scorecard.fit import fit_card
from rareselect.scorecard.result import CardFit
from tests.scorecard.samples import loans, rules_config, tiny, totals


def enumerated(config, data, sizes, c1):
    """Return the least objective over every card, from the definition."""
    x = np.array([feature.values for feature in data.inputs])
    events, others = data.weight * data.label, data.weight * ~data.label
    cost = others.sum() / events.sum() if config.miss_cost == "balanced" else config.miss_cost
    cap = 1 if config.max_false_positive_rate is None else config.max_false_positive_rate
    signs = [{"+": 1, "-": -1, None: 0}[feature.sign] for feature in data.inputs]
    best = np.inf
    for points in map(np.array, itertools.product([0, *sizes, *(-s for s in sizes)], repeat=3)):
        if np.count_nonzero(points) <= config.max_terms and (points * signs >= 0).all():
            flagged = points @ x + np.arange(-50, 51)[:, None] > 0
            flagged = flagged[flagged @ others <= cap * others.sum()]
            loss = (cost * ~flagged @ events + flagged @ others) / (cost * events + others).sum()
            penalty = config.c0 * np.count_nonzero(points) + c1 * np.abs(points).sum()
            best = min(best, loss.min() + penalty)
    return best


@pytest.mark.parametrize("searched", [True, False])
@pytest.mark.parametrize(("inputs", "levels"), [("rules", 2), ("values", 3)])
@pytest.mark.parametrize(
    ("keys", "sizes", "sign"),
    [
        ({"points": 3}, [1, 2, 3], None),
        ({"points": (2, 5), "miss_cost": 4.0}, [2, 5], None),
        ({"points": 3, "max_terms": 2, "c1": 0.01}, [1, 2, 3], None),
        ({"points": 3, "max_false_positive_rate": 0.1}, [1, 2, 3], None),
        ({"points": 2, "c0": 0.0}, [1, 2], "+"),
    ],
)
def test_a_tiny_card_equals_enumeration(monkeypatch, searched, inputs, levels, keys, sizes, sign):
    if not searched:
        monkeypatch.setattr(fit, "best_of", lambda frontier: frontier[0])
    data = tiny(len(sizes) + len(keys), levels)
    data = replace(data, inputs=tuple(replace(feature, sign=sign) for feature in data.inputs))
    config = rules_config(inputs=inputs, **keys)
    result = fit_card(config, data, 0)
    assert result.objective == pytest.approx(enumerated(config, data, sizes, result.c1), abs=1e-10)
    assert (result.solver.status, result.solver.scope, result.solver.gap) == (
        "optimal",
        "global",
        0,
    )


def test_the_default_c1_costs_neither_accuracy_nor_sparsity():
    default, free = (fit_card(rules_config(c1=c1), tiny(0), 0) for c1 in (None, 0.0))
    assert default.c1 > 0
    assert len(default.card.rules) > 1
    assert (default.loss, len(default.card.rules)) == (free.loss, len(free.card.rules))


def test_the_card_finds_the_drivers_repeats_and_prints_as_sql():
    (data, _), (fresh, risk) = loans(0), loans(1)
    result = fit_card(rules_config(), data, 0)
    assert result == fit_card(rules_config(), data, 0)
    assert result == CardFit.model_validate_json(result.model_dump_json())
    assert result.solver.scope == "restricted"
    assert set(result.card.features) == {"late", "bureau", "use", "rents"}
    total = totals(result, fresh)
    assert roc_auc_score(fresh.label, total) > roc_auc_score(fresh.label, risk) - 0.04

    lines = [
        f"case when {rule.text.replace('missing', 'null')} then {rule.points} else 0 end"
        for rule in result.card.rules
    ]
    table = pa.table({name: pa.array(v, mask=np.isnan(v)) for name, v in fresh.columns.items()})
    printed = duckdb.from_arrow(table).project(" + ".join([str(result.card.intercept), *lines]))
    assert [row[0] for row in printed.fetchall()] == total.tolist()


@pytest.mark.parametrize("inputs", ["rules", "values"])
@pytest.mark.parametrize(
    ("points", "sizes"), [((1, 5), {1, 5}), ("one_digit", {*range(10), *range(10, 101, 10)})]
)
@pytest.mark.parametrize("loss", ["zero_one", "logistic"])
def test_constraints_hold_on_every_card(loss, inputs, points, sizes):
    data, _ = loans(2, 1500)
    signed = tuple(replace(f, sign="+") if f.name in ("bureau", "use") else f for f in data.inputs)
    weight = np.where(data.label, 1.0, 10 + data.columns["late"])
    data = replace(data, inputs=signed, weight=weight)
    config = rules_config(
        loss=loss, inputs=inputs, points=points, max_terms=3, max_false_positive_rate=0.05
    )
    result = fit_card(config, data, 0)
    assert result.card.rules
    for card in (found.card for found in result.frontier):
        total = card.total(data.columns, 1500)
        assert 1 <= len(card.rules) <= 3
        assert {abs(rule.points) for rule in card.rules} <= sizes
        assert np.average(total[~data.label] > 0, weights=weight[~data.label]) <= 0.05
        for name in ("bureau", "use"):
            raised = {**data.columns, name: data.columns[name] * 1.3}
            assert (card.total(raised, 1500) >= total).all()


@pytest.mark.parametrize("inputs", ["rules", "values"])
@pytest.mark.parametrize(("loss", "null_loss"), [("zero_one", 0.5), ("logistic", 1)])
def test_useless_inputs_leave_only_the_intercept(loss, null_loss, inputs):
    data = tiny(0)
    always = CardInput("always", np.ones(80), is_flag=True)
    useless = (
        always,
        CardInput("constant", np.full(80, 7.0)),
        CardInput("null", np.full(80, np.nan)),
    )
    for features, products in (((), ()), (useless, ((0, 1), (1, 2)))):
        given = replace(data, inputs=features, products=products)
        result = fit_card(rules_config(loss=loss, inputs=inputs), given, 0)
        assert (result.card.rules, result.card.intercept) == ((), 0)
        assert result.loss == pytest.approx(null_loss)
        assert bool(result.warnings) == bool(features)


@pytest.mark.parametrize("inputs", ["rules", "values"])
@pytest.mark.parametrize("loss", ["zero_one", "logistic"])
def test_a_duplicated_leak_gives_one_rule(loss, inputs):
    data, _ = loans(0, 500)
    leaks = tuple(CardInput(name, data.label * 1.0) for name in ("leak", "copy"))
    config = rules_config(loss=loss, inputs=inputs)
    result = fit_card(config, replace(data, inputs=data.inputs + leaks), 0)
    assert result.loss == pytest.approx(0, abs=1e-9)
    assert [rule.points for rule in result.card.rules] == [1]


def test_unusable_data_is_refused():
    data = tiny(0)
    with pytest.raises(DataError, match="both events and non-events"):
        fit_card(rules_config(), replace(data, label=np.zeros(80, dtype=bool)), 0)
    huge = replace(data, inputs=(CardInput("id", np.arange(80) * 1e15),))
    with pytest.raises(PipelineError, match='"id"'):
        fit_card(rules_config(inputs="values"), huge, 0)


def test_a_time_limit_is_reported():
    result = fit_card(rules_config(time_limit=1e-9), tiny(0), 0)
    assert result.card.rules
    assert result.solver.status == "time_limit"
    assert [warning.kind for warning in result.warnings] == ["card_time_limit"]
    with pytest.raises(PipelineError, match="before any card was found"):
        fit_card(rules_config(time_limit=1e-9), loans(0)[0], 0)


def test_scip_holds_the_start_before_it_solves_anything(monkeypatch):
    expected = fit_card(rules_config(), tiny(0), 0).card
    monkeypatch.setattr(mip, "_WHOLE_WORK", 0)
    result = fit_card(rules_config(), tiny(0), 0)
    assert (result.card, result.solver.status) == (expected, "node_limit")
    assert result.card.rules
    assert result.solver.gap > 0


def test_near_integers_from_scip_are_rounded(monkeypatch):
    expected = fit_card(rules_config(), tiny(0), 0).card
    assert expected.rules
    solve = scip._StartedScip._solve

    def inexact(*arguments):
        solution = solve(*arguments)
        return {**solution, "primal": solution["primal"] * 0.9999999}

    monkeypatch.setattr(scip._StartedScip, "_solve", inexact)
    monkeypatch.setattr(fit, "best_of", lambda frontier: frontier[0])
    assert fit_card(rules_config(), tiny(0), 0).card == expected


def test_a_solve_with_no_solution_is_an_error(monkeypatch):
    monkeypatch.setattr(scip, "_optimise", lambda model: None)
    with pytest.raises(RuntimeError, match="SCIP stopped"):
        fit_card(rules_config(), tiny(0), 0)


def test_a_signal_stops_scip_and_gives_no_card(monkeypatch):
    class StoppedError(Exception):
        pass

    def stop(*_):
        raise StoppedError

    optimise, statuses = scip._optimise, []

    def signalled(model):
        timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM))
        timer.start()
        try:
            optimise(model)
        finally:
            timer.cancel()
            statuses.append(model.getStatus())

    monkeypatch.setattr(scip, "_optimise", signalled)
    monkeypatch.setattr(mip, "_WHOLE_WORK", 10**12)
    rng = np.random.default_rng(0)
    noise = tuple(CardInput(f"x{i}", rng.normal(size=250)) for i in range(8))
    data = CardData(noise, (), rng.random(250) < 0.5, np.ones(250))
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        with pytest.raises(StoppedError):
            fit_card(rules_config(inputs="values"), data, 0)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert statuses == ["userinterrupt"]


@pytest.mark.parametrize("loss", ["zero_one", "logistic"])
def test_the_frontier_goes_past_the_chosen_card(loss):
    result = fit_card(rules_config(loss=loss, max_terms=6, c0=0.02), loans(0)[0], 0)
    sizes = [len(found.card.rules) for found in result.frontier]
    assert sizes == list(range(1, len(sizes) + 1))
    assert min(result.frontier, key=lambda found: found.objective).card == result.card
    assert len(result.card.rules) < len(sizes) <= 6


def test_each_size_of_a_tiny_frontier_is_near_enumeration():
    data = tiny(3, levels=3)
    result = fit_card(rules_config(inputs="values", points=3, c0=0.2), data, 0)
    for size in (1, 2, 3):
        config = rules_config(max_terms=size, c0=0.0)
        least = min(found.loss for found in result.frontier[:size])
        assert -1e-12 < least - enumerated(config, data, [1, 2, 3], 0) < 0.01


def test_a_tight_cap_finds_the_tail_that_it_allows():
    rng = np.random.default_rng(0)
    x = rng.random(6000)
    label = rng.random(6000) < np.where(x > 0.996, 0.8, 0.3 * x)
    data = CardData((CardInput("x", x),), (), label, np.ones(6000))
    flagged = totals(fit_card(rules_config(max_false_positive_rate=0.002), data, 0), data) > 0
    assert flagged[~label].mean() <= 0.002
    assert flagged[x > 0.996].mean() > 0.8


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"c0": 0.9}, "no rules: none was found to be worth scorecard.c0 = 0.9"),
        ({"c0": 0.9, "loss": "logistic"}, "no rules: none was found to be worth scorecard.c0"),
        ({"max_false_positive_rate": 0.0}, "no rules: under scorecard.max_false_positive_rate = 0"),
        ({"miss_cost": 0.001}, "no rules: under scorecard.miss_cost = 0.001"),
        ({"max_false_positive_rate": 0.0, "loss": "logistic"}, "flags none"),
    ],
)
def test_a_card_that_flags_nothing_names_the_cause(keys, message):
    result = fit_card(rules_config(**keys), tiny(0, rows=800), 0)
    (warning,) = result.warnings
    assert message in warning.message
    assert warning.kind == ("card_flags_none" if result.card.rules else "card_no_rules")
    assert CardFit.model_validate_json(result.model_dump_json()).warnings == (warning,)


def test_rare_pure_flags_reach_a_screened_pool():
    rng = np.random.default_rng(0)
    x = rng.random((100, 1000)) < np.r_[np.full(6, 0.006), np.full(94, 0.3)][:, None]
    label = x[:6].any(axis=0) | (rng.random(1000) < 0.02 + 0.1 * x[6:30].mean(axis=0))
    inputs = tuple(CardInput(f"x{k}", values * 1.0) for k, values in enumerate(x))
    config = rules_config(inputs="values", miss_cost=1.0, max_terms=6, c0=0.001)
    result = fit_card(config, CardData(inputs, (), label, np.ones(1000)), 0)
    assert result.loss <= np.mean(x[:6].any(axis=0) != label) + 1e-12
