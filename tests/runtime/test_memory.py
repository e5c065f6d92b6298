import gc
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rareselect.config.compute import ComputeConfig
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import local_engine
from rareselect.source.sides import Side, read_side_columns, write_side_values


@pytest.fixture
def spilled(tmp_path, monkeypatch):
    """Return a function that lists everything in the temporary directory."""
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return lambda: list(directory.rglob("*"))


@pytest.fixture(params=["disk", 10**9, 2000, 0])
def root(request, tmp_path):
    if request.param == "disk":
        yield str(tmp_path)
    else:
        with store.MemoryFolder(request.param) as folder:
            yield folder.location


def test_memory_behaves_as_a_disk_does(root):
    for name in ("a/one", "a/b/two", "ab", "a/*"):
        store.write_bytes(f"{root}/{name}", name.encode() * 200)
    assert store.names(root) == ["a", "ab"]
    assert store.names(f"{root}/a/") == ["*", "b", "one"]
    assert store.names(f"{root}/ab") == store.names(f"{root}/absent") == []
    assert store.exists(f"{root}/a/b") and not store.exists(f"{root}/a/o")
    before = store.stamps(f"{root}/a")
    assert set(before) == {"*", "b/two", "one"}
    store.write_bytes(f"{root}/a/one", b"")
    after = store.stamps(f"{root}/a")
    assert [name for name in before if before[name] != after[name]] == ["one"]
    assert store.read_bytes(f"{root}/a/one") == b""
    with pytest.raises(KeyError), store.writing(f"{root}/ab") as file:
        file.write(b"half" * 1000)
        raise KeyError
    store.remove(f"{root}/a")
    assert store.names(root) == ["ab"] and store.read_bytes(f"{root}/ab") == b"ab" * 200
    with pytest.raises(FileNotFoundError):
        store.read_bytes(f"{root}/a/one")


def test_parquet_and_copies_cross_between_stores(root, tmp_path):
    frame = pl.DataFrame({"x": range(5000), "text": ["a", None] * 2500})
    store.write_parquet(f"{root}/one.parquet", frame)
    store.copy(f"{root}/one.parquet", f"{tmp_path}/saved/two.parquet")
    store.copy(f"{tmp_path}/saved/two.parquet", f"{root}/three.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "saved/two.parquet"), frame)
    assert_frame_equal(store.read_parquet(f"{root}/three.parquet"), frame)


@pytest.mark.parametrize("parties", [3, 17])
def test_rows_are_exchanged_through_any_store(root, parties):
    post, rows = exchange.Exchange(f"{root}/post", parties, parties), np.arange(40)
    for sender in range(parties):
        post.send(sender, pl.DataFrame({"row": rows + 40 * sender}), rows % parties)
    with local_engine(ComputeConfig()) as engine:
        exchange.deliver(engine, post)
    expected = [row for row in range(40 * parties) if row % 40 % parties == 2]
    assert post.receive(2)["row"].to_list() == expected


def test_joined_columns_are_read_from_any_store(root):
    write_side_values(f"{root}/values", pl.DataFrame({"0": [5, 6], "1": ["x", "y"]}))
    exchange.save(f"{root}/places", pl.DataFrame({"place": [1, 1, 0]}))
    side = Side(f"{root}/values", f"{root}/places", ("number", "text"), 0, 3)
    assert dict(read_side_columns([side], ["text"], 3))["text"][0].to_pylist() == ["y", "y", "x"]


def test_only_what_passes_the_limit_reaches_the_disk(spilled):
    folder = store.MemoryFolder(1000)
    root = folder.location
    for _ in range(3):  # a file that is replaced gives its room back
        store.write_bytes(f"{root}/small", b"s" * 400)
    assert (folder.held_bytes, spilled()) == (400, [])
    with store.writing(f"{root}/large") as file:
        for k in range(50):
            file.write(bytes([k]) * 100)
            assert folder.held_bytes <= 1000
    assert folder.held_bytes == 400
    assert [path.stat().st_size for path in spilled() if path.is_file()] == [5000]
    assert store.read_bytes(f"{root}/large") == bytes(np.arange(50, dtype=np.uint8).repeat(100))
    del folder
    gc.collect()
    assert spilled() == [] and not store.exists(f"{root}/small")
    with pytest.raises(OSError, match="was closed"):
        store.write_bytes(f"{root}/late", b"x")


def test_threads_share_a_folder(spilled):
    def churn(k):
        store.write_bytes(f"{folder.location}/{k}/file", bytes([k]) * 300)
        store.write_bytes(f"{folder.location}/shared", bytes([k]) * 300)
        assert len(set(store.read_bytes(f"{folder.location}/shared"))) == 1
        assert store.read_bytes(f"{folder.location}/{k}/file") == bytes([k]) * 300
        store.remove(f"{folder.location}/{k}")

    with store.MemoryFolder(1000) as folder, ThreadPoolExecutor(8) as pool:
        list(pool.map(churn, range(200)))
        store.remove(folder.location)
        assert folder.held_bytes == 0 and not any(path.is_file() for path in spilled())


def test_a_pickle_keeps_the_files_and_their_locations():
    with store.MemoryFolder(10) as folder:
        files = {f"{folder.location}/a/held": b"12345", f"{folder.location}/spilled": b"x" * 99}
        for location, content in files.items():
            store.write_bytes(location, content)
        pickled = pickle.dumps(folder)
    with pickle.loads(pickled):
        assert {location: store.read_bytes(location) for location in files} == files


def test_no_task_leaves_its_rows_in_a_cycle(fit_default, panel):
    """The commands seldom collect cycles, so these would pile up from block to block."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        fit_default(panel, features={"lags": [1], "windows": [2]}).score(panel)
        gc.collect()
        held = gc.get_referents(*gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    tables = [each for each in held if isinstance(each, np.ndarray | pl.DataFrame | pl.Series)]
    assert [each.shape for each in tables if max(each.shape, default=0) > panel.height / 2] == []
