"""Each simulated account's spending, payments and arrears, month after month."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rareselect.simulation.holders import Floats, Holders

_WARM_UP_MONTHS = 12
_PERSISTENCE = 0.85


@dataclass(frozen=True)
class Statement:
    """One month of every account. Every array has shape (accounts,)."""

    month: int  # 0 is the panel's first
    stress: Floats  # standard normal, and never written: fixed risk plus a slow shock
    limit: Floats
    balance: Floats
    purchases: Floats
    cash_advance: Floats
    payment: Floats
    minimum_due: Floats
    interest: Floats
    fees: Floats
    days_late: NDArray[np.int16]
    returned_payment: NDArray[np.bool_]


def statements(rng: np.random.Generator, holders: Holders, months: int) -> Iterator[Statement]:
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
        stress = 0.6 * holders.risk + 0.8 * shock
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
            yield Statement(
                month=month,
                stress=stress,
                limit=limit,
                balance=balance,
                purchases=purchases,
                cash_advance=cash,
                payment=payment,
                minimum_due=minimum_due,
                interest=interest,
                fees=fees,
                days_late=30 * missed_in_a_row,
                returned_payment=returned,
            )


def _happens(rng: np.random.Generator, log_odds: Floats) -> NDArray[np.bool_]:
    return rng.random(len(log_odds)) * (1 + np.exp(-log_odds)) < 1
