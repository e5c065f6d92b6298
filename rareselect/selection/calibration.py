"""The isotonic calibration of a fit, with the sampling weights."""

from functools import partial

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.design import AnyChunk, Design
from rareselect.selection.fit import Fit
from rareselect.stats.arrays import Floats
from rareselect.stats.cells import cell_edges, cell_of
from rareselect.stats.isotonic import StepFunction, isotonic

# Fits this close are one fit. Otherwise rounding could separate events from non-events.
_TIE = 1e-9
_MOST_CELLS = 2**14


def calibrate(
    engine: Engine, design: Design, fit: Fit, *, certain: bool
) -> tuple[StepFunction, float]:
    """Return the population's event rate as a function of the predictor, and overall."""
    scores, weights = np.hstack(engine.map(partial(_events, fit), design.chunks))
    edges = cell_edges(scores, _TIE * max(np.abs(scores).mean(), 1e-3), _MOST_CELLS)
    events, rows = engine.sum(partial(_weights_by_cell, fit, edges), design.chunks)
    # A top step with only events in the sample may hide many non-events that were not drawn.
    top_weight = weights[scores >= edges[-2]].mean()
    rate = isotonic(edges, events, rows, certain=certain, top_weight=top_weight)
    return rate, events.sum() / rows.sum()


def _events(fit: Fit, source: AnyChunk) -> Floats:
    """Each event's predictor, and the weight of a non-event like it."""
    fitted = fit.on(source.load(fit.batch))
    return np.array([fitted.predictor, fitted.rows.non_event_weight])[:, fitted.rows.label > 0]


def _weights_by_cell(fit: Fit, edges: Floats, source: AnyChunk) -> tuple[Floats, Floats]:
    fitted = fit.on(source.load(fit.batch))
    cells, rows = cell_of(fitted.predictor, edges), fitted.rows
    events = np.bincount(cells, rows.weight * rows.label, len(edges) + 1)
    return events.astype(float), np.bincount(cells, rows.weight, len(edges) + 1).astype(float)
