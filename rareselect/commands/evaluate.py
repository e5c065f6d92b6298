"""`rareselect evaluate`: measure a saved model on labelled data."""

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
from rareselect.runtime import progress


def evaluate(
    run: RunFolder,
    data: Data,
    output: OutputFolder,
    overrides: Settings = None,
    start: Start = None,
    end: End = None,
    joins: Joins = None,
    against: Annotated[
        str | None, typer.Option(metavar="RUN", help="Another run, whose models are compared.")
    ] = None,
) -> None:
    """Measure a saved model on labelled data. --set takes [evaluation] and [compute] keys."""
    from rareselect.commands.summary import print_performance
    from rareselect.config.load import absolute, load_joins
    from rareselect.evaluation.results import EvaluationResults
    from rareselect.panel.rows import Bounds
    from rareselect.runs.against import OtherRun
    from rareselect.runs.evaluate import evaluate_data
    from rareselect.runs.folder import load_model

    with progress.shown():
        run, tables, bounds = absolute(run), load_joins(joins), Bounds(start, end)
        other = OtherRun.load(absolute(against)) if against else None
        measured = evaluate_data(
            EvaluationResults,
            load_model(run),
            run,
            data,
            output,
            overrides or (),
            bounds,
            tables,
            other,
        )
    print_performance(measured, "Evaluation folder")
