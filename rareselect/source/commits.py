"""Find the files that a writer's own records say are not part of the table.

Databricks marks each write to a folder with `_started_N` and then `_committed_N`, and Spark's
streams list their files in `_spark_metadata/`. Both leave the files of failed writes in place.
"""

import json
import os
import re
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import unquote

from rareselect.errors import DataError
from rareselect.source.listing import Listing, lineage

_TRANSACTION = re.compile(r"-tid-(\d+)-")
_COMMIT = re.compile(r"_committed_(\w+)")
_STREAM_LOG = "_spark_metadata"
_BATCH = re.compile(r"(\d+)(\.compact)?")
_REQUESTS_AT_ONCE = 8


def uncommitted(listing: Listing, files: Iterable[str]) -> set[str]:
    """Return those of the files that no write committed, or that a later write replaced."""
    below: dict[str, list[str]] = {}
    for file in files:
        for folder in lineage(os.path.dirname(file)):
            below.setdefault(folder, []).append(file)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE if listing.filesystem else 1) as pool:
        found = pool.map(partial(_uncommitted_in, listing), below, below.values())
        return {file for each in found for file in each}


def _uncommitted_in(listing: Listing, folder: str, below: list[str]) -> list[str]:
    if batches := listing.children(log := os.path.join(folder, _STREAM_LOG)):
        streamed = _streamed(listing, log, batches)
        return [file for file in below if os.path.basename(file) not in streamed]
    if not (own := [file for file in below if os.path.dirname(file) == folder]):
        return []
    names = set(listing.children(folder) or ())
    added: dict[str, set[str]] = {}
    removed: set[str] = set()
    for marker in filter(None, map(_COMMIT.fullmatch, names)):
        path = os.path.join(folder, marker[0])
        try:
            record = json.loads(listing.read(path))
            added[marker[1]] = set(record.get("added", ()))
            removed.update(record.get("removed", ()))
        except (ValueError, AttributeError, TypeError):
            raise _damaged(listing, path) from None

    def is_committed(name: str) -> bool:
        """The markers of old writes are cleared away, so a file with none is committed."""
        if not (found := _TRANSACTION.search(name)):
            return name not in removed
        if found[1] in added:
            return name in added[found[1]] and name not in removed
        return f"_started_{found[1]}" not in names and name not in removed

    return [file for file in own if not is_committed(os.path.basename(file))]


def _streamed(listing: Listing, log: str, names: Collection[str]) -> set[str]:
    """Name the files of a stream's finished batches. A compacted batch repeats all before it."""
    batches = list(filter(None, map(_BATCH.fullmatch, names)))
    first = max((int(batch[1]) for batch in batches if batch[2]), default=0)
    streamed: set[str] = set()
    for path in (os.path.join(log, batch[0]) for batch in batches if int(batch[1]) >= first):
        try:
            entries = map(json.loads, listing.read(path).splitlines()[1:])
            streamed.update(unquote(os.path.basename(entry["path"])) for entry in entries)
        except (ValueError, KeyError, TypeError):
            raise _damaged(listing, path) from None
    return streamed


def _damaged(listing: Listing, path: str) -> DataError:
    return DataError(
        f'"{listing.name(path)}" should list the files that a write committed, but it is damaged '
        "or unfinished. Run again when its writer has finished, or write the table again."
    )
