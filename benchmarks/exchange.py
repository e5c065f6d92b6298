"""Count an exchange's parallelism and files for 4, 64 and 512 workers of one thread each.

python benchmarks/exchange.py [PARTITIONS]    the smaller count; the larger is four times as many

The exchange is planned for that many workers, and then really runs on this machine's threads.
Every partition sends a row to every block, and there are as many blocks as partitions.
"""

import sys
import tempfile
from functools import partial
from unittest import mock

import numpy as np
import polars as pl
from counted import count_passes
from harness import verdict

from rareselect.config.compute import ComputeConfig
from rareselect.runtime import exchange
from rareselect.runtime.engine import local_engine


def send(way, sender):
    rows = pl.DataFrame({"sender": np.full(way.receivers, sender), "to": range(way.receivers)})
    way.send(sender, rows, rows["to"].to_numpy())


def receive(way, receiver):
    rows = way.receive(receiver)
    assert (rows["to"] == receiver).all()
    assert np.array_equal(rows["sender"], np.arange(way.senders))


def count(passes, workers, partitions):
    """Return the tasks of the narrowest pass, and the files and reads of all passes."""
    passes.clear()
    with (
        tempfile.TemporaryDirectory() as folder,
        local_engine(ComputeConfig()) as engine,
        mock.patch.object(engine, "parallelism", return_value=workers),
    ):
        way = exchange.Exchange(folder, partitions, partitions)
        engine.map(partial(send, way), range(partitions))
        exchange.deliver(engine, way)
        engine.map(partial(receive, way), range(partitions))
    files, reads = (sum(each[name] for each in passes) for name in ("files", "reads"))
    narrowest = min(each["tasks"] for each in passes)
    print(
        f"{workers} workers, {partitions:,} partitions: at least {narrowest} tasks at once, "
        f"{files:,} files, {reads:,} reads",
        flush=True,
    )
    return narrowest, files, reads


def main(partitions=512):
    passes = count_passes()
    for workers in (4, 64, 512):
        small, large = (count(passes, workers, size) for size in (partitions, 4 * partitions))
        verdict("  Tasks at once, for each worker", large[0] / workers, at_least=1)
        verdict("  Files, with four times the partitions", large[1] / small[1], at_most=4)
        verdict("  Reads, with four times the partitions", large[2] / small[2], at_most=4)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
