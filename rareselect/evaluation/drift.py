"""A saved model on new data, by period: the stability of its inputs, and its performance."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from rareselect.evaluation import tables
from rareselect.evaluation.stream import Streamed, row_keys, save_scores
from rareselect.evaluation.tally import tally
from rareselect.features.compute import Calculator
from rareselect.model.model import Model, Reference
from rareselect.panel.calendar import Calendar
from rareselect.panel.gather import Delivery
from rareselect.panel.labels import AFTER_EVENT
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Flags, Ints

_EMPTY_SHARE = 1e-4  # stands for an empty bin, whose logarithm would be infinite
_FEWEST_ROWS = 100  # with ten bins, chance alone gives an index of about 9 / rows


def watch(
    engine: Engine, model: Model, deliveries: Sequence[Delivery], calendar: Calendar, limit: float
) -> dict[str, pl.DataFrame]:
    """Return the stability and performance tables."""
    work = partial(_observe, model, calendar, engine.budget.chunk_rows(2 * len(model.features)))
    counts, streamed = engine.sum(work, deliveries, "Scoring every row")
    warm_up = calendar.starts < calendar.starts[0] + model.warm_up
    stability = pl.concat(
        _stability(reference, count, calendar, warm_up)
        for reference, count in zip(model.references, counts, strict=True)
    )
    judged = ~pl.col("warm_up") & (pl.col("rows") >= _FEWEST_ROWS)
    performance = [
        tables.periods(counted.by_period[0], counted.expected[0], calendar).select(
            pl.lit(name).alias("model"), pl.all()
        )
        for name, (_, counted) in tally(engine, streamed, model.probabilities, calendar).items()
    ]
    return {
        "stability": stability.with_columns(drifted=judged & (pl.col("psi") > limit)),
        "performance": pl.concat(performance).fill_nan(None),
    }


def _observe(
    model: Model, calendar: Calendar, slice_rows: int, delivery: Delivery
) -> tuple[tuple[Ints, ...], list[Streamed]]:
    """Count the rows still at risk by period and bin, and save the matured ones' scores."""
    whole = delivery.load()
    counts = [np.zeros((len(calendar), reference.bins), np.int64) for reference in model.references]
    parts = []
    at_risk = whole.index["label"].to_numpy() != AFTER_EVENT
    for block in list(whole.slices(at_risk, slice_rows)) or [whole]:
        rows = np.flatnonzero(block.index["label"].to_numpy() != AFTER_EVENT)
        values = Calculator(block, model.columns, rows).by_name(model.features)
        scores = model.scores(values, len(rows))
        period = calendar.place(block.index["period"].to_numpy()[rows])
        for reference, count in zip(model.references, counts, strict=True):
            column = values[reference.name] if reference.kind == "input" else scores[reference.kind]
            place = period * reference.bins + reference.bin_of(column)
            count += np.bincount(place, minlength=count.size).reshape(count.shape)
        keys = row_keys(block.index, rows, np.zeros(len(rows), np.int8))
        parts.append(pl.DataFrame(keys | scores).filter(pl.col("cell") >= 0))
    return tuple(counts), [save_scores(pl.concat(parts), delivery)]


def _stability(
    reference: Reference, counts: Ints, calendar: Calendar, warm_up: Flags
) -> pl.DataFrame:
    """The population stability index: the sum over bins of (now - then) ln(now / then)."""
    rows = counts.sum(axis=1)
    now, then = counts / np.maximum(rows, 1)[:, None], np.array(reference.shares)
    one_sided = (now == 0) != (then == 0)
    now, then = (np.where(shares == 0, _EMPTY_SHARE, shares) for shares in (now, then))
    table = pl.DataFrame(
        {
            "period": calendar.times,
            "kind": reference.kind,
            "variable": reference.name,
            "rows": rows,
            "psi": ((now - then) * np.log(now / then)).sum(axis=1),
            "empty_bin": one_sided.any(axis=1),
            "warm_up": warm_up,
        }
    )
    return table.filter(rows > 0)
