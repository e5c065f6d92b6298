"""Measure the drift and the performance of a saved model on new data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from rareselect.config.compute import ComputeConfig
from rareselect.errors import DataError, Finding, listed_findings
from rareselect.evaluation.tally import require_event_room
from rareselect.model.logs import first_ready
from rareselect.model.model import Model
from rareselect.model.scoring import population_findings
from rareselect.monitoring.advice import Action, advise
from rareselect.monitoring.drift import measure_drift
from rareselect.monitoring.outcomes import AlarmLimits, JudgedRows
from rareselect.panel.rows import Bounds, PanelSpec
from rareselect.report.advice import AdviceWords
from rareselect.report.monitoring import MonitoringPage
from rareselect.report.page import render_monitoring
from rareselect.runs.judged_rows import rows_to_judge
from rareselect.runs.new_data import NewData
from rareselect.runs.output import Layout
from rareselect.runtime import store
from rareselect.source.dataset import open_data

_TABLES = "stability", "performance", "outcomes", "grades", "term_structure"
_LAYOUT = Layout(rf"({'|'.join(_TABLES)})\.parquet|report\.html", "_SUCCESS")
USUAL_PSI = 0.25


@dataclass(frozen=True, repr=False, eq=False)
class Monitoring:
    """A saved model's drift and performance on new data, by period, and what to do about them."""

    stability: pl.DataFrame
    performance: pl.DataFrame
    outcomes: pl.DataFrame
    advice: Action
    reasons: tuple[str, ...]  # for the advice
    alarms: tuple[str, ...]  # a sentence for each failure of `min_auc` or `max_rate_ratio`
    adjustments: tuple[str, ...]
    warnings: tuple[str, ...]
    path: str | None  # the folder of the tables, if they were written
    grades: pl.DataFrame | None = None  # if the model has grades, and outcomes have matured
    term_structure: pl.DataFrame | None = None

    @property
    def drifted(self) -> bool:
        """Whether any line of `stability` has changed by more than the limit, beyond chance."""
        return bool(self.stability["drifted"].any())

    def __repr__(self) -> str:
        return f"Monitoring(advice={self.advice!r}, drifted={self.drifted}, path={self.path!r})"


def monitor_data(
    model: Model,
    rows: Any,
    output: str | None,
    limit: float,
    limits: AlarmLimits,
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
    if limits.are_set and bounds.start == "latest" and bounds.end in (None, "latest"):
        # The last period's own outcomes are not known, so no alarm could ever be raised on them.
        bounds = replace(bounds, end=None, latest_is_labelled=True)
    data = NewData.of(model, open_data(rows), bounds, joins)
    spec, no_outcome = _panel_spec(data, limits)
    with data.indexed(spec, output, _LAYOUT, compute) as (engine, folder, index, panel):
        summary = index.summary()
        if not len(calendar := summary.calendar):
            raise DataError("No row of the data has both an entity and a time.")
        require_event_room(summary.counts.events["labelling"], engine.budget)
        has_event, scratch, judged = spec.outcome is not None, folder.scratch, JudgedRows()
        if has_event:
            judged = rows_to_judge(engine, data, index, panel, f"{scratch}/fit")
        made, found = measure_drift(
            engine,
            data.model,
            panel,
            summary,
            has_event,
            limit,
            judged,
            limits,
            scratch,
            data.began,
        )
        data.findings.extend([*found, *population_findings(data.model, summary, spec)])
        # Outcomes that have not matured are usual here.
        data.findings[:] = [each for each in data.findings if each.kind != "null_event"]
        data.check_nulls(index, panel)
        if made["stability"].is_empty():
            raise DataError("No row of the data is at risk in the periods to use.")
        needs, back = data.model.log_needs(), data.model.periods_needed
        if calendar.starts[-1] < max(calendar.starts[0] + back, first_ready(needs, data.began)):
            back = max([back, *(need.periods - 1 + need.makes_rows for need in needs)])
            message = (
                f"The model looks back {back} periods, and no period has that much "
                "history before it, so the drift of its scores and features cannot be judged. "
                "Include the earlier periods."
            )
            if for_alarm and not made["stability"]["drifted"].any():
                raise DataError(f"--max-psi: {message}")
            data.findings.append(Finding("short_history", message))
        if limits.are_set and made["outcomes"].is_empty():
            message = "No outcome has matured in the periods to use, so no alarm can be raised yet."
            data.findings.append(Finding("no_events", message))
        listed = listed_findings(data.findings)
        advice = advise(made["outcomes"], made.get("grades"), limits, judged)
        words = AdviceWords(model, advice, no_outcome)
        if folder.is_kept:
            for name, table in made.items():
                store.write_parquet(f"{folder.staged}/{name}.parquet", table)
            page = render_monitoring(
                MonitoringPage(words, made, limit, summary.left_early, **listed)
            )
            store.write_bytes(f"{folder.staged}/report.html", page.encode())
            folder.publish()
        if warning := words.warning:  # for a job that reads only the log
            data.findings.append(Finding("failed_outcomes", warning))
            listed = listed_findings(data.findings)
    return Monitoring(
        **made,
        advice=words.advice.action,
        reasons=tuple(words.reasons()),
        alarms=tuple(map(words.fault, words.advice.alarms)),
        adjustments=tuple(listed["adjustments"]),
        warnings=tuple(listed["warnings"]),
        path=folder.folder if folder.is_kept else None,
    )


def _panel_spec(data: NewData, limits: AlarmLimits) -> tuple[PanelSpec, str | None]:
    """Label the rows, or else say why that cannot be done. A limit on the outcomes needs labels."""
    try:
        spec = data.labelled()
    except DataError as error:
        if limits.are_set:
            raise DataError(f"--min-auc and --max-rate-ratio need outcomes. {error}") from error
        data.findings.append(Finding("no_outcome", f"{error} So only drift is measured."))
        return data.weighted(data.unlabelled), str(error)
    return replace(data.clustered(data.weighted(spec)), groups_may_change=True), None
