"""Decoding partitions: the same values from every writer, type and choice of rows."""

import datetime as dt
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from rareselect.errors import DataError
from rareselect.source.dataset import open_source, plan_partitions
from rareselect.source.reader import read_partition
from rareselect.source.values import as_entity

PARQUET_TESTING = Path(__file__).parents[3] / "shared" / "data" / "parquet-testing"


def whole(path):
    (partition,) = plan_partitions(open_source([str(path)]), 10**9)
    return partition


def round_trip(folder, *arrays, **options):
    for i, array in enumerate(arrays):
        pq.write_table(pa.table({"x": array}), folder / f"{i}.parquet", **options)
    return read_partition(whole(folder), ["x"]).get_column("x")


def test_every_writer_gives_the_same_frame(tmp_path):
    frame = pl.DataFrame(
        {
            "account": [3, 1, 2],
            "x": [0.3, None, -1.5],
            "flag": [True, False, True],
            "region": ["n", None, "é"],
            "day": [dt.date(2024, 1, 31)] * 3,
            "at": [dt.datetime(2024, 1, 31, 8)] * 3,
        }
    )
    frame.cast({"region": pl.Categorical, "account": pl.UInt8}).write_parquet(tmp_path / "polars")
    pq.write_table(frame.to_arrow(), tmp_path / "arrow", compression="gzip", row_group_size=2)
    pandas = frame.to_pandas(date_as_object=True).astype({"region": "category", "at": "M8[ns]"})
    pandas.set_index("account").to_parquet(tmp_path / "pandas")
    query = "select * replace (x::decimal(9,2) as x, account::decimal(38,0) as account) from frame"
    duckdb.sql(query).write_parquet(str(tmp_path / "duckdb"))
    for path in tmp_path.iterdir():
        assert_frame_equal(read_partition(whole(path), frame.columns), frame, check_exact=True)


@pytest.mark.parametrize("max_rows", [70_001, 10**6])
def test_rows_come_in_the_order_asked(tmp_path, max_rows):
    pq.write_table(pa.table({"x": np.arange(150_000)}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": np.arange(150_000, 150_100)}), tmp_path / "b.parquet", 7)
    rng, start = np.random.default_rng(0), 0
    for partition in plan_partitions(open_source([str(tmp_path)]), max_rows):
        drawn = rng.integers(partition.rows, size=500)
        for rows in (drawn, np.sort(drawn), drawn[:0], np.array([partition.rows - 1, 0])):
            assert read_partition(partition, ["x"], rows)["x"].to_list() == list(start + rows)
        assert np.array_equal(
            read_partition(partition, ["x"])["x"], start + np.arange(partition.rows)
        )
        assert read_partition(partition, [], drawn[[0, 0, 1]]).height == 3
        start += partition.rows


def test_odd_names_stay_plain_names(tmp_path):
    names = ["*", "^a.*$", "a", "a.b", 'é "q"', "select"]
    table = pa.table({name: [i, -i] for i, name in enumerate(names)})
    pq.write_table(table, tmp_path / "a.parquet")
    frame = read_partition(whole(tmp_path), names[::-1], np.array([1, 0]))
    assert frame.columns == names[::-1]
    assert [frame.get_column(name).to_list() for name in names] == [[-i, i] for i in range(6)]


@pytest.mark.parametrize("stored", [pa.decimal128(9, 2), pa.decimal128(38, 18), pa.decimal32(9, 2)])
def test_decimals_give_the_nearest_float(tmp_path, stored):
    cents = range(-500, 500)
    array = pa.array([Decimal(i) / 100 for i in cents] + [None], stored)
    assert round_trip(tmp_path, array).to_list() == [i / 100 for i in cents] + [None]


@pytest.mark.parametrize(
    "array",
    [
        pa.array([2**64 - 1, 2**64 - 2, None], pa.uint64()),
        pa.array([10**30, 10**30 + 1, None], pa.decimal128(38, 0)),
        pa.array([b"one", b"\xff\x00", None]),
        pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes, None], pa.uuid()),
    ],
)
def test_wide_and_binary_identifiers_stay_distinct(tmp_path, array):
    entities = as_entity(round_trip(tmp_path, array), "x")
    assert (entities.dtype, entities.n_unique(), entities.null_count()) == (pl.String, 3, 1)


def test_int96_is_utc_and_reaches_far_dates(tmp_path):
    times = [dt.datetime(2024, 1, 1, tzinfo=dt.UTC), dt.datetime(9999, 12, 31, tzinfo=dt.UTC)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    assert round_trip(tmp_path, pa.array(times), **options).to_list() == times


def test_a_fixed_offset_is_read_as_local_time(tmp_path):
    series = round_trip(tmp_path, pa.array([0], pa.timestamp("ms", "+05:30")))
    assert series.to_list() == [dt.datetime(1970, 1, 1, 5, 30)]


def test_dates_and_timestamps_of_any_unit_unify(tmp_path):
    arrays = pa.array([1], pa.date32()), pa.array([1500], pa.timestamp("ns"))
    expected = [dt.datetime(1970, 1, 2), dt.datetime(1970, 1, 1, microsecond=1)]
    assert round_trip(tmp_path, *arrays).to_list() == expected


@pytest.mark.parametrize("rows", [None, np.array([999])])
def test_a_corrupt_page_names_the_file(tmp_path, rows):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": np.arange(1000.0)}), path, write_page_checksum=True)
    content = path.read_bytes()
    path.write_bytes(content[:200] + bytes(100) + content[300:])
    with pytest.raises(DataError, match=r"a\.parquet"):
        read_partition(whole(path), ["x"], rows)


def test_a_file_replaced_after_planning_is_refused(tmp_path):
    pq.write_table(pa.table({"x": [1, 2]}), tmp_path / "a.parquet")
    partition = whole(tmp_path)
    pq.write_table(pa.table({"x": [1, 2, 3]}), tmp_path / "a.parquet")
    with pytest.raises(DataError, match="changed during the run"):
        read_partition(partition, ["x"])


@pytest.mark.skipif(not PARQUET_TESTING.is_dir(), reason="needs apache/parquet-testing's files")
def test_flat_columns_of_parquet_testing_equal_pyarrow():
    for path in sorted(PARQUET_TESTING.glob("*.parquet")):
        source = open_source([str(path)])
        table = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        assert source.rows == table.num_rows
        partitions = plan_partitions(source, source.rows // 3 + 1)
        frames = [read_partition(partition, list(source.kinds)) for partition in partitions]
        for name, kind in source.kinds.items():
            found = pl.concat([frame.get_column(name) for frame in frames]).to_physical()
            expected = (
                table[name].cast("int64") if kind == "timestamp" else table[name]
            ).to_pylist()
            if kind == "number":
                expected = [None if value is None else float(value) for value in expected]
            np.testing.assert_equal(found.to_list(), expected, err_msg=f"{path.name}: {name}")


def test_binary_identifiers_match_their_text(tmp_path):
    identifier = uuid.UUID(int=2**100 + 171)
    assert round_trip(tmp_path, pa.array([identifier.bytes], pa.uuid()))[0] == str(identifier)
    values = pa.array(["é€😀".encode(), b"\xff", b"\xed\xa0\x80"])
    assert round_trip(tmp_path, values).to_list() == ["é€😀", "\\xff", "\\xeda080"]
