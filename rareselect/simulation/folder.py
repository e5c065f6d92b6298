"""A simulation's output folder, in which only the simulator's own files are ever replaced."""

import re
from pathlib import Path

import polars as pl

from rareselect.errors import InputError

_MARK = "rareselect.simulated"
_PART = re.compile(r"\d{4}-\d{2}-part-\d{3,}\.parquet")
_STAGED = re.compile(rf"\.({_PART.pattern})\.tmp")


def prepare(folder: Path) -> None:
    """Create the folder, or check that its visible files all come from an earlier simulation."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and not _is_simulated(path):
            raise InputError(
                f'{folder} holds "{path.name}", which rareselect did not simulate. '
                "Choose a new or empty folder."
            )
    discard_staged(folder)


def stage(folder: Path, frame: pl.DataFrame, part: int, settings: str) -> None:
    """Write one month of one block under a hidden name, with `settings` in its metadata."""
    name = f".{frame['month'][0]:%Y-%m}-part-{part:03d}.parquet.tmp"
    with (folder / name).open("wb") as file:
        frame.write_parquet(file, metadata={_MARK: settings})


def publish(folder: Path) -> None:
    """Replace an earlier simulation's files with the staged ones."""
    paths = list(folder.iterdir())
    for path in filter(_is_simulated, paths):
        path.unlink()
    for path in paths:
        if staged := _STAGED.fullmatch(path.name):
            path.rename(folder / staged[1])


def discard_staged(folder: Path) -> None:
    """Remove the files of a simulation that did not finish."""
    for path in list(folder.iterdir()):
        if _STAGED.fullmatch(path.name):
            path.unlink()


def _is_simulated(path: Path) -> bool:
    if not _PART.fullmatch(path.name) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return _MARK in pl.read_parquet_metadata(file)
    except pl.exceptions.PolarsError:
        return False
