"""Which features a pipeline asks for, and which it may not."""

import polars as pl
import pytest

from rareselect import InputError


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"ratios": [["x", "kind"]]}, 'cannot use "kind"'),
        ({"ratios": [["x", "y"]]}, 'cannot use "y": it is in data.exclude'),
        ({"ratios": [["x", "xx"]]}, 'no column "xx". Did you mean "x"'),
        ({"derived": {"z": "y + 1"}}, 'cannot read "y": it is in data.exclude'),
        ({"derived": {"z": "event + 1"}}, 'cannot read "event": it is the event'),
        ({"derived": {"z": "id + 1"}}, 'cannot read "id": it is the entity'),
        ({"derived": {"x": "x + 1"}}, 'already has a column "x"'),
    ],
)
def test_barred_and_unknown_columns_are_refused(fit, panel, features, message):
    with pytest.raises(InputError, match=message):
        fit(panel, data={"exclude": ["y"]}, features=features)


def test_candidates_are_every_feature_pair_and_square(fit, panel):
    run = fit(panel.select("id", "t", "event", "x", z=pl.col("x").reverse(), w=pl.col("id") % 11))
    assert (run.manifest["features"], run.manifest["candidates"]) == (3, 3 + 6)


def test_keys_excluded_columns_and_fixed_histories_are_not_features(fit_all, panel):
    frame = panel.select("id", "t", "event", "x", fixed=pl.col("id") % 11, secret_y="y")
    run = fit_all(frame, {"lags": [1]}, data={"exclude": ["secret*"]})
    assert set(run.terms["term"][1:]) == {"x", "fixed", "lag(x, 1)", "lag(x, 1) is missing"}


def test_numeric_codes_become_indicators(fit_all, panel):
    frame = panel.select("id", "t", "event", code=(pl.col("kind") == "b") * 7)
    terms = fit_all(frame, data={"categorical": ["code"]}).terms["term"][1:].to_list()
    assert terms in (["code = '0'"], ["code = '7'"])


def test_a_column_named_like_a_built_feature_stays_apart(fit_all, panel, feature_values):
    frame = panel.rename({"y": "lag(x, 1)"})
    run = fit_all(frame, {"lags": [1]})
    assert run.terms["term"].is_unique().all()
    assert feature_values(run, "lag(x, 1)", frame) == panel["y"].to_list()
