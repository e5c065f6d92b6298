"""Count the entities in each line of the tables, and take the sums that its interval needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.evaluation.tables import BANDS, band_of, observed_limits
from rareselect.model.model import Model
from rareselect.model.totals import add_counts, count_totals
from rareselect.panel.timeline import Block
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.intervals import ClusterSums, cluster_sums
from rareselect.stats.ranking import cell_of


class BlockClusters(NamedTuple):
    """The numbers of the entity and of the cluster of each of a block's chosen rows."""

    entity: Ints
    cluster: Ints

    @classmethod
    def of(cls, block: Block) -> Self:
        rows = block.rows
        return cls(np.cumsum(block.index["first"].to_numpy())[rows], block.clusters[rows])


@dataclass(frozen=True)
class EntityCounts:
    """The `ClusterSums` of each split, of each model's bands, and of the card's totals."""

    by_split: Floats  # (fields, splits)
    by_band: dict[str, Floats]  # (fields, splits, bands)
    by_total: pl.DataFrame  # of the first split

    @classmethod
    def total(cls, blocks: Sequence[Self]) -> Self:
        return cls(
            np.sum([each.by_split for each in blocks], axis=0),
            {n: np.sum([each.by_band[n] for each in blocks], axis=0) for n in blocks[0].by_band},
            add_counts(each.by_total for each in blocks),
        )

    @property
    def splits(self) -> ClusterSums:
        return ClusterSums(*self.by_split)

    def bands(self, model: str, split: int) -> ClusterSums:
        return ClusterSums(*self.by_band[model][:, split])

    def totals(self) -> tuple[pl.Series, ClusterSums]:
        points, *sums = self.by_total.filter(pl.col("rows") > 0)
        return points, ClusterSums(*(each.to_numpy() for each in sums))


def split_limits(sums: ClusterSums, whole: ClusterSums, width: int) -> dict[str, Floats]:
    """Return the limits of the observed rates, in a table with `width` lines for each split."""
    split = np.arange(len(sums.rows)) // width
    unseen = np.array([whole.unseen_weights(each) for each in split.tolist()]).T
    return observed_limits(sums, whole.event_run[split], unseen)


def count_entities(
    model: Model,
    owners: BlockClusters,
    cell: NDArray[np.int8],
    scores: pl.DataFrame,
    weight: Floats | None,
) -> EntityCounts:
    """Count one block's rows. `cell` is 2 * split + label."""
    split, label, by_band = (cell // 2).astype(np.int64), (cell % 2).astype(np.int64), {}
    for name, probability in model.calibrations.items():
        step = cell_of(scores[name].to_numpy(), np.array(probability.cuts))
        line = split * BANDS + band_of(np.array(probability.values))[step]
        by_band[name] = cluster_sums(line, 2 * BANDS, label, *owners, weight).reshape(-1, 2, BANDS)
    first = np.flatnonzero(split == 0) if model.scorecard else np.zeros(0, np.int64)
    totals = scores["scorecard"].to_numpy()[first] if model.scorecard else first
    counts = count_totals(totals, np.zeros(len(first), np.int8))
    # Totals may have been rounded, so a line ends at the highest total that it holds.
    ends = np.sort(totals)[np.cumsum(counts["0"].to_numpy()) - 1]
    line = cell_of(totals, np.nextafter(ends, np.inf))
    mass = None if weight is None else weight[first]
    sums = cluster_sums(
        line, len(ends), label[first], owners.entity[first], owners.cluster[first], mass
    )
    by_total = counts.select("points").with_columns(
        **dict(zip(ClusterSums._fields, sums, strict=True))
    )
    return EntityCounts(cluster_sums(split, 2, label, *owners, weight), by_band, by_total)
