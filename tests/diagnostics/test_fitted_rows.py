"""`evaluate` leaves out the rows that a model was fitted to, and says only what it checked."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.errors import DataError
from rareselect.model.fitted_rows import EventSketch
from rareselect.stats.hashing import mix
from tests.diagnostics.books import book
from tests.support import folder_of

ID, T = pl.col("id"), pl.col("t")
NONE = {"checked": True, "left_out": 0, "measured": 0}
SPLITS = {
    "entity": {"split": {"by": "entity"}},
    "group": {"split": {"by": "entity", "group": "family"}},
    "column": {"split": {"by": "column", "column": "side"}},
    "flat": {"split": {"by": "entity"}, "data": {"entity": None, "time": None}},
}


def accounts(seed=0):
    return book(seed, 600, 12, base=-4)


@pytest.mark.parametrize("kind", SPLITS)
def test_on_the_runs_own_data_only_validation_is_measured(fit, kind):
    extra = {
        "group": {"family": ID // 2},
        "column": {
            "side": pl.when(ID % 3 == 0).then(pl.lit("validation")).otherwise(pl.lit("train"))
        },
    }
    frame, other = (accounts(seed).with_columns(**extra.get(kind, {})) for seed in (0, 1))
    if kind == "flat":
        frame, other = frame.drop("id", "t"), other.drop("id", "t")
    run = fit(frame, **SPLITS[kind])
    measured, rows = run.evaluate(frame.reverse()), run.manifest["rows"]
    assert measured.manifest["fitted_rows"] == NONE | {"left_out": rows["train"]}
    assert measured.manifest["rows"]["evaluation"] == rows["validation"]
    assert measured.metrics["auc"][0] == run.metrics.filter(split="validation")["auc"][0]
    assert "include_fitted" in measured.manifest["adjustments"][0]
    # Another book has the same keys and periods, and none of the same rows.
    assert run.evaluate(other).manifest["fitted_rows"] == NONE
    kept = run.evaluate(frame, overrides=["evaluation.include_fitted=true"]).manifest
    assert kept["fitted_rows"] == NONE | {"measured": rows["train"]}


def test_the_rows_of_both_runs_are_left_out(fit):
    frame = accounts()
    old, new = (fit(frame.filter(last >= T)) for last in (4, 8))
    for run, other in ((old, new), (new, old)):
        both = run.evaluate(frame, against=folder_of(other))
        later = run.evaluate(frame, start=8, against=folder_of(other))
        assert later.manifest["fitted_rows"] == NONE
        assert both.manifest["fitted_rows"]["left_out"] == new.manifest["rows"]["train"]
        assert both.comparisons.equals(later.comparisons)
    with pytest.raises(DataError, match="fitted to every labelled row"):
        old.evaluate(frame.filter(T <= 8), against=folder_of(new))
    own = new.evaluate(frame.filter(T <= 8)).manifest
    assert own["fitted_rows"]["measured"] == own["rows"]["evaluation"]
    assert "describe its fit" in own["warnings"][0]


def test_an_older_model_says_that_nothing_was_checked():
    folder = Path(__file__).parents[1] / "fixtures" / "format-2"
    measured = rareselect.load(folder / "run").evaluate(folder / "rows.parquet")
    assert measured.manifest["fitted_rows"] == NONE | {"checked": False}


def test_the_sketch_is_small_and_knows_a_part_of_its_events():
    events, others = mix(np.arange(200_000, dtype=np.uint64)).reshape(2, -1)
    sketch = EventSketch.of(events)
    assert len(sketch.bits) < 2500
    assert sketch.recognises(np.append(events[:2000], others[:2000]))
    assert not sketch.recognises(others)
