"""Choose where the tasks run."""

from contextlib import AbstractContextManager

from rareselect.config.compute import ComputeConfig
from rareselect.runtime.engine import Engine, local_engine


def start_engine(
    config: ComputeConfig, shared: str | None = None
) -> AbstractContextManager[Engine]:
    """Start threads, or join a cluster, whose workers must all see the file `shared`."""
    if config.scheduler is None and config.scheduler_file is None:
        return local_engine(config)
    from rareselect.runtime.cluster import cluster_engine  # slow to import

    return cluster_engine(config, shared)
