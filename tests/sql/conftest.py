"""Databases that run an exported query, and models written out by hand."""

import os
from dataclasses import replace
from types import SimpleNamespace

import duckdb
import polars as pl
import psycopg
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
from tests.sql.spark import SparkConnection
from tests.support import scores_of

# Far from UTC, so that a query which leans on the session's zone fails.
SESSION_ZONE = "SET TimeZone = 'Pacific/Auckland'"
TYPES = {
    pl.Int64: ("integer", "bigint"),
    pl.Float64: ("number", "float8"),
    pl.Float32: ("number", "real"),
    pl.String: ("text", "text"),
    pl.Boolean: ("boolean", "boolean"),
    pl.Date: ("date", "date"),
    pl.Datetime: ("timestamp", "timestamp"),
}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def load_duckdb(connection, frame, table):
    connection.register("given", frame.to_arrow())
    connection.execute(f"CREATE OR REPLACE TEMP TABLE {quoted(table)} AS FROM given")


def load_postgres(connection, frame, table):
    columns = ", ".join(
        f"{quoted(name)} {TYPES[dtype.base_type()][1]}"
        + "tz" * bool(getattr(dtype, "time_zone", None))
        for name, dtype in frame.schema.items()
    )
    connection.execute(f"DROP TABLE IF EXISTS pg_temp.{quoted(table)}")
    connection.execute(f"CREATE TEMP TABLE {quoted(table)} ({columns})")
    with connection.cursor().copy(f"COPY {quoted(table)} FROM STDIN") as copy:
        for row in frame.iter_rows():
            copy.write_row(row)


@pytest.fixture(scope="session", params=["duckdb", "postgres", "spark"])
def database(request, tmp_path_factory):
    dialect = request.param
    if dialect == "duckdb":
        connection, load = duckdb.connect(config={"threads": 1}), load_duckdb
    elif dialect == "spark":
        connection, load = SparkConnection(tmp_path_factory), SparkConnection.load
    elif dsn := os.environ.get("RARESELECT_TEST_POSTGRES"):
        connection, load = psycopg.connect(dsn, autocommit=True), load_postgres
    else:
        pytest.skip("RARESELECT_TEST_POSTGRES is not set")
    if dialect != "spark":  # which must be in UTC, as docs/sql.md says
        connection.execute(SESSION_ZONE)

    def check(model, frame, which="stepwise", table="accounts", tolerance=0.0):
        """The query gives each entity the results that scoring gives it."""
        load(connection, frame, table)
        result = "points" if which == "scorecard" else "score"
        scores = scores_of(model, frame)
        query = scoring_query(model, dialect, table, which)
        names = [
            name for name in ("id", "t") if name in scores and frame[name].dtype != pl.Datetime
        ]
        names.append(result)
        found = connection.execute(f"SELECT {', '.join(names)} FROM ({query}) q")
        expected = zip(*(scores[name].to_list() for name in names), strict=True)
        got, wanted = (
            sorted(rows, key=lambda row: (repr(row[:-1]), row[-1]))
            for rows in (found.fetchall(), expected)
        )
        assert [repr(row[:-1]) for row in got] == [repr(row[:-1]) for row in wanted]
        close = pytest.approx([row[-1] for row in wanted], rel=tolerance, abs=tolerance)
        assert [row[-1] for row in got] == close

    with connection:
        yield SimpleNamespace(dialect=dialect, check=check, load=load, connection=connection)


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
            kind, zone = TYPES[dtype.base_type()][0], getattr(dtype, "time_zone", None)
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
