"""The current version of a Delta table: its live files, their partitions and deleted rows."""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from rareselect.errors import DataError
from rareselect.runtime.retries import StoreError
from rareselect.source.deletions import DeletedRows

DELTA_LOG = "_delta_log"

# None of these changes what a live file means, unless `_require_plain_files` finds it in use.
_READABLE_FEATURES = frozenset(
    {"timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck", "variantType"}
    | {"columnMapping", "deletionVectors"}
)
_VECTOR_FILE = re.compile(r"/deletion_vector_[^/]+\.bin$")
_EXPORT = "Export its current version as plain Parquet."

PartitionValues = Mapping[str, str | None]


@dataclass(frozen=True)
class DeltaVersion:
    """One version of a table. `name` is fit to print and store, and `root` is its folder."""

    name: str
    number: int
    root: str = field(repr=False)
    schema: pa.Schema = field(repr=False, compare=False)


@dataclass(frozen=True)
class LiveFile:
    """What the log says of one file."""

    partition: PartitionValues
    deleted: DeletedRows


def read_delta_log(
    filesystem: Any, root: str, name: str
) -> tuple[DeltaVersion, dict[str, LiveFile]]:
    """Return a table's current version, and each of its live files by its path.

    deltalake is given a copy of the log and of the deletion vectors. So it needs no credentials
    of its own, and a table can be on any store that fsspec reaches.
    """
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise DataError(
            f'"{name}" is a Delta table, and reading one needs the deltalake package. '
            'Install it with: pip install "rareselect[delta]"'
        ) from None
    with tempfile.TemporaryDirectory(prefix="rareselect-") as copy:
        _copy_log(filesystem, f"{root}/{DELTA_LOG}", f"{copy}/{DELTA_LOG}")
        try:
            table = DeltaTable(copy)
            _require_plain_files(table, name)
            version = DeltaVersion(
                name, table.version(), root, pa.schema(table.schema().to_arrow())
            )
            actions = pa.table(table.get_add_actions())
            paths = [unquote(path) for path in actions["path"].to_pylist()]
            _require_own_files(paths, name)
            deleted = {}
            if "deletionVectors" in (table.protocol().reader_features or ()):
                _copy_vectors(filesystem, root, copy)
                deleted = _deleted_rows(table, os.path.basename(copy), set(paths))
        except StoreError:
            raise
        except (DeltaError, OSError, ValueError) as error:
            reason = str(error).replace(copy, name).strip().partition("\n")[0]
            raise DataError(f'Cannot read the Delta table "{name}": {reason}. {_EXPORT}') from error
    has_partitions = "partition" in actions.column_names
    partitions = actions["partition"].to_pylist() if has_partitions else [{}] * len(paths)
    return version, {
        f"{root}/{path}": LiveFile(
            {key: _as_text(value) for key, value in (values or {}).items()},
            deleted.get(path, DeletedRows()),
        )
        for path, values in zip(paths, partitions, strict=True)
    }


def _copy_log(filesystem: Any, log: str, target: str) -> None:
    """Copy the log from its last checkpoint on, which is all that the current version needs."""
    paths = {path.rpartition(f"{DELTA_LOG}/")[2]: path for path in filesystem.find(log)}
    try:
        first = f"{json.loads(filesystem.cat_file(paths['_last_checkpoint']))['version']:020}"
    except (KeyError, TypeError, ValueError):
        first = ""
    if not any(name.startswith(f"{first}.checkpoint.") for name in paths):
        first = ""
    needed = [
        name
        for name in paths
        if re.fullmatch(r"_sidecars/[^/]+|\d{20}[^/]*\.(json|parquet)", name) and name >= first
    ]
    os.makedirs(f"{target}/_sidecars")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: filesystem.get_file(paths[name], f"{target}/{name}"), needed))


def _require_plain_files(table: Any, name: str) -> None:
    """Refuse a table whose files can only be read with a feature that rareselect lacks."""
    features = {
        feature.removesuffix("-preview") for feature in table.protocol().reader_features or ()
    }
    if unknown := sorted(features - _READABLE_FEATURES):
        raise DataError(
            f'The Delta table "{name}" needs the reader feature {unknown[0]}, which rareselect '
            f"does not have. {_EXPORT}"
        )
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    if mode.lower() != "none":
        raise DataError(
            f'The Delta table "{name}" uses column mapping (delta.columnMapping.mode is "{mode}"), '
            f"so its files do not hold its columns' names. {_EXPORT}"
        )


def _require_own_files(paths: list[str], name: str) -> None:
    if outside := next((path for path in paths if re.match(r"/|\.\./|\w+:/", path)), None):
        raise DataError(
            f'The Delta table "{name}" is a shallow clone: its file "{os.path.basename(outside)}" '
            f"lies outside its folder. Name the table that it was cloned from. Or: {_EXPORT}"
        )


def _copy_vectors(filesystem: Any, root: str, target: str) -> None:
    """Copy the files that hold deletion vectors, which lie at the root or one folder below it."""

    def copy(path: str) -> None:
        local = target + path.removeprefix(root)
        os.makedirs(os.path.dirname(local), exist_ok=True)
        filesystem.get_file(path, local)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(copy, filter(_VECTOR_FILE.search, filesystem.find(root))))


def _deleted_rows(table: Any, folder: str, live: set[str]) -> dict[str, DeletedRows]:
    """Return the deleted rows of each file that has any, by its path below the table's `folder`."""
    deleted = {}
    try:
        for batch in map(pa.record_batch, table.deletion_vectors()):
            for url, mask in zip(batch["filepath"], batch["selection_vector"], strict=True):
                path = unquote(url.as_py().partition(f"/{folder}/")[2])
                deleted[path] = DeletedRows.of(mask.values.to_numpy(zero_copy_only=False))
    except MemoryError:
        raise
    except Exception as error:  # deltalake raises the plain class for some of its faults
        raise ValueError(f"a deletion vector is absent or damaged ({error})") from error
    if unknown := deleted.keys() - live:
        raise ValueError(f'a deletion vector is for "{min(unknown)}", which is not a live file')
    return deleted


def _as_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)
