"""Keep every training event and a share of the non-events, with their history and weights.

The sample is a list of parts on disk. A part holds whole entities: the index rows, with a
`weight` that is 0 for a row kept only as history, and the raw columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.panel.gather import Delivery, gather
from rareselect.panel.index import Panel
from rareselect.panel.source import Piece
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.sample.split import TRAIN, Splitter
from rareselect.stats.arrays import Flags
from rareselect.stats.hashing import Draw, uniform

_FEWEST_GROUPS = 2
_SMALLEST_GROUP = 2048


@dataclass(frozen=True)
class Part:
    location: str
    rows: int  # sampled ones
    events: int
    held: int  # with their history
    repeated_events: bool


@dataclass(frozen=True)
class Group:
    """Consecutive parts that one task takes together."""

    parts: tuple[Part, ...]
    columns: tuple[str, ...]

    def index(self) -> pl.DataFrame:
        return exchange.receive((f"{part.location}-index.arrow" for part in self.parts), 0)

    def load(self) -> Block:
        raw = exchange.receive((f"{part.location}-raw.arrow" for part in self.parts), 0)
        return Block(self.index(), dict(zip(self.columns, raw, strict=True)))


@dataclass(frozen=True)
class Sample:
    parts: tuple[Part, ...]
    columns: tuple[str, ...]
    rate: float
    most_held: int

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def events(self) -> int:
        return sum(part.events for part in self.parts)

    def groups(self, most_rows: int) -> list[Group]:
        """Join parts into groups of even size, each with about `most_rows` sampled rows or less."""
        count = max(
            -(-self.rows // most_rows), min(_FEWEST_GROUPS, self.rows // _SMALLEST_GROUP), 1
        )
        runs: list[list[Part]] = []
        rows = held = 0
        current = -1
        for part in self.parts:
            place = (2 * rows + part.rows) * count // (2 * self.rows)
            if place != current or held + part.held > self.most_held:
                runs.append([])
                current, held = place, 0
            runs[-1].append(part)
            rows, held = rows + part.rows, held + part.held
        return [Group(tuple(run), self.columns) for run in runs]


@dataclass(frozen=True)
class Chances:
    """A chance of being kept for each grade of risk, and each bucket's file of its rows' grades."""

    grades: tuple[str, ...]
    by_grade: tuple[float, ...]


@dataclass(frozen=True)
class Request:
    """What to sample, and what the features need with it."""

    splitter: Splitter
    rate: float
    columns: tuple[str, ...]
    history: int  # periods
    part_rows: int
    chances: Chances | None = None  # by default, every non-event has the chance `rate`


def draw_sample(
    engine: Engine, pieces: Sequence[Piece], panel: Panel, request: Request, folder: str
) -> Sample:
    scratch = f"{folder}/scratch"
    chosen = engine.map(partial(_choose, request, scratch), list(enumerate(panel.buckets)))
    deliveries = gather(engine, pieces, chosen, request.columns, scratch)
    parts = engine.map(partial(_store, request.part_rows, folder), deliveries, "Sampling")
    store.remove(scratch)
    most_held = engine.budget.bucket_rows(len(request.columns)) // 2
    flat = tuple(part for some in parts for part in some)
    sample = Sample(flat, request.columns, request.rate, most_held)
    if sample.rows == sample.events:
        raise DataError(f"sample.non_event_rate = {request.rate} keeps no non-event. Raise it.")
    return sample


def sampled(index: pl.DataFrame) -> Flags:
    return index["weight"].to_numpy() > 0


def sample_frames(sample: Sample, entity: str | None, time: str | None) -> Iterator[pl.DataFrame]:
    """Yield the rows of sample.parquet. A key column that shares a name with ours gets a `_`."""
    keys = {ours: name for ours, name in (("entity", entity), ("time", time)) if name is not None}
    for group in sample.groups(2**18):
        rows = group.index().filter(pl.col("weight") > 0)
        named = {name + "_" * (name in ("label", "weight")): rows[k] for k, name in keys.items()}
        yield pl.DataFrame(named | {"label": rows["label"], "weight": rows["weight"]})


def _choose(request: Request, scratch: str, bucket: tuple[int, str]) -> str:
    number, location = bucket
    index = exchange.load(location)
    is_event = index["label"].to_numpy() == 1
    chance, draw = np.full(index.height, request.rate), Draw.SAMPLE
    if request.chances:
        grade = exchange.load(request.chances.grades[number])["grade"].to_numpy()
        chance, draw = np.take(request.chances.by_grade, grade), Draw.RISK_SAMPLE
    drawn = uniform(index["row_key"].to_numpy(), request.splitter.seed, draw) < chance
    kept = (request.splitter.assign(index) == TRAIN) & (is_event | drawn)
    wanted = (
        Block(index, {}).timeline.leading_to(kept, request.history) if request.history else kept
    )
    non_event_weight = 1 / chance[wanted]
    rows = index.filter(wanted).with_columns(
        first=np.diff(np.cumsum(index["first"].to_numpy())[wanted], prepend=0) > 0,
        weight=np.where(is_event[wanted], 1.0, non_event_weight) * kept[wanted],
        non_event_weight=non_event_weight,
    )
    exchange.save(f"{scratch}/chosen-{number}.arrow", rows)
    return f"{scratch}/chosen-{number}.arrow"


def _store(part_rows: int, folder: str, delivery: Delivery) -> list[Part]:
    whole = delivery.load()
    parts = []
    for number, block in enumerate(whole.slices(sampled(whole.index), part_rows)):
        location = f"{folder}/part-{delivery.bucket}-{number}"
        exchange.save(f"{location}-index.arrow", block.index)
        exchange.save(f"{location}-raw.arrow", exchange.positional(block.raw.values()))
        kept = sampled(block.index)
        events = kept & (block.index["label"].to_numpy() == 1)
        owners = np.cumsum(block.index["first"].to_numpy())[events]
        repeated = bool((np.diff(owners) == 0).any())
        parts.append(Part(location, int(kept.sum()), len(owners), len(kept), repeated))
    return parts
