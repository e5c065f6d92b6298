"""Build the index of a table: one narrow row for each entity and period, hashed into blocks.

Only the key, event and split columns are read. panel/rows.py lists what the index holds.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from rareselect.errors import DataError, Finding
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks
from rareselect.panel.calendar import (
    Calendar,
    merge_periods,
    midnight_findings,
    summarise_periods,
)
from rareselect.panel.casing import miscased_findings
from rareselect.panel.keys import block_of
from rareselect.panel.labels import EXCLUSIONS
from rareselect.panel.periods import check_undeclared_period
from rareselect.panel.rows import PanelSpec, arrange, read_keys, require_copies, with_labels
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange, store
from rareselect.runtime.budget import MemoryBudget
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.reader import read_partition
from rareselect.source.values import unnamed
from rareselect.stats.arrays import Ints


@dataclass(frozen=True)
class Index:
    """The files of a table's index, with what was noticed while they were made."""

    blocks: tuple[str, ...]
    repeats: tuple[str, ...]
    in_place: bool
    periods: str  # the file of their summary
    excluded: dict[str, int]  # the rows with no label, by the reasons of EXCLUSIONS
    findings: tuple[Finding, ...]

    def calendar(self) -> Calendar:
        return Calendar.of(exchange.load(self.periods))

    def over(self, partitions: Sequence[Partition]) -> Panel:
        return Panel(partitions, self.blocks, self.repeats, self.in_place)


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
    work = partial(_send_keys, spec, 1 if in_place else blocks)
    orders = list(zip(range(len(partitions)), partitions, sent, strict=True))
    counts, summaries = zip(*engine.map(work, orders, "Reading keys"), strict=True)
    periods = merge_periods(summaries)
    exchange.save(f"{folder}/periods.arrow", periods)
    findings = _time_findings(periods, spec)
    last_period = int(periods.filter("known")["period"].to_numpy().max(initial=-(2**62)))

    files = tuple(f"{folder}/index-{number}.arrow" for number in numbers)
    repeats = tuple(f"{folder}/repeats-{number}.arrow" for number in numbers)
    inboxes = [([sent[k]], 0) if in_place else (sent, k) for k in numbers]
    targets = list(zip(inboxes, files, repeats, strict=True))
    unlabelled, repeated = engine.sum(partial(_label, spec, last_period), targets, "Labelling")
    if repeated:
        names = [name for name, known in partitions[0].columns.items() if known.problem is None]
        compared = names if spec.outcome else spec.inputs
        pending = read_blocks(engine, Panel(partitions, repeats, (), in_place), compared, scratch)
        engine.map(partial(_compare, spec), pending)
    store.remove(scratch)
    total = sum(counts, unlabelled)
    findings += miscased_findings(total)
    excluded = {reason: total[reason] for reason in EXCLUSIONS}
    return Index(
        files, repeats * bool(repeated), in_place, f"{folder}/periods.arrow", excluded, findings
    )


def index_frame(
    raw: Mapping[str, pl.Series], height: int, spec: PanelSpec
) -> tuple[Block, Ints, tuple[Finding, ...]]:
    """Make one block of rows that are in memory, by the same steps as `build_index`.

    Also return the position in the block of each of the given rows, and any doubt about the times.
    """
    keyed, _ = read_keys(spec, lambda names: pl.DataFrame({n: raw[n] for n in names}), height)
    findings = _time_findings(summarise_periods(keyed.filter("placed"), spec.keys), spec)
    index, repeated = arrange(keyed, spec)

    def columns(rows: pl.DataFrame) -> dict[str, pl.Series]:
        return {name: unnamed(raw[name]).gather(rows["row"]) for name in spec.inputs}

    if repeated.height:
        require_copies(repeated, columns(repeated), spec)
    places = np.empty(height, np.int64)
    places[index["row"].to_numpy()] = np.arange(index.height)
    places[repeated["row"].to_numpy()] = repeated["kept"].to_numpy()
    return Block(index.with_columns(chosen=True), columns(index)), places, findings


def exclusion_findings(excluded: Mapping[str, int]) -> list[Finding]:
    """Warn of the rows that a fault of the data, and no rule of the method, leaves unlabelled."""
    fates = dict.fromkeys(("null_entity", "null_time", "duplicate"), "were dropped")
    return [
        Finding(reason, f"{excluded[reason]:,} rows {EXCLUSIONS[reason]}, and {fate}.")
        for reason, fate in (fates | {"null_event": "serve only as history"}).items()
        if excluded[reason]
    ]


def _time_findings(periods: pl.DataFrame, spec: PanelSpec) -> tuple[Finding, ...]:
    """Times that leave a false gap are refused if labels depend on them, and else a finding."""
    keys, findings = spec.keys, midnight_findings(periods, spec.keys)
    try:
        if keys.is_panel:
            check_undeclared_period(periods["period"], keys.period, str(keys.time))
    except DataError as error:
        if spec.outcome:
            raise
        findings.append(Finding("undeclared_period", str(error)))
    return tuple(findings)


def _send_keys(
    spec: PanelSpec, blocks: int, order: tuple[int, Partition, str]
) -> tuple[Counter[str], pl.DataFrame]:
    number, partition, location = order
    rows, excluded = read_keys(spec, partial(read_partition, partition), partition.rows, number)
    exchange.route(location, rows, block_of(rows["key"].to_numpy(), blocks), blocks)
    return excluded, summarise_periods(rows.filter("placed"), spec.keys)


def _label(
    spec: PanelSpec, last_period: int, target: tuple[tuple[list[str], int], str, str]
) -> tuple[Counter[str], int]:
    inbox, location, repeats = target
    rows, repeated = arrange(exchange.receive(*inbox), spec)
    index, excluded = with_labels(rows, spec.outcome, last_period)
    exchange.save(location, index)
    exchange.save(repeats, repeated)
    copies = repeated.filter("again")["event"]
    return excluded + Counter(duplicate=copies.count() if spec.outcome else len(copies)), len(
        copies
    )


def _compare(spec: PanelSpec, pending: PendingBlock) -> None:
    block = pending.load()
    others = {name: column for name, column in block.raw.items() if name not in spec.keys.names}
    require_copies(block.index, others, spec)
