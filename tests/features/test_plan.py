"""Which features a pipeline asks for, and which it may not."""

import numpy as np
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


@pytest.mark.parametrize(
    ("columns", "features", "count"),
    [(3000, {"ratios": "all"}, "4,501,500"), (50, {"lags": list(range(1, 200))}, "10,000")],
)
def test_more_features_than_memory_holds_are_refused_before_the_work(fit, columns, features, count):
    rng, rows = np.random.default_rng(0), 4000 if columns < 100 else 20
    frame = pl.DataFrame(rng.normal(size=(rows, columns))).with_columns(
        id=np.arange(rows) % 10, t=np.arange(rows) // 10, event=0
    )
    with pytest.raises(InputError, match=f'about {count} features.*memory_limit = "[0-9]+MB"'):
        fit(
            frame,
            features=features | {"interactions": 1},
            compute={"memory_limit": "1GB"},
        )
