"""Hash the same rows into blocks with Dask's peer-to-peer shuffle, and with our exchange.

python benchmarks/peers/dask_shuffle.py ROWS FOLDER

Both run on one cluster of two workers. Each task makes its own rows, and each block counts its own.
"""

import sys
import time
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import psutil
from distributed import LocalCluster

from rareselect.config.load import load_compute
from rareselect.runtime.exchange import Exchange, deliver
from rareselect.runtime.start import start_engine


def columns(rows, number):
    """As wide as the index's keys."""
    random = np.random.default_rng(number)
    return {name: random.integers(0, 2**62, rows) for name in ("key", "a", "b", "c", "d")}


def peer_to_peer(cluster, rows, parts, _):
    def frame(number):
        return pd.DataFrame(columns(rows // parts, number))

    with cluster.get_client():
        frames = dd.from_map(frame, range(parts)).shuffle("key", shuffle_method="p2p")
        return frames.map_partitions(lambda block: pd.Series([len(block.dropna())])).compute().sum()


def send(way, rows, number):
    frame = pl.DataFrame(columns(rows, number))
    way.send(number, frame, frame["key"].to_numpy() % way.receivers)


def count(way, number):
    return way.receive(number).height


def lanes(cluster, rows, parts, folder):
    way = Exchange(folder, parts, parts)
    with start_engine(load_compute([f"compute.scheduler={cluster.scheduler_address}"])) as engine:
        engine.map(partial(send, way, rows // parts), range(parts))
        deliver(engine, way)
        total = engine.sum(partial(count, way), range(parts))
    way.discard()
    return total


def cpu_seconds():
    tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in tree)


if __name__ == "__main__":
    rows, folder = int(sys.argv[1]), sys.argv[2]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        for method in (peer_to_peer, lanes):
            method(cluster, 1000, 20, folder)  # both then have the imports and our malloc setting
        for method in (peer_to_peer, lanes):
            for parts in (24, 240):
                started, cpu = time.perf_counter(), cpu_seconds()
                assert method(cluster, rows, parts, folder) == rows // parts * parts
                seconds, cpu = time.perf_counter() - started, cpu_seconds() - cpu
                print(f"{method.__name__}, {parts} parts: {seconds:.1f} s, {cpu:.1f} s of CPU")
