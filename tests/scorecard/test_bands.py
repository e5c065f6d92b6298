"""The search for a banded card, on simulated rows whose truth is known."""

import tomllib
from itertools import combinations, pairwise, product

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit
from threadpoolctl import threadpool_limits

import rareselect
from rareselect.config.scorecard import ScorecardConfig
from rareselect.errors import InputError
from rareselect.model.editing import bands_toml
from rareselect.scorecard.assembly import CardTask
from rareselect.scorecard.bands.fit import candidates_of, fit_banded_card
from rareselect.scorecard.bands.points import PointsProblem
from rareselect.scorecard.bands.search import Search
from rareselect.scorecard.bands.steps import FALLING, PEAK, RISING, VALLEY, StepSearch, span_sums
from rareselect.scorecard.bands.target import LabelledSample
from rareselect.scorecard.bins import ROUND, BinnedRows, choose_cuts
from rareselect.scorecard.data import CardData, CardInput, Subject
from rareselect.scorecard.guide import _SETTINGS, fit_guide
from rareselect.scorecard.problem import Deadline, PointSet

ROWS = 6_000


@pytest.fixture(scope="module")
def book():
    """Risk falls with `score`, is U-shaped in `age`, and rises in two regions and with a code."""
    rng = np.random.default_rng(0)
    score, age = rng.normal(680, 60, ROWS).round(), rng.uniform(20, 80, ROWS).round()
    region, income = rng.choice([*"abcdef"], ROWS), rng.lognormal(10, 0.5, ROWS).round()
    coded, absent, owner = (rng.random(ROWS) < share for share in (0.06, 0.1, 0.4))
    log_odds = -3.2 - (score - 680) / 60 * ~coded + 1.5 * coded + 1.3 * (abs(age - 50) > 20)
    log_odds += 1.1 * np.isin(region, ["a", "b"]) + 1.2 * absent - 0.8 * owner
    return pl.DataFrame(
        {
            "event": rng.random(ROWS) < expit(log_odds),
            "score": np.where(coded, -999, score),
            "score_again": np.where(coded, -999, score + rng.normal(0, 5, ROWS).round()),
            "age": age,
            "region": region,
            "owner": owner,
            "income": pl.Series(np.where(absent, np.nan, income)).fill_nan(None),
            "phones": pl.Series(np.where(absent, np.nan, rng.integers(0, 4, ROWS))).fill_nan(None),
            "noise": rng.normal(size=ROWS),
        }
    )


def run(frame, data=None, features=None, **scorecard):
    codes = {name: [-999] for name in ("score", "score_again") if name in frame}
    pipeline = {
        "data": {"event": "event", "missing_codes": codes} | (data or {}),
        "features": features or {},
        "split": {"by": "none"},
        "selection": {"model": "none"},
        "scorecard": scorecard,
    }
    return rareselect.run(pipeline, data=frame)


def on_card(fitted):
    return {each.feature: each for each in fitted._model.scorecard.card.characteristics}


@pytest.fixture(scope="module")
def default(book):
    return run(book)


def arrays(columns, label, clusters=None, weight=None):
    rows = len(label)
    data = CardData(
        inputs=tuple(CardInput(name, values) for name, values in columns.items()),
        products=(),
        label=label,
        weight=np.ones(rows) if weight is None else weight,
        clusters=np.arange(rows) if clusters is None else clusters,
        subjects=tuple(Subject(name, values) for name, values in columns.items()),
    )
    return BinnedRows.of(data)


def test_the_default_card_finds_each_true_shape_once(default):
    card = on_card(default)
    (score,) = (each for name, each in card.items() if name.startswith("score"))
    assert (np.diff(score.points[: score.value_bands]) < 0).all()
    assert 3 <= score.value_bands <= 5 and all(cut % 10 == 0 for cut in score.cuts)
    assert score.points[-1] > 0 and not score.strict and not card["age"].strict
    assert card["age"].turns and not score.turns
    assert card["owner"].is_flag and card["owner"].points[1] < card["owner"].points[0]
    region = card["region"]
    points = {k: p for group, p in zip(region.groups, region.points, strict=False) for k in group}
    assert min(points[k] for k in "ab") > max(points[k] for k in "cdef")
    assert "noise" not in card and not any(each.against_trend for each in card.values())
    assert all(abs(points) <= 10 for each in card.values() for points in each.points)
    assert default.manifest["solver"]["name"] == "SCIP"


def test_columns_that_are_null_together_get_one_missing_band(default):
    card = on_card(default)
    assert sum(card[name].points[-1] != 0 for name in ("income", "phones") if name in card) == 1


def test_values_never_seen_are_neutral(default):
    card = on_card(default)
    assert card["region"].points[-2:] == (0, 0) and card["age"].points[-1] == 0
    assert card["region"].bands[-2].is_neutral


def test_features_off_the_card_are_banded_too(book, default):
    off = {each.feature for each in default._model.scorecard.profiles}
    assert off == set(book.columns) - {"event"} - set(on_card(default))


def test_the_frontier_shows_one_more_and_the_true_reason_for_the_stop(book, default):
    short = run(book, max_terms=2, guide="none")
    assert len(on_card(short)) == 2 and short.manifest["scorecard"]["stopped"] == "max_terms"
    assert short.frontier["objective"].n_unique() == 3
    assert default.manifest["scorecard"]["stopped"] == "no_gain"


def test_signs_listed_points_and_max_bands_bind(book):
    card = on_card(run(book, signs={"age": "+"}, points=[1, 2, 5], max_bands=3, guide="none"))
    assert (np.diff(card["age"].points[: card["age"].value_bands]) > 0).all()
    assert {abs(points) for each in card.values() for points in each.points} <= {0, 1, 2, 5}
    assert all(len(each.groups or [0, *each.cuts]) <= 3 for each in card.values())


def test_a_pasted_card_is_the_same_card(book, default):
    card = default._model.scorecard.card
    bands = tomllib.loads(bands_toml(card))["scorecard"]["bands"]
    again = run(book, bands=bands, search=False, intercept=card.intercept)
    assert again._model.scorecard.card == card and again.manifest["solver"] is None


def test_given_bands_get_the_points_of_a_logistic_regression(book):
    bands = {"region": {"groups": [["c", "d"], ["a", "b"]]}, "age": {"cuts": [30, "> 70"]}}
    card = on_card(run(book, bands=bands, search=False, points=100))
    assert [*card] == ["region", "age"] and card["region"].groups == (("c", "d"), ("a", "b"))
    tests = pl.col("region").is_in(["a", "b"]), pl.col("age") < 30, pl.col("age") > 70
    x = book.select(**{str(k): test.cast(float) for k, test in enumerate(tests)}).to_numpy()
    truth = sm.Logit(book["event"].to_numpy(), sm.add_constant(x)).fit(disp=0).params[1:]
    region, age = card["region"].points, card["age"].points
    steps = np.array([region[1] - region[0], age[0] - age[1], age[2] - age[1]])
    assert steps / steps.sum() == pytest.approx(truth / truth.sum(), abs=0.03)


def test_what_an_entry_gives_is_kept_and_the_rest_is_fitted(book):
    bands = {
        "score": {"cuts": [600, 700], "points": [30, 15, 0], "codes": {"-999": 28}},
        "age": {"missing": "worst"},
        "income": {"cuts": [20_000], "missing": "neutral"},
        "noise": {},
    }
    card = on_card(run(book, bands=bands, guide="none"))
    assert [*card][:4] == [*bands] and "region" in card and "score_again" not in card
    assert card["score"].points[:4] == (30, 15, 0, 28)
    assert 10 < card["score"].points[-1] < 20  # an average row's, and not the safest band's
    assert card["age"].points[-1] == max(card["age"].points) > 0
    assert card["income"].cuts == (20_000,) and card["income"].points[-1] == 0
    assert card["phones"].points[-1] > 5


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"bands": {"scroe": {}}}, 'Did you mean "score"'),
        ({"bands": {"event": {}}}, "cannot be on a card"),
        ({"bands": {"age": {"cuts": [50, 40]}}}, "must rise"),
        ({"bands": {"age": {"cuts": ["< 40"]}}}, "neither a number"),
        ({"bands": {"age": {"cuts": [40], "points": [1, 2, 3]}}}, "2 bands, but it has 3 points"),
        ({"bands": {"age": {"points": [1, 2]}}}, "not a flag"),
        ({"bands": {"age": {"cuts": [400]}}}, "no sampled training row with age >= 400"),
        ({"bands": {"age": {"groups": [["20"]]}}}, "data.categorical"),
        ({"bands": {"age": {"missing": "own"}}}, "never missing"),
        ({"bands": {"age": {"missing": 3}}}, "need the other bands' points"),
        ({"bands": {"age": {"cuts": [], "points": [0], "codes": {"9": 1}}}}, "missing_codes"),
        ({"bands": {"region": {"cuts": [1]}}}, "is a category"),
        ({"bands": {"region": {"groups": [["a"], ["a"]]}}}, "twice"),
        ({"bands": {"region": {"groups": [["north"]]}}}, "no sampled training row has"),
        ({"bands": {"age": {"cuts": [40], "points": [2, 1]}}, "signs": {"age": "+"}}, "signs"),
        ({"bands": {"age": {"cuts": [40], "points": [0, 7]}}, "points": 5}, "does not allow"),
        ({"bands": {"age": {}, "noise": {}}, "max_terms": 1}, "Raise it to 2"),
        ({"bands": {"age": {}}, "rules": ["age > 3"]}, "either"),
        ({"bands": {"age": {}}, "inputs": "rules"}, 'inputs = "bands"'),
        ({"inputs": "bands", "loss": "zero_one"}, 'loss = "logistic"'),
        ({"search": False}, "scorecard.bands"),
    ],
)
def test_a_wrong_entry_is_refused_with_its_cause(book, keys, cause):
    with pytest.raises(InputError, match=cause):
        run(book.head(600), **keys)


@pytest.mark.parametrize(
    ("keys", "card"),
    [
        ({}, ("bands", "logistic", "boosted", 15, 0)),
        ({"guide": "boosted", "miss_cost": 3.0}, ("bands", "logistic", "boosted", 15, 0)),
        ({"loss": "zero_one"}, ("rules", "zero_one", "none", 10, 0.002)),
        ({"rules": ["x > 1"]}, ("rules", "zero_one", "none", 10, 0.002)),
        ({"rules": ["x > 1"], "guide": "boosted"}, ("rules", "logistic", "boosted", 10, 0)),
        ({"inputs": "rules"}, ("rules", "logistic", "none", 10, 0.002)),
        ({"inputs": "values"}, ("values", "zero_one", "none", 10, 0.002)),
    ],
)
def test_the_defaults_follow_the_kind_of_card(keys, card):
    config = ScorecardConfig(**keys)
    assert (config.inputs, config.loss, config.guide, config.max_terms, config.c0) == card


def test_levels_beyond_the_commonest_are_grouped_by_risk(monkeypatch):
    monkeypatch.setitem(_SETTINGS, "max_iter", 20)  # trees learn one level at a time, slowly
    rng = np.random.default_rng(1)
    level = np.minimum(rng.integers(0, 80, 12_000), rng.integers(0, 160, 12_000))
    event = rng.random(len(level)) < np.where(level % 2, 0.4, 0.1)
    frame = pl.DataFrame({"event": event, "branch": [f"b{k}" for k in level]})
    branch = on_card(run(frame))["branch"]
    points = {
        int(k[1:]): p for group, p in zip(branch.groups, branch.points, strict=False) for k in group
    }
    assert len(points) > 65
    assert np.mean([(p > 0) == bool(k % 2) for k, p in points.items()]) > 0.9


def test_an_excluded_level_or_null_gets_no_points(book):
    features = {"exclude": ["region = 'a'", "income is missing", "phones is missing"]}
    card = on_card(run(book, features=features, guide="none"))
    assert "a" not in sum(card["region"].groups, ())
    assert all(card[name].points[-1] == 0 for name in ("income", "phones") if name in card)


@pytest.mark.parametrize(("accounts", "is_banded"), [(2, False), (30, True)])
def test_support_counts_entities_and_not_rows_or_weights(accounts, is_banded):
    rng = np.random.default_rng(2)
    label, clusters, x = rng.random(3_000) < 0.03, np.arange(3_000), np.zeros(3_000)
    label[:30], clusters[:30], x[:30] = True, np.arange(30) % accounts, 1
    weight = np.where(x, 8.0, 1.0)
    config, binned = ScorecardConfig(inputs="bands"), arrays({"x": x}, label, clusters, weight)
    (candidate,) = candidates_of(config, binned)
    assert candidate.supported[1, 2] == is_banded


def test_noise_gives_an_empty_card():
    config, sizes = ScorecardConfig(inputs="bands"), []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        binned = arrays(
            {f"x{k}": rng.normal(size=1_500) for k in range(12)}, rng.random(1_500) < 0.06
        )
        guide = fit_guide(binned, seed)
        log_odds = guide.guidance.log_odds if guide.models else None
        task = CardTask(config, binned.data)
        sizes.append(fit_banded_card(task, candidates_of(config, binned), log_odds).card.size)
    assert np.count_nonzero(sizes) <= 1


@pytest.fixture(scope="module")
def two_numbers():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(2, 3_000)) + rng.normal(size=3_000)
    return arrays({"a": x[0], "b": x[1]}, rng.random(3_000) < expit(x[0] + 0.5 * x[1] - 3))


def test_the_guide_is_the_same_whatever_the_threads(two_numbers):
    def guided(threads):
        with threadpool_limits(threads, "openmp"):
            return fit_guide(two_numbers, 0).guidance.log_odds

    one, four = guided(1), guided(4)
    assert one.std() > 0.5 and np.array_equal(one, four)


def test_the_whole_points_are_the_best_in_order_near_the_rounded_ones(two_numbers):
    candidates = candidates_of(ScorecardConfig(inputs="bands"), two_numbers)
    search = Search(candidates, LabelledSample(candidates[0].evidence, candidates, None), 4, 0.0)
    draft, _ = search.run(2, Deadline(60))
    given = np.full(sum(each.terms + 1 for each in draft.bandings), np.nan)
    problem = PointsProblem(draft, given, PointSet.parse(3), 0.0)
    points, status, _ = problem.solve(Deadline(60))
    near = problem.start + np.array([*product((-1, 0, 1), repeat=len(given))])
    near = near[(np.abs(near) <= 3).all(axis=1) & (near @ problem.order.T >= 0).all(axis=1)]
    best = min(problem.value(each, problem.unit) for each in near)
    assert status == "optimal" and (problem.order @ points >= 0).all()
    assert problem.value(points, problem.unit) == pytest.approx(best)


@pytest.mark.parametrize("shape", [RISING, FALLING, PEAK, VALLEY])
def test_the_dynamic_programme_agrees_with_brute_force(shape):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        gradient, curvature = rng.normal(0, 4, 8), rng.uniform(1, 9, 8)
        gradient -= curvature * gradient.sum() / curvature.sum()
        supported, best = span_sums(curvature) > 6, 0.0
        for cuts in (cuts for count in (1, 2, 3) for cuts in combinations(range(1, 8), count)):
            ends = [*pairwise((0, *cuts, 8))]
            sums = np.array([[gradient[i:j].sum(), curvature[i:j].sum() + 1] for i, j in ends]).T
            ways = np.sign(np.diff(sums[0] / sums[1]))
            limbs = tuple(ways[np.r_[True, np.diff(ways) != 0]])
            if limbs == shape and all(supported[each] for each in ends):
                best = max(best, (sums[0] ** 2 / sums[1]).sum() / 2 - 0.3 * len(cuts))
        found = StepSearch(gradient, curvature, supported, None).best(shape, 4, 0.3)
        assert found.gain == pytest.approx(best, abs=1e-4)


def test_a_lag_that_is_missing_because_the_data_had_just_begun_is_neutral(fit):
    rng = np.random.default_rng(4)
    x, period = rng.normal(size=(500, 6)), np.arange(6)
    log_odds = np.where(period, 1.5 * np.roll(x, 1, axis=1) - 3.5, -1)
    event = rng.random(x.shape) < expit(log_odds)
    keys = {"id": np.arange(500).repeat(6), "t": np.tile(period, 500)}
    frame = pl.DataFrame(keys | {"x": x.ravel(), "event": event.ravel()})
    fitted = fit(
        frame,
        data={"horizon": 0, "recurring": True},
        features={"lags": [1]},
        selection={"model": "none"},
        scorecard={"enabled": True, "guide": "none"},
    )
    lag = on_card(fitted)["lag(x, 1)"]
    assert max(lag.points) > 0 and lag.points[-1] == 0
    assert not any("stretch of the calendar" in each for each in fitted.manifest["warnings"])


def test_cuts_are_strict_only_after_a_common_value_of_a_fractional_number():
    rng = np.random.default_rng(5)
    count, amount = rng.poisson(1, 5_000) * 1.0, rng.normal(size=5_000).clip(0)
    counts, amounts = (choose_cuts(each, np.ones(5_000), ROUND) for each in (count, amount))
    assert counts[:3] == [(">=", 1), (">=", 2), (">=", 3)]
    assert amounts[0] == (">", 0) and {op for op, _ in amounts[1:]} == {">="}


@pytest.mark.parametrize("levels", [2, 400])
def test_a_category_that_parts_only_its_nulls_can_be_pasted(levels):
    rng = np.random.default_rng(6)
    absent = rng.random(1_000) < 0.2
    names = [None if gone else f"k{rng.integers(levels)}" for gone in absent]
    frame = pl.DataFrame({"event": rng.random(1_000) < np.where(absent, 0.4, 0.08), "kind": names})
    # No level of the 400 has the support of a band, so only an entry puts that category on a card.
    data, bands = {"categorical": ["kind"]}, {} if levels == 2 else {"kind": {}}
    card = run(frame, data, bands=bands, guide="none")._model.scorecard.card
    (kind,) = card.characteristics
    assert len(kind.groups) == (levels == 2) and kind.points[-1] > max(kind.points[:-1])
    keys = tomllib.loads(bands_toml(card))["scorecard"]
    pasted = run(frame, data, **keys, search=False, intercept=card.intercept)
    assert pasted._model.scorecard.card == card


def test_noise_is_rare_on_a_card_beside_real_signal():
    config, noise = ScorecardConfig(), 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(18, 2_500))
        label = rng.random(2_500) < expit(x[0] - 0.8 * x[1] + 0.6 * x[2] - 3)
        binned = arrays({f"x{k}": values for k, values in enumerate(x)}, label)
        log_odds = fit_guide(binned, seed).guidance.log_odds
        fit = fit_banded_card(
            CardTask(config, binned.data), candidates_of(config, binned), log_odds
        )
        assert {"x0", "x1", "x2"} <= set(fit.card.features)
        noise += fit.card.size - 3
    assert noise <= 2


def test_the_guide_finds_a_weak_feature_behind_many_copies_of_a_strong_one():
    rng = np.random.default_rng(7)
    strong, weak = rng.normal(size=(2, 1_500))
    copies = {f"x{k}": strong + rng.normal(0, 0.2, 1_500) for k in range(120)}
    label = rng.random(1_500) < expit(2 * strong + weak - 3)
    guide = fit_guide(arrays(copies | {"weak": weak}, label), 0)
    assert all(len(each.features) < 120 and 120 in each.features for each in guide.models)
    assert guide.guidance.importance[120] > 0.1 * guide.guidance.importance.sum()


def test_a_few_small_risky_levels_among_many_reach_the_card():
    rng = np.random.default_rng(8)
    dealer, x = rng.integers(0, 150, 15_000), rng.normal(size=15_000)
    event = rng.random(15_000) < expit(x - 5.2 + 3.3 * (dealer < 4))
    frame = pl.DataFrame({"event": event, "x": x, "dealer": [f"d{k}" for k in dealer]})
    pipeline = {"data": {"event": "event"}, "split": {"by": "none"}, "scorecard": {"guide": "none"}}
    found = on_card(rareselect.run(pipeline, data=frame))["dealer"]
    assert {"d0", "d1", "d2", "d3"} <= set(sum(found.groups, ()))
    assert min(found.points[: len(found.groups)]) > found.points[len(found.groups)]
