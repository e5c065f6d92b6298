"""Apply a card to the training rows, to find the risk at each total and each line's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.model.calibration import EventScores, event_scores, tempered_by
from rareselect.model.card import Card
from rareselect.model.predictors import RuleCount, Scorecard
from rareselect.model.profiles import discreet_catalog
from rareselect.model.totals import add_counts, count_totals, first_split
from rareselect.model.values import FeatureValues
from rareselect.panel.blocks import PendingBlock
from rareselect.panel.timeline import Block
from rareselect.runtime.engine import Engine
from rareselect.sample.stored import SampleChunk
from rareselect.scorecard.result import CardFit, FoundCard
from rareselect.stats.arrays import Floats
from rareselect.stats.isotonic import isotonic
from rareselect.stats.weights import UNWEIGHTED, TypicalWeights, class_sums


@dataclass(frozen=True)
class TotalCounts:
    """The training rows and events at each total of points, in ascending order.

    If the rows have weights, these are sums of them.
    """

    points: tuple[float, ...]
    rows: tuple[float, ...]
    events: tuple[float, ...]
    typical: TypicalWeights = UNWEIGHTED


@dataclass(frozen=True)
class CalibratedCard:
    """The record of a card's fit, and the card as a model holds it."""

    fit: CardFit
    scorecard: Scorecard
    by_total: TotalCounts
    guide_scores: str | None = None  # the file of the guide's log-odds for the held-out rows


def calibrate_card(
    engine: Engine, blocks: Sequence[PendingBlock | SampleChunk], known: Catalog, found: FoundCard
) -> CalibratedCard:
    """Find the event rate at each total in these blocks, smoothed so that it never falls."""
    fit, card = found.fit, found.fit.card
    catalog = known.only([*card.features, *(each.feature for each in fit.others)])
    counted = engine.map(partial(_count, catalog, card), blocks, "Calibrating the card")
    by_total = first_split(add_counts(each.by_total for each in counted))
    points, rows, events = (column.to_numpy().astype(float) for column in by_total)
    typical = TypicalWeights.of(np.sum([each.weights for each in counted], axis=0))
    # A total that training never saw takes the risk of the next higher one that it did.
    edges = np.nextafter(points[:-1], np.inf)
    scaled = events / typical.event, rows / typical.event
    risk = isotonic(edges, *scaled, certain=False, top_weight=typical.ratio)
    risk = tempered_by(risk, [each.events for each in counted])
    by_line = [
        *np.sum([each.by_line for each in counted], axis=0),
        (rows.sum(), events.sum(), rows.sum()),
    ]
    count = float if by_total["rows"].dtype.is_float() else int
    counts = (
        RuleCount(rows=count(n), events=count(k), mean=total / rows.sum())
        for n, k, total in by_line
    )
    scorecard = Scorecard(
        card=card,
        calibration=risk,
        counts=tuple(counts),
        forced=fit.forced,
        profiles=fit.others,
        profile_catalog=discreet_catalog(fit.others, catalog),
    )
    totals = TotalCounts(
        tuple(by_total["points"]), tuple(by_total["rows"]), tuple(by_total["events"]), typical
    )
    return CalibratedCard(fit, scorecard, totals, found.guide_scores)


class _BlockCounts(NamedTuple):
    by_total: pl.DataFrame
    by_line: Floats  # each line's rows, its events and the sum of its values
    events: EventScores
    weights: Floats  # their `class_sums`


def _count(catalog: Catalog, card: Card, pending: PendingBlock | SampleChunk) -> _BlockCounts:
    block, totals, sums = pending.load(), [], np.zeros((len(card.lines), 3))
    for some in block.slices(2**17):
        values, weight = FeatureValues.of(Calculator(some, catalog), card.numbers), _weights(some)
        events = np.flatnonzero(some.chosen("label") == 1)
        totals.append(card.total(values, len(some.rows)))
        for span, each in zip(card.spans, card.characteristics, strict=True):
            band, some_weights = values.band_of(each), None if weight is None else weight[events]
            held = np.bincount(band, weight, each.size)
            sums[span] += np.c_[held, np.bincount(band[events], some_weights, each.size), held]
        for position, rule in enumerate(card.rules):
            value = rule.values(values)
            held = value != 0
            if weight is not None:
                held, value = held * weight, value * weight
            sums[position] += held.sum(), held[events].sum(), value.sum()
    total, label, weight = np.concatenate(totals), block.chosen("label"), _weights(block)
    by_total = count_totals(total, label, weight)
    return _BlockCounts(by_total, sums, event_scores(block, total), class_sums(label, weight))


def _weights(block: Block) -> Floats | None:
    """Return the weights of a sampled block, which include the data's own, or else only those."""
    return block.chosen("weight") if "weight" in block.index else block.data_weights
