"""Delta tables give their live rows, however they are reached. Other formats are refused."""

import base64
import datetime as dt
import json
import shutil
import string
import struct
import sys
import uuid
import zlib
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, Field, write_deltalake
from polars.testing import assert_frame_equal

import rareselect
from rareselect.commands.init.starter import starter_pipeline
from rareselect.errors import DataError
from rareselect.source.dataset import open_source, plan_partitions
from rareselect.source.reader import read_partition
from tests.source.test_source import read, write
from tests.support import check_pipeline, score_files


@pytest.fixture
def table(tmp_path):
    """Has held x = 1 to 4. Now it holds 2 where k = 1, and 3 and 4 where k = 2."""
    root = tmp_path / "lake" / "cards"
    write_deltalake(root, pa.table({"x": [1, 2, 3, 4], "k": [1, 1, 2, 2]}), partition_by="k")
    DeltaTable(root).delete("x = 1")
    return root


def commit(root, *actions):
    log = root / "_delta_log" / f"{DeltaTable(root).version() + 1:020}.json"
    log.write_text("\n".join(map(json.dumps, actions)))


def allow(feature):
    features = {"readerFeatures": [feature], "writerFeatures": [feature]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


def first_action(root, kind):
    lines = (root / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    found = [action[kind] for action in map(json.loads, lines) if kind in action]
    return next(one for one in found if "k=1" not in one.get("path", ""))


@pytest.mark.parametrize(
    ("path", "live"),
    [
        *((path, [2, 3, 4]) for path in ("", "/", "/..", "/../..", "/*", "/**/*.parquet", "*")),
        *((path, [2]) for path in ("/k=1", "/k=1/*.parquet", "/../*/k=[1]")),
    ],
)
def test_every_path_gives_only_live_rows(table, path, live):
    assert read(f"{table}{path}") == {"x": live, "k": [1, 2, 2][: len(live)]}


def test_a_single_file_is_read_only_if_it_is_live(table):
    (live,) = (path for path in DeltaTable(table).file_uris() if "k=1" in path)
    (dead,) = (path for path in table.glob("k=1/*.parquet") if str(path) != live)
    assert read(live) == {"x": [2], "k": [1]}
    with pytest.raises(DataError, match=r"no live file of the Delta table .*cards. at version 1"):
        read(dead)


def test_links_and_odd_names_hide_no_table(table, tmp_path):
    (tmp_path / "whole").symlink_to(table)
    (tmp_path / "part").symlink_to(table / "k=1")
    assert read(tmp_path / "whole")["x"] == [2, 3, 4]
    with pytest.raises(DataError, match="by a link into the Delta table"):
        read(tmp_path / "part")
    assert read(shutil.copytree(table, tmp_path / "a [1]%20#"))["x"] == [2, 3, 4]


def test_a_log_that_starts_at_a_checkpoint(table):
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).delete("x = 3")
    (table / "_delta_log" / f"{0:020}.json").unlink()
    assert sorted(read(table)["x"]) == [2, 4]


def test_partition_values_keep_their_types(tmp_path):
    values = {
        "text": ["007", "a b%/=é", None],
        "day": [dt.date(2024, 1, 31), None, dt.date(1999, 1, 1)],
        "moment": [dt.datetime(2024, 1, 1, 3, 4, 5, 6, dt.UTC), None, None],
        "flag": [True, False, None],
        "rate": [Decimal("0.30"), Decimal("1.25"), None],
    }
    write_deltalake(tmp_path, pa.table({"x": [0, 1, 2], **values}), partition_by=list(values))
    expected = pl.DataFrame({"x": [0, 1, 2], **values, "rate": [0.3, 1.25, None]})
    assert_frame_equal(pl.DataFrame(read(tmp_path)).sort("x"), expected)


def test_a_column_that_no_file_has_yet_is_null(table):
    DeltaTable(table).alter.add_columns(Field("new", "double"))
    assert read(table)["new"] == [None] * 3


def test_an_absent_live_file_is_refused(table):
    next(table.glob("k=2/*.parquet")).unlink()
    for path in (table, table / "*/*.parquet"):
        with pytest.raises(DataError, match=r"k=2/.*which is absent"):
            read(path)


@pytest.mark.parametrize("damage", ["", '{"add": {"pa'])
def test_a_damaged_log_is_refused(table, damage):
    (table / "_delta_log" / f"{0:020}.json").write_text(damage)
    with pytest.raises(DataError, match="Cannot read the Delta table"):
        read(table)


def z85(data):
    """Delta's base 85 differs from Python's only in its alphabet."""
    pythons = string.digits + string.ascii_uppercase + string.ascii_lowercase
    deltas = string.digits + string.ascii_lowercase + string.ascii_uppercase
    alphabets = pythons + "!#$%&()*+-;<=>?@^_`{|}~", deltas + ".-:+=^!/*?&<>()[]{}@%$#"
    return base64.b85encode(data, pad=True).decode().translate(str.maketrans(*alphabets))


def delete_rows(root, added, rows, storage):
    """Commit a deletion vector as Delta's protocol spells it: one Roaring array of positions."""
    header = 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16
    bitmap = struct.pack(f"<IQIIIHHI{len(rows)}H", *header, *rows)
    vector = {"storageType": "i", "pathOrInlineDv": z85(bitmap)}
    if storage != "inline":
        name = uuid.UUID(int=2**100 + 7)
        vector = {"storageType": "u", "pathOrInlineDv": storage + z85(name.bytes), "offset": 1}
        content = struct.pack(f">BI{len(bitmap)}sI", 1, len(bitmap), bitmap, zlib.crc32(bitmap))
        (root / storage).mkdir(exist_ok=True)
        (root / storage / f"deletion_vector_{name}.bin").write_bytes(content)
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
    removed = {"path": added["path"], "dataChange": True}
    commit(root, {"remove": removed}, {"add": added | {"deletionVector": vector}})


@pytest.mark.parametrize("storage", ["inline", "", "ab"])
def test_deletion_vectors_are_applied(tmp_path, storage):
    root = tmp_path / "a b"
    rows = pa.table({"x": range(1000), "s": ["a", "b"] * 500, "k": ["é %2F"] * 1000})
    write_deltalake(root, rows, partition_by="k")
    (file,) = root.glob("*/*.parquet")
    pq.write_table(rows.drop("k"), file, row_group_size=100)
    commit(root, allow("deletionVectors"))
    assert len(read(root)["x"]) == 1000
    gone = [0, 7, *range(200, 300), *range(310, 390), 640]
    delete_rows(root, first_action(root, "add"), gone, storage)
    live, source = pl.DataFrame(rows).remove(pl.col("x").is_in(gone)), open_source([str(root)])
    assert source.rows == live.height
    for most in (30, 250, 1000):
        parts = plan_partitions(source, most)
        assert_frame_equal(pl.concat(read_partition(part, live.columns) for part in parts), live)
    picks = np.array([600, 0, 199, 198])
    assert_frame_equal(read_partition(parts[0], live.columns, picks), live[picks])


def test_an_absent_deletion_vector_is_refused(table):
    commit(table, allow("deletionVectors"))
    delete_rows(table, first_action(table, "add"), [0], "")
    assert len(read(table)["x"]) == 2
    next(table.glob("*.bin")).unlink()
    with pytest.raises(DataError, match="a deletion vector is absent or damaged"):
        read(table)


def test_a_period_whose_rows_are_all_deleted_is_not_the_latest(tmp_path, panel, fit_all):
    root, rows = tmp_path / "cards", panel.sort("t")
    write_deltalake(root, rows)
    commit(root, allow("deletionVectors"))
    gone = rows["t"].eq(10).arg_true().to_list()
    delete_rows(root, first_action(root, "add"), gone, "inline")
    score_files(fit_all(panel), root, tmp_path / "scores", start="latest")
    assert set(pl.read_parquet(tmp_path / "scores/*.parquet")["t"]) == {9}


def test_only_the_columns_of_the_schema_are_read(table):
    (file,) = table.glob("k=2/*.parquet")
    hidden = {"_row-commit-version-col-4f1c": [7, 8], "_change_type": ["insert", None]}
    pq.write_table(pa.table({"x": [3, 4], **hidden}), file)
    write(table / "_change_data/k=2/cdc.parquet", x=[9])
    assert read(table) == {"x": [2, 3, 4], "k": [1, 2, 2]}
    assert open_source([str(table)]).skipped == ()


def test_column_mapping_is_refused(tmp_path):
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path, pa.table({"x": [1]}), configuration=mapped)
    with pytest.raises(DataError, match="uses column mapping"):
        read(tmp_path)


def test_an_unknown_reader_feature_is_refused(table):
    commit(table, allow("rowShuffling"))
    with pytest.raises(DataError, match="rowShuffling"):
        read(table)


def test_a_shallow_clone_is_refused(table, tmp_path):
    commit(table, {"add": first_action(table, "add") | {"path": f"file://{tmp_path}/a.parquet"}})
    with pytest.raises(DataError, match="shallow clone"):
        read(table)


def test_the_missing_extra_is_named(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(DataError, match=r"rareselect\[delta\]"):
        read(table)


@pytest.mark.parametrize("path", ["", "/t", "/t/data", "/t/data/k=1/a.parquet", "/*/*/*/*.parquet"])
@pytest.mark.parametrize(
    ("name", "marker"),
    [("Iceberg", "metadata/00001-a.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_other_formats_are_refused_by_name(tmp_path, name, marker, path):
    write(tmp_path / "t/data/k=1/a.parquet", x=[1])
    (tmp_path / "t" / marker).parent.mkdir()
    (tmp_path / "t" / marker).write_text("{}")
    with pytest.raises(DataError, match=f'/t" is an? {name} table'):
        read(f"{tmp_path}{path}")


def test_a_plain_folder_named_metadata_is_no_table(tmp_path):
    write(tmp_path / "metadata/a.parquet", x=[1])
    assert read(tmp_path) == {"x": [1]}


def test_the_commands_read_a_table_at_its_version(tmp_path, panel, fit):
    root, file = tmp_path / "cards", tmp_path / "pipeline.toml"
    write_deltalake(root, panel.with_columns(event=1 - pl.col("event")), partition_by="t")
    write_deltalake(root, panel, partition_by="t", mode="overwrite")
    assert 'time = "t"' in starter_pipeline([str(root)])
    file.write_text(
        'data = {path = "cards", entity = "id", time = "t", event = "event"}\n'
        'split.by = "none"\nsample.non_event_rate = 1.0\nscorecard.enabled = false\n'
        'selection = {model = "linear", backward = false}\noutput.path = "run"'
    )
    assert f"{panel.height:,}" in check_pipeline(file)
    run = rareselect.run(file)
    assert_frame_equal(run.terms, fit(panel).terms)
    assert {(i["table"], i["version"]) for i in run.manifest["inputs"]} == {(str(root), 1)}
    score_files(run, root, tmp_path / "scores")
    scores = pl.read_parquet(tmp_path / "scores/*.parquet")
    assert_frame_equal(scores, run.score(panel), check_row_order=False)

    assert "panel" in rareselect.run(file).manifest["resumed"]
    DeltaTable(root).alter.set_table_description("The same files, at a new version")
    assert rareselect.run(file).manifest["resumed"] == []
