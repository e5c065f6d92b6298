"""What a model remembers of its training rows, so that new data can be compared with them."""

import polars as pl
from pydantic import Field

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


class KnownAuc(Frozen):
    """How well a predictor ranked the rows of one period in its run, and the 95% lower limit."""

    auc: float
    lower: float

    @property
    def limit(self) -> float:
        """The AUC with a fifth of the Gini lost. If `lower` is less, up to half may be lost."""
        gain = self.auc - 0.5
        return round(min(0.5 + 0.8 * gain, max(self.lower, 0.5 + 0.5 * gain)), 3)


class Baseline(Frozen):
    """Measurements of a finished model on its training rows. None of them changes a score."""

    references: tuple[Reference, ...] = ()
    population_share: PopulationShare | None = None
    cutoffs: tuple[Cutoff, ...] = ()
    fitted_rows: FittedRows | None = None
    calibrated_rows: FittedRows | None = None  # those to which `recalibrate` fitted probabilities
    aucs: dict[str, KnownAuc] = Field(default_factory=dict)  # by predictor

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


def aucs_of(metrics: pl.DataFrame) -> dict[str, KnownAuc]:
    """Return each predictor's lowest AUC in metrics.parquet, overall or within periods."""
    known = dict[str, KnownAuc]()
    for line in metrics.drop_nulls("auc").iter_rows(named=True):
        auc = min(line["auc"], line.get("auc_within_periods") or 1)
        lower = auc - line["auc"] + (line["auc_lower"] or 0)
        if line["model"] not in known or auc < known[line["model"]].auc:
            known[line["model"]] = KnownAuc(auc=auc, lower=lower)
    return known
