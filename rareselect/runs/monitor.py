"""Measure the drift and the performance of a saved model on new data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from rareselect.config.compute import ComputeConfig
from rareselect.errors import DataError, Finding, listed_findings
from rareselect.evaluation.tally import require_event_room
from rareselect.model.model import Model
from rareselect.model.scoring import population_findings
from rareselect.monitoring.drift import measure_drift
from rareselect.panel.rows import Bounds
from rareselect.runs.new_data import NewData
from rareselect.runs.output import Layout
from rareselect.runtime import store
from rareselect.source.dataset import open_data

_LAYOUT = Layout(r"(stability|performance)\.parquet", "_SUCCESS")


USUAL_PSI = 0.25


@dataclass(frozen=True, repr=False, eq=False)
class Monitoring:
    """A saved model's drift and performance on new data, by period."""

    stability: pl.DataFrame
    performance: pl.DataFrame
    adjustments: tuple[str, ...]
    warnings: tuple[str, ...]
    path: str | None  # the folder of the tables, if they were written

    @property
    def drifted(self) -> bool:
        """Whether any line of `stability` has changed by more than the limit, beyond chance."""
        return bool(self.stability["drifted"].any())

    def __repr__(self) -> str:
        return f"Monitoring(drifted={self.drifted}, path={self.path!r})"


def monitor_data(
    model: Model,
    rows: Any,
    output: str | None,
    limit: float,
    compute: ComputeConfig,
    bounds: Bounds,
    joins: Mapping[str, Any],
    *,
    for_alarm: bool = False,
) -> Monitoring:
    """Compare each period with training. Drift is a change above `limit` and beyond chance.

    A job that runs this `for_alarm` takes silence to mean no drift. So data on which the scores
    cannot be judged is refused, unless something else in it has drifted.
    """
    data = NewData.of(model, open_data(rows), bounds, joins)
    try:
        spec = data.labelled()
    except DataError as error:
        spec = data.unlabelled
        message = f"{error} So only drift is measured."
        data.findings.append(Finding("no_outcome", message))
    spec = data.weighted(spec)
    with data.indexed(spec, output, _LAYOUT, compute) as (engine, folder, index, panel):
        summary = index.summary()
        if not len(calendar := summary.calendar):
            raise DataError("No row of the data has both an entity and a time.")
        require_event_room(summary.counts.events["labelling"], engine.budget)
        made, found = measure_drift(
            engine, data.model, panel, summary, spec.outcome is not None, limit, folder.scratch
        )
        data.findings.extend([*found, *population_findings(data.model, summary, spec)])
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
            if for_alarm and not made["stability"]["drifted"].any():
                raise DataError(f"--max-psi: {message}")
            data.findings.append(Finding("short_history", message))
        listed = listed_findings(data.findings)
        if folder.is_kept:
            for name, table in made.items():
                store.write_parquet(f"{folder.staged}/{name}.parquet", table)
            folder.publish()
    return Monitoring(
        made["stability"],
        made["performance"],
        tuple(listed["adjustments"]),
        tuple(listed["warnings"]),
        path=folder.folder if folder.is_kept else None,
    )
