"""Simulate a block of card accounts month by month, from opening to bankruptcy or closure.

The order of the random draws decides the panel that a seed gives.
"""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl

from rareselect.simulation.hazard import DRIVERS, NO_BUREAU_FILE, true_hazard
from rareselect.simulation.scenario import USUAL, Scenario
from rareselect.stats.arrays import Flags, Floats, Ints

_FIRST_YEAR = 2024
_MONTHLY_ATTRITION = 0.006
_WARM_UP_MONTHS = 12
_PERSISTENCE = 0.85
_CATEGORIES: dict[str, dict[str | None, float]] = {
    "sex": {"F": 0.51, "M": 0.49},
    "region": {"midwest": 0.21, "northeast": 0.17, "south": 0.38, "west": 0.24},
    "housing": {"mortgage": 0.42, "own": 0.2, "rent": 0.35, None: 0.03},
    "employment": {"employed": 0.7, "retired": 0.15, "self_employed": 0.12, "student": 0.03},
    "product": {"classic": 0.55, "gold": 0.28, "platinum": 0.165, "secured": 0.005},
    "channel": {"branch": 0.3, "mail": 0.25, "online": 0.45},
    "noise_category": {"a": 0.6, "b": 0.3, "c": 0.1},
}


@dataclass(frozen=True)
class Holders:
    """These traits of a block of cardholders are fixed. Every array has shape (accounts,)."""

    risk: Floats  # standard normal, and never written
    income: Floats
    first_limit: Floats
    opens: Ints  # the opening month: 0 is the panel's first, and earlier is negative
    columns: pl.DataFrame  # the columns that never change


def simulate_block(
    rng: np.random.Generator,
    accounts: range,
    months: int,
    event_rate: float,
    scenario: Scenario = USUAL,
) -> list[pl.DataFrame]:
    """Return one frame per month, with a row for each of `accounts` that is open in it."""
    holders = draw_holders(rng, len(accounts), months)
    owners = np.arange(len(accounts))
    bureau = bureau_files(rng, holders)
    return live(rng, accounts, holders, owners, bureau, months, event_rate, scenario)


def first_day(month: int) -> dt.date:
    """Return the date of a month, where 0 is the panel's first."""
    return dt.date(_FIRST_YEAR + month // 12, month % 12 + 1, 1)


def live(
    rng: np.random.Generator,
    accounts: range,
    holders: Holders,
    owners: Ints,
    bureau: Iterator[pl.DataFrame],
    months: int,
    event_rate: float,
    scenario: Scenario = USUAL,
) -> list[pl.DataFrame]:
    """Return each month's open accounts, given what `bureau` says of every account in each.

    Accounts with the same number in `owners` share their luck, so they tend to fail together.
    Each still fails with the chance that its own hazard gives.
    """
    n = len(accounts)
    keys = pl.DataFrame({"account": np.arange(accounts.start, accounts.stop, dtype=np.int64)})
    frames = [  # every account in every month, whether or not it is open
        keys.with_columns(month=first_day(month))
        .hstack(statement)
        .hstack(next(bureau))
        .hstack(holders.columns)
        .hstack(_noise_columns(rng, n))
        for month, statement in enumerate(_statements(rng, holders, months))
    ]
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
        at_risk = present & ~bankrupt
        chance = scenario.hazard(hazard[month], first_day(month + 1).year, frame["region"])
        files_next_month = at_risk & (rng.random(n)[owners] < chance)
        # Only survivors close, so that attrition never hides an event.
        closes = at_risk & ~files_next_month & (rng.random(n) < _MONTHLY_ATTRITION)
        if scenario.payoffs:
            frame.insert_column(2, pl.Series("paid_off", closes, pl.Int8))
        written.append(frame.insert_column(2, event).filter(present))
        gone, bankrupt = gone | bankrupt | closes, files_next_month
    return written


def draw_holders(rng: np.random.Generator, accounts: int, months: int) -> Holders:
    """Draw cardholders, a tenth of whom open their account at a random month of the panel."""
    risk = rng.standard_normal(accounts)
    income = np.exp(10.9 - 0.12 * risk + 0.35 * rng.standard_t(6, accounts).clip(-5, 12))
    limit = 0.13 * income * rng.lognormal(-0.2 * risk, 0.45)
    opens_late = rng.random(accounts) < 0.1
    age_in_months = 1 + rng.exponential(50, accounts).clip(max=360).astype(np.int64)
    columns = pl.DataFrame(
        {
            "income": pl.Series(income.round(-2)).scatter(
                np.flatnonzero(rng.random(accounts) < 0.08), None
            ),
            "age_at_opening": (18 + rng.gamma(3, 6, accounts)).clip(max=85).astype(np.int8),
            "education": rng.choice([1, 2, 3, 4], accounts, p=[0.1, 0.4, 0.35, 0.15]).astype("i1"),
            "dependants": rng.poisson(0.9, accounts).astype(np.int8),
            "apr": (18 + 2.5 * risk + rng.normal(0, 3, accounts)).clip(8, 30).round() - 0.01,
            "autopay": rng.random(accounts) < 0.3 - 0.08 * risk,
            "paperless": rng.random(accounts) < 0.6,
            "annual_fee": rng.choice([0.0, 39.0, 95.0], accounts, p=[0.75, 0.15, 0.1]),
            "noise_fixed": rng.standard_normal(accounts).round(1),
        }
    ).with_columns(
        pl.Series(name, list(shares)).gather(
            rng.choice(len(shares), accounts, p=list(shares.values()))
        )
        for name, shares in _CATEGORIES.items()
    )
    return Holders(
        risk=risk,
        income=income,
        first_limit=limit.round(-2).clip(500, 100_000),
        opens=np.where(opens_late, rng.integers(0, months, accounts), -age_in_months),
        columns=columns,
    )


def _statements(rng: np.random.Generator, holders: Holders, months: int) -> Iterator[pl.DataFrame]:
    """Yield each month's statements, after a warm-up that lets the balances settle.

    The books add up: balance = last balance + purchases + cash advance + interest + fees - payment.
    """
    n = len(holders.risk)
    monthly_rate = holders.columns["apr"].to_numpy() / 1200
    spending = 0.1 * holders.first_limit * rng.lognormal(0, 0.6, n)
    revolver = holders.risk + 1.2 * rng.standard_normal(n) > -0.2
    share_repaid = np.where(revolver, rng.uniform(0.04, 0.35, n), 1.0)
    shock = rng.standard_normal(n)
    limit = holders.first_limit
    balance = np.where(holders.opens < -_WARM_UP_MONTHS, limit * 0.3 * revolver, 0.0)
    missed_in_a_row = np.zeros(n, np.int16)

    for month in range(-_WARM_UP_MONTHS, months):
        shock = _PERSISTENCE * shock + np.sqrt(1 - _PERSISTENCE**2) * rng.standard_normal(n)
        stress = 0.6 * holders.risk + 0.8 * shock  # standard normal, and never written
        is_open = holders.opens <= month
        raised = (rng.random(n) < 0.015) & (missed_in_a_row == 0)
        limit = np.where(raised, (1.2 * limit).round(-2), limit)

        minimum_due = np.minimum(balance, np.maximum(25, (0.03 * balance).round()))
        returned = (balance > 0) & _happens(rng, -5.2 + 0.6 * stress)
        misses = _happens(rng, -3.7 + 0.8 * stress + 3.2 * (missed_in_a_row > 0))
        missed = (balance > 0) & (misses | returned)
        missed_in_a_row = np.where(missed, np.minimum(missed_in_a_row + 1, 6), 0).astype(np.int16)
        intended = (balance * share_repaid * rng.lognormal(-0.3 * stress, 0.4)).round(-1)
        payment = np.where(revolver, intended.clip(minimum_due, balance), balance) * ~missed

        carried = balance - payment
        headroom = np.maximum(1.03 * limit - carried, 0) * is_open * (missed_in_a_row < 3)
        wanted_cash = (0.06 * limit * rng.lognormal(0, 0.9, n) / 20).round() * 20 + 20
        takes_cash = _happens(rng, -2.8 + 0.8 * stress)
        cash = np.minimum(wanted_cash, np.floor(headroom / 20) * 20) * takes_cash
        wanted = spending * rng.lognormal(0.15 * stress - 0.3, 0.8) * (rng.random(n) < 0.85)
        purchases = np.minimum(wanted, headroom - cash).round(2)
        interest = (carried * monthly_rate).round(2)
        fees = 29.0 * missed + 10.0 * (cash > 0)
        balance = (carried + purchases + cash + interest + fees).round(2)

        if month >= 0:
            statement = {"limit": limit, "balance": balance, "payment": payment}
            statement |= {"minimum_due": minimum_due, "purchases": purchases, "cash_advance": cash}
            statement |= {"interest": interest, "fees": fees}
            statement["refunds"] = (purchases * rng.random(n) * (rng.random(n) < 0.05)).round(2)
            statement["days_late"] = 30 * missed_in_a_row
            statement["months_on_book"] = (month - holders.opens).astype(np.int16)
            activity = _activity(rng, purchases, balance > limit, returned, stress)
            yield pl.DataFrame(statement).hstack(activity)


def _activity(
    rng: np.random.Generator, purchases: Floats, over_limit: Flags, returned: Flags, stress: Floats
) -> pl.DataFrame:
    """Return one month of the lender's counts and flags."""
    n, bought = len(stress), purchases > 0
    return pl.DataFrame(
        {
            "purchase_count": (bought + rng.poisson(np.sqrt(purchases) / 3)).astype(np.int16),
            "declines": rng.poisson(0.03 + 0.8 * over_limit),
            "service_calls": rng.poisson(0.15 * np.exp(0.2 * stress)),
            "logins": rng.poisson(3, n),
            "returned_payment": returned,
            "over_limit": over_limit,
            "address_change": rng.random(n) < 0.01,
            "card_replaced": rng.random(n) < 0.004,
            "foreign_use": bought & (rng.random(n) < 0.03),
        }
    ).with_columns(pl.exclude("purchase_count").cast(pl.Int8))


def _happens(rng: np.random.Generator, log_odds: Floats) -> Flags:
    return rng.random(len(log_odds)) * (1 + np.exp(-log_odds)) < 1


def bureau_files(
    rng: np.random.Generator, holders: Holders, debt_every: int = 3
) -> Iterator[pl.DataFrame]:
    """Yield the bureau's columns month by month, without end. Debt comes every so many months."""
    n = len(holders.risk)
    no_file = rng.random(n) < 0.03
    usual_score = 700 - 45 * holders.risk + rng.normal(0, 35, n)
    seeking_credit = 0.4 * np.exp(0.45 * holders.risk)
    drift = rng.normal(0, 25, n)
    other_debt = 0.15 * holders.income * rng.lognormal(0.2 * holders.risk, 1.1)
    other_cards = rng.poisson(3, n)
    for month in count(1):
        drift = 0.96 * drift + rng.normal(0, 7, n)
        score = np.where(no_file, NO_BUREAU_FILE, (usual_score + drift).clip(300, 850).round())
        other_debt = other_debt * rng.lognormal(0, 0.05, n)
        other_cards = (other_cards + rng.choice([-1, 0, 1], n, p=[0.02, 0.96, 0.02])).clip(0, 30)
        reported_debt = pl.Series(other_debt.round(-2))
        not_received = np.flatnonzero(rng.random(n) < 0.02)
        yield pl.DataFrame(
            {
                "bureau_score": pl.Series(score.astype(np.int16)).scatter(not_received, None),
                "inquiries": rng.poisson(seeking_credit).astype(np.int8),
                "other_cards": other_cards.astype(np.int8),
                "other_debt": reported_debt if month % debt_every == 0 else reported_debt.clear(n),
            }
        )


def _noise_columns(rng: np.random.Generator, n: int) -> pl.DataFrame:
    """Return one month of columns that are independent of all else."""
    return pl.DataFrame(
        {
            "noise_normal": rng.standard_normal(n).round(2),
            "noise_heavy": rng.standard_cauchy(n).round(1),
            "noise_amount": (rng.lognormal(4, 2, n) * (rng.random(n) < 0.1)).round(2),
            "noise_count": rng.poisson(1, n).astype(np.int8),
            "noise_flag": (rng.random(n) < 0.01).astype(np.int8),
            "noise_rare_flag": (rng.random(n) < 0.001).astype(np.int8),
            "noise_gappy": pl.Series(rng.random(n).round(2)).scatter(
                np.flatnonzero(rng.random(n) < 0.6), None
            ),
        }
    )
