"""Databases that execute an exported query, and compare its results with those of scoring.

A test that takes the `database` fixture runs once in each of them. Outside this folder, get the
fixture by importing both `database` and `each_database`.

ZetaSQL takes seconds over a long query. So BigQuery's dialect is executed only by the tests that
are marked `zetasql`, unless RARESELECT_TEST_BIGQUERY is set.
"""

import os
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import duckdb
import polars as pl
import psycopg
import pyarrow.parquet as pq
import pytest
import sqlglot
from polars.testing import assert_frame_equal

import rareselect
from rareselect.runs.score import score_to_frame
from rareselect.sql.query import scoring_query
from tests.sql.spark import SparkConnection
from tests.sql.zetasql import ZetaSqlConnection
from tests.support import scores_of

# Far from UTC, so that a query which leans on the session's zone fails.
_ZONE = "Pacific/Auckland"
_POSTGRES_TYPES = {
    **dict.fromkeys((pl.Int8, pl.Int16, pl.Int32), "integer"),
    pl.Int64: "bigint",
    pl.Float64: "float8",
    pl.Float32: "real",
    pl.String: "text",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "timestamp",
    pl.Duration: "interval",
    pl.Time: "time",
}


_SCORES, _QUERIES = {}, {}


def scored_once(model, frame):
    """Score a frame, or recall its scores. Every database is compared with the same ones."""
    if (key := (model.model_dump_json(warnings=False), frame.serialize())) not in _SCORES:
        _SCORES[key] = scores_of(model, frame)
    return _SCORES[key]


def query_once(model, *arguments, **options):
    """Write a query, or recall it. DuckDB's tables and its Parquet files take the same one."""
    if (
        key := (model.model_dump_json(warnings=False), arguments, *options.items())
    ) not in _QUERIES:
        _QUERIES[key] = scoring_query(model, *arguments, **options)
    return _QUERIES[key]


@dataclass(frozen=True)
class Database:
    """`name` tells DuckDB's tables from its Parquet files. `load` takes a connection first."""

    name: str
    dialect: str
    connection: Any
    load: Any

    def rows(self, query, **tables):
        """Load each frame as a table of that name, and return the query's rows as tuples."""
        for table, frame in tables.items():
            self.load(self.connection, frame, table)
        return self.connection.execute(query).fetchall()

    def agrees(self, model, frame, joins=None, columns="all"):
        """Assert that the query of a run, or of a model, gives what scoring gives. Return that.

        `joins` has a frame for each joined table. Floats need agree only to 1e-9.
        """
        joins, names = joins or {}, {name: name for name in joins or ()}
        if isinstance(model, rareselect.Run):
            scores = model.score(frame, joins=joins or None)
            query = model.sql(self.dialect, "accounts", joins=names or None, columns=columns)
        else:
            scores = score_to_frame(model, frame, joins)
            query = scoring_query(model, self.dialect, "accounts", None, names, columns)
        returned = sqlglot.parse_one(query, self.dialect).named_selects
        rows = self.rows(query, accounts=frame, **joins)
        wanted = scores.select(returned)
        found = pl.DataFrame(rows, wanted.schema, orient="row")
        order = [name for name in returned if not wanted[name].dtype.is_nested()]
        assert_frame_equal(found.sort(order), wanted.sort(order), rel_tol=1e-9, abs_tol=1e-9)
        return scores

    def check(self, model, frame, which="stepwise", table="accounts", tolerance=0.0):
        """Assert that the query gives each row the score, or the points, that scoring gives it."""
        scores = scored_once(model, frame)
        query = query_once(model, self.dialect, table, which)
        names = [
            name for name in ("id", "t") if name in scores and frame[name].dtype != pl.Datetime
        ]
        names.append("points" if which == "scorecard" else "score")
        found = self.rows(f"SELECT {', '.join(names)} FROM ({query}) q", **{table: frame})
        expected = zip(*(scores[name].to_list() for name in names), strict=True)
        got, wanted = (
            sorted(rows, key=lambda row: (repr(row[:-1]), row[-1])) for rows in (found, expected)
        )
        assert [repr(row[:-1]) for row in got] == [repr(row[:-1]) for row in wanted]
        close = pytest.approx([row[-1] for row in wanted], rel=tolerance, abs=tolerance)
        assert [row[-1] for row in got] == close


@pytest.fixture(scope="session")
def each_database(tmp_path_factory):
    """Yield a function that connects to a database by its name, once in a session."""
    with ExitStack() as stack:
        yield cache(partial(_connect, stack, tmp_path_factory))


@pytest.fixture(params=["duckdb", "parquet", "postgres", "bigquery", "spark"])
def database(each_database, request):
    is_wanted = request.node.get_closest_marker("zetasql") or os.getenv("RARESELECT_TEST_BIGQUERY")
    if request.param == "bigquery" and not is_wanted:
        pytest.skip("RARESELECT_TEST_BIGQUERY is not set")
    return each_database(request.param)


def _connect(stack, folders, name):
    dialect = name
    if name == "duckdb":
        connection, load = duckdb.connect(config={"threads": 1}), _load_duckdb
    elif name == "parquet":
        dialect, connection = "duckdb", duckdb.connect(config={"threads": 1})
        load = partial(_load_parquet, folders.mktemp("parquet"))
    elif name == "bigquery":
        connection, load = ZetaSqlConnection(_ZONE), ZetaSqlConnection.load
    elif name == "spark":  # which must be in UTC, as docs/sql.md says
        connection, load = SparkConnection(folders), SparkConnection.load
    elif dsn := os.environ.get("RARESELECT_TEST_POSTGRES"):
        connection, load = psycopg.connect(dsn, autocommit=True), _load_postgres
    else:
        pytest.skip("RARESELECT_TEST_POSTGRES is not set")
    stack.enter_context(connection)
    if dialect in ("duckdb", "postgres"):
        connection.execute(f"SET TimeZone = '{_ZONE}'")
    return Database(name, dialect, connection, load)


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _load_duckdb(connection, frame, table):
    connection.register("given", frame.to_arrow())
    connection.execute(f"CREATE OR REPLACE TEMP TABLE {_quoted(table)} AS FROM given")


def _load_parquet(folder, connection, frame, table):
    """DuckDB simplifies a query by a file's statistics, in which Arrow does not count NaN."""
    pq.write_table(frame.to_arrow(), path := folder / f"{uuid.uuid4().hex}.parquet")
    connection.execute(f"CREATE OR REPLACE TEMP VIEW {_quoted(table)} AS FROM '{path}'")


def _load_postgres(connection, frame, table):
    columns = ", ".join(
        f"{_quoted(name)} {_POSTGRES_TYPES[dtype.base_type()]}"
        + "tz" * bool(getattr(dtype, "time_zone", None))
        for name, dtype in frame.schema.items()
    )
    connection.execute(f"DROP TABLE IF EXISTS pg_temp.{_quoted(table)}")
    connection.execute(f"CREATE TEMP TABLE {_quoted(table)} ({columns})")
    with connection.cursor().copy(f"COPY {_quoted(table)} FROM STDIN") as copy:
        for row in frame.iter_rows():
            copy.write_row(row)
