"""`rareselect recalibrate`: give a saved model new probabilities, and keep its scores."""

from typing import Annotated

import typer

from rareselect.commands.options import End, Joins, OutputFolder, Settings, Start
from rareselect.runtime import progress


def recalibrate(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")],
    output: OutputFolder,
    data: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DATA...]", help="Parquet files, folders, globs or URLs."),
    ] = None,
    rate: Annotated[
        float | None,
        typer.Option(
            metavar="R",
            help="Move the mean probability to R, on DATA or else on the run's own rows. "
            "Any outcomes in DATA still give the slope and the shape.",
        ),
    ] = None,
    overrides: Settings = None,
    start: Start = None,
    end: End = None,
    joins: Joins = None,
) -> None:
    """Refit a run's probabilities to labelled data, or move them to a mean. Its scores stay."""
    from rareselect.commands.summary import print_recalibration
    from rareselect.config.load import absolute, load_joins
    from rareselect.evaluation.results import RunResults
    from rareselect.panel.rows import Bounds
    from rareselect.runs.folder import folder_of_run, read_folder
    from rareselect.runs.recalibrate import Request, recalibrate_run

    with progress.shown():
        bounds, tables = Bounds(start, end), load_joins(joins)
        request = Request(data or None, rate, absolute(output), overrides or (), bounds, tables)
        child = recalibrate_run(read_folder(RunResults, folder_of_run(absolute(run))), request)
    print_recalibration(child)
