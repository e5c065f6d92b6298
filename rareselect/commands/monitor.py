"""`rareselect monitor`: test a saved model's outcomes and drift, and say what to do."""

from typing import Annotated

import typer

from rareselect.commands.options import (
    Data,
    End,
    Joins,
    OutputFolder,
    RunFolder,
    Settings,
    Start,
)
from rareselect.errors import Alarm
from rareselect.runtime import progress


def monitor(
    run: RunFolder,
    data: Data,
    output: OutputFolder,
    max_psi: Annotated[
        float | None,
        typer.Option(min=0, help="Exit with status 3 if a change is above this and beyond chance."),
    ] = None,
    min_auc: Annotated[
        float | None,
        typer.Option(metavar="A", help="Exit with status 3 if an AUC is under A beyond chance."),
    ] = None,
    max_rate_ratio: Annotated[
        float | None,
        typer.Option(
            metavar="K",
            help="Exit with status 3 if the event rate is over K times the predicted, or under "
            "1/K of it, beyond chance.",
        ),
    ] = None,
    overrides: Settings = None,
    start: Start = None,
    end: End = None,
    joins: Joins = None,
) -> None:
    """Test a model's outcomes and drift, and say what to do. --set takes the keys of [compute]."""
    from rareselect.commands.summary import print_monitoring
    from rareselect.config.load import absolute, load_compute, load_joins
    from rareselect.monitoring.outcomes import AlarmLimits
    from rareselect.panel.rows import Bounds
    from rareselect.runs.folder import load_model
    from rareselect.runs.monitor import USUAL_PSI, monitor_data

    limit = USUAL_PSI if max_psi is None else max_psi
    limits = AlarmLimits(min_auc, max_rate_ratio)
    with progress.shown():
        compute, tables = load_compute(overrides or ()), load_joins(joins)
        model = load_model(absolute(run))
        bounds, is_alarm = Bounds(start, end), max_psi is not None
        found = monitor_data(
            model, data, output, limit, limits, compute, bounds, tables, for_alarm=is_alarm
        )
    print_monitoring(found, limit)
    alarms = list(found.alarms)
    if is_alarm and found.drifted:
        alarms += [f"Drift: a change is above {limit} and beyond chance. See stability.parquet."]
    if alarms:
        raise Alarm("\n".join(alarms))
