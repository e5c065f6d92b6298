"""The rows that a Delta table's deletion vector has removed from one of its files."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray


@dataclass(frozen=True)
class DeletedRows:
    """One bit for each row of a file, compressed because it travels with every task.

    It is false if no row is deleted. Everything above the reader counts only the live rows.
    """

    bits: bytes = b""

    @classmethod
    def of(cls, is_live: NDArray[np.bool_]) -> Self:
        """Take deltalake's mask, which may stop at the last deleted row."""
        return cls() if is_live.all() else cls(zlib.compress(np.packbits(~is_live).tobytes()))

    def __bool__(self) -> bool:
        return bool(self.bits)

    def live_group_rows(self, metadata: pq.FileMetaData) -> tuple[int, ...]:
        """Return the number of live rows in each of the file's row groups."""
        bounds = _group_bounds(metadata)
        if not self:
            return tuple(stop - start for start, stop in pairwise(bounds))
        is_live = self._is_live(bounds[-1])
        return tuple(int(is_live[start:stop].sum()) for start, stop in pairwise(bounds))

    def live_rows(
        self, batches: Iterable[pa.Table], metadata: pq.FileMetaData, groups: range
    ) -> Iterator[pa.Table]:
        """Filter the consecutive batches that were decoded from the row groups `groups`."""
        bounds = _group_bounds(metadata)
        is_live, start = self._is_live(bounds[groups.stop]), bounds[groups.start]
        for batch in batches:
            yield batch.filter(is_live[start : start + batch.num_rows])
            start += batch.num_rows

    def _is_live(self, rows: int) -> NDArray[np.bool_]:
        return np.unpackbits(np.frombuffer(zlib.decompress(self.bits), np.uint8), count=rows) == 0


def _group_bounds(metadata: pq.FileMetaData) -> list[int]:
    sizes = (metadata.row_group(k).num_rows for k in range(metadata.num_row_groups))
    return list(accumulate(sizes, initial=0))
