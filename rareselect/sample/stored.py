"""The sample as blocks on disk, and the ways to read it back.

In a sampled block, the chosen rows have a `weight`, and the others are there as their history.
The weights are scaled so that a typical event weighs 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from rareselect.errors import PipelineError
from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.panel.keys import Keys
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange
from rareselect.runtime.budget import MemoryBudget
from rareselect.runtime.engine import Engine
from rareselect.sample.folds import Fold
from rareselect.sample.weights import DataWeights
from rareselect.stats.arrays import Flags, Floats, Ints
from rareselect.stats.hashing import Draw, uniform

_FEWEST_CHUNKS = 2
_SMALLEST_CHUNK = 2048
# A table of very many features gets fewer rows than were asked for.
_MOST_VALUES = 16_000_000
_FEWEST_ROWS = 4_000
_BYTES_PER_VALUE = 16  # in the tasks' pieces, and in the table that joins them
_BYTES_PER_FEATURE = 8_000  # for its name, its scales and its tails


@dataclass(frozen=True)
class SampledBlock:
    location: str
    rows: int  # sampled ones
    events: int
    held: int  # with their history
    repeated_events: bool
    repeated_rows: bool  # whether some cluster has several sampled rows

    @classmethod
    def save(cls, block: Block, location: str) -> Self:
        exchange.save(f"{location}-index.arrow", block.index)
        exchange.save(f"{location}-raw.arrow", exchange.positional(block.raw.values()))
        return cls.counted(block, location)

    @classmethod
    def counted(cls, block: Block, location: str) -> Self:
        owners = block.clusters[block.rows]
        events = owners[block.chosen("label") == 1]
        repeats = (bool((np.diff(entities) == 0).any()) for entities in (events, owners))
        return cls(location, len(owners), len(events), block.index.height, *repeats)


@dataclass(frozen=True)
class SampleChunk:
    """Consecutive blocks that one task takes together, and that make one chunk of the design."""

    blocks: tuple[SampledBlock, ...]
    columns: tuple[str, ...]
    left_out: Fold | None = None

    def index(self) -> pl.DataFrame:
        index = self._read("index")
        return index.filter(~self.left_out.holds(index)) if self.left_out else index

    def load(self) -> Block:
        index, raw = self._read("index"), self._read("raw")
        if self.left_out:
            kept = ~self.left_out.holds(index)
            index, raw = index.filter(kept), raw.filter(kept)
        return Block(index, dict(zip(self.columns, raw, strict=True)))

    def _read(self, part: str) -> pl.DataFrame:
        return exchange.receive((f"{block.location}-{part}.arrow" for block in self.blocks), 0)


@dataclass(frozen=True)
class Thinning:
    """The shares of the sampled non-events and events to keep, where a step has room for few."""

    shares: tuple[float, float]
    seed: int

    def weights(self, index: pl.DataFrame) -> Floats:
        """Return each row's weight after thinning, which is 0 for a row that is left out."""
        share = np.where(index["label"].to_numpy() == 1, self.shares[1], self.shares[0])
        kept = uniform(index["row_key"].to_numpy(), self.seed, Draw.THINNING) < share
        return index["weight"].to_numpy() * kept / share


@dataclass(frozen=True)
class FeatureTable:
    """Features in their own units, for sampled rows that are all in one place."""

    values: Floats  # (features, rows)
    label: Flags
    weight: Floats
    period: Ints
    entity: Ints  # the hash of the row's cluster, whose rows follow one another
    wait: Ints  # the periods until the entity's next event, or -1 if the data shows none
    order: Ints  # the entity's number if it has one, and otherwise the row's place in the files


@dataclass(frozen=True)
class Sample:
    blocks: tuple[SampledBlock, ...]
    columns: tuple[str, ...]
    rate: float
    most_held: int  # rows, with their history, that one task may load
    seed: int
    nulls: str = ""  # the file of each column's nulls, which were counted on the way
    held_out: tuple[SampledBlock, ...] = ()  # of validation rows, which only measure a guide
    left_out: Fold | None = None  # whose rows are in the files, but are never read back
    weights: DataWeights = field(default_factory=DataWeights)  # the data's own

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    @property
    def events(self) -> int:
        return sum(block.events for block in self.blocks)

    def validation(self) -> "Sample":
        """Return the validation rows that were sampled to measure a guide."""
        return replace(self, blocks=self.held_out, held_out=())

    def without(self, engine: Engine, fold: Fold) -> "Sample":
        """Return the sample less a fold of its clusters. It reads the same files."""
        blocks = engine.map(partial(_count_without, fold), self.blocks)
        return replace(
            self, blocks=tuple(block for block in blocks if block.rows), held_out=(), left_out=fold
        )

    def chunks(self, most_rows: int) -> list[SampleChunk]:
        """Join the blocks into chunks of even size, each of about `most_rows` rows or fewer."""
        total = self.rows
        count = max(-(-total // most_rows), min(_FEWEST_CHUNKS, total // _SMALLEST_CHUNK), 1)
        runs: list[list[SampledBlock]] = []
        rows = held = 0
        current = -1
        for block in self.blocks:
            place = (2 * rows + block.rows) * count // (2 * total)
            if place != current or held + block.held > self.most_held:
                runs.append([])
                current, held = place, 0
            runs[-1].append(block)
            rows, held = rows + block.rows, held + block.held
        return [SampleChunk(tuple(run), self.columns, self.left_out) for run in runs]

    def thinning(self, most_rows: int) -> Thinning:
        """Thin the non-events first, down to about `most_rows` rows. A small sample stays whole."""
        non_events = self.rows - self.events
        events = min(self.events, max(most_rows // 2, most_rows - non_events))
        shares = min(1.0, (most_rows - events) / non_events), events / self.events
        return Thinning(shares, self.seed)

    def table_thinning(self, features: int, most_rows: int) -> Thinning:
        """Return the thinning that `tabulate` uses for so many features."""
        return self.thinning(min(most_rows, max(_FEWEST_ROWS, _MOST_VALUES // max(features, 1))))

    def tabulate(
        self, engine: Engine, catalog: Catalog, names: Sequence[str], most_rows: int
    ) -> FeatureTable:
        """Bring the features of the sampled rows together, thinning a sample that is too large."""
        work = partial(_tabulate, catalog, names, self.table_thinning(len(names), most_rows))
        tables = engine.map(work, self.chunks(engine.budget.chunk_rows(len(names))))
        return FeatureTable(*(np.concatenate(f, axis=-1) for f in zip(*tables, strict=True)))

    def frames(self, keys: Keys) -> Iterator[pl.DataFrame]:
        """Yield the rows of sample.parquet: their keys, labels and weights."""
        shown = keys.headings(("label", "weight"))
        roles = {"entity": keys.entity, "time": keys.time}
        for chunk in self.chunks(2**16):
            rows = chunk.index().filter("chosen")
            named = {shown[name]: rows[role] for role, name in roles.items() if name is not None}
            weight = rows["weight"] * self.weights.typical.event  # at the data's own scale
            yield pl.DataFrame(named | {"label": rows["label"], "weight": weight})


def require_table_room(features: int, rows: int, budget: MemoryBudget, beside: int = 0) -> None:
    """Raise `PipelineError` if `Sample.tabulate` could not hold so many features.

    `rows` are those of the data, and each feature needs so many bytes `beside` the table. A table
    within the usual bound on values is never refused.
    """
    each = beside + _BYTES_PER_FEATURE + _BYTES_PER_VALUE * min(rows, _FEWEST_ROWS)
    if features > (most := max(_MOST_VALUES // _FEWEST_ROWS, budget.usable // each)):
        raise PipelineError(
            f"The pipeline builds about {features:,} features, before their tails, and "
            f"compute.memory_limit has room for {most:,}. Use fewer features.ratios, lags, changes "
            f"or windows, or more data.exclude, or {budget.advice(features * each)}."
        )


def _count_without(fold: Fold, block: SampledBlock) -> SampledBlock:
    rest = Block(SampleChunk((block,), (), fold).index(), {})
    # All the rows are still loaded for a moment, so all count towards a task's memory.
    return replace(SampledBlock.counted(rest, block.location), held=block.held)


def _tabulate(
    catalog: Catalog, names: Sequence[str], thinning: Thinning, chunk: SampleChunk
) -> tuple[Floats, Flags, Floats, Ints, Ints, Ints, Ints]:
    block = chunk.load()
    weight = thinning.weights(block.index)
    rows = np.flatnonzero(weight)
    calculator, values = Calculator(block, catalog, rows), np.empty((len(names), len(rows)))
    for position, name in enumerate(names):
        values[position] = calculator.values(name)
    index = block.index[rows]
    label, period, wait = (index[name].to_numpy() for name in ("label", "period", "wait"))
    entity = index["key"].to_numpy().view(np.int64)
    is_numbered = "entity" in index and index["entity"].dtype.is_integer()
    place = pl.col("partition").cast(pl.Int64) * 2**32 + pl.col("row")
    order = index.select("entity" if is_numbered else place).to_series().to_numpy()
    return values, label == 1, weight[rows], period, entity, wait, order
