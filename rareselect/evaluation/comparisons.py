"""Measure each model within segments, and compare it with other scores on the same rows.

Each ranking takes one pass over the saved scores, so memory follows the events and not the number
of segments or comparisons.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from rareselect.errors import Finding
from rareselect.evaluation.challenge import Challenge, Comparator
from rareselect.evaluation.clusters import BlockClusters, split_limits
from rareselect.evaluation.fairness import fairness_table
from rareselect.evaluation.lines import Flagging, Lines, segment_sums
from rareselect.evaluation.order import task_shares
from rareselect.evaluation.tally import ScoreFile, weights_of, with_weights
from rareselect.model.model import Model
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.intervals import ClusterSums
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.placements import (
    GROUPS,
    TOP,
    LineCells,
    LineRanking,
    NonEventSums,
    RankedRows,
    paired,
)
from rareselect.stats.ranking import share

_MANY_UNSCORED = 0.2  # of the rows


def save_challenged(
    location: str, challenge: Challenge, block: Block, cell: np.ndarray, scores: pl.DataFrame
) -> ScoreFile:
    """Save a block's scores with its rows' segments, rival scores, clusters and weights."""
    group = (block.chosen("key") % GROUPS).astype(np.uint8)
    owners = BlockClusters.of(block)._asdict()
    rows = with_weights(scores, block).with_columns(
        cell=cell, group=group, **challenge.values(block)
    )
    exchange.save(
        location, rows.with_columns(**{n: v.astype(np.uint32) for n, v in owners.items()})
    )
    return ScoreFile(location, rows.filter(cell % 2 == 1))


def challenge_tables(
    engine: Engine,
    model: Model,
    challenge: Challenge,
    files: Sequence[ScoreFile],
    splits: tuple[str, ...],
    flagging: Mapping[str, Sequence[Flagging]],
    whole: ClusterSums,
) -> tuple[dict[str, pl.DataFrame], list[Finding]]:
    """Return the tables that were asked for, and what was found about the other scores."""
    shares = task_shares([file.location for file in files])
    rank = partial(_rank, engine, shares, pl.concat(file.events for file in files))
    overall = Lines(splits, "weight" in files[0].events)
    divisions = [
        replace(overall, field=f"segment{k}", segmentation=s)
        for k, (_, s) in enumerate(challenge.segments)
    ]
    frames, findings, present = dict[str, list[pl.DataFrame]](), list[Finding](), {}
    for (name, probability), lines in product(model.calibrations.items(), divisions):
        work = partial(_segment_sums, name, probability, flagging[name], lines)
        sums, expected, flagged = engine.sum(work, [file.location for file in files])
        (ranked,), _ = rank([pl.col(name)], lines)
        limits = split_limits(ClusterSums(*sums), whole, lines.width)
        figures = _segment_figures(ClusterSums(*sums), expected, flagged, ranked, limits)
        present[lines] = ranked.rows > 0
        table = lines.table({"model": name}, figures).filter(present[lines])
        frames.setdefault("segments", []).append(table)
    groupings = [
        replace(overall, field=f"protected{k}", segmentation=s)
        for k, (_, s) in enumerate(challenge.protected)
    ]
    if groupings:
        locations = [file.location for file in files]
        frames["fairness"] = [fairness_table(engine, model, groupings, locations, flagging, whole)]
    present[overall] = whole.rows[: len(splits)] > 0
    rivals = []
    for k, other in enumerate(challenge.comparators):
        score = pl.col(f"against{k}")
        (ranked,), _ = rank([score], overall)
        findings += _unscored(other, ranked, whole.rows.sum(), overall.is_weighted)
        backwards = _backwards(other, ranked)
        findings += [backwards] if backwards else []
        rivals.append((other, -score if backwards and not other.is_model else score))
    for name, (other, score), lines in product(model.predictors, rivals, [overall, *divisions]):
        (ours, theirs), events = rank([pl.col(name), score], lines)
        table = lines.table({"model": name, "against": other.name}, paired(ours, theirs, events))
        if lines.field:
            table = table.drop("events_gained", "events_lost")
        kind = "segment_comparisons" if lines.field else "comparisons"
        frames.setdefault(kind, []).append(table.filter(present[lines]))
    return {name: pl.concat(each) for name, each in frames.items()}, list(dict.fromkeys(findings))


def _rank(
    engine: Engine,
    shares: Sequence[Sequence[str]],
    events: pl.DataFrame,
    scores: list[pl.Expr],
    lines: Lines,
) -> tuple[list[LineRanking], RankedRows]:
    """Rank each line by each of the scores, on the rows that have them all."""
    positives = _ranked_rows(events, scores, lines)
    cells = [LineCells.of(each, len(lines)) for each in positives]
    others = engine.sum(partial(_count_others, cells, scores, lines), shares, "Comparing")
    return list(map(LineRanking.of, cells, positives, others)), positives[0]


def _ranked_rows(rows: pl.DataFrame, scores: list[pl.Expr], lines: Lines) -> list[RankedRows]:
    if any(each.has_nulls() for each in rows.select(scores)):
        rows = rows.filter(each.is_not_null() for each in scores)
    line, group = lines.of(rows), rows["group"].to_numpy().astype(np.int64)
    columns = (each.cast(pl.Float64).to_numpy() for each in rows.select(scores))
    return [RankedRows(score, line, group, weights_of(rows)) for score in columns]


def _count_others(
    cells: list[LineCells], scores: list[pl.Expr], lines: Lines, locations: list[str]
) -> tuple[NonEventSums, ...]:
    totals: list[NonEventSums] = []
    for location in locations:
        rows = exchange.load(location).filter(pl.col("cell") % 2 == 0)
        sums = list(map(LineCells.count, cells, _ranked_rows(rows, scores, lines)))
        added = [NonEventSums(*map(np.add, *pair)) for pair in zip(totals, sums, strict=False)]
        totals = added or sums
    return tuple(totals)


def _segment_sums(
    name: str, probability: StepFunction, flagging: Sequence[Flagging], lines: Lines, location: str
) -> tuple[Floats, Floats, Floats]:
    return segment_sums(name, probability, flagging, lines, exchange.load(location))


def _segment_figures(
    sums: ClusterSums,
    expected: Floats,
    flagged: Floats,
    ranked: LineRanking,
    limits: Mapping[str, Floats],
) -> dict[str, Floats | Ints]:
    lower, upper = ranked.interval()
    return {
        "rows": sums.rows,
        "events": sums.events,
        "event_entities": sums.event_entities.astype(np.int64),
        "predicted": share(expected, sums.rows),
        "observed": share(sums.events, sums.rows),
        **limits,
        "auc": ranked.auc,
        "auc_lower": lower,
        "auc_upper": upper,
        "lift": share(ranked.caught, ranked.events) / TOP,
        "flagged": share(flagged, sums.rows),
    }


def _unscored(
    other: Comparator, ranked: LineRanking, rows: float, is_weighted: bool
) -> Iterator[Finding]:
    """Warn of a score that many rows lack. The comparison is still fair on the other rows."""
    if (unscored := rows - ranked.rows.sum()) > _MANY_UNSCORED * rows:
        why = "are outside its population" if other.is_model else "have no value"
        rest = "covers only the others" if unscored < rows else "is empty"
        many = f"{unscored / rows:.0%} by weight" if is_weighted else f"{unscored:,.0f} of {rows:,}"
        message = f"{_who(other)} leaves rows unscored. {many} {why}, so the comparison {rest}."
        yield Finding("unscored_rows", message)


def _backwards(other: Comparator, ranked: LineRanking) -> Finding | None:
    """Report a score that clearly ranks backwards, on the split that has the most events.

    A column is then compared with its other sign, since any model would seem to beat it as it is.
    Another run's model has no sign to mistake, so its poor ranking is the true result.
    """
    largest = int(np.argmax(ranked.events))
    if not ranked.interval()[1][largest] < 0.5:
        return None
    seen = f"{_who(other)} ranks the rows backwards, with an AUC of {ranked.auc[largest]:.3f}"
    if other.is_model:
        return Finding("reversed_model", f"{seen}.")
    sign, meaning = ("-", "safer") if other.sign > 0 else ("+", "riskier")
    message = (
        f'{seen}, so it was compared as if a higher value is {meaning}. To say so, write "{sign}".'
    )
    return Finding("reversed_score", message)


def _who(other: Comparator) -> str:
    return (
        f"--against: the {other.name}" if other.is_model else f'evaluation.compare: "{other.name}"'
    )
