"""The query reads padding, numbers as text and missing codes as scoring does."""

from dataclasses import replace

import polars as pl
import pytest

from tests.sql.features import level, missing, over_time
from tests.support import scores_of

SPELT = ["1", " 2.5\u00a0", "+3", ".5", "5.", "-1e2", "N/A ", "-1", "-1.0", "-2", "", None, "NaN"]


def code(source, text):
    return "code", source, {"text": text}


def reading(model, **changes):
    columns = {name: replace(c, **changes) for name, c in model.catalog.columns.items()}
    return model.model_copy(update={"catalog": replace(model.catalog, columns=columns)})


@pytest.mark.parametrize("changes", [{}, {"kind": "number", "spelt": True}])
@pytest.mark.zetasql
def test_text_with_codes(database, parses, model_of, changes):
    frame = pl.DataFrame({"id": range(len(SPELT)), "t": [1] * len(SPELT), "x": SPELT})
    features = (
        code("x", "N/A"),
        code("x", "-1"),
        missing("x"),
        "x" if changes else level("x", "2.5"),
    )
    model = reading(model_of(frame, *features, codes={"x": ("N/A", -1.0, -2.0)}), **changes)
    scores = scores_of(model, frame)
    assert (scores["score"][6:10] - scores["score"][11]).to_list() == [1, 2, 2, 0]
    database.check(model, frame)
    if database.name == "duckdb":
        parses(model)


def test_keys_and_levels_are_read_without_their_padding(database, model_of):
    frame = pl.DataFrame({"id": ["a", "a\t"], "t": [1, 2], "x": [5, 6], "k": ["b", " b "]})
    model = model_of(frame, over_time("lag", "x", 1), level("k", "b"))
    assert scores_of(model, frame)["score"][1] == 5 + 2
    database.check(model, frame)
