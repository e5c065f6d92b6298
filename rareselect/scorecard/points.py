"""The whole numbers that a rule may be worth."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from rareselect.stats.arrays import Ints

_ONE_DIGIT = (*range(1, 10), *range(10, 101, 10))
_TRIAL_SIZES = 10


@dataclass(frozen=True)
class PointSet:
    """Zero, and plus or minus each allowed size.

    Attributes:
        largest: The largest size.
        listed: Every allowed value in ascending order, or None if all up to `largest` are.
    """

    largest: int
    listed: Ints | None

    @classmethod
    def parse(cls, points: int | tuple[int, ...] | Literal["one_digit"]) -> Self:
        """Read the `scorecard.points` key."""
        if isinstance(points, int):
            return cls(points, None)
        sizes = np.array(_ONE_DIGIT if points == "one_digit" else points, dtype=np.int64)
        return cls(int(sizes.max()), np.unique(np.r_[-sizes, 0, sizes]))

    def nearest(self, values: NDArray[Any]) -> Ints:
        """Round to allowed values."""
        if self.listed is None:
            return np.rint(values).clip(-self.largest, self.largest).astype(np.int64)
        return self.listed[np.searchsorted((self.listed[1:] + self.listed[:-1]) / 2, values)]

    def step(self, values: Ints, steps: Ints | int) -> Ints:
        """Move allowed values up or down the set, stopping at its ends."""
        if self.listed is None:
            return (values + steps).clip(-self.largest, self.largest)
        return self.listed.take(np.searchsorted(self.listed, values) + steps, mode="clip")

    def trial_values(self) -> Ints:
        """Return non-zero values of both signs that span the set: all of them, if it is small."""
        if self.largest <= _TRIAL_SIZES:
            sizes = self.nearest(np.arange(1, self.largest + 1))
        else:
            sizes = self.nearest(np.geomspace(1, self.largest, _TRIAL_SIZES))
        return np.setdiff1d(np.r_[-sizes, sizes], [0])
