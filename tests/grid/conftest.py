"""A log of card activity, and the panel that a loop makes of it."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

from tests.sql.databases import database, each_database  # noqa: F401

KEYS = {"entity": "id", "time": "t", "period": "month", "log": True, "windows": [1, 3]}
KEYS |= {"event": "kind = 'default'", "exit": "kind = 'closed'", "by": "kind"}


def activity(seed=0, accounts=300, months=12):
    """Shuffled rows with quiet months, ties and null amounts. Cash raises next month's risk."""
    rng, rows = np.random.default_rng(seed), []
    for account in range(accounts):
        risk, region = 0.01, rng.choice(["north", "south"])
        for month in range(max(0, rng.integers(-4, months - 2)), months):
            kinds = list(rng.choice(["cash", "shop"], rng.poisson(1.5), p=[0.15, 0.85]))
            ending = ["default"] if rng.random() < risk else ["closed"] * (rng.random() < 0.02)
            for kind in (*kinds, *ending):
                day = dt.date(2024, month + 1, rng.integers(1, 28) if kind in kinds else 28)
                amount = round(rng.gamma(2, 30), 2) if rng.random() > 0.1 else None
                region = "west" if rng.random() < 0.03 else region
                rows.append((account, day, kind, amount, region if rng.random() > 0.3 else None))
            if ending:
                break
            risk = 0.2 if "cash" in kinds else 0.01
    frame = pl.DataFrame(rows, ["id", "t", "kind", "amount", "region"], orient="row")
    return frame[rng.permutation(frame.height)]


def by_hand(log):
    """Return a row for each account and month, from its first to its closing or the log's end."""
    rows, last = [], log["t"].max().month
    for (account,), own in log.sort("t", "region").group_by("id"):
        lines, region = own.rows(named=True), None
        for month in range(lines[0]["t"].month, last + 1):
            now = [line for line in lines if line["t"].month == month]
            region = next((line["region"] for line in now[::-1] if line["region"]), region)
            kinds = {line["kind"] for line in now}
            start = dt.date(2024, month, 1)
            rows.append((account, start, "default" in kinds, "closed" in kinds, region))
            if "closed" in kinds:
                break
    return pl.DataFrame(rows, ["id", "t", "event", "left", "region"], orient="row").sort("id", "t")


@pytest.fixture(scope="session")
def log():
    return activity()


@pytest.fixture(scope="session")
def run(fit_default, log):
    data = KEYS | {"population": "region <> 'west'"}
    return fit_default(log, data=data, evaluation={"segments": ["region"]})
