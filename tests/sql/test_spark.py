"""A panel that a real Spark wrote is read whole, and Spark scores it as `score` does."""

import datetime as dt

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.source.dataset import open_source, plan_partitions
from rareselect.source.reader import read_partition
from tests.sql.spark import SparkConnection
from tests.support import score_files

_WAREHOUSE_TYPES = """
SELECT CAST(id AS DECIMAL(38, 0)) + 100000000000000000000 AS id, MAKE_DATE(2024, t, 1) AS month,
    CAST(event AS TINYINT) AS event, CAST(x AS FLOAT) AS x, CAST(y / 10 AS DECIMAL(9, 2)) AS y,
    kind, MAKE_TIMESTAMP(2023, t, 2, 3, 4, 5) AS seen
FROM given
"""


@pytest.mark.parametrize("legacy", ["false", "true"])
def test_from_a_spark_table_and_back(tmp_path_factory, tmp_path, panel, legacy):
    spark, data = SparkConnection(tmp_path_factory), str(tmp_path / "data")
    panel = panel.with_columns(pl.col("kind").replace({"b": "b: 5%/é", "c": None}))
    spark.load(panel, "given")
    spark.execute(f"SET spark.sql.parquet.writeLegacyFormat = {legacy}")
    spark.session.sql(_WAREHOUSE_TYPES).write.partitionBy("month", "kind").parquet(data)

    expected = panel.select(
        id=pl.col("id").cast(pl.Int128) + 10**20,
        event="event",
        x=pl.col("x").cast(pl.Float32),
        y=pl.col("y").replace_strict({float(k): k / 10 for k in range(9)}, default=None),
        seen=pl.datetime(2023, "t", 2, 3, 4, 5, time_zone=str(dt.UTC)),
        month=pl.date(2024, "t", 1).cast(pl.String),
        kind="kind",
    )
    source = open_source([data])
    found = pl.concat(read_partition(p, list(source.kinds)) for p in plan_partitions(source, 999))
    assert_frame_equal(found, expected, check_row_order=False, check_exact=True)

    keys = {"entity": "id", "time": "month", "period": "month", "event": "event"}
    pipeline = {
        "data": {"path": data, **keys},
        "features": {"lags": [1], "windows": [3], "carry_forward": True, "derived": {"z": "x * y"}},
        "selection": {"threshold": 1.0, "max_terms": 8},
        "scorecard": {"max_terms": 3, "time_limit": 2},
    }
    run = rareselect.run(pipeline, output=tmp_path / "run")
    assert run.manifest["rows"]["read"] == panel.height
    score_files(run, data, tmp_path / "scores")
    scores = pl.read_parquet(tmp_path / "scores/*.parquet").sort("id", "month")
    # Spark takes the folders' text for dates, and the model was fitted to the text.
    table = spark.session.read.parquet(data)
    table.createOrReplaceTempView("accounts")
    for model, column in (("scorecard", "points"), ("stepwise", "score")):
        query = f"SELECT {column} FROM ({run.sql('spark', 'accounts', model)}) ORDER BY id, month"
        values = [value for (value,) in spark.execute(query).fetchall()]
        assert values == pytest.approx(scores[column].to_list(), rel=1e-9, abs=1e-9)
