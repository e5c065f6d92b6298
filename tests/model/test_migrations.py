"""A model of format 1, which kept the padding of text, scores the same rows as it did."""

import json
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
ROWS = pl.read_parquet(FORMAT_1 / "rows.parquet")
PADDED = ROWS.with_columns(pl.col("housing").str.pad_end(10))
RELEASED = pl.read_parquet(FORMAT_1 / "scores.parquet")


def loaded(folder, edit):
    """Open a copy of the fixture's run, with `edit` applied to each JSON object of its model."""
    file = shutil.copytree(FORMAT_1 / "run", folder / "run") / "model.json"
    text, card = file.read_text(), pl.read_parquet(file.with_name("scorecard.parquet"))
    for level in ("mortgage", "own", "rent"):
        text = text.replace(f'"{level}"', f'"{level:10}"').replace(f"'{level}'", f"'{level:10}'")
        card = card.with_columns(pl.col("rule").str.replace(f"'{level}'", f"'{level:10}'"))
    if edit is as_derived:
        card = card.with_columns(pl.col("rule").str.replace("housing = 'mortgage  '", "mortgaged"))
    card.write_parquet(file.with_name("scorecard.parquet"))
    file.write_text(json.dumps(json.loads(text, object_hook=edit)))
    return rareselect.load(file.parent)


def as_derived(fields):
    """Put a derived column, which compares with the padded literal, in place of one level."""
    level = "housing = 'mortgage  '"
    if (fields.get("kind"), fields.get("name")) == ("level", level):
        fields |= {"kind": "derived", "text": f"CASE WHEN {level} THEN 1 ELSE 0 END"}
    return json.loads(json.dumps(fields).replace(f'"{level}"', '"mortgaged"'))


@pytest.mark.parametrize("edit", [dict, as_derived], ids=["level", "literal"])
def test_padded_levels_and_literals_still_match(tmp_path, caplog, edit):
    run, numbers = loaded(tmp_path, edit), RELEASED.drop("reasons", strict=False)
    for frame in (PADDED, ROWS):
        assert_frame_equal(run.score(frame).select(numbers.columns), numbers, abs_tol=1e-12)
        points = duckdb.from_arrow(frame.to_arrow()).query("t", run.sql("duckdb", "t")).pl()
        assert sorted(points["points"]) == sorted(RELEASED["points"])
    assert "that training never saw" not in caplog.text
    rule = "housing = 'mortgage' and" if edit is dict else "mortgaged"
    assert run.score(PADDED)["reasons"].explode().str.contains(rule).any()


def test_a_padded_literal_in_the_event_still_matches(tmp_path):
    def edit(fields):
        if "event_columns" not in fields:
            return fields
        column = fields["event_columns"][0] | {"name": "state", "kind": "text"}
        return fields | {"event": "state = 'CO '", "event_columns": [column]}

    states = PADDED.with_columns(state=pl.col("bankrupt").replace_strict({0: "OK ", 1: "CO "}))
    found = loaded(tmp_path, edit).evaluate(states.drop("bankrupt")).metrics
    assert found["events"].min() > 0
    assert_frame_equal(found, rareselect.load(FORMAT_1 / "run").evaluate(ROWS).metrics)
