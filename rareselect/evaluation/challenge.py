"""Settle what a model is challenged with: segments, protected groups and scores to beat."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from rareselect.config.evaluation import EvaluationConfig
from rareselect.errors import DataError
from rareselect.evaluation.segments import ordered_segments, save_values, text_segments
from rareselect.model.other_columns import OtherColumns, Segmentation, ordered_values
from rareselect.panel.blocks import Mask, Panel, PendingBlock, read_blocks
from rareselect.panel.timeline import Block
from rareselect.runtime import store
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.source.dataset import Source
from rareselect.source.values import Column, unnamed


@dataclass(frozen=True)
class Comparator:
    """A score that the models are compared with. Times `sign`, a higher one is riskier."""

    name: str
    column: Column
    sign: int = 1
    is_model: bool = False


@dataclass(frozen=True)
class Challenge:
    """Segments and protected groups, each with its column, and other scores. By default, none."""

    segments: tuple[tuple[Column, Segmentation], ...] = ()
    comparators: tuple[Comparator, ...] = ()
    protected: tuple[tuple[Column, Segmentation], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.segments or self.comparators or self.protected)

    @property
    def columns(self) -> list[str]:
        divided = [column.name for column, _ in (*self.segments, *self.protected)]
        return divided + [each.column.name for each in self.comparators]

    @property
    def pooled(self) -> tuple[Segmentation, ...]:
        """The divisions that depend on the data, which later evaluations reuse."""
        both = dict((*self.segments, *self.protected))
        return tuple(each for each in both.values() if each.is_pooled)

    def values(self, block: Block) -> dict[str, pl.Series]:
        """Return the segments and the other scores of a block's chosen rows, named by position."""
        found = {}
        for kind, divisions in (("segment", self.segments), ("protected", self.protected)):
            for k, (column, segmentation) in enumerate(divisions):
                segment = segmentation.segment_of(column, _chosen(block, column))
                found[f"{kind}{k}"] = pl.Series(segment.astype(np.uint8))
        for k, other in enumerate(self.comparators):
            score = other.sign * ordered_values(other.column, _chosen(block, other.column))
            found[f"against{k}"] = pl.Series(score, nan_to_null=True)
        return found


def plan_challenge(
    engine: Engine,
    source: Source,
    panel: Panel,
    labelled: Mask,
    config: EvaluationConfig,
    known: OtherColumns,
    scratch: str,
) -> Challenge:
    """Read the columns that `config` names, to find their segments and refuse unreadable values.

    A column is read as it is `known`. Where the run had to band or pool one, its segments stay.
    """
    if not config.columns:
        return Challenge()
    saved = {column.name: column for column in known.columns}
    columns = {name: saved.get(name) or source.column(name) for name in config.columns}
    columns = {n: replace(c, float32=c.float32 or n in source.float32) for n, c in columns.items()}
    comparators = tuple(
        Comparator(name, _as_score(columns[name]), 1 if sign == "+" else -1)
        for name, sign in config.compare.items()
    )
    as_text = {
        columns[name]: columns[name].kind in ("text", "boolean") or name in known.categorical
        for name in (*config.segments, *config.protected)
    }
    blocks = read_blocks(engine, replace(panel, nulls=None), config.columns, scratch, labelled, 0)
    ways = [
        Exchange(f"{scratch}/values-{k}", len(blocks), len(blocks)) for k in range(len(as_text))
    ]
    engine.map(
        partial(_read, as_text, comparators, ways), blocks, "Reading the evaluation's columns"
    )
    kept, divided = {each.column: each for each in known.segments if each.is_pooled}, {}
    for way, (column, is_text) in zip(ways, as_text.items(), strict=True):
        find = text_segments if is_text else ordered_segments
        divided[column.name] = column, kept.get(column.name) or find(engine, column, way)
    store.remove(scratch)
    segments, protected = (
        tuple(divided[name] for name in dict.fromkeys(names))
        for names in (config.segments, config.protected)
    )
    return Challenge(segments, comparators, protected)


def _as_score(column: Column) -> Column:
    return replace(column, kind="number", spelt=True) if column.kind == "text" else column


def _chosen(block: Block, column: Column) -> pl.Series:
    return unnamed(block.raw[column.name]).gather(block.rows)


def _read(
    as_text: Mapping[Column, bool],
    comparators: tuple[Comparator, ...],
    ways: list[Exchange],
    pending: PendingBlock,
) -> None:
    block = pending.load()
    try:
        Challenge(comparators=comparators).values(block)
    except DataError as error:
        raise DataError(f"evaluation.compare: {error}") from error
    for way, (column, is_text) in zip(ways, as_text.items(), strict=True):
        save_values(way, pending.number, column, _chosen(block, column), is_text)
