"""Arguments and exit statuses. Each command imports its own libraries, to start quickly."""

import atexit
import gc
import signal
import sys
from types import FrameType
from typing import Annotated

import typer

from rareselect.errors import ClusterError, InputError
from rareselect.runtime import progress

app = typer.Typer(
    help="Find what predicts a rare event in a huge panel, and turn it into a scorecard.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_USUAL_PSI = 0.25
_OBJECTS_BETWEEN_COLLECTIONS = 50_000

PipelineFile = Annotated[str, typer.Argument(metavar="PIPELINE", help="A pipeline file.")]
RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its model.json.")]
Data = Annotated[
    list[str], typer.Argument(metavar="DATA", help="Parquet files, folders, globs or URLs.")
]
OutputFolder = Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")]
Start = Annotated[
    str | None, typer.Option(metavar="P", help="The first period to write, or latest.")
]
End = Annotated[str | None, typer.Option(metavar="P", help="The last period to write, or latest.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="section.key=VALUE", help="Replace a key; may be repeated."),
]
Joins = Annotated[
    list[str] | None,
    typer.Option("--join", metavar="NAME=PATH", help="Where a joined table is; may be repeated."),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rareselect {version('rareselect')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    pipeline: PipelineFile,
    output: Annotated[str | None, typer.Option(metavar="DIR", help="Replaces output.path.")] = None,
    overrides: Overrides = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ignore checkpoints.")] = False,
) -> None:
    """Run a pipeline, from Parquet to a scorecard and lift tables."""
    from rareselect import pipeline as stages
    from rareselect.commands.summary import print_summary

    with progress.shown():
        finished = stages.run(pipeline, output=output, overrides=overrides or (), fresh=fresh)
    print_summary(finished)


@app.command()
def check(pipeline: PipelineFile, overrides: Overrides = None) -> None:
    """Report every problem of a pipeline, and size its job. Fits nothing."""
    from rareselect.commands.check import check_pipeline

    with progress.shown():
        findings = check_pipeline(pipeline, overrides or ())
    print(findings)


@app.command()
def init(data: Data) -> None:
    """Print a commented starter pipeline for these files."""
    from rareselect.commands.init.starter import starter_pipeline

    print(starter_pipeline(data), end="")


@app.command()
def sql(
    run: RunFolder,
    dialect: Annotated[str, typer.Option(help="duckdb, postgres, spark, bigquery or snowflake.")],
    table: Annotated[str, typer.Option(help="The raw table, such as schema.accounts.")],
    model: Annotated[str | None, typer.Option(help="scorecard or stepwise.")] = None,
    joins: Annotated[
        list[str] | None,
        typer.Option("--join", metavar="NAME=TABLE", help="A joined table; may be repeated."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,NAME",
            help="What to return after the keys: all, or some of points, points_probability, "
            "reasons, scaled_score, reason_codes, score, probability, status and model_id. By "
            "default, the points or the score; a card with a scale or worded reasons gives all its "
            "columns, and status if that reads no further column.",
        ),
    ] = None,
) -> None:
    """Print one query that gives the raw table its score, probability and reason codes."""
    from rareselect.config.load import absolute, load_joins
    from rareselect.runs.folder import load_model
    from rareselect.sql.query import scoring_query

    places = load_joins(joins)
    if twice := [name for name, tables in places.items() if len(tables) > 1]:
        _fail(2, f'Error: --join names two tables for "{twice[0]}". Give one.')
    tables = {name: place for name, (place,) in places.items()}
    with progress.shown():
        query = scoring_query(load_model(absolute(run)), dialect, table, model, tables, columns)
    print(query)


@app.command()
def score(
    run: RunFolder,
    data: Data,
    output: OutputFolder,
    overrides: Overrides = None,
    start: Start = None,
    end: End = None,
    joins: Joins = None,
) -> None:
    """Score every row of new data into Parquet. --set takes the keys of [compute]."""
    from rareselect.commands.score import score_files
    from rareselect.config.load import load_compute, load_joins
    from rareselect.panel.rows import Bounds

    with progress.shown():
        rows = score_files(
            run, data, output, load_compute(overrides or ()), Bounds(start, end), load_joins(joins)
        )
    print(f"Scored {rows:,} rows into {output}")


@app.command()
def evaluate(
    run: RunFolder,
    data: Data,
    output: OutputFolder,
    overrides: Overrides = None,
    start: Start = None,
    end: End = None,
    joins: Joins = None,
    against: Annotated[
        str | None, typer.Option(metavar="RUN", help="Another run, whose models are compared.")
    ] = None,
) -> None:
    """Measure a saved model on labelled data. --set takes [evaluation] and [compute] keys."""
    from rareselect.api import evaluate_files, other_run
    from rareselect.commands.summary import print_performance
    from rareselect.config.load import absolute, load_joins
    from rareselect.runs.folder import load_model

    with progress.shown():
        run, tables, other = absolute(run), load_joins(joins), other_run(against)
        measured = evaluate_files(
            load_model(run), run, data, output, overrides or (), start, end, tables, other
        )
    print_performance(measured, "Evaluation folder")


@app.command()
def monitor(
    run: RunFolder,
    data: Data,
    output: OutputFolder,
    max_psi: Annotated[
        float | None,
        typer.Option(min=0, help="Exit with status 3 if a change is above this and beyond chance."),
    ] = None,
    overrides: Overrides = None,
    start: Start = None,
    end: End = None,
    joins: Joins = None,
) -> None:
    """Measure a model's drift and performance by period. --set takes the keys of [compute]."""
    from rareselect.commands.monitor import monitor_files
    from rareselect.commands.summary import print_monitoring
    from rareselect.config.load import load_compute, load_joins
    from rareselect.panel.rows import Bounds

    limit = _USUAL_PSI if max_psi is None else max_psi
    with progress.shown():
        tables = monitor_files(
            run,
            data,
            output,
            limit,
            load_compute(overrides or ()),
            Bounds(start, end),
            load_joins(joins),
        )
    print_monitoring(tables, limit)
    if max_psi is not None and tables["stability"]["drifted"].any():
        _fail(3, f"Drift: a change is above {limit} and beyond chance. See stability.parquet.")


@app.command()
def simulate(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder to write.")],
    accounts: Annotated[int, typer.Option(help="How many accounts.")],
    months: Annotated[int, typer.Option(help="How many months.")] = 12,
    seed: int = 0,
    event_rate: Annotated[float, typer.Option(help="Events per account-month.")] = 0.0075,
    tables: Annotated[
        bool, typer.Option("--tables", help="Write three raw tables: panel, accounts and bureau.")
    ] = False,
) -> None:
    """Write a simulated card panel with a known hazard."""
    from rareselect.simulation.write import simulate as write

    with progress.shown(), progress.task("Simulating accounts", accounts) as advance:
        made = write(
            folder, accounts, months, seed, lambda done, _: advance(done), event_rate, tables
        )
    print(f"Wrote {made.rows:,} simulated rows with {made.events:,} events to {folder}")


class _Stopped(BaseException):
    """A signal asked the command to stop. Its argument is the signal's number."""


def _stop(number: int, _: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once
    raise _Stopped(number)


def main() -> None:
    # Loading the libraries makes a million lasting objects, which no collection need revisit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app()
    except InputError as error:
        _fail(2, f"Error: {error}")
    except (ClusterError, OSError) as error:
        _fail(1, f"Error: {error}")
    except _Stopped as stop:
        name = signal.Signals(stop.args[0]).name
        _fail(128 + stop.args[0], f"Stopped by {name}. Earlier results are intact.")


def _fail(status: int, message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)
