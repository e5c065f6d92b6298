"""What is asked of a store: few bytes, literal paths, deletes that happen, and whole files."""

import io
from itertools import count

import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from botocore.exceptions import ClientError
from deltalake import DeltaTable, write_deltalake
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.memory import MemoryFileSystem
from s3fs.errors import translate_boto_error

from rareselect.errors import DataError, PipelineError
from rareselect.runs.lock import LOCK
from rareselect.runs.output import claim
from rareselect.runtime import exchange, retries, store
from rareselect.source.dataset import open_source, plan_partitions
from rareselect.source.reader import read_partition
from tests.runs.harness import contents
from tests.runs.kill_publication import LAYOUT, NEW, OLD, stage
from tests.source.test_source import read
from tests.support import score_files


@pytest.fixture
def intercept(s3, monkeypatch):
    """Pass every S3 request of this process through `hook(send, method, arguments)`."""

    def install(hook):
        call = type(s3)._call_s3

        async def hooked(self, method, *extra, **arguments):
            return await hook(lambda: call(self, method, *extra, **arguments), method, arguments)

        monkeypatch.setattr(type(s3), "_call_s3", hooked)

    return install


def publish(folder, files):
    with claim(folder, LAYOUT) as output:
        stage(output, files)
        output.publish()


def test_only_the_columns_in_use_are_fetched(bucket, intercept):
    values = np.random.default_rng(0).random((40, 40_000))
    table, fetched = pa.table({f"c{k}": column for k, column in enumerate(values)}), []
    with store.writing(f"{bucket}/data/000000_0") as file:  # its first bytes must be looked at
        pq.write_table(table, file, row_group_size=20_000, use_dictionary=False)

    async def measure(send, method, _):
        response = await send()
        fetched.append(response["ContentLength"] if method == "get_object" else 0)
        return response

    intercept(measure)
    source, names = open_source([f"{bucket}/data"]), ["c1", "c20", "c38"]
    assert 0 < sum(fetched) < 70_000
    for rows in (None, np.array([5, 39_999])):
        fetched.clear()
        (partition,) = plan_partitions(source, 40_000)
        found = read_partition(partition, names, rows)
        assert found.equals(
            pl.DataFrame(table.select(names))[slice(None) if rows is None else rows]
        )
        assert 3 * values[0].nbytes < sum(fetched) < 3 * values[0].nbytes + 80_000


def test_a_small_file_is_fetched_in_one_request(bucket, intercept):
    rows, methods = pl.DataFrame({"a": [1, 2], "b": ["x", "y"]}), []
    exchange.save(f"{bucket}/small.arrow", rows)

    async def note(send, method, _):
        methods.append(method)
        return await send()

    intercept(note)
    assert exchange.load(f"{bucket}/small.arrow").equals(rows)
    assert methods.count("get_object") == 1


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_denied_delete_fails_the_job_and_seals_nothing(job, bucket, intercept, is_silent):
    stale = f"{bucket}/scores/scores-00007.parquet"
    for location in (stale, f"{bucket}/scores/_SUCCESS"):
        store.write_bytes(location, b"")

    async def deny(send, method, arguments):
        if not method.startswith("delete") or "'scores/scores-00007" not in str(arguments):
            return await send()
        if is_silent:
            return {}
        raise PermissionError("Access Denied")

    intercept(deny)
    with pytest.raises(OSError, match=r"did not delete .*scores-00007"):
        score_files(str(job.expected), job.data, f"{bucket}/scores")
    assert store.exists(stale) and not store.exists(f"{bucket}/scores/_SUCCESS")


@pytest.mark.parametrize("where", ["s3", "disk"])
def test_a_path_is_never_a_pattern(bucket, tmp_path, where):
    root = bucket if where == "s3" else str(tmp_path)
    store.write_bytes(f"{root}/sc1/theirs", b"kept")
    for files in (OLD, NEW):
        publish(f"{root}/s*[1]", files)
    assert contents(f"{root}/s*[1]") == NEW
    store.remove(f"{root}/s*[1]")
    assert store.names(root) == ["sc1"]
    assert contents(f"{root}/sc1") == {"theirs": b"kept"}


def test_a_damaged_lease_has_expired(bucket):
    store.write_bytes(f"{bucket}/{LOCK}", b"")
    publish(bucket, NEW)
    assert contents(bucket) == NEW


class LikeHdfs(ArrowFSWrapper):
    protocol = "likehdfs"

    def __init__(self, **options):
        super().__init__(pyarrow.fs.LocalFileSystem(), **options)


class NoCommit(MemoryFileSystem):
    protocol = "nocommit"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("nocommit://"))

    def _open(self, path, mode="rb", autocommit=True, **options):
        return super()._open(path, mode, **options) if autocommit else io.BytesIO()


@pytest.mark.parametrize("system", [LikeHdfs, NoCommit])
def test_a_store_without_commit_is_refused_at_the_start(job, tmp_path, system):
    fsspec.register_implementation(system.protocol, system, clobber=True)
    with pytest.raises(PipelineError, match=r"cannot make a file appear whole.*output\.path"):
        job.run(folder := f"{system.protocol}://{tmp_path}/run")
    assert store.names(folder) == []


def test_table_formats_on_s3(s3, bucket, tmp_path):
    write_deltalake(
        tmp_path, pa.table({"x": [1, 2, 3], "k": ["a b", "a b", "c"]}), partition_by="k"
    )
    DeltaTable(tmp_path).delete("x = 1")
    for file in (path for path in tmp_path.rglob("*") if path.is_file()):
        store.write_bytes(f"{bucket}/lake/t/{file.relative_to(tmp_path)}", file.read_bytes())
    for path in ("lake", "lake/t", "lake/t/*/*.parquet"):
        assert read(f"{bucket}/{path}") == {"x": [2, 3], "k": ["a b", "c"]}
    assert read(f"{bucket}/lake/t/k=a%20b")["x"] == [2]

    store.write_parquet(f"{bucket}/ice/data/a.parquet", pl.DataFrame({"x": [1]}))
    store.write_bytes(f"{bucket}/ice/metadata/v1.metadata.json", b"{}")
    for path in ("", "/ice/data/a.parquet", "/ice/data/*"):
        with pytest.raises(DataError, match="an Iceberg table"):
            read(bucket + path)


def failing(code, status):
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return translate_boto_error(ClientError(response, "GetObject"))


@pytest.mark.parametrize(("code", "status"), [("SlowDown", 503), ("500", 500), ("Other", 503)])
def test_a_busy_store_is_retried_and_then_is_no_fault_of_the_input(
    bucket, intercept, monkeypatch, code, status
):
    monkeypatch.setattr(retries, "_PAUSES", (0, 0))
    store.write_parquet(f"{bucket}/data/a.parquet", pl.DataFrame({"x": [1]}))
    requests, broken = count(), set()

    async def busy(send, method, _):
        if method in broken or next(requests) % 7 == 0:
            raise failing(code, status)
        return await send()

    intercept(busy)
    assert read(f"{bucket}/data") == read(f"{bucket}/data/a.parquet") == {"x": [1]}
    for method in ("get_object", "head_object", "list_objects_v2"):
        broken = {method}
        with pytest.raises(OSError, match="is busy or down"):  # which gives status 1
            read(f"{bucket}/data")


def test_results_are_published_to_a_busy_store(bucket, intercept, monkeypatch):
    monkeypatch.setattr(retries, "_PAUSES", (0,) * 6)
    requests = count()

    async def busy(send, *_):
        if next(requests) % 11 == 0:
            raise failing("InternalError", 500)
        return await send()

    intercept(busy)
    publish(bucket, NEW)
    assert contents(bucket) == NEW


def test_a_denied_read_is_refused_and_not_retried(bucket, intercept):
    store.write_parquet(f"{bucket}/a.parquet", pl.DataFrame({"x": [1]}))
    denied = []

    async def deny(send, method, _):
        if method != "get_object":
            return await send()
        denied.append(method)
        raise failing("AccessDenied", 403)

    intercept(deny)
    with pytest.raises(DataError, match="Check its permissions"):
        read(bucket)
    assert len(denied) == 1
