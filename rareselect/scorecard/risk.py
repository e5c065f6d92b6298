"""Apply a card to every training row, to find the risk at each total and the rows of each rule.

The probabilities of both models are tempered here, where few entities stand behind many rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.model.card import Card
from rareselect.model.model import FeatureValues, Model, RuleCount, Scorecard, Stepwise
from rareselect.model.totals import add_counts, count_totals, first_split
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks
from rareselect.panel.timeline import Block
from rareselect.runtime import store
from rareselect.runtime.engine import Engine
from rareselect.sample.split import Splitter
from rareselect.sample.stored import Sample, SampleChunk
from rareselect.scorecard.result import CardFit
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.isotonic import StepFunction, isotonic, tempered


@dataclass(frozen=True)
class TotalCounts:
    """The training rows and events at each total of points, in ascending order."""

    points: tuple[float, ...]
    rows: tuple[int, ...]
    events: tuple[int, ...]


@dataclass(frozen=True)
class CalibratedCard:
    """The record of a card's fit, and the card as a model holds it."""

    fit: CardFit
    scorecard: Scorecard
    by_total: TotalCounts


def calibrate_card(
    engine: Engine, panel: Panel, splitter: Splitter, catalog: Catalog, fit: CardFit, scratch: str
) -> CalibratedCard:
    """Find the event rate at each total over every training row, smoothed so it never falls."""
    card, catalog = fit.card, catalog.only(fit.card.features)
    columns, mask = list(catalog.columns), splitter.training
    blocks = read_blocks(engine, panel, columns, scratch, mask, catalog.history)
    counted = engine.map(partial(_count, catalog, card), blocks, "Calibrating the card")
    store.remove(scratch)
    by_total = first_split(add_counts(totals for totals, _, _ in counted))
    points, rows, events = (column.to_numpy().astype(float) for column in by_total)
    # A total that training never saw takes the risk of the next higher one that it did.
    risk = isotonic(np.nextafter(points[:-1], np.inf), events, rows, certain=False)
    risk = _tempered(risk, [block_events for _, _, block_events in counted])
    by_rule = [
        *np.sum([sums for _, sums, _ in counted], axis=0),
        (rows.sum(), events.sum(), rows.sum()),
    ]
    counts = (RuleCount(rows=n, events=k, mean=total / rows.sum()) for n, k, total in by_rule)
    scorecard = Scorecard(card=card, risk=risk, counts=tuple(counts), forced=fit.forced)
    return CalibratedCard(fit, scorecard, TotalCounts(*(tuple(c.to_list()) for c in by_total)))


def temper_stepwise(engine: Engine, model: Model, sample: Sample) -> Model:
    """Temper the stepwise model's calibration as a card's risk is. The sample has every event."""
    if not model.stepwise or not any(block.repeated_events for block in sample.blocks):
        return model
    chunks = sample.chunks(engine.budget.chunk_rows(len(model.catalog.features)))
    events = engine.map(partial(_sampled_events, model.catalog, model.stepwise), chunks)
    calibration = _tempered(model.stepwise.calibration, events)
    stepwise = model.stepwise.model_copy(update={"calibration": calibration})
    return model.model_copy(update={"stepwise": stepwise})


def _tempered(rate: StepFunction, blocks: Sequence[tuple[Floats, Ints]]) -> StepFunction:
    """Each block gives the scores of its event rows, and the numbers of their entities."""
    entities = [entity * len(blocks) + k for k, (_, entity) in enumerate(blocks)]
    return tempered(rate, np.concatenate([s for s, _ in blocks]), np.concatenate(entities))


def _events(block: Block, scores: Floats) -> tuple[Floats, Ints]:
    is_event, entity = block.chosen("label") == 1, np.cumsum(block.index["first"].to_numpy())
    return scores[is_event], entity[block.rows][is_event]


def _sampled_events(
    catalog: Catalog, stepwise: Stepwise, chunk: SampleChunk
) -> tuple[Floats, Ints]:
    block = chunk.load()
    values = FeatureValues(Calculator(block, catalog).by_name(stepwise.features), len(block.rows))
    return _events(block, stepwise.score(values))


def _count(
    catalog: Catalog, card: Card, pending: PendingBlock
) -> tuple[pl.DataFrame, Floats, tuple[Floats, Ints]]:
    """Return the counts by total; each rule's rows, events and sum of values; and the events."""
    block, totals, sums = pending.load(), [], np.zeros((len(card.rules), 3))
    for some in block.slices(2**17):
        values = Calculator(some, catalog).by_name(card.features)
        is_event = some.chosen("label") == 1
        totals.append(card.total(values, len(some.rows)))
        for position, rule in enumerate(card.rules):
            value = rule.values(values)
            sums[position] += (
                np.count_nonzero(value),
                np.count_nonzero(value[is_event]),
                value.sum(),
            )
    total = np.concatenate(totals)
    return count_totals(total, block.chosen("label")), sums, _events(block, total)
