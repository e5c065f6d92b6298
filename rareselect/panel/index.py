"""Build the index of a table: one narrow row for each entity and period, hashed into blocks.

Only the key, event and split columns are read. panel/rows.py lists what the index holds.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from rareselect.errors import DataError, Finding
from rareselect.panel.account import (
    Account,
    Counts,
    count_block,
    merge_periods,
    strays,
    summarise_periods,
    with_entities,
)
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks
from rareselect.panel.casing import miscased_findings
from rareselect.panel.keys import block_of
from rareselect.panel.nulls import NullCounter
from rareselect.panel.periods import time_format
from rareselect.panel.rows import (
    NO_PERIOD,
    PanelSpec,
    arrange,
    read_keys,
    require_copies,
    with_groups,
    with_labels,
)
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange, store
from rareselect.runtime.budget import MemoryBudget
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.reader import read_partition
from rareselect.source.values import Column, unnamed
from rareselect.stats.arrays import Ints


@dataclass(frozen=True)
class Index:
    """The files of a table's index, with the counts that were taken while they were made."""

    folder: str
    blocks: tuple[str, ...]
    repeats: tuple[str, ...]
    in_place: bool
    counts: Counts
    wanted: tuple[int, int]  # the first and the last period to use
    findings: tuple[Finding, ...]  # of the values in the key and event columns

    def account(self) -> Account:
        return Account(exchange.load(f"{self.folder}/account.arrow"), self.counts, self.wanted)

    def over(self, partitions: Sequence[Partition]) -> Panel:
        return Panel(partitions, self.blocks, self.repeats, self.in_place)

    def null_counter(
        self, partitions: Sequence[Partition], columns: Mapping[str, Column], folder: str
    ) -> NullCounter:
        """Return what a `Panel` needs to count the nulls of these columns as they are read."""
        periods = [f"{self.folder}/periods-{number}.arrow" for number in range(len(partitions))]
        hive = {key for p in partitions for extent in p.extents for key in extent.file.hive_values}
        stored = {name: column for name, column in columns.items() if name not in hive}
        return NullCounter(stored, self.account().calendar, periods, folder)

    def first_line(self, lags: Sequence[int]) -> int:
        """Return the first line of the calendar that a wanted row, or one of its lags, is in."""
        return int(
            np.searchsorted(self.account().calendar.starts, self.wanted[0] - max(lags, default=0))
        )


def divide(source: Source, budget: MemoryBudget, spec: PanelSpec) -> tuple[list[Partition], int]:
    """Return the partitions that the files are read in, and the number of blocks to make."""
    block_rows = budget.block_rows(len(spec.inputs))
    most_rows = budget.partition_rows(source.rows, source.largest_group)
    partitions = plan_partitions(source, 2 * block_rows if spec.stands_alone else most_rows)
    return partitions, -(-source.rows // block_rows)


def build_index(
    engine: Engine, partitions: Sequence[Partition], spec: PanelSpec, blocks: int, folder: str
) -> Index:
    """Place and label every row, and save the result in `folder` as so many blocks.

    Every row that has its keys becomes history, whether or not it gets a label. Different rows
    for one entity and period are refused.
    """
    if not partitions:
        raise DataError("The data has no rows. Check data.path.")
    scratch = f"{folder}/scratch"
    in_place = spec.stands_alone or len(partitions) == blocks == 1
    numbers = range(len(partitions) if in_place else blocks)
    sent = [f"{scratch}/keys-{number}.arrow" for number in range(len(partitions))]
    work = partial(_send_keys, spec, 1 if in_place else blocks, folder)
    orders = list(zip(range(len(partitions)), partitions, sent, strict=True))
    summaries, notes = zip(*engine.map(work, orders, "Reading keys"), strict=True)
    periods = merge_periods(summaries)
    wanted, last_known = _limits(periods, spec)

    files = tuple(f"{folder}/index-{number}.arrow" for number in numbers)
    repeats = tuple(f"{folder}/repeats-{number}.arrow" for number in numbers)
    inboxes = [([sent[k]], 0) if in_place else (sent, k) for k in numbers]
    label = partial(_label_block, spec, wanted, last_known, len(files))
    labelled = [f"{scratch}/labelled-{k}.arrow" for k in numbers] if spec.group else list(files)
    targets = list(zip(inboxes, labelled, repeats, strict=True))
    by_entity, counts, repeated = engine.sum(label, targets, "Labelling")
    if spec.group:  # a block must hold whole clusters, so the index moves once more
        engine.map(partial(_gather_groups, labelled), list(enumerate(files)), "Grouping")
    exchange.save(f"{folder}/account.arrow", with_entities(periods, by_entity))
    if repeated:
        names = [name for name, known in partitions[0].columns.items() if known.problem is None]
        compared = names if spec.outcome and not spec.for_scoring else spec.inputs
        pending = read_blocks(engine, Panel(partitions, repeats, (), in_place), compared, scratch)
        engine.map(partial(_compare, spec), pending)
    store.remove(scratch)
    findings = _key_findings(sum(notes, Counter()))
    return Index(folder, files, repeats * bool(repeated), in_place, counts, wanted, findings)


def index_frame(
    raw: Mapping[str, pl.Series], height: int, spec: PanelSpec
) -> tuple[Block, Ints, Account, tuple[Finding, ...]]:
    """Make one block of rows that are in memory, by the same steps as `build_index`.

    Also return the position in the block of each of the given rows, their account, and what was
    found in their keys.
    """
    keyed, notes = read_keys(spec, lambda names: pl.DataFrame({n: raw[n] for n in names}), height)
    periods = summarise_periods(keyed.filter("placed"), spec.keys)
    wanted, last_known = _limits(periods, spec)
    index, repeated, by_entity, counts = _label(keyed, spec, wanted, last_known)

    def columns(rows: pl.DataFrame) -> dict[str, pl.Series]:
        return {name: unnamed(raw[name]).gather(rows["row"]) for name in spec.inputs}

    if repeated.height:
        require_copies(repeated, columns(repeated), spec)
    places = np.empty(height, np.int64)
    places[index["row"].to_numpy()] = np.arange(index.height)
    places[repeated["row"].to_numpy()] = repeated["kept"].to_numpy()
    block = Block(index.with_columns(chosen=True), columns(index))
    return (
        block,
        places,
        Account(with_entities(periods, [by_entity]), counts, wanted),
        _key_findings(notes),
    )


def _key_findings(notes: Counter[Any]) -> tuple[Finding, ...]:
    unread = [note for note in notes if isinstance(note, Finding)]
    return *unread[:1], *miscased_findings(notes)


def _limits(periods: pl.DataFrame, spec: PanelSpec) -> tuple[tuple[int, int], int]:
    """Return the first and the last period to use, and the last whose events are known.

    A stray time is never the end of the data. The checks say so, and refuse it where it matters.
    """
    keys, bounds, horizon = spec.keys, spec.bounds, spec.outcome.horizon if spec.outcome else 0
    regular = (
        periods[: periods.height - strays(periods)[1]]
        if horizon or not bounds.in_pipeline
        else periods
    )
    latest = int(regular["period"].to_numpy().max(initial=NO_PERIOD))
    last_known = int(regular.filter("known")["period"].to_numpy().max(initial=NO_PERIOD))
    if keys.time is not None and periods.height and (bounds.start, bounds.end) != (None, None):
        keys = replace(keys, time_format=time_format(periods["time"][:1], keys.period))
    wanted = bounds.periods(keys, last_known - horizon if bounds.latest_is_labelled else latest)
    return wanted, last_known if horizon else -NO_PERIOD


def _send_keys(
    spec: PanelSpec, blocks: int, folder: str, order: tuple[int, Partition, str]
) -> tuple[pl.DataFrame, Counter[Any]]:
    number, partition, location = order
    rows, notes = read_keys(spec, partial(read_partition, partition), partition.rows, number)
    exchange.route(location, rows, block_of(rows["key"].to_numpy(), blocks), blocks)
    periods = rows.select(period=pl.when("placed").then("period").otherwise(NO_PERIOD))
    exchange.save(f"{folder}/periods-{number}.arrow", periods)
    return summarise_periods(rows.filter("placed"), spec.keys), notes


def _label(
    keyed: pl.DataFrame, spec: PanelSpec, wanted: tuple[int, int], last_known: int
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame, Counts]:
    rows, repeated = arrange(keyed, spec)
    index, reason, ahead = with_labels(rows, spec.outcome, wanted, last_known)
    copies, events = repeated.filter("again")["event"], index.with_columns(rows["event"])
    counted = count_block(events, copies, spec.outcome, (reason, ahead), wanted, last_known)
    return index, repeated, *counted


def _label_block(
    spec: PanelSpec,
    wanted: tuple[int, int],
    last_known: int,
    blocks: int,
    target: tuple[tuple[list[str], int], str, str],
) -> tuple[list[pl.DataFrame], Counts, int]:
    inbox, location, repeats = target
    index, repeated, by_entity, counts = _label(exchange.receive(*inbox), spec, wanted, last_known)
    if spec.group:
        index = with_groups(index, spec)
        exchange.route(location, index, block_of(index["key"].to_numpy(), blocks), blocks)
    else:
        exchange.save(location, index)
    exchange.save(repeats, repeated)
    return [by_entity], counts, repeated.height


def _gather_groups(labelled: list[str], target: tuple[int, str]) -> None:
    number, location = target
    exchange.save(location, exchange.receive(labelled, number).sort("key", maintain_order=True))


def _compare(spec: PanelSpec, pending: PendingBlock) -> None:
    block = pending.load()
    others = {name: column for name, column in block.raw.items() if name not in spec.keys.names}
    require_copies(block.index, others, spec)
