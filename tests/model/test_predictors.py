"""A predictor's calibration can be replaced, and a new kind needs only a score."""

import shutil
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import rareselect
from rareselect.evaluation.results import model_of
from rareselect.model.formats import parse_model
from rareselect.model.predictors import PREDICTORS, Predictor
from rareselect.model.scoring import SCORE_COLUMNS
from rareselect.report import charts
from rareselect.report.wording import MODELS
from rareselect.stats.isotonic import StepFunction
from tests.support import folder_of, scores_of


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


class Single(Predictor):
    name, title = "single", "One feature"
    columns: ClassVar = {"value": pl.Float64(), "value_probability": pl.Float64()}

    feature: str

    @property
    def features(self):
        return [self.feature]

    def score(self, values):
        return values[self.feature]


def test_a_third_kind_is_saved_scored_and_evaluated(default_run, panel, tmp_path, monkeypatch):
    # These tables are built from PREDICTORS as the package is imported.
    monkeypatch.setitem(PREDICTORS, Single.name, Single)
    monkeypatch.setitem(MODELS, Single.name, Single.title)
    monkeypatch.setitem(charts.LOOKS, Single.name, ("grey", "^-"))
    for name, dtype in Single.columns.items():
        monkeypatch.setitem(SCORE_COLUMNS, name, dtype)
    single = Single(feature="x", calibration=StepFunction((1.0005,), (0.02, 0.3)))
    file = shutil.copytree(folder_of(default_run), tmp_path / "run") / "model.json"
    file.write_text(model_of(default_run).with_predictors(single).model_dump_json())
    run = rareselect.load(file.parent)
    scores = run.score(panel)
    assert scores["value"].to_list() == panel["x"].to_list()
    np.testing.assert_array_equal(scores["value_probability"], np.where(panel["x"] > 1, 0.3, 0.02))
    measured = run.evaluate(panel, output=tmp_path / "out", overrides="evaluation.predictions=true")
    expected = roc_auc_score(measured.predictions["label"], measured.predictions["value"])
    assert measured.metrics.filter(model="single")["auc"].item() == pytest.approx(expected)
    assert "One feature" in (tmp_path / "out" / "report.html").read_text()
