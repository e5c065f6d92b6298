"""In a large split, the steps and the shorter cards are measured on a weighted sample."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import rareselect
from rareselect.evaluation import alternatives

PIPELINE = {
    "data": {"entity": "id", "time": "t", "event": "event", "horizon": 0, "recurring": True},
    "features": {"lags": [1], "changes": [], "windows": [], "interactions": 1},
    "split": {"by": "entity", "train_fraction": 0.5},
    "sample": {"non_event_rate": 0.2},
    "scorecard": {"guide": "none"},
}


@pytest.fixture(scope="module")
def runs():
    """A run that measures every row, one that keeps about a fifth, and that one in other order."""
    random, rows = np.random.default_rng(0), np.arange(40_000)
    x, z, kind = *random.normal(size=(2, len(rows))), random.choice(["a", "b"], len(rows))
    event = random.logistic(size=len(rows)) < x + 0.7 * z + (kind == "a") - 5
    frame = pl.DataFrame(
        {"id": rows // 8, "t": rows % 8, "x": x, "z": z, "kind": kind, "event": event}
    )
    exact = rareselect.run(PIPELINE, data=frame)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(alternatives, "_FEWEST_KEPT", 3_000)
        return exact, *(rareselect.run(PIPELINE, data=each) for each in (frame, frame.reverse()))


def test_the_sample_estimates_each_steps_loss(runs):
    exact, thinned = (run.steps.select("train_loss", "validation_loss") for run in runs[:2])
    assert exact.height >= 3 and not exact.equals(thinned)
    assert_allclose(thinned, exact, rtol=0.01)


def test_the_sample_estimates_each_shorter_cards_figures(runs):
    figures = "^(train|validation)_.*$"
    exact, thinned = (run.frontier.filter(~pl.col("chosen")).select(figures) for run in runs[:2])
    assert exact.height >= 2 and not exact.equals(thinned)
    assert_allclose(thinned, exact, atol=0.02)


def test_the_chosen_card_and_the_other_tables_count_every_row(runs):
    exact, thinned, _ = runs
    assert_frame_equal(exact.frontier.filter("chosen"), thinned.frontier.filter("chosen"))
    for name in ("metrics", "lift", "characteristics"):
        assert_frame_equal(getattr(exact, name), getattr(thinned, name))


def test_the_sample_does_not_depend_on_the_order_of_the_rows(runs):
    for name in ("steps", "frontier"):
        assert_frame_equal(*(getattr(run, name) for run in runs[1:]))
