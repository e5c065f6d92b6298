"""How one memory limit becomes the size of every partition of work.

Sizes follow from the limit alone, never from the number of workers, so that adding workers
cannot change the order of any sum.
"""

from dataclasses import dataclass

MEGABYTE = 10**6
LIBRARY_BYTES = 450 * MEGABYTE  # the interpreter with Polars, Arrow, SciPy and SCIP loaded
_LARGEST_TASK = 256 * MEGABYTE


@dataclass(frozen=True)
class MemoryBudget:
    """Half of the usable memory goes to running tasks, and a quarter each to the chunks that
    stay in memory and to the candidates' running sums."""

    limit: int

    @classmethod
    def with_resident(cls, resident: int) -> "MemoryBudget":
        """The smallest budget that keeps so many bytes in memory."""
        return cls(min(4 * resident + LIBRARY_BYTES, 16 * resident))

    @property
    def usable(self) -> int:
        return max(self.limit - LIBRARY_BYTES, self.limit // 4)

    @property
    def task(self) -> int:
        """Bytes that one task may hold."""
        return min(self.usable // 4, _LARGEST_TASK)

    @property
    def resident(self) -> int:
        """Bytes for the chunks that stay in memory, and as much again for the candidates."""
        return self.usable // 4

    @property
    def concurrent_tasks(self) -> int:
        return max(2, self.usable // 2 // max(self.task, 1))

    def partition_rows(self, rows: int, largest_group: int) -> int:
        """Rows of the source files that one task reads: a whole row group if it fits, and more
        of a huge table, since every partition has something for every bucket."""
        return max(1024, min(self.task // 200, max(2**18, rows // 256, largest_group)))

    def partition_columns(self, rows: int) -> int:
        """Columns that one task decodes at a time: they exist as pages, values and a copy."""
        return max(1, self.task // (24 * max(rows, 1)))

    def block_rows(self, columns: int) -> int:
        """Rows, with all of their raw columns, that one task brings together by entity."""
        return max(1024, min(2**18, self.task // (16 * (columns + 8))))

    def chunk_rows(self, features: int) -> int:
        """Sampled rows, with all of their features, in one chunk of the design matrix."""
        return max(256, min(2**16, self.task // (32 * (features + 100))))
