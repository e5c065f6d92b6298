"""Reason codes, their wording, and the identifier of the model that gave them."""

import json
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.evaluation.results import model_of
from rareselect.features.catalog import Catalog
from rareselect.model.card import Card, Condition, Rule
from rareselect.model.model import Model
from rareselect.model.predictors import RuleCount, Scorecard, uncounted
from rareselect.model.reasons import wording
from rareselect.model.schema import DataSchema
from rareselect.model.wording import labels_of, rule_wording
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Outcome
from rareselect.runs.folder import load_model
from rareselect.source.values import Column
from rareselect.stats.isotonic import StepFunction
from tests.support import check_pipeline, folder_of, scores_of


def rule(points, *tests):
    made = (Condition(feature=f, op=op, cut=cut[0] if cut else None) for f, op, *cut in tests)
    return Rule(conditions=tuple(made), points=points)


def codes(frame, intercept, *rules, reasons=None, counted=True):
    """Return the reason codes of a card whose training rows are the frame's."""
    columns = {name: frame[name].to_numpy() * 1.0 for name in frame.columns}
    sums = [*(each.values(columns).sum() for each in rules), frame.height]
    counts = [RuleCount(rows=int(n), events=0, mean=n / frame.height) for n in sums]
    card = Card(intercept=intercept, rules=rules)
    catalog = Catalog.of(Column(name, "number") for name in frame.columns)
    scorecard = Scorecard(
        card=card,
        calibration=StepFunction((), (0.5,)),
        counts=counts if counted else uncounted(card, catalog, reasons or {}),
        reasons=reasons or {},
    )
    outcome = Outcome("event", (Column("event", "integer"),), 0, False)
    data = DataSchema(keys=Keys(), outcome=outcome)
    model = Model(data=data, catalog=catalog, predictors={"scorecard": scorecard})
    return scores_of(model, frame)["reason_codes"].to_list()


@pytest.mark.parametrize("seed", range(4))
def test_the_ranking_is_that_of_exact_fractions(seed):
    rng, names = np.random.default_rng(seed), list("abcdefgh")
    frame = pl.DataFrame({name: rng.integers(0, 3, 9) for name in names})
    lines = [(n, cut, int(rng.choice([-3, -1, 1, 2, 3]))) for n in names for cut in (1, 2)]
    shared = {"b": "B or G", "g": "B or G"}
    points = {shared.get(name, name): np.zeros(9, int) for name in names}
    for name, cut, worth in lines:
        points[shared.get(name, name)] += worth * (frame[name].to_numpy() >= cut)
    found = codes(frame, -99, *(rule(p, (n, ">=", cut)) for n, cut, p in lines), reasons=shared)
    for row, listed in enumerate(found):
        above = {k: int(own[row]) - Fraction(int(own.sum()), 9) for k, own in points.items()}
        assert listed == sorted((k for k in above if above[k] > 0), key=lambda k: -above[k])[:4]


def test_a_card_of_negative_rules_names_the_one_that_was_missed():
    frame = pl.DataFrame({"a": [1, 1, 1, 0, 1, 0], "b": [1, 1, 1, 1, 0, 0]})
    rules = rule(-2, ("a", "yes")), rule(-3, ("b", "yes"))
    for counted in (True, False):
        assert codes(frame, 4, *rules, counted=counted) == [[], [], [], ["a"], ["b"], ["b", "a"]]


def test_a_rule_that_nearly_all_meet_is_not_the_first_reason():
    frame = pl.DataFrame({"usual": [0] + [1] * 49, "rare": [0] * 45 + [1] * 5})
    found = codes(frame, -11, rule(10, ("usual", "yes")), rule(2, ("rare", "yes")))
    assert found[-1] == ["rare", "usual"]


def test_a_flagged_row_that_is_nowhere_above_the_average_is_measured_from_the_best():
    frame = pl.DataFrame({"x": [0, 1, 2, 2, 2, 2]})
    rules = rule(1, ("x", ">=", 1)), rule(5, ("x", ">=", 2)), rule(4, ("x", "<", 9))
    assert codes(frame, -4, *rules)[:2] == [[], ["x"]]
    # The best that x can give is 4, so the first row owes its flag to nothing of its own.
    assert codes(frame, 0, *rules)[:2] == [["(intercept)"], ["x"]]
    assert codes(frame, 1, Rule(value_of="x", fill=2, points=1))[0] == ["x"]


@pytest.fixture(scope="module")
def catalog():
    made = Catalog.of(Column(name, "number") for name in ("pay", "payee", "cap[1]"))
    made.add("lag", "pay", periods=1)
    made.add("ratio", "pay", "cap[1]")
    made.add("missing", "pay")
    return made


@pytest.mark.parametrize(
    ("points", "features", "given", "expected"),
    [
        (1, ["lag(pay, 1)"], {}, "lag(pay, 1)"),
        (1, ["lag(pay, 1)"], {"*": "any", "pay*": "glob", "pay": "column"}, "column"),
        (1, ["lag(pay, 1)"], {"pay": "column", "lag(pay, *)": "lags"}, "lags"),
        (1, ["payee"], {"*": "any", "pay*": "glob", "pay": "column"}, "glob"),
        (1, ["pay / cap[1]"], {"cap[1]": "bottom", "pay": "top"}, "top"),
        (1, ["pay is missing"], {"pay": "column"}, "column"),
        (1, ["pay is missing"], {"pay": "column", "pay is missing": "no file"}, "no file"),
        (1, ["payee", "pay"], {}, "pay and payee"),
        (1, ["payee", "pay"], {"pay": "A", "payee": "B", "payee and pay": "both"}, "both"),
        (1, ["payee", "pay"], {"pay": "A", "*": "B"}, "A and B"),
        (-1, ["payee", "pay"], {"pay": "A"}, "A or payee"),
        (1, ["pay", "lag(pay, 1)"], {"pay": "A"}, "A"),
    ],
)
def test_the_most_specific_key_words_a_rule(catalog, points, features, given, expected):
    card = Card(intercept=0, rules=(rule(points, *((name, ">", 0) for name in features)),))
    assert rule_wording(card, catalog, given) == [expected]


def test_a_pattern_does_not_label_what_is_built_from_its_column(catalog):
    assert labels_of(catalog.features, catalog, {"pay*": "P"}) == {"pay": "P", "payee": "P"}


@pytest.fixture(scope="module")
def pipeline(panel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("explained")
    panel.write_parquet(folder / "data.parquet")
    (folder / "pipeline.toml").write_text(
        """
        data = { path = "data.parquet", entity = "id", time = "t", event = "event" }
        features = { lags = [1], interactions = 1, labels = { x = "Ex", y = "Why" } }
        selection = { model = "linear", max_terms = 2 }
        output = { path = "run" }
        [scorecard]
        inputs = "rules"
        max_terms = 3
        scaling = { score = 600, odds = 50, pdo = 20 }
        reasons = { x = "R1", "lag(y, *)" = "R2", "kind = 'zzz'" = "R3", "y and x" = "R4" }
        """
    )
    return folder / "pipeline.toml"


@pytest.fixture(scope="module")
def earlier(pipeline):
    changes = ["scorecard.scaling={pdo=40}", 'scorecard.reasons={"*"="R"}', "features.labels={}"]
    return rareselect.run(pipeline, overrides=changes)


@pytest.fixture(scope="module")
def run(pipeline, earlier):
    return rareselect.run(pipeline, overrides=["evaluation.predictions=true"])


def test_a_person_can_add_up_the_scaled_score(run, panel):
    *lines, start = run.scorecard.rows(named=True)
    holds = [pl.sql_expr(line["rule"]) * line["scaled_points"] for line in lines]
    by_hand = panel.select(pl.sum_horizontal(holds) + start["scaled_points"]).to_series()
    assert run.score(panel)["scaled_score"].to_list() == by_hand.to_list()
    assert start["rows"] == run.manifest["rows"]["train"]
    card, catalog = model_of(run).scorecard, model_of(run).catalog
    assert wording(card.card, catalog, card.reasons) == {"x": "R1", "kind": "kind"}
    assert any('no wording for "kind"' in text for text in run.manifest["warnings"])
    assert model_of(run).labels == {"x": "Ex"}


def test_one_model_has_one_identifier(run, panel, tmp_path):
    narrow = panel.cast({"x": pl.Float32})
    alone = load_model(str(shutil.copy(Path(folder_of(run), "model.json"), tmp_path / "m.json")))
    found = {alone.model_id, run.evaluate(narrow).manifest["model_id"]}
    found |= {*run.score(narrow)["model_id"], *run.predictions["model_id"]}
    assert found == {run.manifest["model_id"]}


def edited(run, folder, path, change):
    fields = place = json.loads(Path(folder_of(run), "model.json").read_bytes())
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        place = place[step]
    place[last] = change
    (folder / "model.json").write_text(json.dumps(fields))
    return load_model(str(folder / "model.json"))


@pytest.mark.parametrize(
    ("path", "change", "matters"),
    [
        ("predictors.scorecard.calibration.values.0", 1e-9, True),
        ("predictors.scorecard.reasons.x", "R9", True),
        ("predictors.stepwise.terms.0.estimate", 9.0, True),
        ("data.outcome.recurring", True, True),
        ("predictors.scorecard.reasons.y", "R9", False),
        ("baseline.cutoffs", [], False),
        ("baseline.references", [], False),
        ("labels", {}, False),
    ],
)
def test_only_an_edit_that_can_change_a_score_changes_it(run, tmp_path, path, change, matters):
    assert (edited(run, tmp_path, path, change).model_id != run.manifest["model_id"]) == matters


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("predictors.scorecard.card.intercept", 77),
        ("predictors.scorecard.card.rules.0.points", 50),
        ("catalog.columns.x.float32", True),
    ],
)
def test_an_edit_of_the_card_or_of_what_it_reads_is_refused(run, tmp_path, path, change):
    with pytest.raises(rareselect.InputError, match="was edited after the run"):
        edited(run, tmp_path, path, change)


def test_new_words_and_a_new_scale_repeat_no_fit(run, earlier):
    assert {"selection", "scorecard"} <= set(run.manifest["resumed"])
    ratio = earlier.scorecard["scaled_points"][0] / run.scorecard["scaled_points"][0]
    assert ratio == pytest.approx(2, rel=0.1)
    assert earlier.manifest["model_id"] != run.manifest["model_id"]


@pytest.mark.parametrize("key", ["scorecard.reasons", "features.labels"])
@pytest.mark.parametrize(("name", "nearest"), [("kimd", "kind"), ("lag(x, 2)", r"lag\(x, 1\)")])
def test_a_key_that_fits_nothing_is_refused(pipeline, key, name, nearest):
    with pytest.raises(rareselect.InputError, match=f'{key}: .* Did you mean "{nearest}"'):
        check_pipeline(pipeline, [f'{key}={{"{name}"="text"}}'])
