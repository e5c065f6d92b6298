"""Keep every training event and a share of the non-events, with their history and weights."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.sample.split import TRAIN, Splitter
from rareselect.sample.stored import Sample, SampledBlock
from rareselect.stats.hashing import Draw, uniform


@dataclass(frozen=True)
class InclusionProbabilities:
    """The chance of being kept at each grade of risk, and each block's file of its rows' grades."""

    grades: tuple[str, ...]
    by_grade: tuple[float, ...]


@dataclass(frozen=True)
class SamplingPlan:
    """What to sample, and the columns and periods of history that the features need with it."""

    splitter: Splitter
    rate: float
    columns: tuple[str, ...]
    history: int
    block_rows: int
    probabilities: InclusionProbabilities | None = None  # by default, all are `rate`


def draw_sample(engine: Engine, panel: Panel, plan: SamplingPlan, folder: str) -> Sample:
    """Draw the sample from the training rows, and save it in `folder` as small blocks.

    A hash of the row and the seed decides, so the sample does not depend on the files' layout.
    A kept non-event weighs 1 over its chance of being kept, and an event weighs 1.
    """
    scratch = f"{folder}/scratch"
    pending = read_blocks(engine, panel, plan.columns, scratch, partial(_draw, plan), plan.history)
    saved = engine.map(partial(_save, plan.block_rows, folder), pending, "Sampling")
    store.remove(scratch)
    most_held = engine.budget.block_rows(len(plan.columns)) // 2
    blocks = tuple(block for some in saved for block in some)
    sample = Sample(blocks, plan.columns, plan.rate, most_held, plan.splitter.seed)
    if sample.rows == sample.events:
        raise DataError(f"sample.non_event_rate = {plan.rate} keeps no non-event. Raise it.")
    return sample


def _draw(plan: SamplingPlan, number: int, index: pl.DataFrame) -> pl.DataFrame:
    is_event = index["label"].to_numpy() == 1
    chance, draw = np.full(index.height, plan.rate), Draw.SAMPLE
    if plan.probabilities:
        grade = exchange.load(plan.probabilities.grades[number])["grade"].to_numpy()
        chance, draw = np.take(plan.probabilities.by_grade, grade), Draw.RISK_SAMPLE
    drawn = uniform(index["row_key"].to_numpy(), plan.splitter.seed, draw) < chance
    kept = (plan.splitter.assign(index) == TRAIN) & (is_event | drawn)
    weight = np.where(is_event, 1.0, 1 / chance) * kept
    return index.with_columns(chosen=kept, weight=weight, non_event_weight=1 / chance)


def _save(block_rows: int, folder: str, pending: PendingBlock) -> list[SampledBlock]:
    blocks = (block for block in pending.load().slices(block_rows) if len(block.rows))
    return [
        SampledBlock.save(b, f"{folder}/block-{pending.number}-{k}") for k, b in enumerate(blocks)
    ]
