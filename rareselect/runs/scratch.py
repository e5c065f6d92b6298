"""Estimate the bytes that each stage of a run puts in its work folder.

Work files are compressed, so a row may take ten bytes or several hundred. A few rows of the data
are therefore compressed in the same way. benchmarks/scratch.py compares the result with real runs.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa

from rareselect.runs.job import Job
from rareselect.runs.stages import Labelled
from rareselect.runtime import store
from rareselect.runtime.batches import COMPRESSED
from rareselect.runtime.exchange import LANES
from rareselect.selection.design import design_bytes
from rareselect.source.dataset import Partition, Source
from rareselect.source.reader import glanced_groups, read_partition

_GLANCE_ROWS, _COLUMNS_AT_ONCE = 2048, 256
_SURE_SHARE = 0.7  # of what a stage must write, since the other rows may compress better
# These are bytes a row, once compressed.
_POSITION, _HASH, _INDEX, _JOINED, _SCORES, _PREDICTIONS = 4, 8, 8, 3, 12, 60
_MODEL_COLUMNS = 30  # that a model and its tables usually read, however wide the data is


@dataclass(frozen=True)
class Need:
    """The bytes that a stage leaves for later ones, and those that it holds only while it runs."""

    kept: float = 0
    passing: float = 0


@dataclass(frozen=True)
class StageNeeds:
    """What a stage is likely to write, and what it is sure to write whatever model is found."""

    likely: Need
    sure: Need = Need()


def ceiling(job: Job, rows: Labelled | None) -> int:
    """Return far more bytes than the stages whose needs are known will write, reading no file."""
    tables = job.source, *(table.source for table in job.tables)
    raw = sum(table.rows * (200 + 32 * len(table.columns)) for table in tables)
    return raw + design_bytes(_sampled(rows) if rows else 0, job.plan.expected_features)


def first_needs(job: Job) -> dict[str, StageNeeds]:
    """Return the needs of the stages that read every row, however few of them will be labelled."""
    source = job.tables[0].source if job.grid else job.source  # a log stands in for its grid
    rows, entity = source.rows, job.spec.keys.entity
    keys = _row_bytes(source, [entity] if entity else [])
    keys += _HASH * (source.kinds.get(entity or "") not in ("integer", "number"))
    sent = rows * (_POSITION + keys)
    least = 0 if job.grid else rows * (_POSITION + keys / _repeats(job))
    kept, passing = 0, 0.0
    for table in job.tables:
        own = _row_bytes(table.source, {*table.join.table_keys, *table.join.columns})
        brought = rows * (_POSITION + _JOINED * len(table.join.columns))
        kept, passing = kept + brought, max(passing, table.source.rows * own + sent + brought)
    return {
        "joins": StageNeeds(Need(kept, passing)),
        "panel": StageNeeds(Need(rows * _INDEX, sent), Need(0, _SURE_SHARE * least)),
    }


def later_needs(
    rows: Labelled, features: int, resident_bytes: int, model_columns: Collection[str]
) -> dict[str, StageNeeds]:
    """Return the needs of the stages that follow the split, given the number of inputs.

    `model_columns` are those that the model is known to read, so none before it is fitted.
    """
    job, splits, index = rows.job, rows.splits, rows.index
    pipeline, every, columns = job.pipeline, job.source.rows, job.plan.columns
    own, sure = _row_bytes(job.source, columns), _SURE_SHARE / _repeats(job)
    wide = own + _JOINED * sum(len(table.join.columns) for table in job.tables)
    is_relayed = not index.by_range and min(len(job.partitions), job.blocks) > LANES
    copies = 0 if index.in_place else 1 + is_relayed  # of the columns that an exchange moves

    sampled = _sampled(rows)
    held_out = (splits.rows[1] - splits.events[1], splits.events[1])
    chosen = sampled + pipeline.scorecard.is_guided * np.dot(splits.held_out_shares(), held_out)
    history = min(job.plan.history, rows.data.summary.periods.height // 2)
    drawn = min(every, chosen * (1 + history)) * (wide + _INDEX + _POSITION)
    design = design_bytes(sampled, features) * (pipeline.selection.model != "none")

    labelled, used = sum(splits.rows), wide * min(1, _MODEL_COLUMNS / max(len(columns), 1))
    moved = min(every, labelled * (1 + history)) * (used + _POSITION)
    scores = labelled * _SCORES
    predictions = labelled * _PREDICTIONS * pipeline.evaluation.predictions
    return {
        "sample": StageNeeds(Need(drawn, drawn * max(copies, 1)), Need(0, sure * sampled * own)),
        "selection": StageNeeds(
            Need(0, max(0, design - resident_bytes)),
            Need(0, max(0, _SURE_SHARE * design - resident_bytes)),
        ),
        "evaluation": StageNeeds(
            Need(0, max(copies * moved, min(copies, 1) * moved + scores + predictions)),
            Need(0, sure * min(copies, 1) * labelled * _row_bytes(job.source, model_columns)),
        ),
    }


def _sampled(rows: Labelled) -> int:
    rate = rows.splits.rate(rows.job.pipeline.sample.non_event_rate)
    return rows.splits.events[0] + int(rate * rows.splits.non_events)


def _repeats(job: Job) -> float:
    """Return an entity's rows in one partition. A value that they share compresses away."""
    if (entity := job.spec.keys.entity) is None:
        return 1
    some = job.partitions[:: len(job.partitions) // 3 + 1]
    counts = (each.rows / read_partition(each, [entity]).to_series().n_unique() for each in some)
    return max(counts, default=1)


def _row_bytes(source: Source, names: Iterable[str]) -> float:
    """Return the bytes that a row takes in a work file, in those columns that the files hold."""
    stored = frozenset[str]().union(*source.layouts)
    own = [name for name in names if name in stored and source.columns[name].dtype is not None]
    size, rows = 0, 0
    for group in glanced_groups(source):
        glance = Partition((replace(group, rows=min(group.rows, _GLANCE_ROWS)),), source.columns)
        rows += glance.rows
        for start in range(0, len(own), _COLUMNS_AT_ONCE):
            size += sum(map(_compressed, read_partition(glance, own[start:][:_COLUMNS_AT_ONCE])))
    return size / max(rows, 1)


def _compressed(column: pl.Series) -> int:
    """Return a column's size as it moves, with its integers narrowed and its texts coded."""
    column = column.alias("")
    parts = [column.rank("dense"), column.unique()] if column.dtype == pl.String else [column]
    narrow = (part.shrink_dtype() if part.dtype.is_integer() else part for part in parts)
    arrays = (store.portable(part.to_frame()).to_series().rechunk().to_arrow() for part in narrow)
    buffers = (each for array in arrays for each in array.buffers() if each is not None)
    return sum(pa.compress(each, COMPRESSED.compression).size for each in buffers)
