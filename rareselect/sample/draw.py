"""Keep every training event and a share of the non-events, with their history and weights."""

from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks, with_history
from rareselect.panel.keys import block_of
from rareselect.panel.rows import row_keys
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.sample.split import TRAIN, VALIDATION, Splitter, with_waits
from rareselect.sample.stored import Sample, SampledBlock
from rareselect.sample.weights import DataWeights
from rareselect.source.values import unnamed
from rareselect.stats.arrays import Floats
from rareselect.stats.hashing import Draw, uniform
from rareselect.stats.weights import TypicalWeights

_Saved = tuple[list[SampledBlock], list[SampledBlock]]  # for training, and held out


@dataclass(frozen=True)
class InclusionProbabilities:
    """The chance of being kept at each grade of risk, and the folder of the rows' grades."""

    folder: str
    by_grade: tuple[float, ...]


def grades_file(folder: str, block: int) -> str:
    return f"{folder}/grades-{block}.arrow"


@dataclass(frozen=True)
class SamplingPlan:
    """What to sample, and the columns and periods of history that the features need with it."""

    splitter: Splitter
    rate: float
    columns: tuple[str, ...]
    history: int
    block_rows: int
    most_held: int  # rows, with their history, that one task may load
    probabilities: InclusionProbabilities | None = None  # by default, all are `rate`
    # The shares of the validation non-events and events to keep apart, for measuring a guide.
    held_out: tuple[float, float] | None = None


def draw_sample(engine: Engine, panel: Panel, plan: SamplingPlan, folder: str) -> Sample:
    """Draw the sample from the training rows, and save it in `folder` as small blocks.

    A hash of the row and the seed decides, so the sample does not depend on the files' layout.
    A kept non-event weighs 1 over its chance of being kept, and an event weighs 1. The data's own
    weights multiply those, after they are scaled so that a typical event still weighs 1. Validation
    rows that are held out for a guide come in the same pass, and do not change the training blocks.
    """
    scratch = f"{folder}/scratch"
    weights = DataWeights.of(engine, panel, plan.splitter)
    mask = partial(_draw, plan, weights.typical)
    pending = read_blocks(engine, panel, plan.columns, scratch, mask, plan.history)
    if (panel.in_place or panel.by_range) and len(pending) * panel.hashed > 1:
        # Move the drawn rows to the blocks of their hashes, so that any layout gives one order.
        drawn = Exchange(f"{scratch}/drawn", len(pending), panel.hashed)
        engine.map(partial(_send, drawn), pending, "Sampling")
        exchange.deliver(engine, drawn)
        saved = engine.map(partial(_save_received, plan, drawn, folder), range(panel.hashed))
    else:
        saved = engine.map(partial(_save_own, plan, folder), pending, "Sampling")
    store.remove(scratch)
    blocks, held_out = (tuple(chain(*parts)) for parts in zip(*saved, strict=True))
    sample = Sample(
        blocks,
        plan.columns,
        plan.rate,
        plan.most_held,
        plan.splitter.seed,
        held_out=held_out,
        weights=weights,
    )
    if sample.rows == sample.events:
        raise DataError(f"sample.non_event_rate = {plan.rate} keeps no non-event. Raise it.")
    return sample


def _draw(
    plan: SamplingPlan, typical: TypicalWeights, number: int, index: pl.DataFrame
) -> pl.DataFrame:
    index = index.with_columns(row_key=row_keys(index))
    is_event = index["label"].to_numpy() == 1
    chance, draw = np.full(index.height, plan.rate), Draw.SAMPLE
    if plan.probabilities:
        grade = exchange.load(grades_file(plan.probabilities.folder, number))["grade"].to_numpy()
        chance, draw = np.take(plan.probabilities.by_grade, grade), Draw.RISK_SAMPLE
    drawn = uniform(index["row_key"].to_numpy(), plan.splitter.seed, draw) < chance
    split = plan.splitter.assign(index)
    kept = (split == TRAIN) & (is_event | drawn)
    own = index["data_weight"].to_numpy() / typical.event if "data_weight" in index else 1.0
    weight = np.where(is_event, own, own / chance) * kept
    index = with_waits(index).with_columns(
        chosen=kept, weight=weight, non_event_weight=typical.ratio / chance
    )
    if plan.held_out is None:
        return index
    weight = _held_out_weights(plan.held_out, plan.splitter.seed, index) * (split == VALIDATION)
    return index.with_columns(chosen=kept | (weight > 0), held_out=weight * own)


def _held_out_weights(shares: tuple[float, float], seed: int, index: pl.DataFrame) -> Floats:
    share = np.where(index["label"].to_numpy() == 1, shares[1], shares[0])
    return np.asarray((uniform(index["row_key"].to_numpy(), seed, Draw.HELD_OUT) < share) / share)


def _send(drawn: Exchange, pending: PendingBlock) -> None:
    block = pending.load()
    rows = block.index.hstack(exchange.positional(block.raw.values()).get_columns())
    rows = rows if "order" in rows else rows.with_columns(order="key")
    drawn.send(pending.number, rows, block_of(rows["order"].to_numpy(), drawn.receivers))


def _save_received(plan: SamplingPlan, drawn: Exchange, folder: str, number: int) -> _Saved:
    rows = drawn.receive(number).sort("order", maintain_order=True)
    raw = {name: rows[str(k)] for k, name in enumerate(plan.columns)}
    return _save(plan, Block(rows.drop(map(str, range(len(raw)))), raw), folder, number)


def _save_own(plan: SamplingPlan, folder: str, pending: PendingBlock) -> _Saved:
    return _save(plan, pending.load(), folder, pending.number)


def _save(plan: SamplingPlan, whole: Block, folder: str, number: int) -> _Saved:
    def save(block: Block, name: str) -> list[SampledBlock]:
        blocks = (some for some in block.slices(plan.block_rows) if len(some.rows))
        prefix = f"{folder}/{name}-{number}"
        return [SampledBlock.save(some, f"{prefix}-{k}") for k, some in enumerate(blocks)]

    raw = {name: unnamed(values) for name, values in whole.raw.items()}
    whole = Block(whole.index.drop("order", strict=False), raw)
    if plan.held_out is None:
        return save(whole, "block"), []
    training, held_out = (_weighted_by(whole, w, plan.history) for w in ("weight", "held_out"))
    return save(training, "block"), save(held_out, "held_out")


def _weighted_by(block: Block, column: str, history: int) -> Block:
    """Return the rows that have a weight in this column of the index, with their history."""
    index = block.index.with_columns(weight=column, chosen=pl.col(column) > 0).drop("held_out")
    index, needed = with_history(index, history)
    return Block(index, {name: values.filter(needed) for name, values in block.raw.items()})
