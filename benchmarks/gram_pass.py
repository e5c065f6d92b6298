"""One Gram pass, through Dask and with signed row weights, against a bare BLAS syrk of the same
shape. Both may use every core.

python benchmarks/gram_pass.py
"""

import timeit

import numpy as np
from harness import verdict
from scipy.linalg.blas import ssyrk

from rareselect.config.compute import ComputeConfig
from rareselect.runtime.engine import local_engine
from rareselect.selection.design import Chunk, ChunkRows, Design, Standardizer, as_batch
from rareselect.selection.gram import Grid, RowVector

ROWS, FEATURES = 15_000, 365


def seconds(call):
    return np.median(timeit.repeat(call, number=1, repeat=100))


random = np.random.default_rng(0)
standard = Standardizer.of(np.zeros(FEATURES), np.ones(FEATURES))
chunks = []
for _ in range(2):
    v = random.normal(size=ROWS // 2)
    values = random.normal(size=(FEATURES + 1, ROWS // 2))
    chunks.append(Chunk.of(ChunkRows(v, v, v, v != 0, v), values, standard))
design, grid = Design(chunks, standard, ROWS, 1.0), Grid.of(FEATURES, 2)
vector = RowVector(lambda chunk: chunk.rows.weight, as_batch([()]))
with local_engine(ComputeConfig()) as engine:
    ours = seconds(lambda: list(grid.sums(engine, design, vector, (1, 1))))
matrix = np.vstack([chunk.screen for chunk in chunks])
bare = seconds(lambda: ssyrk(1.0, matrix.T))
print(f"Gram pass: {ours * 1e3:.1f} ms. Bare ssyrk: {bare * 1e3:.1f} ms.")
verdict("Time against syrk", ours / bare, at_most=1.5)
