"""Back-test a model's grades, and set its cumulative risks beside those that were observed."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from rareselect.evaluation.graded_rows import FollowedRows, LabelledRows
from rareselect.evaluation.order import task_shares
from rareselect.evaluation.tally import GROUPS
from rareselect.model.grades import Grades
from rareselect.model.model import Model
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Floats
from rareselect.stats.intervals import ClusterSums, cluster_sums, effective_counts
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.ranking import share
from rareselect.stats.term_structure import EVENT, EXIT, aalen_johansen, incidence_interval


def grade_tables(
    engine: Engine, model: Model, files: Sequence[str], splits: Sequence[str]
) -> dict[str, pl.DataFrame]:
    """Return grades.parquet and, with horizons, term_structure.parquet, by their names.

    `files` come from `save_graded`. Each split that has rows gets a line for every grade.
    """
    grades, calibration = model.grades, model.lead.calibration
    assert grades, "the model has grades"
    by_grade, by_split, expected = engine.sum(partial(_count, grades, calibration), files)
    whole, limits = ClusterSums(*by_split), grades.limits(calibration)
    lines = [
        back_test(ClusterSums(*by_grade[:, k]), expected[k], limits, whole, k)
        for k in range(len(splits))
    ]
    made = {"grades": _stacked(lines, splits, whole.rows)}
    if grades.horizons:
        counts, seen, risks = engine.sum(partial(_follow, grades, len(splits)), task_shares(files))
        is_weighted = not np.array_equal(counts.sum(axis=1), seen)
        curves = [
            _curves(*each, list(grades.horizons), is_weighted=is_weighted)
            for each in zip(counts, seen, risks, strict=True)
        ]
        made["term_structure"] = _stacked(curves, splits, seen.sum(axis=(1, 2, 3)))
    return made


def back_test(
    sums: ClusterSums, expected: Floats, limits: Floats, whole: ClusterSums, split: int
) -> pl.DataFrame:
    """Return one split's lines of grades.parquet. `expected` sums the rows' probabilities."""
    counts = effective_counts(sums, whole.event_run[split], whole.unseen_weights(split))
    predicted, (lower, upper) = share(expected, sums.rows), counts.interval()
    return pl.DataFrame(
        {
            "grade": np.arange(1, len(limits)),
            "lower": limits[:-1],
            "upper": limits[1:],
            "rows": sums.rows,
            "events": sums.events,
            "event_entities": sums.event_entities.astype(np.int64),
            "predicted": predicted,
            "observed": share(sums.events, sums.rows),
            "observed_lower": lower,
            "observed_upper": upper,
            "p_value": counts.understated_p(predicted),
        }
    )


def _stacked(tables: Sequence[pl.DataFrame], splits: Sequence[str], rows: Floats) -> pl.DataFrame:
    named = (
        table.select(pl.lit(split).alias("split"), pl.all()).filter(bool(count))
        for table, split, count in zip(tables, splits, rows, strict=False)
    )
    return pl.concat(named).fill_nan(None)


def _count(
    grades: Grades, calibration: StepFunction, location: str
) -> tuple[Floats, Floats, Floats]:
    """Return the `ClusterSums` of each grade and of each split, and the grades' expected events."""
    rows, lines = LabelledRows.load(location), 2 * grades.count
    line = rows.split * grades.count + grades.of(rows.score) - 1
    owners = rows.label, rows.entity, rows.cluster, rows.weight
    expected = calibration(rows.score) * (1 if rows.weight is None else rows.weight)
    return (
        cluster_sums(line, lines, *owners).reshape(-1, 2, grades.count),
        cluster_sums(rows.split, 2, *owners),
        np.bincount(line, expected, lines).reshape(2, -1).astype(float),
    )


def _follow(grades: Grades, splits: int, locations: Sequence[str]) -> tuple[Floats, Floats, Floats]:
    """Return each split's weighted counts by group of clusters and grade, and its plain ones by
    grade. Also return the sums of its rows' risks, by grade and horizon."""
    longest, lines = max(grades.horizons), splits * grades.count
    counts = np.zeros((splits * GROUPS * grades.count, 3, longest + 1))
    seen, risks = np.zeros((lines, 3, longest + 1)), np.zeros((len(grades.horizons), lines))
    for location in locations:
        rows = FollowedRows.load(location)
        grade = grades.of(rows.score) - 1
        line, grouped = rows.side * grades.count + grade, rows.side * GROUPS + rows.group
        counts += rows.counts(grouped * grades.count + grade, len(counts), longest, rows.weight)
        seen += rows.counts(line, lines, longest, None)
        risks += [
            np.bincount(line, risk(rows.score) * rows.weight, lines)
            for risk in grades.horizons.values()
        ]
    return (
        counts.reshape(splits, GROUPS, grades.count, 3, -1),
        seen.reshape(splits, grades.count, 3, -1),
        risks.T.reshape(splits, grades.count, -1),
    )


def _curves(
    by_group: Floats, seen: Floats, risks: Floats, horizons: list[int], *, is_weighted: bool
) -> pl.DataFrame:
    """Return one split's lines of term_structure.parquet."""
    counts = by_group.sum(axis=0)
    estimate, so_far = aalen_johansen(counts), np.cumsum(counts, axis=-1)[..., horizons]
    is_known = np.where(estimate.followed[:, horizons] > 0, 1, np.nan)
    lower, upper = incidence_interval(by_group, seen, horizons)
    amount = np.float64 if is_weighted else np.int64
    columns = {
        "at_risk": estimate.at_risk[:, horizons].astype(amount),
        "events": so_far[:, EVENT].astype(amount),
        "exits": so_far[:, EXIT].astype(amount),
        "predicted": share(risks, counts.sum(axis=(1, 2))[:, None]),
        "observed": estimate.risk[:, horizons] * is_known,
        "observed_lower": lower * is_known,
        "observed_upper": upper * is_known,
    }
    grade, horizon = np.meshgrid(np.arange(1, len(counts) + 1), horizons, indexing="ij")
    columns = {"grade": grade, "horizon": horizon} | columns
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})
