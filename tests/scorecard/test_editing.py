"""A card is copied from a run into its pipeline, edited, and run again."""

import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.errors import InputError
from rareselect.runs.job import prepare


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), 1500
    late, score = rng.exponential(12, rows).round(), rng.normal(680, 60, rows).round()
    home = rng.choice(["own", "rent and 'let' >= 1", "other"], rows)
    score[rng.random(rows) < 0.15] = -1
    score[rng.random(rows) < 0.1] = np.nan
    risk = -3 + 2.5 * (late >= 25) + 2 * (score == -1) + 1.5 * np.char.startswith(home, "rent")
    columns = {"id": np.arange(rows) // 3, "t": np.arange(rows) % 3, "days [late]": late}
    columns |= {"twin": late, "score": score, "home": home, "secret": rng.random(rows)}
    return pl.DataFrame(columns | {"event": rng.logistic(size=rows) < risk})


@pytest.fixture(scope="module")
def pipeline(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("editing")
    frame.write_parquet(folder / "data.parquet")
    data = {"path": str(folder / "data.parquet"), "entity": "id", "time": "t", "event": "event"}
    data |= {"horizon": 0, "exclude": ["secret"], "missing_codes": {"score": [-1]}}

    def with_card(features=None, **keys):
        return {
            "data": data,
            "features": {"lags": [1], "interactions": 1} | (features or {}),
            "sample": {"non_event_rate": 1.0},
            "selection": {"model": "linear"},
            "scorecard": {"inputs": "rules", "loss": "zero_one"} | keys,
            "output": {"path": str(folder / "run")},
        }

    return with_card


@pytest.mark.parametrize(
    "keys", [{"max_false_positive_rate": 0.1}, {"inputs": "values", "loss": "logistic"}]
)
def test_a_copied_card_gives_the_same_run_without_a_solver(pipeline, frame, monkeypatch, keys):
    first = rareselect.run(pipeline(max_terms=4, **keys))
    lines, scores = first.scorecard.select("rule", "points"), first.score(frame)
    tables = {name: getattr(first, name) for name in ("risk", "metrics", "lift")}
    assert lines.height > 2
    for texts in first.frontier["rules"]:
        prepare(pipeline(max_terms=4, rules=texts.to_list(), **keys))

    for name in ("cvxpy", "rareselect.scorecard.fit"):
        monkeypatch.setitem(sys.modules, name, None)  # so that importing it fails
    again = rareselect.run(pipeline(max_terms=4, rules=lines.to_dicts(), search=False, **keys))
    assert_frame_equal(again.scorecard.select("rule", "points"), lines)
    for name, table in tables.items():
        assert_frame_equal(getattr(again, name), table)
    assert_frame_equal(*(s.select("points", "reasons") for s in (again.score(frame), scores)))
    manifest = again.manifest
    assert {"features", "selection"} <= set(manifest["resumed"])
    assert (manifest["solver"], manifest["scorecard"]["bound"]) == (None, None)
    assert manifest["scorecard"]["stopped"] == "given"


def test_any_feature_may_be_given_and_defaults_do_not_bind(pipeline, frame):
    points = {f"twin >= {5 * step}": step for step in range(1, 11)}
    points |= {"lag(score,1) IS NULL": 25, "home = 'own'": -2, "twin > 1e6": 3, "twin < 5": 1}
    rules = [{"rule": rule, "points": p} for rule, p in (points | {"(intercept)": -9}).items()]
    run = rareselect.run(pipeline(rules=rules, search=False))
    assert "twin" in run.manifest["ignored_features"]
    twin, before = pl.col("twin"), pl.col("score").shift().over("id").fill_null(-1)
    expected = sum(step * (twin >= 5 * step) for step in range(1, 11)) + (twin < 5) - 9
    expected += 25 * (before.is_nan() | (before == -1)) - 2 * (pl.col("home") == "own")
    scored = run.score(frame).sort("id", "t")
    assert scored["points"].to_list() == frame.select(expected).to_series().to_list()
    warnings = "\n".join(run.manifest["warnings"])
    assert '"twin > 1000000" holds on none' in warnings
    assert '"twin >= 5" and "twin < 5" are opposites' in warnings
    prepare(run.manifest["pipeline"])


def test_every_fault_that_the_schema_shows_is_listed_at_once(pipeline):
    faults = [
        ("scor < 600", None, 'Did you mean "score < 600"?'),
        ("secret > 0.5", None, "it is in data.exclude"),
        ("lag(score, 2) > 1", None, "2 in features.lags"),
        ("lag(twin, 1) > 1", None, '"lag(twin,*)" in features.exclude'),
        ("coalesce(twin, 1)", None, 'needs scorecard.inputs = "values"'),
        ("twin > 1", 0, "has 0 points"),
        (
            "twin > 2",
            4,
            "scorecard.points = [1, 5] does not allow. The nearest that it allows is 5",
        ),
        ("twin>2.0", 1, "is listed twice"),
        ("score < 500", -1, 'against scorecard.signs ("-" for score)'),
        ("score > 1 and score < 9", None, "with points of either sign"),
    ]
    rules = [{"rule": rule, "points": points} for rule, points, _ in faults]
    keys = {"points": [1, 5], "signs": {"score": "-"}, "max_terms": 3}
    with pytest.raises(InputError) as refusal:
        prepare(pipeline({"exclude": ["lag(twin,*)"]}, rules=rules, **keys))
    for *_, words in [*faults, ["lists 10 rules, but scorecard.max_terms = 3"]]:
        assert words in str(refusal.value)
    with pytest.raises(InputError, match="search = false leaves a card with no rules"):
        prepare(pipeline(search=False))


def test_rules_that_the_rows_cannot_price_are_refused_together(pipeline):
    rules = ["home = 'onw'", "twin >= 0", "twin > 9", "days [late] > 9"]
    with pytest.raises(InputError) as refusal:
        rareselect.run(pipeline(rules=rules))
    level, constant, alike = str(refusal.value).splitlines()
    assert 'Did you mean "own"?' in level
    assert '"twin >= 0" holds on all' in constant
    assert "are the same" in alike


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"rule": "twin > 1", "point": 3}, 'Did you mean "points"'),
        ({"rule": "twin > 1", "points": 2.5}, "points cannot take 2.5: it needs a whole number"),
        ({"points": 2}, "needs a rule"),
        (3, "cannot take 3"),
    ],
)
def test_a_malformed_entry_is_one_fault(pipeline, entry, words):
    with pytest.raises(InputError, match=words) as refusal:
        prepare(pipeline(rules=[entry], search=False))
    assert "\n" not in str(refusal.value)


def warnings_of(run):
    return "\n".join(run.manifest["warnings"])


def whole(points):
    return {"search": False, "rules": [{"rule": r, "points": p} for r, p in points.items()]}


def test_a_null_gets_its_own_reason_or_a_warning(pipeline, frame):
    reasons = {"score": "Too low", "score is missing": "No file"}
    joint = rareselect.run(
        pipeline(**whole({"(score < 600 or score is missing)": 3}), reasons=reasons)
    )
    assert 'gives the reason "Too low", and not "No file"' in warnings_of(joint)
    for null in ("score is missing", "score = -1"):
        apart = rareselect.run(pipeline(**whole({"score < 600": 3, null: 3}), reasons=reasons))
        assert "scorecard.reasons" not in warnings_of(apart)
        codes = apart.score(frame.filter(score=-1))["reason_codes"]
        assert set(map(tuple, codes)) == {("No file",)}


def test_a_rule_that_changes_no_decision_gets_the_sign_of_its_risk(fit):
    rng = np.random.default_rng(1)
    x, late = rng.random((2, 20_000)) < [[0.5], [0.3]]
    rows = pl.DataFrame({"x": x * 1, "late": late * 1, "id": np.arange(len(x)), "t": 0})
    for sign in (1, -1):
        event = rng.logistic(size=len(x)) < -4 + 3 * x + 0.7 * sign * late
        card = {"enabled": True, "search": False, "rules": ["late > 0", "x > 0"]}
        run = fit(rows.with_columns(event=event), data={"horizon": 0}, scorecard=card)
        assert run.scorecard.filter(rule="late > 0")["points"].sign().item() == sign


def test_points_that_reward_safety_are_refused_as_backwards(pipeline):
    with pytest.raises(InputError, match=r"ranks backwards.*negate those in scorecard\.rules"):
        rareselect.run(pipeline(**whole({"twin < 25": 40, "score is not missing": 30})))


def test_a_cut_on_a_missing_code_is_explained(pipeline):
    with pytest.raises(InputError, match=r'missing_codes makes -1 null in "score"'):
        rareselect.run(pipeline(rules=["lag(score, 1) < 0"]))
