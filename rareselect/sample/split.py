"""Which labelled rows train the models, and which validate them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.config.sections import Pipeline, SplitConfig
from rareselect.panel.periods import TimeFormat, period_of
from rareselect.stats.hashing import Draw, uniform

SPLITS = ("train", "validation")
TRAIN, VALIDATION, NEITHER = 0, 1, -1


@dataclass(frozen=True)
class Splitter:
    config: SplitConfig
    seed: int
    horizon: int
    first_validation_period: int

    @classmethod
    def of(cls, pipeline: Pipeline, form: TimeFormat | None) -> Self:
        split, start = pipeline.split, 0
        if split.by == "time" and split.validation_from is not None:
            key = "split.validation_from"
            start = period_of(split.validation_from, pipeline.data.period, key, form)
        return cls(split, pipeline.seed, pipeline.data.periods_ahead, start)

    def assign(self, index: pl.DataFrame) -> NDArray[np.int8]:
        """Return TRAIN, VALIDATION or NEITHER for each row of the index."""
        split = np.zeros(index.height, np.int8)
        if self.config.by == "entity":
            chance = uniform(index["key"].to_numpy(), self.seed, Draw.SPLIT)
            split[chance >= self.config.train_fraction] = VALIDATION
        elif self.config.by == "column":
            split[index["validation"].to_numpy()] = VALIDATION
        elif self.config.by == "time":
            period = index["period"].to_numpy()
            # A training label must not depend on what happens in the validation periods.
            split[period >= self.first_validation_period - self.horizon] = NEITHER
            split[period >= self.first_validation_period] = VALIDATION
        split[index["label"].to_numpy() < 0] = NEITHER
        return split
