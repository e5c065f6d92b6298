"""What a model remembers of its training rows, so that new data can be compared with them."""

import polars as pl

from rareselect.model.fitted_rows import FittedRows
from rareselect.model.population import PopulationShare
from rareselect.model.records import Frozen
from rareselect.model.references import Reference


class Cutoff(Frozen):
    """The cut-off on a score that cost least on the training rows. None flags no row."""

    model: str
    miss_cost: float
    cutoff: float | None
    train_cost: float


class Baseline(Frozen):
    """Measurements of a finished model on its training rows. None of them changes a score."""

    references: tuple[Reference, ...] = ()
    population_share: PopulationShare | None = None
    cutoffs: tuple[Cutoff, ...] = ()
    fitted_rows: FittedRows | None = None

    @property
    def filled_columns(self) -> set[str]:
        """The columns that had a value in most of the rows of every period of training."""
        return {
            name
            for each in self.references
            if each.kind == "nulls" and each.strata.cycle == 1 and not each.follows_time
            if each.usual and each.usual[1] < 0.5
            for name in each.features
        }


def cutoffs_of(costs: pl.DataFrame) -> tuple[Cutoff, ...]:
    """Return the cut-offs that costs.parquet lists."""
    lines = costs.select(*Cutoff.model_fields).iter_rows(named=True)
    return tuple(Cutoff(**line) for line in lines)
