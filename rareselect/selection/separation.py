"""Find the terms that separate some rows, which is why a logistic fit needed Firth's penalty."""

from functools import partial

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.design import AnyChunk, Design
from rareselect.selection.fit import Fit, diverging
from rareselect.selection.result import Separation
from rareselect.stats.arrays import Floats, Ints

_MOVED = 0.1  # a step adds 1 or more to a separated row's log-odds, and nothing to another's


def separations(engine: Engine, design: Design, fit: Fit) -> tuple[Separation, ...]:
    """Return each term that separates rows, with the events and non-events among those.

    Without the penalty, the coefficients run off along a direction that moves only the separated
    rows (Albert and Anderson, 1984). Each such row counts for the term that moves it most.
    """
    if not fit.penalised or (found := diverging(engine, design, fit)) is None:
        return ()
    far, direction = found
    sums = engine.sum(partial(_curved_sums, far), design.chunks)
    counts = engine.sum(partial(_count, far, direction, sums / sums[0]), design.chunks)
    return tuple(
        Separation(term, events, non_events)
        for term, (non_events, events) in zip(fit.terms, counts.tolist(), strict=True)
        if events or non_events
    )


def _curved_sums(fit: Fit, source: AnyChunk) -> Floats:
    """Sum the terms under the curvature, which only rows that are not separated still have."""
    fitted = fit.on(source.load(fit.batch))
    return fitted.columns @ fitted.curvature


def _count(fit: Fit, direction: Floats, centre: Floats, source: AnyChunk) -> Ints:
    fitted = fit.on(source.load(fit.batch))
    label = fitted.rows.label.astype(np.int64)
    pushes = (2 * label - 1) * direction[1:, None] * (fitted.columns - centre[:, None])[1:]
    moved = np.abs(direction @ fitted.columns) > _MOVED
    cells = 2 * (1 + pushes.argmax(axis=0)) + label
    return np.bincount(cells[moved], minlength=2 * len(direction)).reshape(-1, 2)
