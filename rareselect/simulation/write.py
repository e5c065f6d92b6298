"""Write a simulated card panel to Parquet, one block of accounts at a time."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import numpy as np

from rareselect.errors import InputError, PipelineError
from rareselect.simulation.block import simulate_block
from rareselect.simulation.folder import discard_staged, prepare, publish, stage
from rareselect.simulation.hazard import DEFAULT_EVENT_RATE, intercept

BLOCK_ROWS = 600_000
_MAX_MONTHS = 600


@dataclass(frozen=True)
class Simulated:
    """How much a simulation wrote."""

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
) -> Simulated:
    """Write a simulated panel into `folder`, replacing any earlier simulation there.

    `event_rate` is the share of rows that are bankruptcies. `progress` is called after each block
    with the accounts done and their total. The same arguments give the same rows.
    """
    _check_count("The number of accounts", accounts, 1)
    _check_count("The number of months", months, 2, _MAX_MONTHS)
    _check_count("The seed", seed, 0)
    intercept(event_rate)
    folder = Path(folder)
    try:
        prepare(folder)
    except OSError as error:
        raise InputError(f"Cannot use {folder} as a folder: {error.strerror}.") from error

    settings = json.dumps(
        {"accounts": accounts, "months": months, "seed": seed, "event_rate": event_rate},
        default=int,
    )
    block_size = BLOCK_ROWS // months
    rows = events = files = 0
    try:
        for part, done in enumerate(range(0, accounts, block_size)):
            block = range(done + 1, min(done + block_size, accounts) + 1)
            rng = np.random.default_rng([seed, part])
            for frame in simulate_block(rng, block, months, event_rate):
                if frame.height:
                    stage(folder, frame, part, settings)
                    rows += frame.height
                    events += int(frame["bankrupt"].sum())
                    files += 1
            if progress:
                progress(block[-1], accounts)
        publish(folder)
    finally:
        discard_staged(folder)
    return Simulated(rows, events, files)


def _check_count(what: str, value: int, least: int, most: int | None = None) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise PipelineError(f"{what} must be a whole number {allowed}, but it is {value!r}.")
