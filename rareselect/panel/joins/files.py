"""Join tables of any size to the panel's files, and leave the new columns beside its rows.

The table's rows and the panel's distinct keys are hashed into blocks that fit a task. Each block
matches its keys, and answers the partitions that asked. A partition then collects its answers
in side files, from which `read_partition` serves the columns.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from rareselect.errors import DataError, Finding
from rareselect.panel.joins.coverage import Coverage, Tally, lines_of, tally
from rareselect.panel.joins.match import (
    distinct_periods,
    first_equal,
    hash_keys,
    match_rows,
    outlived_keys,
    panel_keys,
    settle_times,
    table_columns,
    table_keys,
)
from rareselect.panel.joins.spec import Join
from rareselect.panel.joins.tables import JoinedTable
from rareselect.panel.keys import Keys, block_of
from rareselect.panel.rows import PanelSpec
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.reader import long_text_bytes, read_partition
from rareselect.source.sides import Side, storable, write_side_values


@dataclass(frozen=True)
class Joined:
    """What each join met, the files of their columns, and what was noticed in their times."""

    coverage: tuple[Coverage, ...] = ()
    sides: tuple[Side, ...] = ()
    doubts: tuple[Finding, ...] = ()

    def joins(self, wanted: tuple[int, int]) -> list[Join]:
        """Return the joins as a model keeps them, given the first and the last period in use."""
        return [each.learned(*wanted) for each in self.coverage]

    def shares(self, wanted: tuple[int, int]) -> dict[str, Any]:
        """Return the share of the rows in use that matched, by join, as a manifest has it."""
        return {join.name: {"matched": join.matched} for join in self.joins(wanted)}

    def findings(self, spec: PanelSpec, wanted: tuple[int, int]) -> list[Finding]:
        """Judge the tables by the periods in use. `score` does not judge one that gives events."""
        found, outcome = list(self.doubts), spec.outcome
        only_labels = set(outcome.names if outcome else ()).difference(spec.inputs)
        for each in self.coverage:
            if not (spec.for_scoring and only_labels.issuperset(each.join.columns)):
                found += each.findings(*wanted)
            if outcome and not spec.for_scoring:
                found += each.event_findings(outcome, spec.keys.time)
        return found


@dataclass(frozen=True)
class _JoinPlan:
    """What every task of one join knows. `batches` are the columns that a task holds at once.

    `keys` has no time where the panel's is not to be read, and `last` is the pipeline's end.
    """

    join: Join
    keys: Keys
    last: int | None
    batches: tuple[tuple[str, ...], ...]
    blocks: int
    panel_partitions: int
    table_partitions: int
    folder: str

    def places(self, partition: int) -> str:
        return f"{self.folder}/places-{partition}.arrow"

    def periods(self, partition: int) -> str:
        return f"{self.folder}/scratch/periods-{partition}.arrow"

    @property
    def table(self) -> list[Exchange]:
        """The way of the table's keys to the blocks, and then of each batch of its columns."""
        return self._each("table", self.table_partitions, self.blocks)

    @property
    def asked(self) -> Exchange:
        return Exchange(f"{self.folder}/scratch/asked", self.panel_partitions, self.blocks)

    @property
    def answers(self) -> list[Exchange]:
        """The way back of whether each key matched, and then of each batch of columns."""
        return self._each("answers", self.blocks, self.panel_partitions)

    def _each(self, name: str, senders: int, receivers: int) -> list[Exchange]:
        folders = (f"{self.folder}/scratch/{name}-{k}" for k in range(1 + len(self.batches)))
        return [Exchange(folder, senders, receivers) for folder in folders]


def join_files(
    engine: Engine, panel: Source, tables: Sequence[JoinedTable], spec: PanelSpec, folder: str
) -> Joined:
    """Apply the joins in order, and keep their side files in `folder`.

    The panel must already list their columns. A join may be keyed by a column of an earlier one.
    """
    if not panel.rows:
        raise DataError("The data has no rows. Check data.path.")
    done = Joined()
    for number, table in enumerate(tables):
        source = replace(panel, sides=done.sides)
        met, sides, doubts = _join(engine, source, table, spec, f"{folder}/{number}")
        done = Joined((*done.coverage, met), (*done.sides, *sides), (*done.doubts, *doubts))
    return done


def _join(
    engine: Engine, panel: Source, table: JoinedTable, spec: PanelSpec, folder: str
) -> tuple[Coverage, list[Side], list[Finding]]:
    budget, source, bounds = engine.budget, table.source, spec.bounds
    keys = spec.keys if table.join.time or spec.needs_times else replace(spec.keys, time=None)
    readable = (name for name in table.join.columns if source.columns[name].dtype is not None)
    join = replace(table.join, columns=tuple(readable))
    names = table_columns(join)
    text_bytes = long_text_bytes(source, [*join.table_keys, *names])
    block_rows = budget.block_rows(len(names), text_bytes)
    ours, theirs = (
        plan_partitions(each, budget.partition_rows(each.largest_group, block_rows, text_bytes))
        for each in (panel, source)
    )
    theirs = theirs or [Partition((), source.columns)]  # a table with no rows matches nothing
    width = budget.partition_columns(max(partition.rows for partition in (*ours, *theirs)))
    plan = _JoinPlan(
        join=join,
        keys=keys,
        last=bounds.periods(keys)[1] if bounds.in_pipeline and bounds.end is not None else None,
        batches=tuple(tuple(names[at : at + width]) for at in range(0, len(names), width)),
        blocks=-(-max(panel.rows, source.rows) // block_rows),
        panel_partitions=len(ours),
        table_partitions=len(theirs),
        folder=folder,
    )
    label = f"Joining {join.name}"
    table_times = engine.map(partial(_send_table, plan), list(enumerate(theirs)), label)
    panel_times = engine.map(partial(_ask, plan), list(enumerate(ours)), label)
    form, findings = settle_times(join, keys, panel_times, table_times)
    horizon = None  # the last period in which an event of this table could have been seen
    if join.time and spec.outcome and set(spec.outcome.names).intersection(join.columns):
        seen = distinct_periods(panel_times, keys.period)
        horizon = max((each for each in seen if plan.last is None or each <= plan.last), default=0)
    exchange.deliver(engine, plan.asked, *plan.table)
    outlived = sum(engine.map(partial(_answer, plan, horizon), range(plan.blocks), label))
    for spent in (plan.asked, *plan.table):
        spent.discard()
    exchange.deliver(engine, *plan.answers)
    starts = accumulate((partition.rows for partition in ours[:-1]), initial=0)
    collected = engine.map(partial(_collect, plan), list(enumerate(starts)), label)
    store.remove(f"{folder}/scratch")
    counted: Tally = sum((each for each, _ in collected), Counter())
    delivered = distinct_periods(table_times, keys.period) if join.time else ()
    met = Coverage(join, lines_of(counted), keys.period, form, delivered, outlived)
    return met, [side for _, sides in collected for side in sides], findings


def _send_table(plan: _JoinPlan, order: tuple[int, Partition]) -> pl.Series:
    """Send a partition's rows to their blocks, but for those that can match nothing."""
    number, partition = order
    raw = read_partition(partition, plan.join.table_keys)
    keys = table_keys(plan.join, plan.keys, raw.get_column)
    keyed = keys.frame.with_row_index("row").drop_nulls()
    blocks = block_of(hash_keys(plan.join, keyed.drop("row")), plan.blocks)
    grouped, _ = exchange.group(blocks, plan.blocks)
    keyed, blocks = keyed[grouped], blocks[grouped]
    plan.table[0].send(number, keyed.drop("row"), blocks)
    for names, way in zip(plan.batches, plan.table[1:], strict=True):
        values = exchange.positional(map(storable, read_partition(partition, names)))
        way.send(number, values[keyed["row"]], blocks)
    return keys.times


def _ask(plan: _JoinPlan, order: tuple[int, Partition]) -> pl.Series:
    """Send each distinct key once, so that a key which most rows share cannot flood a block.

    Also save, for each row, the position at which its answer will arrive.
    """
    number, partition = order
    names = [*plan.join.panel_keys(None), *filter(None, [plan.keys.time])]
    raw = read_partition(partition, list(dict.fromkeys(names)))
    keys = panel_keys(plan.join, plan.keys, raw.get_column, plan.last)
    exchange.save(plan.periods(number), keys.periods.to_frame("period"))
    frame = keys.frame
    leaders = first_equal(frame).to_numpy()
    distinct = np.flatnonzero(leaders == np.arange(frame.height))
    blocks = block_of(hash_keys(plan.join, frame[distinct]), plan.blocks)
    sender = pl.Series("partition", np.full(len(distinct), number, np.uint32))
    plan.asked.send(number, frame[distinct].hstack([sender]), blocks)
    arrival = np.empty(frame.height, np.uint32)
    arrival[distinct] = exchange.arrival(blocks, plan.blocks)
    exchange.save(plan.places(number), pl.DataFrame({"at": arrival[leaders]}))
    return keys.times


def _answer(plan: _JoinPlan, horizon: int | None, block: int) -> int:
    """Match one block, and send each partition the table's values in the order of its keys.

    With a `horizon`, return the number of keys for which the table outlives the panel.
    """
    panel, values = plan.asked.receive(block), dict[str, pl.Series]()
    senders = panel.drop_in_place("partition").to_numpy()
    for names, way in zip(plan.batches, plan.table[1:], strict=True):
        values |= zip(names, way.receive(block), strict=True)
    table = plan.table[0].receive(block)
    found = match_rows(plan.join, panel, table, values)
    plan.answers[0].send(block, found.is_not_null().to_frame("found"), senders)
    for names, way in zip(plan.batches, plan.answers[1:], strict=True):
        way.send(block, exchange.positional(values[name].gather(found) for name in names), senders)
    return 0 if horizon is None else outlived_keys(plan.join, panel, table, horizon)


def _collect(plan: _JoinPlan, order: tuple[int, int]) -> tuple[Tally, list[Side]]:
    """Write a partition's side files. Return them, after a count of its rows that matched."""
    number, start = order
    places, sides = exchange.load(plan.places(number)).to_series(), []
    for batch, names in enumerate(plan.batches):
        # The table's time comes last, and is left out if the panel has a column of that name.
        if brought := tuple(name for name in names if name in plan.join.columns):
            values = f"{plan.folder}/values-{number}-{batch}.arrow"
            write_side_values(values, plan.answers[1 + batch].receive(number))
            sides.append(Side(values, plan.places(number), brought, start, len(places)))
    found = plan.answers[0].receive(number).to_series()
    periods = exchange.load(plan.periods(number)).to_series()
    return tally(periods, found.gather(places)), sides
