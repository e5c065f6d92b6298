"""Joins against DuckDB's, on files, in memory and in SQL."""

import datetime as dt

import polars as pl
import pytest
import sqlglot
from polars.testing import assert_frame_equal

import rareselect
from rareselect.panel.joins.files import join_files
from rareselect.runs.job import prepare
from rareselect.runtime.engine import local_engine
from rareselect.source.dataset import plan_partitions
from rareselect.source.reader import read_partition
from tests.joins.book import PIPELINE, make_book, prejoined, write_book


def joined_rows(pipeline, folder, *overrides, observe=None):
    """Return the panel with its joined columns, read in other partitions than were joined."""
    job = prepare(pipeline, overrides)
    with local_engine(job.pipeline.compute) as engine:
        joined = join_files(engine, job.source, job.tables, job.spec, str(folder))
    source = job.with_joined(joined).source
    partitions = plan_partitions(source, 700)
    return pl.concat(read_partition(p, list(source.columns), None, observe) for p in partitions)


@pytest.mark.parametrize(("seed", "delay", "memory"), [(1, 0, "4GB"), (2, 1, "1MB"), (3, 3, "1MB")])
def test_files_join_as_duckdb_joins_them(tmp_path, seed, delay, memory):
    panel, accounts, bureau = make_book(seed, accounts=700)
    accounts = accounts.with_columns((pl.col("income") + k).alias(f"w{k}") for k in range(3))
    pipeline, seen = write_book(tmp_path, panel, accounts, bureau, delay), []
    found = joined_rows(
        pipeline,
        tmp_path / "work",
        f"compute.memory_limit={memory}",
        observe=lambda _, batch: seen.extend([batch.num_rows] * ("score" in batch.column_names)),
    )
    assert_frame_equal(found, prejoined(panel, accounts, bureau, delay))
    assert 0.5 < found["score"].is_not_null().mean() < 0.95
    assert sum(seen) == panel.height


def test_keys_of_several_columns_match_whatever_their_width_or_padding(tmp_path):
    days = [dt.date(2024, 1, 1), dt.date(2024, 2, 1)] * 2
    panel = {"id": [1, 1, 2, 2], "t": days, "event": [0, 1, 0, 0], "customer": ["a", "a", "b ", ""]}
    table = pl.DataFrame(
        {
            "id": pl.Series([1.0, 2.0, 2.0, 9.0, 9.0]),
            "t": pl.Series([days[1], *days]).cast(pl.Datetime("ns")),
            "customer": [" a", "b", "", "z", "z"],
            "huge": pl.Series([2**64 - 1, 5, 6, 7, 8], dtype=pl.UInt64),
        }
    )
    pl.DataFrame(panel).write_parquet(tmp_path / "panel")
    table.write_parquet(tmp_path / "table.parquet")
    join = '[data.joins.a]\npath = "table.parquet"\non = ["id", "t", "customer"]'
    (tmp_path / "p.toml").write_text(PIPELINE + join)
    found = joined_rows(tmp_path / "p.toml", tmp_path / "work")
    assert found["huge"].to_list() == [None, 2**64 - 1, 5, None]


def test_the_model_is_that_of_the_joined_copy(book, tmp_path):
    book.joined.write_parquet(tmp_path / "panel")
    (tmp_path / "p.toml").write_text(PIPELINE)
    copy = rareselect.run(tmp_path / "p.toml", output=tmp_path / "run")
    assert {"income", "score", "lag(score, 1)"} <= set(copy.terms["term"])
    # Only the run that made the join can name the cause of the nulls.
    names = {"income is missing": "no row in accounts"}
    assert book.run.terms["term"].equals(copy.terms["term"].replace(names))
    assert_frame_equal(*(run.terms.select(pl.selectors.numeric()) for run in (book.run, copy)))
    assert_frame_equal(book.run.metrics, copy.metrics)
    shares = {name: join["matched"] for name, join in book.run.manifest["joins"].items()}
    assert shares == {
        "accounts": book.joined["income"].is_not_null().mean(),
        "bureau": book.joined["score"].is_not_null().mean(),
    }
    assert len(book.run.manifest["inputs"]) == 7


def test_frames_join_as_duckdb_joins_them(book):
    expected = book.run.score(book.joined)
    assert_frame_equal(book.run.score(book.panel, joins=book.tables), expected)
    lazy = {"bureau": book.tables["bureau"].lazy()}
    assert_frame_equal(book.run.score(book.joined.drop("score"), joins=lazy), expected)


def assert_query_scores(database, run, panel, tables, scores=None):
    # The query's own steps must not hide tables that have their names.
    names = dict(zip(tables, ("step1", "step_2"), strict=False))
    for name, frame in (("panel", panel), *((names[key], tables[key]) for key in tables)):
        database.load(database.connection, frame, name)
    query = run.sql(database.dialect, "panel", joins=names, columns="score")
    found = sorted(row[-1] for row in database.connection.execute(query).fetchall())
    scores = run.score(panel, joins=tables) if scores is None else scores
    assert found == pytest.approx(sorted(scores["score"]), abs=1e-9)


def test_the_query_joins_alike_and_adds_no_row(book, database):
    assert_query_scores(database, book.run, book.panel, book.tables)
    partly = book.joined.drop("score")
    assert_query_scores(database, book.run, partly, {"bureau": book.tables["bureau"]})


@pytest.fixture(scope="module", params=["%Y-%m-%dT%H:%M:%S+02:00", "%Y/%-m/%-d", "%Y%m%d", "%Y-%m"])
def with_text_times(book, tmp_path_factory, request):
    """A run on reports whose times are text, its tables, and the scores of the joined copy."""
    written, tmp_path = pl.col("reported").dt.strftime(request.param), tmp_path_factory.mktemp("t")
    bureau = (
        book.tables["bureau"]
        .drop_nulls()
        .filter(pl.struct("customer", written).is_first_distinct())
    )
    accounts, texts = book.tables["accounts"], bureau.with_columns(written)
    texts.write_parquet(tmp_path / "bureau.parquet")
    setting = f"data.joins.bureau.path={tmp_path / 'bureau.parquet'}"
    run = rareselect.run(book.pipeline, output=tmp_path / "run", overrides=[setting])
    tables = {"accounts": accounts, "bureau": texts}
    return run, tables, run.score(prejoined(book.panel, accounts, bureau))


def test_the_latest_report_of_a_period_wins_in_each_form_of_time(book, with_text_times):
    run, tables, expected = with_text_times
    assert_frame_equal(run.score(book.panel, joins=tables), expected)


def test_the_query_reads_each_form_of_time(book, database, with_text_times):
    run, tables, expected = with_text_times
    assert_query_scores(database, run, book.panel, tables, expected)


def test_a_report_of_a_weekend_counts_from_monday(fit_all, database, tmp_path):
    days = [dt.date(2024, 1, day) for day in (4, 5, 8, 9)]  # Thursday to Tuesday
    panel = pl.DataFrame({"id": range(60)}).join(pl.DataFrame({"t": days}), how="cross")
    panel = panel.with_columns(event=(pl.col("id") % 4 == 0) & (pl.col("t") > days[1]))
    table = pl.DataFrame({"id": range(60), "t": [dt.date(2024, 1, 6), dt.date(2024, 1, 7)] * 30})
    table = table.with_columns(value=pl.col("id") % 4)
    table.write_parquet(tmp_path / "table.parquet")
    joins = {"a": {"path": str(tmp_path / "table.parquet"), "on": "id", "time": "t"}}
    run = fit_all(
        panel, data={"period": "business_day", "horizon": 0, "joins": joins, "trust": ["value"]}
    )
    joined = panel.with_columns(value=pl.when(pl.col("t") > days[1]).then(pl.col("id") % 4))
    assert run.manifest["joins"]["a"]["matched"] == 0.5
    assert_frame_equal(run.score(panel, joins={"a": table}), run.score(joined))
    assert_query_scores(database, run, panel, {"a": table})


@pytest.mark.parametrize("dialect", ["spark", "bigquery", "snowflake"])
def test_the_query_parses_in_the_other_dialects(book, dialect):
    query = book.run.sql(dialect, "db.panel", joins={"accounts": "db.a", "bureau": "db.b"})
    (tree,) = sqlglot.parse(query, dialect)
    assert [join.side for join in tree.find_all(sqlglot.exp.Join)] == ["LEFT", "LEFT"]
    assert len(list(tree.find_all(sqlglot.exp.With))) == 1


def test_a_word_in_a_numeric_key_is_named(fit, panel, tmp_path):
    pl.DataFrame({"branch": ["1", "2", "N/A"], "size": [1, 2, 3]}).write_parquet(tmp_path / "b.pq")
    rows = panel.with_columns(branch=(pl.col("id") % 2 + 1).cast(pl.String))
    joins = {"b": {"path": str(tmp_path / "b.pq"), "on": "branch"}}
    with pytest.raises(rareselect.InputError, match=r"data\.joins\.b\.on: .*N/A"):
        fit(rows, data={"numeric": ["branch"], "joins": joins})
