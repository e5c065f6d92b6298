"""One panel, as four libraries write it, gives one run."""

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect import InputError
from tests.runs.harness import real_render  # noqa: F401
from tests.support import score_files


def by_polars(frame, folder):
    frame.write_parquet(folder / "all.parquet")


def by_pyarrow(frame, folder):
    narrow = frame.cast({"id": pl.UInt16, "y": pl.Float16, "event": pl.Boolean})
    table = narrow.with_columns(pl.col("t").cast(pl.Datetime)).to_arrow()
    for number, (codec, part) in enumerate({"brotli": table[:900], "lz4": table[900:]}.items()):
        pq.write_table(
            part.select(part.column_names[:: 1 - 2 * number]),
            folder / f"{number}.parquet",
            compression=codec,
            row_group_size=400,
            use_deprecated_int96_timestamps=True,
            store_schema=False,
        )


def by_pandas(frame, folder):
    table = frame.to_pandas().astype({"kind": "category", "y": "Int8", "event": "float32"})
    table.set_index(["id", "t"]).to_parquet(folder / "all.parquet", compression="gzip")


def by_duckdb(frame, folder):
    with duckdb.connect() as database:
        database.register("given", frame.to_arrow())
        database.execute(
            "COPY (SELECT * REPLACE (x::DECIMAL(9, 3) AS x, id::INTEGER AS id, "
            "if(event = 1, 'Yes', 'no') AS event) FROM given) "
            f"TO '{folder}' (FORMAT parquet, COMPRESSION zstd, PARTITION_BY (t, kind))"
        )


@pytest.fixture(scope="module")
def written(panel, tmp_path_factory):
    def results(write, **data):
        folder, output = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("output")
        write(panel.with_columns(t=pl.date(2024, "t", 1)), folder)
        keys = {"entity": "id", "time": "t", "period": "month", "event": "event"}
        pipeline = {
            "data": {"path": str(folder), **keys, **data},
            "features": {"lags": [1], "ratios": [["x", "y"]]},
            "sample": {"non_event_rate": 0.5},
            "scorecard": {"max_terms": 1, "guide": "none"},
        }
        run = rareselect.run(pipeline, output=output / "run")
        score_files(run, folder, output / "scores")
        scores = pl.read_parquet(output / "scores/*.parquet").select("score", "points")
        drift = run.monitor(folder, output=output / "drift", max_psi=1)
        names = ("terms", "steps", "scorecard", "risk", "lift", "calibration", "metrics")
        tables = [getattr(run, name) for name in names]
        return run, [*tables, scores.sort("score", "points"), drift.stability.select("psi")]

    return results


@pytest.fixture(scope="module")
def expected(written):
    return written(by_polars)[1]


@pytest.mark.parametrize("write", [by_pyarrow, by_pandas, by_duckdb])
def test_every_writer_gives_the_same_run(written, expected, write):
    for table, wanted in zip(written(write)[1], expected, strict=True):
        assert_frame_equal(table, wanted, rel_tol=1e-9)


def test_a_pandas_period_is_not_taken_for_a_count_of_months(written):
    def write(frame, folder):
        table = frame.to_pandas()
        table.assign(t=table["t"].dt.to_period("D")).to_parquet(folder / "all.parquet")

    with pytest.raises(InputError, match=r'"t".*pandas Period.*to_timestamp'):
        written(write)


def test_a_missing_code_that_cannot_match_is_refused(fit, panel):
    with pytest.raises(InputError, match='"-999, -998" matches nothing'):
        fit(panel, data={"missing_codes": {"x": "-999, -998"}})
