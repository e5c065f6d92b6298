"""Each database reads other spellings of a value as scoring does."""

import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="module")
def spelt(fit_all):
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
    return fit_all(frame, {"derived": derived}, data={"entity": None, "time": None}), frame


@pytest.mark.zetasql
def test_case_words_for_flags_and_separators_are_read_alike(database, spelt):
    run, frame = spelt
    respelt = frame.head(20).with_columns(
        pl.col("area").str.to_uppercase(), pl.col("flag").replace_strict({True: "Y", False: " n"})
    )
    assert run.score(respelt)["score"].equals(run.score(frame.head(20))["score"])
    database.agrees(run, respelt)


@pytest.fixture(scope="module")
def timed(fit_all):
    k = pl.int_range(200)
    frame = pl.select(
        wait=pl.when(k % 9 > 0).then(pl.duration(hours=7 * k - 100)),
        at=pl.when(k % 8 > 0).then(pl.time(k * 5 % 24, k * 7 % 60, k % 60, k % 4 * 250_000)),
        hold=(k % 4).replace_strict({0: "FR", 1: "", 2: " ", 3: None}),
        event=pl.Series(np.random.default_rng(0).random(200) < 0.2),
    )
    data = {"entity": None, "time": None, "population": "hold <> 'FR'", "exclude": ["hold"]}
    return fit_all(frame, data=data), frame


@pytest.mark.zetasql
def test_durations_times_of_day_and_blank_text_are_read_alike(database, timed):
    if database.name == "spark":
        pytest.skip("Spark has no type for a time of day")
    run, frame = timed
    assert {"wait", "at"} <= set(run.terms["term"])
    scores = database.agrees(run, frame.head(20), columns="score,status")
    assert (scores["status"] != "outside_population").to_list() == [False, True, True, False] * 5
