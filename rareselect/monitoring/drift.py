"""A saved model on new data, by period: the stability of its inputs, and its performance."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import betainc

from rareselect.errors import Finding
from rareselect.evaluation import tables
from rareselect.evaluation.grades import grade_tables
from rareselect.evaluation.tally import ScoreFile, save_scores, tally
from rareselect.features.compute import Calculator
from rareselect.model.gaps import PeriodCounts
from rareselect.model.logs import first_ready
from rareselect.model.model import Model
from rareselect.model.predictors import PREDICTORS
from rareselect.model.references import Reference, Stratum, read_variable
from rareselect.model.scoring import (
    STATUSES,
    Note,
    note_findings,
    outside_domain,
    take_notes,
    unusual_values,
)
from rareselect.model.values import FeatureValues
from rareselect.monitoring.baseline import characteristics_of
from rareselect.monitoring.outcomes import (
    AlarmLimits,
    JudgedRows,
    judge_outcomes,
    save_judged,
    save_judged_grades,
)
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks
from rareselect.panel.calendar import Calendar
from rareselect.panel.summary import DataSummary
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Floats
from rareselect.stats.stability import homogeneity_p, rate_change, stability_index
from rareselect.stats.weights import weighted_counts

_FALSE_ALARMS = 0.01  # the chance that noise alone marks any line of the table
_FEWEST_ROWS = 100
_USUAL_OUTSIDE = 0.01  # the share of rows that may be outside the model's domain by chance
_WHOLE_MODEL = (
    *PREDICTORS,
    "characteristic",
    "input",
)  # the kinds that wait for the model's warm-up


class _Precision(NamedTuple):
    """What the rows of each line of the calendar are worth as evidence."""

    typical_weight: Floats
    repeats: Floats  # the rows of one entity, which exceed 1 where a line covers several periods

    @classmethod
    def of(cls, visits: Floats) -> "_Precision":
        """Take each line's rows, entities, sum of weights and sum of squared weights."""
        rows, entities, total, squares = np.where(visits > 0, visits, 1)
        return cls(squares / total, rows / entities)


def measure_drift(
    engine: Engine,
    model: Model,
    panel: Panel,
    summary: DataSummary,
    has_event: bool,
    limit: float,
    judged: JudgedRows,
    limits: AlarmLimits,
    scratch: str,
    began: Mapping[str, int],
) -> tuple[dict[str, pl.DataFrame], list[Finding]]:
    """Compare each period's rows at risk with training, and test the outcomes of the `judged` ones.

    Return the tables of `monitor`, and the warnings that `score` would give for those rows.
    `began` has the first whole period of each log.
    """
    catalog, lines, calendar = model.catalog, model.baseline.references, summary.calendar
    columns = [*catalog.columns, *model.age_columns(panel.partitions[0].columns)]
    history = max(model.history, int(any(line.kind == "step" for line in lines)))
    blocks = read_blocks(engine, panel, columns, scratch, judged.at_risk, history)
    slice_rows = engine.budget.chunk_rows(len(catalog.features))
    work = partial(
        _count,
        model,
        calendar,
        PeriodCounts.of(summary),
        slice_rows,
        is_weighted=summary.is_weighted,
        judges_all=judged.are_all,
        is_graded=has_event and model.grades is not None,
    )
    counts, visits, outside, notes, files, new, graded = engine.sum(
        work, blocks, "Scoring every row"
    )
    precision, ready = _Precision.of(visits), first_ready(model.log_needs(), began)
    stability = pl.concat(
        _stability(model, line, count, calendar, precision, ready)
        for line, count in zip(lines, counts, strict=True)
    )
    by_status = _status_lines(model, outside, visits[2], calendar, precision, ready)
    stability = pl.concat(
        [stability, *(each.select(stability.columns) for each in by_status)], how="vertical_relaxed"
    )
    if model.data.population and model.baseline.population_share:
        early = calendar.times.filter(calendar.starts < ready)
        reads_log = not _log_features(model).isdisjoint(model.data.population.names)
        inside = model.baseline.population_share.compare(summary, has_event).with_columns(
            kind=pl.lit("population"),
            variable=pl.lit(model.data.population.condition),
            warm_up=pl.col("period").is_in(early.implode()) & reads_log,
            follows_time=False,
            has_enough=True,
        )
        stability = pl.concat([stability, inside.select(stability.columns)])
    tallies = tally(engine, model, files, calendar)
    of_new = tallies if judged.are_all else tally(engine, model, new, calendar)
    performance = [
        tables.periods(counted.periods(0), calendar).select(pl.lit(name).alias("model"), pl.all())
        for name, (_, counted) in tallies.items()
    ]
    made = {
        "stability": _with_verdicts(stability, limit),
        "performance": pl.concat(performance).fill_nan(None),
        "outcomes": judge_outcomes(engine, model, new, of_new, calendar, limits),
    }
    if graded and not made["outcomes"].is_empty():
        made |= grade_tables(engine, model, graded, ["monitoring"])
    return made, note_findings(model, notes)


def _count(
    model: Model,
    calendar: Calendar,
    periods: PeriodCounts,
    slice_rows: int,
    pending: PendingBlock,
    *,
    is_weighted: bool,
    judges_all: bool,
    is_graded: bool,
) -> tuple[
    tuple[Floats, ...], Floats, Floats, Counter[Note], list[ScoreFile], list[ScoreFile], list[str]
]:
    """Count a block's rows by period, stratum and bin, and save the scores of the labelled ones.

    Also return the sums that `_Precision` needs, and the rows outside the model's domain, by status
    and period. A status that the domain cannot give has NaN. The first file has every labelled row,
    the second has those that are judged, and the third is for the back-test of any grades.
    """
    block, frames, notes, lines = pending.load(), [], Counter[Note](), model.baseline.references
    dtype: Any = np.float64 if is_weighted else np.int64
    shapes = [(len(calendar), line.strata.count, line.bins) for line in lines]
    counts: list[Floats] = [np.zeros(shape, dtype) for shape in shapes]
    visits, outside = np.zeros((4, len(calendar))), np.zeros((len(STATUSES), len(calendar)))
    for some in block.slices(slice_rows):
        calculator, period = Calculator(some, model.catalog), some.chosen("period")
        values = FeatureValues.of(calculator, model.numbers)
        scores, place = model.scores(values), calendar.place(period)
        # In unweighted data the index weighs only outcomes, which have no bearing on drift.
        weight = some.data_weights if is_weighted else None
        bands = {name: values.band_of(each) for name, each in characteristics_of(model).items()}
        lags = {lag for line in lines for lag in line.strata.lags}
        has_lag = {lag: calculator.timeline.back(some.rows, lag) >= 0 for lag in lags}
        strata = {each: each.of(period, has_lag) for each in {line.strata for line in lines}}
        for variable in {line.variable for line in lines}:
            column = read_variable(variable, calculator, values, scores, bands)
            for line, count in zip(lines, counts, strict=True):
                if line.variable == variable:
                    bins = line.bin_of(column)
                    cell = (place * line.strata.count + strata[line.strata]) * line.bins + bins
                    mass = None if weight is None else weight[bins >= 0]
                    count += weighted_counts(cell[bins >= 0], mass, count.size).reshape(count.shape)
        entity = np.cumsum(some.index["first"].to_numpy())[some.rows]
        arrivals = np.diff(entity * len(calendar) + place, prepend=-1) != 0
        summed = None, arrivals, weight, None if weight is None else weight**2
        visits += [np.bincount(place, each, len(calendar)) for each in summed]
        unusual = unusual_values(model, calculator)
        marks = outside_domain(model, periods, calculator, unusual)
        for k, status in enumerate(STATUSES):
            if status in marks:
                marked = marks[status] * (1.0 if weight is None else weight)
                outside[k] += np.bincount(place, marked, len(calendar))
            else:
                outside[k] = np.nan
        notes += take_notes(model, some, unusual)
        frames.append(pl.DataFrame(scores))
    scored = pl.concat(frames)
    new = save_judged(pending, block, scored)
    every = new if judges_all else save_scores(pending, block, block.chosen("label"), scored)
    graded = [save_judged_grades(model, pending, block, scored)] if is_graded else []
    return tuple(counts), visits, outside, notes, [every], [new], graded


def _status_lines(
    model: Model,
    outside: Floats,
    rows: Floats,
    calendar: Calendar,
    precision: _Precision,
    ready: int,
) -> Iterator[pl.DataFrame]:
    """Yield a line for each status of the domain: the share of the rows that it applies to.

    Training had no such rows, so each share is compared with a small allowance.
    """
    effective = rows / (precision.typical_weight * precision.repeats)
    for status, marked in zip(STATUSES, outside, strict=True):
        if np.isnan(marked).all():
            continue
        share = np.minimum(marked / np.where(rows > 0, rows, 1), 1)
        usual = np.minimum(share, _USUAL_OUTSIDE)
        now, expected = (np.column_stack([1 - each, each]) for each in (share, usual))
        waits = max(model.warm_up, ready - calendar.starts[0]) if status == "short_history" else 0
        hits = np.maximum(share * effective, 1e-9)  # The binomial tail, for fractional counts too.
        yield pl.DataFrame(
            {
                "period": calendar.times,
                "kind": "status",
                "variable": status,
                "rows": rows if (rows % 1).any() else rows.astype(np.int64),
                "psi": stability_index(now, np.array([1.0, 0.0])),
                "empty_bin": share > 0,
                "warm_up": calendar.starts < calendar.starts[0] + waits,
                "share": share,
                "expected_share": usual,
                "change": rate_change(now, expected),
                "p_value": betainc(hits, effective - hits + 1, _USUAL_OUTSIDE),
                "follows_time": False,
                "has_enough": True,
            }
        ).filter(rows > 0)


def _stability(
    model: Model,
    line: Reference,
    counts: Floats,
    calendar: Calendar,
    precision: _Precision,
    ready: int,
) -> pl.DataFrame:
    """Return a line's figures for each period. `counts` is by period, stratum and bin.

    The model's logs go back far enough from the period `ready` on.
    """
    if line.strata.cycle > 1 and calendar.times.has_nulls():  # without times, no row has a phase
        pooled = Stratum(shares=line.shares, rows=max(each.rows for each in line.by_stratum))
        line = line.model_copy(update={"by_stratum": (pooled,), "follows_time": True})
        counts = counts.sum(axis=1, keepdims=True)
    rows = counts.sum(axis=(1, 2))
    now, then = counts.sum(axis=1) / np.where(rows > 0, rows, 1)[:, None], np.array(line.shares)
    change, p_value, expected = _like_for_like(line, counts, precision)
    catalog = model.catalog.only(line.features)
    warm_up = model.periods_needed if line.kind in _WHOLE_MODEL else catalog.warm_up
    reads_log = not _log_features(model).isdisjoint(catalog.columns)
    if reads_log or line.kind in _WHOLE_MODEL:
        warm_up = max(warm_up, ready + (line.kind == "step") - calendar.starts[0])
    reads_silence = any(  # which cannot be longer than the log that made the rows
        need.makes_rows and each.statistic == "periods_since" and each.name in catalog.columns
        for need in model.log_needs()
        for each in need.join.aggregates
    )
    table = pl.DataFrame(
        {
            "period": calendar.times,
            "kind": line.kind,
            "variable": line.name,
            "rows": rows,
            "psi": stability_index(now, then),
            "empty_bin": ((now == 0) != (then == 0)).any(axis=1),
            "warm_up": calendar.starts < calendar.starts[0] + warm_up,
            "share": now[:, 1] if line.is_rate else np.nan,
            "expected_share": expected[:, 1] if line.is_rate else np.nan,
            "change": change,
            "p_value": p_value,
            # A summary of the whole past depends on how old the entities are.
            "follows_time": line.follows_time or bool(catalog.lifetime) or reads_silence,
            "has_enough": rows / precision.typical_weight >= _FEWEST_ROWS * (1 - 1e-9),
        }
    ).filter(rows > 0)
    if line.kind == "input" and line.name in model.catalog.columns and not reads_log:
        # A raw column needs no history, so it can be judged while the model's lags cannot.
        early = table.filter("warm_up").with_columns(kind=pl.lit("column"), warm_up=False)
        table = pl.concat([table, early])
    return table.fill_nan(None)


def _log_features(model: Model) -> set[str]:
    return {each.name for join in model.data.joins for each in join.aggregates}


def _like_for_like(
    line: Reference, counts: Floats, precision: _Precision
) -> tuple[Floats, Floats, Floats]:
    """Compare each period with training's strata, mixed as the period mixes them.

    Return the size of the change, its p-value, and the shares that were expected. The rows of a
    stratum that training lacked are left out, unless the line is a score, which is always judged.
    """
    strata = line.by_stratum if line.features else _with_nearest(line)
    sizes = np.array([each.rows for each in strata])
    counts = counts * (sizes > 0)[:, None]
    rows = counts.sum(axis=(1, 2))[:, None]
    rows = np.where(rows > 0, rows, 1)
    mix, now = counts.sum(axis=2) / rows, counts.sum(axis=1) / rows
    expected = mix @ np.array([each.shares for each in strata])
    if line.usual:
        rate = np.clip(now[:, 1], *line.usual)
        expected = np.column_stack([1 - rate, rate]) * mix
    # The strata share entities, so their standard errors are added, not their variances.
    error = mix @ np.where(sizes > 0, sizes, 1) ** -0.5
    size = np.where(error > 0, error, np.inf)[:, None] ** -2
    change = (rate_change if line.is_rate else stability_index)(now, expected)
    effective = rows / (precision.typical_weight * precision.repeats)[:, None]
    return change, homogeneity_p(now * effective, expected * size), expected


def _with_nearest(line: Reference) -> tuple[Stratum, ...]:
    """Return the strata, with the most similar known one in place of each that training lacked."""
    cycle, strata = line.strata.cycle, line.by_stratum
    known = [k for k, each in enumerate(strata) if each.rows > 0]

    def nearest(wanted: int) -> int:
        return min(known, key=lambda k: ((k - wanted) % cycle > 0, abs(k - wanted)), default=wanted)

    return tuple(strata[nearest(k)] for k in range(len(strata)))


def _with_verdicts(stability: pl.DataFrame, limit: float) -> pl.DataFrame:
    """Mark the changes that are both large and beyond chance, after Bonferroni's correction."""
    is_large = (pl.col("psi") > limit) & pl.col("has_enough")
    judged = ~pl.col("warm_up") & ~pl.col("follows_time")
    drifted = (
        judged
        & (pl.col("change") > limit)
        & (is_large | ~pl.col("kind").is_in(_WHOLE_MODEL))
        & (pl.col("p_value") * judged.sum() < _FALSE_ALARMS)
    )
    place = stability.columns.index("warm_up") + 1
    return stability.insert_column(place, drifted.alias("drifted")).drop("has_enough")
