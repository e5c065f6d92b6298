"""Stream every labelled row through the models, and build the evaluation tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from rareselect.evaluation import tables
from rareselect.evaluation.costs import costs
from rareselect.evaluation.frontier import frontier_table
from rareselect.evaluation.risk import add_counts, risk_table
from rareselect.evaluation.scorers import Scorers
from rareselect.evaluation.stream import stream
from rareselect.evaluation.tally import Axis, Tally, tally
from rareselect.features.definitions import columns_of
from rareselect.panel.calendar import Calendar
from rareselect.panel.gather import gather
from rareselect.panel.index import Panel
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.sample.split import SPLITS, Splitter
from rareselect.source.dataset import Partition
from rareselect.stats.isotonic import StepFunction

_NO_RISK = {"points": pl.Int64, "probability": pl.Float64, "rows": pl.Int64, "events": pl.Int64}


@dataclass(frozen=True)
class Evaluation:
    tables: dict[str, str]  # where each table waits, by name
    losses: tuple[tuple[float, float | None], ...]  # training and validation, after each step
    risk: StepFunction | None


def evaluate(
    engine: Engine,
    partitions: Sequence[Partition],
    panel: Panel,
    splitter: Splitter,
    scorers: Scorers,
    folder: str,
) -> Evaluation:
    scratch = f"{folder}/scratch"
    deliveries = gather(engine, partitions, panel.buckets, columns_of(scorers.features), scratch)
    work = partial(stream, scorers, splitter, engine.budget.chunk_rows(2 * len(scorers.features)))
    parts = [part for part in engine.map(work, deliveries, "Scoring every row") if part]
    streamed, sums = zip(*parts, strict=True)

    totals = [add_counts(counts) for counts in zip(*(part.totals for part in sums), strict=True)]
    probabilities = {"stepwise": scorers.stepwise.calibration} if scorers.stepwise else {}
    made = {"risk": pl.DataFrame(schema=_NO_RISK)}
    if scorers.card:
        made["risk"], probabilities["scorecard"] = risk_table(totals.pop())
    made["frontier"] = frontier_table(scorers.frontier, scorers.card, totals)
    calendar = Calendar.load(panel.calendar)
    tallies = tally(engine, streamed, probabilities, calendar)
    store.remove(scratch)

    made |= _by_model(tallies, calendar)
    for name, table in made.items():
        exchange.save(f"{folder}/{name}.arrow", table)
    _, counted = next(iter(tallies.values()))  # every model has counted the same rows
    train, validation = counted.by_cell.sum(axis=(1, 2)).tolist()
    losses = np.sum([part.losses for part in sums], axis=0).tolist()
    return Evaluation(
        tables={name: f"{folder}/{name}.arrow" for name in made},
        losses=tuple((a / train, b / validation if validation else None) for a, b in losses),
        risk=probabilities.get("scorecard"),
    )


def _by_model(
    tallies: Mapping[str, tuple[Axis, Tally]], calendar: Calendar
) -> dict[str, pl.DataFrame]:
    frames = defaultdict(list)
    for model, (axis, counted) in tallies.items():
        for name, table in _tables(axis, counted, calendar):
            frames[name].append(table.select(pl.lit(model).alias("model"), pl.all()).fill_nan(None))
    return {name: pl.concat(each) for name, each in frames.items()}


def _tables(axis: Axis, counted: Tally, calendar: Calendar) -> Iterator[tuple[str, pl.DataFrame]]:
    yield "costs", costs(counted.by_cell, axis.edges)
    probability = np.array(axis.probability.values)
    for split, *counts in zip(SPLITS, *counted, strict=True):
        by_cell, by_probability, by_group, by_period, expected = counts
        if by_cell.any():
            made = {
                "lift": tables.lift(by_cell, by_group),
                "calibration": tables.calibration(by_probability, probability),
                "metrics": tables.metrics(by_cell, by_group, by_probability, probability),
                "periods": tables.periods(by_period, expected, calendar),
            }
            for name, table in made.items():
                yield name, table.select(pl.lit(split).alias("split"), pl.all())
