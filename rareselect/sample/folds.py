"""Divide the training clusters into folds, so that a fit can be repeated without each."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rareselect.stats.arrays import Flags
from rareselect.stats.hashing import Draw, uniform


@dataclass(frozen=True)
class Fold:
    """The `number`-th of `count` folds, from 1. A seeded hash of the cluster decides."""

    number: int
    count: int
    seed: int

    def holds(self, index: pl.DataFrame) -> Flags:
        """Return whether each row's cluster is in the fold."""
        chance = uniform(index["key"].to_numpy(), self.seed, Draw.FOLDS)
        return np.equal(np.floor(chance * self.count), self.number - 1)
