"""Stream every labelled row through a model, and build the evaluation tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from rareselect.errors import Finding
from rareselect.evaluation import tables
from rareselect.evaluation.alternatives import StepLosses, card_figures, step_figures
from rareselect.evaluation.tally import ScoreAxis, ScoreFile, Tally, save_scores, tally
from rareselect.features.compute import Calculator
from rareselect.model.model import Alternatives, FeatureValues, Model
from rareselect.model.scoring import Note, note_findings, score_block, take_notes
from rareselect.model.totals import add_counts, count_totals, first_split, scorecard_table
from rareselect.panel.account import Account
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks, write_rows
from rareselect.panel.timeline import Block
from rareselect.runtime.engine import Engine
from rareselect.sample.split import SPLITS, Splitter
from rareselect.stats.arrays import Floats

_NO_RISK = {"points": pl.Int64, "probability": pl.Float64, "rows": pl.Int64, "events": pl.Int64}


@dataclass(frozen=True)
class LabelledData:
    """A labelled panel, the account of it, and the splits to measure."""

    panel: Panel
    account: Account
    splitter: Splitter


@dataclass(frozen=True)
class _BlockScores:
    file: ScoreFile
    losses: Floats  # (steps, splits), summed over rows
    totals: list[pl.DataFrame]  # the counts by total of each alternative card, then the model's
    notes: Counter[Note]


def evaluate_model(
    engine: Engine, model: Model, data: LabelledData, scratch: str, predictions: str | None = None
) -> tuple[dict[str, pl.DataFrame], list[Finding]]:
    """Measure a model on every row of each split. Return the tables by name, and any findings.

    The first pass scores the rows, and the second counts them between the events' scores, which
    gives exact ranks with no sort. A run's evaluation stage and `evaluate` are both this function.
    With `predictions`, each row's scores are also written to that folder.
    """
    tried = model.alternatives or Alternatives(catalog=model.catalog, steps=(), cards=())
    columns, history = list(tried.catalog.columns), tried.catalog.history
    blocks = read_blocks(engine, data.panel, columns, scratch, data.splitter.labelled, history)
    slice_rows = engine.budget.chunk_rows(len(tried.catalog.features))
    scored = engine.map(partial(_score, model, tried, slice_rows), blocks, "Scoring every row")
    tallies = tally(engine, model, [block.file for block in scored], data.account.calendar)
    if predictions is not None:
        compute, keys = (
            partial(_predict, model, data.account.first_period, data.splitter.names),
            model.keys,
        )
        keys = keys.among(data.panel.partitions[0].columns)
        panel = replace(data.panel, repeats=())  # a copy of a row is not evaluated again
        write_rows(engine, panel, blocks, compute, keys, f"{predictions}/predictions")

    frames = defaultdict(list)
    for kind, (axis, counted) in tallies.items():
        for name, table in _tables(model, kind, axis, counted, data):
            frames[name].append(table.select(pl.lit(kind).alias("model"), pl.all()).fill_nan(None))
    made = {name: pl.concat(each) for name, each in frames.items()}
    totals = [add_counts(each) for each in zip(*(block.totals for block in scored), strict=True)]
    made["scorecard"] = scorecard_table(model)
    made["risk"] = pl.DataFrame(schema=_NO_RISK)
    if model.scorecard:
        counts = first_split(totals.pop())
        risk = model.scorecard.risk(counts["points"].to_numpy())
        made["risk"] = counts.with_columns(probability=risk).select(*_NO_RISK)
    if model.alternatives:
        rows = next(iter(tallies.values()))[1].by_cell.sum(axis=(1, 2))
        made["steps"] = step_figures(np.sum([block.losses for block in scored], axis=0), rows)
        made["frontier"] = card_figures(totals)
    return made, note_findings(model, sum((block.notes for block in scored), Counter()))


def _score(
    model: Model, tried: Alternatives, slice_rows: int, pending: PendingBlock
) -> _BlockScores:
    block, losses, notes = pending.load(), StepLosses(tried.steps), Counter[Note]()
    names = {*model.features, *(name for step in tried.steps for name in step.features)}
    names |= {name for card in tried.cards for name in card.features}
    frames = []
    for some in block.slices(slice_rows):
        calculator = Calculator(some, tried.catalog)
        values = FeatureValues(calculator.by_name(sorted(names)), len(calculator.positions))
        cards = {str(k): card.total(values, values.rows) for k, card in enumerate(tried.cards)}
        frames.append(pl.DataFrame(cards | model.scores(values)))
        losses.add(values, some.chosen("split"), some.chosen("label") * 1.0)
        if not model.alternatives:  # the rows that it was just fitted to hold no news
            notes += take_notes(model, calculator, values)
    scores, cell = pl.concat(frames), 2 * block.chosen("split") + block.chosen("label")
    totals = [count_totals(each.to_numpy(), cell) for each in scores if each.name != "stepwise"]
    file = save_scores(pending, block, cell, scores.select(*model.probabilities))
    return _BlockScores(file, losses.sums, totals, notes)


def _predict(
    model: Model, first_period: int, splits: tuple[str, ...], block: Block
) -> tuple[pl.DataFrame, Counter[Note]]:
    scores, notes = score_block(model, first_period, block)
    split = pl.Series(splits).gather(block.chosen("split"))
    return pl.DataFrame({"split": split, "label": block.chosen("label")}).hstack(scores), notes


def _tables(
    model: Model, kind: str, axis: ScoreAxis, counted: Tally, data: LabelledData
) -> Iterator[tuple[str, pl.DataFrame]]:
    if data.splitter.names == SPLITS:
        cutoffs, held_out = tables.cheapest_cutoffs(counted.by_cell[0], axis.edges), 1
    else:
        cutoffs, held_out = tables.saved_cutoffs(c for c in model.cutoffs if c.model == kind), 0
    yield "costs", tables.costs(cutoffs, counted.by_cell[held_out], axis.edges)
    probability = np.array(axis.probability.values)
    for split, *counts in zip(data.splitter.names, *counted, strict=False):
        by_cell, by_probability, by_group, by_period, expected = counts
        if by_cell.any():
            made = {
                "lift": tables.lift(by_cell, by_group),
                "calibration": tables.calibration(by_probability, probability),
                "metrics": tables.metrics(by_cell, by_group, by_probability, probability),
                "periods": tables.periods(by_period, expected, data.account.calendar),
            }
            for name, table in made.items():
                yield name, table.select(pl.lit(split).alias("split"), pl.all())
