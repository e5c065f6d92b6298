"""Stream every labelled row through a model, and build the evaluation tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from rareselect.config.calibration import CalibrationConfig
from rareselect.errors import Finding
from rareselect.evaluation import tables
from rareselect.evaluation.alternatives import (
    AlternativeSums,
    RiskSubsample,
    card_figures,
    step_figures,
)
from rareselect.evaluation.challenge import Challenge
from rareselect.evaluation.characteristics import BandCounts, Described, characteristics_table
from rareselect.evaluation.clusters import BlockClusters, EntityCounts, count_entities
from rareselect.evaluation.comparisons import challenge_tables, save_challenged
from rareselect.evaluation.fairness import points_columns
from rareselect.evaluation.graded_rows import followed_rows, save_graded, spare_scores
from rareselect.evaluation.grades import grade_tables
from rareselect.evaluation.grading import fit_grades
from rareselect.evaluation.lines import Flagging
from rareselect.evaluation.order import OrderStatistic
from rareselect.evaluation.tally import (
    ScoreAxis,
    ScoreFile,
    Tally,
    save_scores,
    tally,
    top_cuts,
    with_weights,
)
from rareselect.features.catalog import merged
from rareselect.features.compute import Calculator
from rareselect.model.gaps import PeriodCounts
from rareselect.model.model import Model
from rareselect.model.predictors import Alternatives, Predictor
from rareselect.model.scoring import Note, note_findings, score_block, take_notes, unusual_values
from rareselect.model.totals import add_counts, count_totals, scorecard_table
from rareselect.model.values import FeatureValues
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks, write_rows
from rareselect.panel.summary import DataSummary
from rareselect.panel.timeline import Block
from rareselect.runtime.engine import Engine
from rareselect.sample.split import SPLITS, Splitter
from rareselect.stats.arrays import Floats
from rareselect.stats.placements import TOP
from rareselect.stats.weights import TypicalWeights

_FEWEST_EFFECTIVE = 50  # rows of one label
_MOST_LOST = 5  # times fewer effective rows than were seen


@dataclass(frozen=True)
class LabelledData:
    """A labelled panel, its summary, the splits to measure, and any segments and rival scores."""

    panel: Panel
    summary: DataSummary
    splitter: Splitter
    challenge: Challenge = field(default_factory=Challenge)
    thinning: RiskSubsample = field(
        default_factory=RiskSubsample
    )  # of the rows that measure alternatives


@dataclass(frozen=True)
class _BlockScores:
    file: ScoreFile
    challenged: ScoreFile | None
    graded: str | None
    losses: Floats  # (steps, splits), summed over rows
    totals: list[pl.DataFrame]  # the counts by total of each alternative card
    entities: EntityCounts
    bands: BandCounts
    notes: Counter[Note]


def evaluate_model(
    engine: Engine,
    model: Model,
    data: LabelledData,
    scratch: str,
    predictions: str | None = None,
    alternatives: Alternatives | None = None,
    grading: CalibrationConfig | None = None,
) -> tuple[dict[str, pl.DataFrame], list[Finding], Model]:
    """Measure a model on every row of each split. Return tables by name, findings and the model.

    The first pass scores the rows, and the second counts them between the events' scores, which
    gives exact ranks with no sort. A run's evaluation stage and `evaluate` are both this function.
    With `predictions`, each row's scores are also written to that folder. `alternatives` are
    measured beside a model that has just been fitted. Such a model also gains the grades that
    `grading` asks for, since they need the scores of all its training rows.
    """
    tried = alternatives or Alternatives(model.catalog)
    described = Described.of(model, data.panel.partitions[0].columns)
    tried = replace(tried, catalog=merged([described.catalog, tried.catalog]))
    columns = [*tried.catalog.columns, *data.challenge.columns]
    columns += model.age_columns(data.panel.partitions[0].columns)
    history = max(tried.catalog.history, model.history)
    grading = grading if grading and grading.grades else None
    mask = followed_rows(model, data.splitter, data.panel, grading)
    blocks = read_blocks(engine, data.panel, columns, scratch, mask, history)
    slice_rows = engine.budget.chunk_rows(len(tried.catalog.features))
    uses = bool(alternatives), bool(grading or model.grades)
    work = partial(
        _score, model, tried, described, data.challenge, data.thinning, slice_rows, *uses
    )
    scored = engine.map(work, blocks, "Scoring every row")
    graded, findings = [block.graded for block in scored if block.graded], list[Finding]()
    if grading:
        grades, findings = fit_grades(engine, model, graded, grading)
        model = model.with_grades(grades)
    files = [block.file for block in scored]
    entities = EntityCounts.total([b.entities for b in scored])
    tallies = tally(engine, model, files, data.summary.calendar)
    cuts = top_cuts(engine, tallies, files, tables.TOP_FRACTIONS)
    if predictions is not None:
        compute = partial(_predict, model, PeriodCounts.of(data.summary), data.splitter.names)
        keys = model.data.keys
        keys = keys.among(data.panel.partitions[0].columns)
        panel = replace(data.panel, repeats=())  # a copy of a row is not evaluated again
        write_rows(engine, panel, blocks, compute, keys, f"{predictions}/predictions")

    frames = defaultdict(list)
    for kind, (axis, counted) in tallies.items():
        for name, table in _tables(model, kind, axis, counted, entities, cuts, data):
            frames[name].append(table.select(pl.lit(kind).alias("model"), pl.all()).fill_nan(None))
    made = {name: pl.concat(each) for name, each in frames.items()}
    totals = [add_counts(each) for each in zip(*(block.totals for block in scored), strict=True)]
    made["scorecard"] = scorecard_table(model)
    (points, by_total), whole = entities.totals(), entities.splits
    risk = model.scorecard.calibration(points.to_numpy()) if model.scorecard else np.zeros(0)
    made["risk"] = tables.risk(points, risk, by_total, whole.event_run[0], whole.unseen_weights(0))
    if alternatives:
        rows = next(iter(tallies.values()))[1].by_cell.sum(axis=(1, 2))
        made["steps"] = step_figures(np.sum([block.losses for block in scored], axis=0), rows)
        made["frontier"] = card_figures(totals)
    made |= grade_tables(engine, model, graded, data.splitter.names) if model.grades else {}
    findings += note_findings(model, sum((block.notes for block in scored), Counter[Note]()))
    findings += _uneven_weights(made["metrics"])
    if model.scorecard:
        splits = {name: whole.typical_weights(k) for k, name in enumerate(data.splitter.names)}
        made["characteristics"], unread = characteristics_table(
            described, [block.bands for block in scored], splits, data.panel.is_weighted
        )
        findings += unread
    if saved := [block.challenged for block in scored if block.challenged]:
        flagging = {
            kind: _flagging(each, cuts, whole.rows) for kind, each in model.predictors.items()
        }
        more, doubts = challenge_tables(
            engine, model, data.challenge, saved, data.splitter.names, flagging, whole
        )
        made, findings = made | more, findings + doubts
    return made, findings, model


def _score(
    model: Model,
    tried: Alternatives,
    described: Described,
    challenge: Challenge,
    thinning: RiskSubsample,
    slice_rows: int,
    is_training_data: bool,
    is_graded: bool,
    pending: PendingBlock,
) -> _BlockScores:
    block, notes = pending.load(), Counter[Note]()
    frames, bands, others = [], BandCounts(described), AlternativeSums(model, tried, thinning)
    for some in block.slices(slice_rows):
        calculator = Calculator(some, tried.catalog)
        values = FeatureValues.of(calculator, model.numbers)
        parts = points_columns(model, values) if challenge.protected else {}
        frames.append(pl.DataFrame((scored := model.scores(values)) | parts))
        others.add(calculator, values, scored)
        bands.add(calculator, values)
        if not is_training_data:  # which needs no warnings about unseen values
            notes += take_notes(model, some, unusual_values(model, calculator))
    scores, cell = pl.concat(frames), 2 * block.chosen("split") + block.chosen("label")
    weight = block.data_weights
    totals = others.totals(lambda: count_totals(scores["scorecard"].to_numpy(), cell, weight))
    own, challenged = scores.select(*model.predictors), None
    file = save_scores(pending, block, cell, own)
    if challenge:
        location = f"{pending.scratch}/challenged-{pending.number}.arrow"
        explained = own.hstack(scores.select("^points[0-9]+$"))
        challenged = save_challenged(location, challenge, block, cell, explained)
    entities = count_entities(model, BlockClusters.of(block), cell, scores, weight)
    graded = None
    if is_graded:
        spare = spare_scores(model, block, slice_rows)
        graded = save_graded(model, pending, block, own[model.lead.name].to_numpy(), spare)
    return _BlockScores(
        file, challenged, graded, others.losses.sums, totals, entities, bands, notes
    )


def _predict(
    model: Model, periods: PeriodCounts, splits: tuple[str, ...], block: Block
) -> tuple[pl.DataFrame, Counter[Note]]:
    scores, notes = score_block(model, periods, block)
    split = pl.Series(splits).gather(block.chosen("split"))
    outcomes = pl.DataFrame({"split": split, "label": block.chosen("label")})
    return with_weights(outcomes, block).hstack(scores), notes


def _tables(
    model: Model,
    kind: str,
    axis: ScoreAxis,
    counted: Tally,
    entities: EntityCounts,
    cuts: Mapping[tuple[str, int], list[OrderStatistic]],
    data: LabelledData,
) -> Iterator[tuple[str, pl.DataFrame]]:
    if data.splitter.names == SPLITS:
        cutoffs, held_out = tables.cheapest_cutoffs(counted.by_cell[0], axis.edges), 1
    else:
        cutoffs, held_out = (
            tables.saved_cutoffs(c for c in model.baseline.cutoffs if c.model == kind),
            0,
        )
    yield "costs", tables.costs(cutoffs, counted.by_cell[held_out], axis.edges)
    probability = np.array(axis.probability.values)
    for k, split in enumerate(data.splitter.names):
        by_cell, by_probability, by_group = (each[k] for each in counted[:3])
        if not by_cell.any():
            continue
        whole = entities.splits
        run, typical = float(whole.event_run[k]), whole.typical_weights(k)
        within = axis.auc_within_periods(counted, k) if model.data.keys.time else np.nan
        made = {
            "lift": tables.lift(by_cell, by_group, run, typical).with_columns(
                tied_rows=_tied_rows(cuts[kind, k], counted, k),
                cutoff=np.array([each.value for each in cuts[kind, k]], float),
            ),
            "calibration": tables.calibration(
                by_probability, probability, entities.bands(kind, k), run, whole.unseen_weights(k)
            ),
            "metrics": tables.metrics(
                by_cell, by_group, by_probability, probability, run, typical
            ).with_columns(
                entities=whole.entities[k : k + 1].astype(np.int64),
                event_entities=whole.event_entities[k : k + 1].astype(np.int64),
                auc_within_periods=within,
                **_evidence(counted, k, typical),
            ),
            "periods": tables.periods(counted.periods(k), data.summary.calendar),
        }
        for name, table in made.items():
            yield name, table.select(pl.lit(split).alias("split"), pl.all())


def _flagging(
    predictor: Predictor, cuts: Mapping[tuple[str, int], list[OrderStatistic]], rows: Floats
) -> list[Flagging]:
    """Say which rows of each split are flagged: those above the threshold, or else the top 5%."""
    flagging = [Flagging(predictor.threshold or 0.0)] * len(rows)
    for split in np.flatnonzero(rows).tolist() if predictor.threshold is None else ():
        cut, below, tied, _ = cuts[predictor.name, split][tables.TOP_FRACTIONS.tolist().index(TOP)]
        flagging[split] = Flagging(cut, (TOP * rows[split] - (rows[split] - below - tied)) / tied)
    return flagging


def _tied_rows(cuts: list[OrderStatistic], counted: Tally, split: int) -> Floats:
    """Return the rows that share the score at each cut, or 0 where the cut splits no tie."""
    _, below, tied, copies = np.array(cuts).T
    starts, error = counted.top_starts(split, tables.TOP_FRACTIONS)
    return np.where((copies > 1) & (below < starts - error), tied, 0).astype(counted.by_cell.dtype)


def _evidence(counted: Tally, split: int, typical: TypicalWeights) -> dict[str, pl.Expr]:
    """Return the further columns of metrics.parquet that say what weighted sums rest on."""
    if counted.by_cell.dtype == np.int64:
        return {}
    non_events, events = counted.by_cell[split].sum(axis=1) / typical
    return {
        "rows_seen": pl.lit(int(counted.seen[split].sum()), pl.Int64),
        "events_seen": pl.lit(int(counted.seen[split, 1].sum()), pl.Int64),
        "effective_events": pl.lit(float(events)),
        "effective_non_events": pl.lit(float(non_events)),
    }


def _uneven_weights(metrics: pl.DataFrame) -> Iterator[Finding]:
    """Warn where a few rows hold nearly all the weight of their label, as after a typing error."""
    if "rows_seen" not in metrics:
        return
    for line in metrics.unique("split", keep="first", maintain_order=True).iter_rows(named=True):
        for what, seen, worth in (
            ("events", line["events_seen"], line["effective_events"]),
            ("non-events", line["rows_seen"] - line["events_seen"], line["effective_non_events"]),
        ):
            if worth < min(_FEWEST_EFFECTIVE, seen / _MOST_LOST):
                yield Finding(
                    "uneven_weights",
                    f'data.weight: the {seen:,} {what} of the split "{line["split"]}" have such '
                    f"uneven weights that they are worth only about {worth:.0f} of equal weight, "
                    "so a few rows decide the results. Check the largest weights.",
                )
