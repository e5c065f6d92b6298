"""Models that are written out by hand, for the databases to score."""

from dataclasses import replace

import polars as pl
import pytest
import sqlglot

from rareselect.expressions.parse import parse_expression
from rareselect.features.catalog import Catalog
from rareselect.features.kinds import Feature
from rareselect.features.scales import Input
from rareselect.model.model import Model
from rareselect.model.predictors import Stepwise, Term
from rareselect.model.schema import DataSchema
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Outcome
from rareselect.panel.periods import time_format
from rareselect.panel.zones import midnight_doubt
from rareselect.source.values import Column
from rareselect.sql.query import scoring_query
from rareselect.stats.isotonic import StepFunction
from tests.sql.databases import database, each_database  # noqa: F401

KINDS = {
    pl.Int64: "integer",
    pl.Float64: "number",
    pl.Float32: "number",
    pl.String: "text",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "timestamp",
}


@pytest.fixture(scope="session")
def parses():
    def check(model, which=None, table="accounts", dialects=("spark", "bigquery", "snowflake")):
        trees = []
        for dialect in dialects:
            (tree,) = sqlglot.parse(scoring_query(model, dialect, table, which), dialect)
            assert isinstance(tree, sqlglot.exp.Select)
            trees.append(tree)
        return trees

    return check


@pytest.fixture(scope="session")
def model_of():
    def build(frame, *features, period=None, codes=None):
        """A model of `id` and `t` whose score is a weighted sum of the features, unscaled.

        A feature is a column's name, or a tuple of its kind, its sources and its other fields.
        """

        def column(name):
            dtype, missing = frame.schema[name], (codes or {}).get(name, ())
            kind, zone = KINDS[dtype.base_type()], getattr(dtype, "time_zone", None)
            return Column(name, kind, missing, dtype == pl.Float32, zone)

        def add(feature):
            if isinstance(feature, str):
                return feature
            if feature[0] == "derived":
                _, name, text = feature
                read = parse_expression(text, name).columns
                catalog.features[name] = Feature("derived", name, read, text=text)
                return name
            kind, *sources = feature
            fields = sources.pop() if isinstance(sources[-1], dict) else {}
            return catalog.add(kind, *map(add, sources), **fields)

        catalog = Catalog.of(map(column, frame.columns))
        names = [add(feature) for feature in features]
        stepwise = Stepwise(
            kind="linear",
            inputs=tuple(Input(name, name, -12345.5) for name in names),
            terms=tuple(Term(factors=(name,), estimate=2.0**i) for i, name in enumerate(names)),
            calibration=StepFunction((), (0.5,)),
        )
        keys = Keys("id", "t", period, time_format(frame["t"], period), (column("id"), column("t")))
        if midnight_doubt(frame["t"].drop_nulls(), period, "t"):
            keys = replace(keys, time_zone="UTC")
        outcome = Outcome("event", (Column("event", "integer"),), 1, False)
        data = DataSchema(keys=keys, outcome=outcome)
        return Model(data=data, catalog=catalog.only(names), predictors={"stepwise": stepwise})

    return build
