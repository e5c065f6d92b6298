"""The lines of a table that has one for each segment of each split, and the sums for each line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from rareselect.evaluation.tally import weights_of
from rareselect.model.other_columns import Segmentation
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.intervals import cluster_sums
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.weights import weighted_counts


@dataclass(frozen=True)
class Flagging:
    """A model flags the rows above `cut`, and this `share` of those at it."""

    cut: float = 0.0
    share: float = 0.0


@dataclass(frozen=True)
class Lines:
    """The lines of a table: one for each split, or for each segment of each split."""

    splits: tuple[str, ...]
    is_weighted: bool
    field: str | None = None
    segmentation: Segmentation | None = None

    @property
    def width(self) -> int:
        return len(self.segmentation.names) if self.segmentation else 1

    def __len__(self) -> int:
        return len(self.splits) * self.width

    def of(self, rows: pl.DataFrame) -> Ints:
        split = rows["cell"].to_numpy().astype(np.int64) // 2
        return split * self.width + (rows[self.field].to_numpy() if self.field else 0)

    def table(self, names: Mapping[str, str], figures: Mapping[str, Floats | Ints]) -> pl.DataFrame:
        labels = {name: [text] * len(self) for name, text in names.items()}
        labels["split"] = [split for split in self.splits for _ in range(self.width)]
        if self.segmentation:
            labels["column"] = [self.segmentation.column] * len(self)
            labels["value"] = self.segmentation.names * len(self.splits)
        table = pl.DataFrame({**labels, **figures}).fill_nan(None)
        return table if self.is_weighted else table.cast({"rows": pl.Int64, "events": pl.Int64})


def flagged_rows(name: str, flagging: Sequence[Flagging], rows: pl.DataFrame) -> Floats:
    """Return 1 for each row that the predictor flags, and a share for one that ties at the cut."""
    score, split = rows[name].to_numpy(), rows["cell"].to_numpy() // 2
    cut, at_cut = np.array([(each.cut, each.share) for each in flagging])[split].T
    return (score > cut) + (score == cut) * at_cut


def segment_sums(
    name: str,
    probability: StepFunction,
    flagging: Sequence[Flagging],
    lines: Lines,
    rows: pl.DataFrame,
) -> tuple[Floats, Floats, Floats]:
    """Return each line's `ClusterSums`, its sum of probabilities and its flagged rows."""
    cell, entity, cluster = (
        rows[n].to_numpy().astype(np.int64) for n in ("cell", "entity", "cluster")
    )
    line, weight = lines.of(rows), weights_of(rows)
    expected, flagged = (
        weighted_counts(line, values if weight is None else values * weight, len(lines))
        for values in (probability(rows[name].to_numpy()), flagged_rows(name, flagging, rows))
    )
    return cluster_sums(line, len(lines), cell % 2, entity, cluster, weight), expected, flagged
