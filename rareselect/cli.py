"""The command line and its exit statuses. Each command imports its own libraries when it runs."""

import atexit
import gc
import signal
import sys
from types import FrameType
from typing import Annotated

import typer

from rareselect.commands.check import check
from rareselect.commands.evaluate import evaluate
from rareselect.commands.init.command import init
from rareselect.commands.monitor import monitor
from rareselect.commands.recalibrate import recalibrate
from rareselect.commands.run import run
from rareselect.commands.score import score
from rareselect.commands.simulate import simulate
from rareselect.commands.sql import sql
from rareselect.errors import Alarm, ClusterError, InputError

app = typer.Typer(
    help="Find what predicts a rare event in a huge panel, and turn it into a scorecard.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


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


for command in (run, check, init, sql, score, evaluate, monitor, recalibrate, simulate):
    app.command()(command)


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
    except Alarm as alarm:
        _fail(3, str(alarm))
    except (ClusterError, OSError) as error:
        _fail(1, f"Error: {error}")
    except _Stopped as stop:
        name = signal.Signals(stop.args[0]).name
        _fail(128 + stop.args[0], f"Stopped by {name}. Earlier results are intact.")


def _fail(status: int, message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)
