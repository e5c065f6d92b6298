"""`rareselect monitor` measures the drift and performance of a saved model on new files."""

from collections.abc import Sequence

import polars as pl

from rareselect.config.compute import ComputeConfig
from rareselect.config.load import absolute
from rareselect.errors import DataError, Finding
from rareselect.evaluation.tally import require_event_room
from rareselect.model.scoring import population_findings
from rareselect.monitoring.drift import measure_drift
from rareselect.panel.rows import WHOLE, Bounds
from rareselect.runs.folder import load_model
from rareselect.runs.new_data import NewData, TablePaths
from rareselect.runs.output import Layout
from rareselect.runtime import store

_LAYOUT = Layout(r"(stability|performance)\.parquet", "_SUCCESS")


def monitor_files(
    run: str,
    paths: Sequence[str],
    output: str,
    limit: float,
    compute: ComputeConfig,
    bounds: Bounds = WHOLE,
    joins: TablePaths | None = None,
) -> dict[str, pl.DataFrame]:
    """Write the tables, and return them. Drift is a change above `limit` and beyond chance."""
    data = NewData.open(load_model(absolute(run)), paths, bounds, joins)
    try:
        spec = data.labelled()
    except DataError as error:
        spec = data.unlabelled
        data.findings.append(Finding("no_outcome", f"{error} So only drift is measured."))
    with data.indexed(spec, output, _LAYOUT, compute) as (engine, folder, index, panel):
        summary = index.summary()
        if not len(calendar := summary.calendar):
            raise DataError("No row of the data has both an entity and a time.")
        require_event_room(summary.counts.events["labelling"], engine.budget)
        made, found = measure_drift(
            engine, data.model, panel, summary, spec.outcome is not None, limit, folder.scratch
        )
        data.findings.extend([*found, *population_findings(data.model, summary, spec)])
        for name, table in made.items():
            store.write_parquet(f"{folder.staged}/{name}.parquet", table)
        # Outcomes that have not matured are usual here.
        data.findings[:] = [each for each in data.findings if each.kind != "null_event"]
        data.check_nulls(index, panel)
        if made["stability"].is_empty():
            raise DataError("No row of the data is at risk in the periods to use.")
        if calendar.starts[-1] < calendar.starts[0] + (back := data.model.periods_needed):
            message = (
                f"The model looks back {back} periods, and no period has that much "
                "history before it, so the drift of its scores and features cannot be judged. "
                "Include the earlier periods."
            )
            data.findings.append(Finding("short_history", message))
    return made
