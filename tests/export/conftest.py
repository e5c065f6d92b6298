"""Databases that run an exported query, and models written out by hand."""

import os
from types import SimpleNamespace

import duckdb
import polars as pl
import psycopg
import pytest
import sqlglot

from rareselect.export.query import scoring_query
from rareselect.features.definitions import columns_of
from rareselect.features.scales import Input
from rareselect.model.model import Keys, Model, Stepwise, Term
from rareselect.model.scoring import score_rows
from rareselect.panel.periods import time_format
from rareselect.source.values import Column
from rareselect.stats.isotonic import StepFunction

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


@pytest.fixture(scope="session", params=["duckdb", "postgres"])
def database(request):
    dialect = request.param
    if dialect == "duckdb":
        connection, load = duckdb.connect(config={"threads": 1}), load_duckdb
    elif dsn := os.environ.get("RARESELECT_TEST_POSTGRES"):
        connection, load = psycopg.connect(dsn, autocommit=True), load_postgres
    else:
        pytest.skip("RARESELECT_TEST_POSTGRES is not set")
    connection.execute(SESSION_ZONE)

    def check(model, frame, which="stepwise", table="accounts", tolerance=0.0):
        """The query gives each entity the results that scoring gives it."""
        load(connection, frame, table)
        result = "points" if which == "scorecard" else "score"
        scores = score_rows(model, {s.name: s for s in frame}, frame.height).scores
        query = scoring_query(model, dialect, table, which)
        names = [
            name for name in ("id", "t") if name in scores and frame[name].dtype != pl.Datetime
        ]
        names.append(result)
        found = connection.execute(f"SELECT {', '.join(map(quoted, names))} FROM ({query}) q")
        expected = zip(*(scores[name].to_list() for name in names), strict=True)
        got, wanted = (
            sorted(rows, key=lambda row: (repr(row[:-1]), row[-1]))
            for rows in (found.fetchall(), expected)
        )
        assert [repr(row[:-1]) for row in got] == [repr(row[:-1]) for row in wanted]
        close = pytest.approx([row[-1] for row in wanted], rel=tolerance, abs=tolerance)
        assert [row[-1] for row in got] == close

    with connection:
        yield SimpleNamespace(dialect=dialect, check=check, connection=connection)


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
        """A model of `id` and `t` whose score is a weighted sum of the features, unscaled."""

        def column(name):
            dtype, missing = frame.schema[name], (codes or {}).get(name, ())
            kind, zone = TYPES[dtype.base_type()][0], getattr(dtype, "time_zone", None)
            return Column(name, kind, missing, dtype == pl.Float32, zone)

        keys = Keys(
            entity="id",
            time="t",
            period=period,
            time_format=time_format(frame["t"], period),
            event="event",
            event_columns=(),
            horizon=1,
            recurring=False,
            key_columns=(column("id"), column("t")),
        )
        stepwise = Stepwise(
            kind="linear",
            inputs=tuple(Input(each.name, each, -12345.5) for each in features),
            terms=tuple(
                Term(factors=(each.name,), estimate=2.0**i) for i, each in enumerate(features)
            ),
            calibration=StepFunction((), (0.5,)),
        )
        levels = {f.sources[0].name: (f.text,) for f in features if f.kind == "level"}
        columns = {name: column(name) for name in columns_of(features)}
        return Model(
            keys=keys,
            columns=columns,
            levels=levels,
            complete=(),
            stepwise=stepwise,
            scorecard=None,
        )

    return build
