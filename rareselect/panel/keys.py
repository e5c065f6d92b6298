"""The columns that place a row, and the 64-bit hashes of entities and rows.

A hash depends on values alone, never on their types or on the layout of the files.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from rareselect.config.data import Period
from rareselect.panel.periods import TimeFormat
from rareselect.source.values import Column, as_number, as_text, unnamed
from rareselect.stats.arrays import Ints
from rareselect.stats.hashing import Hashes, fnv1a, mix

# A key that has one of these names keeps it, as it did before the scores had such a column.
_GIVING_WAY = ("scaled_score", "reason_codes", "status", "model_id")


@dataclass(frozen=True)
class Keys:
    """The entity and time columns. `time_format` and `columns` say how training stored them."""

    entity: str | None = None
    time: str | None = None
    period: Period | None = None
    time_format: TimeFormat | None = None
    columns: tuple[Column, ...] = ()
    time_zone: str | None = None  # in which timestamps fall on their dates

    @property
    def names(self) -> list[str]:
        return [name for name in (self.entity, self.time) if name is not None]

    @property
    def is_panel(self) -> bool:
        return len(self.names) == 2

    def among(self, columns: Collection[str]) -> Self:
        """Return the keys without those that the data lacks."""
        entity, time = (name if name in columns else None for name in (self.entity, self.time))
        return replace(self, entity=entity, time=time)

    def beside(self, ours: Collection[str]) -> list[str]:
        """Return what the columns `ours` are called in a table that also has the keys."""
        names = []
        for name in ours:
            gives_way = name in _GIVING_WAY
            while gives_way and name in self.names:
                name += "_"
            names.append(name)
        return names

    def headings(self, ours: Collection[str]) -> dict[str, str]:
        """Return what each key is called in a table that has the columns `ours`.

        A `_` is added to a name until it clashes with no other.
        """
        names, ours = {key: key for key in self.names}, self.beside(ours)
        for key in names:
            while names[key] in ours or list(names.values()).count(names[key]) > 1:
                names[key] += "_"
        return names


def hash_entities(entities: pl.Series) -> Hashes:
    """Hash Int64 or String identifiers. 7 and "7" share a hash, and "007" has its own."""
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


def hash_contents(columns: Iterable[pl.Series], start: Hashes) -> Hashes:
    """Fold cleaned columns into hashes, for rows that have no entity and time to go by."""
    for values in columns:
        if values.dtype.is_numeric() or values.dtype == pl.Boolean:
            bits = (as_number(values).fill_null(np.inf).to_numpy() + 0.0).view(np.uint64)
        else:
            bits = hash_entities(as_text(values))
        start = mix(start ^ bits)
    return start


def with_number(hashes: Hashes, numbers: Ints) -> Hashes:
    return mix(hashes ^ numbers.astype(np.int64).view(np.uint64))


def block_of(hashes: Hashes, blocks: int) -> Ints:
    """Cut the hashes into ranges, so that the blocks in order are sorted however many there are."""
    return ((hashes >> np.uint64(32)) * np.uint64(blocks) >> np.uint64(32)).view(np.int64)
