"""The tables of an evaluation and of a run. Each field that holds a frame is a Parquet file."""

from dataclasses import dataclass
from typing import Any, get_type_hints

import polars as pl

from rareselect.model.model import Model


@dataclass(frozen=True, repr=False, eq=False)
class EvaluationResults:
    """The tables that measure a model, with their manifest. One that may be None is optional."""

    manifest: dict[str, Any]
    lift: pl.DataFrame
    calibration: pl.DataFrame
    metrics: pl.DataFrame
    costs: pl.DataFrame
    periods: pl.DataFrame
    scorecard: pl.DataFrame
    risk: pl.DataFrame
    characteristics: pl.DataFrame | None
    grades: pl.DataFrame | None
    term_structure: pl.DataFrame | None
    data_periods: pl.DataFrame | None
    data_nulls: pl.DataFrame | None
    segments: pl.DataFrame | None
    comparisons: pl.DataFrame | None
    segment_comparisons: pl.DataFrame | None
    fairness: pl.DataFrame | None
    folds: pl.DataFrame | None
    _model: Model
    _location: str | None  # the folder, if the results were saved
    _files: dict[str, bytes]  # large Parquet files, which are decoded only when they are used


@dataclass(frozen=True, repr=False, eq=False)
class RunResults(EvaluationResults):
    """An evaluation, and the tables that describe how its model was fitted."""

    terms: pl.DataFrame
    steps: pl.DataFrame
    frontier: pl.DataFrame
    recalibration: pl.DataFrame | None


def table_names(kind: type[EvaluationResults]) -> dict[str, bool]:
    """Name the tables of a kind of results, and say of each whether it is required."""
    hints = get_type_hints(kind)
    tables = (name for name, hint in hints.items() if hint in (pl.DataFrame, pl.DataFrame | None))
    return {name: hints[name] is pl.DataFrame for name in tables}


def model_of(results: EvaluationResults) -> Model:
    """Return the model, which is a private field because the results are public."""
    return results._model
