"""Keep every training event and a share of the non-events, with their history and weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rareselect.errors import DataError
from rareselect.panel.gather import Delivery, gather
from rareselect.panel.index import Panel
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.sample.parts import Part, Sample, sampled
from rareselect.sample.split import TRAIN, Splitter
from rareselect.source.dataset import Partition
from rareselect.stats.hashing import Draw, uniform


@dataclass(frozen=True)
class InclusionProbabilities:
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
    chances: InclusionProbabilities | None = (
        None  # by default, every non-event has the chance `rate`
    )


def draw_sample(
    engine: Engine, partitions: Sequence[Partition], panel: Panel, request: Request, folder: str
) -> Sample:
    scratch = f"{folder}/scratch"
    chosen = engine.map(partial(_choose, request, scratch), list(enumerate(panel.buckets)))
    deliveries = gather(engine, partitions, chosen, request.columns, scratch)
    parts = engine.map(partial(_store, request.part_rows, folder), deliveries, "Sampling")
    store.remove(scratch)
    most_held = engine.budget.block_rows(len(request.columns)) // 2
    flat = tuple(part for some in parts for part in some)
    sample = Sample(flat, request.columns, request.rate, most_held)
    if sample.rows == sample.events:
        raise DataError(f"sample.non_event_rate = {request.rate} keeps no non-event. Raise it.")
    return sample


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
