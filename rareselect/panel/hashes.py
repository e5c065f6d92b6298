"""64-bit keys of entities and rows. They depend on values alone, never on types or layout."""

from collections.abc import Iterable

import numpy as np
import polars as pl
import pyarrow as pa

from rareselect.source.values import as_number, as_text, unnamed
from rareselect.stats.arrays import Ints
from rareselect.stats.hashing import Hashes, fnv1a, mix


def entity_keys(entities: pl.Series) -> Hashes:
    """Hash Int64 or String identifiers. 7 and "7" share a key; "007" has its own."""
    values = unnamed(entities)
    if values.dtype == pl.Int64:
        return mix(values.fill_null(0).to_numpy().view(np.uint64))
    values = values.fill_null("")
    text = values.to_arrow().cast(pa.large_string())
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    hashed = fnv1a(np.frombuffer(data or b"", np.uint8), bounds)
    numbers = values.cast(pl.Int64, strict=False)
    is_integer = (numbers.cast(pl.String) == values).fill_null(False).to_numpy()
    return mix(np.where(is_integer, numbers.fill_null(0).to_numpy().view(np.uint64), hashed))


def content_keys(columns: Iterable[pl.Series], start: Hashes) -> Hashes:
    """Fold cleaned columns into keys, for rows that have no entity and time to go by."""
    for values in columns:
        if values.dtype.is_numeric() or values.dtype == pl.Boolean:
            bits = (as_number(values).fill_null(np.inf).to_numpy() + 0.0).view(np.uint64)
        else:
            bits = entity_keys(as_text(values))
        start = mix(start ^ bits)
    return start


def with_number(keys: Hashes, numbers: Ints) -> Hashes:
    return mix(keys ^ numbers.astype(np.int64).view(np.uint64))


def bucket_of(keys: Hashes, buckets: int) -> Ints:
    """Cut the keys into ranges, so that the buckets in order are sorted however many there are."""
    return ((keys >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).view(np.int64)
