"""Temper a calibration where few entities stand behind many event rows."""

from collections.abc import Sequence

import numpy as np

from rareselect.panel.timeline import Block
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.isotonic import StepFunction, tempered

EventScores = tuple[Floats, Ints]  # a block's event rows: their scores and their entities' numbers


def event_scores(block: Block, scores: Floats) -> EventScores:
    """Pick out the event rows from the scores of a block's chosen rows."""
    is_event, entity = block.chosen("label") == 1, np.cumsum(block.index["first"].to_numpy())
    return scores[is_event], entity[block.rows][is_event]


def tempered_by(calibration: StepFunction, blocks: Sequence[EventScores]) -> StepFunction:
    """Temper a calibration, given every event row that it was fitted to."""
    entities = [entity * len(blocks) + k for k, (_, entity) in enumerate(blocks)]
    return tempered(calibration, np.concatenate([s for s, _ in blocks]), np.concatenate(entities))
