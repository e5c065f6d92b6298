"""Which labelled rows train the models and which validate them, and how many there are of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.config.sample import SplitConfig
from rareselect.config.sections import Pipeline
from rareselect.diagnostics.leaks import waits
from rareselect.errors import DataError, Finding
from rareselect.panel.blocks import Panel
from rareselect.panel.index import Index
from rareselect.panel.labels import Ending, LabelRule
from rareselect.panel.periods import TimeFormat, period_of
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Partition
from rareselect.stats.arrays import Flags, Ints
from rareselect.stats.hashing import Draw, uniform

SPLITS = ("train", "validation")
TRAIN, VALIDATION, NEITHER = 0, 1, -1
# Of the index, these columns are all that a pass over every row needs to carry.
_KEPT = ("partition", "row", "first", "period", "placed", "label", "key", "row_key", "data_weight")

# Beyond about 30 non-events an event, more of them barely narrow a standard error.
_NON_EVENTS_PER_EVENT = 30
_FEWEST_NON_EVENTS = 20_000
_MOST_HELD_OUT = 20_000  # of each class
_FEWEST_GROUPS = 40


@dataclass(frozen=True)
class RowSet:
    """Some rows of a source, as one bit for each row."""

    bits: NDArray[np.uint8]
    starts: Ints  # the position of each partition's first row

    @classmethod
    def of(cls, chosen: Flags, partitions: Sequence[Partition]) -> Self:
        return cls(np.packbits(chosen, bitorder="little"), cls.starts_of(partitions))

    @staticmethod
    def starts_of(partitions: Sequence[Partition]) -> Ints:
        return np.cumsum([0, *(each.rows for each in partitions)])

    @staticmethod
    def positions(index: pl.DataFrame, starts: Ints) -> Ints:
        """Return where the rows of an index are in the source."""
        return np.asarray(starts[index["partition"].to_numpy()] + index["row"].to_numpy())

    def holds(self, index: pl.DataFrame) -> Flags:
        byte, bit = np.divmod(self.positions(index, self.starts), 8)
        return np.equal((self.bits[byte] >> bit) & 1, 1)


@dataclass(frozen=True)
class Splitter:
    """Puts each labelled row in one of the splits `names`.

    By default there is one split, of all the rows on which a saved model is measured.
    """

    config: SplitConfig = field(default_factory=lambda: SplitConfig(by="none"))
    names: tuple[str, ...] = ("evaluation",)
    seed: int = 0
    margin: int = 0  # the periods before validation whose labels reach into it
    first_validation_period: int = 0
    left_out: RowSet | None = None

    @classmethod
    def of(cls, pipeline: Pipeline, form: TimeFormat | None) -> Self:
        split, start = pipeline.split, 0
        if split.by == "time" and split.validation_from is not None:
            key = "split.validation_from"
            start = period_of(split.validation_from, pipeline.data.period, key, form)
        return cls(
            split, SPLITS, pipeline.seed, pipeline.data.periods_ahead + (split.gap or 0), start
        )

    def assign(self, index: pl.DataFrame) -> NDArray[np.int8]:
        """Return each row's position in `names`, or NEITHER."""
        split = np.zeros(index.height, np.int8)
        if self.config.by == "entity":
            chance = uniform(index["key"].to_numpy(), self.seed, Draw.SPLIT)
            split[chance >= self.config.train_fraction] = VALIDATION
        elif self.config.by == "column":
            split[index["validation"].to_numpy()] = VALIDATION
        elif self.config.by == "time":
            period = index["period"].to_numpy()
            # A training label must not depend on what happens in the validation periods.
            split[period >= self.first_validation_period - self.margin] = NEITHER
            split[period >= self.first_validation_period] = VALIDATION
        split[index["label"].to_numpy() < 0] = NEITHER
        if self.left_out:
            split[self.left_out.holds(index)] = NEITHER
        return split

    def labelled(self, _: int, index: pl.DataFrame) -> pl.DataFrame:
        """Choose the rows of every split. This is a mask for `read_blocks`."""
        split = self.assign(index)
        return index.select(
            *_kept(index), "age", "inside", "ended", split=split, chosen=split != NEITHER
        )

    def training(self, _: int, index: pl.DataFrame) -> pl.DataFrame:
        """Choose the training rows. This is a mask for `read_blocks`."""
        return index.select(*_kept(index), chosen=self.assign(index) == TRAIN)


def with_waits(index: pl.DataFrame) -> pl.DataFrame:
    """Add `wait`, the periods until the entity's next event in any split, or -1 if it has none."""
    first, period, ahead = (index[n].to_numpy() for n in ("first", "period", "periods_to_outcome"))
    wait = waits(first, period, index["outcome"].to_numpy() == Ending.EVENT, ahead)
    return index.with_columns(wait=wait.astype(np.int32))


def _kept(index: pl.DataFrame) -> list[str]:
    return [name for name in _KEPT if name in index]


@dataclass(frozen=True)
class TrainingPanel:
    """All the training rows, from which a sample was drawn."""

    panel: Panel
    splitter: Splitter


@dataclass(frozen=True)
class SplitCounts:
    """The rows and events of the two splits, and the rows of neither by their reason."""

    rows: tuple[int, int]
    events: tuple[int, int]
    excluded: dict[str, int]
    excluded_events: dict[str, int]  # of those rows, the ones that would be labelled 1
    clusters: tuple[int, int]  # in training, and those with rows in both splits

    @property
    def non_events(self) -> int:
        return self.rows[0] - self.events[0]

    def rate(self, chosen: float | None) -> float:
        """Return the share of training non-events to keep: the pipeline's, or else enough."""
        wanted = max(_FEWEST_NON_EVENTS, _NON_EVENTS_PER_EVENT * self.events[0])
        return chosen or min(1.0, float(f"{wanted / self.non_events:.2g}"))

    def held_out_shares(self) -> tuple[float, float]:
        """Return the shares of the validation non-events and events that measure a guide."""
        counts = self.rows[1] - self.events[1], self.events[1]
        non_events, events = (min(1.0, _MOST_HELD_OUT / max(count, 1)) for count in counts)
        return non_events, events

    def findings(self, config: SplitConfig) -> Iterator[Finding]:
        if config.by != "none" and not self.rows[1]:
            message = "No labelled row falls in validation, so the tables cover training alone."
            yield Finding("no_validation", message)
        if self.rows[1] and not self.events[1]:
            message = "The validation rows hold no event, so their AUC and lift are null."
            yield Finding("no_events", message)
        groups, divided = self.clusters
        if config.group and groups < _FEWEST_GROUPS:
            message = (
                f'split.group: training has only {groups} values of "{config.group}", too few for '
                "clustered standard errors and intervals to be trusted. Use a finer group."
            )
            yield Finding("few_groups", message)
        if divided and config.by == "column":
            message = (
                f'split.group: {divided:,} values of "{config.group}" have rows on both sides of '
                f'split.column "{config.column}", which flatters validation. Recode that column, '
                'or use split.by = "entity". If a group may be on both sides, remove split.group.'
            )
            yield Finding("divided_groups", message)


def count_splits(engine: Engine, index: Index, splitter: Splitter) -> SplitCounts:
    """Count the rows of each split, and refuse training rows that hold nothing to learn."""
    work = partial(_count, splitter, index.labels)
    cells, *clusters = engine.sum(work, index.blocks, "Counting")
    gap, train, validation = cells.tolist()
    excluded = index.summary().excluded | {"straddles_split": sum(gap)}
    lost = dict(index.counts.excluded_events) | {"straddles_split": gap[1]}
    splits = SplitCounts(
        (sum(train), sum(validation)),
        (train[1], validation[1]),
        excluded,
        lost,
        (clusters[0], clusters[1]),
    )
    if not splits.events[0] or not splits.non_events:
        raise DataError(
            f"The {splits.rows[0]:,} training rows hold "
            f"{'only events' if splits.events[0] else 'no events'} (validation has "
            f"{splits.events[1]:,} events in {splits.rows[1]:,} rows; {dropped(excluded)}). "
            "Check data.event, data.horizon, data.period, data.population, "
            f"{'data.exit, ' * ('after_exit' in excluded)}"
            f"{'data.weight, ' * ('zero_weight' in excluded)}data.start, data.end and [split]."
        )
    return splits


def dropped(excluded: Mapping[str, int]) -> str:
    """List the rows that have no label by their reason, for a message."""
    counts = ", ".join(f"{why}: {count:,}" for why, count in excluded.items() if count)
    return f"dropped rows: {counts or 'none'}"


def _count(splitter: Splitter, labels: LabelRule, block: str) -> tuple[Ints, int, int]:
    index = labels.labelled(exchange.load(block))
    label = index["label"].to_numpy()
    split = splitter.assign(index)
    cells = np.bincount((2 * (split - NEITHER) + label)[label >= 0], minlength=6).reshape(3, 2)
    if splitter.config.group is None:
        return cells, 0, 0
    train, validation = (
        index["key"].filter(split == side).unique() for side in (TRAIN, VALIDATION)
    )
    return cells, len(train), int(train.is_in(validation.implode()).sum())
