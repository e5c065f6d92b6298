"""Forced terms and the search's ending, against statsmodels and a brute-force search."""

from statistics import NormalDist

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from rareselect.errors import DataError, PipelineError
from rareselect.features.terms import TermNotation
from tests.selection import builders, reference
from tests.selection.builders import factors, feature_names, run_linear, run_logistic, sampled

FORCE = ["e", "g*f", "( c ) * e * d"]  # noise, and the last is in no grid of pairs
FORCED = [("e",), ("f", "g"), ("c", "d", "e")]


@pytest.fixture(scope="module")
def frame():
    return builders.gaussian(5, 6000)


def assert_marked(run):
    assert factors(run.terms.filter("forced")) == FORCED
    assert run.steps.select("action", "t", "threshold").rows()[:3] == [("force", None, None)] * 3
    assert run.steps["t"][3:].null_count() == 0


def test_the_linear_search_goes_on_from_the_forced_terms_as_brute_force_does(tmp_path, frame):
    run = run_linear(tmp_path, frame, selection={"force": FORCE})
    assert_marked(run)
    sample, terms = sampled(run, frame), reference.candidates(feature_names(frame))
    needed = reference.adaptive(len(terms))
    path = reference.stepwise(sample, [*terms, FORCED[2]], lambda q: needed(q - 3), 40, FORCED)
    assert path and factors(run.steps)[3:] == [entry.factors for entry in path]
    assert_allclose(run.steps["t"][3:], [entry.t for entry in path], rtol=1e-6)
    assert_allclose(run.steps["threshold"][3:], [entry.threshold for entry in path])
    expected = sm.WLS(sample.y, sample.matrix(factors(run.terms)), sample.w).fit(cov_type="HC0")
    assert_allclose(run.terms["estimate"], expected.params, rtol=1e-7)
    assert_allclose(run.terms["se"], expected.bse, rtol=1e-7)
    ending = run.manifest["selection"]
    best = ending["best_left_out"]
    lower = abs(best["t"]) - 1e-6
    size = run.terms.height
    (only,) = reference.stepwise(
        sample, [*terms, FORCED[2]], lambda _: lower, size, factors(run.terms)[1:]
    )
    assert (ending["stopped"], best["term"]) == ("threshold", " * ".join(only.factors))
    assert_allclose([best["t"], best["threshold"]], [only.t, needed(size - 3)], rtol=1e-6)


def test_forced_terms_outlast_backward_steps_and_lower_no_threshold(tmp_path, frame):
    selection = {"force": FORCE, "backward": True, "threshold": "fdr"}
    run = run_logistic(tmp_path, frame, selection=selection)
    assert_marked(run)
    assert run.terms.filter("forced")["t"].abs().min() < 1.5
    peers = 7 if len(run.steps["factors"][3]) == 1 else 35
    assert run.steps["threshold"][3] == pytest.approx(-NormalDist().inv_cdf(0.025 / peers / 2))
    sample = sampled(run, frame)
    expected = reference.glm(sample, sample.matrix(factors(run.terms)), cov_type="HC0")
    assert_allclose(run.terms["estimate"], expected.params, rtol=1e-5)
    assert_allclose(run.terms["se"], expected.bse, rtol=1e-5)
    best = run.manifest["selection"]["best_left_out"]
    term = tuple(best["term"].split(" * "))
    t, _ = reference.score_tests(sample, factors(run.terms)[1:], [term])
    assert best["t"] == pytest.approx(t[0], rel=1e-5)


def test_a_search_at_max_terms_says_so_and_names_the_term_that_would_enter(tmp_path, frame):
    selection = {"force": ["e"], "max_terms": 1, "threshold": "fdr"}
    run = run_logistic(tmp_path, frame, selection=selection, sample={"method": "risk"})
    ending = run.manifest["selection"]
    assert (ending["stopped"], run.terms["term"][1:].to_list()) == ("max_terms", ["e"])
    assert ending["best_left_out"]["term"] in ("a", "b")
    assert abs(ending["best_left_out"]["t"]) > ending["best_left_out"]["threshold"]


@pytest.fixture(scope="module")
def odd(frame):
    """Names that read like products, tails, levels and the intercept, and a copy of a column."""
    names = {"c": "a * b", "d": "(intercept)", "e": "low(a)", "f": ' it\'s "x" '}
    return frame.with_columns(
        twin=pl.col("g"),
        flat=1.0,
        gappy=pl.when(pl.col("id") % 5 > 0).then(pl.col("id") % 7),
        kind=pl.Series(np.resize(["x * y", "o'clock", "z"], frame.height)),
    ).rename(names)


def test_every_printed_term_can_be_forced(tmp_path, odd):
    features = {"tails": True, "scale": "rank", "ratios": [["a", "b"]]}
    force = ['"b" * "a"', "a * b", '"(intercept)"', "low(a)", "low( a )'", ' it\'s "x" ', "twin"]
    force += ["(kind='x * y')*(gappy  is missing)", "kind = 'o''clock' * high(b)", "a/b * b * b"]
    first = run_linear(tmp_path, odd, features=features, selection={"force": force})
    assert first.terms["forced"].sum() == len(force)
    assert factors(first.terms)[1:4] == [("a", "b"), ("a * b",), ("(intercept)",)]
    assert first.manifest["ignored_features"]["g"] == "the same as twin"
    printed = first.terms["term"].to_list()
    again = {"force": printed, "max_terms": len(printed) - 1}
    second = run_linear(tmp_path, odd, features=features, selection=again)
    assert second.terms["term"].to_list() == printed
    assert_allclose(second.terms["estimate"], first.terms["estimate"], rtol=1e-7)


PARTS = st.sampled_from(["a", "b", " ", " * ", "*", "(", ")", '"', "'", " / ", "(intercept)"])
NAMES = st.lists(st.lists(PARTS, min_size=1, max_size=4).map("".join), min_size=1, max_size=8)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(NAMES, st.data())
def test_a_term_reads_back_as_itself_whatever_the_names(names, data):
    term = data.draw(st.lists(st.sampled_from(names), max_size=3))
    bracketed = data.draw(st.sets(st.sampled_from(names)))
    for _ in range(3):  # each time, a column is named as the term was last printed
        notation = TermNotation(names)
        text = notation.text(term, bracketed)
        assert notation.readings(text) == [tuple(sorted(term))]
        names = [*names, text]


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"force": "gapy"}, 'Did you mean "gappy"'),
        ({"force": "a * twinn"}, 'no feature "twinn". Did you mean "twin"'),
        ({"force": "a * low(id)"}, '"id" is the entity'),
        ({"force": "kind"}, "is a category"),
        ({"force": "high(b)"}, "features.tails = true"),
        ({"force": "a * a * a * a"}, "at most 3"),
        ({"force": ["a", "b"], "max_terms": 1}, "Raise it to 2"),
        ({"force": "a", "model": "none"}, "no effect"),
    ],
)
def test_the_schema_alone_refuses_a_wrong_term(tmp_path, odd, selection, message):
    with pytest.raises(PipelineError, match=message):
        run_linear(tmp_path, odd, saved=True, selection=selection, scorecard={"enabled": True})
    assert not list(tmp_path.glob("*/run"))


@pytest.mark.parametrize(
    ("force", "message"),
    [
        (["flat", "kind = 'zz'"], "(?s)constant.*Did you mean \"kind = 'z'\""),
        (
            ["a", "g", "twin", "(kind = 'z') * (kind = 'x * y')"],
            '(?s)"twin" follows exactly from "g" in.*is constant',
        ),
    ],
)
def test_the_sample_refuses_a_term_that_can_have_no_estimate(tmp_path, odd, force, message):
    with pytest.raises(DataError, match=message):
        run_linear(tmp_path, odd, saved=True, selection={"force": force})
    assert not list(tmp_path.glob("*/run/.rareselect/stages/selection"))
