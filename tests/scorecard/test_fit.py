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

from rareselect.config.sections import ScorecardConfig
from rareselect.errors import DataError, PipelineError
from rareselect.scorecard import fit, mip, scip
from rareselect.scorecard.data import CardData, CardInput
from rareselect.scorecard.fit import CardFit, fit_card


def tiny(seed, levels=2, rows=80):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, levels, (3, rows)).astype(float)
    score = np.array([2, -2, 1]) @ x
    label = score + rng.logistic(size=rows) > np.quantile(score, 0.7)
    inputs = tuple(CardInput(name, values) for name, values in zip("abc", x, strict=True))
    return CardData(inputs, (), label, np.where(label, 1.0, 3.0))


def loans(seed, rows=4000):
    """Return rows with a threshold, a null effect and an interaction, and their true risk."""
    rng = np.random.default_rng(seed)
    late, use, noise = rng.exponential(12, rows).round(), rng.random(rows), rng.normal(size=rows)
    bureau = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(680, 60, rows))
    rents = (rng.random(rows) < 0.4) * 1.0
    risk = -4.5 + 2.5 * (late >= 30) + 2 * ~(bureau >= 600) + 2.5 * (use > 0.7) * rents
    label = rng.logistic(size=rows) < risk
    inputs = (
        CardInput("late", late),
        CardInput("bureau", bureau),
        CardInput("use", use),
        CardInput("rents", rents, ("rents = 1", "rents = 0")),
        CardInput("noise", noise),
    )
    return CardData(inputs, ((2, 3),), label, np.where(label, 1.0, 40.0)), risk


def totals(result, data):
    return result.card.total(data.columns, len(data.label))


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
    config = ScorecardConfig(inputs=inputs, **keys)
    result = fit_card(config, data, 0)
    assert result.objective == pytest.approx(enumerated(config, data, sizes, result.c1), abs=1e-10)
    assert (result.solver.status, result.solver.scope, result.solver.gap) == (
        "optimal",
        "global",
        0,
    )


def test_the_default_c1_costs_neither_accuracy_nor_sparsity():
    default, free = (fit_card(ScorecardConfig(c1=c1), tiny(0), 0) for c1 in (None, 0.0))
    assert default.c1 > 0
    assert (default.loss, len(default.card.rules)) == (free.loss, len(free.card.rules))


def test_the_card_finds_the_drivers_repeats_and_prints_as_sql():
    (data, _), (fresh, risk) = loans(0), loans(1)
    result = fit_card(ScorecardConfig(), data, 0)
    assert result == fit_card(ScorecardConfig(), data, 0)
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
def test_constraints_hold_on_the_final_card(inputs, points, sizes):
    data, _ = loans(2, 1500)
    signed = tuple(replace(f, sign="+") if f.name in ("bureau", "use") else f for f in data.inputs)
    weight = np.where(data.label, 1.0, 10 + data.columns["late"])
    data = replace(data, inputs=signed, weight=weight)
    config = ScorecardConfig(
        inputs=inputs, points=points, max_terms=3, max_false_positive_rate=0.05
    )
    result = fit_card(config, data, 0)
    total = totals(result, data)
    assert 1 <= len(result.card.rules) <= 3
    assert {abs(rule.points) for rule in result.card.rules} <= sizes
    assert np.average(total[~data.label] > 0, weights=weight[~data.label]) <= 0.05
    for name in ("bureau", "use"):
        raised = {**data.columns, name: data.columns[name] * 1.3}
        assert (result.card.total(raised, 1500) >= total).all()


@pytest.mark.parametrize("inputs", ["rules", "values"])
def test_useless_inputs_leave_only_the_intercept(inputs):
    data = tiny(0)
    always = CardInput("always", np.ones(80), ("yes", "no"))
    useless = (
        always,
        CardInput("constant", np.full(80, 7.0)),
        CardInput("null", np.full(80, np.nan)),
    )
    for features, products in (((), ()), (useless, ((0, 1), (1, 2)))):
        given = replace(data, inputs=features, products=products)
        result = fit_card(ScorecardConfig(inputs=inputs), given, 0)
        assert (result.card.rules, result.card.intercept) == ((), 0)
        assert result.loss == pytest.approx(0.5)
        assert bool(result.warnings) == bool(features)


@pytest.mark.parametrize("inputs", ["rules", "values"])
def test_a_duplicated_leak_gives_one_rule(inputs):
    data, _ = loans(0, 500)
    leaks = tuple(CardInput(name, data.label * 1.0) for name in ("leak", "copy"))
    result = fit_card(ScorecardConfig(inputs=inputs), replace(data, inputs=data.inputs + leaks), 0)
    assert (result.loss, [rule.points for rule in result.card.rules]) == (0, [1])


def test_unusable_data_is_refused():
    data = tiny(0)
    with pytest.raises(DataError, match="both events and non-events"):
        fit_card(ScorecardConfig(), replace(data, label=np.zeros(80, dtype=bool)), 0)
    huge = replace(data, inputs=(CardInput("id", np.arange(80) * 1e15),))
    with pytest.raises(PipelineError, match='"id"'):
        fit_card(ScorecardConfig(inputs="values"), huge, 0)


def test_a_time_limit_is_reported():
    result = fit_card(ScorecardConfig(time_limit=1e-9), tiny(0), 0)
    assert result.card.rules
    assert result.solver.status == "time_limit"
    assert "time_limit" in result.warnings[0]
    with pytest.raises(PipelineError, match="before any card was found"):
        fit_card(ScorecardConfig(time_limit=1e-9), loans(0)[0], 0)


def test_scip_holds_the_start_before_it_solves_anything(monkeypatch):
    expected = fit_card(ScorecardConfig(), tiny(0), 0).card
    monkeypatch.setattr(mip, "_WHOLE_WORK", 0)
    result = fit_card(ScorecardConfig(), tiny(0), 0)
    assert (result.card, result.solver.status) == (expected, "node_limit")
    assert result.card.rules
    assert result.solver.gap > 0


def test_near_integers_from_scip_are_rounded(monkeypatch):
    expected = fit_card(ScorecardConfig(), tiny(0), 0).card
    solve = scip._StartedScip._solve

    def inexact(*arguments):
        solution = solve(*arguments)
        return {**solution, "primal": solution["primal"] * 0.9999999}

    monkeypatch.setattr(scip._StartedScip, "_solve", inexact)
    monkeypatch.setattr(fit, "best_of", lambda frontier: frontier[0])
    assert fit_card(ScorecardConfig(), tiny(0), 0).card == expected


def test_a_solve_with_no_solution_is_an_error(monkeypatch):
    monkeypatch.setattr(scip, "_optimise", lambda model: None)
    with pytest.raises(RuntimeError, match="SCIP stopped"):
        fit_card(ScorecardConfig(), tiny(0), 0)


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
            fit_card(ScorecardConfig(inputs="values"), data, 0)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert statuses == ["userinterrupt"]
