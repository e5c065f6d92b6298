"""Define the [compute] and [output] sections, which never change the model."""

from typing import Self

from pydantic import ByteSize, model_validator

from rareselect.config.base import Count, KeyRuleError, Section

_LEAST_MEMORY = 10**6


class ComputeConfig(Section):
    """Where the work runs, and how much memory it may use."""

    workers: Count | None = None
    """The threads to use on this machine, or the workers to wait for on a cluster. The default is
    one thread for each core, as far as `compute.memory_limit` allows (6 threads in 4GB)."""
    memory_limit: ByteSize = ByteSize(4 * 10**9)
    """The memory for the whole run on one machine, or for the running tasks of each worker of a
    cluster. A bare number counts bytes, and less than 1MB is refused."""
    scheduler: str | None = None
    """The address of a Dask scheduler. A `tls://` address uses the certificate and key that Dask's
    own configuration names. Without a scheduler, the run stays on this machine."""
    scheduler_file: str | None = None
    """The file in which a Dask scheduler wrote its address, in place of `compute.scheduler`."""

    @property
    def on_cluster(self) -> bool:
        return bool(self.scheduler or self.scheduler_file)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.memory_limit < _LEAST_MEMORY:
            raise KeyRuleError(
                f"compute.memory_limit reads as {self.memory_limit:,} bytes. "
                'Give a unit, and no separator of thousands: "2GB" or "1500MB".',
                "compute.memory_limit",
            )
        if self.scheduler and self.scheduler_file:
            keys = "compute.scheduler", "compute.scheduler_file"
            raise KeyRuleError(f"Give {' or '.join(keys)}, not both.", *keys)
        return self


class OutputConfig(Section):
    """Where the run is written."""

    path: str | None = None
    """The run folder: a path or an fsspec URL. The `run` command needs this or `--output`."""
