"""What a simulation may add to the usual book: a bad year, and a record of the payoffs."""

from dataclasses import dataclass

import polars as pl

from rareselect.stats.arrays import Floats

BAD_YEAR_ODDS = 2.0
WORST_REGION, WORST_REGION_ODDS = "west", 6.0


@dataclass(frozen=True)
class Scenario:
    """Neither choice takes a random draw, so the rows before a bad year stay as they were."""

    bad_year: int | None = None
    payoffs: bool = False  # whether the panel has `paid_off`

    def hazard(self, usual: Floats, next_year: int, region: pl.Series) -> Floats:
        """Return the chances of bankruptcy in a month of `next_year`, given the usual ones."""
        if next_year != self.bad_year:
            return usual
        is_worst = (region == WORST_REGION).to_numpy()
        raised: Floats = usual * (BAD_YEAR_ODDS + is_worst * (WORST_REGION_ODDS - BAD_YEAR_ODDS))
        return raised / (raised + 1 - usual)


USUAL = Scenario()
