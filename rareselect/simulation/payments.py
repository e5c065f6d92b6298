"""Simulate the log of single payments behind a book's statements."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from rareselect.simulation.accounts import first_day

WARNING_MONTHS = 3  # before a bankruptcy, in which more payments are in cash
USUAL_CASH_SHARE, WARNING_CASH_SHARE = 0.08, 0.25
_CARD_SHARE = 0.3
_EXTRA_PAYMENTS = 0.8  # in a month with any, on average, beyond the first


def payment_log(rng: np.random.Generator, panel: Sequence[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield each month's payments, given its statements, whose `payment` they add up to.

    The channels are drawn once the bankruptcies are known. So they warn of one as no other column
    does, and yet the hazard that the other tables imply stays true.
    """
    failing = [frame.filter(bankrupt=1)["account"] for frame in panel]
    for month, (frame, own) in enumerate(zip(panel, rng.spawn(len(panel)), strict=True)):
        paying = frame.filter(pl.col("payment") > 0)
        counts = 1 + own.poisson(_EXTRA_PAYMENTS, paying.height)
        rows = paying.select("account", "payment")[np.repeat(np.arange(paying.height), counts)]
        soon = pl.concat([failing[0].clear(), *failing[month + 1 :][:WARNING_MONTHS]])
        is_warning = rows["account"].is_in(soon.implode()).to_numpy()
        cash = np.where(is_warning, WARNING_CASH_SHARE, USUAL_CASH_SHARE)
        draw = own.random(len(rows))
        days = (first_day(month + 1) - first_day(month)).days
        size = pl.Series(own.uniform(0.2, 1, len(rows)))
        so_far = pl.col("size").cum_sum() / pl.col("size").sum() * pl.col("payment")
        cents = (100 * so_far).round()
        yield (
            rows.with_columns(size=size)
            .select(
                "account",
                posted=np.datetime64(first_day(month)) + own.integers(0, days, len(rows)),
                channel=np.select(
                    [draw < cash, draw > 1 - _CARD_SHARE], ["cash", "card"], "transfer"
                ),
                amount=((cents - cents.shift(fill_value=0)).over("account") / 100).round(2),
                noise_payment=own.standard_normal(len(rows)).round(2),
            )
            .sort("posted", maintain_order=True)
        )
