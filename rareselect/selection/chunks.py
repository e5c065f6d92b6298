"""Build the design matrix from the sample, each chunk on the worker that will hold it."""

from functools import partial

import numpy as np

from rareselect.features.compute import Calculator
from rareselect.runtime.engine import Engine
from rareselect.sample.inputs import LearnedInputs
from rareselect.sample.stored import Sample, SampleChunk
from rareselect.sample.weights import DataWeights
from rareselect.selection.design import (
    BYTES_PER_VALUE,
    AnyChunk,
    Chunk,
    ChunkRows,
    Design,
    Standardizer,
)
from rareselect.stats.hashing import Draw, uniform

_MEMO_BYTES_PER_TERM = 16


def build_design(
    engine: Engine, sample: Sample, learned: LearnedInputs, max_terms: int, scratch: str
) -> Design:
    """Compute and scale every input for the sampled rows.

    Chunks stay in memory as far as the budget allows. The others go to files in `scratch`.
    """
    features = len(learned.inputs)
    standardizer = Standardizer.of(learned.means, learned.deviations)
    stored = sample.chunks(engine.budget.chunk_rows(features))
    row_bytes = BYTES_PER_VALUE * (features + 4) + _MEMO_BYTES_PER_TERM * (max_terms + 4)
    rows = np.cumsum([sum(block.rows for block in chunk.blocks) for chunk in stored])
    orders = [
        (chunk, None if total * row_bytes <= engine.resident_bytes else f"{scratch}/chunk-{k}")
        for k, (chunk, total) in enumerate(zip(stored, rows, strict=True))
    ]
    chunks = engine.keep(
        partial(_chunk, learned, standardizer, sample.weights, sample.seed),
        orders,
        "Building features",
    )
    repeated = any(block.repeated_events for block in sample.blocks)
    event_run = engine.sum(_squared_events, chunks) / sample.events if repeated else 1.0
    sampled_entities = sample.weights.vary and any(block.repeated_rows for block in sample.blocks)
    return Design(
        chunks, standardizer, sample.rows, event_run, sampled_entities, sample.weights.lightest
    )


def _squared_events(source: AnyChunk) -> float:
    rows = source.load().rows
    return float(np.square(rows.by_entity(rows.label)).sum())


def _chunk(
    learned: LearnedInputs,
    standardizer: Standardizer,
    weights: DataWeights,
    seed: int,
    order: tuple[SampleChunk, str | None],
) -> AnyChunk:
    stored, location = order
    block, inputs = stored.load(), learned.inputs
    calculator = Calculator(block, learned.catalog)
    values = np.ones((len(inputs) + 1, len(calculator.positions)))
    columns: dict[str, list[int]] = {}
    for position, each in enumerate(inputs):
        columns.setdefault(each.feature, []).append(position)
    for name in learned.catalog.by_column(columns):
        unscaled = calculator.values(name)
        for position in columns[name]:
            values[position + 1] = inputs[position].scale(unscaled)
    cluster = block.clusters[calculator.positions]
    label, weight, non_event_weight = (
        block.chosen(name).astype(float) for name in ("label", "weight", "non_event_weight")
    )
    draw = uniform(block.chosen("row_key"), seed, Draw.THINNING)
    first = np.diff(cluster, prepend=0) > 0
    rows = ChunkRows(label, weight, non_event_weight, first, draw, *weights.relative(block))
    chunk = Chunk.of(rows, values, standardizer)
    return chunk if location is None else chunk.save(location)
