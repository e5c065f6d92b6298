"""Give a saved model new probabilities, from the rows and events at each of its scores.

The rows are counted in *cells*, which lie between the scores at which a predictor's probability or
grade changes. So the counts stay true of the recalibrated model.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.errors import DataError, Finding
from rareselect.evaluation.clusters import BlockClusters
from rareselect.features.compute import Calculator
from rareselect.model.model import Model
from rareselect.model.recalibration import Recalibration
from rareselect.model.scoring import Note, note_findings, take_notes, unusual_values
from rareselect.model.values import FeatureValues
from rareselect.monitoring.outcomes import JudgedRows
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks
from rareselect.runtime.engine import Engine
from rareselect.sample.split import Splitter
from rareselect.stats.arrays import Floats
from rareselect.stats.intervals import ClusterSums, cluster_sums
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.ranking import cell_of, share
from rareselect.stats.recalibration import Refit, refitted, shifted

FEWEST_EVENTS = 20  # independent ones, which fix the level to within about a half either way
_LOWEST = -float(np.finfo(float).max)


class Cells(NamedTuple):
    """One predictor's rows in each cell, and their events if they have labels."""

    rows: Floats
    events: Floats | None = None


@dataclass(frozen=True)
class Recalibrated:
    """A new model, the fit behind each of its predictors, and recalibration.parquet."""

    model: Model
    fits: dict[str, Refit]
    table: pl.DataFrame


def cell_cuts(model: Model, name: str) -> Floats:
    """Return the score at which each of a predictor's cells starts, except for the first."""
    grades = model.grades.steps.cuts if model.grades and name == model.lead.name else ()
    return np.union1d(model.predictors[name].calibration.cuts, grades)


def count_cells(
    engine: Engine, model: Model, panel: Panel, scratch: str, *, labelled: bool
) -> tuple[dict[str, Cells], ClusterSums, list[Finding]]:
    """Count the `labelled` rows, or else all the rows at risk, in each predictor's cells.

    Also return the sums over their clusters, and the warnings that `score` would give.
    """
    columns = [*model.catalog.columns, *model.age_columns(panel.partitions[0].columns)]
    mask = Splitter().labelled if labelled else JudgedRows().at_risk
    blocks = read_blocks(engine, panel, columns, scratch, mask, model.history)
    work = partial(_count, model, engine.budget.chunk_rows(len(model.catalog.features)), labelled)
    counts, sums, notes = engine.sum(work, blocks, "Scoring every row")
    cells = {
        name: Cells(each.sum(axis=0), each[1] if labelled else None)
        for name, each in zip(model.predictors, counts, strict=True)
    }
    return cells, ClusterSums(*sums), note_findings(model, notes)


def _count(
    model: Model, slice_rows: int, labelled: bool, pending: PendingBlock
) -> tuple[tuple[Floats, ...], Floats, Counter[Note]]:
    block, frames, notes = pending.load(), [], Counter[Note]()
    for some in block.slices(slice_rows):
        calculator = Calculator(some, model.catalog)
        frames.append(pl.DataFrame(model.scores(FeatureValues.of(calculator, model.numbers))))
        notes += take_notes(model, some, unusual_values(model, calculator))
    scores, weight, counts = pl.concat(frames), block.data_weights, []
    label = np.zeros(scores.height, np.int64)
    if labelled:
        label += block.chosen("label")
    elif weight is not None and "seen_weight" in block.index:  # which weighs only outcomes
        weight = weight / block.chosen("seen_weight")
    for name in model.predictors:
        cuts = cell_cuts(model, name)
        place = label * (len(cuts) + 1) + cell_of(scores[name].to_numpy(), cuts)
        counts.append(np.bincount(place, weight, 2 * len(cuts) + 2).reshape(2, -1).astype(float))
    sums = cluster_sums(np.zeros_like(label), 1, label, *BlockClusters.of(block), weight)
    return tuple(counts), sums * 1.0, notes


def moved_to_rate(
    parent: Model,
    cells: Mapping[str, Cells],
    rate: float,
    shapes: Mapping[str, Refit] | None = None,
) -> Recalibrated:
    """Multiply each predictor's odds by the factor that gives the counted rows this mean.

    They are the odds of its fit in `shapes`, or else the parent's own.
    """
    fits = {}
    for name, risk in parent.calibrations.items():
        shape = shapes[name] if shapes else Refit(np.array(risk.values), 0.0)
        probabilities, shift, *_ = shifted(
            shape.probabilities, _by_step(parent, name, cells[name].rows), rate
        )
        fits[name] = shape._replace(probabilities=probabilities, intercept=shape.intercept + shift)
    return _child(parent, cells, fits, rate)


def fitted_to_outcomes(
    parent: Model, cells: Mapping[str, Cells], sums: ClusterSums
) -> Recalibrated:
    """Refit each predictor's probabilities, or refuse outcomes that cannot give any."""
    if reason := lack_of_outcomes(sums):
        raise DataError(f"{reason} Use more periods, or give the mean probability with --rate.")
    return _child(parent, cells, outcome_fits(parent, cells, sums), None)


def outcome_fits(parent: Model, cells: Mapping[str, Cells], sums: ClusterSums) -> dict[str, Refit]:
    """Fit each predictor's probabilities to the cells' events. Refuse a reversed ranking."""
    (others, one_event), fits = _independent_units(sums), {}
    for name, predictor in parent.predictors.items():
        rows, events = cells[name]
        assert events is not None, "the rows have labels"
        rows, events = (_by_step(parent, name, each) for each in (rows, events))
        old = np.array(predictor.calibration.values)
        fits[name] = refitted(old, rows, events, (others, one_event))
        if fits[name].slope <= 0:
            raise DataError(
                f"In these rows, the event rate does not rise with the {predictor.title.lower()}'s "
                "score, so no probabilities can keep its order. Check the data with `monitor`. If "
                "the data is right, run the pipeline again on it."
            )
    return fits


def lack_of_outcomes(sums: ClusterSums) -> str | None:
    """Say why the labelled rows are too few for a refit, or return None if they suffice."""
    worth = np.nan_to_num(share(_totals(sums), _independent_units(sums)))
    for what, count in (("events", worth[1]), ("non-events", worth[0])):
        if count < FEWEST_EVENTS * (1 - 1e-9):
            why = " The rows of one entity count together." * bool(sums.rows_seen > sums.clusters)
            return (
                f"Too few {what} to refit the probabilities: those of the labelled rows are worth "
                f"{int(count + 1e-9)} independent {what}, and it takes {FEWEST_EVENTS}.{why}"
            )
    return None


def _totals(sums: ClusterSums) -> Floats:
    return np.concatenate([sums.rows - sums.events, sums.events])


def _independent_units(sums: ClusterSums) -> Floats:
    """Return how many non-events, and how many events, are worth one independent row."""
    others = sums.rows_squared - 2 * sums.rows_by_events + sums.events_squared
    return share(np.concatenate([others, sums.events_squared]), _totals(sums))


def _by_step(model: Model, name: str, by_cell: Floats) -> Floats:
    starts, risk = np.append(_LOWEST, cell_cuts(model, name)), model.predictors[name].calibration
    return np.bincount(cell_of(starts, np.array(risk.cuts)), by_cell, len(risk.values)).astype(
        float
    )


def _child(
    parent: Model, cells: Mapping[str, Cells], fits: dict[str, Refit], rate: float | None
) -> Recalibrated:
    risks = {
        name: StepFunction(risk.cuts, tuple(fits[name].probabilities.tolist()))
        for name, risk in parent.calibrations.items()
    }
    earlier = parent.recalibration.ancestors if parent.recalibration else ()
    record = Recalibration(ancestors=(*earlier, parent.model_id), rate=rate)
    child = parent.with_calibrations(risks).model_copy(update={"recalibration": record})
    tables = []
    for name, (rows, events) in cells.items():
        starts = np.append(_LOWEST, cell_cuts(parent, name))
        before, after = (
            model.grades.of(starts) if model.grades and name == model.lead.name else None
            for model in (parent, child)
        )
        columns = {
            "model": name,
            "lower": np.append(-np.inf, starts[1:]),
            "rows": rows,
            "events": events,
            "probability_before": parent.calibrations[name](starts),
            "probability": risks[name](starts),
            "grade_before": before,
            "grade": after,
        }
        types = {"events": pl.Float64, "grade_before": pl.Int64, "grade": pl.Int64}
        tables.append(pl.DataFrame(columns).cast(pl.Schema(types)))
    return Recalibrated(child, fits, pl.concat(tables))
