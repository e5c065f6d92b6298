"""A query gives a log's features the very values that a run does."""

import datetime as dt
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import sqlglot

import rareselect
from rareselect.expressions.sql.dialects import DIALECTS, Target
from rareselect.expressions.sql.steps import Steps
from rareselect.features.catalog import Catalog
from rareselect.model.model import Model
from rareselect.model.schema import DataSchema
from rareselect.panel.periods import time_format
from rareselect.runs.job import prepare
from rareselect.source.values import Column
from rareselect.sql.joins import with_joins
from rareselect.sql.raw_columns import stored
from tests.logs.harness import book, pipeline, summarised

# These levels must stay text, and the last two give names that differ only in their punctuation.
LEVELS = ["it's */ \\ `x`; --", "é" * 40, "a b", "a-b"]
CASES = {
    "periods": ({}, {"delay": 1, "max_age": 4}),
    "dates": ({"time_zone": "America/New_York"}, {}),
}


def awkward(seed=0, accounts=8):
    """Return a panel with gaps, and a log with ties, nulls, a late start and a stray time."""
    panel, log = book(seed, accounts, months=7, rate=2)
    rng = np.random.default_rng(seed)

    def with_nulls(name):
        return pl.when(pl.Series(rng.random(log.height) > 0.05)).then(name)

    hours = pl.duration(hours=pl.Series(rng.choice([0, 3], log.height)))
    log = log.with_columns(
        at=(pl.col("at").dt.truncate("2d").cast(pl.Datetime) + hours).dt.replace_time_zone("UTC"),
        channel=rng.choice(LEVELS, log.height),
        amount=pl.col("amount") * rng.choice([1, -0.1, 1e9 / 3, np.nan], log.height),
    ).with_columns(map(with_nulls, log.columns))
    log = log.filter(pl.col("at").dt.date() > dt.date(2023, 1, 20))
    stray = log.head(1).with_columns(pl.col("at").dt.offset_by("-50y"))
    panel = panel.with_columns(pl.col("t").dt.offset_by("-12d"), id=pl.col("id").replace(0, None))
    return panel.sample(fraction=0.8, seed=seed), pl.concat([log, stray])


def features_of(panel, log, data, **join):
    """Return a run's features of each row, and a function that writes their query in a dialect."""
    expected, kept, _ = summarised(panel, log, data, **join)
    roles = prepare(pipeline(data, **join), data=panel, joins={"pay": log}).roles
    keys = replace(roles.keys, time_format=time_format(panel["t"], roles.keys.period))
    model = Model(
        data=DataSchema(keys=keys, outcome=roles.outcome, joins=(kept,)),
        catalog=Catalog.of(Column(name, "number") for name in kept.columns),
        predictors={},
    )

    def query(dialect):
        target = Target.named(dialect)
        steps = Steps(target, target.table("panel"))
        outputs = {f"f{k}": stored(steps, c, "double") for k, c in enumerate(["x", *kept.columns])}
        return with_joins(steps.query(outputs), target, model, {"pay": "pay"}).sql(dialect)

    return sorted(panel.select("x").hstack(expected).rows()), query


@pytest.fixture(
    scope="module", params=["periods", pytest.param("dates", marks=pytest.mark.zetasql)]
)
def case(request):
    (data, join), (panel, log) = CASES[request.param], awkward()
    by = "channel" if request.param == "periods" else None
    return panel, log, *features_of(panel, log, data, by=by, windows=[3], **join)


def test_every_feature_is_exactly_that_of_a_run(case, database):
    panel, log, expected, query = case
    assert sorted(database.rows(query(database.dialect), panel=panel, pay=log)) == expected
    assert all(len(set(column)) > 2 for column in zip(*expected, strict=True))


def test_the_levels_stay_text_in_every_dialect():
    query = features_of(*awkward(), {}, by="channel", values=[], windows=[1])[1]
    for dialect in DIALECTS:
        (tree,) = sqlglot.parse(query(dialect), dialect)
        assert set(LEVELS) <= {each.name for each in tree.find_all(sqlglot.exp.Literal)}


@pytest.fixture(scope="module")
def fitted():
    panel, log = book(rate=0.7)
    keys = pipeline(by="channel", delay=0, windows=[3]) | {"scorecard": {"enabled": False}}
    keys["selection"] = {"force": ["pay_sum_amount_cash_3", "pay_periods_since"], "max_terms": 2}
    return rareselect.run(keys, data=panel, joins={"pay": log}), panel, log


def test_a_shorter_log_is_short_history_in_the_query_too(fitted, database):
    run, panel, log = fitted
    scores = database.agrees(run, panel, {"pay": log.filter(pl.col("at") >= dt.date(2023, 5, 1))})
    assert set(scores.filter(t=dt.date(2023, 7, 31))["status"]) > {"short_history", "scored"}


def test_the_query_computes_only_what_the_model_reads(fitted):
    query = fitted[0].sql("duckdb", "panel", joins={"pay": "pay"})
    assert "pay_sum_amount_cash_3" in query
    assert not any(text in query for text in ("card_3", "pay_count", "amount_highest", "instant"))
