"""Bring the tables of a folder of a released format up to the current one, as it is opened."""

from collections.abc import Callable, Mapping

import polars as pl

from rareselect.model.baseline import aucs_of, cutoffs_of
from rareselect.model.model import Model

_ENTITIES, _OBSERVED = ("entities", "event_entities"), ("observed_lower", "observed_upper")
_TOPS = [f"{split}_captured_top_{k}" for split in ("train", "validation") for k in (1, 5, 10)]
_NOT_IN_FORMAT_2: dict[str, tuple[str, ...]] = {
    "frontier": ("characteristics", *_TOPS),
    "lift": ("cutoff",),
    "periods": (*_OBSERVED, "auc_lower", "auc_upper"),
}
_NOT_IN_FORMAT_1 = {
    "metrics": ("gini", "ks", "auc_within_periods", *_ENTITIES),
    "lift": ("tied_rows", "events_lower", "events_upper"),
    "calibration": ("event_entities", *_OBSERVED),
    "risk": (*_ENTITIES, *_OBSERVED),
    "scorecard": ("scaled_points",),
    "terms": ("forced",),
}


def migrated_tables(version: int, tables: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Return the tables by name, with nulls in the columns that their format lacked."""
    formats = [_NOT_IN_FORMAT_1, _NOT_IN_FORMAT_2][version - 1 :]
    return {
        name: table.with_columns(
            **{column: None for each in formats for column in each.get(name, ())}
        )
        for name, table in tables.items()
    }


def migrated_model(version: int, model: Model, table: Callable[[str], pl.DataFrame]) -> Model:
    """Return the model with its AUCs and cut-offs, which earlier formats kept only in tables."""
    if version > 2:
        return model
    cutoffs = {"cutoffs": cutoffs_of(table("costs"))} if version == 1 else {}
    found = {"aucs": aucs_of(table("metrics")), **cutoffs}
    return model.with_baseline(model.baseline.model_copy(update=found))
