"""Write a run that has its parent's scores, and new probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import polars as pl

from rareselect.config.load import Overrides, load_compute, load_settings
from rareselect.errors import DataError, Finding, PipelineError, listed_findings
from rareselect.evaluation.results import RunResults, model_of
from rareselect.model.fitted_rows import EventSketch, FittedRows
from rareselect.monitoring.recalibration import (
    Cells,
    Recalibrated,
    count_cells,
    fitted_to_outcomes,
    lack_of_outcomes,
    moved_to_rate,
    outcome_fits,
)
from rareselect.panel.blocks import Panel
from rareselect.panel.index import Index
from rareselect.panel.rows import WHOLE, Bounds
from rareselect.report.wording import period_text
from rareselect.runs.evaluate import labelled_rows, measure_rows, open_labelled
from rareselect.runs.fitted_rows import labelled_periods
from rareselect.runs.folder import (
    RUN_LAYOUT,
    SAMPLE,
    finish,
    manifest_of,
    require_replaceable,
    save,
)
from rareselect.runs.judged_rows import labelled_events
from rareselect.runs.new_data import NewData
from rareselect.runs.output import Output
from rareselect.runs.restate import restated_tables, saved_cells
from rareselect.runtime import store
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import open_data
from rareselect.source.files import without_credentials
from rareselect.stats.intervals import ClusterSums
from rareselect.stats.recalibration import Refit

AnyRun = TypeVar("AnyRun", bound=RunResults)
_OF_THE_FIT = "terms", "steps", "frontier", "folds"  # tables that no recalibration changes
_LEVEL_ONLY = "So only the level of the probabilities is moved."
_LAYOUT = replace(RUN_LAYOUT, keeps_work=False)


@dataclass(frozen=True)
class Request:
    """What to recalibrate to: the labelled rows of `data`, a mean `rate`, or both."""

    data: Any
    rate: float | None
    output: str | None
    overrides: Overrides
    bounds: Bounds
    joins: Mapping[str, Any]

    def __post_init__(self) -> None:
        rate = self.rate
        if rate is not None and not (isinstance(rate, Real) and 1e-9 <= rate <= 1 - 1e-9):
            raise PipelineError(
                "--rate (rate) takes a probability above 0 and below 1, such as 0.02 for 2%, and "
                f"got {rate!r}."
            )
        if self.data is None and rate is None:
            raise PipelineError("recalibrate needs labelled data, or a mean probability in --rate.")
        if self.data is None and (self.bounds != WHOLE or self.joins):
            raise PipelineError("--start, --end and --join apply to the data, and none was given.")


def recalibrate_run(parent: AnyRun, request: Request) -> AnyRun:
    """Return the recalibrated run, and publish it if the request has an output folder."""
    model, output = model_of(parent), request.output
    if output is not None:
        earlier = model.recalibration.ancestors if model.recalibration else ()
        require_replaceable(output, [*earlier, model.model_id])
    if request.rate is None:
        return _to_outcomes(parent, request)
    if request.data is not None:
        return _to_rate(parent, request, float(request.rate))
    load_compute(request.overrides)  # none is needed, but a mistake in them is still refused
    made = moved_to_rate(model, saved_cells(parent), float(request.rate))
    basis = parent.manifest.get("recalibration") or {"rows": "training", "periods": None}
    manifest = _manifest(parent, made, listed_findings([]), basis | {"refitted": False})
    tables: dict[str, Any] = restated_tables(parent, made) | {"recalibration": made.table}
    files = {SAMPLE: parent._files[SAMPLE]}
    child = replace(
        parent, manifest=manifest, _model=made.model, _location=None, _files=files, **tables
    )
    return child if output is None else save(child, output)


def _to_outcomes(parent: AnyRun, request: Request) -> AnyRun:
    """Refit the probabilities to every labelled row, and measure the new model on those rows."""
    model, (config, compute) = model_of(parent), load_settings(request.overrides)
    source, bounds = open_data(request.data), replace(request.bounds, latest_is_labelled=True)
    new, config, spec = open_labelled(model, source, bounds, request.joins, config)
    with new.indexed(spec, request.output, _LAYOUT, compute) as (engine, folder, index, panel):
        labelled_rows(panel, index.summary())
        cells, sums = _count_outcomes(engine, new, panel, folder)
        made = _with_calibrated_rows(engine, index, fitted_to_outcomes(model, cells, sums))
        new = replace(new, model=made.model.with_float32(new.source.float32))
        config = config.model_copy(update={"include_fitted": True})
        tables, entries = measure_rows(engine, new, config, index, panel, folder)
        tables |= {n: table for n in _OF_THE_FIT if (table := getattr(parent, n)) is not None}
        basis = _basis("labelled", new, tables["periods"]["period"], is_refitted=True)
        return _finish(parent, folder, made, _manifest(parent, made, entries, basis), tables)


def _to_rate(parent: AnyRun, request: Request, rate: float) -> AnyRun:
    """Give the rows at risk a mean probability. Any outcomes give the slope and the shape."""
    model, compute = model_of(parent), load_compute(request.overrides)
    new = NewData.of(model, open_data(request.data), request.bounds, request.joins)
    try:
        spec = new.clustered(new.weighted(new.labelled()))
    except DataError as error:
        needed = *model.data.outcome.names, *model.data.keys.names
        if all(name in new.source.columns for name in needed):
            raise  # the outcomes are there, and it would be a surprise if they went unused
        new.findings.append(Finding("level_only", f"{error} {_LEVEL_ONLY}"))
        spec = new.weighted(new.unlabelled)
    with new.indexed(spec, request.output, _LAYOUT, compute) as (engine, folder, index, panel):
        cells, sums, found = count_cells(engine, new.model, panel, folder.scratch, labelled=False)
        if not sums.rows.any():
            raise DataError("No row of the data is at risk in the periods to use.")
        new.findings[:] = [each for each in [*new.findings, *found] if each.kind != "null_event"]
        new.check_nulls(index, panel)
        shapes = _shapes(engine, new, panel, folder) if spec.outcome else None
        made, calendar = moved_to_rate(model, cells, rate, shapes), index.summary().calendar
        wanted = np.unique(calendar.place(np.clip(calendar.starts, *index.wanted)))
        basis = _basis("at_risk", new, calendar.times.gather(wanted), is_refitted=bool(shapes))
        entries: dict[str, Any] = {"left_early": index.summary().left_early} if shapes else {}
        manifest = _manifest(parent, made, entries | listed_findings(new.findings), basis)
        return _finish(parent, folder, made, manifest, restated_tables(parent, made))


def _count_outcomes(
    engine: Engine, new: NewData, panel: Panel, folder: Output
) -> tuple[dict[str, Cells], ClusterSums]:
    unwatched, scratch = replace(panel, nulls=None), f"{folder.scratch}/cells"
    cells, sums, _ = count_cells(engine, new.model, unwatched, scratch, labelled=True)
    store.remove(scratch)
    return cells, sums


def _shapes(engine: Engine, new: NewData, panel: Panel, folder: Output) -> dict[str, Refit] | None:
    """Refit the probabilities to the labelled rows, or say that those are too few."""
    cells, sums = _count_outcomes(engine, new, panel, folder)
    if reason := lack_of_outcomes(sums):
        new.findings.append(Finding("level_only", f"{reason} {_LEVEL_ONLY}"))
        return None
    return outcome_fits(new.model, cells, sums)


def _with_calibrated_rows(engine: Engine, index: Index, made: Recalibrated) -> Recalibrated:
    """Record the rows, so that `monitor` and `evaluate` do not take them for a fair test."""
    periods = labelled_periods(index)
    events = EventSketch.of(labelled_events(engine, index, periods))
    rows = FittedRows(periods=periods, by="none", seed=0, train_fraction=1, events=events)
    baseline = made.model.baseline.model_copy(update={"calibrated_rows": rows})
    return replace(made, model=made.model.with_baseline(baseline))


def _basis(rows: str, new: NewData, times: pl.Series, *, is_refitted: bool) -> dict[str, Any]:
    """Say which rows were counted, for the manifest."""
    ends = [] if times.has_nulls() else [times.min(), times.max()]
    periods = [period_text(each, new.model.data.keys.period) for each in ends]
    return {"rows": rows, "periods": periods or None, "inputs": new.inputs, "refitted": is_refitted}


def _manifest(
    parent: RunResults, made: Recalibrated, entries: Mapping[str, Any], basis: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the parent's manifest with these entries. `basis` says which rows were counted."""
    record = made.model.recalibration
    assert record, "the model was recalibrated"
    fits = {
        name: {"intercept": fit.intercept, "slope": fit.slope, "reshaped": fit.reshaped}
        for name, fit in made.fits.items()
    }
    return parent.manifest | manifest_of(
        **entries,
        model_id=made.model.model_id,
        parent=record.parent,
        run=parent._location and without_credentials(parent._location),
        recalibration={**basis, "rate": record.rate, "fits": fits},
    )


def _finish(
    parent: AnyRun,
    folder: Output,
    made: Recalibrated,
    manifest: Mapping[str, Any],
    tables: Mapping[str, pl.DataFrame],
) -> AnyRun:
    store.write_bytes(f"{folder.staged}/{SAMPLE}", parent._files[SAMPLE])
    tables = {**tables, "recalibration": made.table}
    return finish(type(parent), folder, made.model, manifest, tables)
