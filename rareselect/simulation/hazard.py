"""Compute the panel's true hazard, a logistic function of the columns that are written."""

import numpy as np
import polars as pl

from rareselect.errors import PipelineError

DEFAULT_EVENT_RATE = 0.0075
NO_BUREAU_FILE = -999

DRIVERS = (
    "balance",
    "limit",
    "cash_advance",
    "days_late",
    "bureau_score",
    "inquiries",
    "returned_payment",
)
COEFFICIENTS = {
    "utilisation": 1.9,
    "utilisation_x_cash_advance": 1.8,
    "utilisation_change_3": 2.4,
    "late_60": 1.7,
    "bureau_shortfall": 1.15,
    "inquiries_lag_1": 0.6,
    "returned_payment": 2.5,
}

# The intercept at which a 12-month panel has each number of events per row.
_RATES = (0.0001, 0.0003, 0.00075, 0.002, 0.004, 0.0075, 0.015, 0.03, 0.05)
_INTERCEPTS = (-12.06, -10.93, -9.96, -8.87, -8.05, -7.26, -6.3, -5.23, -4.35)


def intercept(event_rate: float) -> float:
    """Return the hazard's constant that gives about `event_rate` events per row."""
    if not isinstance(event_rate, int | float) or not _RATES[0] <= event_rate <= _RATES[-1]:
        raise PipelineError(
            f"The event rate must be from {_RATES[0]} to {_RATES[-1]} events per account-month, "
            f"but it is {event_rate!r}."
        )
    return float(np.interp(np.log(event_rate), np.log(_RATES), _INTERCEPTS))


def true_terms(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `account`, `month` and one column per coefficient, in the frame's row order.

    Lags are by calendar month. A term is 0 where its value or its earlier month is missing.
    """
    score = pl.col("bureau_score")
    history = frame.select(
        "account",
        "month",
        *DRIVERS,
        period=pl.col("month").dt.year() * 12 + pl.col("month").dt.month(),
        utilisation=(pl.col("balance") / pl.col("limit")).clip(0, 1.2),
    )
    history = _with_lag(_with_lag(history, "utilisation", 3), "inquiries", 1)
    return history.select(
        "account",
        "month",
        "utilisation",
        utilisation_x_cash_advance=pl.col("utilisation") * (pl.col("cash_advance") > 0),
        utilisation_change_3=pl.col("utilisation") - pl.col("utilisation_lag_3"),
        late_60=pl.col("days_late") >= 60,
        bureau_shortfall=pl.when(score != NO_BUREAU_FILE).then((700 - score) / 100),
        inquiries_lag_1=pl.col("inquiries_lag_1").clip(upper_bound=4),
        returned_payment="returned_payment",
    ).with_columns(pl.col(list(COEFFICIENTS)).cast(pl.Float64).fill_null(0))


def true_hazard(frame: pl.DataFrame, event_rate: float = DEFAULT_EVENT_RATE) -> pl.DataFrame:
    """Return `account`, `month` and `hazard`, the chance of bankruptcy in the next month.

    `frame` holds whole histories with `account`, `month` and `DRIVERS`, and its row order is
    kept. `event_rate` is the one that the panel was simulated with: it sets the hazard's level
    and has no effect on its ranking.
    """
    log_odds = pl.lit(intercept(event_rate))
    for term, coefficient in COEFFICIENTS.items():
        log_odds += coefficient * pl.col(term)
    return true_terms(frame).select("account", "month", hazard=1 / (1 + (-log_odds).exp()))


def _with_lag(history: pl.DataFrame, column: str, months: int) -> pl.DataFrame:
    earlier = history.select(
        "account", pl.col("period") + months, pl.col(column).alias(f"{column}_lag_{months}")
    )
    return history.join(earlier, on=["account", "period"], how="left", maintain_order="left")
