"""Every data file in a folder is read, listed as left out, or refused, on a disk or in a store."""

import json
import uuid

import fsspec
import polars as pl
import pytest

from rareselect.errors import DataError
from rareselect.runtime import store
from rareselect.source.dataset import open_source
from tests.source.test_source import read


@pytest.fixture(params=["disk", "store"])
def root(request, tmp_path):
    if request.param == "disk":
        yield str(tmp_path)
    else:
        yield (folder := f"memory:///{uuid.uuid4().hex}")
        fsspec.filesystem("memory").rm(folder, recursive=True)


def put(root, **files):
    for name, content in files.items():
        if isinstance(content, int):
            store.write_parquet(f"{root}/{name}", pl.DataFrame({"x": [content]}))
        else:
            store.write_bytes(f"{root}/{name}", content.encode())


def values(*paths):
    return sorted(read(*paths)["x"])


@pytest.mark.parametrize("name", ["_NULL_", "__NULL__", "__HIVE_DEFAULT_PARTITION__"])
def test_the_partition_of_null_keys_is_read(root, name):
    put(root, **{"east/a.parquet": 1, f"{name}/a.parquet": 2, f"west/{name}/a.parquet": 3})
    assert values(root) == values(f"{root}/**/*.parquet") == [1, 2, 3]


@pytest.mark.parametrize("file", ["a.parquet", "000000_0"])
def test_the_user_says_whether_another_hidden_folder_is_data(root, file):
    put(root, **{"east/a.parquet": 1, f"_other/{file}": 2})
    with pytest.raises(DataError, match=r'_other" holds Parquet files.*data\.path.*/\[!_\]\*'):
        read(root)
    assert values(root, f"{root}/_other") == [1, 2]
    assert values(f"{root}/[!_]*") == [1]


def test_working_folders_are_left_out_and_listed(root):
    aside = {"_temporary/0/a.parquet": 7, ".spark-staging-1/a.parquet": 8, "_a.parquet": 9}
    put(root, **{"a.parquet": 1, "_notes/why.txt": "No data.", "_SUCCESS": ""}, **aside)
    assert values(root) == [1]
    assert set(open_source([root]).skipped) == {f"{root}/{name}" for name in aside}


def part(write, attempt=1):
    return f"part-00000-tid-{write}-8a2f-{attempt}-c000.snappy.parquet"


def test_only_committed_files_are_read(root):
    files = {part(1): 1, part(2): 2, part(2, attempt=2): 3, part(3): 4, part(4): 5, "old.pq": 6}
    files |= {f"_started_{write}": "" for write in (1, 2, 3)}
    files["_committed_1"] = json.dumps({"added": [part(1)], "removed": []})
    files["_committed_2"] = json.dumps({"added": [part(2)], "removed": [part(1), "old.pq"]})
    put(folder := f"{root}/k=1", **files)
    assert values(root) == values(f"{root}/*/*.parquet") == [2, 5]  # 4's markers were cleared
    assert len(open_source([root]).skipped) == 4
    with pytest.raises(DataError, match="never committed"):
        read(f"{folder}/{part(3)}")
    put(folder, _committed_3='{"added": ["par')
    with pytest.raises(DataError, match=r"_committed_3.*damaged or unfinished"):
        read(root)


def test_only_the_finished_batches_of_a_stream_are_read(root):
    def batch(*numbers):
        entries = ({"path": f"s3a://moved/k=1/{k}.parquet", "action": "add"} for k in numbers)
        return "\n".join(["v1", *map(json.dumps, entries)])

    put(f"{root}/k=1", **{f"{k}.parquet": k for k in range(4)})
    put(f"{root}/_spark_metadata", **{"0": batch(0), "1.compact": batch(0, 1), "2": batch(2)})
    assert values(root) == values(f"{root}/k=1") == [0, 1, 2]
