"""Each fold's choices are those of a run on the other entities, and they are resumed."""

import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.errors import DataError
from rareselect.stats.hashing import Draw, mix, uniform
from tests.selection import builders

FOLDS = 3
CARD = {"enabled": True, "loss": "zero_one", "max_terms": 2, "points": 2, "time_limit": 100}
SEARCH = {"model": "logistic", "threshold": 1.5, "max_terms": 4, "force": ["e"]}


@pytest.fixture(scope="module")
def frame():
    """Two rows an entity. Risk rises above a cut of `a`, falls with `b`, and needs nothing else."""
    rng = np.random.default_rng(1)
    x = {name: values.round(1) for name, values in builders.normals(rng, "abcde", 2400).items()}
    rows = builders.table(rng, x, -3.5 + 3 * (x["a"] > 1) - 0.8 * x["b"])
    return rows.select(*x, id=pl.col("id") // 2, t=pl.col("id") % 2, event="y")


@pytest.fixture(scope="module")
def folded(fit, frame):
    sections = {"data": {"horizon": 0}, "split": {"by": "entity"}, "scorecard": CARD}
    return fit(frame, files=3, selection=SEARCH | {"folds": FOLDS}, **sections)


def test_the_terms_are_those_of_runs_that_leave_out_the_same_entities(fit, frame, folded):
    keys = mix(frame["id"].to_numpy().astype(np.uint64))  # as docs/method.md gives them
    fold = (uniform(keys, 0, Draw.FOLDS) * FOLDS).astype(int)
    trains = frame["id"].is_in(folded.sample["id"].implode()).to_numpy()
    signs = Counter()
    for number in range(FOLDS):
        part = np.where(trains & (fold != number), "train", "validation")
        run = fit(
            frame.with_columns(part=part),
            data={"horizon": 0},
            split={"by": "column", "column": "part"},
            selection=SEARCH,
        )
        signs.update(run.terms[1:].select("term", pl.col("estimate") > 0).rows())
    own = dict(folded.terms[1:].select("term", pl.col("estimate") > 0).rows())
    expected = set()
    for term in {*own, *(term for term, _ in signs)}:
        counts = signs[term, False], signs[term, True]
        same = counts[own[term]] if term in own else max(counts)
        expected.add((term, term in own, sum(counts), same, term == "e"))
    assert set(folded.folds.filter(kind="term").drop("kind").rows()) == expected
    assert len(expected) > len(own)


def test_true_features_and_rules_survive_every_fold(folded):
    steady = folded.folds.filter(in_model=True, folds=FOLDS, same_sign=FOLDS)
    assert {"a", "b"} <= set(steady.filter(kind="feature")["name"])
    assert any(name.startswith("a >") for name in steady.filter(kind="rule")["name"])
    rules = folded.folds.filter(kind="rule", in_model=True)["name"]
    assert set(rules) == set(folded.scorecard["rule"]) - {"(intercept)"}


def test_folds_change_no_other_stage_and_are_resumed_one_by_one(folded):
    def computed(folds, **card):
        """Run again in the same folder, and return the run and the stages that were not resumed."""
        pipeline = {
            "data": {"path": f"{folded.path}/../data", "entity": "id", "time": "t"}
            | {"event": "event", "horizon": 0},
            "sample": {"non_event_rate": 1.0},
            "selection": SEARCH | {"backward": False, "folds": folds},
            "scorecard": CARD | card,
        }
        run = rareselect.run(pipeline, output=folded.path)
        return run, set(run.manifest["seconds"]) - set(run.manifest["resumed"])

    run, stages = computed(None)
    assert (run.folds, stages) == (None, set())
    shutil.rmtree(f"{folded.path}/.rareselect/stages/fold_3_scorecard")
    run, stages = computed(FOLDS)
    assert stages == {"fold_3_scorecard"}
    assert_frame_equal(run.folds, folded.folds)
    _, stages = computed(FOLDS, max_terms=1)
    assert stages == {"scorecard", "evaluation", *(f"fold_{k}_scorecard" for k in (1, 2, 3))}


def test_without_a_selection_the_rules_are_counted_and_none_is_excluded(fit, frame):
    run = fit(
        frame.drop("id", "t"),
        data={"entity": None, "time": None},
        features={"exclude": ["b"]},
        selection={"model": "none", "folds": 2},
        scorecard=CARD | {"max_terms": 1},
    )
    ((kind, name, *counts),) = run.folds.rows()
    assert (kind, name[:3], counts) == ("rule", "a >", [True, 2, 2, False])
    assert (run.manifest["features"], run.manifest["selection"]) == (4, None)


def test_a_given_rule_is_forced_in_every_fold(fit, frame):
    card = CARD | {"rules": ["c >= 1"], "search": False}
    run = fit(frame, data={"horizon": 0}, selection={"folds": 2}, scorecard=card)
    rules = run.folds.filter(kind="rule").select("name", "in_model", "folds", "forced")
    assert rules.rows() == [("c >= 1", True, 2, True)]


def test_events_that_all_lie_in_one_fold_are_refused(fit, frame):
    lone = frame.with_columns(event=(pl.col("id") == 7).cast(pl.Int8))
    with pytest.raises(DataError, match=r"selection\.folds = 2: every sampled training event"):
        fit(lone, data={"horizon": 0}, selection={"folds": 2})
