"""A bounded part of the sample, for the steps that need their rows in one place."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rareselect.sample.parts import Sample
from rareselect.stats.arrays import Floats
from rareselect.stats.hashing import Draw, uniform


@dataclass(frozen=True)
class Thinning:
    """The shares of sampled non-events and events to keep. A small sample is kept whole."""

    shares: tuple[float, float]
    seed: int

    @classmethod
    def to(cls, most_rows: int, sample: Sample, seed: int) -> Self:
        non_events = sample.rows - sample.events
        events = min(sample.events, max(most_rows // 2, most_rows - non_events))
        return cls((min(1.0, (most_rows - events) / non_events), events / sample.events), seed)

    def weights(self, index: pl.DataFrame) -> Floats:
        """Each row's weight after thinning; 0 for the rows that are left out."""
        share = np.where(index["label"].to_numpy() == 1, self.shares[1], self.shares[0])
        kept = uniform(index["row_key"].to_numpy(), self.seed, Draw.THINNING) < share
        return index["weight"].to_numpy() * kept / share
