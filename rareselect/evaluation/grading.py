"""Fit a model's grades, and its risks over further horizons, to the scores of its training rows.

The evaluation has scored those rows already, so this reads only its narrow files.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rareselect.config.calibration import CalibrationConfig
from rareselect.errors import Finding
from rareselect.evaluation.graded_rows import FollowedRows, Follower, LabelledRows
from rareselect.evaluation.order import RankSearch, Values, order_statistics
from rareselect.model.grades import Grades
from rareselect.model.model import Model
from rareselect.panel.blocks import Panel
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.sample.split import TRAIN, Splitter
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.grading import MOST_OF_THE_ROWS, CellSums, best_cuts, worthwhile_cuts
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.ranking import cell_of, share
from rareselect.stats.term_structure import (
    EVENT,
    aalen_johansen,
    smoothed_risks,
    spread_within_grades,
    without_falls,
)

# A horizon needs so many entities in sight to its end, and enough of them to expect so many events.
_FEWEST_ENTITIES, _FEWEST_EVENTS = 30, 5
_NOTABLY_LARGE = 0.6  # of the rows


def horizon_findings(
    engine: Engine, panel: Panel, splitter: Splitter, horizons: Sequence[int]
) -> Iterator[Finding]:
    """Refuse the horizons that the training rows cannot support. Only the index is read."""
    if not horizons:
        return
    assert panel.labels, "a run's panel is labelled"
    own, step = panel.labels.horizon, panel.labels.resolution
    follower = Follower(splitter, panel.labels, max(horizons[-1], own))
    counts, reach = engine.sum(partial(_longest_follow_ups, follower), panel.indexes)
    # If events are seen only at whole steps, a horizon between two gets the earlier one's risk.
    is_regular = not (np.flatnonzero(counts[EVENT]) % step).any()
    unseen = [h for h in horizons if h < step or (is_regular and h != own and h % step > h / 20)]
    if unseen:
        yield Finding(
            "unsupported_horizon",
            f"calibration.horizons: an entity's rows are {step} periods apart, so the data cannot "
            f"say what happens within {unseen[0]}. Use multiples of {step}.",
        )
    entities, events = counts.sum(), counts[EVENT].sum()
    needed = min(max(_FEWEST_ENTITIES, _FEWEST_EVENTS * entities / max(events, 1)), entities / 2)
    supported = int((aalen_johansen(counts).followed[1:] >= max(needed, 1)).sum())
    if (supported := min(supported, max(reach))) < follower.longest:
        before = " before validation begins" * (splitter.config.by in ("time", "column"))
        yield Finding(
            "unsupported_horizon",
            f"calibration.horizons: the training data supports horizons of at most {supported:,}, "
            f"since too few entities are followed for longer{before}. So the risk within "
            f"{follower.longest:,} periods would be a guess. Use shorter horizons or more data.",
        )


def _longest_follow_ups(follower: Follower, location: str) -> tuple[Floats, list[int]]:
    """Count each entity's longest follow-up in training. Also return the longest of all."""
    index = follower.labels.labelled(exchange.load(location))
    rows = follower.follow(index).with_columns(entity=index["first"].cum_sum()).filter(side=TRAIN)
    # Of two rows that are followed equally long, one that ends in an event or an exit is taken.
    code = rows.select("entity", code=rows["ahead"].cast(int) * 3 + rows["ending"])
    codes = code.group_by("entity").max()["code"].to_numpy()
    counts = np.bincount(codes, minlength=3 * (follower.longest + 1)).reshape(-1, 3).T
    return counts.astype(float), [int(codes.max(initial=0)) // 3]


def fit_grades(
    engine: Engine, model: Model, files: Sequence[str], config: CalibrationConfig
) -> tuple[Grades, list[Finding]]:
    """Return the grades that the pipeline asks for. `files` come from `save_graded`."""
    calibration, findings = model.lead.calibration, list[Finding]()
    if isinstance(config.grades, int):
        grades, findings = _fitted(engine, calibration, files, config.grades)
    else:
        assert config.grades, "the pipeline asks for grades"
        grades = Grades.on_scale(config.grades, calibration)
    if config.horizons:
        grades = _with_horizons(engine, model, grades, files, config.horizons)
    return grades, findings


def _fitted(
    engine: Engine, calibration: StepFunction, files: Sequence[str], most: int
) -> tuple[Grades, list[Finding]]:
    """Cut where the probability changes, and at the median if most rows have one probability."""
    cuts = np.array(calibration.cuts)
    totals, count = engine.sum(partial(_totals, cuts), files)
    if totals.sum(axis=0).max() > MOST_OF_THE_ROWS * totals.sum():
        search = RankSearch("score", MOST_OF_THE_ROWS * totals.sum(), count)
        median = order_statistics(engine, _scores, files, [search])[0].value
        cuts = np.union1d(cuts, [median, np.nextafter(median, np.inf)])
        totals, _ = engine.sum(partial(_totals, cuts), files)
    kept, rows = worthwhile_cuts(totals), totals.sum(axis=0)
    starts, expected = np.append(0, kept + 1), rows * calibration(np.append(-np.inf, cuts))
    probability = np.nan_to_num(
        share(*(np.add.reduceat(each, starts) for each in (expected, rows)))
    )
    sums = CellSums(*engine.sum(partial(_cell_sums, cuts[kept]), files))
    chosen = kept[best_cuts(sums, probability, ~np.isin(cuts[kept], calibration.cuts), most)]
    largest = np.add.reduceat(rows, np.append(0, chosen + 1)).max() / rows.sum()
    findings = []
    if largest > max(_NOTABLY_LARGE, rows.max() / rows.sum() + 1e-9):
        message = (
            f"calibration.grades: one grade holds {largest:.0%} of the training rows, since their "
            "events are too few to divide it into grades that differ beyond chance."
        )
        findings.append(Finding("large_grade", message))
    return Grades(cuts=tuple(cuts[chosen].tolist())), findings


def _totals(cuts: Floats, location: str) -> tuple[Floats, int]:
    rows, cells = LabelledRows.load(location, training=True), len(cuts) + 1
    totals = np.bincount(rows.label * cells + cell_of(rows.score, cuts), rows.weight, 2 * cells)
    return totals.reshape(2, cells).astype(float), len(rows.score)


def _scores(location: str) -> dict[str, Values]:
    rows = LabelledRows.load(location, training=True)
    return {"score": Values(rows.score, rows.weight)}


def _cell_sums(cuts: Floats, location: str) -> tuple[Floats, Floats]:
    rows = LabelledRows.load(location, training=True)
    weight = np.ones(len(rows.score)) if rows.weight is None else rows.weight
    sums = CellSums.of(cell_of(rows.score, cuts), len(cuts) + 1, rows.label, rows.cluster, weight)
    return sums.totals, sums.products


def _with_horizons(
    engine: Engine, model: Model, grades: Grades, files: Sequence[str], horizons: Sequence[int]
) -> Grades:
    """Estimate each grade's curve, and spread it over the steps of the grade's probabilities."""
    calibration, own = model.lead.calibration, model.data.outcome.horizon
    cuts, every = np.union1d(calibration.cuts, grades.steps.cuts), sorted({*horizons, own})
    starts = np.append(-np.finfo(float).max, cuts)
    grade, probability = grades.of(starts) - 1, calibration(starts)
    work = partial(_follow_ups, cuts, grade, grades.count, every[-1])
    counts, rows, event_rows = engine.sum(work, files)
    sizes, expected = (
        np.bincount(grade, each, grades.count) for each in (rows, rows * probability)
    )
    held = sizes > 0
    event_weight = counts[:, EVENT].sum() / event_rows if event_rows else 1.0
    by_grade = smoothed_risks(counts[held], event_weight, every, expected[held] / sizes[held], own)
    place = np.where(held, np.cumsum(held) - 1, -1)[grade]
    risks = np.array([spread_within_grades(each, probability, rows, place) for each in by_grade])
    by_horizon = dict(zip(every, without_falls(risks, every, probability, own), strict=True))
    return grades.with_horizons(cuts.tolist(), {h: by_horizon[h] for h in horizons})


def _follow_ups(
    cuts: Floats, grade: Ints, grades: int, longest: int, location: str
) -> tuple[Floats, Floats, int]:
    """Return each grade's table of counts, the rows in each cell, and how many end in an event."""
    rows = FollowedRows.load(location, training=True)
    cell = cell_of(rows.score, cuts)
    counts = rows.counts(grade[cell], grades, longest, rows.weight)
    by_cell = np.bincount(cell, rows.weight, len(grade)).astype(float)
    return counts, by_cell, int((rows.ending == EVENT).sum())
