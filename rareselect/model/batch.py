"""Score files of any size. Rows travel to their entity's bucket, and their scores travel back,
so that the output has the order of the input."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.model.scoring import needed_columns, score_rows
from rareselect.model.spec import Model
from rareselect.panel.keys import bucket_of, entity_keys
from rareselect.panel.reader import read_piece
from rareselect.panel.source import Piece, Source, plan_pieces
from rareselect.panel.values import as_entity
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine

PART_NAME = r"scores-\d+\.parquet"


def score_source(
    engine: Engine, model: Model, source: Source, scratch: str, folder: str
) -> Counter[str]:
    """Write one Parquet part for each piece of the source, and return the notes on odd rows."""
    columns = needed_columns(model, source.columns)
    source.require(columns)
    most_rows = engine.budget.bucket_rows(len(columns) + len(model.features))
    pieces = plan_pieces(source, 2 * most_rows)
    if not pieces:
        raise DataError("The data has no rows to score.")
    buckets = -(-source.rows // most_rows) if model.looks_back else len(pieces)
    numbered = list(enumerate(pieces))
    sent = engine.map(partial(_send, model, columns, buckets, scratch), numbered, "Reading")
    work = partial(_score, model, columns, sent, scratch)
    returned, notes = zip(*engine.map(work, range(buckets), "Scoring"), strict=True)
    engine.map(partial(_write, returned, folder), range(len(pieces)), "Writing")
    return sum(notes, Counter())


def _send(
    model: Model, columns: list[str], buckets: int, scratch: str, part: tuple[int, Piece]
) -> str:
    number, piece = part
    raw, entity = read_piece(piece, columns), model.keys.entity
    bucket = np.full(piece.rows, number)
    if model.looks_back and entity is not None:
        bucket = bucket_of(entity_keys(as_entity(raw.get_column(entity), entity)), buckets)
    places = [pl.Series(np.full(piece.rows, number, np.uint32)), pl.Series(np.arange(piece.rows))]
    location = f"{scratch}/rows-{number}.arrow"
    exchange.route(location, exchange.positional([*places, *raw]), bucket, buckets)
    return location


def _score(
    model: Model, columns: list[str], sent: list[str], scratch: str, bucket: int
) -> tuple[tuple[str, list[str]], Counter[str]]:
    piece, row, *raw = exchange.receive(sent, bucket)
    named = {name: column.alias(name) for name, column in zip(columns, raw, strict=True)}
    scored = score_rows(model, named, len(row))
    location = f"{scratch}/scores-{bucket}.arrow"
    exchange.route(
        location, exchange.positional([row, *scored.scores]), piece.to_numpy(), len(sent)
    )
    return (location, scored.scores.columns), scored.notes


def _write(returned: Sequence[tuple[str, list[str]]], folder: str, piece: int) -> None:
    _, *scores = exchange.receive((location for location, _ in returned), piece).sort("0")
    frame = pl.DataFrame(dict(zip(returned[0][1], scores, strict=True)))
    store.write_parquet(f"{folder}/scores-{piece:05}.parquet", frame)
