"""The query gives the points and the score that scoring gives."""

import datetime as dt
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sqlglot import exp

from rareselect.errors import PipelineError
from rareselect.model.card import Card, Condition, Rule
from rareselect.model.formats import parse_model
from rareselect.model.predictors import Scorecard, Term, uncounted
from rareselect.sql.query import scoring_query
from tests.sql.features import level, missing, over_time
from tests.support import folder_of

X, Y = "x", "y"
ODD = ["it's", 'say "hi"', "back\\slash\\", "*", "a;b", "-- c", "/* d", "é\nx", "v1", "n" * 80]


@pytest.fixture(scope="module")
def awkward(ragged):
    """With odd numbers, an unseen category, null keys and exact copies."""
    frame = ragged(1, entities=60).with_row_index("row")

    def sometimes(name, every, value):
        chosen = pl.col("row") % every == 1
        return pl.when(chosen).then(pl.lit(value)).otherwise(name).alias(name)

    for change in [
        *(("x", 11, np.nan), ("x", 13, -np.inf), ("x", 17, -999.0), ("y", 7, 0.0)),
        *(("kind", 9, "new"), ("kind", 19, None), ("id", 23, None), ("t", 29, None)),
    ]:
        frame = frame.with_columns(sometimes(*change))
    return pl.concat([frame, frame.head(40)]).drop("row")


def with_card(model, *rules):
    risk = model.stepwise.calibration
    card = Card(intercept=-3, rules=rules)
    scorecard = Scorecard(card=card, calibration=risk, counts=uncounted(card, model.catalog, {}))
    return model.with_predictors(scorecard)


@pytest.fixture(scope="module")
def fitted(fit, panel):
    month = pl.datetime(2024, pl.col("t"), 1, time_zone="Asia/Tokyo")
    run = fit(
        panel.with_columns(pl.col("x").cast(pl.Float32), t=month),
        data={"period": "month", "missing_codes": {"x": [-999]}},
        features={"lags": [1], "windows": [3], "carry_forward": True, "ratios": [["x", "y"]]},
        selection={"threshold": 1.0, "max_terms": 12},
        scorecard={"enabled": True, "max_terms": 3, "time_limit": 2},
    )
    return parse_model(Path(folder_of(run), "model.json").read_bytes(), "model.json"), month


def test_a_fitted_run(database, fitted, awkward, parses):
    model, month = fitted
    assert model.catalog.columns["x"].float32
    assert model.data.keys.columns[1].zone == "Asia/Tokyo"
    assert model.scorecard.card.characteristics
    frame = awkward.with_columns(pl.col("x").cast(pl.Float32), t=month)
    for which in ("scorecard", "stepwise"):
        database.check(model, frame, which, tolerance=1e-9 * (which == "stepwise"))
        if database.name == "duckdb":
            parses(model, which)


@pytest.mark.parametrize(
    "feature",
    [
        *(over_time(kind, X, 4) for kind in ("lag", "change", "mean", "max")),
        over_time("change", ("last", ("ratio", X, Y)), 2),
        missing(over_time("lag", Y, 1)),
        ("last", Y),
        over_time("mean", ("ratio", X, Y), 2000),
    ],
    ids=str,
)
def test_history_is_equal_to_the_last_bit(database, model_of, awkward, feature):
    database.check(model_of(awkward, feature, codes={"x": (-999,)}), awkward)


@pytest.mark.zetasql
def test_a_small_card_with_history_gives_every_column(database, model_of, awkward):
    frame = awkward.filter(pl.col("id") < 12).unique(maintain_order=True)
    model = model_of(frame, over_time("lag", X, 1), level("kind", "b"))
    lag, flag = model.stepwise.features
    tests = Condition(feature=lag, op=">=", cut=0.0), Condition(feature=flag, op="yes")
    rules = (Rule(conditions=(test,), points=2 + k) for k, test in enumerate(tests))
    assert database.agrees(with_card(model, *rules), frame)["points"].n_unique() > 2


@pytest.mark.zetasql
def test_nan_among_ordinary_numbers_is_missing(database, model_of):
    """With no infinity beside it, a Parquet file's statistics say that every value is small."""
    frame = pl.DataFrame({"id": range(4), "t": [1] * 4, "x": [1.0, np.nan, 3.0, None]})
    for dtype in (pl.Float64, pl.Float32):
        typed = frame.cast({"x": dtype})
        database.check(model_of(typed, X, missing(X)), typed)


@pytest.mark.zetasql
def test_a_blank_entity_has_no_history(database, model_of):
    frame = pl.DataFrame({"id": [" ", " ", "a", "a", "A"], "t": [1, 2, 1, 2, 3], "x": range(5)})
    database.check(model_of(frame, over_time("mean", X, 2)), frame)


def test_every_kind_of_rule(database, model_of, awkward):
    flag = level("kind", "b")
    tests = [
        *(("y", op, 4.0, or_missing) for op in (">=", "<", ">", "<=") for or_missing in (0, 1)),
        *(("x", op, None, 0) for op in ("missing", "present")),
        *(("kind = 'b'", op, None, 0) for op in ("yes", "no")),
    ]
    each = [Condition(feature=f, op=o, cut=c, or_missing=m) for f, o, c, m in tests]
    rules = [Rule(conditions=(one,), points=(-2) ** i) for i, one in enumerate(each)]
    rules.append(Rule(conditions=(each[1], each[-1]), points=5000))
    model = model_of(awkward, X, Y, flag)
    database.check(with_card(model, *rules), awkward, "scorecard")
    valued = Rule(value_of="x", fill=0.1, points=-7)
    database.check(with_card(model, valued, *rules), awkward, "scorecard")


@pytest.mark.parametrize("keys", [{}, {"entity": None, "time": None}])
def test_intercept_only(database, model_of, awkward, keys):
    model = with_card(model_of(awkward))
    stepwise = model.stepwise.model_copy(update={"terms": (Term(factors=(), estimate=-0.1),)})
    data = model.data.model_copy(update={"keys": replace(model.data.keys, **keys)})
    model = model.with_predictors(stepwise).model_copy(update={"data": data})
    for which in ("scorecard", "stepwise"):
        database.check(model, awkward, which)


@pytest.mark.parametrize(
    ("values", "levels", "codes"),
    [
        (["a", " a", "\t\u2003", "n/a ", "-9.0", None], ["a", " a"], ("n/a", -9)),
        ([1, 2**60, 2**60 + 1, -9, None], ["1", str(2**60 + 1)], (-9,)),
        ([1.0, 0.1, 1e-7, np.nan, -9.9], ["1", "0.1", "1e-7"], (-9.9,)),
        (pl.Series([1.0, 0.1, 99999999.0], dtype=pl.Float32), ["1", "0.1"], (99999999,)),
        ([True, False, None], ["true", "false"], ()),
        ([dt.date(2024, 1, 1), dt.date(2024, 1, 2), None], ["2024-01-02"], ()),
    ],
)
@pytest.mark.zetasql
def test_categories(database, model_of, values, levels, codes):
    frame = pl.DataFrame({"id": range(len(values)), "t": [1] * len(values), "x": values})
    features = [missing(X), *(level(X, text) for text in levels)]
    database.check(model_of(frame, *features, codes={"x": codes}), frame)


@pytest.mark.parametrize("table", ['my "table"; --', "step1", "source"])
def test_names_and_levels_stay_text(database, model_of, parses, table):
    columns = {name: np.arange(len(ODD)) * 1.5 for name in ODD}
    frame = pl.DataFrame({"id": range(len(ODD)), "t": [1] * len(ODD), "x": ODD, **columns})
    twin = ("derived", "X", "length(x)")
    features = [twin, *(level(X, text) for text in ODD), *ODD]
    model, levels = model_of(frame, *features), model_of(frame, *features[: len(ODD) + 1])
    database.check(levels if database.dialect == "bigquery" else model, frame, table=table)
    if database.name != "duckdb":  # what follows is the same for every database
        return
    for tree in parses(model, table=table, dialects=("spark", "snowflake")):
        assert {*ODD, table} <= {node.name for node in tree.find_all(exp.Identifier)}
    (tree,) = parses(levels, dialects=("bigquery",))  # which refuses some of these as names
    assert set(ODD) <= {node.name for node in tree.find_all(exp.Literal)}


def test_a_dotted_table_is_qualified(model_of, awkward):
    query = scoring_query(model_of(awkward, X), "PostgreSQL", 'db."a.b".T', None)
    assert 'FROM "db"."a.b"."T"' in query


@pytest.mark.parametrize(
    ("dialect", "table", "which", "message"),
    [
        ("oracle", "t", None, "duckdb, postgres, spark, bigquery, snowflake"),
        ("duckdb", "t", "card", "scorecard, stepwise"),
        ("duckdb", "t", "scorecard", "no scorecard model. Use --model stepwise"),
        *(("duckdb", table, None, "schema.table") for table in ("", "a..b", "a.", "a.b.c.d")),
        ("bigquery", "a`b", None, "cannot be a name"),
    ],
)
def test_bad_arguments(model_of, awkward, dialect, table, which, message):
    with pytest.raises(PipelineError, match=message):
        scoring_query(model_of(awkward, X), dialect, table, which)


@pytest.mark.parametrize(
    ("dialect", "names"), [("duckdb", ["x", "X"]), ("postgres", ["é" * 32, "é" * 33])]
)
def test_columns_that_the_database_would_confuse(model_of, dialect, names):
    frame = pl.DataFrame({name: [1] for name in ("id", "t", *names)})
    model = model_of(frame, *names)
    with pytest.raises(PipelineError, match="would be one column"):
        scoring_query(model, dialect, "t")
