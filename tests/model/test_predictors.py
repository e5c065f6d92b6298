"""A predictor's calibration is a part of its own, which can be replaced."""

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from rareselect.evaluation.results import model_of
from rareselect.model.formats import parse_model
from rareselect.stats.isotonic import StepFunction
from tests.support import scores_of


@pytest.mark.parametrize(
    ("name", "score", "probability"),
    [("stepwise", "score", "probability"), ("scorecard", "points", "points_probability")],
)
def test_a_new_calibration_changes_only_the_probability(
    default_run, panel, name, score, probability
):
    model, before = model_of(default_run), default_run.score(panel)
    cut = before[score].mean()
    replaced = model.predictors[name].with_calibration(StepFunction((cut,), (0.1, 0.7)))
    saved = model.with_predictors(replaced).model_dump_json().encode()
    after = scores_of(parse_model(saved, "model.json"), panel)
    changed = [probability, "model_id"]
    assert_frame_equal(after.drop(changed), before.drop(changed), check_exact=True)
    np.testing.assert_array_equal(after[probability], np.where(before[score] > cut, 0.7, 0.1))
    assert after["model_id"][0] != before["model_id"][0]
    assert_frame_equal(default_run.score(panel), before, check_exact=True)
