"""Choose the rows on which a saved model's outcomes are a fair test of it."""

from functools import partial

import numpy as np
import polars as pl

from rareselect.model.fitted_rows import event_hashes
from rareselect.model.model import Model
from rareselect.monitoring.outcomes import JudgedRows
from rareselect.panel.blocks import Panel
from rareselect.panel.index import Index
from rareselect.runs.fitted_rows import find_overlap, labelled_periods
from rareselect.runs.new_data import NewData
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.stats.hashing import Hashes


def rows_to_judge(
    engine: Engine, data: NewData, index: Index, panel: Panel, scratch: str
) -> JudgedRows:
    """Leave out the rows that the model was fitted to, unless no others are labelled.

    A recalibrated model is judged only on later periods than its probabilities were fitted to.
    Until there are any, it is judged on those periods themselves.
    """
    overlap = find_overlap(engine, [data], index, panel, keep=False, scratch=scratch)
    in_sample = bool(overlap.rows and not overlap.left_out)
    periods = calibrated_periods(engine, data.model, index)
    if periods is None:
        return JudgedRows(overlap.left_out, None, in_sample, overlap.is_checked)
    if labelled_periods(index)[1] > periods[1]:
        return JudgedRows(overlap.left_out, (periods[1] + 1, np.inf), in_sample, overlap.is_checked)
    return JudgedRows(None, periods, in_sample=True)


def calibrated_periods(engine: Engine, model: Model, index: Index) -> tuple[int, int] | None:
    """Return the periods that a model was recalibrated to, if the labelled rows have any of them.

    Another book may have the same periods, so the rows are recognised by their events.
    """
    if (record := model.baseline.calibrated_rows) is None:
        return None
    first, last = labelled_periods(index)
    if first > record.periods[1] or last < record.periods[0]:
        return None
    is_same = record.events.recognises(labelled_events(engine, index, record.periods))
    return record.periods if is_same else None


def labelled_events(engine: Engine, index: Index, periods: tuple[int, int]) -> Hashes:
    """Return the hashes of the events that label the rows of some periods."""
    return np.unique(np.concatenate(engine.map(partial(_events, index, periods), index.blocks)))


def _events(index: Index, periods: tuple[int, int], block: str) -> Hashes:
    rows = index.labels.labelled(exchange.load(block))
    return event_hashes(rows.filter(pl.col("period").is_between(*periods), label=1))
