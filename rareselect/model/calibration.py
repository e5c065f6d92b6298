"""Temper a calibration where few entities stand behind many event rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rareselect.panel.timeline import Block
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.isotonic import StepFunction, tempered


class EventScores(NamedTuple):
    """A block's event rows: their scores, their entities' numbers and their weights."""

    score: Floats
    entity: Ints
    weight: Floats


def event_scores(block: Block, scores: Floats) -> EventScores:
    """Pick out the event rows from the scores of a block's chosen rows."""
    is_event, entity = block.chosen("label") == 1, np.cumsum(block.index["first"].to_numpy())
    weight = block.data_weights
    weight = np.ones(is_event.sum()) if weight is None else weight[is_event]
    return EventScores(scores[is_event], entity[block.rows][is_event], weight)


def tempered_by(calibration: StepFunction, blocks: Sequence[EventScores]) -> StepFunction:
    """Temper a calibration, given every event row that it was fitted to."""
    apart = (each._replace(entity=each.entity * len(blocks) + k) for k, each in enumerate(blocks))
    return tempered(calibration, *map(np.concatenate, zip(*apart, strict=True)))
