"""Every key of a pipeline that names a feature accepts the names that a run prints."""

import polars as pl
import pytest

from rareselect import InputError

FEATURES = {"lags": [1], "windows": [3], "carry_forward": True, "lifetime": True}


def test_each_key_accepts_the_names_that_a_run_prints(fit_all, fit, panel):
    terms = fit_all(panel, FEATURES).terms["term"][1:].to_list()
    numbers = [name for name in terms if not name.endswith(("missing", "'"))]
    assert {"lag(x, 1)", "lag(last(y), 1)", "mean(y, 3)", "entity_age()"} <= set(numbers)
    levels = [name for name in terms if name.endswith("'")]
    wording = dict.fromkeys(terms, "some words")
    rules = [{"rule": f"{name} > 0.5", "points": 1} for name in ("lag(last(y), 1)", "mean(y, 3)")]
    card = {"enabled": True, "search": False, "rules": rules, "reasons": wording}
    run = fit(
        panel,
        features=FEATURES | {"labels": wording, "interactions": 1},
        selection={"force": terms, "max_terms": len(terms)},
        scorecard=card | {"signs": dict.fromkeys([*numbers, *levels], "+")},
    )
    assert run.terms.filter("forced")["term"].to_list() == terms
    assert {each["rule"] for each in rules} < set(run.scorecard["rule"])


@pytest.mark.parametrize(
    "sections",
    [
        {"selection": {"force": ["lag(x, 2)"]}},
        {"features": {"exclude": ["lag(x, 2)"]}},
        {"features": {"labels": {"lag(x, 2)": "words"}}},
        {"scorecard": {"enabled": True, "signs": {"lag(x, 2)": "+"}}},
        {"scorecard": {"enabled": True, "reasons": {"lag(x, 2)": "words"}}},
        {"scorecard": {"enabled": True, "rules": ["lag(x, 2) > 0"]}},
    ],
)
def test_each_key_refuses_a_feature_that_the_plan_cannot_build(fit, panel, sections):
    with pytest.raises(InputError, match=r"lag\(x, 2\)"):
        fit(panel, **sections | {"features": FEATURES | sections.get("features", {})})


@pytest.mark.parametrize(
    ("excluded", "is_tested"), [("x is missing", True), ("x is missing'", False)]
)
def test_a_column_named_like_a_missing_flag_is_excluded_apart_from_it(
    fit, panel, excluded, is_tested
):
    gone = (pl.col("event") == 1) & (pl.col("t") % 2 == 0)
    frame = panel.select(
        "id", "t", "event", (pl.col("t") % 3).alias("x is missing"), x=pl.when(~gone).then("x")
    )
    run = fit(
        frame,
        data={"horizon": 0, "trust": ["x"]},
        features={"exclude": [excluded]},
        selection={"model": "none"},
        scorecard={"enabled": True, "loss": "zero_one", "max_terms": 1, "points": 1},
    )
    assert run.scorecard["rule"][0].rstrip("'").endswith("missing") == is_tested
