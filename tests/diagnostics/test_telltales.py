"""The refusal names a column that gives the label away, and leaves honest ones alone."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rareselect
from tests.selection import builders

EXAMPLE = Path(__file__).parents[2] / "pipelines" / "scorecard.toml"


def test_the_logistic_example_finds_real_drivers_and_no_leakage(tmp_path):
    overrides = ["scorecard.enabled=false", "compute.workers=1", "selection.max_terms=6"]
    run = rareselect.run(EXAMPLE, output=tmp_path, overrides=overrides)
    read = {column for columns in run.terms["columns"].to_list() for column in columns}
    assert run.manifest["adjustments"] == []
    assert {"balance", "bureau_score"} <= read
    assert not any(column.startswith("noise_") for column in read)


@pytest.mark.parametrize(
    "leak",
    [
        pl.col("g") - 20 * pl.col("y"),
        pl.when(pl.col("y") == 0).then("g"),
        pl.when((pl.col("y") == 1) & (pl.col("g") > -0.7))
        .then(pl.lit("closed"))
        .otherwise(pl.lit("open")),
    ],
    ids=["low_values", "nulls", "a_level_on_most_events"],
)
def test_a_telltale_column_is_named_once_and_a_strong_one_is_not(tmp_path, leak):
    rng = np.random.default_rng(0)
    x = builders.normals(rng, "ag", 8_000)
    frame = builders.table(rng, x, -6 + 2.5 * x["a"]).with_columns(status=leak)
    with pytest.raises(rareselect.InputError) as refusal:
        builders.run_linear(tmp_path, frame, selection={"max_terms": 0})
    (line,) = str(refusal.value).splitlines()
    assert 'add "status" to data.exclude' in line
