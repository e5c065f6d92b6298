"""Build the index of a table: one narrow row for each entity and period, in blocks.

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
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks
from rareselect.panel.casing import miscased_findings
from rareselect.panel.exits import follows_leavers, with_exits
from rareselect.panel.follow_up import FollowUp
from rareselect.panel.keys import block_of
from rareselect.panel.labels import BY_PERIOD, NEXT_EVENT, NEXT_EXIT, LabelRule
from rareselect.panel.nulls import NullCounter
from rareselect.panel.ranges import block_by_range, find_ranges
from rareselect.panel.rows import (
    PanelSpec,
    arrange,
    read_keys,
    require_copies,
    with_dated_events,
    with_groups,
    with_keys,
    with_labels,
)
from rareselect.panel.sight import median_step
from rareselect.panel.summary import (
    Counts,
    DataSummary,
    count_block,
    merge_periods,
    summarise_periods,
    with_entities,
)
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.runtime import exchange, store
from rareselect.runtime.budget import MemoryBudget
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.reader import long_text_bytes, read_partition
from rareselect.source.values import Column
from rareselect.stats.hashing import Hashes

_SKETCH = 64  # the lowest hashes of each partition, which show at once that entities are spread
# A block has room for so many further columns. New blocks would mean a new fit, which naming a
# few segments must not cause.
_SPARE_COLUMNS = 16
_MOST_BLOCKS = 2  # a partition with the rows of more blocks than this cannot be one


@dataclass(frozen=True)
class Index:
    """The files of a table's index, with the counts that were taken while they were made."""

    folder: str
    blocks: tuple[str, ...]
    repeats: tuple[str, ...]
    in_place: bool
    hashed: int  # the number of blocks, if they are not in place
    by_range: bool
    counts: Counts
    follow_up: FollowUp
    labels: LabelRule
    findings: tuple[Finding, ...]  # of the values in the key and event columns

    @property
    def wanted(self) -> tuple[int, int]:
        """The first and the last period to use."""
        return self.follow_up.wanted

    def summary(self) -> DataSummary:
        periods, follow_up = exchange.load(f"{self.folder}/summary.arrow"), self.follow_up
        doubted = follow_up.part_loaded, follow_up.unrecorded
        return DataSummary(periods, self.counts, self.wanted, *doubted)

    def over(self, partitions: Sequence[Partition]) -> Panel:
        layout = self.blocks, self.repeats, self.in_place, self.hashed
        is_weighted = self.summary().is_weighted or self.labels.weighs
        return Panel(
            partitions, *layout, self.labels, is_weighted=is_weighted, by_range=self.by_range
        )

    def null_counter(
        self, partitions: Sequence[Partition], columns: Mapping[str, Column], folder: str
    ) -> NullCounter:
        """Return what a `Panel` needs to count the nulls of these columns as they are read."""
        hive = {key for p in partitions for extent in p.extents for key in extent.file.hive_values}
        stored = {name: column for name, column in columns.items() if name not in hive}
        return NullCounter(stored, self.summary().calendar, f"{self.folder}/periods", folder)

    def first_line(self, lags: Sequence[int]) -> int:
        """Return the first line of the calendar that a wanted row, or one of its lags, is in."""
        return int(
            np.searchsorted(self.summary().calendar.starts, self.wanted[0] - max(lags, default=0))
        )


@dataclass(frozen=True)
class _Labelling:
    """What every task that labels a block knows. A block that `stays` is a partition's own rows."""

    spec: PanelSpec
    follow_up: FollowUp
    keys: Exchange
    stays: bool
    onward: Exchange | None
    folder: str

    def index(self, block: int) -> str:
        return f"{self.folder}/index-{block}.arrow"

    def repeats(self, block: int) -> str:
        return f"{self.folder}/repeats-{block}.arrow"


def divide(
    source: Source, budget: MemoryBudget, spec: PanelSpec, also: Sequence[str] = ()
) -> tuple[list[Partition], int]:
    """Return the partitions that the files are read in, and the number of blocks to make.

    Both leave room for long texts, in the columns of `spec` and in those that are read `also`.
    """
    text_bytes = long_text_bytes(source, [*spec.placing, *spec.inputs, *also])
    others = len(set(also).difference(spec.placing, spec.inputs))
    block_rows = budget.block_rows(len(spec.inputs) + max(0, others - _SPARE_COLUMNS), text_bytes)
    most_rows = budget.partition_rows(source.largest_group, block_rows, text_bytes)
    partitions = plan_partitions(source, 2 * block_rows if spec.reads_alone else most_rows)
    return partitions, -(-source.rows // block_rows)


def build_index(
    engine: Engine, partitions: Sequence[Partition], spec: PanelSpec, blocks: int, folder: str
) -> Index:
    """Place and label every row, and save the result in `folder` as so many blocks.

    Every row that has its keys becomes history, whether or not it gets a label. Different rows
    for one entity and period are refused. Where no row needs one of another partition, each
    partition is a block. If the labels show that some outcomes are unknown, the rows are labelled
    once more to allow for that.
    """
    if not partitions:
        raise DataError("The data has no rows. Check data.path.")
    scratch = f"{folder}/scratch"
    keys = Exchange(f"{scratch}/keys", len(partitions), 1 if spec.stands_alone else blocks)
    # Sums of weights are rounded block by block, so only hashes give every layout the same digits.
    ranges, uses_layout = None, spec.weight is None or spec.for_scoring
    if uses_layout and spec.keys.entity is not None and not keys.is_direct:
        ranges = find_ranges(engine, partitions, spec.keys.entity, blocks, scratch)
    work = partial(_send_keys, spec, keys, ranges, folder)
    sent = engine.map(work, list(enumerate(partitions)), "Reading keys")
    summaries, notes, sketches = zip(*sent, strict=True)
    periods = merge_periods(summaries)
    follow_up = FollowUp.at_face_value(periods, spec)

    sizes = [partition.rows for partition in partitions]
    stays = spec.stands_alone or len(partitions) == blocks == 1
    are_small = max(sizes) * (blocks - 1) <= _MOST_BLOCKS * sum(sizes)
    if uses_layout and are_small and not stays and not spec.group:
        stays = _are_apart(engine, keys, np.concatenate(sketches))
    if not stays:
        exchange.deliver(engine, keys)
    # The labelled rows move once more, to join their groups or to return to their own columns.
    returns, labelling = spec.reads_alone and not stays, len(partitions) if stays else blocks
    in_place = stays or returns
    numbers = range(len(partitions) if in_place else blocks)
    onward = Exchange(f"{scratch}/labelled", labelling, len(numbers))
    plan = _Labelling(
        spec, follow_up, keys, stays, onward if spec.group or returns else None, folder
    )
    by_entity, counts, repeated = engine.sum(
        partial(_label_block, plan), range(labelling), "Labelling"
    )
    is_dated = any(name.startswith(NEXT_EVENT) for name in partitions[0].columns)
    summary = with_entities(periods, by_entity)
    follow_up = follow_up.reconsidered(summary, counts, spec, is_dated=is_dated)
    if follow_up != plan.follow_up:
        plan = replace(plan, follow_up=follow_up)
        by_entity, counts, repeated = engine.sum(
            partial(_label_block, plan), range(labelling), "Labelling"
        )
    keys.discard()
    if plan.onward:
        exchange.deliver(engine, onward)
        engine.map(partial(_gather, plan), numbers, "Gathering")
    files = tuple(map(plan.index, numbers))
    repeats = tuple(map(plan.repeats, range(labelling))) if repeated else ()
    exchange.save(f"{folder}/summary.arrow", with_entities(periods, by_entity))
    if repeated:
        names = [name for name, known in partitions[0].columns.items() if known.problem is None]
        compared = names if spec.outcome and not spec.for_scoring else spec.inputs
        pending = read_blocks(engine, Panel(partitions, repeats, (), stays), compared, scratch)
        engine.map(partial(_compare, spec, follow_up.wanted), pending)
    store.remove(scratch)
    findings = _key_findings(sum(notes, Counter()))
    step = median_step(counts.steps)
    labels = LabelRule(
        spec.outcome.horizon if spec.outcome else 0,
        follow_up.last_known,
        counts.weighted["rows"] > 0,
        resolution=1 if is_dated else step,
        overdue=WHOLE_HISTORY if follows_leavers(counts.leavers) else step,
    )
    layout = files, repeats, in_place, blocks, bool(ranges) and not in_place and not spec.group
    return Index(folder, *layout, counts, follow_up, labels, findings)


def _key_findings(notes: Counter[Any]) -> tuple[Finding, ...]:
    unread = [note for note in notes if isinstance(note, Finding)]
    return *unread[:1], *miscased_findings(notes)


def _send_keys(
    spec: PanelSpec, keys: Exchange, ranges: str | None, folder: str, order: tuple[int, Partition]
) -> tuple[pl.DataFrame, Counter[Any], Hashes]:
    """Send a partition's keys to their blocks. Also return a few of its lowest hashes."""
    number, partition = order
    hidden = [
        name for name in partition.columns if name.startswith((NEXT_EVENT, NEXT_EXIT, BY_PERIOD))
    ]
    rows, notes = read_keys(
        spec, partial(read_partition, partition), partition.rows, number, hidden
    )
    hashes = rows["key"].to_numpy()
    if ranges:
        block = block_by_range(ranges, rows["entity"], number)
    else:
        block = block_of(hashes, keys.receivers)
    # Hashing a number again costs less than moving its hash.
    keys.send(number, rows.drop("key") if rows.schema.get("entity") == pl.Int64 else rows, block)
    periods = rows.select(pl.when("placed").then("period")).to_series().shrink_dtype()
    exchange.save(f"{folder}/periods/{number}.arrow", periods.to_frame())
    lowest = np.unique(np.partition(hashes, min(_SKETCH, len(hashes) - 1))[:_SKETCH])
    return summarise_periods(rows.filter("placed"), spec.keys), notes, lowest


def _are_apart(engine: Engine, keys: Exchange, sketches: Hashes) -> bool:
    """Say whether no hash is in two partitions. Only their distinct hashes move to prove it."""
    if len(np.unique(sketches)) < len(sketches):
        return False
    if keys.senders == 1:
        return True
    distinct = replace(keys, folder=f"{keys.folder}-distinct")
    engine.map(partial(_send_distinct, keys, distinct), range(keys.senders))
    exchange.deliver(engine, distinct)
    shared = engine.sum(partial(_count_shared, distinct), range(keys.receivers))
    distinct.discard()
    return not shared


def _send_distinct(keys: Exchange, distinct: Exchange, partition: int) -> None:
    hashes = with_keys(keys.sent_by(partition))["key"].unique()
    distinct.send(partition, hashes.to_frame(), block_of(hashes.to_numpy(), distinct.receivers))


def _count_shared(distinct: Exchange, block: int) -> int:
    hashes = distinct.receive(block)["key"]
    return len(hashes) - hashes.n_unique()


def _label(
    keyed: pl.DataFrame, spec: PanelSpec, follow_up: FollowUp
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame, Counts]:
    limits, event = (follow_up.wanted, follow_up.last_known), pl.col("event")
    rows, repeated = arrange(keyed, spec)
    if follow_up.unrecorded:
        is_believed = event | ~pl.col("period").is_in(follow_up.unrecorded)
        rows = rows.with_columns(pl.when(is_believed).then(event))
    rows = with_dated_events(rows, follow_up.last_known)
    rows = with_exits(rows, recurring=bool(spec.outcome and spec.outcome.recurring))
    index, reason, ahead = with_labels(rows, spec.outcome, *limits, follow_up.sight)
    copies, events = repeated.filter("again")["event"], index.with_columns(rows["event"])
    counted = count_block(events, copies, spec.outcome, (reason, ahead), *limits)
    return (
        index.filter("real").drop("label", "real", "late_event", strict=False),
        repeated,
        *counted,
    )


def _label_block(plan: _Labelling, number: int) -> tuple[list[pl.DataFrame], Counts, int]:
    spec, keys, onward = plan.spec, plan.keys, plan.onward
    keyed = with_keys(keys.sent_by(number) if plan.stays else keys.receive(number))
    if plan.stays and spec.content and spec.keys.entity is None:
        keyed = keyed.with_columns(order="key")
    index, repeated, by_entity, counts = _label(keyed, spec, plan.follow_up)
    if onward is None:
        exchange.save(plan.index(number), index)
    elif spec.group:
        index = with_groups(index, spec)
        onward.send(number, index, block_of(index["key"].to_numpy(), onward.receivers))
    else:
        onward.send(number, index, index["partition"].to_numpy())
    exchange.save(plan.repeats(number), repeated)
    return [by_entity], counts, repeated.height


def _gather(plan: _Labelling, number: int) -> None:
    assert plan.onward
    index = plan.onward.receive(number)
    if plan.spec.group:
        index = index.sort("key", maintain_order=True)
    else:
        index = index.sort("row").with_columns(first=True)
    exchange.save(plan.index(number), index)


def _compare(spec: PanelSpec, wanted: tuple[int, int], pending: PendingBlock) -> None:
    block = pending.load()
    others = {name: column for name, column in block.raw.items() if name not in spec.keys.names}
    repeated = block.index
    if spec.drops_copies and not spec.looks_back:  # no score depends on the other periods
        repeated = repeated.with_columns(pl.col("again") & pl.col("period").is_between(*wanted))
    require_copies(repeated, others, spec)
