"""Find the periods that the data lacks, within the reach of a lag or a window.

An entity's own gap is ordinary, and the model was fitted to rows that had one. When a whole period
is absent, every entity looks as if it had a gap, and its risk comes out wrong.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rareselect.model.records import Frozen
from rareselect.panel.summary import DataSummary
from rareselect.panel.timeline import Timeline, reduce_windows
from rareselect.stats.arrays import Flags, Ints

THIN = 0.5  # A period with under this share of a later period's entities is only partly loaded.
_USUAL = 0.85  # Gaps are usual if more than the remaining share of training's periods had them.


@dataclass(frozen=True)
class PeriodCounts:
    """The periods that the data has, in order, and the number of entities in each."""

    first: int  # the first period that is no stray
    periods: tuple[int, ...]
    entities: tuple[int, ...]

    @classmethod
    def of(cls, summary: DataSummary) -> Self:
        lines = summary.periods
        return cls(summary.first_period, tuple(lines["period"]), tuple(lines["entities"]))

    def absent(self, newest: int, oldest: int) -> Ints:
        """For each period, count the absent ones from `oldest` to `newest` periods before it.

        If none is absent but some are only partly loaded, the count is 1.
        """
        periods, entities = np.array(self.periods, np.int64), np.array(self.entities, float)
        start = np.searchsorted(periods, periods - oldest)
        stop = np.searchsorted(periods, periods - newest, side="right")
        fewest = reduce_windows(np.fmin, entities, start, np.maximum(stop - 1, start))
        return np.maximum(oldest - newest + 1 - (stop - start), fewest < THIN * entities)


class Lookback(Frozen):
    """The periods from `oldest` to `newest` before a row, which a lag or a window reads.

    `usually_absent` of them may be absent, as weekends are from data on business days.
    """

    newest: int
    oldest: int
    usually_absent: int = 0

    @classmethod
    def measured(cls, newest: int, oldest: int, counts: PeriodCounts, last: int) -> Self:
        """Measure the gaps that were usual in the training data, up to the period `last`."""
        periods = np.array(counts.periods)
        absent = counts.absent(newest, oldest)[
            (periods >= counts.first + oldest) & (periods <= last)
        ]
        usual = np.quantile(absent, _USUAL, method="lower") if len(absent) else 0
        return cls(newest=newest, oldest=oldest, usually_absent=int(usual))

    @property
    def length(self) -> int:
        return self.oldest - self.newest + 1

    def lacks(self, counts: PeriodCounts, timeline: Timeline, rows: Ints, period: Ints) -> Flags:
        """Mark the rows that lack some of these periods because the whole data lacks them."""
        is_unusual = counts.absent(self.newest, self.oldest) > self.usually_absent
        if not is_unusual.any():
            return np.zeros(len(rows), bool)
        lacking = np.isin(period, np.array(counts.periods)[is_unusual])
        start, stop = timeline.between(rows[lacking], self.newest, self.oldest)
        lacking[lacking] = stop - start < self.length
        return lacking
