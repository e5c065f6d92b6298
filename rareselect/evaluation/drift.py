"""A saved model on new data, by period: the stability of its inputs, and its performance."""

from functools import partial

import numpy as np
import polars as pl

from rareselect.evaluation import tables
from rareselect.evaluation.tally import ScoreFile, save_scores, tally
from rareselect.features.compute import Calculator
from rareselect.model.model import FeatureValues, Model, Reference
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks
from rareselect.panel.calendar import Calendar
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Flags, Ints

_EMPTY_SHARE = 1e-4  # stands for an empty bin, whose logarithm would be infinite
_FEWEST_ROWS = 100  # with ten bins, chance alone gives an index of about 9 / rows


def measure_drift(
    engine: Engine, model: Model, panel: Panel, calendar: Calendar, limit: float, scratch: str
) -> dict[str, pl.DataFrame]:
    """Compare each period's rows at risk with training. Return the two tables of `monitor`."""
    catalog = model.catalog
    blocks = read_blocks(engine, panel, list(catalog.columns), scratch, _at_risk, catalog.history)
    work = partial(_count, model, calendar, engine.budget.chunk_rows(len(catalog.features)))
    counts, files = engine.sum(work, blocks, "Scoring every row")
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
        for name, (_, counted) in tally(engine, model, files, calendar).items()
    ]
    return {
        "stability": stability.with_columns(drifted=judged & (pl.col("psi") > limit)),
        "performance": pl.concat(performance).fill_nan(None),
    }


def _at_risk(_: int, index: pl.DataFrame) -> pl.DataFrame:
    return index.with_columns(
        chosen=pl.col("placed") & pl.col("wanted") & pl.col("inside") & ~pl.col("ended")
    )


def _count(
    model: Model, calendar: Calendar, slice_rows: int, pending: PendingBlock
) -> tuple[tuple[Ints, ...], list[ScoreFile]]:
    """Count a block's rows by period and bin, and save the scores of those that have a label."""
    block, frames = pending.load(), []
    counts = [np.zeros((len(calendar), reference.bins), np.int64) for reference in model.references]
    for some in block.slices(slice_rows):
        period = calendar.place(some.chosen("period"))
        values = FeatureValues(Calculator(some, model.catalog).by_name(model.features), len(period))
        scores = model.scores(values)
        for reference, count in zip(model.references, counts, strict=True):
            column = values[reference.name] if reference.kind == "input" else scores[reference.kind]
            place = period * reference.bins + reference.bin_of(column)
            count += np.bincount(place, minlength=count.size).reshape(count.shape)
        frames.append(pl.DataFrame(scores))
    return tuple(counts), [save_scores(pending, block, block.chosen("label"), pl.concat(frames))]


def _stability(
    reference: Reference, counts: Ints, calendar: Calendar, warm_up: Flags
) -> pl.DataFrame:
    """Return each period's stability index: the sum over bins of (now - then) ln(now / then)."""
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
