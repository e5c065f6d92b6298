"""Save what grades need of each scored row: its label, and how its follow-up ends.

A term structure also uses the recent rows, which have no label because their horizon passes the
end of the data. They are `spare` rows of a block, and are followed for as long as they can be.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.config.calibration import CalibrationConfig
from rareselect.evaluation.clusters import BlockClusters
from rareselect.evaluation.tally import GROUPS
from rareselect.features.compute import Calculator
from rareselect.model.model import Model
from rareselect.panel.blocks import Mask, Panel, PendingBlock
from rareselect.panel.labels import Ending, LabelRule
from rareselect.panel.timeline import WHOLE_HISTORY, Block
from rareselect.runtime import exchange
from rareselect.sample.split import NEITHER, TRAIN, VALIDATION, Splitter
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.term_structure import CENSORED, EVENT, EXIT


@dataclass(frozen=True)
class Follower:
    """Follows the rows of each split to their event or exit, for at most `longest` periods."""

    splitter: Splitter
    labels: LabelRule
    longest: int

    def mask(self, number: int, index: pl.DataFrame) -> pl.DataFrame:
        """Choose the labelled rows, and bring the others that are followed as spare rows."""
        marks = self.splitter.labelled(number, index).hstack(self.follow(index))
        return marks.with_columns(spare=(pl.col("side") != NEITHER) & ~pl.col("chosen"))

    def follow(self, index: pl.DataFrame) -> pl.DataFrame:
        """Return each row's `side` of the split, its `ending`, and how far `ahead` that is.

        A row is censored at its first period whose outcome is unknown. A training row is also
        censored before any outcome that validation will judge the model on.
        """
        outcome, side = index["outcome"].to_numpy(), self._sides(index)
        ahead = index["periods_to_outcome"].to_numpy().astype(np.int64)
        limit = self.labels.last_known - index["period"].to_numpy().clip(min=-(2**61))
        limit = np.where(side == TRAIN, np.minimum(limit, self._training_limit(index)), limit)
        limit = np.minimum(limit, self.longest)
        if "in_sight" in index:
            limit = np.minimum(limit, index["in_sight"].to_numpy())
        if "exited" not in index:  # an entity exits when its next row is overdue
            ahead += (outcome == Ending.EXIT) * (self.labels.overdue - 1)
        ending = np.select(
            [ahead > limit, outcome == Ending.EVENT, outcome == Ending.EXIT],
            [CENSORED, EVENT, EXIT],
            CENSORED,
        )
        ahead = np.where(ending == CENSORED, limit, ahead).clip(min=0)
        return pl.DataFrame(
            {
                "side": np.where(
                    (outcome != Ending.EXCLUDED) & (ahead > 0), side, np.int8(NEITHER)
                ),
                "ending": ending.astype(np.int8),
                "ahead": ahead.astype(np.int32),
                "own_weight": _own_weights(index),
            }
        )

    def _sides(self, index: pl.DataFrame) -> NDArray[np.int8]:
        """Return the split of each row, as if all of them had labels."""
        return replace(self.splitter, margin=0).assign(index.with_columns(label=0))

    def _training_limit(self, index: pl.DataFrame) -> Ints | int:
        """Return for how many periods a training row may be followed."""
        splitter, horizon, period = self.splitter, self.labels.horizon, index["period"].to_numpy()
        if splitter.config.by == "time":  # as far as the last training label reads
            last = splitter.first_validation_period - splitter.margin - 1 + horizon
            return np.asarray(last - period.clip(min=-(2**61)))
        if splitter.config.by != "column":
            return WHOLE_HISTORY
        is_held_out, rows = index["validation"].to_numpy() == VALIDATION, np.arange(index.height)
        is_stop = is_held_out | np.roll(index["first"].to_numpy(), -1)
        stop = np.minimum.accumulate(np.where(is_stop, rows, index.height)[::-1])[::-1]
        return np.where(
            is_held_out[stop], np.maximum(period[stop] - period, horizon), WHOLE_HISTORY
        )


def _own_weights(index: pl.DataFrame) -> Floats:
    """Return the data's own weights. Censoring takes the place of the actuarial ones."""
    weight = index["data_weight"].to_numpy() if "data_weight" in index else np.ones(index.height)
    return weight / index["seen_weight"].to_numpy() if "seen_weight" in index else weight


def followed_rows(
    model: Model, splitter: Splitter, panel: Panel, grading: CalibrationConfig | None
) -> Mask:
    """Return the mask of an evaluation. It follows the rows if there are horizons, or will be."""
    horizons = grading.horizons if grading else ()
    longest = max(*horizons, model.data.outcome.horizon) if horizons else _longest_horizon(model)
    assert panel.labels, "an evaluation's panel is labelled"
    return Follower(splitter, panel.labels, longest).mask if longest else splitter.labelled


def _longest_horizon(model: Model) -> int:
    """Return the longest of a model's further horizons, or 0 if it has none."""
    return max(model.grades.horizons, default=0) if model.grades else 0


def spare_scores(model: Model, block: Block, slice_rows: int) -> NDArray[Any] | None:
    """Return the lead predictor's scores of a block's spare rows, if it has any."""
    if "spare" not in block.index or not block.index["spare"].any():
        return None
    slices = Block(block.index.with_columns(chosen="spare"), block.raw).slices(slice_rows)
    return np.concatenate([model.lead.score_rows(Calculator(s, model.catalog)) for s in slices])


def save_graded(
    model: Model,
    pending: PendingBlock,
    block: Block,
    score: NDArray[Any],
    spare_score: NDArray[Any] | None = None,
) -> str:
    """Save the lead predictor's scores of a block's chosen and spare rows, and return the file.

    If the block's mask did not split or follow the rows, they are all of one split.
    """
    index = block.index
    if "side" not in index and (longest := _longest_horizon(model)):
        assert pending.labels, "a model with horizons has a panel"
        index = index.hstack(Follower(Splitter(), pending.labels, longest).follow(index))
    split = pl.col("split") if "split" in index else pl.lit(0, pl.Int8)
    has_label = pl.col("chosen") & (pl.col("label") >= 0)
    entity, cluster = BlockClusters.of(Block(index.with_columns(chosen=True), {}))
    columns = index.select(
        *(name for name in ("side", "ending", "ahead", "own_weight") if name in index),
        *([pl.col("data_weight").alias("weight")] if "data_weight" in index else []),
        cell=pl.when(has_label).then(2 * split + pl.col("label")).otherwise(-1).cast(pl.Int8),
        group=(pl.col("key") % GROUPS).cast(pl.UInt8),
        entity=entity.astype(np.uint32),
        cluster=cluster.astype(np.uint32),
    )
    parts = [columns.filter(index["chosen"]).with_columns(score=score)]
    if spare_score is not None:
        parts.append(columns.filter(index["spare"]).with_columns(score=spare_score))
    location = f"{pending.scratch}/graded-{pending.number}.arrow"
    exchange.save(location, pl.concat(parts))
    return location


class LabelledRows(NamedTuple):
    """The rows of a file that have a label. `weight` is None if they all count once."""

    score: Floats
    split: Ints
    label: Ints
    entity: Ints
    cluster: Ints
    weight: Floats | None

    @classmethod
    def load(cls, location: str, *, training: bool = False) -> Self:
        rows = exchange.load(location).drop("side", "ending", "ahead", "own_weight", strict=False)
        rows = rows.filter(pl.col("cell").is_between(0, 1 if training else 3))
        cell, entity, cluster = (
            rows[name].to_numpy().astype(np.int64) for name in ("cell", "entity", "cluster")
        )
        weight = rows["weight"].to_numpy() if "weight" in rows else None
        return cls(rows["score"].to_numpy() * 1.0, cell // 2, cell % 2, entity, cluster, weight)


class FollowedRows(NamedTuple):
    """The rows of a file that were followed for at least one period."""

    score: Floats
    side: Ints
    group: Ints
    ending: Ints
    ahead: Ints
    weight: Floats

    @classmethod
    def load(cls, location: str, *, training: bool = False) -> Self:
        names = ["side", "group", "ending", "ahead"]
        rows = exchange.load(location).select("score", *names, "own_weight")
        rows = rows.filter(pl.col("side").is_between(TRAIN, TRAIN if training else VALIDATION))
        side, group, ending, ahead = (rows[name].to_numpy().astype(np.int64) for name in names)
        score, weight = rows["score"].to_numpy() * 1.0, rows["own_weight"].to_numpy()
        return cls(score, side, group, ending, ahead, weight)

    def counts(self, line: Ints, lines: int, longest: int, weight: Floats | None) -> Floats:
        """Return the table of counts for each line, as stats/term_structure.py takes it."""
        ending = np.where(self.ahead > longest, CENSORED, self.ending)
        place = (line * 3 + ending) * (longest + 1) + np.minimum(self.ahead, longest)
        counts = np.bincount(place, weight, lines * 3 * (longest + 1))
        return counts.reshape(lines, 3, longest + 1).astype(float)
