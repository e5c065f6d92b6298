"""Write a simulated card panel to Parquet, one block of accounts at a time.

Files are staged under hidden names, and replace only files that a simulation wrote.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from numbers import Integral
from pathlib import Path

import numpy as np
import polars as pl

from rareselect.errors import InputError, PipelineError
from rareselect.simulation.accounts import first_day, simulate_block
from rareselect.simulation.book import TABLES, simulate_book
from rareselect.simulation.hazard import DEFAULT_EVENT_RATE, intercept
from rareselect.simulation.scenario import USUAL, Scenario

BLOCK_ROWS = 600_000
_MAX_MONTHS = 600
_MARK = "rareselect.simulated"
_FILE = re.compile(r"(?:\d{4}-\d{2}-)?part-\d{3,}\.parquet")
_STAGED = re.compile(rf"\.({_FILE.pattern})\.tmp")


@dataclass(frozen=True)
class Simulated:
    rows: int
    events: int
    files: int


def simulate(
    folder: str | Path,
    accounts: int,
    months: int = 12,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    event_rate: float = DEFAULT_EVENT_RATE,
    tables: bool = False,
    scenario: Scenario = USUAL,
) -> Simulated:
    """Write a simulated panel into `folder`, replacing any earlier simulation there.

    `event_rate` is the share of rows that are bankruptcies. `progress` is called after each block
    with the accounts done and their total. The same arguments give the same rows. With `tables`,
    the folder gets a book of raw tables, each in a folder of its own.
    """
    _check_count("The number of accounts", accounts, 1)
    _check_count("The number of months", months, 2, _MAX_MONTHS)
    _check_count("The seed", seed, 0)
    intercept(event_rate)
    if scenario.bad_year is not None:
        years = first_day(0).year, first_day(months - 1).year
        _check_count("The bad year", scenario.bad_year, *years)
    folder = Path(folder)
    _prepare(folder)
    settings = json.dumps(
        {"accounts": accounts, "months": months, "seed": seed, "event_rate": event_rate}
        | ({"tables": True} if tables else {})
        | ({} if scenario == USUAL else asdict(scenario)),
        default=int,
    )
    block_size = BLOCK_ROWS // months
    frames = simulate_book if tables else _flat_panel
    rows = events = files = 0
    try:
        for number, done in enumerate(range(0, accounts, block_size)):
            block = range(done + 1, min(done + block_size, accounts) + 1)
            rng = np.random.default_rng([seed, number])
            for start, frame in frames(rng, block, months, event_rate, scenario):
                if frame.height:
                    path = folder / f"{start}part-{number:03d}.parquet"
                    path.parent.mkdir(exist_ok=True)
                    with path.with_name(f".{path.name}.tmp").open("wb") as file:
                        frame.write_parquet(file, metadata={_MARK: settings})
                    files += 1
                if "bankrupt" in frame:
                    rows += frame.height
                    events += int(frame["bankrupt"].sum())
            if progress:
                progress(block[-1], accounts)
        _publish(folder)
    finally:
        _discard_staged(folder)
    return Simulated(rows, events, files)


def _flat_panel(
    rng: np.random.Generator, accounts: range, months: int, event_rate: float, scenario: Scenario
) -> Iterator[tuple[str, pl.DataFrame]]:
    for month, frame in enumerate(simulate_block(rng, accounts, months, event_rate, scenario)):
        yield f"{first_day(month):%Y-%m}-", frame


def _check_count(what: str, value: int, least: int, most: int | None = None) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise PipelineError(f"{what} must be a whole number {allowed}, but it is {value!r}.")


def _prepare(folder: Path) -> None:
    """Create the folder, or check that its visible files all come from an earlier simulation."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in _contents(folder):
            if not path.name.startswith(".") and not _is_simulated(path):
                raise InputError(
                    f'{folder} holds "{path.relative_to(folder)}", which rareselect did not '
                    "simulate. Choose a new or empty folder."
                )
        _discard_staged(folder)
    except OSError as error:
        raise InputError(f"Cannot use {folder} as a folder: {error.strerror}.") from error


def _publish(folder: Path) -> None:
    """Replace an earlier simulation's files with the staged ones."""
    paths = _contents(folder)
    for path in filter(_is_simulated, paths):
        path.unlink()
    for path in paths:
        if staged := _STAGED.fullmatch(path.name):
            path.rename(path.with_name(staged[1]))


def _discard_staged(folder: Path) -> None:
    """Remove the files of a simulation that did not finish, and the tables' empty folders."""
    for path in _contents(folder):
        if _STAGED.fullmatch(path.name):
            path.unlink()
    for table in _table_folders(folder):
        if not any(table.iterdir()):
            table.rmdir()


def _contents(folder: Path) -> list[Path]:
    """List the folder, with each table's files in place of that table's folder."""
    tables = _table_folders(folder)
    return sorted(p for each in (folder, *tables) for p in each.iterdir() if p not in tables)


def _table_folders(folder: Path) -> list[Path]:
    return [path for name in TABLES if (path := folder / name).is_dir() and not path.is_symlink()]


def _is_simulated(path: Path) -> bool:
    if not _FILE.fullmatch(path.name) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return _MARK in pl.read_parquet_metadata(file)
    except pl.exceptions.PolarsError:
        return False
