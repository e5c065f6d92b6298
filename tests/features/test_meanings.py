"""A column is read as what it plainly is, and values that mean the same score the same."""

import datetime as dt
import re

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.errors import InputError
from rareselect.source.dataset import open_data
from rareselect.source.reader import long_text_bytes

ROWS = 1500
FLAT = {"entity": None, "time": None}
X = pl.col("x")


@pytest.fixture(scope="module")
def flat():
    rng = np.random.default_rng(0)
    x = rng.integers(300, 2500, ROWS)
    return pl.DataFrame({"x": x, "event": rng.random(ROWS) < 0.3 * (x / 2500) ** 3})


@pytest.fixture
def fitted(fit_all):
    def run(frame, features=None, **data):
        return fit_all(frame, features or {}, data=FLAT | data)

    return run


def adjustments(run):
    return "\n".join(run.manifest["adjustments"])


def assert_scores(run, rows, expected, table="rows"):
    """`score` and the exported SQL both give the expected scores."""
    np.testing.assert_allclose(run.score(rows)["score"], expected, atol=1e-9)
    query = run.sql("duckdb", table, "stepwise")
    np.testing.assert_allclose(duckdb.sql(query).pl()["score"].sort(), expected.sort(), atol=1e-9)


def test_numbers_as_text_give_the_model_of_the_numbers_in_any_layout(fitted, flat, tmp_path):
    numbers = flat.with_columns(X.filter(X > 400).append(pl.repeat(None, (X <= 400).sum())))
    text = numbers.with_columns(X.cast(pl.String).fill_null("N/A"))
    expected, run = fitted(numbers), fitted(text)
    assert_frame_equal(run.terms, expected.terms)
    assert '"x" is text that spells numbers' in adjustments(run) and not adjustments(expected)
    assert_scores(run, text, expected.score(numbers)["score"])
    numbers.head(700).write_parquet(tmp_path / "0.parquet")
    text.slice(700).write_parquet(tmp_path / "1.parquet")
    pipeline = {"data": {"path": str(tmp_path), "event": "event"}, "scorecard": {"enabled": False}}
    assert '"x" is text that spells numbers' in str(rareselect.check(pipeline))


@pytest.mark.parametrize(
    ("name", "width", "data"),
    [
        ("x", 2, {}),
        ("zip_code", 1, {}),
        ("x", 1, {"categorical": ["x"]}),
        ("x", 1, {"population": "x <> '3'"}),
    ],
)
def test_codes_stay_categories_however_new_data_types_them(fitted, flat, name, width, data):
    codes = flat.select((X // 500).alias(name), "event")
    text = codes.with_columns(pl.col(name).cast(pl.String).str.zfill(width))
    run = fitted(text, **data)
    assert f"{name} = '{'4'.zfill(width)}'" in list(run.terms["term"]) and not adjustments(run)
    assert_scores(run, codes.cast({name: pl.Float64}), run.score(text)["score"])


@pytest.mark.parametrize(
    "spell",
    [
        "{:,}".format,
        "${:,.2f}".format,
        "{}%".format,
        lambda x: f"{x:,}".replace(",", "."),
        lambda x: f"{x:,}".replace(",", ".") + ",00 €",
    ],
)
def test_formatted_numbers_are_refused_with_a_remedy_that_works(fitted, flat, spell):
    text = flat.with_columns(x=pl.Series(map(spell, flat["x"])))
    with pytest.raises(InputError, match='"x" holds numbers that are written with') as refusal:
        fitted(text)
    sql = re.search(r'"x_number" = "(.*)" under', str(refusal.value))[1].replace('\\"', '"')
    run = fitted(text, {"derived": {"x_number": sql}})
    assert_scores(run, text, fitted(flat).score(flat)["score"])


def test_a_word_among_many_numbers_is_refused_and_among_a_few_is_a_level(fitted, flat):
    def worded(numbers):
        return flat.with_columns(x=pl.when(X < 400).then(pl.lit("no file")).otherwise(numbers))

    many = worded(X.cast(pl.String))
    with pytest.raises(InputError, match=r'"x" = \["no file"\] to data.missing_codes'):
        fitted(many)
    assert "x" in list(fitted(many, missing_codes={"x": ["no file"]}).terms["term"])
    assert "x = '1'" in list(fitted(worded((X // 500).cast(pl.String))).terms["term"])


def test_a_duration_is_days_and_a_time_of_day_is_hours(fitted, flat, tmp_path):
    minute = X * 7 % 1440
    numbers = flat.with_columns(x=X / 4, at=minute / 60)
    typed = flat.with_columns(x=pl.duration(hours=6 * X), at=pl.time(minute // 60, minute % 60))
    features = {"derived": {"long": 'x > 400.1 AND "at" < 12'}}
    run, expected = fitted(typed, features), fitted(numbers, features).score(numbers)["score"]
    for rows in (typed, numbers):
        assert_scores(run, rows, expected)
    typed.write_parquet(tmp_path / "ticks.parquet")
    duckdb.sql(f"COPY typed TO '{tmp_path}/interval.parquet'")
    for name in ("ticks", "interval"):
        duckdb.sql(f"CREATE OR REPLACE VIEW stored AS FROM '{tmp_path}/{name}.parquet'")
        assert_scores(run, str(tmp_path / f"{name}.parquet"), expected, "stored")
    with pytest.raises(InputError, match="was a duration in training"):
        run.score(typed.with_columns(X.dt.total_seconds()))


def test_dates_as_text_are_dates(fitted, flat):
    dates = flat.with_columns(x=pl.lit(dt.date(2015, 1, 1)) + pl.duration(days=X))
    text, features = dates.cast({"x": pl.String}), {"derived": {"age": "DATE '2024-01-01' - x"}}
    runs = fitted(dates, features), fitted(text, features)
    for run in runs:
        for rows in (dates, text):
            assert_scores(run, rows, runs[0].score(dates)["score"])
    with pytest.raises(InputError, match='holds "01/02/2024"'):
        runs[0].score(text.with_columns(x=pl.lit("01/02/2024")))


def test_yes_and_no_mean_true_and_false_either_way(fitted, flat):
    flags = flat.with_columns(X > 1800)
    words = flags.with_columns(X.replace_strict({True: "Y", False: "N"}))
    for run in (fitted(flags), fitted(words)):
        for rows in (flags, words, words.with_columns(X.str.to_lowercase() + " ")):
            assert_scores(run, rows, run.score(flags)["score"])
        assert run.score(flags)["score"].n_unique() == 2


@pytest.mark.parametrize("levels", [3, 60])
def test_a_level_in_another_case_is_the_same_level(fitted, flat, levels):
    frame = flat.with_columns(x=pl.format("Area{}" if levels == 3 else "A{}", X * levels // 2500))
    run, lower = fitted(frame), frame.with_columns(X.str.to_lowercase())
    assert_scores(run, lower, run.score(frame)["score"])
    if levels == 3:
        mixed = pl.concat([frame.head(1200), lower.slice(1200)])
        merged = fitted(mixed)
        assert_frame_equal(merged.terms, run.terms)
        assert '"area0" as "Area0"' in adjustments(merged) and not adjustments(run)
        assert "x = 'area2'" in list(fitted(mixed, categorical=["x"]).terms["term"])


def test_case_that_decides_a_population_is_refused(fitted, flat):
    frame = flat.with_columns(hold=(X % 3).replace_strict({0: "FR", 1: "fr", 2: "ok"}))
    with pytest.raises(InputError, match=r'data\.population tells "FR" from "fr"'):
        fitted(frame, population="hold <> 'FR'")
    for condition, kept in (("upper(hold) <> 'FR'", 1), ("hold <> 'FR' OR hold = 'fr'", 2)):
        inside = fitted(frame, population=condition).score(frame)["status"] == "scored"
        assert frame.filter(inside)["hold"].n_unique() == kept


@pytest.mark.parametrize(
    "event", ["block = 'CO'", "block IS NOT NULL", "coalesce(block, 'x') <> 'x'"]
)
def test_blank_text_is_compared_as_in_sql(fitted, flat, event):
    frame = flat.with_columns(hold=(X % 3).replace_strict({0: "FR", 1: "", 2: " "}))
    blocks = frame.with_columns(block=pl.col("event").replace_strict({True: "CO", False: ""}))
    run = fitted(blocks.drop("event"), event=event, population="hold <> 'FR'", exclude=["hold"])
    assert_frame_equal(run.terms, fitted(frame.filter(X % 3 > 0).drop("hold")).terms)
    query = run.sql("duckdb", "blocks", "stepwise", columns=["status"])
    assert (duckdb.sql(query).pl()["status"] == "scored").sum() == frame.filter(X % 3 > 0).height


def test_a_derived_value_sees_blank_text_and_a_category_takes_it_for_missing(fitted, flat):
    frame = flat.with_columns(hold=(X // 1000).replace_strict({0: "FR", 1: "", 2: "ok"}))
    derived = {"free": "x * (hold <> 'FR')"}
    run = fitted(frame, {"derived": derived})
    twin = frame.with_columns(pl.col("hold").replace("", None), free=X * (X >= 1000))
    assert_scores(run, frame, fitted(twin).score(twin)["score"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"trust": ["y"]}, 'data.trust: the data has no column "y"'),
        ({"exclude": ["X*"]}, r'"X\*" matches no column'),
        ({"missing_codes": {"x": "-999, -998"}}, "matches nothing"),
    ],
)
def test_a_key_that_matches_nothing_is_refused(fitted, flat, data, message):
    with pytest.raises(InputError, match=message):
        fitted(flat, **data)


@pytest.mark.parametrize("group_rows", [500, 20_000])
def test_a_long_note_is_measured_though_the_first_rows_have_none(tmp_path, group_rows):
    frame = pl.DataFrame({"note": [None] * 9_000 + ["x" * 4096] * 1_000, "kind": "a"})
    frame.write_parquet(tmp_path / "notes.parquet", row_group_size=group_rows)
    for data in (frame, str(tmp_path / "notes.parquet")):
        assert 4096 <= long_text_bytes(open_data(data), ["note", "kind"]) < 4200


def test_a_level_that_few_entities_hold_is_not_listed(fitted, flat):
    owner = pl.int_range(pl.len()) // 50
    town = pl.when(owner < 2).then(pl.lit("Hamlet")).otherwise(pl.lit("City"))
    run = fitted(
        flat.with_columns(id=owner, town=town), {"exclude": ["town = 'Hamlet'"]}, entity="id"
    )
    query = run.sql("duckdb", "rows", "stepwise")
    assert "city" in query and "hamlet" not in query.lower()
