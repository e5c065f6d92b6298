"""The scikit-learn estimators: they fit what a pipeline fits, and follow scikit-learn's rules."""

import pickle
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from scipy import sparse
from scipy.special import expit, logit
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

import rareselect
from rareselect.config.sections import Pipeline
from rareselect.estimators import ScorecardClassifier, StepwiseClassifier

# The two estimators share every method, so the card repeats only the checks of its own results.
CARD_CHECKS = (
    "classifiers_train",
    "decision_proba_consistency",
    "estimators_pickle",
    "fit2d_1feature",
    "parameters_default_constructible",
)


@parametrize_with_checks([StepwiseClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_scikit_learns_checks_of_the_card():
    checks = estimator_checks_generator(ScorecardClassifier(max_terms=2))
    plain = {check.func.__name__: (model, check) for model, check in checks if not check.keywords}
    for name in CARD_CHECKS:
        model, check = plain[f"check_{name}"]
        check(model)


@pytest.fixture(scope="module")
def loans():
    """Simulated loans, with text, nulls, and a feature that is named like the label."""
    random, rows = np.random.default_rng(0), 1500
    debt, region = random.normal(size=rows), random.choice(["north", "south", None], rows)
    late = random.random(rows) < expit(-2 + 1.5 * debt + 1.5 * (region == "south"))
    noise = np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows))
    return pd.DataFrame({"y": debt, "region": region, "groups": noise}), late


@pytest.fixture(scope="module")
def card(loans):
    return ScorecardClassifier(max_terms=3).fit(*loans)


def test_the_card_is_the_one_that_a_pipeline_finds_in_a_file(loans, card, tmp_path):
    X, y = loans
    X.assign(late=y).to_parquet(tmp_path / "loans.parquet")
    data = {"path": str(tmp_path / "loans.parquet"), "event": "late"}
    run = rareselect.run({"data": data, "split": {"by": "none"}, "scorecard": {"max_terms": 3}})
    assert_frame_equal(card.run_.scorecard, run.scorecard)
    assert card.predict_proba(X)[:, 1].tolist() == run.score(X)["points_probability"].to_list()
    assert (card.n_features_in_, list(card.feature_names_in_)) == (3, list(X))


def test_the_three_predictions_agree_and_rank_as_the_score_does(loans):
    X, y = loans
    model = StepwiseClassifier(interactions=1).fit(X, y)
    risk, decision = model.predict_proba(X)[:, 1], model.decision_function(X)
    assert risk.mean() == pytest.approx(y.mean(), abs=0.01)
    assert (model.predict(X) == (risk > 0.5)).all() and ((decision > 0) == (risk > 0.5)).all()
    unsure = (risk > 0) & (risk < 1)
    np.testing.assert_allclose(decision[unsure], logit(risk[unsure]), atol=1e-6, rtol=0)
    assert (rankdata(decision) == rankdata(model.run_.score(X)["score"])).all()


def test_any_table_scores_alike_and_so_does_a_pickle(loans, card):
    X, _ = loans
    expected, polars = card.predict_proba(X), pl.from_pandas(X)
    for table in (polars, polars.to_arrow(), X.rename_axis("loan")):
        np.testing.assert_array_equal(card.predict_proba(table), expected)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(card.predict_proba(X.to_numpy().tolist()), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(card)).predict_proba(X), expected)
    assert card.predict(X.head(0)).shape == (0,)
    with pytest.raises(rareselect.InputError, match="same order"):
        card.predict(X[["groups", "region", "y"]])
    with pytest.raises(NotFittedError):
        clone(card).predict(X)


def test_the_event_may_be_the_label_that_sorts_first(loans, card):
    X, y = loans
    named = clone(card).set_params(event="bad").fit(X, np.where(y, "bad", "good"))
    assert named.classes_.tolist() == ["bad", "good"] and named.event_ == "bad"
    assert_frame_equal(named.run_.scorecard, card.run_.scorecard)
    np.testing.assert_array_equal(named.predict_proba(X), card.predict_proba(X)[:, ::-1])
    np.testing.assert_allclose(named.decision_function(X), -card.decision_function(X), atol=2e-6)
    assert ((named.predict(X) == "bad") == card.predict(X)).all()


def test_weights_and_groups_reach_the_fit(loans):
    X, y = loans[0][["y"]].to_numpy(), loans[1]
    weights = np.random.default_rng(1).uniform(1, 5, len(y))
    model = StepwiseClassifier(scale="raw", interactions=1)
    terms = model.fit(X, y, sample_weight=weights).run_.terms
    reference = sm.GLM(
        y.astype(float), sm.add_constant(X), sm.families.Binomial(), var_weights=weights
    )
    # The fit takes the ratio of the two classes' typical weights as an offset, so it is not quite
    # this one. Without the weights it would be ten times as far off as is allowed here.
    np.testing.assert_allclose(terms["estimate"], reference.fit().params, rtol=3e-4)
    # Four copies of each row in one cluster are no more evidence than the row alone.
    rows = np.arange(len(y)).repeat(4)
    copied = model.fit(X[rows], y[rows], weights[rows], groups=rows / 7).run_.terms
    np.testing.assert_allclose(copied["se"], terms["se"], rtol=0.02)


def test_sampling_follows_the_seed(loans):
    def terms(**seed):
        return StepwiseClassifier(non_event_rate=0.3, max_terms=1, **seed).fit(*loans).run_.terms

    usual = terms()
    assert usual.equals(terms(random_state=np.int64(0)))
    assert not usual.equals(terms(random_state=1))


def test_scikit_learns_tools(loans):
    X, y = loans
    steps = make_pipeline(StandardScaler(), StepwiseClassifier())
    assert cross_val_score(steps, X[["y"]], y, cv=2, scoring="roc_auc").min() > 0.75
    grid = {"max_terms": np.array([0, 1])}
    search = GridSearchCV(StepwiseClassifier(), grid, cv=2, scoring="roc_auc", error_score="raise")
    assert search.fit(X, y).best_params_ == {"max_terms": 1}


@pytest.mark.parametrize("estimator", [StepwiseClassifier, ScorecardClassifier])
def test_each_parameter_names_a_key_and_leaves_its_default_alone(estimator):
    assert set(estimator().get_params().values()) == {None}
    for parameter in fields(estimator):
        assert parameter.name in estimator.__doc__
        if section := parameter.metadata.get("section"):
            assert parameter.name in Pipeline.model_fields[section].annotation.model_fields


ROWS, LABELS = np.arange(8.0).reshape(4, 2), [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, {"X": sparse.csr_array(ROWS)}, "sparse"),
        ({}, {"X": np.arange(4.0)}, "Reshape your data"),
        ({}, {"X": "loans.parquet"}, "X"),
        ({}, {"X": [[1, 2], [3], [4], [5]]}, "X"),
        (
            {},
            {"X": pd.DataFrame({"a": [1, "low", "high", "low"]})},
            '"a" must hold values of one type',
        ),
        ({}, {"y": [0, 1, 2, 1]}, "Only binary"),
        ({}, {"y": ["a", None, "b", "a"]}, "null"),
        ({}, {"y": [0, 1]}, "one value for each"),
        ({}, {"sample_weight": [1, -1, 1, 1]}, "negative"),
        ({}, {"sample_weight": list("abcd")}, "sample_weight"),
        ({}, {"groups": [1, 2]}, "groups must have"),
        ({"max_terms": -1}, {}, "max_terms"),
        ({"event": "bad"}, {}, "one of y's labels"),
        ({"random_state": "x"}, {}, "random_state"),
        ({"overrides": {"split": {"by": "entity"}}}, {}, "cannot set split.by"),
        ({"overrides": {"scorecard.c0": 0}, "c0": 0.1}, {}, "Remove one"),
    ],
)
def test_a_wrong_argument_gets_a_short_refusal(parameters, arguments, message):
    with pytest.raises(rareselect.InputError, match=message) as refusal:
        ScorecardClassifier(**parameters).fit(**{"X": ROWS, "y": LABELS} | arguments)
    assert isinstance(refusal.value, ValueError) and len(str(refusal.value)) < 300


def test_a_word_for_missing_among_numbers_is_a_null(loans):
    X, y = loans[0][["y"]], loans[1]
    X = X.mask(X["y"].abs() < 0.1)
    marked = X.astype(object).fillna("?")
    plain, spelt = (StepwiseClassifier(max_terms=1).fit(each, y) for each in (X, marked))
    np.testing.assert_allclose(spelt.predict_proba(marked), plain.predict_proba(X))


def test_only_the_estimators_import_scikit_learn():
    modules = "sys, rareselect.api, rareselect.cli, rareselect.pipeline"
    code = f"import {modules}; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
