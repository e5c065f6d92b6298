"""Apply a card to the training rows, to find the risk at each total and each rule's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.model.calibration import EventScores, event_scores, tempered_by
from rareselect.model.card import Card
from rareselect.model.predictors import RuleCount, Scorecard
from rareselect.model.totals import add_counts, count_totals, first_split
from rareselect.panel.blocks import PendingBlock
from rareselect.runtime.engine import Engine
from rareselect.sample.stored import SampleChunk
from rareselect.scorecard.result import CardFit
from rareselect.stats.arrays import Floats
from rareselect.stats.isotonic import isotonic


@dataclass(frozen=True)
class TotalCounts:
    """The training rows and events at each total of points, in ascending order."""

    points: tuple[float, ...]
    rows: tuple[float, ...]
    events: tuple[float, ...]


@dataclass(frozen=True)
class CalibratedCard:
    """The record of a card's fit, and the card as a model holds it."""

    fit: CardFit
    scorecard: Scorecard
    by_total: TotalCounts
    guide_scores: str | None = None  # the file of the guide's log-odds for the held-out rows


def calibrate_card(
    engine: Engine, blocks: Sequence[PendingBlock | SampleChunk], catalog: Catalog, fit: CardFit
) -> CalibratedCard:
    """Find the event rate at each total in these blocks, smoothed so that it never falls."""
    card = fit.card
    counted = engine.map(partial(_count, catalog, card), blocks, "Calibrating the card")
    by_total = first_split(add_counts(totals for totals, _, _ in counted))
    points, rows, events = (column.to_numpy().astype(float) for column in by_total)
    # A total that training never saw takes the risk of the next higher one that it did.
    risk = isotonic(np.nextafter(points[:-1], np.inf), events, rows, certain=False)
    risk = tempered_by(risk, [block_events for _, _, block_events in counted])
    by_rule = [
        *np.sum([sums for _, sums, _ in counted], axis=0),
        (rows.sum(), events.sum(), rows.sum()),
    ]
    count = float if by_total["rows"].dtype.is_float() else int
    counts = (
        RuleCount(rows=count(n), events=count(k), mean=total / rows.sum())
        for n, k, total in by_rule
    )
    scorecard = Scorecard(card=card, calibration=risk, counts=tuple(counts), forced=fit.forced)
    return CalibratedCard(fit, scorecard, TotalCounts(*(tuple(c.to_list()) for c in by_total)))


def _count(
    catalog: Catalog, card: Card, pending: PendingBlock | SampleChunk
) -> tuple[pl.DataFrame, Floats, EventScores]:
    """Return the counts by total; each rule's rows, events and sum of values; and the events."""
    block, totals, sums = pending.load(), [], np.zeros((len(card.rules), 3))
    is_sampled = "weight" in block.index
    for some in block.slices(2**17):
        values = Calculator(some, catalog).by_name(card.features)
        weight = some.chosen("weight") if is_sampled else np.ones(len(some.rows))
        events = np.flatnonzero(some.chosen("label") == 1)
        totals.append(card.total(values, len(some.rows)))
        for position, rule in enumerate(card.rules):
            value = rule.values(values)
            held = weight * (value != 0)
            total = held if rule.value_of is None else weight * value
            sums[position] += held.sum(), held[events].sum(), total.sum()
    total = np.concatenate(totals)
    counts = count_totals(
        total, block.chosen("label"), block.chosen("weight") if is_sampled else None
    )
    return counts, sums, event_scores(block, total)
