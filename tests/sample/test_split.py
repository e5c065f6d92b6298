"""The three splits, and the sample's rows and weights."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rareselect import InputError

BY_ENTITY = {"by": "entity", "train_fraction": 0.6}


def keys(run):
    return set(run.sample.select("id", "t").rows())


def test_an_entity_falls_wholly_on_one_side(fit, panel, naive_labels):
    run, (labels, _) = fit(panel, split=BY_ENTITY), naive_labels(panel)
    trained = set(run.sample["id"])
    assert keys(run) == {key for key in labels if key[0] in trained}
    assert len(trained) / panel["id"].n_unique() == pytest.approx(0.6, abs=0.08)
    assert run.manifest["rows"]["validation"] == len(labels) - run.sample.height


@pytest.mark.parametrize("horizon", [0, 1, 3])
def test_no_training_window_reaches_the_validation_periods(fit, panel, naive_labels, horizon):
    run = fit(panel, data={"horizon": horizon}, split={"by": "time", "validation_from": 7})
    labels, _ = naive_labels(panel, horizon)
    assert keys(run) == {(entity, t) for entity, t in labels if t + horizon < 7}
    assert run.manifest["rows"]["validation"] == sum(t >= 7 for _, t in labels)
    straddling = sum(t < 7 <= t + horizon for _, t in labels)
    assert run.manifest["excluded"]["straddles_split"] == straddling


def test_a_split_column_is_obeyed_and_validation_rows_shape_nothing(fit_all, panel, naive_labels):
    held_out, split = pl.col("id") % 3 == 0, {"by": "column", "column": "side"}
    frame = panel.with_columns(side=held_out.replace_strict({True: "validation", False: "train"}))
    run = fit_all(frame, split=split)
    assert keys(run) == {key for key in naive_labels(panel)[0] if key[0] % 3}
    assert_frame_equal(run.terms, fit_all(panel.filter(~held_out)).terms)


def test_other_split_values_are_refused(fit, panel):
    with pytest.raises(InputError, match=r"side.*test"):
        fit(panel.with_columns(side=pl.lit("test")), split={"by": "column", "column": "side"})


def test_every_event_is_kept_and_weights_undo_the_sampling(fit, panel):
    unsampled = fit(panel)
    run, whole = fit(panel, sample={"non_event_rate": 0.25}), unsampled.sample
    assert_frame_equal(run.sample.filter(label=1), whole.filter(label=1), check_row_order=False)
    assert set(run.sample.select("label", "weight").rows()) == {(1, 1.0), (0, 4.0)}
    assert keys(run) < keys(unsampled)
    assert run.sample["weight"].sum() == pytest.approx(whole.height, rel=0.12)
    assert run.metrics["rows"][0] == whole.height


def test_the_sample_follows_the_seed_and_not_the_layout(fit, panel):
    settings = {"split": BY_ENTITY, "sample": {"non_event_rate": 0.3}}
    run = fit(panel, **settings)
    relaid = panel.reverse().select(reversed(panel.columns)).cast({"id": pl.Int16})
    other = fit(relaid, files=4, compute={"workers": 1}, **settings)
    assert keys(other) == keys(run)
    assert_frame_equal(other.terms, run.terms)
    assert keys(fit(panel, seed=1, **settings)) != keys(run)


def test_a_rate_that_keeps_no_non_event_is_refused(fit, panel):
    with pytest.raises(InputError, match="keeps no non-event"):
        fit(panel, sample={"non_event_rate": 1e-9})
