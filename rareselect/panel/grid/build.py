"""Build the grid of a log of any size, in side files that `read_partition` serves.

Each partition of the log is cut to one row for each entity and period. Those rows are hashed into
blocks of whole entities. A block then fills in its entities' quiet periods, a bounded number of
rows at a time.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from rareselect.errors import DataError, Finding
from rareselect.panel.casing import count_miscased, miscased_findings
from rareselect.panel.dating import table_periods
from rareselect.panel.grid.calendar import Span, period_ends, period_starts, span_of
from rareselect.panel.grid.spec import LogGrid
from rareselect.panel.joins.tables import JoinedTable
from rareselect.panel.keys import Keys, block_of, hash_entities
from rareselect.panel.labels import BY_PERIOD
from rareselect.panel.periods import instants
from rareselect.panel.rows import PanelSpec
from rareselect.panel.zones import local_times
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.frames import Frame
from rareselect.source.reader import long_text_bytes, read_partition
from rareselect.source.schema import ColumnType
from rareselect.source.sides import Side, storable, write_side_values
from rareselect.source.values import trimmed, unnamed

# The blocks decide the order of the grid's rows, so their size must not depend on the model: two
# models that are compared row by row each build the grid.
_BLOCK_COLUMNS = 16
_MOST_ROWS, _MOST_FOR_EACH = 50_000_000, 1000  # a grid may pass one of these, but not both
_PLACE = ["entity", "period"]


@dataclass(frozen=True)
class BuiltGrid:
    """The files of a grid's `rows`, its `last` period, and what was found in its log."""

    rows: int
    last: int
    sides: tuple[Side, ...]
    findings: tuple[Finding, ...]

    def onto(self, described: Source) -> Source:
        """Return the source that `LogGrid.described` gave, with the grid's rows for the log's."""
        blank, columns = Frame("the grid", self.rows, {}, {}), dict(described.columns)
        for name in self.sides[0].columns:
            columns.setdefault(name, ColumnType("timestamp", pl.Datetime("us")))
        return Source((blank,), (blank.group_rows,), columns, frozenset(), (), (), self.sides)


@dataclass(frozen=True)
class _Plan:
    """What every task knows. `span` is set once the log's periods have been counted."""

    grid: LogGrid
    keys: Keys
    carried: tuple[str, ...]
    is_labelled: bool
    rolled: Exchange
    chunk_rows: int
    folder: str
    span: Span | None = None


def carried_columns(
    log: Source, spec: PanelSpec, tables: Iterable[JoinedTable], also: Iterable[str]
) -> tuple[str, ...]:
    """Name the log's columns that a job reads from the grid, apart from the keys."""
    joined_by = (name for table in tables for name in table.join.panel_keys(None))
    names = {*spec.placing, *joined_by, *also}.difference(spec.keys.names)
    return tuple(sorted(names.intersection(log.columns)))


def build_grid(
    engine: Engine,
    log: Source,
    grid: LogGrid,
    spec: PanelSpec,
    carried: tuple[str, ...],
    folder: str,
    history: int | None = None,
) -> BuiltGrid:
    """Give each entity a row for each period, from its first to the log's last or to its exit.

    The log's `carried` columns keep their latest known values. With `history`, the grid
    has only the periods in the spec's bounds and so many before them, and its first period shows
    any earlier event too.
    """
    keys, budget = spec.keys, engine.budget
    carried = tuple(name for name in carried if all(name != each.event for each in grid.flags))
    read = [*keys.names, *carried, *(name for flag in grid.flags for name in flag.names)]
    text_bytes, block_rows = long_text_bytes(log, read), budget.block_rows(_BLOCK_COLUMNS)
    rows = budget.partition_rows(log.largest_group, block_rows, text_bytes)
    if not (partitions := plan_partitions(log, rows)):
        raise DataError("The data has no rows. Check data.path.")
    rolled = Exchange(f"{folder}/scratch/rolled", len(partitions), -(-log.rows // block_rows))
    chunk_rows = budget.block_rows(len(read), text_bytes)
    plan = _Plan(grid, keys, carried, not spec.for_scoring, rolled, chunk_rows, folder)
    sent = engine.map(partial(_roll_up, plan), list(enumerate(partitions)), "Reading the log")
    periods = pl.concat(each for each, _ in sent).group_by("period").sum().sort("period")
    span, findings = span_of(periods, grid, spec, history)
    findings += miscased_findings(sum((notes for _, notes in sent), Counter()))
    plan, blocks = replace(plan, span=span), range(rolled.receivers)
    exchange.deliver(engine, rolled)
    sizes = engine.map(partial(_measure, plan), blocks, "Building the panel")
    total = sum(sizes, Counter[str]())
    _require_sound_size(total["rows"], log.rows, span, keys)
    starts = accumulate((size["rows"] for size in sizes[:-1]), initial=0)
    sides = engine.map(partial(_write, plan), list(enumerate(starts)), "Building the panel")
    store.remove(f"{folder}/scratch")
    if total["late_rows"]:
        message = (
            f"{total['late_rows']:,} rows of the log are in periods after their entity's exit, "
            f"and {total['late_events']:,} of them show the event. They are left out."
        )
        findings.append(Finding("rows_after_exit", message))
    every = tuple(side for own in sides for side in own)
    return BuiltGrid(total["rows"], span.last, every, tuple(findings))


def _require_sound_size(rows: int, log_rows: int, span: Span, keys: Keys) -> None:
    if not rows:
        raise DataError("No entity of the log is at risk in the periods to use.")
    if rows > max(_MOST_ROWS, _MOST_FOR_EACH * log_rows):
        raise DataError(
            f"data.log: the log's {log_rows:,} rows would give a panel of {rows:,}, since it spans "
            f"{span.last - span.first + 1:,} {keys.period or 'period'}s. Choose a longer "
            "data.period, or say in data.exit when an entity leaves."
        )


def _roll_up(plan: _Plan, order: tuple[int, Partition]) -> tuple[pl.DataFrame, Counter[Any]]:
    """Send on one row for each entity and period. Return the counts of each period's rows."""
    number, partition = order
    grid, keys, notes = plan.grid, plan.keys, Counter[Any]()
    names = [*keys.names, *plan.carried, *(name for flag in grid.flags for name in flag.names)]
    raw = read_partition(partition, list(dict.fromkeys(names))).get_column
    entity = keys.columns[0]
    times = local_times(raw(grid.time.name), keys, grid.time).alias(grid.time.name)
    columns = {
        "entity": replace(entity, spelt=False).key(raw(entity.name)),
        "period": unnamed(table_periods(times, keys.period)),
    }
    for role, flag in (("event", grid.event), ("exit", grid.exit)):
        nothing = pl.repeat(None, partition.rows, dtype=pl.Boolean, eager=True)
        columns[role] = unnamed(flag.events(raw)) if flag else nothing
        notes += count_miscased(flag, raw) if flag and plan.is_labelled else Counter()
    instant = unnamed(instants(times)) if plan.carried else None
    for k, name in enumerate(plan.carried):
        values = _known(unnamed(raw(name)))
        columns[f"value{k}"] = values
        columns[f"instant{k}"] = pl.select(pl.when(values.is_not_null()).then(instant)).to_series()
    rows = pl.DataFrame(columns).with_columns(rows=pl.lit(1, pl.Int64))
    rows = rows.with_columns(events=pl.col("event").fill_null(False).cast(pl.Int64))
    is_placed = pl.col("entity").is_not_null()
    counts = rows.group_by(pl.when(is_placed).then("period").alias("period")).agg(
        pl.col("rows", "events").sum(), known=pl.col("event").count().cast(pl.Int64)
    )
    rolled = _merged(rows.drop_nulls(_PLACE), len(plan.carried))
    blocks = block_of(hash_entities(rolled["entity"]), plan.rolled.receivers)
    plan.rolled.send(number, rolled, blocks)
    return counts, notes


def _known(values: pl.Series) -> pl.Series:
    """Return null for NaN, an infinity or blank text, so that an earlier value stands."""
    if values.dtype.is_float():
        return values.set(~values.is_finite().fill_null(True), None)
    return trimmed(values).replace("", None) if values.dtype == pl.String else values


def _merged(rows: pl.DataFrame, carried: int) -> pl.DataFrame:
    """Merge the rows of each entity and period. If the latest values tie, keep the highest."""
    latest = []
    for k in range(carried):
        instant = pl.col(f"instant{k}")
        latest += [pl.col(f"value{k}").filter(instant == instant.max()).max(), instant.max()]
    totals = pl.col("event", "exit").max(), pl.col("rows", "events").sum()
    return rows.group_by(_PLACE).agg(*totals, *latest)


def _block(plan: _Plan, block: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a block's rows in order, and the `first` and the `last` period of each entity."""
    span, period = plan.span, pl.col("period")
    assert span is not None
    rows = plan.rolled.receive(block).filter(period <= span.last)
    rows = _merged(rows, len(plan.carried)).sort(_PLACE)
    counted = rows.filter(period >= span.first)
    lives = counted.group_by("entity", maintain_order=True).agg(
        first=period.min().clip(lower_bound=span.shown_from),
        last=period.filter("exit").min().fill_null(span.last),
    )
    return rows, lives


def _measure(plan: _Plan, block: int) -> Counter[str]:
    rows, lives = _block(plan, block)
    late = rows.join(lives, "entity").filter(pl.col("period") > pl.col("last"))
    size = (lives["last"] - lives["first"] + 1).clip(lower_bound=0).sum()
    return Counter(
        rows=int(size), late_rows=int(late["rows"].sum()), late_events=int(late["events"].sum())
    )


def _write(plan: _Plan, order: tuple[int, int]) -> list[Side]:
    block, start = order
    sides = list[Side]()
    for number, chunk in enumerate(_chunks(plan, *_block(plan, block))):
        columns, height = _columns(plan, chunk), chunk.height
        values, places = (f"{plan.folder}/{n}-{block}-{number}.arrow" for n in ("values", "places"))
        write_side_values(values, exchange.positional(map(storable, columns.values())))
        exchange.save(places, pl.DataFrame({"at": np.arange(height, dtype=np.uint32)}))
        sides.append(Side(values, places, tuple(columns), start, height))
        start += height
    return sides


def _chunks(plan: _Plan, rows: pl.DataFrame, lives: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the block's part of the grid, in which each row has what the log had said by then."""
    assert plan.span is not None
    carried = [f"value{k}" for k in range(len(plan.carried))]
    is_counted = pl.col("event") & (pl.col("period") >= plan.span.first)
    rows = rows.select(
        *_PLACE,
        "event",
        "exit",
        pl.col(carried).forward_fill().over("entity"),
        active="period",
        had_event=is_counted.fill_null(False).cum_max().over("entity"),
    )
    first = lives["first"].to_numpy()
    lengths = (lives["last"].to_numpy() - first + 1).clip(0)
    ends, is_active = np.cumsum(lengths), pl.col("active") == pl.col("period")
    for start in range(0, int(lengths.sum()), plan.chunk_rows):
        position = np.arange(start, min(start + plan.chunk_rows, ends[-1]))
        owner = np.searchsorted(ends, position, side="right")
        period = (first - ends + lengths)[owner] + position
        cells = pl.DataFrame({"entity": lives["entity"].gather(owner), "period": period})
        cells = cells.join_asof(rows, on="period", by="entity", check_sortedness=False)
        is_opening = pl.col("period") == plan.span.shown_from
        event = (is_active & pl.col("event")) | (is_opening & pl.col("had_event"))
        yield cells.with_columns(event=event, exit=(is_active & pl.col("exit")).fill_null(False))


def _columns(plan: _Plan, cells: pl.DataFrame) -> dict[str, pl.Series]:
    """Name a chunk's columns as the grid has them."""
    grid, keys, span, period = plan.grid, plan.keys, plan.span, cells["period"]
    assert span is not None
    is_counted, time = grid.time_format == "integer", grid.time.name
    columns = {str(keys.entity): cells["entity"]}
    columns[time] = period if is_counted else period_starts(period, keys.period)
    if not is_counted and (grid.event is None or grid.exit is None):
        columns[BY_PERIOD + time] = period_ends(period, keys.period)
    if grid.event:
        # A null in the log is no event, but a null label is a label that is not yet known.
        event = cells["event"].fill_null(False) if grid.event.horizon else cells["event"]
        columns[grid.event.event] = event.set(period.is_in(span.unrecorded), None)
    if grid.exit:
        columns[grid.exit.event] = cells["exit"]
    return columns | {name: cells[f"value{k}"] for k, name in enumerate(plan.carried)}
