"""39 forced steps on 15,000 rows and 67,000 candidates, against building every candidate and
running scikit-learn's orthogonal matching pursuit. Both start from the same base features in
memory; the clock leaves out imports, and the memory includes them.

python benchmarks/forced_steps.py
"""

import sys
import time

import numpy as np
from harness import measure, median, verdict

ROWS, FEATURES, STEPS, WEIGHT = 15_000, 365, 39, 40.0


def sample():
    """Simulated rank-scale features, with 3% events that depend on a few of their products."""
    random = np.random.default_rng(0)
    values = random.random((FEATURES + 1, ROWS))
    values[0] = 1
    risk = 3 * values[1] * values[2] + 2 * values[3] + 2 * values[4] * values[5] - 6.3
    label = (random.random(ROWS) < 1 / (1 + np.exp(-risk))) * 1.0
    return values, label, np.where(label > 0, 1.0, WEIGHT)


def stepwise():
    import scipy.optimize  # noqa: F401

    from rareselect.config.compute import ComputeConfig
    from rareselect.config.selection import SelectionConfig
    from rareselect.runtime.engine import local_engine
    from rareselect.selection.design import Chunk, ChunkRows, Design, Standardizer
    from rareselect.selection.gram import Grid
    from rareselect.selection.stepwise import select

    values, label, weight = sample()
    started = time.perf_counter()
    standard = Standardizer.of(values[1:].mean(axis=1), values[1:].std(axis=1))

    def chunk(half):
        ones = np.ones(ROWS // 2)
        rows = ChunkRows(label[half], weight[half], ones * WEIGHT, ones > 0, ones)
        return Chunk.of(rows, np.ascontiguousarray(values[:, half]), standard)

    with local_engine(ComputeConfig()) as engine:
        chunks = engine.keep(chunk, [slice(0, ROWS // 2), slice(ROWS // 2, ROWS)])
        config = SelectionConfig(model="linear", threshold=0, max_terms=STEPS, backward=False)
        found = select(engine, Design(chunks, standard, ROWS, 1.0), Grid.of(FEATURES, 2), config)
    assert len(found.steps) == STEPS
    print(time.perf_counter() - started)


def pursuit():
    from sklearn.linear_model import orthogonal_mp

    values, label, weight = sample()
    started = time.perf_counter()
    values, root = values.astype(np.float32), np.sqrt(weight).astype(np.float32)
    share = (weight / weight.sum()).astype(np.float32)
    candidates = np.empty(((FEATURES + 1) * (FEATURES + 2) // 2 - 1, ROWS), np.float32)
    filled = 0
    for first in range(FEATURES + 1):
        others = values[max(first, 1) :]
        block = np.multiply(values[first], others, out=candidates[filled : filled + len(others)])
        block -= (block @ share)[:, None]
        block *= root
        block /= np.sqrt(np.einsum("ij,ij->i", block, block))[:, None]
        filled += len(others)
    target = ((label - label @ share) * root).astype(np.float32)
    found = orthogonal_mp(candidates.T, target, n_nonzero_coefs=STEPS, copy_X=False)
    assert np.count_nonzero(found) == STEPS
    print(time.perf_counter() - started)


if len(sys.argv) > 1:
    {"stepwise": stepwise, "pursuit": pursuit}[sys.argv[1]]()
else:
    ours, peer = (median(measure(__file__, s) for _ in range(3)) for s in ("stepwise", "pursuit"))
    print(f"rareselect: {float(ours.output):.2f} s, {ours.gigabytes:.2f} GB")
    print(f"Candidates and OMP: {float(peer.output):.2f} s, {peer.gigabytes:.2f} GB")
    verdict("Times faster", float(peer.output) / float(ours.output), at_least=4)
    verdict("Share of the memory", ours.gigabytes / peer.gigabytes, at_most=0.1)
