"""Each database reads other spellings of a value as scoring does."""

import numpy as np
import polars as pl
import pytest


@pytest.mark.zetasql
def test_case_words_for_flags_and_separators_are_read_alike(database, fit_all):
    rng, rows = np.random.default_rng(0), 200
    frame = pl.DataFrame(
        {
            "area": rng.choice(["North", "South"], rows),
            "flag": rng.random(rows) < 0.5,
            "amount": [f"{x:,}" for x in rng.integers(500, 5000, rows)],
            "event": rng.random(rows) < 0.2,
        }
    )
    derived = {"number": "CAST(REPLACE(amount, ',', '') AS DOUBLE)"}
    run = fit_all(frame, {"derived": derived}, data={"entity": None, "time": None})
    respelt = frame.head(20).with_columns(
        pl.col("area").str.to_uppercase(), pl.col("flag").replace_strict({True: "Y", False: " n"})
    )
    assert run.score(respelt)["score"].equals(run.score(frame.head(20))["score"])
    database.agrees(run, respelt)
