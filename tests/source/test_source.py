"""Finding files, settling their columns and planning partitions."""

import gc
import json
import pickle

import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rareselect.errors import DataError
from rareselect.source.dataset import open_source, plan_partitions
from rareselect.source.files import without_credentials
from rareselect.source.reader import read_partition


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def read(*paths):
    source = open_source([str(path) for path in paths])
    frames = [
        read_partition(partition, list(source.kinds)) for partition in plan_partitions(source, 2)
    ]
    return pl.concat(frames).to_dict(as_series=False)


def test_a_spark_folder_gives_its_data_files_only(tmp_path):
    root = tmp_path / "_exports" / "cards [old]"
    write(root / "part-0.snappy.parquet", x=[1, 2])
    write(root / "part-1.snappy.parquet", x=pa.array([], pa.string()))
    write(root / "sub" / "000000_0", x=[3])
    write(root / "_temporary" / "part-9.parquet", x=[9])
    for name in ("_SUCCESS", ".part-0.snappy.parquet.crc", "README.md"):
        (root / name).write_text("not data")
    assert read(root) == {"x": [1, 2, 3]}
    assert open_source([str(root)]).skipped == (
        str(root / "README.md"),
        str(root / "_temporary" / "part-9.parquet"),
    )


def test_each_file_is_read_once_and_linked_folders_are_followed(tmp_path):
    write(tmp_path / "data" / "a.parquet", x=[1])
    write(tmp_path / "elsewhere" / "b.parquet", x=[2])
    (tmp_path / "data" / "link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data" / "loop").symlink_to(tmp_path / "data")
    assert read(tmp_path / "data") == {"x": [1, 2]}
    assert read(tmp_path / "elsewhere", tmp_path / "data", tmp_path / "*/*.parquet") == {
        "x": [1, 2]
    }


@pytest.mark.parametrize("pattern", ["", "*", "*/*.parquet", "**/*.parquet"])
def test_hive_keys_are_text_as_written(tmp_path, pattern):
    for i, key in enumerate(["007", "__HIVE_DEFAULT_PARTITION__", "a%2Fb%20c"]):
        write(tmp_path / f"key={key}" / "p.parquet", x=[i])
    write(tmp_path / "_temporary" / "p.parquet", x=[9])
    assert read(tmp_path / pattern) == {"x": [0, 1, 2], "key": ["007", None, "a/b c"]}
    assert open_source([str(tmp_path / pattern)]).hive == {"key"}


def test_a_column_in_the_file_wins_over_the_folder(tmp_path):
    write(tmp_path / "month=1" / "p.parquet", x=[1], month=[11])
    write(tmp_path / "month=2" / "p.parquet", x=[2])
    assert read(tmp_path) == {"x": [1, 2], "month": [11, 2]}
    assert not open_source([str(tmp_path)]).hive


def test_files_that_differ_are_unified(tmp_path):
    nothing = pa.array([None], pa.float64())
    small, narrow = pa.array([1], pa.int8()), pa.array([0.5], pa.float32())
    write(tmp_path / "a.parquet", i=small, f=narrow, n=[1], s=nothing, b=[None])
    write(tmp_path / "b.parquet", b=[True], s=["u"], n=[0.5], f=narrow, i=[2**40], added=[7])
    source = open_source([str(tmp_path)])
    expected = pl.DataFrame(
        {
            "i": [1, 2**40],
            "f": pl.Series([0.5, 0.5], dtype=pl.Float32),
            "n": [1.0, 0.5],
            "s": [None, "u"],
            "b": [None, True],
            "added": [None, 7],
        }
    )
    assert read(tmp_path) == expected.to_dict(as_series=False)
    for partition in plan_partitions(source, 1):
        assert read_partition(partition, expected.columns).schema == expected.schema


@pytest.mark.parametrize("second", [{"x": ["one"]}, {"x": [[1]]}, {"X": [1]}])
def test_a_conflict_names_both_files_but_only_when_the_column_is_wanted(tmp_path, second):
    write(tmp_path / "a.parquet", x=[1], y=[1])
    write(tmp_path / "b.parquet", **second, y=[2])
    source = open_source([str(tmp_path)])
    (partition,) = plan_partitions(source, 10)
    assert read_partition(partition, ["y"]).height == 2
    assert "x" in source.kinds
    with pytest.raises(DataError, match=r'"x".*a\.parquet.*b\.parquet'):
        source.require(["x"])
    with pytest.raises(DataError, match=r"data\.exclude"):
        read_partition(partition, ["x"])


def test_nested_and_binary_columns_are_unusable(tmp_path):
    write(tmp_path / "a.parquet", balance=[1], tags=[[1]], box=[{"a": 1}], blob=[b"\xff"])
    source = open_source([str(tmp_path)])
    assert source.kinds == {"balance": "integer"}
    assert set(source.unusable) == {"tags", "box", "blob"}
    source.require(["blob"])
    with pytest.raises(DataError, match="of type list"):
        source.require(["tags"])
    with pytest.raises(DataError, match='Did you mean "balance"'):
        source.require(["balanse"])


def test_pandas_indexes(tmp_path):
    pd.DataFrame({"x": [1, 2, 3]}, index=[5, 3, 9]).to_parquet(tmp_path / "unnamed.parquet")
    assert read(tmp_path / "unnamed.parquet") == {"x": [1, 2, 3]}
    ranged = pd.DataFrame({"x": [1, 2]}, index=pd.RangeIndex(2, name="account"))
    ranged.to_parquet(tmp_path / "range.parquet")
    assert "index=True" in open_source([str(tmp_path / "range.parquet")]).unusable["account"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"x,y\n1,2\n", r"a\.csv.*scan_csv"),
        ("a.parquet", b"x,y\n1,2\n3,4\n5,6\n", r"a\.parquet.*CSV"),
        ("a.parquet", b"", r"a\.parquet.*truncated"),
        ("a.parquet", b"PAR1" + bytes(50), r"a\.parquet.*truncated"),
        ("a.parquet", b"PAR1" + bytes(50) + b"PAR1", r"a\.parquet"),
    ],
)
def test_other_files_are_refused_by_name(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(DataError, match=message):
            open_source([str(path)])


def test_every_path_must_hold_data(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    with pytest.raises(DataError, match=r"no Parquet file.*absent"):
        open_source([str(tmp_path), str(tmp_path / "absent")])


def test_a_delta_table_is_refused(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta table"):
        open_source([str(tmp_path)])


@pytest.mark.parametrize("pattern", ["", "/", "/*/*.parquet"])
def test_urls_are_read_through_fsspec(tmp_path, pattern):
    root = f"memory://{tmp_path.name}"
    for name in ("k=1/p.parquet", "k=2/p.parquet", "_temporary/p.parquet"):
        with fsspec.open(f"{root}/{name}", "wb") as file:
            pq.write_table(pa.table({"x": [1]}), file)
    assert read(root + pattern) == {"x": [1, 1], "k": ["1", "2"]}
    first = json.loads(json.dumps(open_source([root + pattern]).fingerprints))[0]
    assert (first["path"], first["rows"]) == (f"{root}/k=1/p.parquet", 1)


def test_credentials_are_removed_from_names():
    assert without_credentials("x://me:p@ss@host/a.parquet?sig=a/b") == "x://host/a.parquet"


@pytest.mark.parametrize("max_rows", [1, 7, 30, 64, 1000])
def test_pieces_cover_the_rows_in_order(tmp_path, max_rows):
    for i, group in enumerate([100, 9, 33]):
        table = pa.table({"x": range(100 * i, 100 * i + 100)})
        pq.write_table(table, tmp_path / f"{i}.parquet", row_group_size=group)
    partitions = pickle.loads(pickle.dumps(plan_partitions(open_source([str(tmp_path)]), max_rows)))
    assert all(0 < partition.rows <= max_rows for partition in partitions)
    assert len(partitions) <= 2 * 300 // max_rows + 1
    assert [x for partition in partitions for x in read_partition(partition, ["x"])["x"]] == list(
        range(300)
    )


def test_no_footer_waits_for_the_garbage_collector(tmp_path):
    """Thousands of wide footers would fill the memory before it ran."""
    pl.DataFrame({"x": [1.0, 2.0], "text": ["a", "b"]}).write_parquet(tmp_path / "rows.parquet")
    gc.collect()
    gc.disable()
    try:
        (partition,) = plan_partitions(open_source([str(tmp_path)]), 10)
        read_partition(partition, ["x", "text"], np.array([1]))
        held = [each for each in gc.get_objects() if type(each) is pq.FileMetaData]
    finally:
        gc.enable()
    assert not held
