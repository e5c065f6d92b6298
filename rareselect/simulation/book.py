"""Simulate a block of accounts as a bank stores them: statements, accounts, reports, payments."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from rareselect.simulation.accounts import Holders, bureau_files, draw_holders, first_day, live
from rareselect.simulation.payments import payment_log
from rareselect.simulation.scenario import USUAL, Scenario
from rareselect.stats.arrays import Ints

TABLES = ("panel", "accounts", "bureau", "payments")

_NEW_CUSTOMER = 0.6  # the chance that an account does not belong to the previous one's customer
_REPORTED = 0.4  # the chance of a customer's report in a month
_OF_ACCOUNT = ("paperless", "annual_fee", "noise_fixed", "product", "channel", "noise_category")


def simulate_book(
    rng: np.random.Generator,
    accounts: range,
    months: int,
    event_rate: float,
    scenario: Scenario = USUAL,
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield the block's frames, each with the start of its file's path.

    The hazard reads the bureau's latest report from before the row's month. So it is a function
    of the first three tables, joined with a delay of one period.
    """
    is_first = np.append(True, rng.random(len(accounts) - 1) < _NEW_CUSTOMER)
    owners = np.cumsum(is_first) - 1
    customers = accounts.start + np.flatnonzero(is_first)  # each has its first account's number
    people = draw_holders(rng, len(customers), months)
    holders = _accounts_of(rng, people, owners, months)
    noise = rng.standard_normal(len(customers)).round(1)
    keys = pl.DataFrame({"account": np.array(accounts, np.int64), "customer": customers[owners]})
    yield "accounts/", keys.hstack(holders.columns).with_columns(noise_customer=noise[owners])

    files = list(islice(bureau_files(rng, people, debt_every=1), months + 1))
    reported = rng.random((months + 1, len(customers))) < _REPORTED
    reported[0] = True  # in the month before the panel's first
    for month, (file, sent) in enumerate(zip(files, reported, strict=True), start=-1):
        days = np.datetime64(first_day(month)) + rng.integers(0, 28, len(customers))
        reports = pl.DataFrame({"customer": customers, "reported": days}).hstack(file)
        yield f"bureau/{first_day(month):%Y-%m}-", reports.filter(sent)

    latest = np.maximum.accumulate(reported * np.arange(months + 1)[:, None])
    stacked = pl.concat(files)
    known = (stacked[each[owners] * len(customers) + owners] for each in latest)
    frames = live(rng, accounts, holders, owners, known, months, event_rate, scenario)
    for month, frame in enumerate(frames):
        yield (
            f"panel/{first_day(month):%Y-%m}-",
            frame.drop(holders.columns.columns + stacked.columns),
        )
    for month, payments in enumerate(payment_log(rng, frames)):
        yield f"payments/{first_day(month):%Y-%m}-", payments


def _accounts_of(rng: np.random.Generator, people: Holders, owners: Ints, months: int) -> Holders:
    """Draw accounts that have their owner's risk and traits, and their own product and limit."""
    own = draw_holders(rng, len(owners), months)
    limit = people.first_limit[owners] * rng.lognormal(0, 0.2, len(owners))
    return replace(
        own,
        risk=people.risk[owners],
        income=people.income[owners],
        first_limit=limit.round(-2).clip(500, 100_000),
        columns=people.columns[owners].with_columns(own.columns.select(_OF_ACCOUNT)),
    )
