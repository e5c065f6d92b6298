"""The whole history of one block of simulated accounts, from opening to bankruptcy or closure."""

import datetime as dt

import numpy as np
import polars as pl

from rareselect.simulation.columns import account_columns, bureau_files, noise_columns
from rareselect.simulation.hazard import DRIVERS, true_hazard
from rareselect.simulation.holders import Holders, draw_holders
from rareselect.simulation.ledger import statements

_FIRST_YEAR = 2024
_MONTHLY_ATTRITION = 0.006


def simulate_block(
    rng: np.random.Generator, accounts: range, months: int, event_rate: float
) -> list[pl.DataFrame]:
    """Return one frame per month, with a row for each of `accounts` that is open in it."""
    n = len(accounts)
    holders = draw_holders(rng, n, months)
    frames = _full_histories(rng, holders, accounts, months)
    opened = holders.opens <= np.arange(months)[:, None]

    # The hazard may see only rows that get written, or its lags could not be recomputed.
    drivers = pl.concat(frame.select("account", "month", *DRIVERS) for frame in frames)
    hazard = np.zeros((months, n))
    hazard[opened] = true_hazard(drivers.filter(opened.ravel()), event_rate)["hazard"].to_numpy()

    written = []
    gone = bankrupt = np.zeros(n, bool)
    for month, frame in enumerate(frames):
        present = opened[month] & ~gone
        event = pl.Series("bankrupt", bankrupt, pl.Int8)
        written.append(frame.insert_column(2, event).filter(present))
        at_risk = present & ~bankrupt
        files_next_month = at_risk & (rng.random(n) < hazard[month])
        # Only survivors close, so that attrition never hides an event.
        closes = at_risk & ~files_next_month & (rng.random(n) < _MONTHLY_ATTRITION)
        gone, bankrupt = gone | bankrupt | closes, files_next_month
    return written


def _full_histories(
    rng: np.random.Generator, holders: Holders, accounts: range, months: int
) -> list[pl.DataFrame]:
    """Return every account's columns in every month, whether or not it is open."""
    keys = pl.DataFrame({"account": np.arange(accounts.start, accounts.stop, dtype=np.int64)})
    bureau = bureau_files(rng, holders)
    return [
        keys.with_columns(month=dt.date(_FIRST_YEAR + now.month // 12, now.month % 12 + 1, 1))
        .hstack(account_columns(rng, holders, now))
        .hstack(next(bureau))
        .hstack(holders.columns)
        .hstack(noise_columns(rng, len(accounts)))
        for now in statements(rng, holders, months)
    ]
