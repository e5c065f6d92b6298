import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_series_equal

from rareselect.errors import DataError
from rareselect.panel.preview import Preview
from rareselect.runtime import store
from rareselect.source.dataset import open_data, plan_partitions
from rareselect.source.reader import long_text_bytes, read_partition

MOMENTS = [dt.datetime(2020, 1, 31, 23, 30), None, dt.datetime(1960, 7, 1)]
DECIMALS = [Decimal("0.30"), None, Decimal("-12.07")]


def polars_table():
    moments = pl.Series(MOMENTS, dtype=pl.Datetime("ns"))
    return pl.DataFrame(
        {
            "*": ["a long text, beyond twelve bytes", None, " b "],
            "^x$": [1.5, float("nan"), None],
            "category": pl.Series(["u", None, "v"], dtype=pl.Categorical),
            "enum": pl.Series(["v", "u", None], dtype=pl.Enum(["u", "v", "w"])),
            "decimal": DECIMALS,
            "narrow": pl.Series([0.7, None, 2], dtype=pl.Float32),
            "small": pl.Series([1, None, 3], dtype=pl.Int8),
            "unsigned": pl.Series([1, None, 3], dtype=pl.UInt64),
            "huge": pl.Series([2**64 - 1, None, 3], dtype=pl.UInt64),
            "null": [None] * 3,
            "no_text": pl.Series([None] * 3, dtype=pl.String),
            "flag": [True, None, False],
            "date": moments.dt.date(),
            "nanoseconds": (moments.cast(pl.Int64) + 1).cast(pl.Datetime("ns")),
            "zoned": moments.dt.replace_time_zone("Europe/Berlin"),
            "bytes": [b"ab", None, b"\xff"],
            "list": [[1], None, []],
            "struct": [{"a": 1}] * 3,
            "duration": [dt.timedelta(1)] * 3,
        }
    )


def pandas_table():
    moments = pd.to_datetime(MOMENTS).as_unit("ns")
    frame = pd.DataFrame(
        {
            "float": [0.5, np.nan, np.inf],
            "nullable": pd.array([1, None, 2**60 + 1], "Int64"),
            "narrow": pd.array([0.7, None, 2], "Float32"),
            "flag": pd.array([True, None, False], "boolean"),
            "text": ["a", None, "b"],
            "objects": np.array(["a", np.nan, "b"], object),
            "numbers": np.array([1, None, 2.5], object),
            "category": pd.Categorical(["u", None, "v"]),
            "codes": pd.Categorical([3, None, 1]),
            "decimal": DECIMALS,
            "null": [None] * 3,
            "zoned": moments.tz_localize("Asia/Tokyo"),
            "offset": moments.tz_localize("+05:30"),
            "seconds": moments.as_unit("s"),
            "day": [dt.date(2020, 1, 1), None, dt.date(2021, 1, 1)],
        }
    )
    frame.index = pd.MultiIndex.from_arrays([[7, 8, 9], list("xyz")], names=["id", None])
    return frame


def arrow_table():
    columns = [
        pa.array(["a", None, "b"], pa.string_view()),
        pa.array(["a", None, "b"]).dictionary_encode(),
        pa.array(np.array([0.5, 1, 2], np.float16)),
        pa.array([0, None, 86_400_000], pa.date64()),
        pa.array([10**30, None, 1], pa.decimal128(38, 0)),
        pa.array([b"0123456789abcdef", None, b"f" * 16], pa.uuid()),
        pa.array([1, 2, 3]),
        pa.array([4, 5, 6]),
    ]
    return pa.table(columns, ["view", "coded", "half", "day", "wide", "uuid", "twice", "twice"])


def read(source, name, size=2, rows=None, sent=False, observe=None):
    partitions = plan_partitions(source, size)
    partitions = pickle.loads(pickle.dumps(partitions)) if sent else partitions
    parts = [read_partition(p, [name], rows, observe).to_series().alias("") for p in partitions]
    return pl.concat(parts)


@pytest.mark.parametrize("height", [3, 0])
@pytest.mark.parametrize(
    ("make", "write"),
    [
        (polars_table, pl.DataFrame.write_parquet),
        (pandas_table, pd.DataFrame.to_parquet),
        (arrow_table, pq.write_table),
    ],
)
def test_a_frame_reads_as_its_parquet_file_does(tmp_path, make, write, height):
    table, path = make()[:height], tmp_path / "table.parquet"
    write(table, path)
    frame, file = open_data(table, str(path)), open_data(path)
    assert frame.is_frame and not file.is_frame and frame.rows == height
    assert list(frame.columns) == list(file.columns)
    assert frame.unusable.keys() == file.unusable.keys()
    for name, column in file.columns.items():
        if column.dtype is None:
            continue
        assert frame.columns[name] == column
        for how in ({}, {"sent": True}, {"size": 3, "rows": np.array([2, 0, 1])}) if height else ():
            assert_series_equal(read(frame, name, **how), read(file, name, **how), check_exact=True)


def test_wide_integers_keep_every_digit():
    values = {"small": [1, None], "wide": [2**100 + 1, None]}
    polars = pl.DataFrame(values, dict.fromkeys(values, pl.Int128))
    for table in (polars, store.portable(polars), pd.DataFrame(values, dtype=object)):
        source = open_data(table)
        assert [column.dtype for column in source.columns.values()] == [pl.Int64, pl.Int128]
        assert {name: read(source, name).to_list() for name in values} == values
    longest = open_data(pl.DataFrame({"id": [2**127 - 1]}, {"id": pl.Int128}))
    assert read(longest, "id").to_list() == [str(2**127 - 1)]


def test_what_only_pandas_has():
    months = pd.period_range("2020-01", periods=2, freq="M")
    frame = pd.DataFrame(
        {
            0: months,
            "coded": pd.Categorical(months),
            "band": pd.cut([1, 9], [0, 5, 10]),
            "sparse": pd.arrays.SparseArray([0, 2]),
            "complex": [1j, 2j],
        },
        pd.RangeIndex(2, name="row"),
    )
    source, starts = open_data(frame), [dt.datetime(2020, 1, 1), dt.datetime(2020, 2, 1)]
    assert {name: read(source, name).to_list() for name in source.kinds} == {
        "0": starts,
        "coded": starts,
        "band": ["(0, 5]", "(5, 10]"],
        "sparse": [0, 2],
        "row": [0, 1],
    }
    assert list(source.unusable) == ["complex"]
    assert read(open_data(pa.table({"m": pa.array(months)})), "m").to_list() == starts
    with pytest.raises(DataError, match="named twice"):
        open_data(pd.DataFrame([[1, 2]], columns=[1, "1"])).require(["1"])


def test_a_mixed_column_is_refused_only_when_it_is_read():
    columns = {"mixed": [1, "?", None], "odd": [1, {}, 2], "dates": [MOMENTS[0], 20200131, None]}
    source = open_data(pd.DataFrame(columns | {"x": [1, 2, 3]}))
    assert read(source, "x").to_list() == [1, 2, 3]
    for name in columns:
        with pytest.raises(DataError, match=f'"{name}" must hold values of one type'):
            read(source, name)
    assert read(source.spelling(["mixed"]), "mixed").to_list() == ["1", "?", None]


def test_each_form_of_a_table_is_taken():
    frame = pl.DataFrame({"x": [1, 2]})
    batch = frame.to_arrow().to_batches()[0]
    for data in (frame.lazy(), batch, frame.to_dicts(), {"x": [1, 2]}, frame["x"]):
        assert read(open_data(data), "x").to_list() == [1, 2]


@pytest.mark.parametrize(
    "data",
    [None, 5, b"x", object(), [], {"x": [1], "y": [1, 2]}, pl.LazyFrame({"x": [1]}).select("y")],
)
def test_anything_else_is_refused(data):
    with pytest.raises(DataError) as refusal:
        open_data(data)
    assert "\n" not in str(refusal.value)


@pytest.fixture(scope="module")
def long():
    text = pl.format("an identifier that is long: {}", pl.col("x"))
    frame = pl.DataFrame({"x": np.arange(150_000)})
    return frame.with_columns(text=text, coded=text.cast(pl.Categorical), long=pl.lit("y" * 500))


def test_a_long_frame_is_divided_without_copies(long):
    source, seen = open_data(long), []
    for size in (10_000, 140_000):
        assert_series_equal(read(source, "x", size), long["x"], check_names=False)
    second = plan_partitions(source, 70_000)[1]
    assert np.shares_memory(read_partition(second, ["x"])["x"].to_numpy(), long["x"].to_numpy())
    taken = read_partition(second, ["text"], np.array([5]), lambda *batch: seen.append(batch))
    assert taken["text"][0] == long["text"][2**16 + 5]
    assert [(start, rows.num_rows) for start, rows in seen] == [(0, second.rows)]
    assert 500 <= long_text_bytes(source, long.columns) < 520
    assert len(Preview.of(source).scattered(["coded"], 1000)["coded"]) == pytest.approx(1000, 0.2)


def test_a_partition_pickles_only_its_own_rows(long):
    partition = plan_partitions(open_data(long.drop("long")), 1000)[7]
    assert len(pickle.dumps(partition)) < 120 * partition.rows


def test_the_version_follows_the_contents():
    def version(frame):
        return open_data(frame).files[0].version

    frame = polars_table()
    assert version(frame) == version(polars_table())
    changed = frame.clone()
    changed[2, "small"] = 4
    others = [changed, frame.reverse(), frame.head(2), frame.rename({"flag": "other"})]
    assert len({version(each) for each in [frame, *others]}) == 5
    assert [(f["path"], f["rows"]) for f in open_data(frame, "mine").fingerprints] == [("mine", 3)]
