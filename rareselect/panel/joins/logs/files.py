"""Summarise a log of any size, and leave its features beside the panel's rows.

The panel's keys go to blocks first, which shows the periods and the dates that matter. Each
partition of the log is then rolled up into cells, and only those move to the blocks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.errors import accepted
from rareselect.panel.joins.coverage import lines_of
from rareselect.panel.joins.keys import NEVER, SeenTimes, hash_keys, settle_times
from rareselect.panel.joins.logs.calendar import LogCalendar, peers_of
from rareselect.panel.joins.logs.cells import rolled_up, stacked
from rareselect.panel.joins.logs.completeness import Completeness, with_beginning
from rareselect.panel.joins.logs.copies import SAMPLED_ROWS, copy_findings, sample_rows
from rareselect.panel.joins.logs.coverage import ACTIVE_PERIODS, Activity, LogCoverage
from rareselect.panel.joins.logs.rows import LogRows
from rareselect.panel.joins.logs.windows import LogWindows
from rareselect.panel.joins.questions import Questions, are_instants, in_batches
from rareselect.panel.joins.spec import Join
from rareselect.panel.keys import block_of
from rareselect.panel.rows import PanelSpec
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.reader import long_text_bytes
from rareselect.source.sides import Side, storable

_MOST_CUTS = 2**14  # With more distinct times in the panel, each block cuts the log for itself.
_ROW_BYTES, _VALUE_BYTES = 140, 70  # that a task holds for a row or a cell, and for each value
_MOST_SHARES = 2  # A sender with more than so many even shares for one block sets them aside.
_FEWEST_SET_ASIDE = 512
_LONGEST_RUN = 4  # partitions that one task rolls up


@dataclass(frozen=True)
class _LogPlan(Questions):
    """Only the log's rows of `periods` can matter. `cuts` are the panel's moments, if it has few.

    `sampled` is the share of the rows that are compared, to find those that were loaded twice.
    """

    log_partitions: int
    most_cells: int  # that a task holds before it sends them
    sampled: float
    periods: tuple[int, int] = (-NEVER, NEVER)
    cuts: tuple[int, ...] | None = None

    @property
    def hidden(self) -> tuple[str, ...]:
        return self.join.age_column, self.join.known_column

    @property
    def cells(self) -> Exchange:
        return Exchange(f"{self.folder}/scratch/cells", self.log_partitions, self.blocks)

    def set_aside(self, partition: int, block: int) -> str:
        return f"{self.cells.folder}/aside/{partition}-{block}.arrow"

    def tally(self, periods: pl.Series, hidden: pl.DataFrame) -> pl.DataFrame:
        age, known = pl.col("0"), pl.col("1") >= ACTIVE_PERIODS
        return (
            hidden.with_columns(period=periods)
            .group_by("period")
            .agg(
                rows=pl.len(),
                matched=age.count(),
                known=known.sum(),
                active=(known & (age < ACTIVE_PERIODS)).sum(),
            )
        )


class _Asked(NamedTuple):
    """A partition of the panel: its times, each period's last moment, and some distinct moments."""

    seen: SeenTimes
    periods: pl.DataFrame
    moments: pl.Series


class _Sent(NamedTuple):
    """A partition of the log: its counts and times, a sample, and the blocks with cells aside."""

    counts: pl.DataFrame
    seen: SeenTimes
    sample: pl.DataFrame
    crowded: list[int]
    unplaced: int  # rows with no key or no time


def join_log(
    engine: Engine,
    panel: Source,
    table: tuple[Join, Source],
    since: int,
    spec: PanelSpec,
    folder: str,
) -> tuple[LogCoverage, list[Side]]:
    """Compute a log's features from the period `since`. Return what it met, and their files."""
    join, source = table
    assert join.log and join.time
    log, budget, keys, bounds = join.log, engine.budget, spec.keys, spec.bounds
    text_bytes = long_text_bytes(source, [*join.table_keys, *join.stored_columns])
    block_rows = budget.block_rows(len(join.columns), text_bytes)
    row_bytes = _ROW_BYTES + _VALUE_BYTES * len(join.log.values) + 4 * text_bytes
    log_rows = max(1024, budget.task // row_bytes)
    ours = plan_partitions(
        panel, budget.partition_rows(panel.largest_group, block_rows, text_bytes)
    )
    theirs = plan_partitions(source, log_rows) or [Partition((), source.columns)]
    has_end = bounds.end not in (None, "latest") and (bounds.in_pipeline or spec.for_scoring)
    plan = _LogPlan(
        join=join,
        keys=keys,
        last=replace(bounds, start=None).periods(keys)[1] if has_end else None,
        batches=in_batches(join.columns, budget.partition_columns(max(p.rows for p in ours))),
        blocks=max(-(-panel.rows // block_rows), -(-source.rows // log_rows)),
        panel_partitions=len(ours),
        folder=folder,
        in_utc=are_instants(keys, [(panel, keys.time), (source, join.time.name)]),
        log_partitions=len(theirs),
        most_cells=3 * log_rows // 4,
        sampled=0 if join.log.is_trusted else SAMPLED_ROWS / max(source.rows, 1),
    )
    label = f"Summarising {join.name}"
    asked = engine.map(partial(_ask, plan), list(enumerate(ours)), label)
    periods = pl.concat(each.periods for each in asked).group_by("period").max().sort("period")
    wanted = periods["period"].clip(lower_bound=since)
    plan = _narrowed(plan, wanted, pl.concat(each.moments for each in asked).unique())
    numbered, step = list(enumerate(theirs)), len(theirs) // (2 * engine.parallelism())
    step = min(max(step, 1), _LONGEST_RUN)
    runs = [numbered[at : at + step] for at in range(0, len(theirs), step)]
    sent = list(chain(*engine.map(partial(_send_cells, plan), runs, label)))

    join = settle_times(join, keys, [each.seen for each in asked], [each.seen for each in sent])
    sample = pl.concat(each.sample for each in sent)
    accepted(copy_findings(engine, join, source, theirs, sample, keys.period))
    counts = pl.concat(each.counts for each in sent)
    if bounds.in_pipeline and plan.last is not None:
        counts = counts.filter(pl.col("period") <= plan.last)
    calendar = LogCalendar.of(counts, keys.period)
    log, has_dates = with_beginning(log, calendar), join.time_format in ("date", "yyyymmdd")
    plan, whole = (
        replace(plan, join=replace(join, log=log)),
        Completeness.of(calendar, log, has_dates),
    )

    exchange.deliver(engine, plan.asked, plan.cells)
    aside: list[list[int]] = [[] for _ in range(plan.blocks)]
    for number, each in enumerate(sent):
        for block in each.crowded:
            aside[block].append(number)
    compared = engine.map(partial(_answer, plan, whole), list(enumerate(aside)), label)
    plan.asked.discard()
    plan.cells.discard()
    tallies, sides = plan.collect(engine, ours, label)
    store.remove(f"{folder}/scratch")
    activity = pl.concat(tallies).group_by("period").agg(pl.col("known", "active").sum())
    activity = activity.join(periods, "period")
    activity = activity.join(pl.concat(compared).group_by("period").sum(), "period")
    levels = counts.group_by("period", "level").agg(pl.col("rows").sum()).sort("period", "level")
    met = LogCoverage(
        plan.join,
        lines_of(tallies),
        keys.period,
        whole=whole,
        activity=tuple(map(Activity._make, activity.sort("period").rows())),
        levels=tuple(levels.rows()),
        filled=tuple(counts.drop("day", "level").group_by("period").sum().sort("period").rows()),
        unplaced=sum(each.unplaced for each in sent),
    )
    return met, sides


def _ask(plan: _LogPlan, order: tuple[int, Partition]) -> _Asked:
    keys = plan.ask(*order)
    moment = pl.col("moment") if plan.join.by_date else pl.lit(0, pl.Int64).alias("moment")
    times = keys.frame.with_columns(moment).select("period", "moment").drop_nulls().unique()
    return _Asked(keys.seen, times.group_by("period").max(), times["moment"][: _MOST_CUTS + 1])


def _narrowed(plan: _LogPlan, periods: pl.Series, moments: pl.Series) -> _LogPlan:
    """Note which of the log's periods the panel's can see, and at which moments they cut them."""
    join = plan.join
    if periods.is_empty():
        return replace(plan, periods=(0, -1))
    judged = max(ACTIVE_PERIODS, peers_of(plan.keys.period)[0] + 2)
    first = periods[0] - join.delay - max(join.lookback, judged) + 1
    cuts = tuple(moments.sort()) if len(moments) <= _MOST_CUTS else None
    return replace(plan, periods=(first, periods[-1] - join.delay), cuts=cuts)


def _send_cells(plan: _LogPlan, run: Sequence[tuple[int, Partition]]) -> list[_Sent]:
    """Roll neighbouring partitions up, and send their cells together while those are few."""
    sent, held = list[_Sent](), list[pl.DataFrame]()
    for number, partition in run:
        rows = LogRows.read(plan.join, plan.keys, partition, in_utc=plan.in_utc)
        counts, seen = rows.count(plan.join, plan.keys)
        unplaced = partition.rows - rows.keys.drop_nulls().height
        rows = rows.placed_within(*plan.periods)
        sample = sample_rows(rows, number, partition, plan.sampled)
        held.append(rolled_up(plan.join, rows, plan.cuts))
        del rows
        cells = held[0].clear()
        if number == run[-1][0] or sum(map(len, held)) >= plan.most_cells:
            cells, held = stacked(plan.join, held, plan.cuts), []
        sent.append(_Sent(counts, seen, sample, _send(plan, number, cells), unplaced))
    return sent


def _send(plan: _LogPlan, sender: int, cells: pl.DataFrame) -> list[int]:
    """Send each cell to its key's block. Return the blocks whose cells were set aside instead.

    One key may have millions of cells, if the panel has as many times. The cells for a crowded
    block go to a file of their own, so that the block can merge such files one at a time.
    """
    blocks = block_of(hash_keys(plan.join, cells), plan.blocks)
    most = _MOST_SHARES * cells.height // plan.blocks + _FEWEST_SET_ASIDE
    crowded = np.flatnonzero(np.bincount(blocks) > most).tolist()
    for block in crowded:
        exchange.save(plan.set_aside(sender, block), cells.filter(blocks == block))
    if crowded:
        is_sent = ~np.isin(blocks, crowded)
        cells, blocks = cells.filter(is_sent), blocks[is_sent]
    plan.cells.send(sender, cells, blocks)
    return list(crowded)


def _answer(plan: _LogPlan, whole: Completeness, order: tuple[int, Sequence[int]]) -> pl.DataFrame:
    """Compute one block's features, and send each partition its own in the order of its keys.

    Return the block's part of the counts in `Activity`, which compare a period with an earlier one.
    """
    block, aside = order
    join, asked = plan.join, plan.asked.receive(block)
    senders = asked.drop_in_place("partition").to_numpy()

    def cells() -> Iterator[pl.DataFrame]:
        yield plan.cells.receive(block)
        yield from (exchange.load(plan.set_aside(number, block)) for number in aside)

    moments = asked["moment"].fill_null(0).to_numpy() if join.by_date else None
    periods = asked["period"].fill_null(0).to_numpy() - join.delay
    known = whole.known(periods, moments)
    windows = LogWindows(join, asked, known, cells())
    hidden = [windows.ages(), pl.Series(known).set(asked["period"].is_null(), None)]
    plan.answers[0].send(block, exchange.positional(map(storable, hidden)), senders)
    features = {each.name: each for each in join.aggregates}
    for names, way in zip(plan.batches, plan.answers[1:], strict=True):
        columns = (storable(windows.feature(features[name])) for name in names)
        way.send(block, exchange.positional(columns), senders)
    lag = peers_of(plan.keys.period)[0]
    rows = {back: windows.rows_in(back) for back in {0, 1, lag, lag + 1}}
    counts = asked.select(
        "period",
        newest=rows[0],
        newest_due=rows[lag] * pl.Series(whole.elapsed(periods, moments)),
        previous=rows[1],
        previous_due=rows[lag + 1],
    )
    return counts.group_by("period").sum()
