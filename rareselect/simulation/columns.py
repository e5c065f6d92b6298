"""The simulated columns that surround a statement: activity, the credit bureau's file and noise."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import polars as pl

from rareselect.simulation.hazard import NO_BUREAU_FILE
from rareselect.simulation.holders import Holders
from rareselect.simulation.ledger import Statement


def account_columns(rng: np.random.Generator, holders: Holders, now: Statement) -> pl.DataFrame:
    """Return the lender's own record of one month."""
    n = len(now.stress)
    bought = now.purchases > 0
    return pl.DataFrame(
        {
            "limit": now.limit,
            "balance": now.balance,
            "payment": now.payment,
            "minimum_due": now.minimum_due,
            "purchases": now.purchases,
            "cash_advance": now.cash_advance,
            "interest": now.interest,
            "fees": now.fees,
            "refunds": (now.purchases * rng.random(n) * (rng.random(n) < 0.05)).round(2),
            "days_late": now.days_late,
            "months_on_book": (now.month - holders.opens).astype(np.int16),
            "purchase_count": (bought + rng.poisson(np.sqrt(now.purchases) / 3)).astype(np.int16),
            "declines": rng.poisson(0.03 + 0.8 * (now.balance > now.limit)).astype(np.int8),
            "service_calls": rng.poisson(0.15 * np.exp(0.2 * now.stress)).astype(np.int8),
            "logins": rng.poisson(3, n).astype(np.int8),
            "returned_payment": now.returned_payment.astype(np.int8),
            "over_limit": (now.balance > now.limit).astype(np.int8),
            "address_change": (rng.random(n) < 0.01).astype(np.int8),
            "card_replaced": (rng.random(n) < 0.004).astype(np.int8),
            "foreign_use": (bought & (rng.random(n) < 0.03)).astype(np.int8),
        }
    )


def bureau_files(rng: np.random.Generator, holders: Holders) -> Iterator[pl.DataFrame]:
    """Yield the bureau's columns month by month from January, without end."""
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
                "other_debt": reported_debt if month % 3 == 0 else reported_debt.clear(n),
            }
        )


def noise_columns(rng: np.random.Generator, n: int) -> pl.DataFrame:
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
