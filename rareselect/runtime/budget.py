"""Derive the sizes of partitions, blocks and chunks from one memory limit.

Sizes follow from the limit alone, never from the number of workers, so that adding workers
cannot change the order of any sum.
"""

from dataclasses import dataclass

MEGABYTE = 10**6
LIBRARY_BYTES = 450 * MEGABYTE  # the interpreter with Polars, Arrow, SciPy and SCIP loaded
_LARGEST_TASK = 256 * MEGABYTE
_LARGEST_REUSED = 31 * 2**20  # glibc maps any allocation above 32 MiB afresh
_TEXT_COPIES = 8  # as pages, decoded, trimmed, hashed, sorted and written, with room to grow


@dataclass(frozen=True)
class MemoryBudget:
    """Half of the usable memory goes to running tasks, and a quarter each to the chunks that
    stay in memory and to the candidates' running sums."""

    limit: int

    @staticmethod
    def advice(usable: int) -> str:
        """Name the smallest limit that leaves so many bytes usable, for a refusal."""
        limit = min(usable + LIBRARY_BYTES, 4 * usable)
        return f'set compute.memory_limit = "{-(-limit // MEGABYTE)}MB" or more'

    @property
    def usable(self) -> int:
        return max(self.limit - LIBRARY_BYTES, self.limit // 4)

    @property
    def task(self) -> int:
        """One task may hold this many bytes."""
        return min(self.usable // 4, _LARGEST_TASK)

    @property
    def reused(self) -> int:
        """The pages of a freed array of up to this many bytes should serve the next one."""
        return min(self.task // 8, _LARGEST_REUSED)

    @property
    def resident(self) -> int:
        """The chunks in memory may hold this many bytes, and so may the candidates' sums."""
        return self.usable // 4

    @property
    def scratch(self) -> int:
        """Work files may stay in memory up to this many bytes. They borrow from the candidates'
        sums, which are gone while rows move."""
        return self.resident // 2

    @property
    def concurrent_tasks(self) -> int:
        return max(2, self.usable // 2 // max(self.task, 1))

    def tasks_within(self, memory: int) -> int:
        """Return how many tasks a cluster's worker runs at once, given its own memory limit."""
        return max(1, min(self.concurrent_tasks, memory // 2 // max(self.task, 1)))

    def partition_rows(self, largest_group: int, block_rows: int, text_bytes: int = 0) -> int:
        """Return how many file rows one task reads. That is a Parquet row group if it fits, or as
        many small ones as could stay where they are, as one block."""
        fitting = self.task // (200 + _TEXT_COPIES * text_bytes)
        return max(1024, min(fitting, max(min(2**18, 2 * block_rows), largest_group)))

    def partition_columns(self, rows: int) -> int:
        """Return how many columns a task decodes at once, each as pages, values and a copy."""
        return max(1, self.task // (24 * max(rows, 1)))

    def block_rows(self, columns: int, text_bytes: int = 0) -> int:
        """Return how many rows, with all their raw columns, a block of whole entities holds.

        `text_bytes` is what a row's long texts take, here and for a partition.
        """
        return max(1024, min(2**18, self.task // (16 * (columns + 8) + _TEXT_COPIES * text_bytes)))

    def chunk_rows(self, features: int) -> int:
        """Return how many sampled rows a chunk of the design matrix holds."""
        return max(256, min(2**16, self.task // (32 * (features + 100))))


def format_bytes(count: int) -> str:
    """Write a size for a message, rounded up."""
    megabytes = -(-count // MEGABYTE)
    return f"{megabytes} MB" if megabytes < 1000 else f"{megabytes / 1000:,.1f} GB"
