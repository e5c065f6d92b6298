"""What stays fixed about each simulated cardholder."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]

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
    """A block of cardholders. Every array has shape (accounts,)."""

    risk: Floats  # standard normal, and never written
    income: Floats
    first_limit: Floats
    opens: NDArray[np.int64]  # the opening month: 0 is the panel's first, and earlier is negative
    columns: pl.DataFrame  # the columns that never change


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
