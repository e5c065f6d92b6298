"""Join tables of any size to the panel's files, and leave the new columns beside its rows.

The table's rows and the panel's distinct keys are hashed into blocks that fit a task. Each block
matches its keys, and answers the partitions that asked. A partition then collects its answers
in side files, from which `read_partition` serves the columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from rareselect.errors import DataError, Finding
from rareselect.panel.joins.coverage import Coverage, lines_of, tally
from rareselect.panel.joins.events import dates_events, next_events
from rareselect.panel.joins.keys import (
    SeenTimes,
    distinct_periods,
    hash_keys,
    panel_keys,
    settle_times,
    table_keys,
)
from rareselect.panel.joins.match import ages_of, first_equal, match_rows, table_columns
from rareselect.panel.joins.spec import Join
from rareselect.panel.joins.tables import JoinedTable
from rareselect.panel.keys import Keys, block_of
from rareselect.panel.labels import BY_PERIOD, NEXT_EVENT, NEXT_EXIT, Exit, Happening, Outcome
from rareselect.panel.rows import PanelSpec
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.reader import long_text_bytes, read_partition
from rareselect.source.schema import ColumnType
from rareselect.source.sides import Side, storable, write_side_values


@dataclass(frozen=True)
class Joined:
    """What each join met, and the files of their columns."""

    coverage: tuple[Coverage, ...] = ()
    sides: tuple[Side, ...] = ()

    def onto(self, source: Source) -> Source:
        """Return the panel with the joined values, and with the hidden columns of its joins."""
        integer, columns = ColumnType("integer", pl.Int64()), dict(source.columns)
        for name in (name for side in self.sides for name in side.columns):
            columns.setdefault(name, source.columns.get(name.removeprefix(BY_PERIOD), integer))
        return replace(source, columns=columns, sides=self.sides)

    def joins(self, wanted: tuple[int, int]) -> list[Join]:
        """Return the joins as a model keeps them, given the first and the last period in use."""
        return [each.learned(*wanted) for each in self.coverage]

    def shares(self, wanted: tuple[int, int]) -> dict[str, Any]:
        """Return the share of the rows in use that matched, by join, as a manifest has it."""
        return {join.name: {"matched": join.matched} for join in self.joins(wanted)}

    def findings(self, spec: PanelSpec, wanted: tuple[int, int]) -> list[Finding]:
        """Judge the tables by the periods in use.

        A table that gives only the event or the exit lists only some entities, and is not judged.
        """
        found = list[Finding]()
        events = {name for each in (spec.outcome, spec.exit) if each for name in each.names}
        for each in self.coverage:
            if not events.issuperset(set(each.join.columns).difference(each.join.table_keys)):
                is_scheduled = spec.for_scoring and spec.bounds.is_latest
                found += each.findings(*wanted, is_scheduled=is_scheduled)
        return found


@dataclass(frozen=True)
class _JoinPlan:
    """What every task of one join knows. `batches` are the columns that a task holds at once.

    `keys` has no time where the panel's is not to be read, and `last` is the pipeline's end.
    `outcome` and `exit` are set if rows are to be labelled, and `in_utc` if dates are compared as
    instants.
    """

    join: Join
    keys: Keys
    last: int | None
    batches: tuple[tuple[str, ...], ...]
    blocks: int
    panel_partitions: int
    table_partitions: int
    folder: str
    outcome: Outcome | None
    exit: Exit | None
    in_utc: bool

    @property
    def by_period(self) -> list[str]:
        """The columns that the event and the exit read, which count whatever their day."""
        read = (name for each in (self.outcome, self.exit) if each for name in each.names)
        return [n for n in dict.fromkeys(read) if self.join.by_date and n in self.join.columns]

    @property
    def dated(self) -> dict[str, Happening]:
        """The event and the exit, where this table dates them, by their hidden columns."""
        looks_ahead = self.outcome is not None and self.outcome.horizon > 0
        return {
            start + self.join.name: each
            for start, each in ((NEXT_EVENT, self.outcome), (NEXT_EXIT, self.exit))
            if each and looks_ahead and dates_events(self.join, each, self.keys)
        }

    @property
    def hidden(self) -> tuple[str, ...]:
        """The columns that the join brings besides the table's own."""
        return self.join.age_column, *self.dated, *(BY_PERIOD + name for name in self.by_period)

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
        """The way back of the hidden columns, and then of each batch of columns."""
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
        met, sides = _join(engine, source, table, spec, f"{folder}/{number}")
        done = Joined((*done.coverage, met), (*done.sides, *sides))
    return done


def _join(
    engine: Engine, panel: Source, table: JoinedTable, spec: PanelSpec, folder: str
) -> tuple[Coverage, list[Side]]:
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
    times = (panel, keys.time), (source, join.time.name if join.time else None)
    plan = _JoinPlan(
        join=join,
        keys=keys,
        last=bounds.periods(keys)[1] if bounds.in_pipeline and bounds.end is not None else None,
        batches=tuple(tuple(names[at : at + width]) for at in range(0, len(names), width)),
        blocks=-(-max(panel.rows, source.rows) // block_rows),
        panel_partitions=len(ours),
        table_partitions=len(theirs),
        folder=folder,
        outcome=None if spec.for_scoring else spec.outcome,
        exit=None if spec.for_scoring else spec.exit,
        in_utc=keys.period == "hour" or all(_has_zone(*each) for each in times),
    )
    label = f"Joining {join.name}"
    table_times = engine.map(partial(_send_table, plan), list(enumerate(theirs)), label)
    panel_times = engine.map(partial(_ask, plan), list(enumerate(ours)), label)
    plan = replace(plan, join=settle_times(join, keys, panel_times, table_times))
    exchange.deliver(engine, plan.asked, *plan.table)
    engine.map(partial(_answer, plan), range(plan.blocks), label)
    for spent in (plan.asked, *plan.table):
        spent.discard()
    exchange.deliver(engine, *plan.answers)
    starts = accumulate((partition.rows for partition in ours[:-1]), initial=0)
    collected = engine.map(partial(_collect, plan), list(enumerate(starts)), label)
    store.remove(f"{folder}/scratch")
    delivered = distinct_periods(table_times, keys.period) if join.time else ()
    met = Coverage(plan.join, lines_of([each for each, _ in collected]), keys.period, delivered)
    return met, [side for _, sides in collected for side in sides]


def _has_zone(source: Source, name: str | None) -> bool:
    return name is not None and bool(getattr(source.columns[name].dtype, "time_zone", None))


def _send_table(plan: _JoinPlan, order: tuple[int, Partition]) -> SeenTimes:
    """Send a partition's rows to their blocks, but for those that can match nothing."""
    number, partition = order
    raw = read_partition(partition, plan.join.table_keys)
    keys = table_keys(plan.join, plan.keys, raw.get_column, plan.in_utc)
    keyed = keys.frame.with_row_index("row").drop_nulls()
    blocks = block_of(hash_keys(plan.join, keyed.drop("row")), plan.blocks)
    grouped, _ = exchange.group(blocks, plan.blocks)
    keyed, blocks = keyed[grouped], blocks[grouped]
    plan.table[0].send(number, keyed.drop("row"), blocks)
    for names, way in zip(plan.batches, plan.table[1:], strict=True):
        values = exchange.positional(map(storable, read_partition(partition, names)))
        way.send(number, values[keyed["row"]], blocks)
    return keys.seen


def _ask(plan: _JoinPlan, order: tuple[int, Partition]) -> SeenTimes:
    """Send each distinct key once, so that a key which most rows share cannot flood a block.

    Also save, for each row, the position at which its answer will arrive.
    """
    number, partition = order
    names = [*plan.join.panel_keys(None), *filter(None, [plan.keys.time])]
    raw = read_partition(partition, list(dict.fromkeys(names)))
    keys = panel_keys(plan.join, plan.keys, raw.get_column, plan.last, plan.in_utc)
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
    return keys.seen


def _answer(plan: _JoinPlan, block: int) -> None:
    """Match one block, and send each partition the table's values in the order of its keys."""
    join, panel, values = plan.join, plan.asked.receive(block), dict[str, pl.Series]()
    senders = panel.drop_in_place("partition").to_numpy()
    for names, way in zip(plan.batches, plan.table[1:], strict=True):
        values |= zip(names, way.receive(block), strict=True)
    table = plan.table[0].receive(block)
    found = match_rows(join, panel, table, values)
    hidden = [ages_of(join, panel, table, found)]
    for happening in plan.dated.values():
        hidden.append(next_events(join, happening, plan.keys, (panel, table), values, found))
    if plan.by_period:
        of_period = match_rows(replace(join, by_date=False), panel, table, values)
        hidden += [values[name].gather(of_period) for name in plan.by_period]
    plan.answers[0].send(block, exchange.positional(map(storable, hidden)), senders)
    for names, way in zip(plan.batches, plan.answers[1:], strict=True):
        way.send(block, exchange.positional(values[name].gather(found) for name in names), senders)


def _collect(plan: _JoinPlan, order: tuple[int, int]) -> tuple[pl.DataFrame, list[Side]]:
    """Write a partition's side files. Return them, after a count of its rows that matched."""
    number, start = order
    places, sides = exchange.load(plan.places(number)).to_series(), []
    # The table's time comes last, and is left out if the panel has a column of that name.
    own = (tuple(name for name in names if name in plan.join.columns) for names in plan.batches)
    for batch, brought in enumerate([plan.hidden, *own]):
        if brought:
            values = f"{plan.folder}/values-{number}-{batch}.arrow"
            write_side_values(values, plan.answers[batch].receive(number))
            sides.append(Side(values, plan.places(number), brought, start, len(places)))
    ages = plan.answers[0].receive(number).to_series()
    periods = exchange.load(plan.periods(number)).to_series()
    return tally(periods, ages.gather(places)), sides
