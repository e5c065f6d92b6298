"""View types and integers wider than Int64 give what their plain forms give, in every command."""

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.commands.init.starter import starter_pipeline
from tests.runs.harness import real_render  # noqa: F401
from tests.support import score_files

SMALL = ["compute.memory_limit=1MB"]
WIDE = pa.decimal128(38, 0)


def results(folder, table, *overrides, **options):
    """Run, score, evaluate and monitor a table that is kept in three files."""
    (folder / "data").mkdir(parents=True)
    for k, part in enumerate(table.to_batches(len(table) // 3 + 1)):
        pq.write_table(pa.table(part), folder / f"data/{k}.parquet", **options)
    data = [str(folder / "data")]
    pipeline = {
        "data": {"path": data, "entity": "id", "time": "t", "event": "event"},
        "split": {"by": "none"},
        "features": {"lags": [1], "interactions": 1},
        "sample": {"non_event_rate": 0.3},
        "selection": {"model": "linear", "threshold": 2.0},
        "scorecard": {"enabled": False},
    }
    run = rareselect.run(pipeline, output=folder / "run", overrides=[*overrides, *SMALL])
    score_files(run, data, folder / "scores", overrides=SMALL)
    drift = run.monitor(data, overrides=SMALL)
    assert len(list(folder.glob("scores/*.parquet"))) > 1
    scores = pl.from_arrow(pq.read_table(folder / "scores"))
    in_memory = run.score(pl.from_arrow(table).cast({pl.Binary: pl.String}))
    assert_frame_equal(in_memory.select("score"), scores.select("score"))
    query = f"SELECT score FROM ({run.sql('duckdb', 'accounts')}) ORDER BY score"
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("accounts", table)
        in_sql = [score for (score,) in database.execute(query).fetchall()]
    assert in_sql == pytest.approx(scores["score"].sort().to_list(), rel=1e-9, abs=1e-9)
    assert 'entity = "id"' in starter_pipeline(data)
    return {
        "terms": run.terms,
        "sample": pl.from_arrow(pq.read_table(folder / "run/sample.parquet")),
        "scores": scores.drop("model_id"),  # which says how the columns are read
        "metrics": run.evaluate(data, overrides=SMALL).metrics,
        "stability": drift.stability,
        "performance": drift.performance,
    }


@pytest.fixture(scope="module")
def panel(ragged):
    """Enough rows that the scores are written in several parts."""
    return ragged(entities=400)


def retyped(frame, **types):
    table = frame.to_arrow(compat_level=pl.CompatLevel.oldest())
    return table.cast(pa.schema((f.name, types.get(f.name, f.type)) for f in table.schema))


def test_view_types(tmp_path, panel):
    frame = panel.with_columns(id=pl.format("account number {}", "id"))
    found = results(tmp_path / "a", retyped(frame, id=pa.binary_view(), kind=pa.string_view()))
    assert any("kind" in term for term in found["terms"]["term"])
    for name, expected in results(tmp_path / "b", retyped(frame)).items():
        assert_frame_equal(found[name], expected)


@pytest.mark.parametrize(("stored", "start"), [(pa.uint64(), 2**63), (WIDE, 10**30)], ids=str)
def test_wide_integers(tmp_path, panel, stored, start):
    # Neighbouring ids and codes are one float64, so they must be told apart as integers.
    frame = panel.with_columns(
        id=pl.col("id").cast(pl.Int128) + start,
        kind=pl.col("kind").rank("dense").cast(pl.Int128) + start,
        x=(pl.col("x") * 1000 + 8000).cast(pl.Int128) * 2**50,
    ).cast({pl.Int128: pl.Decimal(38, 0)})
    wide = retyped(frame, id=stored, kind=stored, x=stored, t=stored, event=stored)
    plain = retyped(frame.cast({"id": pl.String, "kind": pl.String, "x": pl.Float64}))
    category = 'data.categorical=["kind"]'
    found = results(tmp_path / "a", wide, category, write_statistics=False)
    assert any(str(start + 2) in term for term in found["terms"]["term"])
    for name, expected in results(tmp_path / "b", plain, category).items():
        assert_frame_equal(found[name].cast(expected.schema), expected)
