"""A real Spark on this machine, for the tests that RARESELECT_TEST_SPARK turns on."""

import os
import uuid
from contextlib import AbstractContextManager
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest


def spark_session(folders):
    """Start Spark once, on loopback alone. Opting in without pyspark or Java is a failure."""
    if not os.environ.get("RARESELECT_TEST_SPARK"):
        pytest.skip("RARESELECT_TEST_SPARK is not set")
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(folders.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
        return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


class SparkConnection(AbstractContextManager):
    """As much of a database connection as the `database` fixture uses."""

    def __init__(self, folders):
        self.session, self._folder = spark_session(folders), folders.mktemp("spark")

    def __exit__(self, *_):
        """The session is shared, and ends with the process."""

    def execute(self, query):
        rows = [tuple(row) for row in self.session.sql(query).collect()]
        return SimpleNamespace(fetchall=lambda: rows)

    def load(self, frame, table):
        path = str(self._folder / f"{uuid.uuid4().hex}.parquet")
        pq.write_table(frame.to_arrow(), path)
        self.session.read.parquet(path).createOrReplaceTempView(f"`{table}`")
