"""Build the design from the sample: each group of parts becomes a chunk where it is computed."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from rareselect.features.compute import Calculator
from rareselect.features.scales import Input
from rareselect.fitting.inputs import Learned
from rareselect.runtime.engine import Engine
from rareselect.sample.parts import Group, Sample, sampled
from rareselect.selection.design import (
    BYTES_PER_VALUE,
    AnyChunk,
    Chunk,
    ChunkRows,
    Design,
    Standardizer,
)
from rareselect.source.values import Column

_MEMO_BYTES_PER_TERM = 16


def build_design(
    engine: Engine,
    sample: Sample,
    columns: Mapping[str, Column],
    learned: Learned,
    max_terms: int,
    scratch: str,
) -> Design:
    """Chunks stay in memory as far as the budget allows. The others go to files in `scratch`."""
    features = len(learned.inputs)
    standard = Standardizer.of(learned.means, learned.deviations)
    groups = sample.groups(engine.budget.chunk_rows(features))
    row_bytes = BYTES_PER_VALUE * (features + 4) + _MEMO_BYTES_PER_TERM * (max_terms + 4)
    rows = np.cumsum([sum(part.rows for part in group.parts) for group in groups])
    orders = [
        (group, None if total * row_bytes <= engine.resident_bytes else f"{scratch}/chunk-{k}")
        for k, (group, total) in enumerate(zip(groups, rows, strict=True))
    ]
    build = partial(_chunk, columns, learned.inputs, standard)
    chunks = engine.keep(build, orders, "Building features")
    repeated = any(part.repeated_events for part in sample.parts)
    event_run = engine.sum(_squared_events, chunks) / sample.events if repeated else 1.0
    return Design(chunks, standard, sample.rows, event_run)


def _squared_events(source: AnyChunk) -> float:
    rows = source.load().rows
    return float(np.square(np.add.reduceat(rows.label, rows.starts)).sum())


def _chunk(
    columns: Mapping[str, Column],
    inputs: Sequence[Input],
    standard: Standardizer,
    order: tuple[Group, str | None],
) -> AnyChunk:
    group, location = order
    block = group.load()
    kept = np.flatnonzero(sampled(block.index))
    calculator = Calculator(block, columns, kept)
    values = np.ones((len(inputs) + 1, len(kept)))
    # In this order, features of one column follow one another and share its history.
    for k in sorted(range(len(inputs)), key=lambda k: next(inputs[k].feature.lineage()).name):
        values[k + 1] = inputs[k].scale(calculator.values(inputs[k].feature))
    entity = np.cumsum(block.index["first"].to_numpy())[kept]
    label, weight, non_event_weight = (
        block.index[name].to_numpy()[kept].astype(float)
        for name in ("label", "weight", "non_event_weight")
    )
    rows = ChunkRows(label, weight, non_event_weight, np.diff(entity, prepend=0) > 0)
    chunk = Chunk.of(rows, values, standard)
    return chunk if location is None else chunk.save(location)
