"""Score files of any size. Rows travel to their entity's bucket, and their scores travel back,
so that the output has the order of the input."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.model.model import Model
from rareselect.model.scoring import needed_columns, score_rows
from rareselect.panel.hashes import bucket_of, entity_keys
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.reader import read_partition
from rareselect.source.values import as_entity

PART_NAME = r"scores-\d+\.parquet"


def score_source(
    engine: Engine, model: Model, source: Source, scratch: str, folder: str
) -> Counter[str]:
    """Write one Parquet part for each partition of the source, and return the notes on odd rows."""
    columns = needed_columns(model, source.columns)
    source.require(columns)
    most_rows = engine.budget.block_rows(len(columns) + len(model.features))
    partitions = plan_partitions(source, 2 * most_rows)
    if not partitions:
        raise DataError("The data has no rows to score.")
    buckets = -(-source.rows // most_rows) if model.looks_back else len(partitions)
    numbered = list(enumerate(partitions))
    sent = engine.map(partial(_send, model, columns, buckets, scratch), numbered, "Reading")
    work = partial(_score, model, columns, sent, scratch)
    returned, notes = zip(*engine.map(work, range(buckets), "Scoring"), strict=True)
    engine.map(partial(_write, returned, folder), range(len(partitions)), "Writing")
    return sum(notes, Counter())


def _send(
    model: Model, columns: list[str], buckets: int, scratch: str, part: tuple[int, Partition]
) -> str:
    number, partition = part
    raw, entity = read_partition(partition, columns), model.keys.entity
    bucket = np.full(partition.rows, number)
    if model.looks_back and entity is not None:
        bucket = bucket_of(entity_keys(as_entity(raw.get_column(entity), entity)), buckets)
    places = [
        pl.Series(np.full(partition.rows, number, np.uint32)),
        pl.Series(np.arange(partition.rows)),
    ]
    location = f"{scratch}/rows-{number}.arrow"
    exchange.route(location, exchange.positional([*places, *raw]), bucket, buckets)
    return location


def _score(
    model: Model, columns: list[str], sent: list[str], scratch: str, bucket: int
) -> tuple[tuple[str, list[str]], Counter[str]]:
    partition, row, *raw = exchange.receive(sent, bucket)
    named = {name: column.alias(name) for name, column in zip(columns, raw, strict=True)}
    scored = score_rows(model, named, len(row))
    location = f"{scratch}/scores-{bucket}.arrow"
    exchange.route(
        location, exchange.positional([row, *scored.scores]), partition.to_numpy(), len(sent)
    )
    return (location, scored.scores.columns), scored.notes


def _write(returned: Sequence[tuple[str, list[str]]], folder: str, partition: int) -> None:
    _, *scores = exchange.receive((location for location, _ in returned), partition).sort("0")
    frame = pl.DataFrame(dict(zip(returned[0][1], scores, strict=True)))
    store.write_parquet(f"{folder}/scores-{partition:05}.parquet", frame)
