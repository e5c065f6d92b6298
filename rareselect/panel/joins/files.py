"""Join tables of any size to the panel's files, and leave the new columns beside its rows.

The table's rows and the panel's distinct keys are hashed into blocks that fit a task. Each block
matches its keys, and answers the partitions that asked. A partition then collects its answers
in side files, from which `read_partition` serves the columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from rareselect.errors import DataError, Finding
from rareselect.panel.joins.coverage import Coverage, lines_of
from rareselect.panel.joins.events import dates_events, next_events
from rareselect.panel.joins.keys import (
    SeenTimes,
    distinct_periods,
    hash_keys,
    settle_times,
    table_keys,
)
from rareselect.panel.joins.logs.coverage import LogCoverage
from rareselect.panel.joins.logs.files import join_log
from rareselect.panel.joins.match import ages_of, match_rows, table_columns
from rareselect.panel.joins.questions import Questions, are_instants, in_batches
from rareselect.panel.joins.spec import Join
from rareselect.panel.joins.tables import JoinedTable
from rareselect.panel.keys import block_of
from rareselect.panel.labels import BY_PERIOD, NEXT_EVENT, NEXT_EXIT, Exit, Happening, Outcome
from rareselect.panel.rows import PanelSpec
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.reader import long_text_bytes, read_partition
from rareselect.source.schema import ColumnType
from rareselect.source.sides import Side, storable


@dataclass(frozen=True)
class Joined:
    """What each join met, and the files of their columns."""

    coverage: tuple[LogCoverage | Coverage, ...] = ()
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

    @property
    def began(self) -> dict[str, int]:
        """The first period for which each log is whole, by its name."""
        return {c.join.name: c.whole.first for c in self.coverage if isinstance(c, LogCoverage)}

    def cutting(self, spec: PanelSpec) -> PanelSpec:
        """Return the spec without the periods after a log has stopped, if one has."""
        first, last = spec.bounds.periods(spec.keys)
        whole = min((each.last_whole(first, last) for each in self.coverage), default=last)
        return replace(spec, last_whole=whole) if whole < last else spec

    def findings(
        self, spec: PanelSpec, wanted: tuple[int, int], *, is_cut: bool = False
    ) -> list[Finding]:
        """Judge the tables by the periods in use. `is_cut` says that `cutting` has been applied.

        A table that gives only the event or the exit lists only some entities, and is not judged.
        """
        found = list[Finding]()
        events = {name for each in (spec.outcome, spec.exit) if each for name in each.names}
        for each in self.coverage:
            brought = set(each.join.columns).difference(each.join.table_keys)
            if each.join.log or not events.issuperset(brought):
                is_scheduled = spec.for_scoring and spec.bounds.is_latest
                found += each.findings(*wanted, is_scheduled=is_scheduled, is_cut=is_cut)
        return found


@dataclass(frozen=True)
class _JoinPlan(Questions):
    """`outcome` and `exit` are set if rows are to be labelled."""

    table_partitions: int
    outcome: Outcome | None
    exit: Exit | None

    @property
    def by_period(self) -> list[str]:
        """The columns that the event and the exit read, which are joined by period, not date."""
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

    @property
    def table(self) -> list[Exchange]:
        """The way of the table's keys to the blocks, and then of each batch of its columns."""
        return self._each("table", self.table_partitions, self.blocks)


def join_files(
    engine: Engine, panel: Source, tables: Sequence[JoinedTable], spec: PanelSpec, folder: str
) -> Joined:
    """Apply the joins in order, and keep their side files in `folder`.

    The panel must already list their columns. A join may be keyed by a column of an earlier one.
    """
    if not panel.rows:
        raise DataError("The data has no rows. Check data.path.")
    done = Joined(sides=panel.sides)
    for number, table in enumerate(tables):
        source = replace(panel, sides=done.sides)
        met, sides = _join(engine, source, table, spec, f"{folder}/{number}")
        done = Joined((*done.coverage, met), (*done.sides, *sides))
    return done


def _join(
    engine: Engine, panel: Source, table: JoinedTable, spec: PanelSpec, folder: str
) -> tuple[Coverage, list[Side]]:
    budget, source, bounds = engine.budget, table.source, spec.bounds
    if table.join.log:
        return join_log(engine, panel, (table.join, source), table.since, spec, folder)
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
        batches=in_batches(names, width),
        blocks=-(-max(panel.rows, source.rows) // block_rows),
        panel_partitions=len(ours),
        table_partitions=len(theirs),
        folder=folder,
        outcome=None if spec.for_scoring else spec.outcome,
        exit=None if spec.for_scoring else spec.exit,
        in_utc=are_instants(keys, times),
    )
    label = f"Joining {join.name}"
    table_times = engine.map(partial(_send_table, plan), list(enumerate(theirs)), label)
    panel_times = engine.map(partial(_ask, plan), list(enumerate(ours)), label)
    plan = replace(plan, join=settle_times(join, keys, panel_times, table_times))
    exchange.deliver(engine, plan.asked, *plan.table)
    engine.map(partial(_answer, plan), range(plan.blocks), label)
    for spent in (plan.asked, *plan.table):
        spent.discard()
    tallies, sides = plan.collect(engine, ours, label)
    store.remove(f"{folder}/scratch")
    delivered = distinct_periods(table_times, keys.period) if join.time else ()
    return Coverage(plan.join, lines_of(tallies), keys.period, delivered), sides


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
    return plan.ask(*order).seen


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
