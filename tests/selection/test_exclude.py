"""`features.exclude` removes a feature's inputs, and leaves it usable as a source."""

import polars as pl
import pytest

from rareselect.errors import PipelineError
from rareselect.runs.job import prepare
from rareselect.sample.estimate import estimate_size

FEATURES = {"lags": [1, 2], "ratios": [["x", "y"]], "tails": True}


def test_only_the_excluded_features_and_their_own_inputs_go(fit_all, panel):
    frame = panel.with_columns(twin=pl.col("x"), sort=pl.col("kind").reverse())
    patterns = ["x", "y", "lag(*,2)", "lag( x , * )", "lag(x/y,1)", "kind", "sort='a'", "low(*)"]
    run = fit_all(frame, FEATURES | {"exclude": [*patterns, "sort = 'd*"]})
    numbers = ["twin", "x / y", "lag(y, 1)", "lag(twin, 1)"]
    expected = {*numbers, *(f"high({name})" for name in numbers), "sort = 'b'", "sort = 'c'"}
    expected |= {f"{name} is missing" for name in numbers[1:]}
    assert set(run.terms["term"][1:]) == expected
    assert run.manifest["features"] == len(expected)
    assert run.manifest["selection"] == {"stopped": "no_candidates", "best_left_out": None}
    assert run.manifest["ignored_features"]["kind"] == "in features.exclude"
    (warning,) = (text for text in run.manifest["warnings"] if text.startswith("features."))
    assert '"sort = \'d*" matches no feature' in warning
    job = prepare(run.manifest["pipeline"] | {"split": {"by": "none"}}, data=frame)
    assert estimate_size(job.source, job.roles.keys, job.plan).inputs == len(expected)


@pytest.mark.parametrize(
    ("exclude", "force", "message"),
    [
        (["lag(x, 3)"], [], r'matches no feature. Did you mean "lag\(x, [12]\)"'),
        (["knd = 'a'"], [], "Did you mean \"kind = 'a'\""),
        (["x * y"], [], "is a product"),
        (["*"], [], "leaves no feature"),
        (["x"], ["y * low(x)"], 'features.exclude has "x"'),
        (["kind"], ["kind = 'a'"], 'features.exclude has "kind"'),
    ],
)
def test_a_wrong_pattern_is_refused_from_the_schema(fit, panel, exclude, force, message):
    with pytest.raises(PipelineError, match=message):
        fit(panel, features=FEATURES | {"exclude": exclude}, selection={"force": force})


@pytest.mark.parametrize("exclude", [[], ["x is missing"]])
def test_an_excluded_missing_indicator_is_no_rule_either(fit, panel, exclude):
    gone = (pl.col("event") == 1) & (pl.col("t") % 2 == 0)
    run = fit(
        panel.select("id", "t", "event", x=pl.when(~gone).then("x")),
        data={"horizon": 0, "trust": ["x"]},
        features={"exclude": exclude},
        selection={"model": "none"},
        scorecard={"enabled": True, "loss": "zero_one", "max_terms": 1, "points": 1},
    )
    assert run.scorecard["rule"][0].endswith(" missing") != bool(exclude)
