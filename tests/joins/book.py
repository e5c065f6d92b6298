"""A small book of three tables with awkward keys, and DuckDB's join of them."""

import datetime as dt

import duckdb
import numpy as np
import polars as pl


def make_book(seed=0, accounts=300, months=8):
    """Return a panel, its accounts, and a bureau's reports on their customers.

    Each has null keys, keys that the others lack and exact copies. The bureau also has null
    times, and several reports in a month. An event follows a low score and a high income.
    """
    rng = np.random.default_rng(seed)
    held = np.flatnonzero(rng.random(accounts + 20) < 0.95)
    static = pl.DataFrame(
        {
            "id": held,
            "customer": [f"c{k}" for k in rng.integers(0, accounts // 2, len(held))],
            "income": rng.normal(size=len(held)).round(2),
            "region": rng.choice(["north", "south"], len(held)),
        }
    )
    reports = 4 * accounts
    minutes = rng.choice((months + 3) * 30 * 1440, reports, replace=False)
    bureau = pl.DataFrame(
        {
            "customer": [f"c{k}" for k in rng.integers(0, accounts // 2 + 9, reports)],
            "reported": [dt.datetime(2023, 9, 1) + dt.timedelta(minutes=int(k)) for k in minutes],
            "score": rng.integers(300, 900, reports),
        }
    )

    def roughened(frame, *keys):
        for name in keys:
            kept = pl.Series(rng.random(frame.height) > 0.02)
            frame = frame.with_columns(pl.when(kept).then(pl.col(name)))
        frame = pl.concat([frame, frame.head(25)])
        return frame[rng.permutation(frame.height)]

    static, bureau = roughened(static, "id", "customer"), roughened(bureau, "customer", "reported")
    panel = pl.DataFrame(
        {
            "id": np.repeat(np.arange(accounts), months),
            "t": [dt.date(2024, 1 + k, 1) for k in range(months)] * accounts,
            "x": rng.normal(size=accounts * months).round(2),
        }
    )
    known = prejoined(panel, static, bureau)["income", "score", "x"].fill_null(strategy="mean")
    risk = -3.5 + known["income"] - (known["score"] - 600) / 120 + known["x"] / 2
    panel = panel.with_columns(event=risk > rng.logistic(size=panel.height))
    return roughened(panel, "id", "t"), static, bureau


def prejoined(panel, accounts, bureau, delay=1):
    """Join in DuckDB, keeping the panel's order. A report counts `delay` months after its own."""
    database = duckdb.connect(config={"threads": 1})
    database.register("p", panel.with_row_index("position"))
    database.register("a", accounts.unique())
    database.register("b", bureau.drop_nulls("reported"))
    query = f"""
        WITH known AS (
            SELECT p.*, a.* EXCLUDE (id), p.t + INTERVAL ({1 - delay}) MONTH AS cutoff
            FROM p LEFT JOIN a ON p.id = a.id
        )
        SELECT known.* EXCLUDE (position, cutoff), b.* EXCLUDE (customer)
        FROM known ASOF LEFT JOIN b ON known.customer = b.customer AND known.cutoff > b.reported
        ORDER BY position
    """
    return database.sql(query).pl()


def write_book(folder, panel, accounts, bureau, delay=1):
    """Write the tables, two of them in several files, and return a pipeline file for them."""
    for name, frame in (("panel", panel), ("bureau", bureau)):
        (folder / name).mkdir(parents=True)
        for number, part in enumerate(frame.iter_slices(frame.height // 3 + 1)):
            part.write_parquet(folder / name / f"{number}.parquet", row_group_size=500)
    accounts.write_parquet(folder / "accounts.parquet")
    joins = f"""
        [data.joins.accounts]
        path = "accounts.parquet"
        on = "id"
        [data.joins.bureau]
        path = "bureau"
        on = "customer"
        time = "reported"
        delay = {delay}
    """
    (folder / "pipeline.toml").write_text(PIPELINE + joins)
    return folder / "pipeline.toml"


PIPELINE = """
    [data]
    path = "panel"
    entity = "id"
    time = "t"
    period = "month"
    event = "event"
    horizon = 0
    exclude = ["customer"]
    [features]
    lags = [1]
    interactions = 1
    [selection]
    model = "linear"
    threshold = 0.0
    backward = false
    [scorecard]
    enabled = false
"""
